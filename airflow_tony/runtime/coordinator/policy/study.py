"""A study's policy. Each trial has the state machine of any job, and hands its containers on to the next trial.

It is as pure as those machines, and takes their place towards the service. It passes events and commands between the
two, and changes only the names of containers, since a container outlives the machine that asked for it.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from airflow_tony._core.run_store.plan import Plan, Task
from airflow_tony._core.run_store.records import (
    ENDING_BY_STOP_KIND,
    Checkpoint,
    EventKind,
    Failure,
    Parameters,
    RunState,
    State,
    StudySummary,
    TaskStatus,
)
from airflow_tony._core.run_store.trials import Trial, Trials
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.failures import CLUSTERS_FAULTS
from airflow_tony.runtime.coordinator.policy.state_machine import InheritedState, StateMachine
from airflow_tony.runtime.coordinator.policy.trial import NO_METRIC, ActiveTrial

_FAILURES_BEFORE_GIVING_UP = 5
_ALIKE_BEFORE_WARNING = 3


class Sampler(Protocol):
    """Its answers depend on nothing but their arguments."""

    def suggest(self, number: int, trials: Collection[Trial]) -> Parameters: ...

    def should_prune(self, trial: Trial, trials: Collection[Trial]) -> bool: ...


class InheritedStudy(Struct, frozen=True):
    record: Trials = Trials()
    checkpoints: dict[int, list[Checkpoint]] = {}  # by unfinished trial


@dataclass(eq=False)
class _Container:
    name: str
    task: Task
    trial: ActiveTrial
    alias: str  # its name in that trial's machine
    grant: events.Granted | None = None
    host: str | None = None  # set while its executor is connected


class Study:
    def __init__(
        self, plan: Plan, inherited: InheritedStudy, sampler: Sampler, epoch: str, began_at: float, rng: Random
    ) -> None:
        assert plan.study
        self._study, self._timeout = plan.study, plan.policy.timeout_seconds
        self._plan = replace(plan, policy=replace(plan.policy, timeout_seconds=None))
        self._sampler, self._epoch, self._rng = sampler, epoch, rng
        self._now = self._began_at = began_at
        self._trials = {trial.number: trial for trial in inherited.record.trials}
        self._best_state = inherited.record.best
        self._checkpoints = dict(inherited.checkpoints)
        self._active: dict[int, ActiveTrial] = {}
        self._containers: dict[str, _Container] = {}
        self._by_alias: dict[tuple[int, str], _Container] = {}
        self._spare: list[_Container] = []  # from a trial's end to the end of that event
        self._container_numbers, self._starts = count(1), count(1)
        self._commands: list[events.Command] = []
        self._last_start = self._unrecorded = 0
        self._ending: tuple[RunState, Failure] | None = None
        self._is_done = self._is_hopeless = self._awaited_containers = False
        if self._why_give_up():  # the run has failed for that, and its next try must find out anew
            self._trials = {
                number: Trial(number, t.parameters, self._folder(number)) for number, t in self._trials.items()
            }
            self._checkpoints = {}
        self._due = [
            n for n in range(self._study.trials, 0, -1) if n not in self._trials or not self._trials[n].is_finished
        ]

    def handle(self, event: events.Event, now: float) -> list[events.Command]:
        self._now, self._commands = now, []
        if self._is_done:
            return []
        match event:
            case events.Received() | events.Granted() | events.Disconnected() | events.ContainerEnded():
                if container := self._containers.get(event.container):
                    self._receive(container, event)
            case events.TrialRecorded(number, recorded):
                self._active[number].checkpoints = recorded.checkpoints
                self._deliver(self._active[number], recorded)
            case events.TrialSaved(number, output, failure):
                self._unrecorded -= 1
                self._trials[number] = replace(self._trials[number], output=output)
                if failure:
                    self._stop("failed", failure)
            case events.StopRequested(reason, kind):
                self._stop(ENDING_BY_STOP_KIND[kind], Failure(None, kind, reason))
            case events.Tick():
                if self._timeout and now - self._began_at > self._timeout:
                    self._stop(
                        "failed", Failure(None, "timeout", f"The job ran past its timeout of {self._timeout:g} s.")
                    )
                for trial in list(self._active.values()):
                    self._deliver(trial, event)
        self._start_trials()
        if not (self._active or self._unrecorded):
            self._finish()
        return self._commands

    @property
    def is_stopping(self) -> bool:
        return self._ending is not None or self._is_done

    def task_awaited_in(self, container: str) -> Task | None:
        found = self._containers.get(container)
        return found.trial.machine.task_awaited_in(found.alias) if found else None

    def running_trials(self) -> list[Trial]:
        return [trial.record(trial.machine.state(), self._now) for trial in self._active.values()]

    def state(self) -> State:
        """That of the best trial so far, with the tasks of those that run."""
        best, states = self._best(), {number: trial.machine.state() for number, trial in self._active.items()}
        state = self._best_state or State("running", [])
        counts = Counter(trial.state for trial in self._trials.values())
        summary = StudySummary(self._study.trials, counts["succeeded"], counts["pruned"], counts["failed"])
        if best:
            summary = replace(summary, best=best.number, value=best.value, parameters=best.parameters)
        verdict, failure = (self._ending or ("succeeded", None)) if self._is_done else (None, None)
        restarts = {n: each.restarts for n, each in self._trials.items()} | {n: s.restarts for n, s in states.items()}
        tasks = [task for number, each in states.items() for task in _labelled(number, each.tasks)]
        return replace(
            state,
            state=verdict or ("running" if self._last_start else "pending"),
            tasks=tasks or (_labelled(best.number, state.tasks) if best else []),
            stopping=self.is_stopping,
            restarts=sum(restarts.values()),
            resumed_from=None,
            output=best.output if best and verdict == "succeeded" else None,
            failure=failure,
            is_hopeless=self._is_hopeless,
            awaits_containers=all(each.awaits_containers for each in states.values())
            if states
            else self._awaited_containers,
            study=summary,
        )

    def _receive(
        self,
        container: _Container,
        event: events.Received | events.Granted | events.Disconnected | events.ContainerEnded,
    ) -> None:
        trial, report = container.trial, event.report if isinstance(event, events.Received) else None
        if isinstance(event, events.Granted):
            container.grant = event
        elif isinstance(report, protocol.Hello):
            container.host = report.host
        self._deliver(trial, replace(event, container=container.alias))
        if not (isinstance(report, protocol.Heartbeat) and report.start in trial.starts):
            return
        if trial.add_points(report.points) and self._study.prune_after and not (trial.is_pruned or self._ending):
            record = trial.record(trial.machine.state(), self._now)
            if not trial.machine.is_stopping and self._sampler.should_prune(record, self._trials.values()):
                trial.is_pruned = True
                self._deliver(trial, events.StopRequested("It was pruned.", grace_seconds=0))

    def _deliver(self, trial: ActiveTrial, event: events.Event) -> None:
        taken = []
        for command in trial.machine.handle(event, self._now):
            match command:
                case events.Allocate(alias, task):
                    if spare := next((each for each in self._spare if each.task == task), None):
                        self._spare.remove(spare)
                        taken.append(self._assign(spare, trial, alias))
                    else:
                        name = f"container-{next(self._container_numbers)}"
                        self._containers[name] = self._assign(_Container(name, task, trial, alias), trial, alias)
                        self._commands.append(events.Allocate(name, task))
                case events.Release(alias):
                    self._release(self._by_alias.pop((trial.number, alias)))
                case events.Send(alias, order):
                    if isinstance(order, protocol.Prepare):
                        trial.starts.add(order.start)
                        order = replace(order, trial=self._order_for(trial.inherited))
                    self._commands.append(events.Send(self._by_alias[trial.number, alias].name, order))
                case events.Commit() | events.Discard():
                    self._commands.append(events.RecordForTrial(trial.inherited, command))
                case events.LogEvent(text, _, "start", origin):
                    self._say(
                        f"{self._title(trial.inherited)}: {text}", "note" if self._last_start else "start", origin
                    )
                    self._last_start = max(self._last_start, *trial.starts)
                    trial.launched_at = self._now if trial.launched_at is None else trial.launched_at
                case events.LogEvent(text, _, "note" | "restart"):
                    self._say(f"Trial {trial.number}: {text}")
                case events.Finish(outputs):
                    self._end(trial, outputs)
        for container in taken:
            self._introduce(container)

    def _order_for(self, trial: Trial) -> protocol.TrialOrder:
        best = self._best()
        return protocol.TrialOrder(trial.number, trial.folder, trial.parameters, best.value if best else None)

    def _assign(self, container: _Container, trial: ActiveTrial, alias: str) -> _Container:
        container.trial, container.alias = trial, alias
        self._by_alias[trial.number, alias] = container
        return container

    def _introduce(self, container: _Container) -> None:
        """Tells its new trial what has happened to it so far."""
        if container.grant:
            self._deliver(container.trial, replace(container.grant, container=container.alias))
        if container.host:
            hello = protocol.Hello(container.alias, container.host)
            self._deliver(container.trial, events.Received(container.alias, hello))

    def _release(self, container: _Container) -> None:
        del self._containers[container.name]
        self._commands.append(events.Release(container.name))

    def _start_trials(self) -> None:
        # Where the queue has room for fewer trials than `parallel`, one that has waited for containers goes first.
        for spare in [each for each in self._spare if each.host and not self._ending]:
            awaited = (each for each in self._by_alias.values() if each.task == spare.task and not each.host)
            if late := next((each for each in awaited if self.task_awaited_in(each.name)), None):
                self._spare[self._spare.index(spare)] = late
                self._introduce(self._assign(spare, late.trial, late.alias))
        while self._due and len(self._active) < self._study.parallel and not self._ending:
            if (number := self._due.pop()) not in self._trials:
                parameters = self._sampler.suggest(number, self._trials.values())
                self._trials[number] = Trial(number, parameters, self._folder(number))
            known, checkpoints = self._trials[number], self._checkpoints.pop(number, [])
            inherited = InheritedState(checkpoints, known.restarts)
            machine = StateMachine(self._plan, inherited, self._now, self._rng, self._starts)
            self._active[number] = ActiveTrial(self._study, known, machine, checkpoints)
            self._deliver(self._active[number], events.Tick())
        while self._spare:
            self._release(self._spare.pop())

    def _end(self, active: ActiveTrial, outputs: dict[Task, int]) -> None:
        number, state, before = active.number, active.machine.state(), self._best()
        del self._active[number]
        self._spare += [self._by_alias.pop(key) for key in list(self._by_alias) if key[0] == number]
        trial, self._awaited_containers = active.record(state, self._now), state.awaits_containers
        failure = trial.failure if state.state != "succeeded" else None
        is_interrupted = failure is not None and (bool(self._ending) or failure.kind in (*CLUSTERS_FAULTS, "storage"))
        self._trials[number] = trial = replace(trial, state="stopped", failure=None) if is_interrupted else trial
        is_best = self._best() is trial
        if is_best:
            checkpoint = state.checkpoint
            checkpoint = checkpoint and replace(checkpoint, manifest=f"{trial.folder}/{checkpoint.manifest}")
            self._best_state = replace(state, checkpoint=checkpoint)
        # Only the best trial's checkpoints are of further use.
        outdone = before if is_best else trial if trial.is_finished else None
        self._unrecorded += 1
        self._commands.append(events.SaveTrial(trial, outputs, self._best_state if is_best else None, outdone))
        if failure and is_interrupted:
            if failure.kind == "never_allocated" and any(
                each.launched_at is not None for each in self._active.values()
            ):
                self._due.append(number)  # the containers of the others will come free
                self._checkpoints[number] = active.checkpoints
            else:
                self._stop("failed", failure, is_hopeless=False)
            return
        self._say(self._outcome(trial) + ", the best so far" * is_best)
        if why := self._why_give_up():
            self._stop("failed", why, is_hopeless=state.is_hopeless or why.kind in (NO_METRIC, "diverged"))

    def _why_give_up(self) -> Failure | None:
        """A script that cannot work must not be tried hundreds of times."""
        trials = self._trials.values()
        failed = [(trial, trial.failure) for trial in trials if trial.failure]
        if not failed or self._best():
            return None
        faults = [(trial, failure) for trial, failure in failed if failure.kind != "diverged"]
        is_over = sum(trial.is_finished for trial in trials) >= self._study.trials
        is_promising = any(trial.value is not None for trial in self.running_trials())
        is_futile = len(faults) >= _FAILURES_BEFORE_GIVING_UP or any(each.kind == NO_METRIC for _, each in faults)
        if not (is_over or (is_futile and not is_promising)):
            return None
        trial, failure = (faults or failed)[0]
        message = f"No trial has succeeded, and {len(failed)} failed. {self._title(trial)}: {failure.message}"
        return replace(failure, message=message)

    def _stop(self, verdict: RunState, failure: Failure, is_hopeless: bool = False) -> None:
        if self._ending is None:
            self._ending, self._is_hopeless = (verdict, failure), is_hopeless
            self._say("Stopping: " + failure.message.partition("\n")[0], "stop")
            for trial in list(self._active.values()):
                self._deliver(trial, events.StopRequested(failure.message))

    def _finish(self) -> None:
        self._is_done = True
        if not self._ending and (best := self._best()):
            values = [trial.value for trial in self._trials.values() if trial.state == "succeeded"]
            if len(values) >= _ALIKE_BEFORE_WARNING and len(set(values)) == 1:
                self._say(
                    f"Warning: every trial has the same {self._study.metric}. Does the script read the parameters?"
                )
            self._say(f"{self._title(best)} is the best, with {self._study.metric} {best.value:.6g}")
        self._commands.append(events.Finish({}))

    def _best(self) -> Trial | None:
        """Of equals, the one with the lowest number."""
        sign = -1 if self._study.maximizes else 1
        succeeded = (trial for trial in self._trials.values() if trial.state == "succeeded")
        return min(succeeded, key=lambda trial: (sign * (trial.value or 0), trial.number), default=None)

    def _folder(self, number: int) -> str:
        """With the epoch, since a coordinator that was given up for dead may have chosen other parameters."""
        return f"trials/{number}-{self._epoch}"

    def _title(self, trial: Trial) -> str:
        parameters = ", ".join(f"{name}={value}" for name, value in trial.parameters.items())
        return f"Trial {trial.number} of {self._study.trials} ({parameters})"

    def _outcome(self, trial: Trial) -> str:
        if trial.failure:
            return f"Trial {trial.number} failed: " + trial.failure.message.partition("\n")[0]
        value = "NaN" if trial.value is None else f"{trial.value:.6g}"
        verb = "was pruned" if trial.state == "pruned" else "succeeded"
        return f"Trial {trial.number} {verb} after {trial.seconds:.1f} s, with {self._study.metric} {value}"

    def _say(self, text: str, kind: EventKind = "note", origin: str = "") -> None:
        self._commands.append(events.LogEvent(text, self._last_start, kind, origin))


def _labelled(number: int, tasks: list[TaskStatus]) -> list[TaskStatus]:
    return [replace(task, name=f"trial-{number}.{task.name}") for task in tasks]
