"""What a retry, a Clear and a Mark do to a run, under a real scheduler, API server and triggerer."""

import copy
import signal
from pathlib import Path

import psutil
import pytest

from airflow_tony._core.models.versions import versions
from tests.support.airflow_rig import TALKS_AT_STEP_5, DagRun, backfill, connect
from tests.support.rig import HOLDS_AT_STEP_5, eventually, is_running

WAITING = {"worker": "running", "triggerer": "deferred"}
in_either_place = pytest.mark.parametrize("place", WAITING)
# Airflow behaves the same on both clusters. In CI, the demo and the Training tab's test cover it on YARN.
on_either_cluster = pytest.mark.parametrize(
    "rig", ["local", pytest.param("yarn", marks=[pytest.mark.sandbox, pytest.mark.full])], indirect=True
)


def until_killed(rig):
    eventually(lambda: rig.status().state == "killed" and not rig.live_applications())
    assert rig.status().failure.message == "Airflow stopped its task."


@on_either_cluster
def test_a_retry_resumes_with_the_code_from_before_a_deploy_and_the_sensor_waits_through_it(airflow, rig):
    dag_run = DagRun(airflow, "retried", rig)
    dag_run.until_logged("train", "[worker:0] from step 0")
    dag_run.until("watch", "deferred")
    rig.fields("print('deployed')")
    rig.backends.cluster().kill(rig.until_step_5_is_committed().application_id)
    dag_run.until_logged("train", "[worker:0] from step 5", try_number=2)
    rig.open("go")
    dag_run.until("train", "success", try_number=2)
    dag_run.until("watch", "success")
    assert "the next try resumes from it" in dag_run.log("train")
    assert "a retry keeps the bundle and the inputs" in dag_run.log("train", 2)
    assert dag_run.result("train") == dag_run.result("watch") == rig.status().to_dict()
    assert (dag_run.result("train")["resumed_from_step"], dag_run.result("train")["metrics"]) == (5, {"loss": 0.25})


@on_either_cluster
def test_training_outlives_killed_and_shut_down_workers_and_a_retry_returns_its_unwatched_success(airflow, rig):
    dag_run = DagRun(airflow, "persistent", rig, TALKS_AT_STEP_5)
    dag_run.until_logged("train", "[worker:0] from step 0")
    dag_run.signal("train", signal.SIGKILL)

    dag_run.until_logged("train", "Attaching to run", try_number=2)
    rig.open("say-second")
    dag_run.until_logged("train", "[worker:0] say-second", try_number=2)
    psutil.Process(dag_run.until("train", "running", 2)["pid"]).parent().terminate()  # the worker's own process
    dag_run.until_logged("train", "goes on, and the task's next try attaches to it", try_number=2)

    dag_run.until_logged("train", "Attaching to run", try_number=3)
    dag_run.until_logged("train", "is running", try_number=3)
    dag_run.signal("train", signal.SIGSTOP, try_number=3)
    rig.open("go")
    assert rig.wait().state == "succeeded"
    dag_run.signal("train", signal.SIGKILL, try_number=3)

    dag_run.until("train", "success", try_number=4)
    assert "has already succeeded" in dag_run.log("train", 4)
    assert (dag_run.result("train")["tries"], rig.log("worker:0")) == (1, ["from step 0", "say-second"])
    every_try = "\n".join(dag_run.log("train", try_number) for try_number in (1, 2, 3, 4))
    assert [every_try.count(f"[worker:0] {line}") for line in rig.log("worker:0")] == [1, 1]


@in_either_place
@on_either_cluster
def test_clear_while_running_attaches_to_the_application_and_marks_kill_it(airflow, rig, place):
    dag_run = DagRun(airflow, f"once_on_{place}", rig, TALKS_AT_STEP_5)
    rig.told("pids-worker:0")
    rig.until_step_5_is_committed()
    dag_run.until("train", WAITING[place])

    dag_run.clear("train")

    def is_followed_again():
        assert len(rig.live_applications()) <= 1
        rig.open("say-again")
        return "[worker:0] say-again" in dag_run.log("train", 2)

    eventually(is_followed_again, 240)
    assert rig.log("worker:0").count("from step 0") == 1 == rig.status().tries

    dag_run.until("train", WAITING[place], 2)
    dag_run.mark("train", {"worker": "failed", "triggerer": "success"}[place])
    until_killed(rig)
    assert not is_running(rig.told("pids-worker:0")[0])

    dag_run.clear("train")
    dag_run.until_logged("train", "[worker:0] from step 5", try_number=3)
    dag_run.mark("train", {"worker": "success", "triggerer": "failed"}[place])
    until_killed(rig)


@on_either_cluster
def test_clear_resumes_a_failure_with_new_code_and_trains_afresh_after_a_success_or_a_new_env(airflow, rig):
    fails = HOLDS_AT_STEP_5.replace('wait_for("go")', "training.commit(); 1 / 0")
    dag_run = DagRun(airflow, "once_on_triggerer", rig, fails)
    dag_run.until("train", "failed")

    rig.fields(HOLDS_AT_STEP_5)
    rig.open("go")
    dag_run.clear("train")
    dag_run.until("train", "success", 2)
    earlier = dag_run.result("train")
    assert "resumes after try 1 (failed): the code changed" in dag_run.log("train", 2)
    assert earlier["resumed_from_step"] == 5

    (rig.gate / "go").unlink()
    dag_run.clear("train")
    dag_run.until_logged("train", "[worker:0] from step 0", 3)
    rig.until_step_5_is_committed()
    assert "starts afresh after try 2 (succeeded): it had succeeded" in dag_run.log("train", 3)
    assert rig.files(earlier["output"]) == {"model": "trained"}

    airflow.api("POST", "variables", {"key": dag_run.id, "value": "2"})
    dag_run.clear("train")
    dag_run.until_logged("train", "starts afresh after try 3 (killed): the env changed", 4)
    rig.open("go")
    dag_run.until("train", "success", 4)
    results = (earlier, dag_run.result("train"))
    assert results[1]["resumed_from_step"] is None and results[0]["output"] != results[1]["output"]
    assert [rig.files(result["output"]) for result in results] == [{"model": "trained"}] * 2


@in_either_place
@on_either_cluster
def test_an_execution_timeout_kills_the_application(airflow, rig, place):
    dag_run = DagRun(airflow, f"limited_on_{place}", rig)
    dag_run.until("train", "failed")
    assert not rig.live_applications() and rig.status().state in ("killed", "failed")
    dag_run.until_logged("train", "AirflowTaskTimeout")


def test_a_mark_between_two_tries_kills_the_run_that_nobody_holds(airflow, local):
    dag_run = DagRun(airflow, "patient", local)
    dag_run.until_logged("train", "[worker:0] from step 0")
    dag_run.signal("train", signal.SIGKILL)
    dag_run.until("train", "up_for_retry")
    assert local.status().state == "running"
    dag_run.mark("train", "failed")
    until_killed(local)


def test_a_failure_that_would_repeat_uses_no_retries_and_ends_the_log_with_its_traceback(airflow, local):
    dag_run = DagRun(airflow, "persistent", local, "import a_package_that_is_missing")
    dag_run.until("train", "failed")
    dag_run.until_logged("train", "AirflowFailException: The task failed without using its retries")
    ending = dag_run.log("train").partition("AirflowFailException")[2].partition("\n::group::")[0]
    assert ending.endswith("ModuleNotFoundError: No module named 'a_package_that_is_missing'")


def test_a_bad_field_uses_no_retries_and_the_sensor_gives_up_with_it(airflow, local):
    dag_run = DagRun(airflow, "invalid", local)
    dag_run.until("train", "failed")
    dag_run.until("watch", "failed")
    dag_run.until_logged("train", "roles.worker.instances: must be greater than or equal to 1")
    dag_run.until_logged("watch", "The task train has ended as failed, and will not try again")
    (shown,) = airflow.api("GET", f"../../tony/run?dag_id=invalid&run_id={dag_run.id}&task_id=train")["airflow_tries"]
    assert shown["problem"].startswith("roles.worker.instances: must be")


def test_a_backfill_and_sweeps_with_odd_names_have_a_run_each_and_share_their_bundles(airflow, yarn):
    root = f"hdfs:///roots/{yarn.run}"
    yarn.settings["root"] = root
    local = copy.copy(yarn)  # the local cluster with the same root: odd names are a matter for HDFS, not for YARN
    local.run, local.settings = f"{yarn.run}-local", {**yarn.settings, "cluster": "local"}
    connect(airflow, yarn)
    airflow.unpause("backfilled")
    conf = {**yarn.fields(""), "connection": yarn.run}
    days = {"from_date": "2013-01-01T00:00:00Z", "to_date": "2013-01-02T00:00:00Z"}
    backfill(airflow, {"dag_id": "backfilled", "dag_run_conf": conf, **days})
    sweeps = [DagRun(airflow, "sweep", local, run_id=f"{yarn.run}{odd}") for odd in (":a+b", "~a:b")]
    assert [sweep.until_ended() for sweep in sweeps] == ["success"] * 2
    finished = "dags/backfilled/dagRuns?state=success"
    airflow.wait_for("the backfill", lambda: airflow.api("GET", finished)["total_entries"] == 2)

    results = [sweep.result("watch", index) for sweep in sweeps for index in (0, 1)]
    results += [
        airflow.xcom("backfilled", run["dag_run_id"], "train") for run in airflow.api("GET", finished)["dag_runs"]
    ]
    assert [result["metrics"]["rate"] for result in results] == [1, 2] * 3
    assert sorted(result["run"] for result in results) == [each.name for each in yarn.locate(f"{root}/runs").entries()]
    assert [each.name.partition("-")[0] for each in yarn.locate(f"{root}/bundles").entries()] == ["code", "runtime"]


def test_a_backfill_and_a_clear_of_an_old_success_leave_the_served_version_alone(airflow, local):
    connect(airflow, local)
    conf, models = {**local.fields(""), "connection": local.run}, local.gate / "models"

    def published(count):
        """By the asset's events: where each model lies, and the days that it has learnt from."""

        def events():
            found = airflow.api("GET", "assets/events?source_dag_id=dated&order_by=timestamp")["asset_events"]
            return len(found) == count and found[-1]["extra"]

        extra = airflow.wait_for(f"{count} events", events)
        model = Path(extra["uri"])
        assert model.parent == models and extra["is_backfill"] != model.name.isdigit()
        assert str(model) == local.client.status(extra["run"]).published
        return model.name[:17], (model / "model.keras").read_text()

    airflow.trigger("dated", "early", "2013-12-01T00:00:00Z", conf)
    assert published(1) == ("1", "01")
    airflow.trigger("dated", "late", "2013-12-20T00:00:00Z", conf)
    assert published(2) == ("2", "01 20")
    days = {"from_date": "2013-12-02T00:00:00Z", "to_date": "2013-12-02T00:00:00Z"}
    backfill(airflow, {"dag_id": "dated", "dag_run_conf": conf, **days})
    assert published(3) == ("backfill-20131202", "01 02")
    for count, run, expected in [(4, "early", ("backfill-20131201", "01")), (5, "late", ("3", "01 02 20"))]:
        airflow.api(
            "POST", "dags/dated/clearTaskInstances", {"dag_run_id": run, "dry_run": False, "only_failed": False}
        )
        assert published(count) == expected
    assert versions(local.locate(str(models))) == ["1", "2", "3"]


def test_another_installation_with_the_same_dag_run_has_runs_of_its_own(airflow, local):
    """To a run, an installation is its database: here, one without the DAG run and without the Variable."""
    for ended_tasks in (4, 8):
        dag_run = DagRun(airflow, "sweep", local)
        assert dag_run.until_ended() == "success"
        dag_run.until_the_scheduler_has_seen_exits(ended_tasks)  # or it takes a late one for that of the namesake
        airflow.api("DELETE", dag_run.path)
        airflow.api("DELETE", "variables/tony_installation")
    assert [status.tries for status in local.client.list()] == [1] * 4
