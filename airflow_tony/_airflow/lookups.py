"""Reads Variables and connections. None means that there is none, and a failed lookup raises UnavailableError.

Airflow answers "not found" for both: it passes over a secrets backend that fails, and so does its API server.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal

from airflow_tony._airflow.sdk_calls import sdk_call
from airflow_tony._airflow.version_compat import VERSION, AirflowNotFoundException, BaseHook, Instance
from airflow_tony._errors import UnavailableError

_Kind = Literal["connection", "variable"]


@sdk_call
def find_variable(key: str) -> str | None:
    found: str | None = _find("variable", key, lambda: _variables().get(key, None))
    return found


@sdk_call
def set_variable(key: str, value: str, description: str) -> None:
    _variables().set(key, value, description=description)


@sdk_call
def find_connection(conn_id: str) -> Any:
    def read() -> Any:
        try:
            if _uses_models():
                return import_module("airflow.models.connection").Connection.get_connection_from_secrets(conn_id)
            return BaseHook.get_connection(conn_id)
        except AirflowNotFoundException:
            return None

    return _find("connection", conn_id, read)


def is_undecryptable(key: str) -> bool:
    """Of a Variable, in a process that can reach Airflow's database."""
    from airflow.models.variable import Variable
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with create_session() as session:
        return any(row.val is None for row in session.scalars(select(Variable).filter_by(key=key)))


def _find(kind: _Kind, key: str, read: Callable[[], Any]) -> Any:
    try:
        if (found := read()) is None and _is_in_a_backend(kind, key) and (found := read()) is None:
            raise LookupError("it exists, but cannot be decrypted, or one of Airflow's secrets backends keeps failing")
    except Exception as error:
        raise UnavailableError(
            f"Airflow could not look up the {kind} {key}: {error}. Check its API server, database and secrets backend."
        ) from None
    return found


def _is_in_a_backend(kind: _Kind, key: str) -> bool:
    """Asks each backend directly, so that its failure is raised."""
    if _uses_models():
        backends = import_module("airflow.configuration").ensure_secrets_loaded()
    else:
        backends = import_module("airflow.sdk.execution_time.supervisor").ensure_secrets_backend_loaded()
    direct = [each for each in backends if type(each).__name__ != "ExecutionAPISecretsBackend"]
    if any(getattr(each, f"get_{kind}")(key) is not None for each in direct):
        return True
    if not _supervisor():
        return kind == "variable" and _uses_models() and is_undecryptable(key)
    Instance("tony", "", "", -1).state()  # unlike a lookup, this fails if the API server cannot read its database
    return _is_on_api_server(kind, key)


def _is_on_api_server(kind: _Kind, key: str) -> bool:
    from airflow.sdk.execution_time.comms import ErrorResponse, GetConnection, GetVariable

    if VERSION < (3, 1):  # whose own lookup raises the API server's errors
        return False
    if kind == "variable" and hasattr(_variables(), "keys") and key in _variables().keys(prefix=key):
        return True  # even if the API server cannot decrypt it
    answer = _supervisor().send(GetVariable(key=key) if kind == "variable" else GetConnection(conn_id=key))
    if isinstance(answer, ErrorResponse) and not answer.error.name.endswith("_NOT_FOUND"):
        raise LookupError(answer.error.name)
    return not isinstance(answer, ErrorResponse)


def _supervisor() -> Any:
    """The way to the API server, which a task and a trigger have in Airflow 3."""
    return getattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)


def _uses_models() -> bool:
    """Before 3.2, the task SDK cannot always serve a process that has no supervisor."""
    return VERSION < (3, 2) and not _supervisor()


def _variables() -> Any:
    return import_module("airflow.models.variable" if _uses_models() else "airflow.sdk").Variable
