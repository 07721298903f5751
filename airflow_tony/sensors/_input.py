from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow_tony._airflow.connection import DEFAULT_CONN_ID, connect
from airflow_tony._airflow.version_compat import (
    AirflowException,
    AirflowFailException,
    BaseSensorOperator,
    deferrable_or_default,
)
from airflow_tony._errors import InputError, NotYetError


class TonyInputSensor(BaseSensorOperator):
    """Waits until a job could start on these inputs: every day of each window is there, and nothing is half written.

    :param inputs: as TonyTrainOperator takes them
    :param deferrable: wait on the triggerer. By default `[operators] default_deferrable`
    """

    template_fields: Sequence[str] = ("inputs", "tony_conn_id")
    template_fields_renderers = {"inputs": "json"}  # noqa: RUF012
    ui_color = "#fff3bf"

    def __init__(
        self,
        *,
        inputs: Mapping[str, Any],
        tony_conn_id: str = DEFAULT_CONN_ID,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.inputs = inputs
        self.tony_conn_id = tony_conn_id
        self.deferrable = deferrable_or_default(False if deferrable is None and self.reschedule else deferrable)
        self._is_whole = False

    def execute(self, context: Any) -> None:
        super().execute(context)  # the first poke goes through Airflow's own loop, for soft_fail and the like
        if not self._is_whole:
            from airflow_tony.triggers import TonyInputTrigger

            trigger = TonyInputTrigger(self._located(context), self.tony_conn_id, self.poke_interval)
            timeout = min(timedelta(seconds=self.timeout), self.execution_timeout or timedelta.max)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def poke(self, context: Any) -> bool:
        from airflow_tony._airflow.input_check import what_is_missing

        try:
            missing = what_is_missing(connect(self.tony_conn_id), self._located(context))
        except InputError as error:
            raise (AirflowException if isinstance(error, NotYetError) else AirflowFailException)(str(error)) from None
        self._is_whole = not missing
        self.log.info("%s", missing or "All the data is there.")
        return self._is_whole or self.deferrable

    def execute_complete(self, context: Any, event: Mapping[str, Any]) -> None:
        if "problem" not in event:
            self.log.info("All the data is there.")
            return
        self.log.warning("The triggerer cannot check the inputs: %s This task waits on its worker.", event["problem"])
        self.deferrable, self.mode = False, "poke"
        super().execute(context)

    def _located(self, context: Any) -> dict[str, Any]:
        """As JSON, with relative paths taken from the DAG's folder."""
        from airflow_tony._airflow.input_check import job_with
        from airflow_tony._core.job.model import with_absolute_paths

        job = with_absolute_paths(job_with(self.inputs), Path(context["dag"].fileloc).parent)
        return {name: each.model_dump(mode="json", exclude_none=True) for name, each in job.inputs.items()}
