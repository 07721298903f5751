"""Whether a larger gang would save more time than the pause in which it grows."""

import math
from typing import NamedTuple

from airflow_tony.runtime import protocol

_PAUSE_WITHOUT_STEPS_SECONDS = 10.0  # for a script that reports none, and so cannot be timed
_LEAST_TIMED_SECONDS = 2.0


class _Step(NamedTuple):
    number: int
    at: float


class ResizeCost:
    def __init__(self, now: float) -> None:
        self._pause_seconds = _PAUSE_WITHOUT_STEPS_SECONDS
        self._paused_at: float | None = None  # for a start with new containers, until its first step
        self._began_at: float | None = None
        self._saved_at = now
        self._lost_at = -math.inf
        self._progress = protocol.Heartbeat(0)
        self._first: _Step | None = None  # these two are of this start
        self._latest: _Step | None = None

    @property
    def saves_when_stopped(self) -> bool:
        return self._progress.saves_when_stopped

    def note_launch(self, now: float) -> None:
        if self._began_at is None:
            self._began_at = self._paused_at = now
        self._saved_at, self._progress, self._first, self._latest = now, protocol.Heartbeat(0), None, None

    def note_progress(self, chiefs: protocol.Heartbeat, now: float) -> None:
        self._progress = chiefs
        if chiefs.step is None or (self._latest and chiefs.step == self._latest.number):
            return
        self._latest = _Step(chiefs.step, now)
        if not self._first or chiefs.step < self._first.number:
            self._first = self._latest
        if self._paused_at is not None:
            self._pause_seconds, self._paused_at = now - self._paused_at, None

    def note_checkpoint(self, now: float) -> None:
        self._saved_at = now

    def note_loss(self, now: float) -> None:
        self._lost_at, self._paused_at = now, None  # a wait for containers is no part of a pause

    def note_growth(self, now: float) -> None:
        self._paused_at = now

    def does_growth_pay(self, size: int, larger: int, now: float) -> bool:
        """Where nothing better is known, the training and the room in the queue last as long again as they have."""
        is_starting = self._paused_at is not None and now - self._saved_at < self._pause_seconds
        if self._began_at is None or is_starting or (self.saves_when_stopped and not self._latest):
            return False
        remaining = self._remaining_seconds()
        horizon = min(now - self._began_at if remaining is None else remaining, now - self._lost_at)
        unsaved_seconds = 0.0 if self.saves_when_stopped else now - self._saved_at
        return horizon * (1 - size / larger) > self._pause_seconds + unsaved_seconds

    def is_too_late(self, size: int, most: int) -> bool:
        """Whether even the largest gang would not pay any more."""
        remaining = self._remaining_seconds()
        return remaining is not None and remaining * (1 - size / most) <= self._pause_seconds

    def _remaining_seconds(self) -> float | None:
        total, first, latest = self._progress.pace.get("total_steps"), self._first, self._latest
        if not (total and first and latest and latest.number > first.number):
            return None
        seconds = latest.at - first.at
        is_known = seconds >= _LEAST_TIMED_SECONDS or latest.number >= total
        return max(0, total - latest.number) * seconds / (latest.number - first.number) if is_known else None
