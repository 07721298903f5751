"""A partition of a Hive table is a folder, which the job has already replaced. The metastore is only told of it."""

import copy
from collections.abc import Sequence
from typing import Any

from hive_metastore import ttypes

from airflow_tony._backends.row_filter import char_length
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs import hive
from airflow_tony._core.inputs.catalogs.lookup import FoundTable
from airflow_tony._core.output_tables.writer import (
    ConflictError,
    Part,
    Partition,
    TableWriter,
    cannot_write,
    folder_name,
)


class HiveWriter(TableWriter):
    def __init__(self, name: str, found: FoundTable, file_systems: FileSystems) -> None:
        assert found.metastore
        self._name, self._table, self._metastore, self._file_systems = name, found.entry, found.metastore, file_systems
        table = self._table
        hive.check_readable(name, table)
        self._check_parquet(table.sd)
        if (table.sd.numBuckets or 0) > 0 or "spark.sql.sources.schema.numBuckets" in table.parameters:
            raise cannot_write(name, "is clustered into buckets")
        self.schema, _ = hive.columns_of(name, table, found.metastore, file_systems)
        self.keys = self.schema.names[len(self.schema) - len(table.partitionKeys or []) :]
        for key in (key for key in self.keys if char_length(self.schema.field(key))):  # Spark pads it, and Hive may not
            raise cannot_write(name, f"is partitioned by the CHAR column {key}")

    def folder(self, partition: Partition) -> Location:
        if known := self._known(partition):
            self._check_parquet(known.sd)
            return self._file_systems.locate(known.sd.location)
        return self._file_systems.locate(f"{hive.location_of(self._table)}/{folder_name(partition)}")

    def files(self, partition: Partition) -> list[str]:
        return []

    def snapshot_of(self, commit: str) -> None:
        return None  # telling the metastore again changes nothing

    def replace(self, partition: Partition, parts: Sequence[Part], commit: str) -> str:
        table, client, known = self._table, self._metastore.client, self._known(partition)
        storage = copy.deepcopy(table.sd)
        storage.location = self._file_systems.in_full(str(parts[0].location.parent))
        # With no statistics of earlier files, from which Hive would answer count(*).
        parameters = {"numFiles": str(len(parts)), "totalSize": str(sum(part.size for part in parts))}
        new = ttypes.Partition(list(partition.values()), table.dbName, table.tableName, 0, 0, storage, parameters)
        try:
            if known:
                new.createTime = known.createTime
                client.alter_partition(table.dbName, table.tableName, new)
            else:
                client.add_partition(new)
        except ttypes.AlreadyExistsException:
            raise ConflictError from None
        return hive.digest_of((str(part.location), part.size, part.modified_ms) for part in parts)

    def _known(self, partition: Partition) -> Any:
        name = folder_name({key.lower(): value for key, value in partition.items()})
        return next(self._metastore.partitions(self._table, [name]), None)

    def _check_parquet(self, storage: Any) -> None:
        if (stored_as := hive.format_of(self._name, self._table, storage)) != "parquet":
            raise cannot_write(self._name, f"is stored as {stored_as}, and scores are Parquet")
