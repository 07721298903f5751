"""Reads all models of a folder with one listing and, once its index is written, a handful of reads."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.store import Entry
from airflow_tony._core.models.records import Model, ModelState, Provenance
from airflow_tony._core.models.versions import (
    LAST_VERSION,
    PROVENANCE,
    REJECTED,
    REMOVED,
    KeptName,
    date_at,
    is_model_name,
    is_number,
)
from airflow_tony._core.run_store.folder import DamagedRecordError, read_record, write_record
from airflow_tony._errors import TonyError, UnavailableError

_INDEX = ".index.json"
_PARALLEL_READS = 8  # and the most that are left out of the index
_DAG_RUN_DATE = re.compile(r"\.(?:scheduled|backfill|manual|\w+_triggered)__(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)")
_Index = dict[str, tuple[int, Provenance | None]]  # by an entry's name, its modification time and its record


class Listing:
    """The folder at one moment. The comparisons in its records lack their slices."""

    def __init__(self, base: Location) -> None:
        self.base = base
        self.entries = {entry.name: entry for entry in base.entries()}
        if max(self.marked_numbers, default=0) > self._highest_number:  # the listing may have missed a new version
            self.entries = {entry.name: entry for entry in base.entries()}
        self.next_number = max([self._highest_number, *self.marked_numbers]) + 1
        records = _records(base, self.entries)
        self.removed, self.rejected = (
            {name.removeprefix(prefix): each for name, each in records.items() if each and name.startswith(prefix)}
            for prefix in (REMOVED, REJECTED)
        )
        names = [name for name in records if is_model_name(name) and name not in self.removed]
        self._sources = {each.action.source for each in records.values() if each and each.action}
        self._standing = set(_standing({name: records[name] for name in names if is_number(name)}))
        self._served = max(self._standing, key=int, default=None)
        models = [self._model(name, records[name]) for name in names]
        self.models = {each.name: each for each in sorted(models, key=_arrival)}  # the oldest first
        self.versions = sorted((each for each in models if each.is_version), key=lambda each: int(each.name))

    @property
    def served(self) -> Model | None:
        return self.versions[-1] if self.versions else None

    @property
    def rollback_target(self) -> Model | None:
        """The model that was served before this one, unless that was rolled back too."""
        if not (served := self.served):
            return None
        earlier = (each for each in reversed(self.versions) if each.state == "earlier")
        return next((each for each in earlier if not is_same_model(each, served)), None)

    @property
    def marked_numbers(self) -> list[int]:
        marked = (name.removeprefix(LAST_VERSION) for name in self.entries if name.startswith(LAST_VERSION))
        return [int(each) for each in marked if is_number(each)]

    def is_backfill(self, date: datetime) -> bool:
        return self.served is not None and date < self.served.served_for

    def newest_before(self, limit: datetime, without: Callable[[Model], bool] = lambda _: False) -> Model | None:
        """Of the backfills, and the versions that were not rolled back. Of several with one date, the last."""
        backfills = [each for each in self.models.values() if each.state == "backfill"]
        standing = [each for each in self.versions if each.state != "rolled_back"]
        earlier = [each for each in (*standing, *backfills) if each.data_date < limit and not without(each)]
        if self.served and self.served.served_for < limit and self.served.action:  # nothing in the folder is newer
            return self.served
        return max(reversed(earlier), key=lambda each: each.data_date, default=None)

    def newest_until(self, date: datetime) -> Model | None:
        """The model whose place a new one of that date would take."""
        return self.newest_before(date + timedelta(seconds=1)) if self.is_backfill(date) else self.served

    def group_of(self, name: str) -> str | None:
        return _group(self.entries[name])

    @property
    def _highest_number(self) -> int:
        return max((int(name) for name in self.entries if is_number(name)), default=0)

    def _model(self, name: str, record: Provenance | None) -> Model:
        location, kept = self.base / name, KeptName.parse(name)
        if record and record.action:
            time = record.action.time
        else:  # in a bucket, a listing gives a folder no time
            entry = self.entries[name] if self.entries[name].modified_ms else location.stat()
            time = date_at(kept.serial if kept else entry.modified_ms if entry else 0)
        date = kept.data_date if kept else _data_date(record) or time
        return Model(name, str(location), self._state(name, kept), date, time, record)

    def _state(self, name: str, kept: KeptName | None) -> ModelState:
        if not kept or kept.verdict == "published":
            return "served" if name == self._served else "earlier" if name in self._standing else "rolled_back"
        if kept.verdict == "backfill":
            return "backfill"
        return "promoted" if name in self._sources else "rejected" if name in self.rejected else kept.verdict


def is_same_model(one: Model, other: Model) -> bool:
    return one is other or bool(one.provenance and other.provenance and one.provenance.key == other.provenance.key)


def write_shared(file: Location, record: object, group: str | None) -> None:
    """For the readers of the models that it tells of."""
    if not group:
        write_record(file, record)
        return
    unfinished = file.parent.unfinished()
    try:
        unfinished.create([msgspec.json.encode(record)])
        unfinished.share_with(group, is_folder=False)
        file.store.rename(unfinished.path, file.path, True)
    finally:
        unfinished.delete()


def _standing(records: dict[str, Provenance | None]) -> Iterator[str]:
    """The versions that no rollback has gone back over."""
    limit = float("inf")
    for name in sorted(records, key=int, reverse=True):
        if int(name) <= limit:
            yield name
            action = record.action if (record := records[name]) else None
            if action and action.kind == "rollback" and action.source and action.replaced:
                limit = int(action.source) if is_number(action.source) else int(action.replaced) - 1


def _arrival(model: Model) -> tuple[datetime, int]:
    kept = KeptName.parse(model.name)
    return model.time, kept.serial if kept else int(model.name)


def _data_date(record: Provenance | None) -> datetime | None:
    """The first release recorded none, but its runs' names hold the date of their DAG run."""
    if record and not record.data_date and (match := _DAG_RUN_DATE.search(record.run)):
        return datetime.fromisoformat(":".join(match.groups())).replace(tzinfo=timezone.utc)
    return record.data_date if record else None


def _group(entry: Entry) -> str | None:
    """The job's `group`, if it had one."""
    return entry.group or None if entry.mode in (0o750, 0o640) else None


def _records(base: Location, entries: dict[str, Entry]) -> dict[str, Provenance | None]:
    wanted = {
        name: each for name, each in entries.items() if is_model_name(name) or name.startswith((REMOVED, REJECTED))
    }
    index: _Index = {}
    with suppress(TonyError):
        index = (_INDEX in entries and read_record(base / _INDEX, _Index)) or {}
    index = {name: each for name, each in index.items() if name in wanted and each[0] == wanted[name].modified_ms}
    missing = [name for name in wanted if name not in index]

    def read(name: str) -> None:
        try:
            record = read_record(base / name / PROVENANCE if is_model_name(name) else base / name, Provenance)
        except UnavailableError:
            raise
        except DamagedRecordError:
            record = None
        except TonyError:  # another reader may be allowed to
            return
        index[name] = wanted[name].modified_ms, record and _without_slices(record)

    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        list(pool.map(read, missing))
    groups = {_group(each) for each in wanted.values()} - {None}
    has_same_readers = len(groups) < 2 and all(each.mode != 0o700 for each in wanted.values())
    is_ours = any(record for _, record in index.values())
    if sum(name in index for name in missing) >= _PARALLEL_READS and has_same_readers and is_ours:
        with suppress(TonyError):  # a reader need not be able to write
            write_shared(base / _INDEX, index, next(iter(groups), None))
    return {name: index[name][1] if name in index else None for name in wanted}


def _without_slices(record: Provenance) -> Provenance:
    return replace(record, comparison=record.comparison and replace(record.comparison, slices=[]))
