"""The package in other releases of Airflow 3, each with a real scheduler, API server and triggerer."""

import re
import sqlite3
from contextlib import closing

import pytest

from demo.airflow_server import AirflowServer
from tests.support.airflow_rig import TALKS_AT_STEP_5, DagRun
from tests.support.installing import install, uv
from tests.support.rig import PLAIN_PYTHON, eventually, write_files

pytestmark = pytest.mark.full

DAG = """
from airflow.sdk import DAG
from airflow_tony.operators import TonyTrainOperator
from airflow_tony.sensors import TonyJobSensor

with DAG("deferred"):
    TonyTrainOperator(
        task_id="train",
        code="{{ dag_run.conf.code }}",
        command="python train.py",
        python="{{ dag_run.conf.python }}",
        env={"GATE": "{{ dag_run.conf.env.GATE }}"},
        tony_conn_id="{{ dag_run.conf.connection }}",
        deferrable=True,
    )
    TonyJobSensor(task_id="watch", train_task_id="train", wait_through_retries=True, deferrable=True, poke_interval=1)
"""

# Airflow makes a release's constraints from the newest packages of the day, so this gives nearly the same without them.
DAY_AFTER = {"3.0.6": "2025-08-30", "3.1.8": "2026-03-12"}
VARIABLES = {
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
    "AIRFLOW__TONY__POLL_INTERVAL": "1s",
    "AIRFLOW__TONY__RESTARTS": "0",
}


@pytest.fixture(params=[*DAY_AFTER, "latest"])
def release(request, tmp_path, wheel):
    """Airflow is installed first, and the package must then leave all its packages as they are."""
    venv, pins = tmp_path / "venv", tmp_path / "constraints.txt"
    day = DAY_AFTER.get(request.param)
    wanted = [f"apache-airflow=={request.param}", "--exclude-newer", day] if day else ["apache-airflow"]
    scripts = install(venv, PLAIN_PYTHON, *wanted, "uv", "typer", "zstandard")  # which the constraints pin too
    names = (each.name.removesuffix(".dist-info") for each in venv.glob("lib/*/site-packages/*.dist-info"))
    pins.write_text("\n".join(name.replace("-", "==") for name in names))
    uv("pip", "install", "--python", scripts / "python", "--constraint", pins, wheel)

    dags = write_files(tmp_path / "dags", {"deferred.py": DAG})
    server = AirflowServer(tmp_path / "airflow", dags, VARIABLES, scripts, task_apps="all")  # with our plug-in
    request.addfinalizer(server.stop)
    server.start()
    return server


def test_a_deferred_task_is_cleared_and_marked_failed_and_succeeds_with_no_harm_to_the_triggerer(release, local):
    dag_run = DagRun(release, "deferred", local, TALKS_AT_STEP_5)
    dag_run.until_logged("train", "[worker:0] from step 0")
    dag_run.until("train", "deferred")
    dag_run.until("watch", "deferred")
    local.run = local.client.list()[0].run
    local.until_step_5_is_committed()

    dag_run.clear("train")
    dag_run.until("train", "deferred", 2)
    local.open("say-again")
    dag_run.until_logged("train", "[worker:0] say-again", 2)
    assert len(local.live_applications()) == 1 and local.log("worker:0").count("from step 0") == 1

    dag_run.mark("train", "failed")
    eventually(lambda: local.status().state == "killed" and not local.live_applications())
    dag_run.until_logged("watch", "The task train has ended as failed")
    dag_run.until("watch", "failed")

    dag_run.clear("train", "watch")
    dag_run.until("train", "deferred", 3)
    dag_run.until_logged("train", "[worker:0] from step 5", 3)
    # A busy scheduler fails a task that comes back before it has heard of the worker's exit.
    scheduler_log = local.folder / "airflow/scheduler.log"
    for key in ("'train'.*try_number=3", "'watch'.*try_number=2"):
        eventually(lambda key=key: re.search(f"event with state success .*task_id={key}", scheduler_log.read_text()))
    local.open("go")
    dag_run.until("train", "success", 3)
    dag_run.until("watch", "success", 2)
    assert dag_run.result("train")["resumed_from_step"] == dag_run.result("train", key="resumed_from_step") == 5
    logs = [dag_run.log("watch"), *(dag_run.log("train", number) for number in (1, 2, 3))]
    assert not [log for log in logs if "waits on its worker" in log or "Could not update" in log]
    assert "Traceback" not in (local.folder / "airflow/triggerer.log").read_text()

    if release.api("GET", "version")["version"] >= "3.1":  # 3.0 has no tab, and needs the FAB provider for any form
        forms = release.api("GET", "../../ui/connections/hook_meta")
        (fields,) = [each["extra_fields"] for each in forms if each["connection_type"] == "tony"]
        assert "YARN's web address" in fields["resource_manager_url"]["description"]
        query = f"dag_id=deferred&run_id={dag_run.id}&task_id=train"
        assert release.api("GET", f"../../tony/run?{query}")["run"] == local.run
    assert "The local cluster answers" in release.api("POST", "connections/test", dag_run.connection)["message"]

    with closing(sqlite3.connect(local.folder / "airflow/airflow.db", timeout=60, isolation_level=None)) as database:
        database.execute("update variable set val = 'unreadable', is_encrypted = 1 where key = 'tony_installation'")
        dag_run.clear("train")
        dag_run.until_logged("train", "Airflow could not look up the variable tony_installation", 4)
        assert ("unreadable",) in database.execute("select val from variable").fetchall()
