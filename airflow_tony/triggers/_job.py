import asyncio
import threading
from contextlib import suppress
from typing import Any

from airflow_tony._airflow.run_reference import RunReference
from airflow_tony._airflow.sdk_calls import trigger_context
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._errors import TonyError
from airflow_tony.triggers._base import PollingTrigger

_ANSWER_SECONDS = 60.0
_CLEANUP_SECONDS = 1.0


class TonyJobTrigger(PollingTrigger):
    """Follows an operator's run to its end, and stops it if the task is stopped. `pointer` is a RunReference."""

    def __init__(self, instance: dict[str, Any], pointer: dict[str, Any], poll_seconds: float) -> None:
        super().__init__(poll_seconds)
        self.instance = instance
        self.pointer = pointer

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"instance": self.instance, "pointer": self.pointer, "poll_seconds": self.poll_seconds}
        return "airflow_tony.triggers.TonyJobTrigger", arguments

    async def cleanup(self) -> None:
        """Not `on_kill`, which older Airflows lack, and which can fire falsely and misses a timeout."""
        if not self._has_fired:
            # A thread of its own, since Airflow soon cancels this call too, and the kill must outlast that.
            thread = threading.Thread(target=trigger_context().run, args=[self._stop_if_abandoned], daemon=True)
            thread.start()
            await asyncio.to_thread(thread.join, _CLEANUP_SECONDS)

    def _prepare(self) -> None:
        from airflow_tony._airflow.run_monitor import RunMonitor
        from airflow_tony._airflow.task_log import TaskLog

        reference = RunReference(**self.pointer)
        self._task_log = TaskLog(self.log, reference.run)
        run = self._shared_client(reference).run(reference.run)
        self._watcher = RunMonitor(Instance(**self.instance), run, self._task_log).watcher

    def _poll(self) -> dict[str, Any] | None:
        seen = self._watcher.poll()
        return {"state": seen.status.state} if seen and seen.status.has_ended else None

    def _finish(self) -> None:
        if hasattr(self, "_task_log"):
            self._task_log.end_group()

    def _stop_if_abandoned(self) -> None:
        from airflow_tony._airflow.stopping import is_abandoned, stop

        self._finish()
        reference = RunReference(**self.pointer)
        if is_abandoned(Instance(**self.instance), _ANSWER_SECONDS):
            self.log.info("The task was stopped, so run %s is being stopped too.", reference.run)
            with suppress(TonyError):  # from a triggerer that cannot reach the cluster
                client = self._pool.client if self._pool else reference.client()
                stop(client, reference, lambda text: self.log.error("%s", text), wait=True)
