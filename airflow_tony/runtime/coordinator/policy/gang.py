"""Tasks that start and restart together. An evaluator is a gang of one.

allocating -> preparing -> running -> draining -> done
    ^_____________________________________|

A task that depends on others, or any task where `gang` is false, may join a start that is running already.
"""

from enum import Enum, auto
from random import Random
from typing import NamedTuple

from airflow_tony._core.run_store.records import Checkpoint, RestartsUsed
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import deadlines, events, failures
from airflow_tony.runtime.coordinator.policy.allocation import Allocator
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext
from airflow_tony.runtime.coordinator.policy.distribution import Distribution
from airflow_tony.runtime.coordinator.policy.failures import Incident
from airflow_tony.runtime.coordinator.policy.restart_budget import RestartBudget

_CAUSE_WAIT_SECONDS = 3.0  # how long a secondary error waits for news of its cause
_LOSS_REPORT_SECONDS = 12.0  # how long the cluster may take to say why a container ended
_UNKILLABLE_SECONDS = 60.0  # past the grace
_QUIET_SECONDS = 600.0
_IGNORED_GRACE_SECONDS = 2.0


class Phase(Enum):
    ALLOCATING = auto()
    PREPARING = auto()
    RUNNING = auto()
    DRAINING = auto()
    DONE = auto()


class _PendingLoss(NamedTuple):
    member: Member
    host: str | None
    deadline: float
    place: int  # among the incidents, by when it happened


class Gang:
    def __init__(
        self, context: PolicyContext, members: list[Member], name: str, restarts_used: RestartsUsed, rng: Random
    ) -> None:
        self._context = context
        self.name = name
        self.budget = RestartBudget(context.policy, restarts_used)
        self.allocator = Allocator(context, rng)
        has_stages = any(role.depends_on for role in context.plan.roles.values())
        self._has_late_starters = has_stages or not context.policy.gang
        self.entering: list[Member] = []  # from Prepare to Launch
        self.ignored: list[Incident] = []  # the failures that this start has ignored
        self._distribution: Distribution | None = None
        self.phase = Phase.ALLOCATING
        self.start = self.restarts = 0
        self.checkpoint: Checkpoint | None = None  # that this start begins from
        self.is_launched = self.made_progress = False  # in this start
        self.is_on_first_try = True
        self.is_retiring = False  # no start follows this one
        self.is_resizing = False  # this start ends on purpose
        self.not_before = context.now
        self.incidents: list[Incident] = []
        self.pending_losses: dict[str, _PendingLoss] = {}  # by container
        self._must_start_cold = self._has_warned_of_quiet = False
        self._incident_at = self._progress_at = self._active_at = self._stop_by = context.now
        self.set_members(members)

    def set_members(self, members: list[Member]) -> None:
        """Only between two starts."""
        self.members = members
        self._first = self.allocator.members = [member for member in members if not member.role.depends_on]

    @property
    def runs_without_failure(self) -> bool:
        return self.phase is Phase.RUNNING and not (self.incidents or self.pending_losses)

    @property
    def has_addresses(self) -> bool:
        return not self._context.policy.gang or all(member.address for member in self._first)

    @property
    def is_prepared(self) -> bool:
        is_healthy = self.phase in (Phase.PREPARING, Phase.RUNNING) and not (self.incidents or self.pending_losses)
        return is_healthy and bool(self.entering) and all(member.is_prepared for member in self.entering)

    @property
    def has_succeeded(self) -> bool:
        return self.runs_without_failure and all(member.is_done for member in self._counted())

    @property
    def must_drain(self) -> bool:
        if self.phase in (Phase.DRAINING, Phase.DONE):
            return False
        if self.pending_losses or self._must_start_cold:
            return True
        if not self.incidents:
            return False
        may_learn_more = any(member.state == "running" for member in self.members)
        is_overdue = self._context.now - self._incident_at >= _CAUSE_WAIT_SECONDS
        return is_overdue or not may_learn_more or not failures.first_cause(self.incidents).is_secondary

    @property
    def is_drained(self) -> bool:
        return self.phase is Phase.DRAINING and not any(member.is_busy for member in self.members)

    def prepare(self, checkpoint: Checkpoint | None) -> None:
        self.phase, self.start, self.checkpoint = Phase.PREPARING, next(self._context.starts), checkpoint
        self._send_prepare(checkpoint)

    def admit(self, checkpoint: Checkpoint | None) -> None:
        """Asks for those whose turn has come, and lets them into a running start."""
        if not self._has_late_starters or self.phase not in (Phase.ALLOCATING, Phase.RUNNING):
            return
        context, waiting = self._context, [m for m in self.members if m.began_at is None and m not in self.entering]
        due = {name for name, role in context.plan.roles.items() if context.end_of(role.depends_on) is not None}
        self.allocator.members = [member for member in waiting if member.task.role in due]
        if self.runs_without_failure:
            for member in self.members if waiting else []:  # they may need its room
                if member.ended_at is not None and not member.is_busy:
                    context.release(member)
            self.allocator.ask()
            if not self.entering:
                self._send_prepare(checkpoint)

    def _send_prepare(self, checkpoint: Checkpoint | None) -> None:
        self.entering = self.allocator.arrivals()
        if self.entering:
            self.allocator.note_whole()
        origin = self._context.plan.origin
        # A task that starts late finds the others running, and their files changed.
        are_together = self.phase is Phase.PREPARING and len(self.entering) > 1
        is_shared = are_together and (checkpoint or (origin and origin.checkpoint))
        self._distribution = Distribution(self._context, self.start, self.entering) if is_shared else None
        for member in self.entering:
            member.is_prepared, member.state, member.progress = False, "starting", protocol.Heartbeat(self.start)
            placement = self._context.placement(member)
            sharing = self._distribution.role_of(member) if self._distribution else protocol.Sharing()
            self._context.send(member, protocol.Prepare(self.start, checkpoint, placement=placement, sharing=sharing))

    def launch(self, addresses: dict[str, list[str]], may_be_warm: bool) -> None:
        self._context.last_launched_start = max(self.start, self._context.last_launched_start)
        self.phase, self.is_launched = Phase.RUNNING, True
        self._progress_at = self._active_at = self._context.now
        entering, self.entering = self.entering, []
        order = protocol.Launch(self.start, self.restarts, addresses, may_be_warm)
        for member in entering:
            member.is_busy, member.state, member.began_at = True, "running", self._context.now
            self._context.send(member, order)

    def drain(self, grace_seconds: float) -> None:
        if self.phase not in (Phase.DRAINING, Phase.DONE):
            self.phase, self._stop_by = Phase.DRAINING, self._context.now + grace_seconds + _UNKILLABLE_SECONDS
            self.entering, self.allocator.members = [], self._first
            is_stalled = any(incident.failure.kind == "stalled" for incident in self.incidents)
            for member in self.members:
                if member.is_busy:
                    self._context.send(member, protocol.Stop(self.start, grace_seconds, shows_stacks=is_stalled))

    def drain_for_resize(self, grace_seconds: float) -> None:
        self.is_resizing = True
        self.drain(grace_seconds)

    def retire(self, grace_seconds: float) -> None:
        self.is_retiring = True
        self.drain(grace_seconds)

    def reset(self, pause_seconds: float = 0.0) -> None:
        self.phase, self.not_before, self.incidents = Phase.ALLOCATING, self._context.now + pause_seconds, []
        self.is_launched = self.made_progress = self.is_resizing = self._must_start_cold = False
        self.entering, self.ignored, self.allocator.members = [], [], self._first
        for member in self.members:
            member.is_ignored, member.began_at, member.ended_at = False, None, None
            if member.role.depends_on and self._first:
                self._context.release(member)
                member.address = None
            member.state = "starting" if member.host else "pending"

    def close(self) -> None:
        self.phase = Phase.DONE
        for container in self.pending_losses:
            self._context.commands.append(events.Release(container))
        self.pending_losses = {}
        for member in self.members:
            if member.state in ("pending", "starting", "running"):
                member.state = "stopped"

    def receive(self, member: Member, report: protocol.Report) -> None:
        match report:
            case protocol.Exited() | protocol.Failed() | protocol.WarmStartAborted() if member.is_ignored:
                member.state = "stopped" if member.state == "running" else member.state
            case protocol.Listening(port=port) if self._distribution and self.phase is Phase.PREPARING:
                self._distribution.note_listening(member, port)
            case protocol.Prepared(port=port, sources=sources):
                member.is_prepared, member.address, member.sources = True, f"{member.host}:{port}", sources
            case protocol.Heartbeat():
                self._receive_progress(member, report)
            case protocol.Usage() if report.has_worked or report.gpu_percent:
                self._active_at = self._context.now
            case protocol.Exited(status=status, was_stopped=was_stopped):
                member.state = "stopped" if was_stopped else "failed" if status else "succeeded"
                if member.state == "failed" or (self.incidents and report.last_output):  # it was slow to die
                    fatal = self._context.policy.fatal_exit_codes
                    self._note_failure(member, failures.exit_incident(member.task, member.host, report, fatal))
            case protocol.Failed(failure=failure) if failure.kind == "container_lost":
                self.lose(member, Incident(failure, took_container=True))
            case protocol.Failed(failure=failure, is_permanent=is_permanent):
                member.state = "failed"
                self._note_failure(member, Incident(failure, is_permanent=is_permanent))
            case protocol.WarmStartAborted():
                member.state, self._must_start_cold = "stopped", True
            case protocol.CleanedUp():
                member.is_busy = False
                if member.state == "succeeded":
                    member.ended_at = self._context.now

    def note(self, incident: Incident) -> None:
        if not self.incidents:
            self._incident_at = self._context.now
            self.incidents += self.ignored if incident.is_secondary else []  # of a failure that was ignored
        self.incidents.append(incident)

    def _note_failure(self, member: Member, incident: Incident) -> None:
        if not self._may_fail(member):
            self.note(incident)
            return
        self._ignore(member)
        self.ignored.append(incident)
        if all(each.is_ignored for each in self._counted()):
            self.note(failures.first_cause(self.ignored))
        else:
            self._context.say(f"Warning: {incident.summary} The job continues, because the role has on_failure: ignore")

    def _may_fail(self, member: Member) -> bool:
        is_chief = member.task == self._context.plan.chief
        return member.role.ignores_failure and not is_chief and member.is_busy and self.runs_without_failure

    def _ignore(self, member: Member) -> None:
        member.is_ignored, member.ended_at = True, self._context.now
        if member.state != "lost":
            self._context.send(member, protocol.Stop(self.start, _IGNORED_GRACE_SECONDS))

    def _counted(self) -> list[Member]:
        return [member for member in self.members if member.tracked] or self.members

    def lose(self, member: Member, incident: Incident) -> None:
        if self._is_needed(member):
            member.state = "lost"
            self._note_failure(member, incident)
        self._context.release(member)

    def note_disconnect(self, member: Member) -> None:
        """Its executor is gone. The others stop at once, and the failure is recorded when the cluster has said why."""
        self._context.suspect_node_of(member)
        if self._may_fail(member):
            self.lose(member, failures.silence_incident(member.task, member.host, "lost its executor"))
        elif self._is_needed(member):
            loss = _PendingLoss(member, member.host, self._context.now + _LOSS_REPORT_SECONDS, len(self.incidents))
            member.state, self.pending_losses[self._context.detach(member)] = "lost", loss
        else:
            self._context.release(member)

    def resolve_loss(self, container: str, cause: str | None) -> None:
        member, host, _, place = self.pending_losses.pop(container)
        self._context.commands.append(events.Release(container))
        if cause is None:
            self.note(failures.silence_incident(member.task, host, "lost its executor"))
        else:
            self.note(failures.loss_incident(member.task, host, cause))
        self.incidents.insert(place, self.incidents.pop())  # its replacement may have failed meanwhile

    def check_clocks(self) -> None:
        now, policy = self._context.now, self._context.policy
        for member in self.members:
            if member.host and now - member.heard_at > policy.heartbeat_seconds:
                how = f"sent no heartbeat for {policy.heartbeat_seconds:g} s"
                self._context.suspect_node_of(member)
                self.lose(member, failures.silence_incident(member.task, member.host, how))
            elif self.phase is Phase.DRAINING and member.state == "running" and now > self._stop_by:
                self.lose(member, failures.loss_incident(member.task, member.host, "its process could not be killed."))
        for container in [container for container, loss in self.pending_losses.items() if now > loss.deadline]:
            self.resolve_loss(container, None)
        if self.phase is Phase.ALLOCATING and (incident := self.allocator.check()):
            self.note(incident)
        if self.runs_without_failure:
            self._check_deadlines()
            if policy.gang and self._has_late_starters and (incident := self.allocator.check()):
                self._context.say(f"{incident.failure.message} Trying again")  # a restart would repeat earlier stages
        if self.phase is Phase.RUNNING and any(m.tracked and m.state == "running" for m in self.members):
            self._check_progress(now - self._progress_at)
            self._check_activity()

    def _check_deadlines(self) -> None:
        for member, incident in deadlines.timed_out(self._context, self.members):
            self._note_failure(member, incident)
        for late, incident, fails in deadlines.cut_off(self._context):
            if late[0] not in self.members:
                continue
            if fails:
                self.note(incident)
            else:
                self._context.say(
                    f"{incident.failure.message} The tasks of its role are stopped, and the job continues"
                )
                for member in late:
                    self._ignore(member)

    def _check_progress(self, quiet_seconds: float) -> None:
        limit = self._context.policy.stall_seconds
        if limit and quiet_seconds > limit:
            self.note(failures.stall_incident(self.name, limit, self._reports_steps()))
        elif not limit and quiet_seconds > _QUIET_SECONDS and not self._has_warned_of_quiet:
            self._has_warned_of_quiet = True
            advice = "To restart it whenever that lasts, even while it keeps its cores busy, set stall_timeout"
            self._context.say(f"{self.name} has shown no progress for 10 minutes. {advice}")

    def _check_activity(self) -> None:
        """Not for an evaluator or a sidecar, which may wait for as long as the others train."""
        now, policy = self._context.now, self._context.policy
        if policy.stall_seconds or self.members[0].role.runs_alone:
            return
        is_uploading = any(member.is_busy and member.state == "succeeded" for member in self.members)
        if is_uploading or self.entering or any(member.state == "pending" for member in self.allocator.members):
            self._active_at = now  # the others may be waiting for that task
        elif now - self._active_at > policy.idle_seconds:
            self.note(failures.idle_incident(policy.idle_seconds))

    def _receive_progress(self, member: Member, report: protocol.Heartbeat) -> None:
        before, member.progress = member.progress, report
        member.tracked &= not report.is_serving
        has_moved = (report.step, report.pulses) != (before.step, before.pulses)
        if has_moved or (member.tracked and report.activity != before.activity):
            self._active_at = self._context.now
        if not member.tracked:  # the output of a ps must not hide a hang
            return
        if report.step != before.step:
            self._progress_at = self._context.now
            # The first report may only repeat the step that was restored.
            origin = self.checkpoint.step if self.checkpoint and self.checkpoint.step is not None else before.step
            self.made_progress |= origin is not None and report.step is not None and report.step > origin
        elif report.pulses != before.pulses or (report.activity != before.activity and not self._reports_steps()):
            self._progress_at = self._context.now

    def _reports_steps(self) -> bool:
        return any(member.tracked and member.progress.step is not None for member in self.members)

    def _is_needed(self, member: Member) -> bool:
        return self.phase is not Phase.DONE and not member.is_done
