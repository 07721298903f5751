"""Which runs MLflow has yet to get in full. What it is to get stays in their run folders meanwhile."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import NamedTuple

from msgspec import Struct

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.folder import read_record, write_record
from airflow_tony._errors import TonyError

_BEAT_SECONDS, _SILENCE_SECONDS = 5.0, 30.0


class Tracking(Struct, frozen=True):
    conn_id: str
    experiment: str
    registered_name: str | None
    parameters: dict[str, str]
    tags: dict[str, str]


class Pending(NamedTuple):
    """Each claim has its own, so that sending one try's end does not strike out the next try."""

    added_ms: int
    claim: int
    run: str


class Outbox:
    def __init__(self, root: Location) -> None:
        self._folder = root / "mlflow"

    def add(self, run: str, claim: int, tracking: Tracking) -> None:
        self._folder.make_folder()
        write_record(self._folder / f"{claim}-{run}.json", tracking)

    def pending(self) -> list[Pending]:
        """The oldest first."""
        found = ((each, re.fullmatch(r"(\d+)-(.+)\.json", each.name)) for each in self._folder.entries())
        return sorted(Pending(entry.modified_ms, int(match[1]), match[2]) for entry, match in found if match)

    def tracking(self, pending: Pending) -> Tracking | None:
        """None once someone has sent it."""
        return read_record(self._file(pending), Tracking)

    def remove(self, pending: Pending) -> None:
        self._file(pending).delete()

    @contextmanager
    def lock(self, run: str) -> Iterator[bool]:
        """Whether the caller alone sends the run. MLflow would let two create it, or register its model twice."""
        file, done = self._folder / f"{run}.lock", Event()
        if (entry := file.stat()) and file.age_seconds(entry) > _SILENCE_SECONDS:
            file.delete()
        if not file.publish([b""], replace=False):
            yield False
            return

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                with suppress(TonyError, OSError):
                    file.touch()

        (thread := Thread(target=beat, daemon=True)).start()
        try:
            yield True
        finally:
            done.set()
            thread.join()
            file.delete()

    def _file(self, pending: Pending) -> Location:
        return self._folder / f"{pending.claim}-{pending.run}.json"
