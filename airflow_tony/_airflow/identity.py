"""How a task instance finds its run again, on any try and on any worker."""

import hashlib
import json
import secrets
import time
from datetime import datetime
from typing import Any

from airflow_tony._airflow.config import option
from airflow_tony._airflow.lookups import find_variable, set_variable
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._core.job.names import slug
from airflow_tony._core.job.units import parse_date
from airflow_tony._errors import UnavailableError

_VARIABLE = "tony_installation"
_PROPOSAL = "tony_installation_proposal"
_SETTLING_SECONDS = 3.0


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def run_name_of(instance: Instance, installation: str | None = None) -> str:
    """The same for every try of one task instance. Runs are found by it, so it must never change."""
    installation = installation or find_installation() or _new_installation()
    dag_id, run_id, task_id, map_index = instance
    stem = f"{slug(dag_id)}.{slug(task_id)}.{slug(run_id)}" + (f".{map_index}" if map_index >= 0 else "")
    return f"{stem}.{digest(dag_id, task_id, run_id, map_index, installation)}"


def is_own_run_name(run: str, instance: Instance) -> bool:
    return bool(find_installation()) and run == run_name_of(instance)


def reader_of(instance: Instance, *, is_sensor: bool = False) -> str:
    """The name under which a run folder records that this task instance has submitted the run, or only watches it."""
    return digest(*instance, *["sensor"] * is_sensor)


def request_of(context: Any) -> str:
    """Changes when a person clears the task, or deletes the DAG run and starts it again, and not on a retry."""
    instance, started = context["ti"], context["dag_run"].start_date
    return f"{instance.run_id}/{round(started.timestamp() * 1000) if started else ''}/{instance.max_tries}"


def data_date_of(context: Any) -> datetime:
    """The same after a Clear.

    A scheduled run's logical date may be the start of its interval, and so lie before a run by hand that saw less data.
    A run by hand may be given an interval that has nothing to do with its logical date.
    """
    run = context["dag_run"]
    logical, start, end = run.logical_date, run.data_interval_start, run.data_interval_end
    if start and end and (not logical or start <= logical < end):
        return parse_date(end)
    return parse_date(logical or run.run_after)


def sweep_of(operator: Any, instance: Instance) -> str:
    """The same for the tasks of a DAG run that train side by side. One that follows another may build on its model."""
    upstream = operator.get_flat_relatives(upstream=True)
    arguments = ({**getattr(each, "__dict__", {}), **getattr(each, "partial_kwargs", {})} for each in upstream)
    stage = sum(bool(each.get("publish_to")) for each in arguments)
    return f"{instance.dag_id}/{instance.run_id}" + f"/{stage}" * (stage > 0)


def owner_of(context: Any) -> str:
    """Changes with every try, and not with a deferral."""
    return digest(*Instance.of(context["ti"]), request_of(context), context["ti"].try_number)


def find_installation() -> str | None:
    return option("installation") or find_variable(_VARIABLE)


def _new_installation() -> str:
    """A Variable has no compare-and-swap. So all who find none propose one, wait, and take the last proposal.

    Reading the proposal back also proves that Variables can be read, before the one that counts is written.
    """
    set_variable(_PROPOSAL, secrets.token_hex(8), f"A step in the making of {_VARIABLE}. It may be deleted.")
    time.sleep(_SETTLING_SECONDS)
    if not (proposal := find_variable(_PROPOSAL)):
        raise UnavailableError(f"Airflow does not find the Variable {_PROPOSAL}, which this task has just set.")
    if found := find_variable(_VARIABLE):
        return found
    set_variable(_VARIABLE, proposal, "airflow-tony finds its runs by this. Never change or delete it.")
    return proposal
