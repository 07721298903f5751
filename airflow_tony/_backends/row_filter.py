"""Applies a filter that the planner has parsed, to a table's partitions there and to its rows in a task.

A filter is JSON: `["and" | "or", filter, ...]`, or a test of one column, `[operator, column, value, ...]`. The parser
has moved each NOT into the operators, so a test that SQL calls unknown can simply count as false.
"""

from collections.abc import Mapping
from datetime import datetime, time, timezone
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Filter = list[Any]
JOINS = ("and", "or")
_COMPARISONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


def columns_of(tree: Filter) -> list[str]:
    return list(dict.fromkeys(n for each in tree[1:] for n in columns_of(each))) if tree[0] in JOINS else [tree[1]]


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
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException):
        shown = ", ".join(map(repr, values[:5]))
        raise ValueError(f"the column {name} is {column.type}, and cannot be compared with {shown}") from None


def _test(operator: str, column: pa.Array, values: list[Any]) -> pa.Array:
    if operator in ("like", "not like"):
        is_spelled_alike = pa.types.is_integer(column.type) or pa.types.is_date(column.type)  # by Spark and Arrow
        found = pc.match_like(column.cast(pa.string()) if is_spelled_alike else column, values[0])
        return found if operator == "like" else pc.invert(found)
    column, wanted = _comparable(column, values)
    if operator in ("in", "not in"):
        found = pc.is_in(column, wanted)
        return found if operator == "in" else pc.and_(pc.invert(found), column.is_valid())
    found = pc.call_function(_COMPARISONS[operator], [column, wanted[0]])
    if pa.types.is_floating(column.type) and operator in (">", ">="):  # in Spark, NaN is above every number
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
        moments = [moment_of(value) for value in values]
        if types.is_date(type_) and all(each.time() == time() for each in moments):
            return column, pa.array([each.date() for each in moments], type_)
        return column.cast(pa.timestamp("us"), safe=False), pa.array(moments, pa.timestamp("us"))
    if types.is_floating(type_):
        return pc.add(column.cast(pa.float64()), 0.0), pa.array([float(value) + 0.0 for value in values])  # no -0.0
    if types.is_integer(type_) and all(isinstance(value, int) for value in values):
        return column.cast(pa.int64()), pa.array(values, pa.int64())
    if types.is_integer(type_) or types.is_decimal(type_):
        exact = pa.decimal256(76, 38)
        return column.cast(exact), pa.array([Decimal(str(value)) for value in values], exact)
    if not all(isinstance(value, str) for value in values):  # text beside a number is read as a number
        return _comparable(column.cast(pa.decimal256(76, 38)), values)
    return column.cast(pa.large_binary()), pa.array(values, pa.large_binary())


def moment_of(text: str) -> datetime:
    """In UTC, without a zone."""
    found = datetime.fromisoformat(str.replace(text, "Z", "+00:00"))
    return found.astimezone(timezone.utc).replace(tzinfo=None) if found.tzinfo else found
