"""Stops the run of a task that is marked while no worker or trigger holds it, as after a Clear."""

import logging
import threading
from functools import partial
from typing import Any

from airflow.listeners import hookimpl

from airflow_tony._airflow.version_compat import Instance

_log = logging.getLogger(__name__)


@hookimpl
def on_task_instance_success(previous_state: Any, task_instance: Any) -> None:
    _stop_if_marked(previous_state, task_instance)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any) -> None:
    _stop_if_marked(previous_state, task_instance)


def _stop_if_marked(previous_state: Any, ti: Any) -> None:
    if previous_state is None:  # only the API server leaves it out
        threading.Thread(target=_stop, args=[Instance.of(ti), ti.try_number], daemon=True).start()


def _stop(instance: Instance, try_number: int) -> None:
    from airflow_tony._airflow.run_reference import no_access_text
    from airflow_tony._airflow.stopping import stop
    from airflow_tony._airflow.web.lookup import RunFinder
    from airflow_tony._errors import TonyError

    try:
        finder = RunFinder(instance.dag_id, [instance.run_id], instance.task_id)
        own = finder.submitted(instance)
        if reference := own or finder.shown(instance):  # which it is, where the next try has just wiped the XComs
            reference = reference._replace(owner=own.owner if own else None)
            say, heir = partial(_log.warning, "%s"), (instance, try_number)
            stop(reference.client(), reference, say, wait=True, inherited_by=heir)
    except TonyError as error:
        _log.warning("%s", no_access_text("API server", f"of {instance.task_id}", error))
