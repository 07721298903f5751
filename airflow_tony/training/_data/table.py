"""Reads the files of a Hive, Iceberg or Delta table as the table's columns, whatever each file was written with."""

import base64
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._backends.row_filter import char_length, padded
from .calendars import JULIAN
from .files import File
from .formats import ColumnFacts, FileMetadata, Format, Kinds, Part
from .kinds import kind_of


class TableFormat(Format):
    is_typed = has_index = True

    def __init__(self, plan: Mapping[str, Any], format_named: Callable[[str], Format]) -> None:
        self._schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(plan["schema"])))
        self._kinds = {field.name: kind_of(field.type) for field in self._schema}
        self._chars = {field.name for field in self._schema if char_length(field)}
        self._columns = {column["name"]: column for column in plan["columns"]}
        self._is_hive, self._format_named = plan["kind"] == "hive", format_named

    def inspect(self, file: File) -> FileMetadata:
        kinds, parts, dialect, facts = self._format_of(file).inspect(file)
        stored = self._stored_names(file, kinds, facts.field_ids)
        nulls = [name for name, own in stored.items() if own in facts.nulls]
        nulls += [name for name in self._kinds if name not in stored and self._constant(file, name) is None]
        problems = {name: facts.problems[own] for name, own in stored.items() if own in facts.problems}
        calendar = facts.calendar or JULIAN * (self._is_hive and file.format == "avro")  # older Hive does not say so
        facts = ColumnFacts(nulls, problems, stored_names=stored, stored_kinds=kinds, calendar=calendar)
        return FileMetadata(self._kinds, parts, dialect, facts)

    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> Iterator[pa.Table]:
        stored, own = metadata.facts.stored_names, metadata._replace(kinds=metadata.facts.stored_kinds)
        wanted = {stored[name]: own.kinds[stored[name]] for name in kinds if name in stored}
        types = {name: self._schema.field(name).type for name in kinds}
        constants = {name: _scalar(self._constant(file, name), types[name]) for name in kinds if name not in stored}
        for table in self._format_of(file).read(file, own, part, wanted, skip):
            columns = {name: _converted(name, table[stored[name]], types[name]) for name in kinds if name in stored}
            columns |= {name: pa.repeat(value, len(table)) for name, value in constants.items()}
            columns |= {name: padded(columns[name], self._schema.field(name)) for name in self._chars & kinds.keys()}
            yield pa.table(columns) if columns else table

    def _format_of(self, file: File) -> Format:
        assert file.format
        return self._format_named(file.format)

    def _constant(self, file: File, name: str) -> str | None:
        """The value in every row, of a column that is not read from the file."""
        return file.partition.get(name, self._columns[name].get("default"))

    def _stored_names(self, file: File, kinds: Kinds, field_ids: Mapping[str, int]) -> dict[str, str]:
        """What the file calls each column that it holds."""
        columns = {name: column for name, column in self._columns.items() if name not in file.partition}
        if self._is_hive and file.format == "orc" and all(name == f"_col{n}" for n, name in enumerate(kinds)):
            return dict(zip(columns, kinds, strict=False))  # as Hive wrote ORC before version 2
        by_id = {number: name for name, number in field_ids.items()}
        by_name = {**{name.lower(): name for name in kinds}, **{name: name for name in kinds}}

        def find(column: Mapping[str, Any]) -> str | None:
            if by_id and column.get("field_id") is not None:
                return by_id.get(column["field_id"])
            spellings = (each for name in column["stored_as"] for each in (name, name.lower()))
            return next((by_name[each] for each in spellings if each in by_name), None)

        return {name: own for name, column in columns.items() if (own := find(column)) is not None}


def _scalar(text: str | None, type_: pa.DataType) -> pa.Scalar:
    return pa.scalar(None, type_) if text is None else pa.array([text], pa.string()).cast(type_)[0]


def _converted(name: str, values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """To the type that the table has now, which may be wider than when the file was written."""
    if values.type == type_:
        return values
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), type_)])
    if _members(values.type) != _members(type_):  # a cast would match them by name, and make the rest null
        raise ValueError(
            f"the column {name} is {values.type} in this file, but {type_} in the table. "
            "Leave it out of `columns`, or have Spark rewrite the table's older files"
        )
    try:
        return values.cast(options=pc.CastOptions(type_, allow_time_truncate=True, allow_invalid_utf8=True))
    except pa.ArrowException as error:
        raise ValueError(
            f"the column {name} is {values.type} in this file, but {type_} in the table: {error}"
        ) from None


def _members(type_: pa.DataType) -> list[str]:
    """The names of the fields of all structs within it."""
    if pa.types.is_map(type_):
        return [*_members(type_.key_type), *_members(type_.item_type)]
    fields = [type_.field(number) for number in range(type_.num_fields)]
    own = [field.name for field in fields] if pa.types.is_struct(type_) else []
    return [*own, *(name for field in fields for name in _members(field.type))]
