"""A Hive table, or one that Spark keeps in the metastore. Only the partitions that the filter wants are listed."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import pyarrow as pa

from airflow_tony._backends.row_filter import padded
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.metastore import Metastore
from airflow_tony._core.inputs.catalogs.snapshot import Snapshot, check_count, refusal, texts_of
from airflow_tony._core.inputs.catalogs.spark_types import arrow_schema
from airflow_tony._core.inputs.completeness import check_not_committing
from airflow_tony._core.inputs.listing import BEING_COPIED, is_visible
from airflow_tony._core.inputs.partition_folders import NULL, has_rows, values_in
from airflow_tony._core.inputs.tables import kind_by_names
from airflow_tony._core.inputs.unchanged import PARALLEL_LISTINGS
from airflow_tony._core.inputs.where import constant_text, for_schema, holds, parse
from airflow_tony._core.job.model import Input
from airflow_tony._core.run_store.plan import InputFile, TableColumn
from airflow_tony._errors import InputError, UnusableInputError

_PROVIDER, _SPARKS_SCHEMA = "spark.sql.sources.provider", "spark.sql.sources.schema"
_FORMATS = {
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat": "parquet",
    "parquet.hive.DeprecatedParquetInputFormat": "parquet",
    "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat": "orc",
    "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat": "avro",
}
_OPTIONS_THAT_CHOOSE_FILES = {"pathglobfilter", "recursivefilelookup", "modifiedbefore", "modifiedafter"}
_UNION_FOLDER = "HIVE_UNION_SUBDIR_"


def is_delta(table: Any) -> bool:
    return _provider(table) == "delta" or "io.delta." in table.parameters.get("storage_handler", "")


def location_of(table: Any) -> str:
    """Where Hive could not read a table, Spark gives the metastore a placeholder and keeps the path in an option."""
    return str((_provider(table) and _options(table).get("path")) or table.sd.location)


def read(given: Input, table: Any, metastore: Metastore, file_systems: FileSystems) -> Snapshot:
    name = str(given.table)
    check_readable(name, table)
    if given.as_of:
        raise UnusableInputError(
            f"as_of: {name} is a Hive table, which keeps no earlier snapshots. Choose its partitions with `where`."
        )
    schema, columns = columns_of(name, table, metastore, file_systems)
    tree = for_schema(parse(given.where) if given.where else None, schema)
    keys = pa.schema(list(schema)[len(schema) - len(table.partitionKeys or []) :])
    folders, values = [(location_of(table), format_of(name, table, table.sd))], pa.table({})
    if keys:
        names = metastore.partition_names(table)
        wanted = holds(tree, _typed(name, [list(values_in(each).values()) for each in names], keys))
        partitions = list(metastore.partitions(table, list(compress(names, wanted))))
        folders = [(each.sd.location, format_of(name, table, each.sd)) for each in partitions]
        values = _typed(name, [each.values for each in partitions], keys)

    files: list[InputFile] = []
    contents = []
    pool = ThreadPoolExecutor(PARALLEL_LISTINGS)
    try:
        listed = pool.map(lambda at: list(_files(name, at)), [file_systems.locate(uri) for uri, _ in folders])
        for found, (_, format_), texts in zip(listed, folders, texts_of(values) if keys else [{}], strict=True):
            files += (InputFile("", *each, format=format_, partition=texts) for each in found)
            contents.append([(uri, size) for uri, size, _ in found])
            check_count(name, len(files))
        has_data = list(pool.map(lambda each: has_rows(each, file_systems), contents)) if tree and keys else []
    finally:
        pool.shutdown(cancel_futures=True)
    digest = digest_of((file.uri, file.size, file.modified_ms) for file in files)
    present = {key: list(compress(values[key].to_pylist(), has_data)) for key in keys.names}
    return Snapshot("hive", digest, location_of(table), schema, columns, tree, files, present)


def digest_of(files: Iterable[tuple[str, int, int | None]]) -> str:
    """Stands for a snapshot. Each file is its URI, its size and its time."""
    return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()[:16]


def _provider(table: Any) -> str:
    """Empty for a table that Hive's own classes read."""
    return str(table.parameters.get(_PROVIDER, "")).lower().removesuffix("hive")


def _options(table: Any) -> dict[str, str]:
    return {key.lower(): value for key, value in (table.sd.serdeInfo.parameters or {}).items()}


def check_readable(name: str, table: Any) -> None:
    parameters = {key.lower(): value for key, value in table.parameters.items()}
    if table.tableType == "VIRTUAL_VIEW":
        raise refusal(name, "is a view")
    if parameters.get("transactional", "").lower() == "true":
        connector = f'HiveWarehouseSession.session(spark).build().sql("SELECT * FROM {name}")'
        raise refusal(name, "is a transactional (ACID) Hive table", connector)
    if "hudi" in f"{_provider(table)} {table.sd.inputFormat}":
        raise refusal(name, "is a Hudi table")
    if handler := parameters.get("storage_handler"):
        raise refusal(name, f"is kept by the storage handler {handler}")
    if _provider(table) and (options := _OPTIONS_THAT_CHOOSE_FILES & _options(table).keys()):
        raise refusal(name, f"has the option {min(options)}")
    is_partitioned = parameters.get(f"{_SPARKS_SCHEMA}.numpartcols", "0") != "0"
    if _provider(table) and is_partitioned and parameters.get("spark.sql.partitionprovider") != "catalog":
        raise UnusableInputError(
            f'the metastore does not know the partitions of {name}. Run spark.sql("MSCK REPAIR TABLE {name}").'
        )


def format_of(name: str, table: Any, storage: Any) -> str:
    found = _provider(table).rpartition(".")[2] or _FORMATS.get(storage.inputFormat, "")
    if found not in _FORMATS.values():
        raise refusal(name, f"is stored as {found or str(storage.inputFormat).rpartition('.')[2]}")
    return found


def columns_of(
    name: str, table: Any, metastore: Metastore, file_systems: FileSystems
) -> tuple[pa.Schema, list[TableColumn]]:
    """The partition columns come last. Spark's own copy of the schema keeps the case of names, and its own types."""
    parameters, keys = {**(table.sd.serdeInfo.parameters or {}), **table.parameters}, table.partitionKeys or []
    avro = parameters.get("avro.schema.literal")
    if not avro and parameters.get("avro.schema.url", "none") != "none":
        avro = file_systems.locate(parameters["avro.schema.url"]).read().decode()
    stored = metastore.client.get_fields(table.dbName, table.tableName) if avro else table.sd.cols
    fields = [{"name": each.name, "type": each.type} for each in (*stored, *keys)]
    parts = range(int(parameters.get(f"{_SPARKS_SCHEMA}.numParts", 0)))
    if text := parameters.get(_SPARKS_SCHEMA) or "".join(parameters[f"{_SPARKS_SCHEMA}.part.{n}"] for n in parts):
        sparks = {each["name"].lower(): each for each in json.loads(text)["fields"]}
        if _provider(table):
            last = [sparks.pop(each.name.lower()) for each in keys]
            fields = [*sparks.values(), *last]
        else:  # Hive may have changed the table since, and then only its own schema counts
            alike = [sparks.get(each["name"].lower(), each) for each in fields]
            fields = [{**spark, "type": hive["type"]} for spark, hive in zip(alike, fields, strict=True)]
    in_avro = {each["name"].lower(): each for each in json.loads(avro)["fields"]} if avro else {}
    is_orc = format_of(name, table, table.sd) == "orc"
    schema = arrow_schema(fields, [each["name"] for each in fields[0 if is_orc else len(fields) - len(keys) :]])
    columns = []
    for field, type_ in zip(fields, schema.types, strict=True):
        extra = in_avro.get(field["name"].lower(), {})
        default = extra.get("default")
        if sql := field.get("metadata", {}).get("EXISTS_DEFAULT"):
            try:
                default = constant_text(sql)
            except InputError:
                raise refusal(name, f"gives its column {field['name']} the default {sql}") from None
        text = str(default) if isinstance(default, str | int | float) else None
        if text and getattr(type_, "tz", None) and not re.search(r":.*[-+Z]", text):
            text += "Z"
        columns.append(TableColumn(field["name"], [field["name"], *extra.get("aliases", [])], default=text))
    return schema, columns


def _typed(name: str, rows: list[list[str | None]], keys: pa.Schema) -> pa.Table:
    texts = {key: [None if row[n] == NULL else row[n] for row in rows] for n, key in enumerate(keys.names)}
    try:
        return pa.table([padded(pa.array(texts[key.name], pa.string()), key).cast(key.type) for key in keys], keys)
    except pa.ArrowException as error:
        raise InputError(f"{name} has a partition whose value does not suit its column: {error}.") from None


def _files(name: str, folder: Location) -> Iterator[tuple[str, int, int]]:
    entries = {entry.name: entry for entry in folder.entries()}
    if kind := kind_by_names(entries):
        raise refusal(name, f"has {folder} as a location, which is {kind}")
    check_not_committing(folder, entries)
    for entry in entries.values():
        if not is_visible(entry.name) or entry.name.endswith(BEING_COPIED):
            continue
        if entry.is_folder and entry.name.startswith(_UNION_FOLDER):
            yield from _files(name, folder / entry.name)
        elif entry.is_folder:  # Hive and Spark disagree on whether its files count
            raise refusal(name, f"has the folder {folder / entry.name} among its files")
        elif entry.size:
            yield str(folder / entry.name), entry.size, entry.modified_ms
