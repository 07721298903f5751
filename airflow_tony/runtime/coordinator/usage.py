"""Adds up how long the tasks' containers were held, as a cluster's administrator counts it."""

from collections.abc import Iterable

from msgspec.structs import replace

from airflow_tony._core.run_store.history import History
from airflow_tony._core.run_store.plan import Plan, RolePlan
from airflow_tony.runtime.coordinator.policy import events


class ContainerTime:
    def __init__(self, plan: Plan) -> None:
        self._roles = plan.roles
        self._asked: dict[str, RolePlan] = {}
        self._held: dict[str, tuple[RolePlan, float]] = {}
        self._vcore_seconds = self._gpu_seconds = 0.0

    def note(self, happened: Iterable[object], now: float) -> None:
        for each in happened:
            match each:
                case events.Allocate(container, task):
                    self._asked[container] = self._roles[task.role]
                case events.Granted(container) if container in self._asked:
                    self._held[container] = self._asked.pop(container), now
                case events.Release(container) | events.ContainerEnded(container) if container in self._held:
                    role, since = self._held.pop(container)
                    self._vcore_seconds += role.vcores * (now - since)
                    self._gpu_seconds += role.gpus * (now - since)

    def added_to(self, history: History, now: float) -> History:
        held = self._held.values()
        return replace(
            history,
            vcore_seconds=self._vcore_seconds + sum(role.vcores * (now - since) for role, since in held),
            gpu_seconds=self._gpu_seconds + sum(role.gpus * (now - since) for role, since in held),
        )
