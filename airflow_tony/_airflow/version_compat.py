"""What the provider takes from Airflow, and every difference between its versions."""

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import airflow

from airflow_tony._airflow.sdk_calls import sdk_call

VERSION = tuple(int(part) for part in re.findall(r"\d+", airflow.__version__)[:3])

# Not from common.compat, since the constraints of Airflow 3.0 and 3.1 pin releases of it that lack these.
if TYPE_CHECKING or VERSION >= (3,):
    from airflow.sdk import Asset, AssetAlias, BaseOperator, BaseOperatorLink, BaseSensorOperator, PokeReturnValue
    from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory
else:
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.decorators.base import DecoratedOperator, task_decorator_factory
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.baseoperatorlink import BaseOperatorLink
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue
if TYPE_CHECKING or VERSION >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook
if TYPE_CHECKING or VERSION >= (3, 2):
    from airflow.sdk.configuration import conf
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSkipException,
        AirflowTaskTimeout,
    )
else:
    from airflow.configuration import conf
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSkipException,
        AirflowTaskTimeout,
    )

__all__ = [
    "AirflowException",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSkipException",
    "AirflowTaskTimeout",
    "Asset",
    "AssetAlias",
    "BaseHook",
    "BaseOperator",
    "BaseOperatorLink",
    "BaseSensorOperator",
    "DecoratedOperator",
    "PokeReturnValue",
    "conf",
    "task_decorator_factory",
]

DELETED = "deleted"  # for `Instance.state`
ROUTES = "/tony"
HAS_TAB = HAS_APPROVALS = VERSION >= (3, 1)
_CAN_DEFER = not (3,) <= VERSION < (3, 0, 6)  # those triggerers never answer a trigger that sets an XCom


class Instance(NamedTuple):
    """A task instance, through all its tries. Its calls block, and work on a worker and on the triggerer."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int

    @classmethod
    def of(cls, ti: Any) -> "Instance":
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    @sdk_call
    def state(self, missing: str | None = None) -> str | None:
        """As the database has it now. A task that is cleared has no state, and one that does not exist `missing`."""
        dag_id, run_id, task_id, map_index = self
        if VERSION >= (3,):
            from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

            mapped: dict[str, Any] = {"map_index": map_index} if map_index >= 0 else {}  # which 3.0.0 does not take
            states = RuntimeTaskInstance.get_task_states(dag_id, task_ids=[task_id], run_ids=[run_id], **mapped)
            state = states.get(run_id, {}).get(task_id if map_index < 0 else f"{task_id}_{map_index}", missing)
        else:
            from airflow.models.taskinstance import TaskInstance

            found = TaskInstance.get_task_instance(dag_id, run_id, task_id, map_index)
            state = found.state if found else missing
        return str(getattr(state, "value", state)) if state else None

    @sdk_call
    def set_xcom(self, key: str, value: object) -> None:
        """Straight into the database, since the UI reads no custom XCom backend."""
        getattr(_xcom(), "_set_xcom_in_db", _xcom().set)(key=key, value=value, **self._asdict())

    @sdk_call
    def get_xcom(self, key: str) -> Any:
        return _xcom().get_one(key=key, **self._asdict())

    def page(self) -> str:
        dag_id, run_id, task_id = (quote(part, safe="") for part in self[:3])
        mapped = f"/mapped/{self.map_index}" if self.map_index >= 0 else ""
        return _url(f"dags/{dag_id}/runs/{run_id}/tasks/{task_id}{mapped}")

    def route(self, name: str) -> str:
        """The URL of one of our own routes in the API server, for this task instance."""
        return _url(f"{ROUTES[1:]}/{name}?{urlencode(self._asdict())}")


def _url(path: str) -> str:
    # Where a worker has no base_url, the browser resolves it against the UI's own, with any prefix of a proxy.
    return f"{base_url()}/{path}" if base_url() else path


def _xcom() -> Any:
    return import_module("airflow.sdk.execution_time.xcom" if VERSION >= (3,) else "airflow.models.xcom").XCom


def stats() -> Any:
    return import_module("airflow.sdk.observability.stats" if VERSION >= (3, 2) else "airflow.stats").Stats


def mask_secret(value: str) -> None:
    (import_module("airflow.sdk.log") if VERSION >= (3, 1) else _masker()).mask_secret(value)


def redact(text: str, name: str | None = None) -> str:
    """As the task's log would show it. All of it is masked if `name` is one such as `password`."""
    return str(_masker().redact(text, name))


def _masker() -> Any:
    package = "sdk._shared" if VERSION >= (3, 1) else "sdk.execution_time" if VERSION >= (3,) else "utils.log"
    return import_module(f"airflow.{package}.secrets_masker")


def with_outputs(operator: Any, context: Any, result: Any) -> Any:
    """Wraps what a task returns. Airflow 3.0 refuses an XCom of None, so there the keys that have a value are set here.

    A later task that asks for one of the others still gets None.
    """
    if VERSION[:2] == (3, 0) and operator.multiple_outputs and operator.do_xcom_push and isinstance(result, dict):
        operator.multiple_outputs = False
        for key, value in result.items():
            if value is not None:
                context["ti"].xcom_push(key, value)
    return result


def base_url() -> str:
    return (conf.get("api", "base_url", fallback=None) or "").rstrip("/")


def deferrable_or_default(deferrable: bool | None) -> bool:
    if deferrable is None:
        deferrable = conf.getboolean("operators", "default_deferrable", fallback=False)
    return deferrable and _CAN_DEFER
