"""What the reader of each kind of table finds, and how that becomes a plan."""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
from msgspec.structs import replace

from airflow_tony._backends.row_filter import Filter
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._core.inputs.listing import MOST_FILES
from airflow_tony._core.inputs.unchanged import first_changed
from airflow_tony._core.inputs.where import left_for_rows
from airflow_tony._core.job.model import Input
from airflow_tony._core.run_store.plan import InputFile, InputPlan, TableColumn, TablePlan
from airflow_tony._errors import InputError, UnusableInputError

_MOST_BYTES_OF_DELETES = 64 * 1024 * 1024  # every task loads the plan


@dataclass
class Snapshot:
    kind: Literal["hive", "iceberg", "delta"]
    id: str
    location: str
    schema: pa.Schema
    columns: list[TableColumn]
    filter: Filter | None
    files: list[InputFile]  # of the partitions that the filter lets through. Their names do not count yet
    partitions: Mapping[str, Sequence[Any]]  # the values of each partition column among those that have data
    committed_ms: int | None = None
    catalog: str | None = None

    def plan(self, given: Input, file_systems: FileSystems) -> InputPlan:
        assert given.table
        check_count(given.table, len(self.files))
        if sum(len(file.deleted or "") for file in self.files) > _MOST_BYTES_OF_DELETES:
            raise refusal(given.table, "has too many deleted rows that await a compaction")
        location = str(file_systems.locate(self.location))
        files = sorted(
            (
                replace(file, name=uri.removeprefix(f"{location}/"), uri=uri)
                for file, uri in self._located(file_systems)
            ),
            key=lambda file: (file.name, str(file.partition)),
        )
        for number in range(len(files) - 1, 0, -1):  # two partitions may share a folder
            if files[number].uri == files[number - 1].uri:
                files[number] = replace(files[number], name=f"{number}/{files[number].name}")
        # An old snapshot's log can outlive its files. Reading a little shows a missing permission before the submit.
        if gone := first_changed(files if given.as_of else files[:1], file_systems):
            if given.as_of:
                raise expired(given, f"its file {gone[0].uri} has been {gone[1]}")
            raise InputError(f"{given.table} has the file {gone[0].uri}, which has been {gone[1]}.")
        file_systems.locate(files[0].uri).read(0, 1)
        schema = base64.b64encode(self.schema.serialize()).decode()
        table = TablePlan(given.table, self.kind, self.id, schema, self.columns, self.committed_ms, self.catalog)
        settled = set(files[0].partition).intersection(*(file.partition for file in files))
        row_filter = left_for_rows(self.filter, settled)
        return InputPlan(location, "stream", False, files, table=table, where=given.where, row_filter=row_filter)

    def _located(self, file_systems: FileSystems) -> Iterable[tuple[InputFile, str]]:
        folders = dict.fromkeys((file.uri.rpartition("/")[0] for file in self.files), "")
        folders = {folder: str(file_systems.locate(f"{folder}/")).rstrip("/") for folder in folders}
        for file in self.files:
            folder, _, name = file.uri.rpartition("/")
            yield file, f"{folders[folder]}/{name}"


def check_count(name: str, files: int) -> None:
    if files > MOST_FILES:
        raise InputError(f"the job reads more than {MOST_FILES:,} files of {name}. Narrow `where`, or compact them.")


def texts_of(partitions: pa.Table) -> list[dict[str, str | None]]:
    """Each row, as text that Arrow casts back."""
    texts = partitions.cast(pa.schema(dict.fromkeys(partitions.column_names, pa.string())))
    return list(texts.to_pylist())


def packed(is_deleted: pa.BooleanArray) -> str:
    bitmap = pa.concat_arrays([is_deleted]).buffers()[1].to_pybytes()[: len(is_deleted) // 8]  # a copy has no offset
    last = sum(bit << place for place, bit in enumerate(is_deleted[len(bitmap) * 8 :].to_pylist()))
    return base64.b64encode(zlib.compress(bitmap + bytes([last]))).decode()


def refusal(name: str, why: str, reading: str | None = None) -> UnusableInputError:
    """`reading` is Spark's expression for the table, if its name is not enough."""
    reading = reading or (f'spark.read.format("iceberg").load("{name}")' if "/" in name else f'spark.table("{name}")')
    return UnusableInputError(
        f"{name} {why}, so it cannot be read directly. Have Spark copy its rows with "
        f'{reading}.write.parquet("FOLDER"), and give that folder as the path of the input.'
    )


def expired(given: Input, why: str) -> UnusableInputError:
    return UnusableInputError(
        f"as_of: {given.table} has no snapshot as of {given.as_of:%Y-%m-%d %H:%M:%S} UTC, because {why}. Either that "
        "snapshot has expired, or the table is younger. Leave as_of out to read the table as it is now."
    )
