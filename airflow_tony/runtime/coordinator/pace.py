"""Works out from the heartbeats how fast each task goes, which one holds up the others, and where the time goes."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from airflow_tony._core.run_store.history import Progress, Slowest, TimeSpent
from airflow_tony._core.run_store.plan import Task
from airflow_tony.runtime.protocol import Heartbeat
from airflow_tony.training._protocol import Pace

_SAMPLES = 12
_SAMPLE_SECONDS = 5.0  # so that a speed is that of the last minute, or of the last 12 steps if those take longer
_LEAST_COMPARED_SECONDS = 2.0
_NOTABLE_SHARE = 0.15  # of a step's time
_BUSY_SECONDS = 10.0


class _Sample(NamedTuple):
    time: float
    step: int
    pace: Pace


@dataclass
class _StepMeter:
    """Of one task in one start."""

    heartbeat: Heartbeat
    active_at: float
    pulsed_at: float | None = None
    first_step_at: float | None = None
    longest_pause: float | None = None
    latest: _Sample | None = None
    samples: deque[_Sample] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    def add(self, heartbeat: Heartbeat, now: float) -> None:
        before, self.heartbeat = self.heartbeat, heartbeat
        if heartbeat.pulses != before.pulses:
            self.pulsed_at = now
        if (heartbeat.step, heartbeat.activity, heartbeat.pulses) != (before.step, before.activity, before.pulses):
            self.active_at = now
        if heartbeat.step is None or (self.latest and heartbeat.step == self.latest.step):
            return
        sample = _Sample(now, heartbeat.step, heartbeat.pace)
        if not self.latest:  # the first step is slow, and is left out of the speed
            self.first_step_at = now
        elif sample.step < self.latest.step:  # the script counts each epoch anew
            self.samples.clear()
        elif not self.samples or now - self.samples[-1].time >= _SAMPLE_SECONDS:
            self.samples.append(sample)
        if self.latest:
            self.longest_pause = max(self.longest_pause or 0.0, now - self.latest.time)
        self.latest = sample

    def per_step(self, read: Callable[[_Sample], float | None], least_seconds: float = 0.0) -> float | None:
        """How much a running total has lately grown with each step."""
        if not (self.samples and self.latest and self.latest.time - self.samples[0].time > least_seconds):
            return None
        first, last = read(self.samples[0]), read(self.latest)
        return None if first is None or last is None else (last - first) / (self.latest.step - self.samples[0].step)


class PaceMeter:
    def __init__(self, chief: Task, began_at: float) -> None:
        self._chief = chief
        self._began_at = self._granted_at = began_at
        self._meters: dict[Task, _StepMeter] = {}
        self._queue_seconds: float | None = None  # until the first launch
        self._launched_at: float | None = None  # while the gang runs
        self._restarts = 0
        self._ended = TimeSpent()  # in earlier starts

    def note_grant(self, now: float) -> None:
        self._granted_at = now

    def note_launch(self, now: float) -> None:
        if self._queue_seconds is None:
            self._queue_seconds = self._granted_at - self._began_at
        self._end_start()
        self._launched_at = now

    def note_restarts(self, count: int) -> None:
        """Of the gang, so that a task that restarts alone does not end the start."""
        if count != self._restarts:
            self._restarts = count
            self._end_start()

    def receive(self, task: Task, heartbeat: Heartbeat, now: float) -> None:
        if self._launched_at is None:
            return
        meter = self._meters.get(task)
        if not meter or meter.heartbeat.start != heartbeat.start:
            meter = self._meters[task] = _StepMeter(Heartbeat(heartbeat.start), now)
        meter.add(heartbeat, now)

    def steps_per_second(self, task: Task) -> float | None:
        seconds = self._remote_seconds().get(str(task))
        if not seconds and task in self._meters:
            seconds = self._meters[task].per_step(lambda sample: sample.time)
        return 1 / seconds if seconds else None

    def progress(self, now: float) -> Progress | None:
        if self._launched_at is None:
            return None
        quiet_seconds = now - self._last_activity()
        if not ((leader := self._leader()) and leader.latest):
            return Progress(quiet_seconds)
        pace, step_seconds = leader.heartbeat.pace, leader.per_step(lambda sample: sample.time)
        return Progress(
            quiet_seconds,
            step_age_seconds=now - leader.latest.time,
            longest_pause_seconds=leader.longest_pause,
            is_busy=leader.pulsed_at is not None and now - leader.pulsed_at < _BUSY_SECONDS,
            steps_per_second=1 / step_seconds if step_seconds else None,
            total_steps=pace.get("total_steps"),
            epoch=pace.get("epoch"),
            epochs=pace.get("epochs"),
            slowest=self._slowest(),
        )

    def time_spent(self, now: float) -> TimeSpent:
        if self._queue_seconds is None:
            return TimeSpent(queue=now - self._began_at)
        running = self._ended.plus(self._spent_in_this_start(now))
        starting = now - self._began_at - self._queue_seconds - running.total
        return running.plus(TimeSpent(queue=self._queue_seconds, start=max(0.0, starting)))

    def _end_start(self) -> None:
        if self._launched_at is not None:
            self._ended = self._ended.plus(self._spent_in_this_start(self._last_activity()))
        self._launched_at, self._meters = None, {}

    def _trainers(self) -> dict[Task, _StepMeter]:
        return {task: meter for task, meter in self._meters.items() if meter.latest and task.role != "evaluator"}

    def _leader(self) -> _StepMeter | None:
        trainers = self._trainers()
        return trainers[min(trainers, key=lambda task: (task != self._chief, task))] if trainers else None

    def _last_activity(self) -> float:
        return max([self._launched_at or 0.0, *(meter.active_at for meter in self._meters.values())])

    def _remote_seconds(self) -> Mapping[str, float]:
        chief = self._meters.get(self._chief)
        return chief.heartbeat.pace.get("remote_step_seconds", {}) if chief else {}

    def _spent_in_this_start(self, now: float) -> TimeSpent:
        if not (leader := self._leader()):
            return TimeSpent(unreported=now - (self._launched_at or now))
        assert leader.first_step_at is not None
        pace, seconds = leader.heartbeat.pace, now - leader.first_step_at
        checkpoints = min(seconds, pace.get("checkpoint_seconds", 0.0))
        if "input_seconds" not in pace:
            return TimeSpent(steps=seconds - checkpoints, checkpoints=checkpoints)
        # Synchronous workers all wait for the one whose rows come last.
        waits = [meter.heartbeat.pace.get("input_seconds", 0.0) for meter in self._trainers().values()]
        waiting = min(seconds - checkpoints, max(waits))
        return TimeSpent(input=waiting, compute=seconds - checkpoints - waiting, checkpoints=checkpoints)

    def _slowest(self) -> Slowest | None:
        """Synchronous workers have one speed. Among them it is the one that waits least for the others."""

        def by_task(read: Callable[[_Sample], float | None]) -> dict[str, float]:
            found = ((task, meter.per_step(read, _LEAST_COMPARED_SECONDS)) for task, meter in self._trainers().items())
            return {str(task): seconds for task, seconds in found if seconds is not None}

        steps = {task: each for task, each in self._remote_seconds().items() if each} or by_task(lambda s: s.time)
        lags = {
            "input": by_task(lambda sample: sample.pace.get("input_seconds")),
            "exchange": {task: -each for task, each in by_task(lambda s: s.pace.get("exchange_seconds")).items()},
            "steps": steps,
        }
        for cause, seconds in lags.items():
            if len(seconds) > 1 and steps:
                task = max(seconds, key=seconds.__getitem__)
                lag = seconds[task] - median(each for other, each in seconds.items() if other != task)
                if lag > _NOTABLE_SHARE * median(steps.values()):
                    return Slowest(task, lag, is_input=cause == "input")
        return None
