"""The example DAGs that publish many models, as they are, on the real flights and the local cluster."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from demo.airflow_server import AirflowServer
from demo.picture import save_models_tab
from tests.support.airflow_rig import backfill
from tests.support.browser import logged_in
from tests.support.model_server import ModelServer
from tests.support.rig import CHECKOUT

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.fixture
def examples(local):
    variables = {
        "DAILY_DELAYS_MODELS": str(local.folder / "daily"),
        "DELAY_SWEEP_MODELS": str(local.folder / "sweep"),
        "AIRFLOW_CONN_TONY_DEFAULT": json.dumps({"conn_type": "tony", "extra": {"cluster": "local", **local.settings}}),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "true",
        "AIRFLOW__TONY__POLL_INTERVAL": "2s",
    }
    airflow = AirflowServer(local.folder / "airflow", CHECKOUT / "dags/examples", variables)
    try:
        airflow.start()
        yield airflow
    finally:
        airflow.stop()


def ended(airflow, dag, run):
    """The states of its tasks, once the DAG run has succeeded."""

    def state():
        return airflow.api("GET", f"dags/{dag}/dagRuns/{quote(run)}")["state"]

    airflow.wait_for(f"{dag} {run}", lambda: state() in ("success", "failed"), 900)
    states = {name: each["state"] for name, each in airflow.task_instances(dag, quote(run)).items()}
    assert state() == "success", [airflow.log(dag, run, name, 1) for name in states if states[name] == "failed"]
    return states


def approve(airflow, local, run):
    def has_asked():  # and the scheduler knows, or it takes the process's end for a failure of the resumed task
        exit_line = f"TaskInstance Finished: dag_id=daily_delays, task_id=approve, run_id={run},"
        return exit_line in (local.folder / "airflow/scheduler.log").read_text()

    def state():
        return airflow.task_instances("daily_delays", run)["approve"]["state"]

    airflow.wait_for("the question", lambda: has_asked() or state() in ("skipped", "upstream_failed"), 900)
    assert state() == "awaiting_input", airflow.log("daily_delays", run, "tune", 1)
    answer = {"chosen_options": ["Approve"], "params_input": {"reason": "The figures are fine."}}
    airflow.api("PATCH", f"dags/daily_delays/dagRuns/{run}/taskInstances/approve/-1/hitlDetails", answer)


def test_a_model_is_tuned_refused_promoted_backfilled_and_rolled_back_from_the_page(examples, local):
    airflow, models = examples, local.client.models(local.folder / "daily")
    server, results, answers = ModelServer(local.locate(models.uri)), {}, {}
    rows = {"hour": [7, 20], "distance": [200, 2500], "carrier": ["UA", "EV"], "origin": ["JFK", "EWR"]}
    airflow.unpause("daily_delays_report")
    for run, day in [("first", 10), ("spoiled", 11), ("good", 13)]:
        airflow.trigger("daily_delays", run, f"2013-06-{day}T00:00:00Z", {"spoil": run == "spoiled"})
        if run != "spoiled":
            approve(airflow, local, run)
        states = ended(airflow, "daily_delays", run)
        assert states["approve" if run == "spoiled" else "alert"] == "skipped"
        results[run], answers[run] = airflow.xcom("daily_delays", run, "tune"), server.predict(rows)
    assert answers["first"] == answers["spoiled"] != answers["good"]

    refused, served = models.show(results["spoiled"]["model"]), models.show()
    figures = refused.provenance.comparison.overall
    assert refused.state == "refused" and figures.new["auc"] < 0.5 and figures.served["auc"] > 0.6
    assert "model 1 has" in airflow.xcom("daily_delays", "spoiled", "alert")
    record = served.provenance
    assert (served.name, served.action.by, record.started_from) == ("2", "admin", f"{models.uri}/1/model.keras")
    assert record.parameters == results["good"]["study"]["parameters"] and record.vcore_hours > 0
    assert record.comparison.overall.new["auc"] == pytest.approx(record.metrics["val_auc"], abs=0.002)
    assert record.comparison.overall.rows == pq.read_metadata(record.inputs["valid"]["uri"]).num_rows

    day = "2013-06-12T00:00:00Z"
    backfill(airflow, {"dag_id": "daily_delays", "from_date": day, "to_date": day})
    runs = "dags/daily_delays/dagRuns?run_type=backfill"
    run = airflow.wait_for("the backfill", lambda: airflow.api("GET", runs)["dag_runs"])[0]["dag_run_id"]
    assert ended(airflow, "daily_delays", run)["approve"] == "success"
    late = models.list()[0]
    assert (late.state, late.provenance.comparison.baseline, server.predict(rows)) == ("backfill", "1", answers["good"])

    with logged_in(airflow) as page:
        page.goto(f"{airflow.url}/dags/daily_delays/plugin/models")
        view = page.frame_locator("iframe")
        view.get_by_role("button", name="Roll back to version 1").click()
        view.get_by_label("Reason").fill("It misses the evening delays.")
        view.locator("#confirm").click()
        expect(view.locator("#outcome")).to_contain_text("is now served")
    if folder := os.environ.get("SCREENSHOTS"):
        save_models_tab(airflow, "daily_delays", Path(folder, "models-tab.png"))
    event = models.history()[0]
    assert (event.kind, event.model, event.source, event.by) == ("rollback", "3", "1", "admin")
    assert server.predict(rows) == answers["first"]

    report = airflow.api("GET", "dags/daily_delays_report/dagRuns?order_by=id")["dag_runs"][0]["dag_run_id"]
    ended(airflow, "daily_delays_report", report)
    assert airflow.xcom("daily_delays_report", report, "report")[0].startswith(f"{models.uri}/1: AUC 0.")


def test_the_sweep_serves_its_best_model(examples, local):
    examples.trigger("delay_sweep", "sweep")
    ended(examples, "delay_sweep", "sweep")
    trials = local.client.list()
    best = min(trials, key=lambda each: each.metrics["val_loss"])
    assert len(trials) == 3 and examples.xcom("delay_sweep", "sweep", "best")["provenance"]["run"] == best.run
