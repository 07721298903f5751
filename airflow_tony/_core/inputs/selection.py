"""From one of a job's inputs to its files: a path, a list of paths or a table, each with its filter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from airflow_tony._backends.services import Services
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._core.inputs.listing import MOST_FILES, NoDataError, list_input
from airflow_tony._core.job.model import Input
from airflow_tony._core.run_store.plan import InputFile, InputPlan
from airflow_tony._errors import InputError, UnusableInputError

if TYPE_CHECKING:
    from airflow_tony._core.inputs.partition_folders import PartitionFolders

_MOST_NAMED = 5


def select(given: Input, services: Services, secret: Callable[[str], str], say: Callable[[str], None]) -> InputPlan:
    """Raises InputError unless the data is all there. `secret` looks up a source such as env:NAME."""
    if given.table:
        return _table(given, services, secret, say)
    if not given.where:
        return _paths(given, services.file_systems, None, say)
    with needing_extra("filters", "`where`"):
        from airflow_tony._core.inputs.partition_folders import PartitionFolders
        from airflow_tony._core.inputs.where import parse
    folders = PartitionFolders(parse(given.where))
    listed = _paths(given, services.file_systems, folders, say)
    listed = replace(listed, files=folders.wanted(listed.files))
    files = [file for file in listed.files if file.size]
    partitions = folders.partitions(files, services.file_systems)
    _check_window(given, listed.uri, folders.tree, partitions, bool(files), say)
    ends = [(services.file_systems.locate(file.uri), file.size) for file in (files[0], files[-1])]
    with needing_extra("filters", "`where` on Avro files"):
        row_filter = folders.row_filter(list(partitions), ends)
    if row_filter and given.mode != "stream":
        raise UnusableInputError(
            f"where: with mode: {given.mode} whole files are copied, so it can only name the keys of key=value "
            "folders. Use mode: stream to filter rows."
        )
    return replace(listed, where=given.where, row_filter=row_filter)


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnusableInputError(
            f"{what} needs the package {(error.name or '').partition('.')[0]} where the job is submitted. Run "
            f'pip install ".[{extra}]" in your clone of airflow-tony.'
        ) from None


def _table(given: Input, services: Services, secret: Callable[[str], str], say: Callable[[str], None]) -> InputPlan:
    assert given.table
    with needing_extra("hive,iceberg,delta", "A table"):
        from airflow_tony._core.inputs.catalogs.lookup import read_table
    snapshot = read_table(given, services, secret)
    _check_window(given, given.table, snapshot.filter, snapshot.partitions, bool(snapshot.files), say)
    planned = snapshot.plan(given, services.file_systems)
    assert planned.table
    state = {"hive": "its files as they are now", "iceberg": "snapshot {}", "delta": "version {}"}[planned.table.kind]
    if planned.table.committed_ms:
        state += f" of {datetime.fromtimestamp(planned.table.committed_ms / 1000, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    count = f"{len(planned.files):,} file{'s' * (len(planned.files) > 1)}"
    say(f"Table {given.table}: {state.format(planned.table.snapshot)}, from which the job reads {count}")
    return planned


def _paths(
    given: Input, file_systems: FileSystems, folders: "PartitionFolders | None", say: Callable[[str], None]
) -> InputPlan:
    on_gap = (lambda text: say(f"Warning: {text}")) if given.allow_gaps else None
    if isinstance(given.path, str):
        return list_input(
            given.path, given.mode, file_systems, choose=folders.choose if folders else None, on_gap=on_gap
        )
    paths = [str(file_systems.locate(path)) for path in given.path]
    files: dict[str, InputFile] = {}
    problems, prefixes = [], _prefixes(paths)
    is_wanted = folders.choose(prefixes) if folders else [True] * len(paths)
    for path, prefix in ((path, prefix) for path, prefix, yes in zip(paths, prefixes, is_wanted, strict=True) if yes):
        choose = partial(folders.choose, within=prefix) if folders else None
        try:
            found = list_input(path, given.mode, file_systems, choose=choose, on_gap=on_gap).files
        except NoDataError as error:
            problems.append(str(error))
            continue
        if twice := next((file.uri for file in found if file.uri in files), None):
            raise UnusableInputError(f"{twice} is under two of the paths, so its rows would count twice.")
        files |= {file.uri: replace(file, name=f"{prefix}/{file.name}") for file in found}
        if len(files) > MOST_FILES:
            raise InputError(f"the paths have more than {MOST_FILES:,} files. Write fewer, larger ones.")
    if problems:
        more = f" Another {len(problems) - _MOST_NAMED:,} of the paths have no data." * (len(problems) > _MOST_NAMED)
        text = " ".join(problems[:_MOST_NAMED]) + more
        if not (on_gap and files):
            raise InputError(text + " Wait until the data is written, or set allow_gaps: true." * (not on_gap))
        on_gap(text)
    return InputPlan(paths[0], given.mode, False, list(files.values()), paths=paths)


def _prefixes(paths: Sequence[str]) -> list[str]:
    """A folder for each path's files: its number, and then the key=value folders whose keys all the paths have."""
    found = [{part.partition("=")[0]: part for part in path.split("/") if "=" in part} for path in paths]
    keys = [key for key in found[0] if all(key in each and not set(each[key]) & set("*?[{") for each in found)]
    width = len(str(len(paths) - 1))
    return ["/".join([f"{number:0{width}}", *(each[key] for key in keys)]) for number, each in enumerate(found)]


def _check_window(
    given: Input,
    name: str,
    tree: list[Any] | None,
    partitions: Mapping[str, Sequence[Any]],
    has_files: bool,
    say: Callable[[str], None],
) -> None:
    from airflow_tony._core.inputs.window import missing_days, name_days

    days = missing_days(tree, partitions)
    gap = f"{name} has no data for {name_days(days)}, which `where` asks for."
    if not has_files:
        raise InputError(gap if days else f"{name} has no data{f' where {given.where}' if given.where else ''}.")
    if days and not given.allow_gaps:
        raise InputError(f"{gap} Wait until it is written, or set allow_gaps: true.")
    if days:
        say(f"Warning: {gap}")
