"""Where a task instance's run is, for the processes that did not submit it."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_tony._airflow.connection import DEFAULT_CONN_ID, connect
from airflow_tony._airflow.identity import is_own_run_name, reader_of
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._core.job.names import check_run_name

if TYPE_CHECKING:
    from airflow_tony._core.client.client import Client

XCOM_KEY = "tony_run"
INTENDED_XCOM_KEY = "tony_intended_run"  # from before the submit, for the pages alone
PROBLEM_XCOM_KEY = "tony_submit_error"


class RunReference(NamedTuple):
    """Stored in an XCom and in the arguments of triggers, so its fields must not change."""

    run: str
    conn_id: str
    root: str  # as the worker saw it
    owner: str | None = None  # unless the task only watches

    @classmethod
    def named(cls, run: str, conn_id: str | None) -> "RunReference":
        conn_id = conn_id or DEFAULT_CONN_ID
        return cls(check_run_name(run), conn_id, connect(conn_id).root)

    @classmethod
    def from_xcom(cls, value: Any) -> "RunReference | None":
        """Users can edit an XCom, so the result counts only once `is_submitted_by` or the like has confirmed it."""
        try:
            found = cls(**(json.loads(value) if isinstance(value, str) else value))
            check_run_name(found.run)
        except (TypeError, ValueError):
            return None
        return found if isinstance(found.conn_id, str) and isinstance(found.root, str) else None

    def store_in(self, instance: Instance, key: str = XCOM_KEY) -> None:
        instance.set_xcom(key, self._asdict())

    def client(self) -> "Client":
        """With the run's own root, since the connection's may have been edited."""
        return connect(self.conn_id, self.root)

    def is_submitted_by(self, instance: Instance) -> bool:
        return is_own_run_name(self.run, instance) or self.has_reader(reader_of(instance))

    def has_reader(self, reader: str) -> bool:
        return self.client().run(self.run).has_reader(reader)


def no_access_text(component: str, run: str, cause: object) -> str:
    return (
        f"Airflow's {component} cannot read run {run}: {cause} The {component} needs the same connection, "
        "Hadoop configuration and credentials for the cluster as the workers."
    )
