"""The days that a filter asks for, and that have no data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from airflow_tony._backends.row_filter import JOINS, Filter, columns_of, plain
from airflow_tony._core.inputs.where import holds, only

_FIRST, _LAST = date(1970, 1, 1), date(2100, 1, 1)
_SPELLED_DAY = re.compile(
    r"(?P<day>\d{4}(?P<separator>[-_/.])\d\d(?P=separator)\d\d|(19|20)\d{6})"
    r"(?P<time>([-_/ T]?([01]\d|2[0-3])([-_:]?[0-5]\d){0,2}(\.\d+)?(Z|[-+]\d\d:?\d\d)?)?)"
)
_PARTS_OF_A_DAY = (("year", "month", "day"), ("y", "m", "d"), ("yyyy", "mm", "dd"))
_HOURS = ("hour", "hr", "hh", "h")
_MOST_NAMED = 10
_END_DAYS = 4 * 366  # so many, at each end of the calendar, have every day of a year


class _SpelledDays(NamedTuple):
    pattern: str  # for strftime, without the time
    days: set[date]
    times: set[str]  # the text after the day, which is empty in daily partitions


def missing_days(tree: Filter | None, partitions: Mapping[str, Sequence[Any]]) -> list[date]:
    """`partitions` has the values of each partition column that have data and that the filter has let through.

    A window that is open at one end reaches to the first or the last day with data.
    """
    if not tree:
        return []
    missing: set[date] = set()
    for calendars, present in _calendars(tree, partitions):
        wanted = list(map(any, zip(*(_wanted(tree, each, partitions) for each in calendars), strict=True)))
        # It has neither with LIKE '%-01', or month = 3.
        has_no_start, has_no_end = any(wanted[:_END_DAYS]), any(wanted[-_END_DAYS:])
        if has_no_start and has_no_end:
            continue
        first = min(present, default=_LAST) if has_no_start else _FIRST
        last = max(present, default=_FIRST) if has_no_end else _LAST
        missing |= {day for day, yes in zip(_days(), wanted, strict=True) if yes and first <= day <= last} - present
    return sorted(missing)


def days_between(first: Any, last: Any) -> list[Any] | None:
    """Both included, and spelled as they are. None if they differ and are no days."""
    if not (spelled := _spelled_days({first, last})) or any(spelled.times):
        return [first] if first == last else None
    begin, end = min(spelled.days), max(spelled.days)
    count = min((end - begin).days + 1, len(_days()))
    return [type(first)(f"{begin + timedelta(number):{spelled.pattern}}") for number in range(count)]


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


def _calendars(tree: Filter, partitions: Mapping[str, Sequence[Any]]) -> Iterator[tuple[list[pa.Table], set[date]]]:
    """For each way in which the partitions name a day: tables with a row for every day, and the days that have data.

    Where a partition has a time too, each day is tried at the earliest and at the latest time that any has.
    """
    names = {name.lower(): name for name in partitions}
    for parts in ([names[part] for part in each] for each in _PARTS_OF_A_DAY if set(each) <= names.keys()):
        with suppress(TypeError, ValueError):
            present = {date(*map(int, each)) for each in set(zip(*map(partitions.__getitem__, parts), strict=True))}
            columns = (pc.call_function(part, [pa.array(_days())]) for part in _PARTS_OF_A_DAY[0])
            yield [pa.table(dict(zip(parts, columns, strict=True)))], present
    for name in partitions:
        if not (tests := only(tree, lambda test, name=name: test[1] == name)):  # type: ignore[misc]
            continue
        values = set(partitions[name]) - {None}
        if values and all(isinstance(each, datetime) for each in values):
            times = {each.time() for each in values}
            moments = ([datetime.combine(day, at, timezone.utc) for day in _days()] for at in {min(times), max(times)})
            yield [pa.table({name: each}) for each in moments], {each.date() for each in values}
        elif values and all(isinstance(each, date) for each in values):
            yield [pa.table({name: _days()})], values
        elif spelled := _spelled_days(samples := values or set(_values_in(tests))):
            if not values and any(spelled.times):
                continue  # a filter's times need not be spelled as the column's are
            type_ = pa.int64() if any(isinstance(each, int) for each in samples) else pa.string()
            patterns = {spelled.pattern + min(spelled.times), spelled.pattern + max(spelled.times)}
            texts = (pc.strftime(pa.array(_days()), each).cast(type_) for each in patterns)
            yield [pa.table({name: each}) for each in texts], spelled.days if values else set()


def _spelled_days(values: set[Any]) -> _SpelledDays | None:
    """None unless they all begin with a day, and spell it alike."""
    found = list(filter(None, (_SPELLED_DAY.fullmatch(str(each)) for each in values)))
    separators = {each["separator"] or "" for each in found}
    if len(found) < len(values) or len(separators) != 1:
        return None
    pattern = separators.pop().join(["%Y", "%m", "%d"])
    try:
        days = {datetime.strptime(each, pattern).date() for each in {each["day"] for each in found}}
    except ValueError:
        return None
    return _SpelledDays(pattern, days, {each["time"] for each in found})


def _values_in(tree: Filter) -> list[Any]:
    return (
        [value for each in tree[1:] for value in _values_in(each)] if tree[0] in JOINS else list(map(plain, tree[2:]))
    )


@cache
def _days() -> list[date]:
    return [_FIRST + timedelta(number) for number in range((_LAST - _FIRST).days + 1)]
