"""Brings an operator's run into Airflow on each poll: its log, links and metrics."""

from airflow_tony._airflow.identity import reader_of
from airflow_tony._airflow.links import LinkPublisher
from airflow_tony._airflow.metrics import MetricsReporter
from airflow_tony._airflow.mlflow import MlflowProgress
from airflow_tony._airflow.task_log import TaskLog
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.status import Observation
from airflow_tony._core.client.status_text import ProgressLines

_BYTES_PER_POLL = 256 * 1024


class RunMonitor:
    """A worker waits on `watcher`, and a trigger polls it."""

    def __init__(self, instance: Instance, run: RunHandle, log: TaskLog) -> None:
        self._instance = instance
        self._run = run
        self._log = log
        self._claim: int | None = None
        self._links = LinkPublisher(instance, run, log.say)
        self._progress = ProgressLines(log.say)
        self._mlflow = MlflowProgress(run, log.say)
        self.watcher = run.watch(self._report, supervise=True, renews_lease=True, say=log.say)

    def _report(self, seen: Observation) -> None:
        if seen.claim.number != self._claim:
            self._begin_application(seen)
        self._links.publish(seen)
        self._metrics.report(seen)
        self._copy_log(seen)
        self._progress(seen.status)
        if seen.status.state == "running":
            self._mlflow.report()

    def _begin_application(self, seen: Observation) -> None:
        self._bookmark = self._run.bookmark(reader_of(self._instance), seen)
        position = self._bookmark.position
        self._metrics = MetricsReporter(self._instance, self._run, position.restarts, position.has_queue_wait)
        self._claim = seen.claim.number
        if not seen.status.has_ended:
            self._log.begin_group("Waiting for containers" if seen.status.state == "pending" else "Training")

    def _copy_log(self, seen: Observation) -> None:
        logs = self._bookmark.logs
        lines, skipped = [], logs.skipped_bytes
        try:
            for line in logs.new_lines(final=seen.status.has_ended, most_bytes=_BYTES_PER_POLL):
                lines.append(line)  # one by one, so that an outage loses none
            # Before they are logged, so that a worker's death repeats nothing.
            self._bookmark.save(self._metrics.restarts, self._metrics.has_queue_wait)
        finally:
            self._log.write(lines, logs.skipped_bytes - skipped)
