"""An Avro schema as Arrow's types. They are those that Spark gives the same file."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    **dict.fromkeys(("bytes", "fixed"), pa.binary()),
    **dict.fromkeys(("string", "enum"), pa.string()),
}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    **{
        ("long", f"{prefix}timestamp-{name}"): pa.timestamp(unit, zone)
        for prefix, zone in (("", "UTC"), ("local-", None))
        for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}
_WIDER = ((pa.int32(), pa.int64()), (pa.float32(), pa.float64()))
_SINGLE_COLUMN = "value"
_MOST_PRUNED_TO = 1 / 8  # of the columns. Above it, matching them costs fastavro more than skipping the rest saves


class AvroSchema:
    def __init__(self, schema: Any) -> None:
        self._named: dict[str, pa.DataType | str] = dict(_PRIMITIVES)
        if not (isinstance(schema, dict) and schema["type"] == "record"):  # a record adds no bytes to its fields'
            schema = {"type": "record", "name": "tony_row", "fields": [{"name": _SINGLE_COLUMN, "type": schema}]}
        self.plain = schema  # `_type` takes out the logical types that Arrow converts faster, and for any year
        self.types = self._fields(schema, "")
        self.ids = {each["name"]: each["field-id"] for each in schema["fields"] if "field-id" in each}

    def pruned(self, names: Collection[str]) -> dict[str, Any] | None:
        """A reader's schema, with which fastavro skips the other columns. None where it is better to decode all."""
        fields = [
            {"name": each["name"], "type": each["type"]} for each in self.plain["fields"] if each["name"] in names
        ]
        is_few = len(fields) <= len(self.types) * _MOST_PRUNED_TO
        return {**self.plain, "fields": fields} if is_few and all(_is_unnamed(f["type"]) for f in fields) else None

    def table(self, records: list[Any], names: list[str]) -> pa.Table:
        if odd := next((name for name in names if isinstance(self.types[name], str)), None):
            raise ValueError(f"{odd} is or holds a union of several types, or a record that holds itself. Leave it out")
        rows = pa.array(records, pa.struct([(name, self.types[name]) for name in names]))
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(rows)])

    def _fields(self, record: dict[str, Any], namespace: str) -> dict[str, pa.DataType | str]:
        """In place of a type that Arrow cannot take from fastavro is a word for it."""
        name = _full_name(record["name"], record.get("namespace", namespace))
        self._named[name] = "recursive record"
        return {each["name"]: self._type(each["type"], name.rpartition(".")[0]) for each in record["fields"]}

    def _type(self, schema: Any, namespace: str) -> pa.DataType | str:
        if isinstance(schema, str):
            name = _full_name(schema, namespace)
            return self._named[name if name in self._named else schema]
        if isinstance(schema, list):
            return _union([self._type(each, namespace) for each in schema])
        kind, logical = schema["type"], schema.get("logicalType")
        if kind in ("array", "map"):
            inner = self._type(schema["items" if kind == "array" else "values"], namespace)
            return (
                inner if isinstance(inner, str) else pa.list_(inner) if kind == "array" else pa.map_(pa.string(), inner)
            )
        if kind in ("record", "error"):
            fields = self._fields(schema, namespace)
            found = "struct" if any(isinstance(each, str) for each in fields.values()) else pa.struct(fields)
        elif logical == "decimal" and kind in ("bytes", "fixed"):
            precision = schema["precision"]
            found = (pa.decimal128 if precision <= 38 else pa.decimal256)(min(precision, 76), schema.get("scale", 0))
        else:
            schema.pop("logicalType", None)
            found = _LOGICAL.get((str(kind), str(logical)), self._type(kind, namespace))
        if kind in ("record", "error", "enum", "fixed"):
            self._named[_full_name(schema["name"], schema.get("namespace", namespace))] = found
        return found


def _is_unnamed(schema: Any) -> bool:
    """A named type may be defined in a column that is skipped."""
    if isinstance(schema, list):
        return all(map(_is_unnamed, schema))
    if isinstance(schema, dict):
        return "name" not in schema and _is_unnamed(schema.get("items", schema.get("values", schema["type"])))
    return schema in _PRIMITIVES


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _union(types: list[pa.DataType | str]) -> pa.DataType | str:
    present = [each for each in types if isinstance(each, str) or not pa.types.is_null(each)]
    if len(present) <= 1:
        return present[0] if present else pa.null()
    return next((pair[1] for pair in _WIDER if set(present) == set(pair)), "union")
