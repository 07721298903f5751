from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.identity import run_name_of
from airflow_tony._airflow.links import LINKS, publish_lasting_links
from airflow_tony._airflow.run_reference import XCOM_KEY, RunReference, no_access_text
from airflow_tony._airflow.version_compat import (
    AirflowException,
    AirflowFailException,
    BaseSensorOperator,
    Instance,
    PokeReturnValue,
    deferrable_or_default,
    with_outputs,
)
from airflow_tony._core.job.units import parse_duration
from airflow_tony._errors import InputError, NotYetError, TonyError, UnavailableError

if TYPE_CHECKING:
    from airflow_tony._airflow.sensor_check import SensorCheck


class TonyJobSensor(BaseSensorOperator):
    """Follows a run's heartbeat and state files. Returns the keys of `tony status --json`.

    :param train_task_id: the operator whose run to watch
    :param train_dag_id: that operator's DAG, if it is not this one
    :param train_run_id: that operator's DAG run, if its id is not this one's
    :param train_map_index: which of a mapped operator's tasks. By default the sensor's own index
    :param run_name: instead, the name of any run
    :param until: `end` waits for success; `checkpoint` for a committed checkpoint
    :param min_step: with `checkpoint`, the least step that counts
    :param heartbeat_timeout: how long the heartbeat may stand still while HDFS is available
    :param wait_through_retries: wait for the next try where the run has failed or its heartbeat has stopped
    :param deferrable: wait on the triggerer. By default `[operators] default_deferrable`
    """

    template_fields: Sequence[str] = (
        "train_task_id",
        "train_dag_id",
        "train_run_id",
        "train_map_index",
        "run_name",
        "min_step",
        "tony_conn_id",
    )
    operator_extra_links = LINKS
    ui_color = "#fff3bf"

    def __init__(
        self,
        *,
        train_task_id: str | None = None,
        train_dag_id: str | None = None,
        train_run_id: str | None = None,
        train_map_index: int | str | None = None,
        run_name: str | None = None,
        until: str = "end",
        min_step: int | str | None = None,
        heartbeat_timeout: str | timedelta = "1m",
        wait_through_retries: bool = False,
        tony_conn_id: str | None = None,
        poke_interval: timedelta | float = 10,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(poke_interval=poke_interval, **{"multiple_outputs": True, **kwargs})
        if (train_task_id is None) == (run_name is None):
            raise InputError("Give either train_task_id or run_name.")
        if train_task_id is None and (train_dag_id, train_run_id, train_map_index) != (None, None, None):
            raise InputError("train_dag_id, train_run_id and train_map_index need train_task_id.")
        if until not in ("end", "checkpoint"):
            raise InputError(f"until: must be end or checkpoint, not {until!r}.")
        if min_step is not None and until != "checkpoint":
            raise InputError('min_step: needs until="checkpoint".')
        try:
            self.heartbeat_timeout = parse_duration(heartbeat_timeout)
        except ValueError as error:
            raise InputError(f"heartbeat_timeout: {error}.") from None
        self.train_task_id = train_task_id
        self.train_dag_id = train_dag_id
        self.train_run_id = train_run_id
        self.train_map_index = train_map_index
        self.run_name = run_name
        self.until = until
        self.min_step = min_step
        self.wait_through_retries = wait_through_retries
        self.tony_conn_id = tony_conn_id
        self.deferrable = deferrable_or_default(False if deferrable is None and self.reschedule else deferrable)
        self._check: SensorCheck | None = None
        self._may_defer = False

    def execute(self, context: Any) -> Any:
        publish_lasting_links(Instance.of(context["ti"]), lambda text: self.log.warning("%s", text))
        self._may_defer = self.deferrable
        # The first poke goes through Airflow's own loop, for soft_fail and the like. A deferral must not.
        result = super().execute(context)
        if self.deferrable and result is None:
            self._defer()
        return result

    def poke(self, context: Any) -> bool | PokeReturnValue:
        """Polls until the heartbeat moves or is stale, so it needs no memory in reschedule mode and no other clock."""
        from airflow_tony._airflow.sensor_check import OUTAGE_TEXT

        try:
            check = self._check = self._check or self._new_check(context)
            while (result := check.poll()).outcome == "unsure" and not self._may_defer:
                check.watcher.pause()
        except InputError as error:
            raise (AirflowException if isinstance(error, NotYetError) else AirflowFailException)(str(error)) from None
        except UnavailableError as error:
            self.log.warning("%s %s", error, OUTAGE_TEXT)
            return False
        if result.outcome in ("done", "fail"):
            return PokeReturnValue(True, self._conclude(context, result._asdict()))
        check.say_once(result.text)
        return self._may_defer

    def execute_complete(self, context: Any, event: Mapping[str, Any]) -> Any:
        if "problem" not in event:
            return self._conclude(context, event)
        text = no_access_text("triggerer", self.run_name or f"of {self.train_task_id}", event["problem"])
        self.log.warning("%s This task waits on its worker instead.", text)
        self.deferrable, self.mode = False, "poke"
        return super().execute(context)

    def _new_check(self, context: Any) -> "SensorCheck":
        from airflow_tony._airflow.sensor_check import SensorCheck, SensorCondition

        seconds = self.heartbeat_timeout.total_seconds()
        condition = SensorCondition(self.until, self._number("min_step"), seconds, self.wait_through_retries)
        return SensorCheck(condition, *self._target(context), Instance.of(context["ti"]), self.log)

    def _target(self, context: Any) -> tuple[RunReference | None, Instance | None]:
        """The run, where it can be known before it is submitted, and the task instance that submits it."""
        if self.train_task_id is None:
            return RunReference.named(str(self.run_name), self.tony_conn_id), None
        sensor = Instance.of(context["ti"])
        dag_id, run_id = self.train_dag_id or sensor.dag_id, self.train_run_id or sensor.run_id
        map_index = self._number("train_map_index")
        trainer = Instance(dag_id, run_id, self.train_task_id, -1 if map_index is None else map_index)
        if (dag_id, run_id) != (sensor.dag_id, sensor.run_id):  # its templates are out of reach, so wait for its XCom
            return None, trainer

        operator = context["dag"].task_dict.get(trainer.task_id)
        if operator is None:
            raise InputError(f"train_task_id: the DAG has no task {trainer.task_id}.")
        arguments = getattr(operator, "partial_kwargs", vars(operator))
        if hasattr(operator, "partial_kwargs") or operator.get_closest_mapped_task_group():
            trainer = trainer._replace(map_index=sensor.map_index if map_index is None else map_index)
            if trainer.map_index < 0:
                raise InputError(
                    f"train_task_id: {trainer.task_id} is mapped. "
                    "Map the sensor in the same way, or set train_map_index."
                )
        conn_id = self.tony_conn_id or self.render_template(arguments.get("tony_conn_id"), context)
        name = self.render_template(arguments.get("run_name"), context) or run_name_of(trainer)
        return RunReference.named(name, conn_id), trainer

    def _number(self, name: str) -> int | None:
        value = getattr(self, name)
        try:
            return None if value is None else int(value)
        except ValueError:
            raise InputError(f"{name}: must be a whole number, not {value!r}.") from None

    def _defer(self) -> None:
        from airflow_tony.triggers import TonySensorTrigger

        check = self._check
        assert check
        reference, trainer = (each and each._asdict() for each in (check.reference, check.trainer))
        trigger = TonySensorTrigger(
            asdict(check.condition), reference, trainer, check.sensor._asdict(), self.poke_interval
        )
        timeout = min(timedelta(seconds=self.timeout), self.execution_timeout or timedelta.max)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _conclude(self, context: Any, event: Mapping[str, Any]) -> Any:
        from airflow_tony._airflow.config import time_left
        from airflow_tony._airflow.mlflow import send_ended
        from airflow_tony._airflow.results import announce
        from airflow_tony._airflow.task_log import escape_groups

        with suppress(TonyError):  # where the operator does not wait, its run ends here
            if reference := self._target(context)[0]:
                run = reference.client().run(reference.run)
                send_ended(run, lambda text: self.log.info("%s", text), time_left(self, context))
        if event["outcome"] == "fail":
            raise AirflowFailException(escape_groups(event["text"]))
        self.log.info("%s", escape_groups(event["text"]))
        watched = RunReference.from_xcom(Instance.of(context["ti"]).get_xcom(XCOM_KEY))
        handle = watched.client().run(watched.run) if watched else None
        return with_outputs(self, context, announce(self, context, event["result"], handle))
