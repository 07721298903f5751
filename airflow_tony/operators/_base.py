"""What the operators share. Every parse of a DAG imports this, so the client is imported only when a task runs."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.config import duration
from airflow_tony._airflow.links import LINKS, publish_lasting_links
from airflow_tony._airflow.version_compat import BaseOperator, Instance, deferrable_or_default, with_outputs
from airflow_tony.hooks import TonyHook

if TYPE_CHECKING:
    from airflow_tony._airflow.mlflow import MlflowTarget
    from airflow_tony._airflow.task_try import TaskTry
    from airflow_tony._core.job.model import Job

PathLike = str | os.PathLike[str]

# The job's fields that every operator takes, by their argument names.
JOB_FIELDS = (
    *("environment", "python", "env", "secrets", "group"),
    *("restarts", "stall_timeout", "timeout", "yarn_queue", "tags"),
)


class JobOperator(BaseOperator):
    """Submits the job that a subclass describes, and waits for it.

    :param yarn_queue: the job's `queue`. On any operator, `queue` is the Airflow executor's
    :param run_name: the run's name. By default each task instance has its own
    :param deferrable: wait on the triggerer, and not on a worker. By default `[operators] default_deferrable`
    :param wait_for_completion: if False, only submit, and leave the waiting to a TonyJobSensor
    """

    # Not `secrets`, since Airflow stores and shows what it renders.
    template_fields: Sequence[str] = (*(name for name in JOB_FIELDS if name != "secrets"), "run_name", "tony_conn_id")
    operator_extra_links = LINKS

    def __init__(
        self,
        *,
        environment: PathLike | None = None,
        python: PathLike | None = None,
        env: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | Sequence[str] | None = None,
        group: str | None = None,
        restarts: int | str | None = None,
        stall_timeout: str | timedelta | None = None,
        timeout: str | timedelta | None = None,
        yarn_queue: str | None = None,
        tags: Sequence[str] | None = None,
        run_name: str | None = None,
        tony_conn_id: str = TonyHook.default_conn_name,
        deferrable: bool | None = None,
        wait_for_completion: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"multiple_outputs": True, **kwargs})  # for `task.output["published"]`
        self.environment = environment
        self.python = python
        self.env = env
        self.secrets = secrets
        self.group = group
        self.restarts = restarts
        self.stall_timeout = stall_timeout
        self.timeout = timeout
        self.yarn_queue = yarn_queue
        self.tags = tags
        self.run_name = run_name
        self.tony_conn_id = tony_conn_id
        self.deferrable = deferrable_or_default(deferrable)
        self.wait_for_completion = wait_for_completion
        self._try: TaskTry | None = None

    def execute(self, context: Any) -> Any:
        publish_lasting_links(Instance.of(context["ti"]), lambda text: self.log.warning("%s", text))
        with self._begin(context).active() as task_try:
            with (
                task_try.submitting(self.run_name, awaits_result=self.wait_for_completion),
                tempfile.TemporaryDirectory(prefix="tony-task-") as scratch,
            ):
                job = self._job(task_try.default_job_name, context, Path(scratch))
                task_try.submit(job, awaits_result=self.wait_for_completion, mlflow=self._mlflow())
            if not self.wait_for_completion:
                return with_outputs(self, context, task_try.detach())
            if self.deferrable:
                self._defer_unless_ended(task_try)
            return self._wait(task_try, context, may_defer=self.deferrable)

    def execute_complete(self, context: Any, event: Mapping[str, Any]) -> Any:
        with self._begin(context).active() as task_try:
            task_try.resume(self.run_name, event.get("problem"))
            return self._wait(task_try, context, may_defer=self.deferrable and not event.get("problem"))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        """Where the trigger has timed out or crashed, Airflow would fail the task and leave its run alive."""
        if next_method == "__fail__":
            problem = f"{(next_kwargs or {}).get('error')}."
            next_method, next_kwargs = "execute_complete", {"event": {"problem": problem}}
        return super().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        if self._try:
            self._try.interrupt()

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        from airflow.providers.openlineage.extractors import OperatorLineage

        inputs, outputs = (self._try.inputs, self._try.outputs) if self._try else ([], [])
        return OperatorLineage(
            [each.for_openlineage() for each in inputs], [each.for_openlineage() for each in outputs]
        )

    def _begin(self, context: Any) -> "TaskTry":
        from airflow_tony._airflow.task_try import TaskTry

        self._try = TaskTry(self, context, self.tony_conn_id)
        return self._try

    def _wait(self, task_try: "TaskTry", context: Any, *, may_defer: bool) -> Any:
        while not task_try.wait():
            if may_defer:
                self._defer_unless_ended(task_try)
        result = self._result(task_try.result(), task_try)
        task_try.acknowledge()
        return with_outputs(self, context, result)

    def _defer_unless_ended(self, task_try: "TaskTry") -> None:
        from airflow_tony.triggers import TonyJobTrigger

        if not task_try.seen.status.has_ended:
            assert task_try.reference
            seconds = duration("poll_interval", "10s").total_seconds()
            trigger = TonyJobTrigger(task_try.instance._asdict(), task_try.reference._asdict(), seconds)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=task_try.time_left())

    def _given_fields(self, *more: str) -> dict[str, Any]:
        """Those of JOB_FIELDS and of `more` that are set, by their names in a job."""
        given = {name: value for name in (*JOB_FIELDS, *more) if (value := getattr(self, name)) is not None}
        return {"queue" if name == "yarn_queue" else name: value for name, value in given.items()}

    def _job(self, default_name: str, context: Any, scratch: Path) -> "Job":
        """`scratch` lasts until the job is submitted."""
        raise NotImplementedError

    def _mlflow(self) -> "MlflowTarget | None":
        return None

    def _result(self, status: dict[str, Any], task_try: "TaskTry") -> Any:
        return status
