"""One real Airflow for the tests that need it, and a DAG run to steer."""

import json
import os
import re
import socket
import threading
import time
from datetime import datetime, timezone
from types import SimpleNamespace
from urllib.parse import quote

import requests

from demo.airflow_server import AirflowServer
from tests.support.rig import CHECKOUT, HOLDS_AT_STEP_5

# As HOLDS_AT_STEP_5, and says a line whenever the test opens a gate named "say-...".
TALKS_AT_STEP_5 = HOLDS_AT_STEP_5.replace(
    'wait_for("go")',
    """
while not (GATE / "go").exists():
    for gate in GATE.glob("say-*"):
        print(gate.name)
        gate.unlink()
    time.sleep(0.02)
""",
)


class ObservedAirflow(AirflowServer):
    """Serves the tests' DAGs, and records the metrics and the lineage events that Airflow sends."""

    def __init__(self, home):
        self.lineage, self.metrics, self.scheduler_log = home / "lineage.jsonl", [], home / "scheduler.log"
        self.models = home / "models"  # of the DAG "tuned"
        self._statsd = socket.socket(type=socket.SOCK_DGRAM)
        self._statsd.bind(("127.0.0.1", 0))
        threading.Thread(target=self._receive_metrics, daemon=True).start()
        variables = {
            "PYTHONPATH": str(CHECKOUT / "tests/support/airflow_path"),
            "AIRFLOW__CORE__AUTH_MANAGER": "per_dag_auth.PerDagAuthManager",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,outsider:admin,logless:viewer,viewer:viewer",
            "AIRFLOW__API__EXPOSE_CONFIG": "true",
            "AIRFLOW__API__AUTO_REFRESH_INTERVAL": "600",  # of Airflow's own pages, around the Training tab
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
            "AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "2",
            "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "1",
            "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "10",
            "AIRFLOW__METRICS__STATSD_ON": "true",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(self._statsd.getsockname()[1]),
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "^tony",
            "AIRFLOW__OPENLINEAGE__SELECTIVE_ENABLE": "true",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
                {"type": "file", "log_file_path": str(self.lineage), "append": True}
            ),
            "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
            "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "120",
            "AIRFLOW__TONY__POLL_INTERVAL": "1s",
            "AIRFLOW__TONY__RESTARTS": "0",
        }
        super().__init__(home, CHECKOUT / "tests/support/dags", variables, prefix="/team/airflow")

    def _receive_metrics(self):
        while True:
            self.metrics.append(self._statsd.recv(4096).decode())


class DagRun:
    def __init__(self, airflow, dag, rig, script=HOLDS_AT_STEP_5, run_id=None, **conf):
        self.airflow, self.dag, self.id, self.connection = airflow, dag, run_id or rig.run, connect(airflow, rig)
        self.path = f"dags/{dag}/dagRuns/{quote(self.id, safe='')}"
        self.tasks = f"{self.path}/taskInstances"
        airflow.trigger(dag, self.id, conf={**rig.fields(script), "connection": rig.run, "run": rig.run, **conf})

    def until(self, task, state, try_number=1):
        def look():
            instance = self.airflow.api("GET", f"{self.tasks}/{task}")
            found = (instance["state"], instance["try_number"])
            assert found == (state, try_number) or found != ("failed", try_number), self.log(task, try_number)
            return found == (state, try_number) and instance

        return self._wait(f"{task} to be {state}", look, task, try_number)

    def until_logged(self, task, text, try_number=1):
        self._wait(text, lambda: text in self.log(task, try_number), task, try_number)

    def until_ended(self):
        ended = {"success": "success", "failed": "failed"}
        state = self.airflow.wait_for("the DAG run", lambda: ended.get(self.airflow.api("GET", self.path)["state"]))
        for event in self.airflow.api("GET", f"eventLogs?dag_id={self.dag}&event=state mismatch")["event_logs"]:
            print(event["extra"])  # shown if the test has failed: such a task's own log says nothing
        return state

    def until_the_scheduler_has_seen_exits(self, count):
        line = rf"TaskInstance Finished: dag_id={self.dag}, task_id=\w+, run_id={re.escape(self.id)},"
        self.airflow.wait_for(
            "the exits", lambda: len(re.findall(line, self.airflow.scheduler_log.read_text())) >= count
        )

    def log(self, task, try_number=1):
        return "\n".join(self.airflow.log(self.dag, self.id, task, try_number))

    def result(self, task, map_index=-1, key="return_value"):
        return self.airflow.api("GET", f"{self.tasks}/{task}/xcomEntries/{key}?map_index={map_index}")["value"]

    def links(self, task):
        return self.airflow.api("GET", f"{self.tasks}/{task}/links")["extra_links"]

    def mark(self, task, state):
        self.airflow.api("PATCH", f"{self.tasks}/{task}", {"new_state": state})

    def clear(self, *tasks):
        states = {each["state"] for each in self.airflow.api("GET", self.tasks)["task_instances"]}
        if states <= {"success", "failed", "upstream_failed", "skipped"}:
            self.until_ended()  # or the scheduler may end the DAG run just after the Clear, and never run the task
        body = {"dag_run_id": self.id, "task_ids": tasks, "dry_run": False, "only_failed": False}
        self.airflow.api("POST", f"dags/{self.dag}/clearTaskInstances", body)

    def signal(self, task, number, try_number=1):
        os.kill(self.until(task, "running", try_number)["pid"], number)

    def _wait(self, what, look, task, try_number):
        began = time.monotonic()
        try:
            return self.airflow.wait_for(what, look)
        except TimeoutError:
            raise AssertionError(
                f"No {what} in {time.monotonic() - began:.0f} s:\n{self.log(task, try_number)}"
            ) from None


def backfill(airflow, body):
    """On SQLite, Airflow answers 503 and takes the backfill back whenever its scheduler holds the database."""

    def created():
        try:
            return airflow.api("POST", "backfills", body)
        except requests.HTTPError as error:
            if error.response.status_code != 503:
                raise

    airflow.wait_for("the backfill's creation", created)


def connect(airflow, rig):
    """A connection named after the rig's run."""
    body = {"connection_id": rig.run, "conn_type": "tony", "extra": json.dumps(rig.settings)}
    if not airflow.api("GET", f"connections?connection_id_pattern={rig.run}")["connections"]:
        airflow.api("POST", "connections", body)
    return body


def task_context(rig):
    """For an operator that a test executes by itself."""
    now = datetime.now(timezone.utc)
    ids = {"dag_id": "dag", "run_id": "manual", "task_id": "train", "map_index": -1}
    return {
        "ti": SimpleNamespace(**ids, try_number=1, max_tries=0, start_date=now),
        "dag": SimpleNamespace(fileloc=str(rig.folder / "dag.py")),
        "dag_run": SimpleNamespace(start_date=now, logical_date=now, data_interval_start=None, data_interval_end=None),
    }
