"""A study's trials. Each coordinator keeps all of them in one file, so that a reader needs one read."""

from typing import Literal

from msgspec import Struct

from airflow_tony._core.run_store.curves import Point
from airflow_tony._core.run_store.records import Failure, Parameters, State


class Trial(Struct, frozen=True):
    number: int
    parameters: Parameters
    folder: str  # with its checkpoints and its output. These two are relative to the run folder
    output: str | None = None
    state: Literal["running", "succeeded", "pruned", "failed", "stopped"] = "running"
    value: float | None = None  # of the study's metric
    metrics: dict[str, float | None] = {}
    step: int | None = None
    seconds: float = 0.0
    restarts: int = 0
    failure: Failure | None = None
    curves: dict[str, list[Point]] = {}
    reports: dict[int, Point] = {}  # some of the study's metric, each under its place among all that were reported

    @property
    def is_finished(self) -> bool:
        """Any other trial resumes when its run does."""
        return self.state not in ("running", "stopped")


class Trials(Struct, frozen=True):
    trials: list[Trial] = []
    best: State | None = None  # the final state of the best trial so far
