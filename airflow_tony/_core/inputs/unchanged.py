"""Whether the files that a run began with are still there, as they were."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.store import Entry
from airflow_tony._core.run_store.plan import InputFile, InputPlan, TablePlan
from airflow_tony._errors import InputError

RUN_AGAIN = "Run the job again (Clear, in Airflow) to train on the input as it is now."
PARALLEL_LISTINGS = 8
_MOST_ASKED_SINGLY = 2


def advice_for(table: TablePlan | None) -> str:
    """For when a file is gone or has changed."""
    if not table:
        return RUN_AGAIN
    if table.kind == "hive":
        return f"The table {table.name} was overwritten or compacted, and Hive keeps no earlier snapshot. {RUN_AGAIN}"
    word = "Version" if table.kind == "delta" else "Snapshot"
    return f"{word} {table.snapshot} of the table {table.name}, which the run reads, has expired. {RUN_AGAIN}"


def check_unchanged(plan: InputPlan, file_systems: FileSystems, advice: str) -> None:
    files = [file for file in plan.files if plan.table or file.modified_ms is not None]
    if found := first_changed(files, file_systems):
        raise changed(*found, advice)


def first_changed(files: list[InputFile], file_systems: FileSystems) -> tuple[InputFile, str] | None:
    """By a listing of each folder, which costs the NameNode less than asking for each file."""
    folders = defaultdict(list)
    for file in files:
        folders[file.uri.rpartition("/")[0]].append(file)

    def look(path: str) -> tuple[InputFile, str] | None:
        folder, within = file_systems.locate(f"{path}/"), {file.uri.rpartition("/")[2]: file for file in folders[path]}
        now: dict[str, Entry | None]
        if len(within) <= _MOST_ASKED_SINGLY:
            now = {name: (folder / name).stat() for name in within}
        else:
            now = {entry.name: entry for entry in folder.entries()}
        for name, file in within.items():
            if not (entry := now.get(name)):
                return file, "deleted"
            if entry.size != file.size or file.modified_ms not in (None, entry.modified_ms):
                return file, "overwritten"
        return None

    with ThreadPoolExecutor(PARALLEL_LISTINGS) as pool:
        return next(filter(None, pool.map(look, folders)), None)


def changed(file: InputFile, how: str, advice: str = RUN_AGAIN) -> InputError:
    return InputError(f"The input file {file.uri} was {how} after the run began. {advice}")
