"""From an Airflow connection to a Client. Every parse of a DAG imports this, so the client is imported on use."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.bucket_connections import BUCKET_SOURCES
from airflow_tony._airflow.config import option
from airflow_tony._airflow.lookups import find_connection, find_variable, set_variable
from airflow_tony._airflow.provider import CONNECTION_EXTRAS
from airflow_tony._airflow.secrets import SECRET_SOURCES
from airflow_tony._airflow.version_compat import AirflowNotFoundException
from airflow_tony._backends.settings import LOGIN
from airflow_tony._errors import InputError, NotYetError, UnavailableError

if TYPE_CHECKING:
    from airflow_tony._core.client.client import Client

DEFAULT_CONN_ID = "tony_default"
_HAD_DEFAULT = "tony_default_exists"


def read_settings(conn_id: str) -> dict[str, Any]:
    """The connection's settings, over those of `[tony]`. A Kerberos login is taken whole from one of the two."""
    given = _read_connection(conn_id)
    own = LOGIN if given.get("keytab") or given.get("ticket_cache") else ()
    return {name: given.get(name) or (None if name in own else option(name)) for name in (*CONNECTION_EXTRAS, "user")}


def new_client(settings: dict[str, Any], say: Callable[[str], None] | None = None) -> "Client":
    from airflow_tony._core.client.client import Client

    return Client(**settings, say=say, secret_sources=SECRET_SOURCES | BUCKET_SOURCES)


def connect(conn_id: str, root: str | None = None) -> "Client":
    try:
        return new_client(read_settings(conn_id) | ({"root": root} if root else {}))
    except AirflowNotFoundException as error:
        raise NotYetError(str(error)) from None


def _read_connection(conn_id: str) -> dict[str, Any]:
    from airflow_tony._core.job.problems import unknown

    if not (connection := find_connection(conn_id)):
        _check_may_be_missing(conn_id)
        return {}
    try:  # not `extra_dejson`, which takes broken JSON for no extras
        extras = {key: str(value) for key, value in json.loads(connection.extra or "{}").items() if value}
    except (ValueError, AttributeError):
        raise InputError(f"The extras of the connection {conn_id} are not a JSON object.") from None
    for key in extras.keys() - CONNECTION_EXTRAS.keys():
        raise InputError(f"The connection {conn_id}, extra {key}: {unknown(key, CONNECTION_EXTRAS)}")
    if conn_id == DEFAULT_CONN_ID:
        with suppress(Exception):  # a precaution for later tasks is not worth failing this one
            if not find_variable(_HAD_DEFAULT):
                set_variable(_HAD_DEFAULT, "true", f"Delete this too if you delete the connection {conn_id}.")
    return {**extras, "user": connection.login}


def _check_may_be_missing(conn_id: str) -> None:
    """The API server also answers "not found" if its own secrets backend fails, or if it cannot decrypt the row."""
    if conn_id != DEFAULT_CONN_ID:
        raise AirflowNotFoundException(f"There is no Airflow connection named {conn_id}.")
    if find_variable(_HAD_DEFAULT):
        raise UnavailableError(
            f"Airflow does not find the connection {conn_id}, which earlier tasks have used. "
            f"If it was deleted on purpose, delete the Variable {_HAD_DEFAULT} too."
        )
