"""Tracks runs in the MLflow server of an Airflow connection. Once a run is submitted, nothing here fails its task."""

import re
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from importlib.util import find_spec
from typing import NamedTuple

from airflow_tony._airflow.lookups import find_connection
from airflow_tony._airflow.version_compat import Instance, mask_secret, redact
from airflow_tony._core.client.client import Client
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.mlflow import MlflowServer
from airflow_tony._core.job.model import Job
from airflow_tony._errors import InputError, NotYetError, TonyError

_PROGRESS_SECONDS = 60.0
_SENDING_SECONDS = 1800.0
_SPARE_SECONDS = 10.0  # of execution_timeout
_LATER = "It is sent when the next task that uses this MLflow connection ends."
_one_at_a_time = threading.Semaphore()  # a triggerer may follow hundreds of runs


class MlflowTarget(NamedTuple):
    conn_id: str
    experiment: str | None
    registered_name: str | None

    @classmethod
    def of(cls, conn_id: str | None, experiment: object, registered_name: object) -> "MlflowTarget | None":
        """Checks all that can be wrong without asking the server. A template may have given a number."""
        if not conn_id:
            if experiment or registered_name:
                raise InputError("mlflow_experiment and mlflow_model need mlflow_conn_id.")
            return None
        if registered_name and not re.fullmatch(r"[^/:'\"\\]{1,250}", str(registered_name)):
            raise InputError("mlflow_model: must have up to 250 characters, and no slash, colon or quote.")
        if not find_spec("mlflow"):
            raise InputError('mlflow_conn_id: MLflow is not installed. Run: pip install "airflow-tony[mlflow]"')
        server_of(conn_id)
        return cls(conn_id, *(str(each) if each else None for each in (experiment, registered_name)))

    def track(self, run: RunHandle, job: Job, instance: Instance) -> None:
        experiment = self.experiment or f"{instance.dag_id}.{instance.task_id}"
        tags = {f"airflow.{name}": str(value) for name, value in instance._asdict().items()}
        run.mlflow.add(run.run, self.conn_id, experiment, self.registered_name, _parameters(job), tags)


def server_of(conn_id: str) -> MlflowServer:
    if not (connection := find_connection(conn_id)):
        raise NotYetError(f"mlflow_conn_id: there is no connection named {conn_id}.")
    host, schema, password = (connection.host or "").rstrip("/"), connection.schema or "", connection.password
    scheme = "https" if "https" in (connection.conn_type, schema) else "http"
    parts = re.fullmatch(r"(https?://)?([^/@\s]+)(/\S*)?", host)
    if not parts or parts[2].endswith(":"):
        raise InputError(
            f"mlflow_conn_id: the host of the connection {conn_id} must be the server's address, such as "
            "https://mlflow.example.com. A login and a password belong in their own fields."
        )
    port = f":{connection.port}" if connection.port and not re.search(r":\d+$", parts[2]) else ""
    path = parts[3] or ("" if schema in ("", "http", "https") else f"/{schema.strip('/')}")  # as a URI is parsed
    login = {"USERNAME": connection.login, "PASSWORD": password} if connection.login else {"TOKEN": password}
    given = {**login, "SERVER_CERT_PATH": connection.extra_dejson.get("ca_file")}
    if password:
        mask_secret(password)
    variables = {f"MLFLOW_TRACKING_{name}": str(value) for name, value in given.items() if value}
    return MlflowServer(conn_id, f"{parts[1] or f'{scheme}://'}{parts[2]}{port}{path}", variables)


def send_ended(run: RunHandle, say: Callable[[str], None], time_left: timedelta | None) -> None:
    """This run, and all before it that the server has missed."""
    seconds = min(_SENDING_SECONDS, time_left.total_seconds() - _SPARE_SECONDS) if time_left else _SENDING_SECONDS
    try:
        conn_id = run.mlflow.conn_id_of(run.run)
        problems = run.mlflow.send_ended(server_of(conn_id), seconds, say, run.run) if conn_id else []
    except Exception as error:
        problems = [f"Run {run.run} has not reached MLflow: {error}"]
    for problem in problems:
        say(f"Warning: {problem.rstrip('.')}. {_LATER}")


def send_all_ended(client: Client, conn_id: str) -> None:
    if problems := client.mlflow.send_ended(server_of(conn_id), _SENDING_SECONDS, client.say):
        raise TonyError("\n".join(problems))


class MlflowProgress:
    """Sends a live run's curves now and then, without holding up its watcher."""

    def __init__(self, run: RunHandle, say: Callable[[str], None]) -> None:
        self._run, self._say = run, say
        self._due_at = 0.0
        self._news = self._said = ""

    def report(self) -> None:
        if self._news != self._said:  # here, since only the watcher's thread can reach Airflow
            self._said = self._news
            self._say(self._said)
        if time.monotonic() > self._due_at:
            self._due_at = time.monotonic() + _PROGRESS_SECONDS
            with suppress(TonyError):  # the last sending tells the cause
                if conn_id := self._run.mlflow.conn_id_of(self._run.run):
                    self._begin(server_of(conn_id))
                else:
                    self._due_at = float("inf")

    def _begin(self, server: MlflowServer) -> None:
        if _one_at_a_time.acquire(blocking=False):
            threading.Thread(target=self._send, args=(server,), daemon=True).start()
        else:
            self._due_at = time.monotonic() + _PROGRESS_SECONDS / 4

    def _send(self, server: MlflowServer) -> None:
        try:
            if page := self._run.mlflow.send_progress(server, self._run.run, _PROGRESS_SECONDS):
                self._note(f"Run {self._run.run} is in MLflow: {page}")
        except Exception:  # the same text each time, so that it is said once. The last sending tells the cause
            self._note("Warning: MLflow is not getting this run's progress just now. The run is not affected.")
        finally:
            _one_at_a_time.release()

    def _note(self, text: str) -> None:
        self._news = text


def _parameters(job: Job) -> dict[str, str]:
    """What the script is given. Airflow masks what it knows to be secret, by its value or by its name."""
    found: dict[str, object] = {**job.env}
    for name, role in job.roles.items():
        found |= {**role.env, **_flags(role.command or job.command or ""), f"{name}.instances": role.instances}
    found |= {f"inputs.{name}": each.table or each.path for name, each in job.inputs.items()}
    tuned = [f"{{{name}}}" for name in job.study.parameters] if job.study else []
    fixed = {name: str(value) for name, value in found.items() if not any(each in str(value) for each in tuned)}
    return {name: redact(value, name.replace("-", "_")) for name, value in fixed.items()}


def _flags(command: str | list[str]) -> dict[str, str]:
    words, flags = command if isinstance(command, list) else [], {}
    with suppress(ValueError):
        words = words or shlex.split(str(command))
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if flag := re.fullmatch(r"--(\w[\w.-]*)(?:=(.*))?", word, re.DOTALL):
            is_switch = re.match(r"--|-[A-Za-z]|[;&|<>]", following)
            flags[flag[1]] = flag[2] if flag[2] is not None else "true" if is_switch else following
    return flags
