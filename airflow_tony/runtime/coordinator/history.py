"""Keeps an epoch's history in bounded memory, however long the run lasts."""

from dataclasses import dataclass, field
from typing import Any

from airflow_tony._core.run_store.curves import Point, extend_curve, thinned
from airflow_tony._core.run_store.history import History, TaskResources, TimelineMark
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import MarkKind, Peak
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.pace import PaceMeter

_MOST_CURVES = 24
_MOST_MARKS_OF_A_KIND = 200
_LONGEST_TEXT = 500


@dataclass
class _Curve:
    points: list[Point] = field(default_factory=list)
    start: int | None = None
    end_before_start: int = 0

    def add(self, heartbeat: protocol.Heartbeat, points: list[Point]) -> None:
        if heartbeat.start != self.start:
            self.start, self.end_before_start = heartbeat.start, self.points[-1].step if self.points else 0
        if heartbeat.step is None:  # the points are numbered by report, and each start counts from 1
            points = [Point(self.end_before_start + number, value) for number, value in points]
        extend_curve(self.points, points)
        self.points = thinned(self.points)


@dataclass
class _UsageStats:
    heard_at: float = 0.0
    usage: protocol.Usage | None = None
    peaks: dict[str, Any] = field(default_factory=dict)
    samples: int = 0
    summed_cores: float = 0.0

    def vitals(self, now: float, speed: float | None) -> TaskResources:
        silence = round(now - self.heard_at, 1)
        if not self.usage:
            return TaskResources(silence, steps_per_second=speed)
        mean = round(self.summed_cores / self.samples, 2)
        return TaskResources(silence, self.usage.memory_mib, self.peaks["memory_mib"], self.usage.cores, mean, speed)

    def take(self, usage: protocol.Usage) -> None:
        self.usage, self.samples, self.summed_cores = usage, self.samples + 1, self.summed_cores + usage.cores
        for name in Peak.__struct_fields__:
            if (value := getattr(usage, name)) is not None:
                self.peaks[name] = max(value, self.peaks.get(name, 0))


class HistoryBuilder:
    def __init__(self, chief: Task, claimed_at: float, began_at: float | None = None) -> None:
        self.pace = PaceMeter(chief, claimed_at if began_at is None else began_at)
        self._chief = chief
        self._claimed_at = claimed_at
        self._marks: dict[MarkKind, list[TimelineMark]] = {}
        self._curves: dict[str, _Curve] = {}
        self._reporters: dict[str, Task] = {}  # by metric
        self._stats: dict[Task, _UsageStats] = {}

    def mark(self, kind: MarkKind, text: str, now: float) -> None:
        if kind == "start":
            self.pace.note_launch(now)
        marks = self._marks.setdefault(kind, [])
        marks.append(TimelineMark(round(now - self._claimed_at, 2), kind, text[:_LONGEST_TEXT]))
        if len(marks) > _MOST_MARKS_OF_A_KIND:
            del marks[1 : _MOST_MARKS_OF_A_KIND // 2 : 2]  # the early ones thin out

    def receive(self, task: Task, report: protocol.Report, now: float) -> None:
        stats = self._stats.get(task) or self._stats.setdefault(task, _UsageStats())
        stats.heard_at = now
        if isinstance(report, protocol.Usage):
            stats.take(report)
        elif isinstance(report, protocol.Heartbeat):
            self.pace.receive(task, report, now)
            for name, points in report.points.items():
                if curve := self._curve_of(task, name):
                    curve.add(report, points)

    def history(self, now: float) -> History:
        return History(
            sorted((mark for marks in self._marks.values() for mark in marks), key=lambda mark: mark.seconds),
            {name: list(curve.points) for name, curve in self._curves.items()},
            {str(task): stats.vitals(now, self.pace.steps_per_second(task)) for task, stats in self._stats.items()},
            progress=self.pace.progress(now),
            time_spent=self.pace.time_spent(now),
        )

    def peaks(self) -> dict[str, Peak]:
        return {str(task): Peak(**stats.peaks) for task, stats in self._stats.items() if stats.peaks}

    def _curve_of(self, task: Task, metric: str) -> _Curve | None:
        """A metric's curve is the chief's, or else that of the first task with it. An evaluator keeps its own too."""
        reporter = self._reporters.get(metric)
        if reporter and self._rank(task) < self._rank(reporter):
            displaced = self._curves.pop(metric)
            if reporter.role == "evaluator":
                self._curves[f"{metric} ({reporter})"] = displaced
            self._curves[metric], self._reporters[metric] = _Curve(), task
        elif reporter and reporter != task:
            if task.role != "evaluator":
                return None
            metric = f"{metric} ({task})"
        if metric not in self._curves and len(self._curves) < _MOST_CURVES:
            self._curves[metric], self._reporters[metric] = _Curve(), task
        return self._curves.get(metric)

    def _rank(self, task: Task) -> tuple[bool, bool, Task]:
        return task != self._chief, task.role == "evaluator", task
