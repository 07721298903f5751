"""A spare container fetches its files and imports TensorFlow while the gang still trains."""

from collections.abc import Sequence

from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext


class WarmUps:
    def __init__(self, context: PolicyContext) -> None:
        self._context = context
        self._has_standby: dict[str, bool] = {}  # by container that was told to warm up
        self._unfinished: set[str] = set()

    def is_ready(self, member: Member) -> bool:
        return bool(member.host) and member.container not in self._unfinished

    def begin(self, spares: Sequence[Member], instances: int) -> None:
        """Only a script that has imported TensorFlow in the chief is run up to that import, or it might never stop."""
        context, wants_standby = self._context, self._context.chief.progress.has_standby
        self._has_standby = {name: each for name, each in self._has_standby.items() if name in context.by_container}
        self._unfinished &= self._has_standby.keys()
        for spare in filter(self.is_ready, spares):
            assert spare.container
            if spare.container not in self._has_standby or wants_standby > self._has_standby[spare.container]:
                self._has_standby[spare.container] = wants_standby
                self._unfinished.add(spare.container)
                context.send(spare, protocol.WarmUp(protocol.Placement(spare.task, instances), wants_standby))

    def note_end(self, container: str | None) -> None:
        self._unfinished.discard(container or "")
