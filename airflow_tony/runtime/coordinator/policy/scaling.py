"""Decides how many tasks an elastic role runs, and holds its spare containers: those that are no part of the gang."""

import math

from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import GangSize
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext
from airflow_tony.runtime.coordinator.policy.gang import Gang, Phase
from airflow_tony.runtime.coordinator.policy.resize_cost import ResizeCost
from airflow_tony.runtime.coordinator.policy.warm_ups import WarmUps

_QUIET_SECONDS = 2.0  # without a new container, after which no more are expected
_GATHERING_SECONDS = 15.0  # the longest wait for more containers, once there are enough to go ahead
_ROOM_SECONDS = 5.0  # for which another role's task waits, before the spare containers make room for it
_LAUNCH_SECONDS = 600.0
_LONGEST_BACKOFF_SECONDS = 60.0
_NOTICE_SECONDS = 30.0  # YARN gives notice once, and does not say when it has changed its mind
_MOST_SIZES = 200
_SAVE_SECONDS = 120.0  # more than the usual grace, since a save that is cut short would lose steps for nothing


class Scaler:
    """The gang's tasks of the role are always numbered from 0 without a gap, so a container may change its task."""

    def __init__(self, context: PolicyContext, gang: Gang, role: str, sizes: list[GangSize]) -> None:
        self.sizes = sizes
        self._context, self._gang, self._role = context, gang, role
        self._plan = plan = context.plan.roles[role]
        self._least = len(context.by_role[role])
        self._spares = [Member(Task(role, n), plan, plan.tracked) for n in range(self._least, plan.instances)]
        self.cost = ResizeCost(context.now)
        self._warm_ups = WarmUps(context)
        self._noticed: dict[str, float] = {}  # by container: when the cluster said that it wants it back
        self._failed_spares = 0  # in a row
        self._ask_at = self._news_at = context.now
        self._ready_since = self._short_since = math.inf

    @property
    def size(self) -> int:
        return len(self._context.by_role[self._role])

    def take(self, event: events.ContainerEvent) -> bool:
        """Returns whether the event needs no further handling."""
        now, member = self._context.now, self._context.by_container.get(event.container)
        if isinstance(event, events.PreemptionNotice):
            if member and member.task.role == self._role:
                self._noticed[event.container] = now
            return True
        if isinstance(event, events.Received) and isinstance(event.report, protocol.WarmedUp):
            self._warm_ups.note_end(event.container)
            return True
        is_hello = isinstance(event, events.Received) and isinstance(event.report, protocol.Hello)
        if is_hello or isinstance(event, events.Granted):
            self._news_at = now
        if not member or member not in self._spares:
            return False
        member.heard_at = now
        match event:
            case events.Granted(node=node):
                member.is_granted, member.node = True, node
            case events.Received(report=protocol.Hello(host=host)):
                member.is_granted, member.host, member.last_host = True, host, host
            case events.Disconnected() | events.ContainerEnded():
                self._drop(member)
        return True

    def note_launch(self, seconds_used: float) -> None:
        if not self.sizes or self.sizes[-1].instances != self.size:
            if self.sizes and self.size < self.sizes[-1].instances:
                self._context.say(f"Shrinking {self._role} from {self.sizes[-1].instances} to {self.size} instances")
            step = self._gang.checkpoint.step if self._gang.checkpoint else 0
            self.sizes = [*self.sizes[1 - _MOST_SIZES :], GangSize(self.size, step, round(seconds_used, 1))]
        self._ready_since = math.inf
        self.cost.note_launch(self._context.now)

    def check_clocks(self) -> None:
        context = self._context
        for spare in self._spares:
            limit = context.policy.heartbeat_seconds if spare.host else context.policy.launch_seconds or _LAUNCH_SECONDS
            if spare.is_granted and context.now - spare.heard_at > limit:
                self._drop(spare)
        if self._gang.runs_without_failure:
            self.cost.note_progress(context.chief.progress, context.now)

    def arrange(self) -> bool:
        """Before a start, makes the gang as large as its containers allow. Returns whether the start may go ahead."""
        context, gang = self._context, self._gang
        pool = [*context.by_role[self._role], *self._spares]
        ready = set(filter(self._warm_ups.is_ready, pool))
        pool.sort(key=lambda member: (member not in ready, not member.host, not member.is_granted, member.task.number))
        for number, member in enumerate(pool):
            member.task = Task(self._role, number)
            member.state = "starting" if member.host else "pending"
        size = max(self._least, len(ready))
        context.by_role[self._role], self._spares = pool[:size], pool[size:]
        for member in pool[:size]:
            self._warm_ups.note_end(member.container)  # it is needed as it is
        for spare in self._spares:
            spare.address = None
        context.members[:] = [member for members in context.by_role.values() for member in members]
        gang.set_members([member for member in context.members if not member.role.runs_alone])
        # Only the first start waits for more: every later one interrupts a training that could go on.
        return bool(context.last_launched_start) or self._has_gathered(bool(gang.allocator.arrivals()))

    def release_noticed(self) -> None:
        """Those that run no script just now."""
        context = self._context
        for container, noticed_at in list(self._noticed.items()):
            member = context.by_container.get(container)
            if not member or context.now - noticed_at > _NOTICE_SECONDS:
                del self._noticed[container]
            elif member in self._spares or self._gang.phase is Phase.ALLOCATING:
                context.release(member)
                member.state = "pending"
                self.cost.note_loss(context.now)

    def advance(self) -> None:
        self._keep_spares()
        gang = self._gang
        if not gang.runs_without_failure or any(member.state != "running" for member in gang.members):
            return
        saves = self.cost.saves_when_stopped
        if saves and (noticed := [member for member in gang.members if member.container in self._noticed]):
            tasks = ", ".join(str(member.task) for member in noticed)
            self._resize(f"The cluster is about to preempt {tasks}. Saving a checkpoint before that")
            return
        self._warm_ups.begin(self._spares, self._plan.instances)
        size = self.size + sum(map(self._warm_ups.is_ready, self._spares))
        if self._has_gathered(size > self.size) and self.cost.does_growth_pay(self.size, size, self._context.now):
            self.cost.note_growth(self._context.now)
            self._resize(f"Growing {self._role} from {self.size} to {size} instances")

    def _resize(self, why: str) -> None:
        self._context.say(why)
        grace = max(self._context.policy.grace_seconds, _SAVE_SECONDS) if self.cost.saves_when_stopped else 0.0
        self._gang.drain_for_resize(grace)

    def _has_gathered(self, is_ready: bool) -> bool:
        """Containers come one by one, and one start should take them all."""
        now = self._context.now
        self._ready_since = min(now, self._ready_since) if is_ready else math.inf
        awaited = [spare for spare in self._spares if spare.container and not self._warm_ups.is_ready(spare)]
        is_quiet = now - self._news_at > _QUIET_SECONDS and not any(spare.is_granted for spare in awaited)
        return is_ready and (not awaited or is_quiet or now - self._ready_since > _GATHERING_SECONDS)

    def _keep_spares(self) -> None:
        """They must never hold the room that a needed task waits for, nor sit idle until the job ends."""
        context, gang = self._context, self._gang
        is_short = any(not member.is_granted and member.task.role != self._role for member in gang.members)
        self._short_since = min(context.now, self._short_since) if is_short else math.inf
        needs_room = context.now - self._short_since > _ROOM_SECONDS
        is_late = self.cost.is_too_late(self.size, self._plan.instances)
        if needs_room or is_late or gang.is_retiring or gang.allocator.is_pausing:
            is_between_starts = needs_room and gang.phase is Phase.ALLOCATING
            surplus = context.by_role[self._role][self._least :] if is_between_starts else []
            for member in (*surplus, *self._spares):
                context.release(member)
            if is_late:
                self._ask_at = context.now + _LONGEST_BACKOFF_SECONDS
        elif not is_short and context.now >= self._ask_at:
            for spare in (spare for spare in self._spares if not spare.container):
                context.allocate(spare)
                self._news_at = context.now

    def _drop(self, spare: Member) -> None:
        """A container that cannot start must not be asked for again without a pause."""
        self._failed_spares = 0 if spare.host else self._failed_spares + 1
        self._ask_at = self._context.now + min(2.0 ** min(self._failed_spares, 10), _LONGEST_BACKOFF_SECONDS)
        self._context.release(spare)
