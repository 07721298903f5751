"""The chief's queue of the rows of one pass. It takes each row once, and only while it has room."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import DataError
from .progress import OriginProgress, decoded, encoded
from .window import Rows, Window, WindowSize

_WINDOWS_QUEUED = 2
_IDLE_SECONDS = 1.0
_CHANGED_PARTITION = (
    "Partition {} of the feed has other rows than before, or another order, so some would be lost or trained on twice. "
    "Feed the same DataFrame with sort=True, or start afresh."
)


class RowQueue:
    def __init__(
        self,
        state: Mapping[str, Any],
        step_rows: int,
        window_rows: int,
        seed: Sequence[int] | None,
        arrange: Callable[[pa.Table, np.ndarray, int], np.ndarray] | None = None,
    ) -> None:
        """`arrange` makes a window's order from its rows, their shuffle and `step_rows`."""
        self._arrange = arrange
        self.progress = decoded(state)
        self.step_rows = step_rows
        self.window_rows = max(1, window_rows // step_rows) * step_rows
        self._random = None if seed is None else np.random.default_rng(seed)
        self._origin_numbers: dict[str, int] = {}
        self._queue: deque[Rows] = deque()
        self._queued = self._reserved = 0
        self._window = Window(WindowSize(0, step_rows, False))
        self._is_caught_up = self._is_closed = False
        self._failure: Exception | None = None
        self._condition = threading.Condition()
        self.has_ended = False

    @property
    def is_open(self) -> bool:
        return not (self.has_ended or self._is_closed or self._failure)

    @contextmanager
    def room_for(self, rows: int, seconds: float) -> Iterator[bool]:
        """Whether there is any in time. It is kept until the block ends."""
        with self._condition:
            self._condition.wait_for(lambda: self._has_room or not self.is_open, seconds)
            reserved = rows if (granted := self._has_room and self.is_open) else 0
            self._reserved += reserved
        try:
            yield granted
        finally:
            with self._changing():
                self._reserved -= reserved

    def add(self, origin: str, first: int, table: pa.Table, checksums: tuple[int, np.ndarray] | None = None) -> None:
        """`checksums` is the checksum of the origin's rows before these, and a hash of each of these."""
        with self._changing():
            progress = self.progress.setdefault(origin, OriginProgress())
            if checksums and not progress.agrees(first, *checksums):
                raise DataError(_CHANGED_PARTITION.format(origin))
            if len(numbers := progress.admit(first, len(table))):
                wanted = table if len(numbers) == len(table) else table.take(numbers - first)
                origins = np.full(
                    len(numbers), self._origin_numbers.setdefault(origin, len(self._origin_numbers)), "int32"
                )
                self._queue.append(Rows(wanted, origins, numbers))
                self._queued += len(numbers)
                self._is_caught_up = False

    def progress_of(self, origin: str, checksum: int) -> OriginProgress:
        with self._condition:
            return self.progress.setdefault(origin, OriginProgress(checksum=checksum))

    def catch_up(self) -> None:
        """No more rows are at hand, so those that fill no whole step need not wait."""
        with self._changing():
            self._is_caught_up = True

    def end(self, sent: Mapping[str, Sequence[int]] | None = None) -> None:
        """`sent` has the rows and the checksum of each origin, as a feeder has counted them."""
        with self._changing():
            for origin in sorted({*self.progress, *sent}) if sent is not None else []:
                progress = self.progress.get(origin, OriginProgress())
                rows, checksum = (sent or {}).get(origin, (0, 0))
                if (progress.rows, progress.checksum) != (rows, checksum) or len(progress.missing):
                    raise DataError(_CHANGED_PARTITION.format(origin))
            self.has_ended = True

    def fail(self, error: Exception) -> None:
        with self._changing():
            self._failure = self._failure or error

    def close(self) -> None:
        with self._changing():
            self._is_closed = True
            self._queue.clear()

    def next_window(self) -> Window:
        """With no rows, if none come within a second."""

        def is_ready() -> bool:
            return self._queued >= self.window_rows or not self.is_open or (self._is_caught_up and self._queued > 0)

        with self._changing():
            self._condition.wait_for(is_ready, _IDLE_SECONDS)
            if self._failure:
                raise self._failure
            count = min(self._queued, self.window_rows)
            count -= 0 if self.has_ended or self._is_caught_up else count % self.step_rows
            self._queued -= count
            self._window = Window(WindowSize(count, self.step_rows, self.has_ended and not self._queued))
            if count:
                order = self._random.permutation(count) if self._random else np.arange(count)
                rows = self._dequeue(count)
                if self._random and self._arrange:
                    order = self._arrange(rows.table, order, self.step_rows)
                self._window = Window(self._window.size, rows, order)
            return self._window

    def tables(self) -> list[pa.Table]:
        with self._condition:
            return [each.table for each in self._queue]

    def state(self, cursors: Sequence[int]) -> dict[str, Any]:
        """`cursors` are the steps that each of the shares has taken of the last window."""
        with self._condition:
            window, left = self._window, [(each.origins, each.numbers) for each in self._queue]
            for share, cursor in enumerate(cursors if window.rows else []):
                assert window.rows
                picks = window.picks(share, len(cursors))[cursor:]
                left.append((window.rows.origins[picks[picks >= 0]], window.rows.numbers[picks[picks >= 0]]))
            origins, numbers = (np.concatenate(each) for each in zip(*left, strict=True)) if left else np.zeros((2, 0))
            names = list(self._origin_numbers)
            return encoded(self.progress, {names[each]: numbers[origins == each] for each in np.unique(origins)})

    @property
    def _has_room(self) -> bool:
        return self._queued + self._reserved < _WINDOWS_QUEUED * self.window_rows

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._condition:
            try:
                yield
            finally:
                self._condition.notify_all()

    def _dequeue(self, count: int) -> Rows:
        taken = []
        while count > 0:
            rows = self._queue.popleft()
            if len(rows.numbers) > count:
                self._queue.appendleft(rows.part(count))
            taken.append(rows.part(0, count))
            count -= len(rows.numbers)
        return Rows.joined(taken)
