"""Waits for a gang's containers, but not for ever: two half-started jobs could each hold what the other needs."""

from collections import Counter
from random import Random

from airflow_tony._core.run_store.records import Failure
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext
from airflow_tony.runtime.coordinator.policy.failures import Incident

_FIRST_REMINDER_SECONDS = 20.0
_REMINDER_SECONDS = 60.0
_LAUNCH_SECONDS = 600.0  # for a granted container, whose node may have gigabytes to fetch
_RELEASE_SECONDS = 6.0  # for YARN to hear of a release, and give the room to another
_MOST_DOUBLINGS = 3
_HEARTBEAT_TIMEOUTS_TO_START = 4


class Allocator:
    def __init__(self, context: PolicyContext, rng: Random) -> None:
        self._context = context
        self.members: list[Member] = []  # those that should have a container by now
        self._rng = rng
        self._rounds = 0
        self._ask_at = context.now
        self._since = self._remind_at = self._timeout = 0.0

    @property
    def is_pausing(self) -> bool:
        """It has given its containers back."""
        return self._context.now < self._ask_at

    def ask(self) -> None:
        context = self._context
        if not self.is_pausing and (lacking := [member for member in self.members if not member.container]):
            for member in lacking:
                context.allocate(member)
            # At random, so that two jobs which began together do not give up together.
            stretch = 2 ** min(self._rounds, _MOST_DOUBLINGS) * self._rng.uniform(1, 1.5)
            self._since, self._timeout = context.now, context.policy.allocation_seconds * stretch
            self._remind_at = context.now + min(_FIRST_REMINDER_SECONDS, self._timeout / 2)

    def arrivals(self) -> list[Member]:
        """Those that may start: all or none, where they are a gang."""
        here = [member for member in self.members if member.host]
        return here if len(here) == len(self.members) or not self._context.policy.gang else []

    def awaited(self) -> str | None:
        """The containers that the cluster has yet to grant, in words."""
        unplaced = [member for member in self.members if member.state == "pending" and not member.is_granted]
        return self._wanted(unplaced, unplaced) if unplaced else None

    def note_grant(self) -> None:
        self._since = self._context.now

    def note_whole(self) -> None:
        self._rounds = 0

    def check(self) -> Incident | None:
        """Gives the containers back if the wait is over."""
        context = self._context
        self._leave_silent_nodes()
        missing = [member for member in self.members if member.container and not member.host]
        if not missing:
            return None
        unplaced = [member for member in missing if not member.is_granted]
        launch_seconds = context.policy.launch_seconds or max(self._timeout, _LAUNCH_SECONDS)
        if context.now - self._since <= (self._timeout if unplaced else launch_seconds):
            if context.now >= self._remind_at:
                self._remind_at = context.now + _REMINDER_SECONDS
                context.say(f"Waiting for {self._wanted(unplaced, missing)}")
            return None
        message = f"Waited {context.now - self._since:.0f} s for {self._wanted(unplaced, missing)}."
        self._rounds += 1
        self._since, self._timeout = context.now, self._timeout * (2 if self._rounds <= _MOST_DOUBLINGS else 1)
        if held := [member for member in self.members if member.is_granted]:  # else keep the place in the queue
            message += f" Gave back the {len(held)} that it held, so that other jobs can use them."
            for member in self.members:
                context.release(member)
                member.state = "pending"
            self._ask_at = (
                context.now + _RELEASE_SECONDS + self._rng.uniform(0, min(context.policy.allocation_seconds, 30))
            )
        return Incident(Failure(str((unplaced or missing)[0].task), "never_allocated", message))

    def _leave_silent_nodes(self) -> None:
        """YARN still places containers on a node that has just died. One that lives has our files, and starts soon."""
        context = self._context
        if context.now - self._since > context.policy.heartbeat_seconds * _HEARTBEAT_TIMEOUTS_TO_START:
            stuck = [member for member in self.members if not member.host and member.node in context.silent_nodes]
            context.silent_nodes -= {member.node for member in stuck}  # once, in case it is only slow
            for member in stuck:
                context.say(
                    f"The new container of {member.task} is on the node that stopped answering. Asking for another"
                )
                context.release(member)

    def _wanted(self, unplaced: list[Member], missing: list[Member]) -> str:
        if not unplaced:
            return f"the granted containers of {', '.join(str(member.task) for member in missing[:10])} to start"
        plan = self._context.plan
        sizes = []
        for name, count in Counter(member.task.role for member in unplaced).items():
            role = plan.roles[name]
            extras = f", {role.gpus} GPU" * bool(role.gpus) + f", label {role.node_label}" * bool(role.node_label)
            vcores = f"{role.vcores} vcore{'s' * (role.vcores > 1)}"
            sizes.append(f"{count} for {name} ({role.memory_mib:,} MiB, {vcores}{extras})")
        queue = plan.queue or "default"
        return f"{len(unplaced)} of {len(self.members)} containers from queue {queue}: {'; '.join(sizes)}"
