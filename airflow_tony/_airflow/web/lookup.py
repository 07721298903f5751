"""Finds task instances' runs from what users cannot edit: their ids, their rendered arguments and the run folders."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any

from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_tony._airflow.connection import DEFAULT_CONN_ID, connect
from airflow_tony._airflow.identity import find_installation, reader_of, run_name_of
from airflow_tony._airflow.run_reference import INTENDED_XCOM_KEY, XCOM_KEY, RunReference
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.job.names import check_run_name


class RunFinder:
    """For one request, about the given DAG runs. `task_id` narrows it to one task, whose own runs it then finds."""

    def __init__(self, dag_id: str, run_ids: Collection[str], task_id: str | None = None) -> None:
        self._installation = cache(find_installation)
        self._connect = cache(connect)
        self._named: dict[Instance, list[RunReference]] = defaultdict(list)

        def rows(table: Any, column: Any, *conditions: Any, order: Any = None) -> list[tuple[Instance, Any]]:
            query = select(table.dag_id, table.run_id, table.task_id, table.map_index, column).order_by(order)
            query = query.where(table.dag_id == dag_id, table.run_id.in_(run_ids), *conditions)
            with create_session(scoped=False) as session:
                found = session.execute(query.where(table.task_id == task_id) if task_id else query).all()
            return [(Instance._make(ids), value) for *ids, value in found]

        is_reference = XComModel.key.in_([XCOM_KEY, INTENDED_XCOM_KEY])
        for instance, value in rows(XComModel, XComModel.value, is_reference, order=XComModel.key != XCOM_KEY):
            self._named[instance] += filter(None, [RunReference.from_xcom(value)])
        self.arguments: dict[Instance, dict[str, Any]] = dict(
            rows(RenderedTaskInstanceFields, RenderedTaskInstanceFields.rendered_fields)
        )

    def open(self, reference: RunReference) -> RunHandle:
        return self._connect(reference.conn_id, reference.root).run(reference.run)

    def submitted(self, instance: Instance) -> RunReference | None:
        """The run that an operator's latest try has submitted, or is submitting."""
        return next((each for each in self._named.get(instance, []) if self._is_submitted_by(each, instance)), None)

    def shown(self, instance: Instance) -> RunReference | None:
        """The run that an operator has submitted or that a sensor watches.

        An XCom comes first, where it is confirmed. Only it has the root of the time, and Airflow keeps rendered
        arguments only for a task's latest DAG runs.
        """
        arguments = self.arguments.get(instance, {})
        for named in self._named.get(instance, []):
            if (arguments.get("tony_conn_id") or named.conn_id) == named.conn_id and self._is_confirmed(
                named, instance
            ):
                return named
        if not arguments.keys() >= {"tony_conn_id", "run_name"}:
            return None
        if arguments.get("train_task_id"):
            return self._watched(instance, arguments)
        installation = self._installation()
        if not (name := arguments["run_name"] or (installation and run_name_of(instance, installation))):
            return None
        conn_id = arguments["tony_conn_id"] or DEFAULT_CONN_ID
        return RunReference(check_run_name(str(name)), conn_id, self._connect(conn_id).root)

    def _watched(self, sensor: Instance, arguments: dict[str, Any]) -> RunReference | None:
        """The right to a tab covers its whole DAG, and no other."""
        if arguments.get("train_dag_id") or arguments.get("train_run_id"):
            return None
        wanted = arguments.get("train_map_index")
        for index in (str(sensor.map_index), "-1") if wanted is None else (str(wanted),):
            for trainer, own in self.arguments.items():
                is_named = (trainer.task_id, str(trainer.map_index)) == (arguments["train_task_id"], index)
                if is_named and trainer.run_id == sensor.run_id and not own.get("train_task_id"):
                    return self.shown(trainer)
        return None

    def _is_submitted_by(self, named: RunReference, instance: Instance) -> bool:
        is_own_name = (installation := self._installation()) and named.run == run_name_of(instance, installation)
        return bool(is_own_name) or self.open(named).has_reader(reader_of(instance))

    def _is_confirmed(self, named: RunReference, instance: Instance) -> bool:
        if self._is_submitted_by(named, instance) or self.open(named).has_reader(reader_of(instance, is_sensor=True)):
            return True
        # A sensor that may not write to the run folder leaves no record there.
        others = (task for task, own in self._named.items() if any(e.owner and e.run == named.run for e in own))
        return any(self._is_submitted_by(named, task) for task in others)
