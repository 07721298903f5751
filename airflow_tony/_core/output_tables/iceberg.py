"""pyiceberg writes the manifests through our file systems, and the table's own catalog commits them."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import reduce
from io import BytesIO
from typing import Any

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.expressions import And, EqualTo
from pyiceberg.io import OutputFile
from pyiceberg.io.pyarrow import parquet_file_to_data_file, schema_to_pyarrow
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.update import update_table_metadata

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.iceberg import MetadataFile, ReadOnlyFiles
from airflow_tony._core.inputs.catalogs.iceberg_rest import without_secrets
from airflow_tony._core.inputs.catalogs.lookup import FoundTable
from airflow_tony._core.inputs.catalogs.metastore import Metastore
from airflow_tony._core.inputs.partition_folders import SeekableFile
from airflow_tony._core.output_tables.writer import (
    ConflictError,
    Part,
    Partition,
    TableWriter,
    cannot_write,
    folder_name,
)
from airflow_tony._errors import TonyError, UnavailableError

_COMMIT = "tony.commit"  # in a snapshot's summary


class IcebergWriter(TableWriter):
    stores_keys = True

    def __init__(self, name: str, found: FoundTable, file_systems: FileSystems) -> None:
        self._name, self._found, self._file_systems = name, found, file_systems
        metadata, self._files = found.metadata, _Files(file_systems)
        if metadata.format_version > 2 or "encryption.key-id" in metadata.properties:
            raise cannot_write(name, "is encrypted or newer than Iceberg's format 2")
        if found.metastore and metadata.properties.get("engine.hive.lock-enabled") == "false":
            raise cannot_write(name, "commits without the metastore's locks")
        if name.endswith(".metadata.json"):
            raise cannot_write(name, "is one metadata file, and not a table in a catalog")
        self.schema, self.keys = schema_to_pyarrow(metadata.schema()), []
        for field in (each for each in metadata.spec().fields if str(each.transform) != "void"):
            column, transform = metadata.schema().find_field(field.source_id), str(field.transform)
            if transform != "identity" and (transform, str(column.field_type)) != ("day", "date"):
                raise cannot_write(name, f"is partitioned by {transform}({column.name})")
            self.keys.append(column.name)
        identifier = (found.entry.dbName, found.entry.tableName) if found.metastore else tuple(name.split("."))
        self._table = Table(identifier, metadata, found.location, self._files, _Catalog(self._commit))
        self._data = metadata.properties.get("write.data.path", f"{metadata.location.rstrip('/')}/data").rstrip("/")

    def folder(self, partition: Partition) -> Location:
        return self._file_systems.locate(f"{self._data}/{folder_name(partition)}")

    def files(self, partition: Partition) -> list[str]:
        return [task.file.file_path for task in self._table.scan(self._filter(partition)).plan_files()]

    def snapshot_of(self, commit: str) -> str | None:
        ours = (each for each in self._table.snapshots() if each.summary and each.summary[_COMMIT] == commit)
        return next((str(each.snapshot_id) for each in ours), None)

    def replace(self, partition: Partition, parts: Sequence[Part], commit: str) -> str:
        folder = f"{self._data}/{folder_name(partition)}/{parts[0].location.parent.name}"  # as the table spells it
        with self._table.transaction() as transaction:
            if self.files(partition):
                with transaction.update_snapshot().delete() as delete:
                    delete.delete_by_predicate(self._filter(partition))
                if delete.rewrites_needed:
                    raise cannot_write(self._name, "has older files that mix this partition's rows with others")
            with transaction.update_snapshot({_COMMIT: commit}).fast_append() as append:
                for uri in (f"{folder}/{part.location.name}" for part in parts):
                    append.append_data_file(parquet_file_to_data_file(self._files, transaction.table_metadata, uri))
        return str(append.snapshot_id)

    def _filter(self, partition: Partition) -> Any:
        return reduce(And, (EqualTo(key, value.as_py()) for key, value in self.typed(partition).items()))

    def _commit(self, table: Any, requirements: Any, updates: Any) -> Any:
        if self._found.metastore:
            return _hive_catalog(self._found.metastore, self._files).commit_table(table, requirements, updates)
        if not self._found.entry:
            return self._commit_in_folder(updates)
        try:
            return self._found.entry.catalog.commit_table(self._found.entry, requirements, updates)
        except CommitFailedException:
            raise
        except Exception as error:  # it may have arrived, which the next try finds out
            cause = without_secrets(f"{type(error).__name__}: {error}", self._found.entry.catalog.properties)
            raise UnavailableError(f"The catalog did not confirm the commit to {self._name} ({cause}).") from None

    def _commit_in_folder(self, updates: Any) -> Any:
        """As in a Hadoop catalog, where creating the next vN.metadata.json commits."""
        current = self._file_systems.locate(self._found.location)
        number = int(re.findall(r"\d+", current.name)[0]) + 1
        uri = self._file_systems.in_full(self._found.location)
        metadata = update_table_metadata(self._found.metadata, updates, metadata_location=uri)
        codec = ".gz" * current.name.endswith(".gz.metadata.json")  # so that the table's other writers take this name
        file = current.parent / f"v{number}{codec}.metadata.json"
        ToOutputFile.table_metadata(metadata, self._files.new_output(str(file)))
        with suppress(TonyError):  # readers look past it
            (current.parent / "version-hint.text").publish([str(number).encode()], replace=True)
            (current.parent / ".version-hint.text.crc").delete()  # which Hadoop keeps on a local disk
        return CommitTableResponse(metadata=metadata, metadata_location=str(file))


class _Catalog:
    """What a pyiceberg Table asks of its catalog. A conflict ends its retries, since we must look at the table anew."""

    def __init__(self, commit: Callable[[Any, Any, Any], Any]) -> None:
        self._commit = commit

    def commit_table(self, table: Any, requirements: Any, updates: Any) -> Any:
        try:
            return self._commit(table, requirements, updates)
        except CommitFailedException:
            raise ConflictError from None

    def supports_server_side_planning(self, *_: object) -> bool:
        return False

    def _delete_old_metadata(self, *_: object) -> None:
        pass


def _hive_catalog(metastore: Metastore, files: "_Files") -> Any:
    from pyiceberg.catalog.hive import HiveCatalog  # it needs the extra for Hive

    class OverOurConnection(HiveCatalog):  # type: ignore[misc]
        def _create_hive_client(self, _: object) -> Any:
            return nullcontext(metastore.client)

        def _get_hive_table(self, _: object, database: str, name: str) -> Any:
            return metastore.table(f"{database}.{name}")

        def _load_file_io(self, *_: object, **__: object) -> _Files:
            return files

    return OverOurConnection("tony", **{"hive.hive2-compatible": "true"})


class _Files(ReadOnlyFiles):
    def new_input(self, location: str) -> Any:
        assert self._file_systems
        return (_DataFile if location.endswith(".parquet") else MetadataFile)(location, self._file_systems)

    def new_output(self, location: str) -> Any:
        assert self._file_systems
        return _NewFile(location, self._file_systems)

    def delete(self, location: Any) -> None:
        assert self._file_systems
        self._file_systems.locate(getattr(location, "location", location)).delete()


class _DataFile(MetadataFile):
    def open(self, seekable: bool = True) -> Any:
        return SeekableFile(self._file, len(self))  # only its footer is read


class _NewFile(MetadataFile, OutputFile):  # type: ignore[misc]
    def to_input_file(self) -> MetadataFile:
        return self

    def create(self, overwrite: bool = False) -> BytesIO:
        file = self._file

        class Content(BytesIO):
            def close(self) -> None:
                if not self.closed:
                    data = self.getvalue()
                    super().close()
                    if not file.publish([data], replace=overwrite):
                        raise ConflictError

        return Content()
