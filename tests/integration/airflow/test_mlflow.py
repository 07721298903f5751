"""Operators on real runs of the local cluster, with a real MLflow server."""

import json
import sys
from datetime import timedelta

import pytest
import yaml

from airflow_tony import InputError, TonyError
from tests.integration.airflow.test_task_try import deferral, event_of, train
from tests.support.leaks import files_with
from tests.support.mlflow_server import MlflowServer
from tests.support.rig import closed_url, eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow")]

FAILS_ONCE = """
from airflow_tony import training
for step in range(load() + 1, 5):
    training.report(step, {"loss": 1 / step, "top-1 (%)": float("nan")})
    save(step)
    training.commit()
    if step == 2:
        wait_for("go")
        sys.exit(1)
(OUTPUT / "saved_model").mkdir()
(OUTPUT / "saved_model/saved_model.pb").write_text("trained")
"""
SCORES_X = """
from airflow_tony import training
x = float(os.environ["X"])
training.report(1, loss=x + 1)
training.report(2, loss=x)
(OUTPUT / "model").write_text(str(x))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("mlflow"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def connect(monkeypatch):
    def connect(host, **fields):
        monkeypatch.setenv("AIRFLOW_CONN_MLFLOW", json.dumps({"conn_type": "generic", "host": host, **fields}))

    return connect


@pytest.fixture
def quiet_while_running(monkeypatch):
    """Each sending imports MLflow, which takes seconds."""
    monkeypatch.setattr("airflow_tony._airflow.mlflow.MlflowProgress.report", lambda _: None)


def test_a_run_has_one_mlflow_run_through_a_deferral_and_a_retry(local, context, log, server, connect):
    from airflow_tony._airflow.version_compat import AirflowException

    connect(server.url, login="etl", password="s3cret-of-mlflow")
    operator = train(
        local,
        FAILS_ONCE,
        deferrable=True,
        command="python train.py --rate 0.1 --fast --api-key=k3y",
        env={"UNITS": 8},
        publish_to=str(local.folder / "models"),
    )
    operator.mlflow_conn_id, operator.mlflow_model, operator.outlets = "mlflow", "delays", []
    trigger = deferral(operator.execute, context)
    eventually(lambda: len(local.client.run(local.run).details.report()["curves"].get("loss", [])) == 2)
    trigger._prepare()
    eventually(lambda: trigger._poll() or any("is in MLflow" in line or "Warning" in line for line in log))
    (live,) = server.runs("dag.train")
    assert (live["status"], live["metrics"]["loss"]) == ("RUNNING", 0.5)

    local.open("go")
    local.wait()
    with pytest.raises(AirflowException, match="exited with status 1"):
        operator.execute_complete(context, event_of(trigger))
    assert [(run["status"], run["tags"]["tony.state"]) for run in server.runs("dag.train")] == [("FAILED", "failed")]

    context["ti"].try_number = 2
    deferral(operator.execute, context)
    local.wait()
    result = operator.execute_complete(context, {})
    (run,), (version,) = server.runs("dag.train"), server.versions("delays")
    assert (run["run_id"], run["status"], run["tags"]["tony.failure"]) == (live["run_id"], "FINISHED", "")
    assert run["params"].items() >= {"rate": "0.1", "fast": "true", "api-key": "***", "UNITS": "8"}.items()
    assert server.curve(run, "loss") == [(step, 1 / step) for step in (1, 2, 3, 4)]
    assert version["run_id"] == run["run_id"] and {"key": "tony.model", "value": result["published"]} in version["tags"]
    assert server.file(version, "saved_model/saved_model.pb") == "trained"
    assert yaml.safe_load(server.file(version, "MLmodel"))["flavors"]["tensorflow"]["saved_model_dir"] == "saved_model"
    assert not list((local.folder / "root/mlflow").iterdir())
    assert not files_with(["s3cret-of-mlflow"], local.folder) and "s3cret-of-mlflow" not in str(log)


def test_what_a_server_missed_while_it_was_down_arrives_later(
    local, context, log, server, connect, quiet_while_running
):
    from airflow_tony.hooks import TonyHook
    from airflow_tony.operators import TonyTuneOperator

    tracked = {"mlflow_conn_id": "mlflow", "mlflow_experiment": "missed", "mlflow_model": "missed"}
    fields = local.fields(SCORES_X, env={"X": "{x}"}, **tracked)
    connect(closed_url())
    study = TonyTuneOperator(task_id="train", run_name=local.run, parameters={"x": [3, 5]}, minimize="loss", **fields)
    assert study.execute(context)["study"]["parameters"] == {"x": 3}
    assert "has not reached MLflow" in "\n".join(log)

    # A Clear starts the run afresh, for an earlier day, and nothing waits for it.
    context["ti"].max_tries += 1
    context["dag_run"].logical_date -= timedelta(days=1)
    operator = train(local, SCORES_X, env={"X": 7}, wait_for_completion=False, **tracked)
    operator.execute(context)
    local.wait()
    local.client.submit(local.job("", name=operator._try.default_job_name), "later").result()
    (kept,) = [run for run in local.client.plan_cleanup(timedelta(), timedelta()).runs if run.name == local.run]
    assert kept.kept_because == "not yet in MLflow"

    connect(server.url)
    TonyHook().send_to_mlflow("mlflow")
    runs = server.runs("missed")
    first, second = [run for run in runs if "mlflow.parentRunId" not in run["tags"]]
    trials = [run for run in runs if run["tags"].get("mlflow.parentRunId") == first["run_id"]]
    assert {(run["params"]["x"], *server.curve(run, "loss")) for run in trials} == {
        ("3", (1, 4), (2, 3)),
        ("5", (1, 6), (2, 5)),
    }
    assert [(run["status"], run["metrics"]) for run in (first, second)] == [("FINISHED", {"loss": x}) for x in (3, 7)]
    assert (first["tags"]["tony.best.x"], second["params"]["X"], "X" in first["params"]) == ("3", "7", False)
    assert [server.file(version, "model") for version in server.versions("missed")] == ["3.0"]


@pytest.mark.parametrize(
    ("fields", "url", "login"),
    [
        ({"host": "https://host/mlflow/", "port": 8443, "password": "t"}, "https://host:8443/mlflow", {"TOKEN": "t"}),
        (
            {"host": "host", "schema": "https", "login": "u", "password": "p"},
            "https://host",
            {"USERNAME": "u", "PASSWORD": "p"},
        ),
        ({"host": "host", "conn_type": "https", "schema": "team", "port": 1}, "https://host:1/team", {}),
        ({"host": "host:5000", "extra": {"ca_file": "/ca.pem"}}, "http://host:5000", {"SERVER_CERT_PATH": "/ca.pem"}),
    ],
)
def test_a_connection_gives_the_url_and_the_login(connect, fields, url, login):
    from airflow_tony._airflow.mlflow import server_of

    connect(**fields)
    assert server_of("mlflow")[1:] == (url, {f"MLFLOW_TRACKING_{name}": value for name, value in login.items()})


def test_a_wrong_setting_is_refused_before_anything_is_submitted(connect, monkeypatch):
    from airflow_tony._airflow.mlflow import MlflowTarget

    connect("https://user:s3cret@host")
    with pytest.raises(InputError, match="belong in their own fields") as refusal:
        MlflowTarget.of("mlflow", None, None)
    assert "s3cret" not in str(refusal.value)
    with pytest.raises(InputError, match="need mlflow_conn_id"):
        MlflowTarget.of(None, None, "delays")
    with pytest.raises(InputError, match="no slash"):
        MlflowTarget.of("mlflow", None, "team/delays")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(TonyError, match=r"airflow-tony\[mlflow\]"):
        MlflowTarget.of("mlflow", None, None)
