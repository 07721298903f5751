"""Airflow's REST API, and the task logs in its folder."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import requests

_Found = TypeVar("_Found")
_START_SECONDS = 240


class AirflowApi:
    def __init__(self, url: str, password: str, home: Path) -> None:
        self.url = url
        self.password = password
        self.home = home
        self._session = requests.Session()
        self._session.trust_env = False
        # OpenLineage forks the API server, and a connection that the child holds too never learns that it was closed.
        self._session.headers["Connection"] = "close"

    def log_in(self) -> None:
        self._session.headers["Authorization"] = f"Bearer {self.wait_for('its API', lambda: self.token('admin'))}"

    def check(self) -> None:
        """Raise if waiting is of no use."""

    def token(self, user: str) -> str:
        return str(self._call("POST", "auth/token", {"username": user, "password": self.password})["access_token"])

    def api(self, method: str, path: str, body: object = None) -> Any:
        return self._call(method, f"api/v2/{path}", body)

    def unpause(self, dag: str) -> None:
        self.wait_for(f"the DAG {dag}", lambda: self.api("PATCH", f"dags/{dag}", {"is_paused": False}))

    def trigger(self, dag: str, run: str, logical_date: str | None = None, conf: object = None) -> None:
        self.unpause(dag)
        self.api("POST", f"dags/{dag}/dagRuns", {"dag_run_id": run, "logical_date": logical_date, "conf": conf})

    def task_instances(self, dag: str, run: str) -> dict[str, Any]:
        found = self.api("GET", f"dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]
        return {each["task_id"]: each for each in found}

    def xcom(self, dag: str, run: str, task: str) -> Any:
        return self.api("GET", f"dags/{dag}/dagRuns/{run}/taskInstances/{task}/xcomEntries/return_value")["value"]

    def log(self, dag: str, run: str, task: str, try_number: int) -> list[str]:
        """The worker's lines and the triggerer's."""
        files = (self.home / f"logs/dag_id={dag}/run_id={run}/task_id={task}").glob(f"attempt={try_number}.log*")
        records = [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]
        return [text for record in sorted(records, key=lambda each: each["timestamp"]) for text in _texts(record)]

    def wait_for(self, what: str, find: Callable[[], _Found | None], seconds: float = _START_SECONDS) -> _Found:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            with suppress(requests.RequestException):
                if found := find():
                    return found
            time.sleep(0.5)
        raise TimeoutError(f"Waited {seconds:g} s for {what}. Airflow's logs are in {self.home}.")

    def _call(self, method: str, path: str, body: object) -> Any:
        response = self._session.request(method, f"{self.url}/{path}", json=body, timeout=60)
        response.raise_for_status()
        return response.json() if response.content else None


def _texts(record: dict[str, Any]) -> Iterator[str]:
    yield str(record.get("event", ""))
    for error in record.get("error_detail", []):
        yield f"{error['exc_type']}: {error['exc_value']}"
