"""What the script has reported during one start."""

import threading
from collections import Counter, deque

from airflow_tony._core.run_store.curves import MOST_POINTS, Point, extend_curve, thinned
from airflow_tony.training._protocol import Pace, ReportProgress, StepValues

_MOST_METRICS = 100
_STEPS_REMEMBERED = 10_000
_MOST_UNSENT_POINTS = 10 * MOST_POINTS


class Progress:
    def __init__(self) -> None:
        self.step: int | None = None
        self.metrics: dict[str, float | None] = {}
        self.pulses = 0
        self.is_serving = self.saves_when_stopped = False
        self.pace: Pace = {}
        self._steps: deque[tuple[int, int]] = deque(maxlen=_STEPS_REMEMBERED)
        self._points: dict[str, list[Point]] = {}
        self._reports_without_step: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, report: ReportProgress) -> None:
        with self._lock:
            if report.step is not None:
                if self.step is None:  # what came before the first step belongs to it
                    self._points = {name: [Point(report.step, each[-1].value)] for name, each in self._points.items()}
                self.step = report.step
                self._steps.append((report.time_ns, report.step))
            self.pace = report.pace
            self.metrics = dict(list({**self.metrics, **report.metrics}.items())[:_MOST_METRICS])
            for measurement in report.measurements:
                self._add_points(measurement)

    def step_at(self, time_ns: int) -> int | None:
        return next((step for reported_ns, step in reversed(self._steps.copy()) if reported_ns <= time_ns), None)

    def take_points(self) -> dict[str, list[Point]]:
        """What was reported since the last call."""
        with self._lock:
            points, self._points = self._points, {}
        return {name: thinned(curve) for name, curve in points.items()}

    def _add_points(self, measurement: StepValues) -> None:
        step = self.step if measurement["step"] is None else measurement["step"]
        for name, value in measurement["values"].items():
            if name not in self.metrics:  # it is past _MOST_METRICS
                continue
            self._reports_without_step[name] += step is None
            point = Point(self._reports_without_step[name] if step is None else step, "NaN" if value is None else value)
            extend_curve(curve := self._points.setdefault(name, []), [point])
            if len(curve) > _MOST_UNSENT_POINTS:
                self._points[name] = thinned(curve)
