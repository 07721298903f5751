"""Applies a filter that the planner has parsed, to a table's partitions there and to its rows in a task.

A filter is JSON: `["and" | "or", filter, ...]`, or a test of one column, `[operator, column, value, ...]`. The parser
has moved each NOT into the operators, so a test that SQL calls unknown can simply count as false.
A value of a type that JSON lacks is its text under the type's name: `{"date" | "timestamp" | "decimal": text}`.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, time, timezone
from decimal import Decimal
from functools import reduce
from math import isnan
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Filter = list[Any]
JOINS = ("and", "or")
CHAR_LENGTH, VARCHAR_LENGTH = b"char_length", b"varchar_length"  # in the metadata of a field
FOLDER_SUFFIX = "="  # after a key in lower case, it names the text of a file's key=value folder
_COMPARISONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


class _ZoneError(ValueError):
    """Spark drops the value's zone or applies it, as it takes the column's format for local times or for instants."""


def columns_of(tree: Filter) -> list[str]:
    return list(dict.fromkeys(n for each in tree[1:] for n in columns_of(each))) if tree[0] in JOINS else [tree[1]]


def spelled_as(tree: Filter, names: Collection[str]) -> Filter:
    """Spark and Hive ignore the case of a column's name."""
    if tree[0] in JOINS:
        return [tree[0], *(spelled_as(each, names) for each in tree[1:])]
    alike = (name for name in names if name.lower() == tree[1].lower())
    return [tree[0], tree[1] if tree[1] in names else next(alike, tree[1]), *tree[2:]]


def char_length(field: pa.Field) -> int:
    """Of a table's CHAR column, and else 0."""
    return int((field.metadata or {}).get(CHAR_LENGTH, 0))


def padded(values: pa.Array, field: pa.Field) -> pa.Array:
    """As Spark reads a CHAR column, whether or not its writer has padded it."""
    return pc.utf8_rpad(values, length) if (length := char_length(field)) else values


def matches(tree: Filter, columns: "Mapping[str, pa.Array] | pa.Table") -> pa.Array:
    """True or false for each row. Raises ValueError for a value that does not suit its column."""
    if tree[0] in JOINS:
        return reduce(pc.and_ if tree[0] == "and" else pc.or_, (matches(each, columns) for each in tree[1:]))
    operator, name, *values = tree
    column = columns[name]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if operator in ("is null", "is not null"):
        return column.is_null() if operator == "is null" else column.is_valid()
    if pa.types.is_null(column.type):
        return column.is_valid()
    try:
        return _test(operator, column, values).fill_null(False)
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException) as error:
        shown = ", ".join(f"{_type_of(each).upper()} {plain(each)!r}".lstrip() for each in values[:5])
        type_, advice = str(column.type).replace("32[day]", ""), ""
        if isinstance(error, _ZoneError):
            advice = ". The column has no time zone, so write the time without one"
        elif pa.types.is_temporal(column.type):
            advice = ". Write a date as '2024-01-31', and a time as '2024-01-31 06:00:00'"
        raise ValueError(f"the column {name} is {type_}, and cannot be compared with {shown}{advice}") from None


def plain(value: Any) -> Any:
    """Without the name of its type."""
    return next(iter(value.values())) if isinstance(value, dict) else value


def _type_of(value: Any) -> str:
    return next(iter(value)) if isinstance(value, dict) else ""


def _test(operator: str, column: pa.Array, values: list[Any]) -> pa.Array:
    if operator in ("like", "not like"):
        is_spelled_alike = pa.types.is_integer(column.type) or pa.types.is_date(column.type)  # by Spark and Arrow
        found = pc.match_like(column.cast(pa.string()) if is_spelled_alike else column, values[0])
        return found if operator == "like" else pc.invert(found)
    column, wanted = _comparable(column, values)
    if operator in ("in", "not in"):
        found = pc.is_in(column, wanted)
        return found if operator == "in" else pc.and_(pc.invert(found), column.is_valid())
    if pa.types.is_floating(column.type) and isnan(wanted[0].as_py()):  # in Spark, NaN equals itself
        column, wanted = pc.is_nan(column), pa.array([True])
    found = pc.call_function(_COMPARISONS[operator], [column, wanted[0]])
    if pa.types.is_floating(column.type) and operator in (">", ">="):  # and is above every number
        return pc.or_(found, pc.is_nan(column))
    return found


def _comparable(column: pa.Array, values: list[Any]) -> tuple[pa.Array, pa.Array]:
    """Both in one type, as Spark would compare them."""
    type_, types = column.type, pa.types
    if types.is_boolean(type_):
        return column, pa.array(values).cast(type_)
    if any(isinstance(value, bool) for value in values):
        raise TypeError
    if types.is_temporal(type_):
        moments = [moment_of(value, type_) for value in values]
        if types.is_date(type_) and all(each.time() == time() for each in moments):
            return column, pa.array([each.date() for each in moments], type_)
        return column.cast(pa.timestamp("us"), safe=False), pa.array(moments, pa.timestamp("us"))
    named = set(map(_type_of, values))
    if "timestamp" in named:  # text beside a time is read as a time
        return _comparable(column.cast(pa.large_string()).cast(pa.timestamp("us")), values)
    if "date" in named:
        return _comparable(pc.utf8_slice_codeunits(column, 0, len("2024-01-31")).cast(pa.date32()), values)
    if types.is_floating(type_):
        floats = [float(plain(value)) + 0.0 for value in values]  # no -0.0
        return pc.add(column.cast(pa.float64()), 0.0), pa.array(floats)
    if types.is_integer(type_) and type_ != pa.uint64() and all(isinstance(value, int) for value in values):
        return column.cast(pa.int64()), pa.array(values, pa.int64())
    if types.is_integer(type_) or types.is_decimal(type_):
        exact = pa.decimal256(76, 38)
        return column.cast(exact), pa.array([Decimal(str(plain(value))) for value in values], exact)
    if not all(isinstance(value, str) for value in values):  # text beside a number is read as a number
        return _comparable(column.cast(pa.decimal256(76, 38)), values)
    return column.cast(pa.large_binary()), pa.array(values, pa.large_binary())


def moment_of(value: Any, beside: pa.DataType) -> datetime:
    """In UTC, without a zone. Spark casts plain text to the type of the column, so beside a date it loses its time."""
    found, named = datetime.fromisoformat(str.replace(plain(value), "Z", "+00:00")), _type_of(value)
    if named == "date" or (not named and pa.types.is_date(beside)):
        return datetime.combine(found.date(), time())
    if found.utcoffset() and not (named or getattr(beside, "tz", None)):
        raise _ZoneError
    return found.astimezone(timezone.utc).replace(tzinfo=None) if found.tzinfo else found
