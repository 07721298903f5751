"""A simulated cluster around the coordinator's core. It checks the promises at every command."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace

from airflow_tony._core.run_store.plan import Plan, Policy, RolePlan
from airflow_tony._core.run_store.records import Checkpoint, CheckpointFile
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.state_machine import InheritedState, StateMachine
from airflow_tony.runtime.saving import shape_of

TRACEBACK = "Traceback (most recent call last):\n"
SECONDARY_ERROR = TRACEBACK + "tensorflow.python.framework.errors_impl.UnavailableError: peer is gone"


def raised(name, message="", *bases):
    return protocol.Ending(
        "exception", [each if "." in each else f"builtins.{each}" for each in (name, *bases)], message
    )


@dataclass
class Executor:
    container: str
    task: str
    is_connected: bool = False
    is_silent: bool = False  # dead or frozen: it does and says nothing more
    prepared: int | None = None
    running: int | None = None
    step: int | None = None
    activity: int = 0
    pulses: int = 0
    is_serving: bool = False
    evaluated: int = 0
    metrics: dict = field(default_factory=dict)
    awaits_commit: bool = False
    held: dict = field(default_factory=dict)  # by serial, the files of each copy
    counts: Counter = field(default_factory=Counter)
    serial: int = 0
    instances: int | None = None  # of an elastic role
    saves_when_stopped: bool = False
    has_standby: bool = False
    warm_at: float | None = None  # while it warms up
    total_steps: int | None = None
    uploaded: list = field(default_factory=list)
    allowed: list = field(default_factory=list)  # by its fence. Each container is a host of its own


@dataclass
class Dying:
    """A process that was told to stop runs on until this is delivered."""

    container: str
    start: int
    has_grace: bool


class Simulation:
    """Executors answer as real ones do, when `deliver` lets them."""

    def __init__(self, workers=2, ps=0, evaluators=0, checkpoints=(), room=100, seconds_used=0, more=None, **policy):
        """`more` has fields to change in these roles, and other roles."""
        roles = {
            "worker": RolePlan(workers, 512, 1, 0, "x", {}, True),
            "ps": RolePlan(ps, 512, 1, 0, "x", {}, False),
            "evaluator": RolePlan(evaluators, 512, 1, 0, "x", {}, True, runs_alone=True),
        }
        for name, fields in (more or {}).items():
            roles[name] = replace(roles.get(name, RolePlan(1, 512, 1, 0, "x", {}, True)), **fields)
        self.plan = Plan("job", roles, Policy(**policy))
        self.core = StateMachine(
            self.plan, InheritedState(list(checkpoints), seconds_used=seconds_used), 0.0, Random(1)
        )
        self.checkpoints = list(checkpoints)
        self.room = room
        self.warm_up_seconds = 0
        self.now = 0.0
        self.queued = {}  # the tasks of containers that wait for room
        self.executors = {}  # by container, until it is released
        self.succeeded_in = {}  # by task, the start
        self.launched = set()  # each start and task
        self.pending = []
        self.commands = []
        self._prepared_from = {}  # by start
        self._ports = {}  # by start and task
        self.tick(0)

    @property
    def state(self):
        return self.core.state()

    @property
    def is_finished(self):
        return bool(self.commands) and isinstance(self.commands[-1], events.Finish)

    @property
    def said(self):
        return "\n".join(each.text for each in self.commands if isinstance(each, events.LogEvent))

    @property
    def running(self):
        return {each.task: each for each in self.executors.values() if each.running and not each.is_silent}

    def executor(self, task):
        return next((each for each in self.executors.values() if each.task == task and not each.is_silent), None)

    def sent(self, kind):
        return [each.order for each in self.commands if isinstance(each, events.Send) and isinstance(each.order, kind)]

    def tick(self, seconds):
        self.now += seconds
        for each in list(self.executors.values()):
            if each.is_connected and not each.is_silent:
                progress = each.step, dict(each.metrics), each.activity, each.pulses, each.is_serving, each.evaluated
                more = {"pace": {"total_steps": each.total_steps}, "saves_when_stopped": each.saves_when_stopped}
                beat = protocol.Heartbeat(each.running or 0, *progress, **more, has_standby=each.has_standby)
                self._handle(events.Received(each.container, beat))
                if each.warm_at is not None and each.warm_at <= self.now:
                    each.warm_at = None
                    self.pending.append(events.Received(each.container, protocol.WarmedUp()))
        self._handle(events.Tick())
        while self.queued and len(self.executors) < self.room:
            container = next(iter(self.queued))
            self.executors[container] = Executor(container, self.queued.pop(container))
            self.pending += [events.Granted(container), events.Received(container, protocol.Hello(container, "node"))]

    def report(self, task, *reports):
        self.pending += [events.Received(self.executor(task).container, report) for report in reports]

    def end(self, task, *reports):
        """Each of `reports` is called with the start."""
        executor = self.running[task]
        for serial in list(executor.held):
            self._store(executor, serial)
        self.report(task, *(report(executor.running) for report in (*reports, protocol.CleanedUp)))
        executor.running = executor.step = None

    def exit(self, task, status=0, output="", was_stopped=False, **more):
        if status == 0 and not was_stopped:
            self.succeeded_in[task] = self.running[task].running
        self.end(task, lambda start: protocol.Exited(start, status, was_stopped, output, **more))

    def save(self, step):
        chief = self.running["worker:0"]
        if not chief.awaits_commit:
            chief.awaits_commit = True
            self.report("worker:0", protocol.Uploaded(chief.running, step, [], False))

    def begin_save(self, task, files):
        self.report(task, protocol.Writing(self.running[task].running, sorted(files), True))

    def save_part(self, task, files, step=None, explicit=False, tolerance=None):
        """`files` are all that the task has now, each with its content, and each newly written."""
        executor, writer = self.running[task], None if task == str(self.plan.chief) else task
        executor.serial += 1
        executor.counts.update(set(map(shape_of, files)))
        executor.held[executor.serial] = [CheckpointFile(n, 1, str(c), 0, "x", None, writer) for n, c in files.items()]
        details = step, explicit, sorted(files), dict(executor.counts), 0.0, tolerance
        self.report(task, protocol.PartSaved(executor.running, executor.serial, *details))

    @property
    def manifests(self):
        commits = (each for each in self.commands if isinstance(each, events.Commit))
        return [{file.name: file.sha256 for file in each.manifest.files} for each in commits]

    def _store(self, executor, serial, without=()):
        files = [file for file in executor.held.pop(serial) if file.name not in without]
        executor.uploaded += [file.name for file in files]
        self.report(executor.task, protocol.PartStored(executor.running, serial, files))

    def lose(self, task, cause=None):
        """Without a `cause`, the cluster has no word of it."""
        executor = self.executor(task)
        executor.is_silent = True
        self.pending.append(events.Disconnected(executor.container))
        if cause:
            self.pending.append(events.ContainerEnded(executor.container, cause))

    def deliver(self, choice=0):
        """One event. Those of one connection keep their order, and the cluster's word can overtake them."""
        heads = {}
        for event in self.pending:
            heads.setdefault((getattr(event, "container", None), isinstance(event, events.ContainerEnded)), event)
        event = list(heads.values())[choice % len(heads)]
        self.pending.remove(event)
        if isinstance(event, Dying):
            executor = self.executors.get(event.container)
            if executor and not executor.is_silent and executor.running == event.start:
                if executor.saves_when_stopped and event.has_grace and executor.task == "worker:0":
                    self.save(executor.step)
                self.exit(executor.task, -15, was_stopped=True)
            return
        if isinstance(event, events.Received) and isinstance(event.report, protocol.Hello):
            if not self.core.task_awaited_in(event.container):
                return
            self.executors[event.container].is_connected = True
        self._handle(event)

    def settle(self, seconds=0):
        for _ in range(seconds + 1):
            while self.pending:
                self.deliver()
            if seconds:
                self.tick(1)
        while self.pending:
            self.deliver()
        return self.state

    def _handle(self, event):
        for command in self.core.handle(event, self.now):
            assert not self.is_finished, "a command follows the last"
            self.commands.append(command)
            self._carry_out(command)

    def _carry_out(self, command):
        match command:
            case events.Allocate(container, task):
                if task.role == self.plan.elastic_role:  # its number is given later
                    held = [
                        *self.queued.values(),
                        *(each.task for each in self.executors.values() if not each.is_silent),
                    ]
                    assert sum(each.startswith(task.role) for each in held) < self.plan.roles[task.role].instances
                    task = f"{task.role}:{container}"
                assert str(task) not in self.queued.values() and not self.executor(str(task)), "a task is duplicated"
                self.queued[container] = str(task)
            case events.Release(container):
                assert self.queued.pop(container, None) or self.executors.pop(container)
            case events.Send(container, order):
                assert self.executors[container].is_connected
                if not self.executors[container].is_silent:
                    self._obey(self.executors[container], order)
            case events.Commit(manifest):
                assert all(manifest.number > each.number for each in self.checkpoints)
                self.checkpoints = [each for each in self.checkpoints if each.number not in manifest.set_aside]
                self.checkpoints.append(Checkpoint(manifest.number, manifest.step, "path"))
                self.pending.append(events.Recorded(list(self.checkpoints)))
            case events.Discard(checkpoint):
                self.checkpoints = [each for each in self.checkpoints if each != checkpoint]
                self.pending.append(events.Recorded(list(self.checkpoints)))
            case events.Finish():
                assert not self.running, "a process outlives the run"
                assert not any(isinstance(each, events.Recorded) for each in self.pending)

    def _place(self, executor, placement, start):
        role = self.plan.roles[self.plan.elastic_role]
        assert role.min_instances <= placement.instances <= role.instances
        assert executor.task != str(self.plan.chief) or placement.task == self.plan.chief, "the chief is demoted"
        assert placement.task.role == executor.task.partition(":")[0]
        assert (start, str(placement.task)) not in self._ports, "two containers have one task"
        if other := self.executor(str(placement.task)):
            other.task = f"{placement.task.role}:{other.container}"
        executor.task, executor.instances = str(placement.task), placement.instances

    def _obey(self, executor, order):
        is_in_gang = not executor.task.startswith("evaluator")
        match order:
            case protocol.WarmUp(placement):
                assert executor.prepared is None and executor.warm_at is None and placement.task != self.plan.chief
                executor.warm_at = self.now + self.warm_up_seconds
            case protocol.Prepare(start, checkpoint, placement=placement):
                if placement:
                    self._place(executor, placement, start)
                assert not executor.running
                is_late = any(launched == start for launched, _ in self.launched)
                assert is_late or self._prepared_from.setdefault(start, checkpoint) == checkpoint, "two checkpoints"
                if is_in_gang and not is_late:
                    assert all(task.startswith("evaluator") for task in self.running), "an earlier start still runs"
                    usable = self.checkpoints[-2:] if "falls back" in self.said else self.checkpoints[-1:]
                    assert checkpoint in (usable or [None]), "committed work is thrown away"
                executor.prepared, self._ports[start, executor.task] = start, len(self.commands)
                self.report(executor.task, protocol.Prepared(start, len(self.commands), None, [executor.container]))
            case protocol.Launch(start, addresses=addresses):
                assert executor.prepared == start and not executor.running
                assert (start, executor.task) not in self.launched, "a task runs twice in one start"
                for role in self.plan.roles[executor.task.partition(":")[0]].depends_on:
                    awaited = [str(task) for task in self.plan.tasks if task.role == role]
                    is_over = all(self.succeeded_in.get(task) == start for task in awaited)
                    assert is_over or self.plan.roles[role].ignores_failure or not is_in_gang, "a stage starts early"
                self.launched.add((start, executor.task))
                assert not is_in_gang or executor.instances in (None, len(addresses.get("worker", []))), (
                    "a peer is missing"
                )
                has_peers = is_in_gang and self.plan.policy.gang
                for number, address in enumerate(addresses.get("worker", []) if has_peers else []):
                    assert address == f"node:{self._ports[start, f'worker:{number}']}", "a peer of another start"
                executor.running, executor.awaits_commit = start, False
                executor.counts, executor.serial = Counter(), 0
                for peer in self.running.values() if self.plan.fences_ports else ():
                    assert executor.container in peer.allowed and peer.container in executor.allowed, "one is shut out"
            case protocol.Allow(sources):
                assert set(sources) <= set(self.executors), "a host that has left is let in"
                executor.allowed = sources
            case protocol.Stop(start, grace_seconds) if executor.running == start:
                self.pending.append(Dying(executor.container, start, grace_seconds > 0))
            case protocol.Keep(start, heard, serials, upload, without) if executor.running == start:
                assert len(serials) <= 4, "copies pile up"
                executor.held = {n: files for n, files in executor.held.items() if n > heard or n in serials}
                if upload in executor.held:
                    self._store(executor, upload, without)
            case protocol.Committed():
                executor.awaits_commit = False
