"""Whether the writers of an input have finished, by the marks that Hadoop's output committers leave."""

import re
from collections.abc import Iterator, Mapping

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.store import Entry
from airflow_tony._core.inputs.listing_cache import ListingCache
from airflow_tony._errors import InputError

_SUCCESS, _TEMPORARY = "_SUCCESS", "_temporary"
_STAGING = (".spark-staging", ".hive-staging")
_PARTITION = re.compile(r"[^=]+=.*|\d[\d_T.-]*")
_SIBLINGS_ASKED = 8


def check_finished(written: Mapping[Location, int | None], cache: ListingCache) -> None:
    """`written` has each folder of the input, and the time of the newest file that it takes from there."""
    for folder, newest in written.items():
        if newest is None:
            _check_not_begun(folder, cache)
    markers = {folder: _marker_above(folder, newest, cache) for folder, newest in written.items() if newest is not None}
    marked = {_pattern(marker.path): marker for marker in markers.values() if marker}
    asked: set[tuple[str, str]] = set()
    for folder in (each for leaf, marker in markers.items() if not marker for each in _lineage(leaf)):
        if cache.find(folder, _TEMPORARY):
            raise _still_written(folder, _TEMPORARY)
        if cache.find(folder, _SUCCESS):  # files were added by other means since
            continue
        other = marked.get(pattern := _pattern(folder.path))
        if not other and _PARTITION.fullmatch(folder.name) and (folder.parent.path, pattern) not in asked:
            asked.add((folder.parent.path, pattern))
            other = _marked_sibling(folder, cache)
        if other:
            raise InputError(
                f"{folder} has no {_SUCCESS} file, though {other} has one, so it is still being written or its job "
                f"failed. Wait for that job or run it again. If the folder is complete, put an empty {_SUCCESS} in it."
            )


def check_not_committing(folder: Location, entries: Mapping[str, Entry]) -> None:
    """For a table's folder, which needs no _SUCCESS. A job that commits moves its files in one by one."""
    if _TEMPORARY in entries:
        newest = max((each.modified_ms for name, each in entries.items() if name[0] not in "._"), default=0)
        if _SUCCESS not in entries or entries[_SUCCESS].modified_ms < newest:
            raise _still_written(folder, _TEMPORARY)


def _check_not_begun(folder: Location, cache: ListingCache) -> None:
    """A job that has committed nothing yet leaves only its staging folder."""
    names = cache.entries(folder)
    if all(name[0] in "._" and "=" not in name for name in names) and _SUCCESS not in names:
        for name in names:
            if name == _TEMPORARY or name.startswith(_STAGING):
                raise _still_written(folder, name)


def _marker_above(folder: Location, newest: int, cache: ListingCache) -> Location | None:
    """The folder whose _SUCCESS covers these files. An older one may be from an earlier job."""
    is_busy = any(cache.find(each, _TEMPORARY) for each in _lineage(folder))
    for each in _lineage(folder):
        if (success := cache.find(each, _SUCCESS)) and (
            success.modified_ms >= newest or (each == folder and not is_busy)
        ):
            return each
    return None


def _lineage(folder: Location) -> Iterator[Location]:
    """A folder, and those above it up to the one that it is a partition of."""
    yield folder
    while _PARTITION.fullmatch(folder.name):
        yield (folder := folder.parent)


def _marked_sibling(folder: Location, cache: ListingCache) -> Location | None:
    entries = cache.peek(folder.parent)
    names = sorted({folder.name, *(name for name in entries if _pattern(name) == _pattern(folder.name))})
    first = max(0, names.index(folder.name) - _SIBLINGS_ASKED // 2)
    siblings = (folder.parent / name for name in names[first : first + _SIBLINGS_ASKED])
    return next((each for each in siblings if cache.find(each, _SUCCESS)), None)


def _pattern(path: str) -> str:
    """The same for folders that differ only in a partition's value, or in numbers."""
    return re.sub(r"(?<==)[^/]*|\d+", "", path)


def _still_written(folder: Location, staging: str) -> InputError:
    return InputError(
        f"{folder} is still being written, or its job failed: it holds {staging}, and no {_SUCCESS} file from after "
        f"its data. Wait for that job or run it again. If the data is complete, delete {staging}."
    )
