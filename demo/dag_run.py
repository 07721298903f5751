"""The demo's DAG run, followed through Airflow's API and task logs."""

import re
import time
from collections.abc import Iterator
from typing import Any

from airflow_tony import TonyError
from demo.airflow_server import AirflowServer
from demo.services import Progress

DAG = "flight_delays"
LOGICAL_DATE = "2013-12-31T00:00:00Z"
DEADLINE_SECONDS = 30 * 60
WORTH_SHOWING = re.compile(
    r"^(Run |Table |Submitted|Packing|Installing|Output:|Published:|Wrote the|\[tony\])"
    r"|^\[worker:\d+\] (Epoch|\[tony\])"
)
ERROR = re.compile(r"^\w+(Exception|Error): ")
SENSOR = "watch"  # its log has the same status lines as that of the task that it watches


class DagRun:
    def __init__(self, airflow: AirflowServer, progress: Progress, conf: object = None) -> None:
        self.id = f"demo-{time.strftime('%Y%m%d-%H%M%S')}"
        self._tony_run: str | None = None
        self._airflow = airflow
        self._progress = progress
        self._states: dict[str, tuple[str, int]] = {}
        self._lines_seen: dict[tuple[str, int], int] = {}
        self._changed_at = time.monotonic()
        progress.report(f"Triggering {DAG} for {LOGICAL_DATE[:10]}")
        airflow.trigger(DAG, self.id, LOGICAL_DATE, conf)

    def follow(self) -> Iterator[str]:
        """Until it succeeds. Every few seconds, it yields the name of the training's run once that is known."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while (state := self._poll()) not in ("success", "failed") and time.monotonic() < deadline:
            if self._tony_run:
                yield self._tony_run
            time.sleep(2)
        if state != "success":
            raise TonyError(f"The DAG's run is {state}. Its logs are in {self._airflow.home / 'logs'}.")

    def result(self, task: str) -> Any:
        return self._airflow.xcom(DAG, self.id, task)

    def train_again(self) -> Any:
        """Clears the task, which then trains afresh. Returns its new result."""
        airflow, first = self._airflow, self.result("train")
        cleared = {"dry_run": False, "only_failed": False, "dag_run_id": self.id, "task_ids": ["train"]}
        airflow.api("POST", f"dags/{DAG}/clearTaskInstances", cleared)

        def has_ended() -> bool:
            self._progress.report_if_quiet("Airflow: running train")
            return airflow.task_instances(DAG, self.id)["train"]["state"] in ("success", "failed")

        airflow.wait_for("the second training", has_ended, DEADLINE_SECONDS)
        second = self.result("train")
        if second["output"] == first["output"] or second["resumed_from_step"]:
            raise TonyError("The second training did not run from its start.")
        return second

    def _poll(self) -> str:
        state = str(self._airflow.api("GET", f"dags/{DAG}/dagRuns/{self.id}")["state"])
        for task, instance in self._airflow.task_instances(DAG, self.id).items():
            for try_number in range(1, instance["try_number"] + 1):
                self._show_log(task, try_number)
            now = (instance["state"], instance["try_number"])
            if now != self._states.get(task) and now[0] not in (None, "scheduled", "queued"):
                self._progress.report(f"Airflow: {task} is {now[0]} (try {now[1]})")
            if now != self._states.get(task):
                self._changed_at = time.monotonic()
            self._states[task] = now
        running = [task for task, (task_state, _) in self._states.items() if task_state == "running"]
        seconds = time.monotonic() - self._changed_at
        self._progress.report_if_quiet(f"Airflow: running {' and '.join(running) or 'the DAG'} for {seconds:.0f} s")
        return state

    def _show_log(self, task: str, try_number: int) -> None:
        lines = self._airflow.log(DAG, self.id, task, try_number)
        for line in lines[self._lines_seen.get((task, try_number), 0) :]:
            if task == "train" and (submitted := re.match(r"Submitted run (\S+)", line)):
                self._tony_run = submitted[1]
            if ERROR.search(line) or (task != SENSOR and WORTH_SHOWING.search(line)):
                brief = re.sub(rf" {DAG}\.[^\s:]+", "", line).splitlines()[0]  # the run's long name says nothing here
                self._progress.report(f"  {task:<8} {brief[:200]}")
        self._lines_seen[task, try_number] = len(lines)
