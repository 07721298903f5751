"""What the parts of the policy share: the time, the members, and the commands that the current event leads to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from airflow_tony._core.run_store.plan import Plan, RolePlan, Task
from airflow_tony._core.run_store.records import EventKind, TaskState
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events


@dataclass(eq=False)
class Member:
    task: Task
    role: RolePlan
    tracked: bool
    container: str | None = None
    is_granted: bool = False
    node: str | None = None  # the cluster's name for where its container is
    host: str | None = None  # set while its executor is connected
    last_host: str | None = None
    heard_at: float = 0.0
    address: str | None = None  # from its latest Prepared
    sources: list[str] = field(default_factory=list)  # likewise
    allowed: protocol.Allow | None = None  # the last that its executor was sent
    is_prepared: bool = False
    is_busy: bool = False  # from Launch to CleanedUp
    state: TaskState = "pending"
    is_ignored: bool = False  # this start goes on without it
    began_at: float | None = None  # these two are of this start
    ended_at: float | None = None
    evaluated: int = 0
    progress: protocol.Heartbeat = field(default_factory=lambda: protocol.Heartbeat(0))

    @property
    def is_done(self) -> bool:
        """It has succeeded, and all that it made is uploaded, or this start goes on without it."""
        return self.is_ignored or (self.state == "succeeded" and not self.is_busy)


class PolicyContext:
    def __init__(self, plan: Plan, now: float, starts: Iterator[int]) -> None:
        self.plan = plan
        self.policy = plan.policy
        self.now = now
        self.members = [  # an elastic role's change between starts
            Member(Task(name, number), role, role.tracked)
            for name, role in plan.roles.items()
            for number in range(role.min_instances or role.instances)
        ]
        self.by_role = {name: [each for each in self.members if each.task.role == name] for name in plan.roles}
        self.by_container: dict[str, Member] = {}
        self.silent_nodes: set[str] = set()  # an executor vanished there, and none has connected since
        self.commands: list[events.Command] = []
        self.starts = starts
        self.last_launched_start = 0
        self._chief_role, self._elastic_role = plan.chief.role, plan.elastic_role
        self._containers_asked = 0
        self._allowed = protocol.Allow([])

    @property
    def chief(self) -> Member:
        return self.by_role[self._chief_role][0]

    def placement(self, member: Member) -> protocol.Placement | None:
        return protocol.Placement(member.task, len(self.by_role[self._elastic_role])) if self._elastic_role else None

    def end_of(self, roles: list[str]) -> float | None:
        """When the last of their tasks ended, once all have."""
        ends = [member.ended_at for role in roles for member in self.by_role[role]]
        return None if None in ends else max((each for each in ends if each is not None), default=0.0)

    def allocate(self, member: Member) -> None:
        self._containers_asked += 1
        member.container = f"container-{self._containers_asked}"
        self.by_container[member.container] = member
        self.commands.append(events.Allocate(member.container, member.task))

    def detach(self, member: Member) -> str:
        """Takes the container from a member, which the caller must release."""
        container = member.container
        assert container
        del self.by_container[container]
        member.container = member.host = member.node = member.allowed = None
        member.is_granted = member.is_prepared = member.is_busy = False
        member.sources = []
        return container

    def release(self, member: Member) -> None:
        if member.container:
            self.commands.append(events.Release(self.detach(member)))

    def suspect_node_of(self, member: Member) -> None:
        if member.node:
            self.silent_nodes.add(member.node)

    def send(self, member: Member, order: protocol.Order) -> None:
        assert member.container
        self.commands.append(events.Send(member.container, order))

    def update_fences(self) -> None:
        """Running tasks too must let in one that starts late, or on another host than before."""
        connected = [member for member in self.members if member.host]
        if (sources := sorted({each for member in connected for each in member.sources})) != self._allowed.sources:
            self._allowed = protocol.Allow(sources)
        for member in connected:
            if member.allowed is not self._allowed:
                member.allowed = self._allowed
                self.send(member, self._allowed)

    def say(self, text: str, kind: EventKind = "note", origin: str = "") -> None:
        self.commands.append(events.LogEvent(text, self.last_launched_start, kind, origin))
