"""Arrow's types for those of Hive, and for a schema in Spark's JSON, which Delta uses too."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import sqlglot
from sqlglot import exp

from airflow_tony._backends.row_filter import CHAR_LENGTH, VARCHAR_LENGTH
from airflow_tony._core.inputs.where import COLLATION

_SIMPLE = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    **dict.fromkeys(("TEXT", "CHAR", "VARCHAR"), pa.string()),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMPLTZ"), pa.timestamp("us", "UTC")),
    "TIMESTAMPNTZ": pa.timestamp("us"),
}


def arrow_schema(fields: Sequence[Mapping[str, Any]], without_zone: Collection[str]) -> pa.Schema:
    """Spark's timestamp is an instant, except in the columns that store it as a time of day: ORC's and partitions'."""
    zoneless = set(without_zone)
    return pa.schema(_field(each, each["name"] in zoneless) for each in fields)


def _field(field: Mapping[str, Any], is_without_zone: bool) -> pa.Field:
    type_, notes, metadata = arrow_type(field["type"]), field.get("metadata", {}), {}
    declared = str(notes.get("__CHAR_VARCHAR_TYPE_STRING", field["type"])).lower()
    if limited := re.fullmatch(r"(var)?char\((\d+)\)", declared):
        metadata[VARCHAR_LENGTH if limited[1] else CHAR_LENGTH] = limited[2]
    if collation := notes.get("__COLLATIONS", {}).get(field["name"]):
        metadata[COLLATION] = collation.partition(".")[2]
    type_ = pa.timestamp("us") if is_without_zone and pa.types.is_timestamp(type_) else type_
    return pa.field(field["name"], type_, metadata=metadata or None)


def arrow_type(given: str | Mapping[str, Any]) -> pa.DataType:
    """A type that Arrow lacks, such as a union, becomes an empty struct, which only a script that reads it minds."""
    if isinstance(given, str):
        try:
            return _parsed(exp.DataType.build(given, dialect="spark"))
        except sqlglot.errors.SqlglotError:
            return pa.null() if given == "void" else pa.struct([])
    if given["type"] == "array":
        return pa.list_(arrow_type(given["elementType"]))
    if given["type"] == "map":
        return pa.map_(arrow_type(given["keyType"]), arrow_type(given["valueType"]))
    if given["type"] == "udt":
        return arrow_type(given["sqlType"])
    return pa.struct([(field["name"], arrow_type(field["type"])) for field in given["fields"]])


def _parsed(type_: Any) -> pa.DataType:
    name, inner = getattr(type_.this, "name", ""), type_.expressions
    if name == "ARRAY":
        return pa.list_(_parsed(inner[0]))
    if name == "MAP":
        return pa.map_(*map(_parsed, inner))
    if name == "STRUCT":
        return pa.struct([(each.name, _parsed(each.kind)) for each in inner if isinstance(each, exp.ColumnDef)])
    if name == "DECIMAL":
        return pa.decimal128(*([int(each.name) for each in inner] or [10]))
    return _SIMPLE.get(name, pa.struct([]))
