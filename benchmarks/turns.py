"""Two trainings take turns, in which all of the other's processes are stopped, so that both see the same noise."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.report import Report

_TURNS, _TURN_SECONDS = 15, 2
_WAKING_SECONDS = 0.3  # for the timers that fell due meanwhile
RUNNING_SECONDS = _TURNS * (_WAKING_SECONDS + _TURN_SECONDS)  # of each side


class Training(NamedTuple):
    name: str
    processes: list[psutil.Process]
    steps: Callable[[], int]

    def turn(self) -> float:
        self.send(psutil.Process.resume)
        time.sleep(_WAKING_SECONDS)
        began, before = time.perf_counter(), self.steps()
        time.sleep(_TURN_SECONDS)
        speed = (self.steps() - before) / (time.perf_counter() - began)
        self.send(psutil.Process.suspend)
        return speed

    def send(self, action: Callable[[psutil.Process], None]) -> None:
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                action(process)


def speed_ratio(what: str, ours: Training, theirs: Training, report: Report) -> float:
    try:
        theirs.send(psutil.Process.suspend)
        turns = [(ours.turn(), theirs.turn()) for _ in range(_TURNS)]
    finally:
        for side in (ours, theirs):
            side.send(psutil.Process.resume)
    for side, speeds in zip((ours, theirs), zip(*turns, strict=True), strict=True):
        report.show(f"{what}: {side.name}", speeds, "steps a second")
    return report.show(f"{what}: the ratio of each pair of turns", [own / other for own, other in turns])
