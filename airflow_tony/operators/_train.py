from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.config import option, with_job_defaults
from airflow_tony._airflow.model_tasks import folder_outlets
from airflow_tony.hooks import TonyHook
from airflow_tony.operators._base import JobOperator, PathLike

if TYPE_CHECKING:
    from airflow_tony._airflow.mlflow import MlflowTarget
    from airflow_tony._core.job.model import Job, Role

_TRAINING_FIELDS = (
    *("name", "code", "command", "roles", "inputs", "framework", "gang", "listeners", "warm_start", "on_change"),
    *("max_restarts", "cluster_restarts", "fatal_exit_codes", "keep_checkpoints", "grace_period"),
    *("heartbeat_timeout", "allocation_timeout", "evaluator_timeout", "queue_timeout", "launch_timeout"),
    *("data_date", "start_from", "thresholds", "publish_to", "tensorboard_dir", "checkpoint_path", "output_path"),
    *("compare", "require_approval", "sweep", "best_by", "keep_versions"),
    *("node_label", "container_env", "libhdfs", "file_systems", "max_log_size", "open_ports", "idle_timeout"),
)
_MLFLOW_ARGUMENTS = ("mlflow_conn_id", "mlflow_experiment", "mlflow_model")


class TonyTrainOperator(JobOperator):
    """Runs a job and waits for it. A retry attaches to the job if it is alive, and resumes it if it is not.

    Takes the fields of `Job`, with paths relative to the DAG's file, and the arguments of JobOperator. Returns the keys
    of `tony status --json`.

    :param tony_xml: a TonY job file. The other arguments override it
    :param tony_overrides: TonY's keys and flags, with or without a `tony_xml`
    :param mlflow_conn_id: the connection of an MLflow server, which gets the run's parameters, curves and model
    :param mlflow_experiment: by default `dag_id.task_id`
    :param mlflow_model: the name under which a model that is published is registered too
    """

    template_fields: Sequence[str] = (
        *_TRAINING_FIELDS,
        *JobOperator.template_fields,
        "tony_xml",
        "tony_overrides",
        *_MLFLOW_ARGUMENTS,
    )
    ui_color = "#ffd8a8"

    def __init__(
        self,
        *,
        name: str | None = None,
        code: PathLike | None = None,
        command: str | Sequence[str] | None = None,
        roles: "Mapping[str, Role | Mapping[str, Any]] | None" = None,
        inputs: Mapping[str, PathLike | Mapping[str, Any]] | None = None,
        max_restarts: int | str | None = None,
        cluster_restarts: int | str | None = None,
        fatal_exit_codes: Sequence[int] | int | str | None = None,
        warm_start: bool | str | None = None,
        idle_timeout: str | timedelta | None = None,
        heartbeat_timeout: str | timedelta | None = None,
        allocation_timeout: str | timedelta | None = None,
        evaluator_timeout: str | timedelta | None = None,
        grace_period: str | timedelta | None = None,
        keep_checkpoints: int | str | None = None,
        max_log_size: str | None = None,
        on_change: str | None = None,
        data_date: str | date | None = None,
        start_from: PathLike | None = None,
        thresholds: Mapping[str, str | Mapping[str, float | str]] | None = None,
        publish_to: PathLike | None = None,
        compare: Mapping[str, Any] | None = None,
        require_approval: bool | str | None = None,
        sweep: str | None = None,
        best_by: str | None = None,
        keep_versions: int | str | None = None,
        framework: str | None = None,
        gang: bool | str | None = None,
        open_ports: bool | str | None = None,
        listeners: Sequence[str] | str | None = None,
        node_label: str | None = None,
        queue_timeout: str | timedelta | None = None,
        launch_timeout: str | timedelta | None = None,
        container_env: Mapping[str, Any] | None = None,
        libhdfs: bool | str | None = None,
        file_systems: Sequence[str] | None = None,
        tensorboard_dir: PathLike | None = None,
        checkpoint_path: PathLike | None = None,
        output_path: PathLike | None = None,
        tony_xml: PathLike | None = None,
        tony_overrides: Mapping[str, Any] | None = None,
        mlflow_conn_id: str | None = None,
        mlflow_experiment: str | None = None,
        mlflow_model: str | None = None,
        wait_for_completion: bool = True,
        **kwargs: Any,
    ) -> None:
        if wait_for_completion:
            kwargs = {**folder_outlets(publish_to), **kwargs}
        super().__init__(wait_for_completion=wait_for_completion, **kwargs)
        self.name = name
        self.code = code
        self.command = command
        self.roles = _renderable(roles)
        self.inputs = inputs
        self.max_restarts = max_restarts
        self.cluster_restarts = cluster_restarts
        self.fatal_exit_codes = fatal_exit_codes
        self.warm_start = warm_start
        self.idle_timeout = idle_timeout
        self.heartbeat_timeout = heartbeat_timeout
        self.allocation_timeout = allocation_timeout
        self.evaluator_timeout = evaluator_timeout
        self.grace_period = grace_period
        self.keep_checkpoints = keep_checkpoints
        self.max_log_size = max_log_size
        self.on_change = on_change
        self.data_date = data_date
        self.start_from = start_from
        self.thresholds = thresholds
        self.publish_to = publish_to
        self.compare = compare
        self.require_approval = require_approval
        self.sweep = sweep
        self.best_by = best_by
        self.keep_versions = keep_versions
        self.framework = framework
        self.gang = gang
        self.open_ports = open_ports
        self.listeners = listeners
        self.node_label = node_label
        self.queue_timeout = queue_timeout
        self.launch_timeout = launch_timeout
        self.container_env = container_env
        self.libhdfs = libhdfs
        self.file_systems = file_systems
        self.tensorboard_dir = tensorboard_dir
        self.checkpoint_path = checkpoint_path
        self.output_path = output_path
        self.tony_xml = tony_xml
        self.tony_overrides = tony_overrides
        self.mlflow_conn_id = mlflow_conn_id
        self.mlflow_experiment = mlflow_experiment
        self.mlflow_model = mlflow_model

    def _job(self, default_name: str, context: Any, scratch: Path) -> "Job":
        from airflow_tony._core.job.model import Job
        from airflow_tony._core.job.tony_xml.translation import job_fields

        if not (self.tony_xml or self.tony_overrides):
            return Job(**{"name": default_name, **with_job_defaults(self._fields())})
        if ":/" in (named := str(self.tony_xml or "")):
            file: Path | None = TonyHook(self.tony_conn_id).get_conn().fetch_job_file(named, scratch)
        else:
            file = Path(context["dag"].fileloc).parent / Path(named).expanduser() if named else None
        translated = job_fields(file, self.tony_overrides or {}, lambda text: self.log.warning("%s", text))
        if self.environment is not None:
            translated.pop("python", None)
        return Job(**_merged({"name": default_name, "queue": option("queue"), **translated}, self._fields()))

    def _mlflow(self) -> "MlflowTarget | None":
        from airflow_tony._airflow.mlflow import MlflowTarget

        return MlflowTarget.of(self.mlflow_conn_id, self.mlflow_experiment, self.mlflow_model)

    def _fields(self) -> dict[str, Any]:
        given = self._given_fields(*_TRAINING_FIELDS)
        for field in ("start_from", "data_date"):
            if given.get(field) in ("", "None"):  # a template that found no earlier run, or no logical date
                del given[field]
        return given


def _merged(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, Mapping) and isinstance(upper, Mapping)):
        return upper
    return {**lower, **{key: _merged(lower.get(key), value) for key, value in upper.items()}}


def _renderable(roles: Any) -> Any:
    """Airflow renders templates in dictionaries, and not in a Role."""
    if not isinstance(roles, Mapping):
        return roles
    return {
        name: role.model_dump(exclude_unset=True) if hasattr(role, "model_dump") else role
        for name, role in roles.items()
    }
