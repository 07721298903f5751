"""Changes how much memory the sandbox's YARN has, as other teams' jobs would by coming and going."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import requests

from airflow_tony.cli.sandbox.sandbox import Sandbox

NOTICE_SECONDS = 15  # as before the Capacity Scheduler's own preemption, by default
_CALL_SECONDS = 30
_NO_TIMEOUT = -1


class Capacity:
    def __init__(self, sandbox: Sandbox) -> None:
        self._url = f"{sandbox.urls()['YARN']}/ws/v1/cluster"
        self._nodes = self._call("GET", "nodes?states=RUNNING")["nodes"]["node"]

    def limit(self, *memory_mib: int) -> None:
        """For each node in turn, with none on the rest. YARN takes back the newest containers that no longer fit."""
        for node, mib in zip_longest(self._nodes, memory_mib, fillvalue=0):
            self._resize(node, mib, NOTICE_SECONDS * 1000)

    def restore(self) -> None:
        for node in self._nodes:
            self._resize(node, node["totalResource"]["memory"], _NO_TIMEOUT)

    def _resize(self, node: Any, memory_mib: int, timeout_ms: int) -> None:
        resource = {"memory": memory_mib, "vCores": node["totalResource"]["vCores"]}
        option = {"resource": resource, "overCommitTimeout": timeout_ms}
        self._call("POST", f"nodes/{node['id']}/resource", option)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            user = {"user.name": getpass.getuser()}
            answer = session.request(method, f"{self._url}/{path}", params=user, json=body, timeout=_CALL_SECONDS)
            answer.raise_for_status()
            return answer.json() if method == "GET" else None


@contextmanager
def changing_capacity(sandbox: Sandbox) -> Iterator[Capacity]:
    capacity = Capacity(sandbox)
    try:
        yield capacity
    finally:
        capacity.restore()
