"""The days that a filter asks for, and that have no data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_tony._backends.row_filter import JOINS, Filter, columns_of, plain
from airflow_tony._core.inputs.where import holds, only

_FIRST, _LAST = date(1970, 1, 1), date(2100, 1, 1)
_SPELLINGS = {r"\d{4}-\d\d-\d\d": "%Y-%m-%d", r"(19|20)\d{6}": "%Y%m%d", r"\d{4}/\d\d/\d\d": "%Y/%m/%d"}
_PARTS_OF_A_DAY = (("year", "month", "day"), ("y", "m", "d"), ("yyyy", "mm", "dd"))
_HOURS = ("hour", "hr", "hh", "h")
_MOST_NAMED = 10
_END_DAYS = 4 * 366  # so many, at each end of the calendar, have every day of a year


def missing_days(tree: Filter | None, partitions: Mapping[str, Sequence[Any]]) -> list[date]:
    """`partitions` has the values of each partition column that have data and that the filter has let through.

    A window that is open at one end reaches to the first or the last day with data.
    """
    if not tree:
        return []
    missing: set[date] = set()
    for calendar, present in _calendars(tree, partitions):
        wanted = _wanted(tree, calendar, partitions)
        has_no_start, has_no_end = (
            any(wanted[:_END_DAYS]),
            any(wanted[-_END_DAYS:]),
        )  # as with LIKE '%-01', or month = 3
        if has_no_start and has_no_end:
            continue
        first = min(present, default=_LAST) if has_no_start else _FIRST
        last = max(present, default=_FIRST) if has_no_end else _LAST
        missing |= {day for day, yes in zip(_days(), wanted, strict=True) if yes and first <= day <= last} - present
    return sorted(missing)


def days_between(first: Any, last: Any) -> list[Any] | None:
    """Both included, and spelled as they are. None if they differ and are no days."""
    if not (spelling := _spelling({first, last})):
        return [first] if first == last else None
    begin, end = (datetime.strptime(str(each), spelling) for each in (first, last))
    return [type(first)(f"{begin + timedelta(n):{spelling}}") for n in range(min((end - begin).days + 1, len(_days())))]


def name_days(days: Sequence[date]) -> str:
    runs = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])]
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_NAMED]]
    rest = sum(map(len, runs[_MOST_NAMED:]))
    return ", ".join(names) + (f" and {rest:,} more days" if rest else "")


def _wanted(tree: Filter, calendar: pa.Table, partitions: Mapping[str, Sequence[Any]]) -> list[bool]:
    """A window of hours that ends at midnight names the next day, and asks for no hour of it."""
    name = next((each for each in columns_of(tree) if each in partitions and each.lower() in _HOURS), "")
    present = set(partitions.get(name, ())) - {None}
    if not (present and all(re.fullmatch(r"\d\d?", str(each)) for each in present)):
        return holds(tree, calendar)
    width = min((len(each) for each in present if isinstance(each, str)), default=0)
    hours = [f"{hour:0{width}}" if width else hour for hour in range(24)]
    by_hour = (holds(tree, calendar.append_column(name, pa.repeat(hour, len(calendar)))) for hour in hours)
    return list(map(any, zip(*by_hour, strict=True)))


def _calendars(tree: Filter, partitions: Mapping[str, Sequence[Any]]) -> Iterator[tuple[pa.Table, set[date]]]:
    """For each way in which the partitions name a day: a row for every day, and the days that have data."""
    names = {name.lower(): name for name in partitions}
    for parts in ([names[part] for part in each] for each in _PARTS_OF_A_DAY if set(each) <= names.keys()):
        with suppress(TypeError, ValueError):
            present = {date(*map(int, each)) for each in set(zip(*map(partitions.__getitem__, parts), strict=True))}
            columns = (pc.call_function(part, [pa.array(_days())]) for part in _PARTS_OF_A_DAY[0])
            yield pa.table(dict(zip(parts, columns, strict=True))), present
    for name in partitions:
        if not (tests := only(tree, lambda test, name=name: test[1] == name)):  # type: ignore[misc]
            continue
        values = set(partitions[name]) - {None}
        if values and all(isinstance(each, datetime) for each in values):
            # A day counts if its noon does, so that `<= midnight` does not ask for the day that begins then.
            noons = [datetime.combine(day, time(12), timezone.utc) for day in _days()]
            yield pa.table({name: noons}), {each.date() for each in values}
        elif values and all(isinstance(each, date) for each in values):
            yield pa.table({name: _days()}), values
        elif spelling := _spelling(samples := values or set(_values_in(tests))):
            texts = pc.strftime(pa.array(_days()), spelling)
            is_number = any(isinstance(each, int) for each in samples)
            present = {datetime.strptime(str(each), spelling).date() for each in values}
            yield pa.table({name: texts.cast(pa.int64()) if is_number else texts}), present


def _spelling(values: set[Any]) -> str | None:
    for pattern, spelling in _SPELLINGS.items():
        with suppress(ValueError):
            if values and all(re.fullmatch(pattern, str(v)) and datetime.strptime(str(v), spelling) for v in values):
                return spelling
    return None


def _values_in(tree: Filter) -> list[Any]:
    return (
        [value for each in tree[1:] for value in _values_in(each)] if tree[0] in JOINS else list(map(plain, tree[2:]))
    )


@cache
def _days() -> list[date]:
    return [_FIRST + timedelta(number) for number in range((_LAST - _FIRST).days + 1)]
