"""Which task fetches a start's checkpoint from which, so that HDFS serves it once and each node fetches it once."""

from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext

_FAN_OUT = 2  # between nodes


class Distribution:
    """Of one start. The chief is the root of the tree, since its container most often has the files already."""

    def __init__(self, context: PolicyContext, start: int, members: list[Member]) -> None:
        self._context, self._start = context, start
        self._children: dict[Member, list[Member]] = {member: [] for member in members}
        firsts: dict[str | None, Member] = {}  # by host
        in_order: list[Member] = []
        chief = context.chief
        for member in sorted(members, key=lambda each: each is not chief):
            if (first := firsts.setdefault(member.host, member)) is not member:
                self._children[first].append(member)
                continue
            if in_order:
                self._children[in_order[(len(in_order) - 1) // _FAN_OUT]].append(member)
            in_order.append(member)
        self._root = in_order[0]

    def role_of(self, member: Member) -> protocol.Sharing:
        return protocol.Sharing(fetches=member is not self._root, serves=bool(self._children[member]))

    def note_listening(self, member: Member, port: int) -> None:
        for child in (child for child in self._children[member] if child.host):
            self._context.send(child, protocol.FetchFrom(self._start, f"{member.host}:{port}"))
