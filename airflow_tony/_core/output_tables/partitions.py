"""Plans a partition of scores before the job runs, and commits it once afterwards."""

import base64
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from airflow_tony._backends.services import Services
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.lookup import FoundTable, find_table
from airflow_tony._core.inputs.selection import needing_extra
from airflow_tony._core.job.model import Input, ScoringJob
from airflow_tony._core.job.problems import unknown
from airflow_tony._core.output_tables.writer import ConflictError, Part, Partition, TableWriter, cannot_write
from airflow_tony._core.run_store.plan import OutputTable, Scores
from airflow_tony._core.run_store.scores import COMMIT_PREFIX
from airflow_tony._errors import InputError, UnavailableError, UnusableInputError

_COMMIT_TRIES = 10
_KEY_TYPES = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_date, pa.types.is_boolean)


def plan_partition(job: ScoringJob, services: Services, secret: Callable[[str], str]) -> Scores:
    assert job.output_table
    given = job.output_table
    with _opened(given.table, given.catalog, services, secret) as (found, writer):
        partition = _partition(given.table, given.partition, writer)
        known = [name.lower() for name in writer.schema.names]
        for key in (key for key in job.key_columns if key.lower() not in known):
            raise InputError(f"{given.table} has no column for the key column {key}. Add it, or leave the key out.")
        _check_replaceable(given.table, writer.files(partition), job.overwrite)
        schema = base64.b64encode(_stored(writer).serialize()).decode()
        location = found.metadata.location if found.metadata else found.location
        table = OutputTable(given.table, found.kind, location, partition, schema, given.catalog, found.catalog)
        return Scores(str(writer.folder(partition)), job.overwrite, table)


def add_partition(
    scores: Scores, folder: Location, count: int, services: Services, secret: Callable[[str], str]
) -> str:
    """Makes the `count` files in `folder` the partition's rows, and returns that snapshot. Safe to repeat."""
    assert scores.table
    table, commit = scores.table, folder.name
    for _ in range(_COMMIT_TRIES):
        with _opened(table.name, table.given_catalog, services, secret) as (_, writer), suppress(ConflictError):
            if snapshot := writer.snapshot_of(commit):
                return snapshot
            planned = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(table.schema)))
            is_same = writer.keys == list(table.partition) and all(field in list(writer.schema) for field in planned)
            if not is_same or str(writer.folder(table.partition)) != scores.uri:
                raise InputError(
                    f"{table.name} was altered while the job ran. Clear the task to score for it as it is."
                )
            entries = [entry for entry in folder.entries() if entry.name.endswith(".parquet")]
            if len(entries) != count:
                raise InputError(f"{folder} has {len(entries)} of the {count} files that the job wrote. Score again.")
            _check_replaceable(table.name, writer.files(table.partition), scores.overwrite)
            parts = [Part(folder / entry.name, entry.size, entry.modified_ms) for entry in entries]
            return writer.replace(table.partition, parts, commit)
    raise UnavailableError(f"Other writers committed to {table.name} first, {_COMMIT_TRIES} times in a row.")


@contextmanager
def _opened(
    name: str, catalog: str | None, services: Services, secret: Callable[[str], str]
) -> Iterator[tuple[FoundTable, TableWriter]]:
    file_systems = services.file_systems
    with find_table(Input(table=name, catalog=catalog), services, secret) as found:
        if found.kind == "hive":
            from airflow_tony._core.output_tables.hive import HiveWriter

            yield found, HiveWriter(name, found, file_systems)
        elif found.kind == "iceberg":
            from airflow_tony._core.output_tables.iceberg import IcebergWriter

            yield found, IcebergWriter(name, found, file_systems)
        else:
            with needing_extra("delta", "A Delta table"):
                from airflow_tony._core.output_tables.delta import DeltaWriter
            with tempfile.TemporaryDirectory() as scratch:
                yield found, DeltaWriter(name, file_systems.locate(found.location), Path(scratch))


def _partition(name: str, given: Partition, writer: TableWriter) -> dict[str, str]:
    """In the table's order and spelling, and with each value as the table's other writers would print it."""
    if not writer.keys:
        raise cannot_write(name, "has no partitions")
    values, found = {key.lower(): value for key, value in given.items()}, {}
    for key in values.keys() - map(str.lower, writer.keys):
        raise UnusableInputError(f"partition: {key} is an {unknown(key, writer.keys, 'partition column')}")
    for key in writer.keys:
        type_ = writer.schema.field(key).type
        if not any(test(type_) for test in _KEY_TYPES):
            raise cannot_write(name, f"is partitioned by {key}, which has the type {type_}")
        if key.lower() not in values:
            raise UnusableInputError(f"partition: needs a value for {key}, by which {name} is partitioned.")
        try:
            found[key] = writer.typed({key: values[key.lower()]})[key].cast(pa.string()).as_py()
        except pa.ArrowInvalid:
            raise UnusableInputError(f"partition: {key} is {type_}, which {values[key.lower()]!r} is not.") from None
    return found


def _stored(writer: TableWriter) -> pa.Schema:
    return pa.schema(field for field in writer.schema if writer.stores_keys or field.name not in writer.keys)


def _check_replaceable(name: str, files: list[str], overwrite: bool) -> None:
    if not overwrite and (other := next((file for file in files if f"/{COMMIT_PREFIX}" not in file), None)):
        raise InputError(
            f"the partition of {name} holds files that no scoring job wrote, such as {other}. "
            "To replace them, set overwrite."
        )
