"""deltalake makes the commit in a local copy of the log. Creating that one file in the real log then commits it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.delta import LOG, copy_log
from airflow_tony._core.inputs.partition_folders import SeekableFile
from airflow_tony._core.job.model import Input
from airflow_tony._core.output_tables.writer import (
    ConflictError,
    Part,
    Partition,
    TableWriter,
    cannot_write,
    folder_name,
)

# What a writer must compute or check in each row, by how a table's settings or its columns' metadata begin.
_RULES = {
    "delta.constraints.": "a CHECK constraint",
    "delta.invariants": "an invariant",
    "delta.generationExpression": "a generated column",
    "delta.identity.": "an identity column",
    "delta.columnMapping.physicalName": "column mapping",
    "CURRENT_DEFAULT": "a column with a default",
    "__CHAR_VARCHAR_TYPE_STRING": "a CHAR or VARCHAR column",
}
_FEATURES = {"appendOnly", "invariants", "checkConstraints", "generatedColumns", "changeDataFeed", "columnMapping"}
_FEATURES |= {"identityColumns", "deletionVectors", "timestampNtz", "vacuumProtocolCheck"}


class DeltaWriter(TableWriter):
    def __init__(self, name: str, location: Location, scratch: Path) -> None:
        self._name, self._location, self._scratch = name, location, scratch
        version, _ = copy_log(Input(table=name), location / LOG, scratch / LOG)
        try:
            self._table = table = DeltaTable(scratch, version=version)
        except DeltaError as error:
            raise cannot_write(name, f"has a log that deltalake fails on ({error!s:.300})") from None
        settings = [*table.metadata().configuration, *(key for each in table.schema().fields for key in each.metadata)]
        for why in (why for start, why in _RULES.items() for key in settings if key.startswith(start)):
            raise cannot_write(name, f"has {why}")
        for feature in set(table.protocol().writer_features or []) - _FEATURES:
            raise cannot_write(name, f"uses the Delta feature {feature}")
        self.schema, self.keys = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns

    def folder(self, partition: Partition) -> Location:
        return self._location / folder_name(partition)

    def files(self, partition: Partition) -> list[str]:
        adds = pa.table(self._table.get_add_actions()).select(["path", "partition"]).to_pylist()
        wanted = {key: value.as_py() for key, value in self.typed(partition).items()}
        return [add["path"] for add in adds if add["partition"] == wanted]

    def snapshot_of(self, commit: str) -> str | None:
        version = self._table.transaction_version(commit)
        return None if version is None else str(version)

    def replace(self, partition: Partition, parts: Sequence[Part], commit: str) -> str:
        version, now_ms = self._table.version() + 1, time.time_ns() // 10**6
        actions = [
            AddAction(
                location.path.removeprefix(f"{self._location.path}/"),
                size,
                partition,
                modified_ms,
                True,
                json.dumps({"numRecords": pq.read_metadata(SeekableFile(location, size)).num_rows}),
            )
            for location, size, modified_ms in parts
        ]
        spellings = {unquote(path): path for path in self.files(partition)}
        try:
            self._table.create_write_transaction(
                actions,
                "overwrite",
                self._table.schema(),
                self.keys,
                [(key, "=", value) for key, value in partition.items()],
                commit_properties=CommitProperties(app_transactions=[Transaction(commit, version, now_ms)]),
                post_commithook_properties=PostCommitHookProperties(False, False),  # no checkpoint, and no cleanup
            )
        except DeltaError as error:
            raise cannot_write(self._name, f"refuses the commit ({error!s:.300})") from None
        name = f"{LOG}/{version:020}.json"
        lines = [json.loads(line) for line in (self._scratch / name).read_bytes().splitlines()]
        for removal in (line["remove"] for line in lines if "remove" in line):
            # deltalake escapes more characters than Spark, which would not know the file and would keep its rows.
            removal["path"] = spellings.pop(unquote(removal["path"]), removal["path"])
        if spellings:
            raise cannot_write(self._name, f"has the file {min(spellings)}, which deltalake does not replace")
        if not (self._location / name).publish([f"{json.dumps(line)}\n".encode() for line in lines], replace=False):
            raise ConflictError
        return str(version)
