"""The chief's side of a feed: it tells Spark which rows it needs, and receives them from Spark's tasks."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

from .._errors import DataError
from .._executor import ask, note, pulse
from .._protocol import FailFeed
from .fed_rows import FedRows
from .row_queue import RowQueue
from .server import WAIT_SECONDS, Receive, Reply, chief_server


class FeedRequest(NamedTuple):
    id: str
    variable: str
    columns: list[str]
    seed: int | None  # with which Spark is to shuffle all rows
    queue: RowQueue
    rows: FedRows


class FeedReceiver:
    """An input is known by its variable."""

    def __init__(self) -> None:
        self._samples: dict[str, pa.Table] = {}
        self._awaited: str | None = None  # the input whose sample the script waits for
        self._requests: dict[str, FeedRequest] = {}
        self._wanted: FeedRequest | None = None  # whose rows the script has asked for last
        self._contact_at: dict[str, float] = {}
        self._began_at = time.monotonic()
        self._has_timed_out = False
        self._change = threading.Condition()
        chief_server().actions |= {"wants": self._wants, "end": self._end}
        chief_server().exchanges |= {"sample": self._receive_sample, "rows": self._receive_rows}

    def sample(self, variable: str, limits: Mapping[str, Any]) -> pa.Table:
        """A few rows, which tell the columns."""
        with self._change:
            self._awaited = variable
            self._change.notify_all()
            if variable not in self._samples:
                note(f"Waiting for a feed of {limits['name']}.")
            while not self._change.wait_for(lambda: variable in self._samples, WAIT_SECONDS):
                self.check_timeout(variable, limits)
            self._awaited = None
            return self._samples[variable]

    def add(self, request: FeedRequest) -> None:
        with self._change:
            self._requests = {each.id: each for each in (*self._requests.values(), request) if each.queue.is_open}

    def want(self, request: str) -> None:
        with self._change:
            self._wanted = self._requests.get(request)
            self._change.notify_all()

    def check_timeout(self, variable: str, limits: Mapping[str, Any]) -> None:
        """While the script waits. The try is stopped and not failed, so that it saves what it has."""
        pulse()
        contact_at, name = self._contact_at.get(variable), limits["name"]
        seconds = limits["silence_seconds" if contact_at else "timeout_seconds"]
        if time.monotonic() - (contact_at or self._began_at) > seconds and not self._has_timed_out:
            self._has_timed_out = True
            what = "has been silent for" if contact_at else f"has not come within inputs.{name}.timeout:"
            ask(FailFeed(reason=f"The feed of {name} {what} {seconds:g} s. See the feeding program's log."))

    def _wants(self, variables: Sequence[str], known: Any) -> Any:
        """Answers at once where that differs from what the feeder knows."""

        def wanted_now() -> dict[str, Any]:
            if self._awaited in variables and self._awaited not in self._samples:
                return {"variable": self._awaited}
            if (wanted := self._wanted) and wanted.variable in variables and wanted.queue.is_open:
                what = {"columns": wanted.columns, "seed": wanted.seed, "window_rows": wanted.queue.window_rows}
                return {"variable": wanted.variable, "request": wanted.id, **what}
            return {}

        with self._change:
            self._contact_at |= dict.fromkeys(variables, time.monotonic())
            self._change.wait_for(lambda: wanted_now() != known, WAIT_SECONDS)
            return wanted_now()

    def _receive_sample(self, receive: Receive, variable: str) -> Reply:
        table = receive(None)
        with self._change:
            self._samples.setdefault(variable, table)
            self._change.notify_all()
        return "taken", None

    def _receive_rows(self, receive: Receive, request: str, origin: str, first: int, count: int, before: int) -> Reply:
        """The last column has a hash of each row."""
        if not (found := self._requests.get(request)):
            return "enough", None
        with found.queue.room_for(count, WAIT_SECONDS) as is_granted:
            if not is_granted:  # Spark's slots may be needed for what the script wants now
                return "wait" if found is self._wanted and found.queue.is_open else "enough", None
            with _failing(found.queue), found.rows.router.delivery(count, found.queue.step_rows) as delivery:
                references, hashes = found.rows.accept(receive, delivery)
                found.queue.add(origin, first, references, (before, hashes))
        return "taken", None

    def _end(self, request: str, sent: Mapping[str, Sequence[int]]) -> None:
        if found := self._requests.get(request):
            with _failing(found.queue):
                if not any(rows for rows, _ in sent.values()):
                    raise DataError("The feed has no rows. Check the DataFrame that is fed.")
                found.queue.end(sent)


@contextmanager
def _failing(queue: RowQueue) -> Iterator[None]:
    """The script raises it, and the feeder learns of it from the run's verdict."""
    try:
        yield
    except DataError as error:
        queue.fail(error)


@cache
def feed_receiver() -> FeedReceiver:
    return FeedReceiver()
