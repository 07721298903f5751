"""The whole policy, as a state machine: events in, commands out. It has no clock, socket or file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from random import Random

from msgspec import Struct

from airflow_tony._core.run_store.plan import Plan, Task
from airflow_tony._core.run_store.records import (
    ENDING_BY_STOP_KIND,
    Checkpoint,
    CheckpointSuspicion,
    Failure,
    GangSize,
    RestartsUsed,
    RunState,
    State,
    TaskStatus,
)
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext
from airflow_tony.runtime.coordinator.policy.evaluators import Evaluators
from airflow_tony.runtime.coordinator.policy.failures import Incident, first_cause, loss_incident, with_remark
from airflow_tony.runtime.coordinator.policy.gang import Gang, Phase
from airflow_tony.runtime.coordinator.policy.node_suspicion import NodeSuspicion
from airflow_tony.runtime.coordinator.policy.resume_point import ResumePoint
from airflow_tony.runtime.coordinator.policy.scaling import Scaler
from airflow_tony.runtime.coordinator.policy.shards import ShardMatcher

_RESTART_GRACE_SECONDS = 0.0  # TensorFlow's workers catch SIGTERM, and would sit out any grace
_LEFTOVER_GRACE_SECONDS = 2.0
_FAILED_STARTS_BEFORE_COLD = 2


class InheritedState(Struct, frozen=True):
    """What a coordinator takes over from those before it."""

    checkpoints: list[Checkpoint] = []
    restarts: int = 0
    restarts_used: RestartsUsed = RestartsUsed()
    suspicion: CheckpointSuspicion = CheckpointSuspicion()
    seconds_used: float = 0.0
    sizes: list[GangSize] = []


class StateMachine:
    def __init__(
        self, plan: Plan, inherited: InheritedState, now: float, rng: Random, starts: Iterator[int] | None = None
    ) -> None:
        """`starts` numbers the starts. The trials of a study share it."""
        self._context = context = PolicyContext(plan, now, starts or count(1))
        together = [member for member in context.members if not member.role.runs_alone]
        self._main = Gang(context, together, "The job", inherited.restarts_used, rng)
        self._main.restarts = inherited.restarts
        alone = [Gang(context, [m], str(m.task), RestartsUsed(), rng) for m in context.members if m.role.runs_alone]
        self._gangs = [self._main, *alone]
        self._lone_gang_of = {gang.members[0]: gang for gang in alone}
        self._scaler = Scaler(context, self._main, role, inherited.sizes) if (role := plan.elastic_role) else None
        self._resume_point = ResumePoint(inherited.checkpoints, inherited.suspicion)
        self._shards = ShardMatcher(context, 0, together, self._chief)
        self._node_suspicion = NodeSuspicion()
        self._resumed_from: Checkpoint | None = None
        self._unrecorded = 0
        self._awaited: str | None = None  # the containers that the main gang lacks
        self._may_be_warm = plan.policy.warm_start
        self._verdict: RunState | None = None
        self._failure: Failure | None = None
        self._began_at = now - inherited.seconds_used
        self._evaluators = Evaluators(context, alone, self._resume_point)
        self._is_done = self._is_hopeless = False

    def handle(self, event: events.Event, now: float) -> list[events.Command]:
        context = self._context
        context.now, context.commands = now, []
        if self._is_done:
            return []
        match event:
            case _ if self._scaler and isinstance(event, events.ContainerEvent) and self._scaler.take(event):
                pass
            case events.Received(container, report) if member := context.by_container.get(container):
                self._receive(member, report)
                if isinstance(report, protocol.Heartbeat | protocol.Usage):
                    return []
            case events.Granted(container, node) if member := context.by_container.get(container):
                member.is_granted, member.node, member.heard_at = True, node, now
                self._gang_of(member).allocator.note_grant()
            case events.Disconnected(container) if member := context.by_container.get(container):
                self._gang_of(member).note_disconnect(member)
            case events.ContainerEnded(container, cause):
                if member := context.by_container.get(container):
                    self._gang_of(member).lose(member, loss_incident(member.task, member.host, cause))
                elif gang := next((gang for gang in self._gangs if container in gang.pending_losses), None):
                    gang.resolve_loss(container, cause)
            case events.Recorded(checkpoints, failure):
                self._unrecorded -= 1
                self._resume_point.checkpoints = checkpoints
                if self._chief.is_busy:
                    context.send(self._chief, protocol.Committed(self._main.start))
                self._evaluators.offer()
                if failure:
                    self._verdict = None  # even a success
                    self._stop("failed", failure, _LEFTOVER_GRACE_SECONDS)
            case events.StopRequested(reason, kind, grace):
                grace = context.policy.grace_seconds if grace is None else grace
                self._stop(ENDING_BY_STOP_KIND[kind], Failure(None, kind, reason), grace)
            case events.Tick():
                self._check_clocks()
        is_saving = self._main.phase in (Phase.RUNNING, Phase.DRAINING)
        if is_saving and not self._unrecorded and (upload := self._shards.advance()):
            self._commit(upload)
        for gang in self._gangs:
            self._advance(gang)
        if self._shards.start != self._main.start:
            self._shards = ShardMatcher(context, self._main.start, self._main.members, self._chief)
        self._launch_prepared_gangs()
        if self._scaler:
            self._scaler.advance()
        if all(gang.phase is Phase.DONE for gang in self._gangs) and not self._unrecorded:
            self._is_done = True
            finished = [member for member in (self._chief, *context.members) if member.state == "succeeded"]
            context.commands.append(events.Finish({member.task: self._gang_of(member).start for member in finished}))
        return context.commands

    @property
    def is_stopping(self) -> bool:
        return self._verdict is not None

    @property
    def _chief(self) -> Member:
        return self._context.chief

    def _gang_of(self, member: Member) -> Gang:
        return self._lone_gang_of.get(member, self._main)

    def task_awaited_in(self, container: str) -> Task | None:
        member = self._context.by_container.get(container)
        return member.task if member and not member.host and not self._is_done else None

    def state(self) -> State:
        members, latest = self._context.members, self._resume_point.latest
        steps = [m.progress.step for m in (self._chief, *self._main.members) if m.progress.step is not None]
        ended = self._verdict if self._is_done else None
        return State(
            state=ended or ("running" if self._context.last_launched_start else "pending"),
            tasks=[TaskStatus(str(m.task), m.state, m.last_host, m.progress.step) for m in members],
            stopping=self.is_stopping,
            restarts=self._main.restarts,
            step=steps[0] if steps else latest.step if latest else None,
            metrics=self._metrics(),
            checkpoint=latest,
            resumed_from=self._resumed_from,
            failure=self._failure if ended else None,
            restarts_used=self._main.budget.used,
            suspicion=self._resume_point.suspicion,
            started_from=self._context.plan.origin.uri if self._context.plan.origin else None,
            is_hopeless=self._is_hopeless,
            awaits_containers=bool(self._awaited),
            sizes=self._scaler.sizes if self._scaler else [],
        )

    def _metrics(self) -> dict[str, float | None]:
        """The chief's win. At a success, those of an evaluator that fell behind say nothing of the final model."""
        stale = self._evaluators.behind() if self._is_done and self._verdict == "succeeded" else []
        reporters = [member for member in (*reversed(self._context.members), self._chief) if member not in stale]
        return {name: value for member in reporters for name, value in member.progress.metrics.items()}

    def _receive(self, member: Member, report: protocol.Report) -> None:
        gang = self._gang_of(member)
        member.heard_at = self._context.now
        if isinstance(report, protocol.Hello):
            member.host = member.last_host = report.host
            member.is_granted = True
            self._context.silent_nodes -= {member.node}
            if gang.phase is Phase.ALLOCATING:
                member.state = "starting"
        elif report.start != gang.start:
            return
        elif isinstance(report, protocol.Uploaded):
            self._shards.note_chief_is_alone()
            self._commit(report)
        elif isinstance(report, protocol.Writing | protocol.PartSaved | protocol.PartStored):
            self._shards.receive(member, report)
        elif isinstance(report, protocol.Damaged):
            self._skip_damaged_checkpoint(gang, report.cause)
        else:
            gang.receive(member, report)
            self._evaluators.note_progress(member)

    def _commit(self, upload: protocol.Uploaded) -> None:
        if self._scaler:
            self._scaler.cost.note_checkpoint(self._context.now)
        if self._resume_point.is_progress(upload.step):
            self._main.made_progress = True
            self._node_suspicion.note_checkpoint()
            for gang in self._gangs:
                gang.budget.renew(is_proven=self._resume_point.is_furthest(upload.step))
        self._record(events.Commit(self._resume_point.manifest(upload), self._evaluators.slowest()))

    def _skip_damaged_checkpoint(self, gang: Gang, cause: str) -> None:
        if gang.phase is Phase.RUNNING:  # that of a task that starts late, which may have been pruned meanwhile
            gang.note(
                Incident(Failure(None, "storage", f"A task that starts late cannot restore a checkpoint: {cause}"))
            )
        if gang.phase is not Phase.PREPARING or gang.incidents or not gang.checkpoint:
            return
        is_kept = gang.checkpoint in self._resume_point.checkpoints  # else it was pruned while an evaluator fetched it
        if is_kept and self._chief.is_busy:  # and may share its files with the next
            gang.note(Incident(Failure(gang.name, "storage", f"{gang.name} cannot restore {gang.checkpoint}: {cause}")))
            return
        gang.reset()
        if is_kept:
            self._context.say(f"{str(gang.checkpoint).capitalize()} is damaged, so it is dropped: {cause}")
            self._resume_point.checkpoints = [
                each for each in self._resume_point.checkpoints if each != gang.checkpoint
            ]
            self._record(events.Discard(gang.checkpoint))

    def _record(self, command: events.Commit | events.Discard) -> None:
        self._unrecorded += 1
        self._context.commands.append(command)

    def _check_clocks(self) -> None:
        context, limit = self._context, self._context.policy.timeout_seconds
        for gang in self._gangs:
            gang.check_clocks()
        if self._scaler:
            self._scaler.check_clocks()
        if self._verdict is None:
            self._awaited = self._main.allocator.awaited()
        if limit and context.now - self._began_at > limit:
            waiting = f" while it waited for {self._awaited}" if self._awaited else ""
            failure = Failure(None, "timeout", f"The job ran past its timeout of {limit:g} s{waiting}.")
            self._stop("failed", failure, context.policy.grace_seconds)
        if context.now > self._evaluators.due_at:
            for gang in self._gangs:
                if gang.phase not in (Phase.DRAINING, Phase.DONE):
                    context.say(
                        f"{gang.name} is stopped, because it ran longer than evaluator_timeout after the training"
                    )
                    gang.retire(_LEFTOVER_GRACE_SECONDS)

    def _advance(self, gang: Gang) -> None:
        if gang.must_drain:
            gang.drain(_RESTART_GRACE_SECONDS)
        elif gang.has_succeeded:
            self._succeed(gang)
        # A busy chief may commit without a pause, so an evaluator does not wait for that.
        is_recorded = not self._unrecorded or (gang is not self._main and self._chief.is_busy)
        if gang.is_drained and is_recorded:
            if gang.is_retiring:
                gang.close()
                if gang is not self._main:
                    self._context.release(gang.members[0])
            elif not gang.pending_losses:
                self._restart_or_give_up(gang)
        gang.admit(self._resume_point.choice)
        is_allocating = gang.phase is Phase.ALLOCATING
        scaler = self._scaler if is_allocating and gang is self._main else None
        if scaler:
            scaler.release_noticed()
        if is_allocating or (gang.pending_losses and not gang.is_retiring):  # a container takes seconds
            gang.allocator.ask()
        if scaler and not scaler.arrange():
            return
        if is_allocating and gang.allocator.arrivals() and self._context.now >= gang.not_before and is_recorded:
            gang.prepare(self._resume_point.choice)

    def _launch_prepared_gangs(self) -> None:
        prepared = [gang for gang in self._gangs if gang.is_prepared]
        if not prepared or not self._main.has_addresses:
            return
        # CLUSTER_SPEC names every task, so the first start waits a while for an evaluator. No later one does.
        awaited = (
            gang for gang in self._gangs[1:] if gang.is_on_first_try and (gang.allocator.members or gang.entering)
        )
        if self._context.policy.gang and any(not gang.members[0].address for gang in awaited):
            return
        if self._context.plan.fences_ports:
            self._context.update_fences()
        addresses = defaultdict(list)
        for member in self._context.members:
            if member.address:
                addresses[member.task.role].append(member.address)
        for gang in prepared:
            if gang.is_launched:
                self._context.say(f"Starting {_listed([member.task for member in gang.entering])}")
            elif gang is self._main:
                if self._scaler:
                    self._scaler.note_launch(self._context.now - self._began_at)
                self._resumed_from, size = gang.checkpoint, len(gang.entering)
                verb, origin = ("Resuming", gang.checkpoint) if gang.checkpoint else ("Starting", "the beginning")
                self._context.say(f"{verb} {size} task{'s' * (size > 1)} from {origin}", "start", str(origin))
            is_trusted = self._resume_point.suspicion.failed_starts < _FAILED_STARTS_BEFORE_COLD
            gang.launch(dict(addresses), self._may_be_warm and is_trusted)
            if gang is not self._main:
                self._evaluators.offer([gang])

    def _succeed(self, gang: Gang) -> None:
        gang.retire(_LEFTOVER_GRACE_SECONDS)
        if gang is self._main:
            self._verdict = "succeeded"
            if failed := [incident.failure.task for incident in gang.ignored]:
                self._context.say(f"Warning: the job counts as a success, although {_listed(failed)} failed")
            self._evaluators.note_end_of_training()
            for other in self._gangs:
                if not other.members[0].tracked:
                    other.retire(_LEFTOVER_GRACE_SECONDS)

    def _stop(self, verdict: RunState, failure: Failure, grace_seconds: float) -> None:
        if self._verdict is None:
            self._verdict, self._failure = verdict, failure
            self._context.say("Stopping: " + failure.message.partition("\n")[0], "stop")
        for gang in self._gangs:
            gang.retire(grace_seconds)

    def _restart_or_give_up(self, gang: Gang) -> None:
        context = self._context
        if gang.is_resizing and all(incident.is_secondary for incident in gang.incidents):
            gang.reset()  # a task may notice that its peer has stopped before it is told to stop itself
            return
        if not gang.incidents:
            context.say("Starting again in a new interpreter, because a warm start would have differed from the first")
            gang.reset()
            return
        cause, gang.is_on_first_try = first_cause(gang.incidents), False
        if not gang.is_launched and all(incident.failure.kind == "preempted" for incident in gang.incidents):
            context.say(f"{cause.summary} Its script had not started, so this is no restart. Asking for another")
            gang.reset()
            return
        is_own_failure = gang is self._main and not cause.is_clusters_fault
        is_failed_start = is_own_failure and gang.is_launched and not cause.is_permanent
        news = self._resume_point.note_failed_start(gang.made_progress) if is_failed_start else None
        if refusal := gang.budget.refusal(cause):
            self._give_up(gang, with_remark(cause, refusal))
            return
        pause = gang.budget.consume(cause)
        if self._scaler and gang is self._main and cause.is_clusters_fault:
            self._scaler.cost.note_loss(context.now)
        self._may_be_warm &= cause.failure.kind != "out_of_memory"
        if cause.failure.kind == "never_allocated" or (cause.failure.kind == "node_lost" and not gang.is_launched):
            context.say(f"{cause.summary} Trying again")
        else:
            gang.restarts += 1
            whose = "" if gang is self._main else f" of {gang.name} alone"
            context.say(f"Restart {gang.restarts}{whose}: {cause.summary}", "restart")
        if news:
            context.say(news)
        if is_own_failure:
            self._replace_suspect_container(cause)
        gang.reset(pause)

    def _replace_suspect_container(self, cause: Incident) -> None:
        failed = next((m for m in self._main.members if str(m.task) == cause.failure.task), None)
        container = failed.container if failed and not cause.took_container else None
        if (why := self._node_suspicion.why_replace(container, cause)) and failed:
            self._context.say(f"Replacing the container of {failed.task}: {why}")
            self._context.release(failed)

    def _give_up(self, gang: Gang, cause: Incident) -> None:
        if gang is self._main:
            self._verdict, self._failure = "failed", cause.failure
            # A quota may have been raised by the time of the next try.
            self._is_hopeless = cause.is_permanent and cause.failure.kind != "storage"
        else:
            self._context.say(f"Continuing without {gang.name}: {cause.summary}")
        for each in self._gangs if gang is self._main else [gang]:
            each.retire(_LEFTOVER_GRACE_SECONDS)
        self._advance(gang)


def _listed(tasks: Sequence[object]) -> str:
    return ", ".join(map(str, tasks[:10])) + (f" and {len(tasks) - 10:,} more" if len(tasks) > 10 else "")
