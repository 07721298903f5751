"""An Iceberg table. pyiceberg plans the scan, and reads the metadata through our file systems."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta, timezone
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyiceberg
from packaging.version import Version
from pyiceberg import expressions
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import _read_deletes, schema_to_pyarrow
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan

from airflow_tony._backends.row_filter import JOINS, Filter
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.snapshot import Snapshot, check_count, expired, packed, refusal, texts_of
from airflow_tony._core.inputs.where import exact_values, for_schema, holds, only, parse
from airflow_tony._core.inputs.window import days_between
from airflow_tony._core.job.model import Input
from airflow_tony._core.run_store import plan
from airflow_tony._errors import InputError, TonyError, UnusableInputError

_TESTS = {
    "=": "EqualTo",
    "!=": "NotEqualTo",
    "<": "LessThan",
    "<=": "LessThanOrEqual",
    ">": "GreaterThan",
    ">=": "GreaterThanOrEqual",
    "in": "In",
    "not in": "NotIn",
    "is null": "IsNull",
    "is not null": "NotNull",
}
_MICROSECONDS_A_DAY = 86_400_000_000
# Partition values of these types are not taken from the manifests. pyiceberg rounds a double there to a float.
_READ_FROM_FILES = "binary|uuid|double"
_EPOCH = date(1970, 1, 1)


class MetadataFile(InputFile):  # type: ignore[misc]
    def __init__(self, uri: str, file_systems: FileSystems) -> None:
        super().__init__(uri)
        self._file = file_systems.locate(uri)

    def __len__(self) -> int:
        return entry.size if (entry := self._file.stat()) else 0

    def exists(self) -> bool:
        return bool(self._file.stat())

    def open(self, seekable: bool = True) -> BytesIO:
        try:
            return BytesIO(self._file.read())
        except FileNotFoundError:
            raise InputError(f"the table's file {self._file} is gone, as when its snapshot has expired.") from None


class ReadOnlyFiles(FileIO):  # type: ignore[misc]
    def __init__(self, file_systems: FileSystems | None = None) -> None:
        super().__init__()
        self._file_systems = file_systems

    def new_input(self, location: str) -> MetadataFile:
        assert self._file_systems
        return MetadataFile(location, self._file_systems)

    def new_output(self, location: str) -> None:
        raise NotImplementedError

    def delete(self, location: object) -> None:
        raise NotImplementedError


def current_metadata(table: Location) -> Location:
    """Of a Hadoop catalog, where the rename to vN commits. Its version-hint.text may lag behind."""
    names = [entry.name for entry in (table / "metadata").entries()]
    versions = {int(found[1]): n for n in names if (found := re.fullmatch(r"v(\d+)(\.gz)?\.metadata\.json", n))}
    if not versions:
        raise (UnusableInputError if any(name.endswith(".metadata.json") for name in names) else InputError)(
            f"only the catalog of the Iceberg table at {table} knows which of its metadata files is committed. "
            "Give the table's name and its catalog, or the path of one .metadata.json file."
        )
    return table / "metadata" / versions[max(versions)]


def load_metadata(uri: str, file_systems: FileSystems) -> Any:
    with _translated(uri):
        return FromInputFile.table_metadata(MetadataFile(uri, file_systems))


def read(given: Input, metadata: Any, file_systems: FileSystems) -> Snapshot:
    name, files = str(given.table), ReadOnlyFiles(file_systems)
    if Version(pyiceberg.__version__) < Version("0.12"):  # 0.10 keeps rows that a commit both added and deleted
        raise UnusableInputError(f"{name} needs pyiceberg 0.12 or later, but {pyiceberg.__version__} is installed.")
    if "encryption.key-id" in metadata.properties:
        raise refusal(name, "is encrypted by Iceberg")
    snapshot = _snapshot(given, metadata)
    if given.as_of and snapshot.schema_id is not None:  # as in Spark, the past has the columns that it had
        metadata = metadata.model_copy(update={"current_schema_id": snapshot.schema_id})
    with _translated(name):
        schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
        tree = for_schema(parse(given.where) if given.where else None, schema)
        sources = {field.source_id for spec in metadata.partition_specs for field in spec.fields}
        partitioned = {field.name for field in metadata.schema().fields if field.field_id in sources}
        for column in partitioned if metadata.name_mapping() else ():  # such files may lack their partition's columns
            if re.search(_READ_FROM_FILES, type_ := str(schema.field(column).type)):
                raise refusal(name, f"has imported files and is partitioned by {column}, which is {type_}")

        def scan(wanted: Filter | None) -> list[Any]:
            expression = _expression(wanted, schema)
            return list(DataScan(metadata, files, expression, snapshot_id=snapshot.snapshot_id).plan_files())

        # Statistics of other columns can drop all of a day's files, and the day is still not missing.
        exact = only(tree, lambda test: exact_values(test, schema.field(test[1]).type) is not None)
        has_window = only(tree, lambda test: test[1] in partitioned)
        on_partitions = only(exact, lambda test: test[1] in partitioned or not has_window)
        tasks = scan(on_partitions)
        kept = None if exact == on_partitions else {task.file.file_path for task in scan(exact)}
        found = _with_partitions(tasks, metadata, schema, tree)
        tasks = [task for task, _, _ in found if kept is None or task.file.file_path in kept]
        check_count(name, len(tasks))
        deleted = _deleted_rows(tasks, files)
        found = [each for each in found if deleted.get(each[0].file.file_path) != ""]
        planned = [
            plan.InputFile(
                "",
                task.file.file_path,
                task.file.file_size_in_bytes,
                None,
                task.file.file_format.name.lower(),
                texts,
                deleted.get(task.file.file_path),
            )
            for task, texts, _ in found
            if kept is None or task.file.file_path in kept
        ]
        partitions = _partitions(found, metadata, schema)
        columns = _columns(metadata, schema)
    location, committed_ms = metadata.location, snapshot.timestamp_ms
    return Snapshot(
        "iceberg", str(snapshot.snapshot_id), location, schema, columns, tree, planned, partitions, committed_ms
    )


def _snapshot(given: Input, metadata: Any) -> Any:
    if not given.as_of:
        if not (current := metadata.current_snapshot()):
            raise InputError(f"{given.table} has no data.")
        return current
    earlier = [each for each in metadata.snapshot_log if each.timestamp_ms <= given.as_of.timestamp() * 1000]
    if not (found := earlier and metadata.snapshot_by_id(earlier[-1].snapshot_id)):
        raise expired(given, "its history does not reach back so far")
    return found


def _columns(metadata: Any, schema: pa.Schema) -> list[plan.TableColumn]:
    """A file that has no ids, as from before the table was migrated, is read by the table's mapping of names."""
    mapping = {each.field_id: each.names for each in metadata.name_mapping() or []}
    columns = []
    for field, type_ in zip(metadata.schema().fields, schema.types, strict=True):
        default = field.initial_default
        text = None if default is None else texts_of(pa.table({"": pa.array([default], type_)}))[0][""]
        names = mapping.get(field.field_id, []) if mapping else [field.name]
        columns.append(plan.TableColumn(field.name, list(names), field.field_id, text))
    return columns


def _expression(tree: Filter | None, schema: pa.Schema) -> Any:
    if not tree:
        return expressions.AlwaysTrue()
    if tree[0] in JOINS:
        return getattr(expressions, tree[0].title())(*(_expression(each, schema) for each in tree[1:]))
    type_ = schema.field(tree[1]).type
    values = exact_values(tree, type_) or []
    if pa.types.is_temporal(type_):
        values = [each.isoformat() + "+00:00" * bool(getattr(type_, "tz", None)) for each in values]
    return getattr(expressions, _TESTS[tree[0]])(tree[1], *([values] if tree[0].endswith("in") else values))


_Found = tuple[Any, dict[str, str | None], dict[str, Any]]  # a task, and its partition's values as text and as they are


def _with_partitions(tasks: list[Any], metadata: Any, schema: pa.Schema, tree: Filter | None) -> list[_Found]:
    """Those whose values the whole filter lets through, since pyiceberg was given only a part of it."""
    names = {field.field_id: field.name for field in metadata.schema().fields}
    by_spec = defaultdict(list)
    found: list[_Found] = []
    for task in tasks:
        if task.file.record_count:
            by_spec[task.file.spec_id].append(task)
    for spec_id, group in by_spec.items():
        columns = {}
        for place, field in enumerate(metadata.specs()[spec_id].fields):
            type_ = schema.field(names[field.source_id]).type if field.source_id in names else pa.binary()
            if str(field.transform) == "identity" and not re.search(_READ_FROM_FILES, str(type_)):
                columns[names[field.source_id]] = pa.array([task.file.partition[place] for task in group], type_)
        if not columns:
            found += [(task, {}, {}) for task in group]
            continue
        values = pa.table(columns)
        rows = zip(group, texts_of(values), values.to_pylist(), strict=True)
        found += [row for row, is_wanted in zip(rows, holds(tree, values), strict=True) if is_wanted]
    return found


def _partitions(found: list[_Found], metadata: Any, schema: pa.Schema) -> dict[str, list[Any]]:
    """For a column of time, each day that a file covers, whatever transform partitions it."""
    partitions: dict[str, list[Any]] = {}
    by_value = {each.source_id for each in metadata.spec().fields if re.match("identity|truncate", str(each.transform))}
    for source in {field.source_id for field in metadata.spec().fields} & set(metadata.schema().field_ids):
        field, name = metadata.schema().find_field(source), metadata.schema().find_column_name(source)
        if all(name in values for _, _, values in found):
            partitions[name] = [values[name] for _, _, values in found]
        elif name in schema.names and re.fullmatch("date|timestamp(tz)?", str(field.field_type)):
            spans = {_days_of(task.file, field, metadata) for task, _, _ in found}
            if None not in spans:
                days = {_EPOCH + timedelta(day) for span in spans for day in span or ()}
                is_date = str(field.field_type) == "date"
                # A day counts if its noon does, so that `<= midnight` does not ask for the day that begins then.
                partitions[name] = [day if is_date else datetime.combine(day, time(12), timezone.utc) for day in days]
        elif name in schema.names and str(field.field_type) in ("string", "int", "long") and source in by_value:
            older = [_values_of(task.file, field) for task, _, values in found if name not in values]
            if None not in older:  # those are from before the table was partitioned by its whole value
                partitions[name] = [values[name] for _, _, values in found if name in values]
                partitions[name] += [value for each in older for value in each or ()]
    return partitions


def _values_of(file: Any, column: Any) -> list[Any] | None:
    """Of a column of text or integers: its one value, or the days between its bounds if those spell days."""
    bounds = [(each or {}).get(column.field_id) for each in (file.lower_bounds, file.upper_bounds)]
    return None if None in bounds else days_between(*(from_bytes(column.field_type, each) for each in bounds))


def _days_of(file: Any, column: Any, metadata: Any) -> range | None:
    for place, field in enumerate(metadata.specs()[file.spec_id].fields):
        if field.source_id == column.field_id and (per_day := {"day": 1, "hour": 24}.get(str(field.transform))):
            value = file.partition[place]
            return range(0) if value is None else range(value // per_day, value // per_day + 1)
    bounds = [(each or {}).get(column.field_id) for each in (file.lower_bounds, file.upper_bounds)]
    if None in bounds:
        return None
    per_day = 1 if str(column.field_type) == "date" else _MICROSECONDS_A_DAY
    first, last = (from_bytes(column.field_type, each) // per_day for each in bounds)
    return range(max(first, 0), min(last, 50_000) + 1)


def _deleted_rows(tasks: list[Any], files: ReadOnlyFiles) -> dict[str, str]:
    """By a data file's path. Empty for one that has no row left."""
    users = defaultdict(list)
    for task in tasks:
        for deletes in task.delete_files:
            users[deletes].append(task.file.file_path)
    positions: dict[str, list[pa.Array]] = defaultdict(list)
    for deletes, paths in users.items():
        found = _read_deletes(files, deletes)
        for path in found.keys() & paths:
            positions[path] += found[path].cast(pa.int64()).chunks
    deleted = {}
    for file in (task.file for task in tasks if task.file.file_path in positions):
        rows = pc.indices_nonzero(pa.repeat(True, file.record_count)).cast(pa.int64())
        is_deleted = pc.is_in(rows, pa.concat_arrays(positions[file.file_path]))
        deleted[file.file_path] = packed(is_deleted) if is_deleted.false_count else ""
    return deleted


@contextmanager
def _translated(name: str) -> Iterator[None]:
    try:
        yield
    except TonyError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        if "equality deletes" in cause:
            raise refusal(name, "has equality delete files, as Flink's upserts write") from None
        if isinstance(error, ModuleNotFoundError):
            raise UnusableInputError(f"pyiceberg needs another package to read {name}: {cause}.") from None
        raise refusal(name, f"has metadata that pyiceberg fails on ({type(error).__name__}: {cause})") from None
