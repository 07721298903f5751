"""Parses `where`, which is Spark SQL, into the filter that `_backends.row_filter` applies. Nothing in it is run."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlglot
from sqlglot import exp

from airflow_tony._backends.row_filter import (
    JOINS,
    Filter,
    char_length,
    columns_of,
    matches,
    moment_of,
    plain,
    spelled_as,
)
from airflow_tony._core.job.problems import unknown
from airflow_tony._errors import UnusableInputError

COLLATION = b"collation"  # in the metadata of a field
_OPERATORS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_OPPOSITES = {"=": "!=", "<": ">=", ">": "<=", "in": "not in", "like": "not like", "is null": "is not null"}
_OPPOSITES |= {"and": "or"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_MIRRORED = str.maketrans("<>", "><")
_MOST_NESTING = 30
_WHAT_WORKS = (
    "Compare a column with a value, using =, !=, <, <=, >, >=, BETWEEN, IN, LIKE or IS NULL, and join such tests with "
    "AND, OR and NOT. Put text and dates in quotes, as in ds >= '2024-01-31'."
)


def parse(text: str) -> Filter:
    try:
        statements = sqlglot.parse(text, read="spark")
        if len(statements) != 1 or not statements[0]:
            raise UnusableInputError(f"where: must be one condition. {_WHAT_WORKS}")
        return _condition(statements[0], 0)
    except _UnsupportedError as error:
        raise UnusableInputError(f"where: cannot use {error} in {text!r:.300}. {error.advice}") from None
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        at = next((f" at {each['highlight']!r:.100}" for each in getattr(error, "errors", [])), "")
        raise UnusableInputError(f"where: {text!r:.300} is not valid SQL{at}. {_WHAT_WORKS}") from None


def constant_text(sql: str) -> str | None:
    """Of a column's default, which Spark stores with a cast to that column's type. None for NULL."""
    try:
        node = sqlglot.parse_one(sql, read="spark")
    except sqlglot.errors.SqlglotError:
        raise UnusableInputError(f"{sql!r:.300} is not valid SQL.") from None
    sign, node = ("-", node.this) if isinstance(node, exp.Neg) else ("", node)
    while isinstance(node, exp.Cast):
        node = node.this
    return None if isinstance(node, exp.Null) else sign + str(plain(_value(node, node)))


def for_schema(tree: Filter | None, schema: pa.Schema) -> Filter | None:
    """With each column spelled as in the schema. Raises InputError unless it is there and its values suit it."""
    if not tree:
        return None
    tree = spelled_as(tree, schema.names)
    if absent := next((name for name in columns_of(tree) if name not in schema.names), None):
        raise UnusableInputError(f"where: {absent} is an {unknown(absent, schema.names[:200], 'column')}")
    holds(tree, schema.empty_table())
    return _for_text_columns(tree, schema)


def _for_text_columns(tree: Filter, schema: pa.Schema) -> Filter:
    """Beside a CHAR column, trailing spaces count only for LIKE."""
    if tree[0] in JOINS:
        return [tree[0], *(_for_text_columns(each, schema) for each in tree[1:])]
    operator, name, *values = tree
    field = schema.field(name)
    if values and (collation := (field.metadata or {}).get(COLLATION)):
        raise UnusableInputError(
            f"where: {name} has the collation {collation.decode()}, by which only Spark can compare it. "
            "Have Spark filter the rows, or test another column."
        )
    if not char_length(field) or "like" in operator:
        return tree
    return [operator, name, *(v.rstrip(" ").ljust(char_length(field)) if isinstance(v, str) else v for v in values)]


def holds(tree: Filter | None, rows: pa.Table) -> list[bool]:
    """For each row, whether the filter can be true, as far as these columns tell."""
    try:
        known = only(tree, lambda test: test[1] in rows.column_names)
        return list(matches(known, rows).to_pylist()) if known else [True] * rows.num_rows
    except ValueError as error:
        raise UnusableInputError(f"where: {error}.") from None


def only(tree: Filter | None, keeps: Callable[[Filter], bool]) -> Filter | None:
    """With every other test taken as true, so it lets through at least what the whole does. None lets through all."""
    if not tree or tree[0] not in JOINS:
        return tree if tree and keeps(tree) else None
    parts = [only(each, keeps) for each in tree[1:]]
    return None if tree[0] == "or" and not all(parts) else _joined(tree[0], filter(None, parts))


def left_for_rows(tree: Filter | None, partition_columns: Collection[str]) -> Filter | None:
    """What choosing the partitions has not settled."""
    return _joined("and", (each for each in parts_of(tree) if not set(columns_of(each)) <= set(partition_columns)))


def parts_of(tree: Filter | None) -> list[Filter]:
    """Those that must all be true."""
    return [] if not tree else tree[1:] if tree[0] == "and" else [tree]


def exact_values(test: Filter, type_: pa.DataType) -> list[Any] | None:
    """A test's values in the column's own type, where a table's library is sure to compare them as we do."""
    operator, _, *values = test
    if "like" in operator:
        return None
    if pa.types.is_date(type_) or pa.types.is_timestamp(type_):
        moments = [moment_of(value, type_) for value in values]
        if pa.types.is_timestamp(type_):
            return moments if type_.unit == "us" else None
        return [each.date() for each in moments] if all(each.time() == each.min.time() for each in moments) else None
    if pa.types.is_integer(type_):
        return values if all(type(each) is int and abs(each) < 2 ** (type_.bit_width - 1) for each in values) else None
    is_text = pa.types.is_string(type_) or pa.types.is_large_string(type_)
    return values if is_text and all(isinstance(each, str) for each in values) else None


def _joined(join: str, parts: Iterable[Filter]) -> Filter | None:
    flat = [inner for each in parts for inner in (each[1:] if each[0] == join else [each])]
    return [join, *flat] if len(flat) > 1 else next(iter(flat), None)


def _condition(node: Any, depth: int) -> Filter:
    if depth > _MOST_NESTING:
        raise UnusableInputError(f"where: is nested more than {_MOST_NESTING} deep. Use IN for a list of values.")
    node = node.unnest()
    if type(node) in (exp.And, exp.Or):
        return _joined(node.key, [_condition(each, depth + 1) for each in node.flatten()]) or []
    if isinstance(node, exp.Not):
        return _negated(_condition(node.this, depth + 1))
    found = _joined("and", _tests(node)) or []
    return _negated(found) if node.args.get("negate") else found


def _tests(node: Any) -> Iterator[Filter]:
    left, right = node.this, node.expression
    if isinstance(node, exp.Column):
        yield ["=", _column(node), True]
    elif type(node) in _OPERATORS and isinstance(left.unnest(), exp.Column):
        yield [_OPERATORS[type(node)], _column(left), _value(right, node)]
    elif type(node) in _OPERATORS and isinstance(right.unnest(), exp.Column):
        yield [_OPERATORS[type(node)].translate(_MIRRORED), _column(right), _value(left, node)]
    elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
        yield [">=", _column(left), _value(node.args["low"], node)]
        yield ["<=", _column(left), _value(node.args["high"], node)]
    elif isinstance(node, exp.In) and node.expressions:
        yield ["in", _column(left), *(_value(each, node) for each in node.expressions)]
    elif isinstance(node, exp.Like) and right.is_string:
        yield ["like", _column(left), right.this]
    elif isinstance(node, exp.Is) and isinstance(right, exp.Null):
        yield ["is null", _column(left)]
    else:
        raise _UnsupportedError(node)


def _negated(tree: Filter) -> Filter:
    return [_OPPOSITES[tree[0]], *(map(_negated, tree[1:]) if tree[0] in JOINS else tree[1:])]


def _column(node: Any) -> str:
    if not isinstance(node := node.unnest(), exp.Column) or node.table:
        raise _UnsupportedError(node)
    return str(node.name)


def _value(node: Any, test: Any) -> Any:
    node = node.unnest()
    if isinstance(node, exp.Cast) and node.this.is_string:  # DATE '2024-01-31'
        for name in ("date", "timestamp"):
            if re.fullmatch(f"{name}(_?[nl]?tz)?", node.to.this.name.lower()):
                return {name: node.this.this}
    if isinstance(node, exp.Boolean) or node.is_string:
        return node.this
    sign, number = ("-", node.this) if isinstance(node, exp.Neg) else ("", node)
    if isinstance(number, exp.Literal) and re.fullmatch(r"\d*\.?\d*([eE][-+]?\d+)?", number.this) and number.is_number:
        text = sign + number.this
        if number.this.isdigit() and len(number.this) < 20 and -(2**63) <= int(text) < 2**63:
            return int(text)
        if math.isfinite(nearest := float(text)):  # without an exponent it is exact, and may have more digits than that
            return nearest if "e" in text.lower() or Decimal(str(nearest)) == Decimal(text) else {"decimal": text}
    raise _UnsupportedError(test)


class _UnsupportedError(UnusableInputError):
    def __init__(self, node: Any) -> None:
        super().__init__(f"{node.sql('spark'):.200}")
        self.advice = _WHAT_WORKS
        if node.find(exp.Null):
            self.advice = "No value equals NULL or differs from it. Test for it with IS NULL or IS NOT NULL."
        elif (joined := node.find(exp.Concat)) and all(each.is_string for each in joined.expressions):
            self.advice = "Write text as one value, with \\' for a quote within it."
