"""Finds a table by its name or its path, and hands it to the reader of its kind."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from airflow_tony._backends.services import Services
from airflow_tony._backends.settings import described
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.snapshot import Snapshot, refusal
from airflow_tony._core.inputs.selection import needing_extra
from airflow_tony._core.inputs.where import parse
from airflow_tony._core.job.model import Input
from airflow_tony._errors import InputError, UnusableInputError
from airflow_tony._properties import Properties

if TYPE_CHECKING:
    from airflow_tony._core.inputs.catalogs.metastore import Metastore

_HIVE_SITE = "hive-site.xml"


class FoundTable(NamedTuple):
    kind: Literal["hive", "iceberg", "delta"]
    location: str  # for Iceberg, that of its current metadata file
    metadata: Any = None  # Iceberg's
    entry: Any = None  # the metastore's record of it, or pyiceberg's table from a REST catalog
    metastore: "Metastore | None" = None
    catalog: str | None = None  # the server's URI


def read_table(given: Input, services: Services, secret: Callable[[str], str]) -> Snapshot:
    if given.where:
        parse(given.where)  # a filter that can never work is reported first, whatever state the table is in
    file_systems = services.file_systems
    with find_table(given, services, secret) as found:
        if found.kind == "delta":
            with needing_extra("delta", "A Delta table"):
                from airflow_tony._core.inputs.catalogs import delta
            snapshot = delta.read(given, file_systems.locate(found.location), file_systems)
        elif found.kind == "iceberg":
            from airflow_tony._core.inputs.catalogs import iceberg

            snapshot = iceberg.read(given, found.metadata, file_systems)
        else:
            from airflow_tony._core.inputs.catalogs import hive

            assert found.metastore
            snapshot = hive.read(given, found.entry, found.metastore, file_systems)
    snapshot.catalog = found.catalog
    return snapshot


@contextmanager
def find_table(given: Input, services: Services, secret: Callable[[str], str]) -> Iterator[FoundTable]:
    """Its metastore, if it has one, stays connected within."""
    assert given.table
    file_systems = services.file_systems
    if "/" in given.table:
        yield _at_path(file_systems.locate(given.table), file_systems)
        return
    settings, site = services.settings, _hive_site(services)
    if not (catalog := given.catalog or settings.catalog_url or site.get("hive.metastore.uris", "")):
        raise UnusableInputError(
            f"there is no catalog in which to look for {given.table}. Set {described('catalog_url')} to the Hive "
            "metastore, as in thrift://host:9083, to an Iceberg REST catalog or to a warehouse folder."
        )
    if catalog.startswith("thrift:"):
        with needing_extra("hive", "The Hive metastore"):
            from airflow_tony._core.inputs.catalogs.metastore import connect
        general = described("catalog_url") if settings.catalog_url else f"hive.metastore.uris in {_HIVE_SITE}"
        with connect(catalog, "the input's `catalog`" if given.catalog else general, services, site) as metastore:
            found = _in_metastore(metastore.table(given.table), file_systems)
            yield found._replace(metastore=metastore, catalog=re.split(r"[,\s]+", catalog)[0])
    elif catalog.startswith(("http:", "https:")):
        with needing_extra("iceberg", "An Iceberg REST catalog"):
            from airflow_tony._core.inputs.catalogs import iceberg_rest
        source = settings.catalog_credential if catalog == settings.catalog_url else None  # it is for no other server
        table = iceberg_rest.load_table(catalog, given.table, source and secret(source))
        yield FoundTable("iceberg", table.metadata_location, table.metadata, table, catalog=catalog.partition("?")[0])
    else:
        yield _at_path(_in_warehouse(given.table, file_systems.locate(catalog)), file_systems)


def _in_metastore(table: Any, file_systems: FileSystems) -> FoundTable:
    from airflow_tony._core.inputs.catalogs import hive, iceberg

    if table.parameters.get("table_type", "").upper() == "ICEBERG" and "metadata_location" in table.parameters:
        uri = table.parameters["metadata_location"]
        return FoundTable("iceberg", uri, iceberg.load_metadata(uri, file_systems), table)
    return FoundTable("delta" if hive.is_delta(table) else "hive", hive.location_of(table), entry=table)


def _in_warehouse(name: str, warehouse: Location) -> Location:
    """As Iceberg's Hadoop catalog lays tables out, or as Spark and Hive do."""
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise UnusableInputError(f"table: must be a name such as database.table, or a path, not {name!r:.200}.")
    for path in (name.replace(".", "/"), name.lower().removeprefix("default.").replace(".", ".db/", 1)):
        if (warehouse / path).stat():
            return warehouse / path
    raise InputError(f"the warehouse {warehouse} has no table {name}.")


def _at_path(location: Location, file_systems: FileSystems) -> FoundTable:
    if not (entry := location.stat()):
        raise InputError(f"{location} does not exist.")
    if entry.is_folder and (location / "_delta_log").stat():
        return FoundTable("delta", str(location))
    if entry.is_folder and (location / ".hoodie").stat():
        raise refusal(str(location), "is a Hudi table", f'spark.read.format("hudi").load("{location}")')
    if not ((location / "metadata").stat() if entry.is_folder else location.name.endswith(".metadata.json")):
        raise InputError(
            f"{location} is neither a Delta table nor an Iceberg table. Give a folder of plain files as `path`."
        )
    with needing_extra("iceberg", "An Iceberg table"):
        from airflow_tony._core.inputs.catalogs import iceberg
    file = iceberg.current_metadata(location) if entry.is_folder else location
    return FoundTable("iceberg", str(file), iceberg.load_metadata(str(file), file_systems))


def _hive_site(services: Services) -> Properties:
    folders = (services.settings.hadoop_conf_dir, *map(os.environ.get, ("HIVE_CONF_DIR", "SPARK_CONF_DIR")))
    files = (Path(folder).expanduser() / _HIVE_SITE for folder in folders if folder)
    site = Properties(_HIVE_SITE)
    if file := next(filter(Path.is_file, files), None):
        site.load(file)
    return site
