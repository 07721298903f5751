from typing import Any

from airflow_tony.triggers._base import PollingTrigger


class TonyInputTrigger(PollingTrigger):
    """Waits for the input sensor until all the data is there."""

    def __init__(self, inputs: dict[str, Any], conn_id: str, poll_seconds: float) -> None:
        super().__init__(poll_seconds)
        self.inputs = inputs
        self.conn_id = conn_id
        self._last_said: str | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("inputs", "conn_id", "poll_seconds")
        return "airflow_tony.triggers.TonyInputTrigger", {name: getattr(self, name) for name in names}

    def _prepare(self) -> None:
        from airflow_tony._airflow.connection import connect

        self._client = connect(self.conn_id)

    def _poll(self) -> dict[str, Any] | None:
        from airflow_tony._airflow.input_check import what_is_missing

        if not (missing := what_is_missing(self._client, self.inputs)):
            return {"outcome": "done"}
        if missing != self._last_said:
            self._last_said = missing
            self.log.info("%s", missing)
        return None
