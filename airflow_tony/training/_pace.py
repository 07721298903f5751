"""How far this process has to go, and what its time has gone on. Each report takes it to the executor."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ._protocol import Pace

Activity = Literal["input_seconds", "checkpoint_seconds", "exchange_seconds"]
_WEIGHT_OF_A_STEP = 0.1

pace: Pace = {}
_lock = threading.Lock()  # the chief runs each coordinated worker's steps on a thread


def spend(activity: Activity, seconds: float) -> None:
    with _lock:
        pace[activity] = pace.get(activity, 0.0) + max(0.0, seconds)


@contextmanager
def spending(activity: Activity) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        spend(activity, time.monotonic() - began)


def note_remote_step(task: str, seconds: float) -> None:
    with _lock:
        known = pace.get("remote_step_seconds", {})
        # A worker's first step sets up its function there, and says nothing of its speed.
        mean = seconds + (1 - _WEIGHT_OF_A_STEP) * ((known[task] or seconds) - seconds) if task in known else 0.0
        pace["remote_step_seconds"] = {**known, task: mean}
