"""The coordinator's side: skein's application master, which runs beside it."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_tony._backends.clusters.interface import ContainerChanges, Containers, MasterLostError
from airflow_tony._backends.clusters.yarn.preemption import PreemptionNotices
from airflow_tony._backends.clusters.yarn.skein_import import skein
from airflow_tony._backends.hadoop.http import Identity
from airflow_tony._backends.hadoop.node_manager import log_tail

_TENSORBOARD_ROUTE = "tensorboard"
_FIRST_TIMEOUT_SECONDS = 60.0
_LOG_FETCHING_SECONDS = 2.0  # in all, however many containers have ended at once


class _Master(skein.ApplicationClient):  # type: ignore[misc]
    timeout_seconds = _FIRST_TIMEOUT_SECONDS

    def _call(self, method: str, req: Any, timeout: float | None = None) -> Any:
        try:
            return super()._call(method, req, timeout or self.timeout_seconds)  # skein sets no deadline
        except (skein.exceptions.ConnectionError, skein.exceptions.TimeoutError) as error:
            raise MasterLostError(str(error)) from None


class YarnContainers(Containers):
    def __init__(self) -> None:
        self.application_id = os.environ["SKEIN_APPLICATION_ID"]
        self.host = os.environ["TONY_HOST"]
        self.attempt = int(os.environ["CONTAINER_ID"].split("_")[-2])
        self.certificate = Path(os.environ["TONY_CERTIFICATE"])
        self.key = Path(os.environ["TONY_KEY"])
        security = skein.Security(cert_bytes=self.certificate.read_bytes(), key_bytes=self.key.read_bytes())
        self._master = _Master(os.environ["SKEIN_APPMASTER_ADDRESS"], self.application_id, security)
        self._skein_ids: dict[str, str] = {}
        self._granted: dict[str, int] = {}  # the number that ends YARN's id of each
        self._notices = PreemptionNotices(Path.cwd())

    def set_timeout(self, seconds: float) -> None:
        self._master.timeout_seconds = seconds

    def release_all(self) -> None:
        for each in self._master.get_containers(states=["WAITING", "REQUESTED", "RUNNING"]):
            self._master.kill_container(each.id)

    def start(self, container: str, role: str, variables: Mapping[str, str]) -> None:
        self._skein_ids[container] = self._master.add_container(role, env=dict(variables)).id

    def release(self, container: str) -> None:
        if skein_id := self._skein_ids.pop(container, None):
            self._master.kill_container(skein_id)

    def changes(self) -> ContainerChanges:
        # Running ones only while some are awaited: a large gang's list is costly every second.
        is_waiting = self._skein_ids.keys() - self._granted.keys()
        states = ["SUCCEEDED", "FAILED", "KILLED", *(["RUNNING"] if is_waiting else [])]
        known = {each.id: each for each in self._master.get_containers(states=states)}
        changes, fetch_until = ContainerChanges({}, {}), time.monotonic() + _LOG_FETCHING_SECONDS
        for container, skein_id in list(self._skein_ids.items()):
            if skein_id not in known:
                continue
            if known[skein_id].state != "RUNNING":
                changes.ended[container] = _cause(known[self._skein_ids.pop(container)], time.monotonic() < fetch_until)
            elif container not in self._granted:
                self._granted[container] = int(known[skein_id].yarn_container_id.rpartition("_")[2])
                changes.granted[container] = known[skein_id].yarn_node_http_address
        if serials := self._notices.new_serials():
            changes.to_be_preempted.extend(container for container, each in self._granted.items() if each in serials)
        return changes

    def show_tensorboard(self, target: str) -> str | None:
        with suppress(ValueError):  # there is none yet
            self._master.ui.remove_page(_TENSORBOARD_ROUTE)
        with suppress(skein.SkeinError, ValueError):  # a link is no reason to fail the run
            return str(self._master.ui.add_page(_TENSORBOARD_ROUTE, target, "TensorBoard").address)
        return None

    def finish(self, succeeded: bool, message: str, *, is_recorded: bool = True) -> None:
        with suppress(skein.SkeinError, MasterLostError):  # the master may be gone before it answers
            self._master.shutdown("SUCCEEDED" if succeeded else "FAILED", message)


def _cause(container: Any, may_fetch_log: bool) -> str:
    node = f"{os.environ.get('TONY_NODES_SCHEME', 'http')}://{container.yarn_node_http_address}"
    user, said = os.environ.get("USER", ""), container.exit_message
    cause = (
        f"YARN says: {said.strip()[:2000]} Its logs: {node}/node/containerlogs/{container.yarn_container_id}/{user}, "
        f"or `yarn logs -containerId {container.yarn_container_id}` once they are aggregated."
    )
    if may_fetch_log and "see logs" in said:
        cause += "\n" + log_tail(node, container.yarn_container_id, f"{container.service_name}.log", Identity(user))
    return cause
