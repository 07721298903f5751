"""Folders that are tables: a log says which of their files count, so their files alone give the wrong rows."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.listing_cache import ListingCache

_DELETED = "rows that were deleted or never committed"
_EXPORT = "Have Spark or Hive write its rows as plain Parquet, or feed them from Spark with mode: feed."
LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark streaming query",
}
_ICEBERG, _PAIMON, _HIVE = "an Iceberg table", "a Paimon table", "a transactional Hive table"
_HIVE_WRITE = re.compile(r"(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,}(_\d+)?)(_v\d+)?")
_ICEBERG_METADATA = re.compile(r".*\.metadata\.json(\.gz)?")


class Table(NamedTuple):
    root: str
    kind: str

    def refusal(self, path: str) -> str:
        where = f"{path} is" if path == self.root else f"{path} takes files from {self.root}, which is"
        remedy = "Read it with mode: follow, which takes only committed files." if "streaming" in self.kind else _EXPORT
        if self.kind in (LOGS["_delta_log"], _ICEBERG):
            remedy = f'Give the job the input {{"table": "{self.root}"}}, and choose its rows with `where`.'
        return f"{where} {self.kind}. Reading its files directly would include {_DELETED}. {remedy}"


def table_at(folder: Location, folders: ListingCache) -> Table | None:
    """For a folder that was listed."""
    names = folders.entries(folder).keys()
    kind = kind_by_names(names) or _kind_by_metadata(folder, folders)
    return Table(str(folder), kind) if kind else None


def table_above(inner: Location, folders: ListingCache) -> Table | None:
    """The folders above an input may be vast, so they are asked for each name and not listed."""
    while (folder := inner.parent) != inner:
        names = [inner.name, *(name for name in LOGS if folders.find(folder, name))]
        if kind := kind_by_names(names) or _kind_by_metadata(folder, folders):
            return Table(str(folder), kind)
        inner = folder
    return None


def table_among(names: Iterable[str]) -> Table | None:
    """From the relative paths of files alone. Its root is relative too."""
    for name in names:
        *parents, leaf = name.split("/")
        for depth, part in enumerate(parents):
            is_iceberg = part == "metadata" and _ICEBERG_METADATA.fullmatch(leaf)
            is_paimon = part == "snapshot" and re.fullmatch(r"snapshot-\d+", leaf)
            if kind := _ICEBERG if is_iceberg else _PAIMON if is_paimon else kind_by_names([part]):
                return Table("/".join(parents[:depth]), kind)
    return None


def kind_by_names(names: Iterable[str]) -> str | None:
    return next((LOGS.get(name, _HIVE) for name in names if name in LOGS or _HIVE_WRITE.fullmatch(name)), None)


def _kind_by_metadata(folder: Location, folders: ListingCache) -> str | None:
    if folders.find(folder, "metadata") and any(map(_ICEBERG_METADATA.fullmatch, folders.peek(folder / "metadata"))):
        return _ICEBERG
    return _PAIMON if folders.find(folder, "snapshot") and folders.find(folder / "schema", "schema-0") else None
