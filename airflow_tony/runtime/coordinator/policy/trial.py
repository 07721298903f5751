"""A trial that is under way: the state machine of any job, and what the trial has reported."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from airflow_tony._core.run_store.curves import Point, extend_curve, thinned
from airflow_tony._core.run_store.plan import StudyPlan
from airflow_tony._core.run_store.records import Checkpoint, Failure, State
from airflow_tony._core.run_store.trials import Trial
from airflow_tony.runtime.coordinator.policy.state_machine import StateMachine

NO_METRIC = "no_metric"
_MOST_CURVES, _MOST_POINTS = 8, 60  # a study's record holds those of every trial
_PLACE_BITS = 4  # every report up to the 16th is compared, then every second up to the 32nd, and so on


@dataclass(eq=False)
class ActiveTrial:
    plan: StudyPlan
    inherited: Trial
    machine: StateMachine
    checkpoints: list[Checkpoint]
    starts: set[int] = field(default_factory=set)  # its executors may still speak of those of an earlier trial
    launched_at: float | None = None
    is_pruned: bool = False

    def __post_init__(self) -> None:
        self.number = self.inherited.number
        self._curves = {name: list(points) for name, points in self.inherited.curves.items()}
        self._reports = dict(self.inherited.reports)
        self._place = max(self._reports, default=0)

    def add_points(self, points: dict[str, list[Point]]) -> bool:
        """Whether there is a new report to compare with those of other trials."""
        for name, new in points.items():
            if name in self._curves or name == self.plan.metric or len(self._curves) < _MOST_CURVES - 1:
                extend_curve(curve := self._curves.setdefault(name, []), new)
                self._curves[name] = thinned(curve)
        has_news = False
        for point in points.get(self.plan.metric, []):
            while self._reports and self._reports[max(self._reports)].step >= point.step:  # after a restart
                self._place = self._reports.popitem()[0] - 1
            self._place += 1
            if self._place % (1 << max(self._place.bit_length() - _PLACE_BITS, 0)) == 0:
                self._reports[self._place], has_news = point, True
        return has_news

    def record(self, state: State, now: float) -> Trial:
        """As it stands with its machine in this state."""
        seconds = self.inherited.seconds + (0 if self.launched_at is None else now - self.launched_at)
        trial = replace(
            self.inherited,
            state="running",
            value=state.metrics.get(self.plan.metric),
            metrics=state.metrics,
            step=state.step,
            seconds=round(seconds, 2),
            restarts=state.restarts,
            failure=None,
            curves={name: _sampled(curve) for name, curve in self._curves.items()},
            reports=dict(self._reports),
        )
        if state.state in ("pending", "running"):
            return trial
        if state.state != "succeeded":
            return (
                replace(trial, state="pruned")
                if self.is_pruned
                else replace(trial, state="failed", failure=state.failure)
            )
        if trial.value is None:
            return replace(trial, state="failed", failure=self._why_no_value(state))
        return replace(trial, state="succeeded")

    def _why_no_value(self, state: State) -> Failure:
        name = self.plan.metric
        if name in state.metrics:
            return Failure(None, "diverged", f"Its last {name} is not a finite number.")
        return Failure(
            None,
            NO_METRIC,
            f"The script did not report {name}. It reported {', '.join(state.metrics) or 'no metric'}. "
            f"Name a metric that it reports, or have it call training.report({name}=...).",
        )


def _sampled(curve: list[Point]) -> list[Point]:
    if len(curve) <= _MOST_POINTS:
        return list(curve)
    return [curve[index * (len(curve) - 1) // (_MOST_POINTS - 1)] for index in range(_MOST_POINTS)]
