"""The provider's logic that needs no Airflow server. Airflow is imported late, to find the tests' AIRFLOW_HOME."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

from airflow_tony import InputError
from airflow_tony._backends.hadoop.http import HttpClient
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.run_store.records import Claim, Epoch, State, Submission
from tests.support.rig import HOLDS_AT_STEP_5

pytestmark = pytest.mark.slow

PARSES = """
import sys
from airflow.sdk import DAG, Asset, BaseHook, BaseSensorOperator
from airflow.providers.standard.operators.bash import BashOperator
with DAG("theirs"):
    BashOperator(task_id="bash", bash_command="true")
before, touched = set(sys.modules), []

def note(event, arguments):
    is_module = event == "open" and (isinstance(arguments[0], int) or ".py" in str(arguments[0]))
    if event.startswith(("open", "socket.", "subprocess.")) and not is_module:
        touched.append((event, arguments[0]))

sys.addaudithook(note)
from airflow_tony.operators import TonyPredictOperator, TonyTrainOperator
from airflow_tony.sensors import TonyJobSensor
with DAG("ours"):
    TonyTrainOperator(task_id="train", command="true", roles={"worker": {}})
    TonyPredictOperator(task_id="score", model="m", data="d", output_path="o")
    TonyJobSensor(task_id="watch", train_task_id="train")
added = set(sys.modules) - before
assert not touched, touched
assert not [name for name in added if name.partition(".")[0] not in ("airflow", "airflow_tony")], added
heavy = ("airflow_tony._core.client", "airflow_tony._core.job.model")
assert not [name for name in added if name.startswith(heavy)], added
"""


@pytest.fixture
def instance(monkeypatch):
    """A task instance with no database behind it."""
    from airflow_tony._airflow.version_compat import Instance

    monkeypatch.setattr(Instance, "set_xcom", lambda *_: None)
    return Instance("dag", "manual__2013-01-01T00:00:00+00:00", "train", -1)


def test_parsing_a_dag_loads_no_client_and_does_no_io():
    subprocess.run([sys.executable, "-c", PARSES], check=True)


def test_every_field_of_a_job_is_a_templated_argument():
    from airflow_tony import Job
    from airflow_tony._core.job.model import Study
    from airflow_tony._core.job.scoring import Scoring
    from airflow_tony.operators import TonyPredictOperator, TonyTrainOperator, TonyTuneOperator

    assert set(Job.model_fields) - set(TonyTrainOperator.template_fields) == {"queue", "secrets", "study"}
    assert set(Study.model_fields) < set(TonyTuneOperator.template_fields)
    assert set(Scoring.model_fields) < set(TonyPredictOperator.template_fields)


def test_defaults_come_from_the_config(monkeypatch, tmp_path):
    from airflow_tony.hooks import TonyHook
    from airflow_tony.operators import TonyTrainOperator
    from airflow_tony.sensors import TonyJobSensor

    for name, value in {"ROOT": "/configured", "USER": "etl", "QUEUE": "ml", "PYTHON": "/opt/python"}.items():
        monkeypatch.setenv(f"AIRFLOW__TONY__{name}", value)
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", "true")
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "login": "own"}))
    settings = TonyHook().get_conn().settings
    assert (settings.root, settings.user) == ("/configured", "own")

    plain = TonyTrainOperator(task_id="plain", command="true")
    own = TonyTrainOperator(task_id="own", command="true", environment="r.txt", yarn_queue="q", deferrable=False)
    jobs = [operator._job("name", {}, tmp_path) for operator in (plain, own)]
    assert [(job.queue, job.python) for job in jobs] == [("ml", "/opt/python"), ("q", None)]
    sensors = [TonyJobSensor(task_id=mode, run_name="run", mode=mode) for mode in ("poke", "reschedule")]
    assert [task.deferrable for task in (plain, own, *sensors)] == [True, False, True, False]


def test_a_plain_publish_to_is_an_outlet_on_any_file_system():
    from airflow_tony.operators import TonyTrainOperator

    def outlets(uri):
        return [each.name for each in TonyTrainOperator(task_id="train", command="true", publish_to=uri).outlets]

    for uri in ("/models/a", "hdfs:///models/a", "viewfs://cluster/models/a"):
        assert outlets(uri) == [uri]
    assert outlets("hdfs:///models/{{ ds }}") == outlets("models") == []


def test_a_link_that_airflow_did_not_take_is_sent_again(instance, monkeypatch):
    from airflow_tony._airflow.links import LinkPublisher

    stored, said, failures = {}, [], [OSError("down")]

    def set_xcom(_, key, value):
        if failures:
            raise failures.pop()
        stored[key] = value

    monkeypatch.setattr(type(instance), "set_xcom", set_xcom)
    run = SimpleNamespace(details=SimpleNamespace(application_page=lambda _: "http://yarn/app"))
    links = LinkPublisher(instance, run, said.append)
    for _ in range(2):
        links.publish(SimpleNamespace(status=SimpleNamespace(tensorboard=None)))
    assert stored["_link_TonyYarnLink"] == "http://yarn/app" and len(said) == 1


def test_the_link_to_a_tasks_page_keeps_the_prefix_of_a_proxy(instance, monkeypatch):
    path = "dags/dag/runs/manual__2013-01-01T00%3A00%3A00%2B00%3A00/tasks/train"
    for base, page in (("https://proxy/team/airflow/", f"https://proxy/team/airflow/{path}"), ("", path)):
        monkeypatch.setenv("AIRFLOW__API__BASE_URL", base)
        assert instance.page() == page


def test_a_runs_name_never_changes(instance, monkeypatch):
    from airflow_tony._airflow.identity import run_name_of

    monkeypatch.setenv("AIRFLOW__TONY__INSTALLATION", "production")
    assert run_name_of(instance) == "dag.train.manual__2013-01-01T00-00-00-00-00.167a20b1fc"


def test_a_task_that_comes_back_from_the_triggerer_outlasts_an_outage_of_the_store(local, instance, monkeypatch):
    from airflow_tony._airflow.run_reference import RunReference
    from airflow_tony._airflow.task_try import TaskTry
    from airflow_tony._errors import UnavailableError
    from airflow_tony.operators import TonyTrainOperator

    local.succeed(local.job("", inputs={"train": local.put({"part": "rows"})}))
    location, refusals = type(local.record.location), [UnavailableError("down")] * 3
    entries = location.entries

    def after_an_outage(*arguments):
        if refusals:
            raise refusals.pop()
        return entries(*arguments)

    ti = SimpleNamespace(**instance._asdict(), try_number=1, max_tries=0)
    context = {"ti": ti, "dag_run": SimpleNamespace(start_date=None)}
    stored = RunReference(local.run, "tony_default", str(local.backends.root))
    monkeypatch.setattr(type(instance), "get_xcom", lambda *_: stored._asdict())
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "extra": local.settings}))
    monkeypatch.setattr(location, "entries", after_an_outage)
    resumed = TaskTry(TonyTrainOperator(task_id="train", command="true"), context, "tony_default")
    resumed.resume(local.run, None)
    assert not refusals and len(resumed.inputs) == 1


def test_a_chatty_job_floods_neither_the_log_nor_a_poll_and_its_last_lines_are_shown(local, instance):
    from airflow_tony._airflow.run_monitor import RunMonitor
    from airflow_tony._airflow.task_log import TaskLog

    lines = []
    logger = SimpleNamespace(info=lambda text, *parts: lines.append(text % parts))
    local.submit(local.job("for n in range(400_000): print(n, 'x' * 60, flush=True)\nprint('y' * 50_000)"))
    log = TaskLog(logger, local.run)
    RunMonitor(instance, local.client.run(local.run), log).watcher.wait()
    log.end_group()
    assert len(lines) < 2500 and lines[-3:] == [
        f"[worker:0] 399999 {'x' * 60}",
        f"[worker:0] {'y' * 2000} …",
        "::endgroup::",
    ]
    assert any(f"bytes of output are left out here. `tony logs {local.run}`" in line for line in lines)
    assert len(local.log("worker:0")) == 400_001


def test_one_event_loop_follows_200_runs_on_few_threads_and_sockets_and_makes_no_call_itself(
    yarn, instance, monkeypatch
):
    """The runs are real folders on HDFS. They share one application, since 200 would not fit the sandbox."""
    from airflow_tony.triggers import TonyJobTrigger

    application = yarn.submit(yarn.job(HOLDS_AT_STEP_5)).application_id
    claim, root = yarn.record.latest_claim(), f"hdfs:///roots/{yarn.run}"
    plan, settings = yarn.record.plan(claim), {**yarn.settings, "root": root}
    monkeypatch.setenv("AIRFLOW_CONN_MANY", json.dumps({"conn_type": "tony", "extra": settings}))
    backends = type(yarn.client)(**settings)._backends
    folders = [backends.run_folder(f"run-{number}") for number in range(200)]

    def begin(folder):
        folder.save_plan(plan)
        folder.take_claim(claim)
        folder.write_submission(1, Submission(application))

    transfer_each(begin, folders)
    callers, request = [], HttpClient.send
    monkeypatch.setattr(
        HttpClient, "send", lambda *a, **k: callers.append(threading.current_thread()) or request(*a, **k)
    )

    async def follow_all():
        pointers = [{"run": folder.name, "conn_id": "many", "root": root} for folder in folders]
        triggers = [TonyJobTrigger(instance._asdict(), pointer, 2) for pointer in pointers]
        events = asyncio.gather(*(anext(trigger.run()) for trigger in triggers))
        while not events.done() and not all(getattr(each, "_watcher", None) for each in triggers):
            await asyncio.sleep(0.1)
        followers, sockets = set(callers), len(psutil.Process().net_connections())
        ended = State("succeeded", [])
        await asyncio.to_thread(transfer_each, lambda folder: folder.write_state(Epoch(1, 1), ended), folders)
        return await asyncio.wait_for(events, 600), followers, sockets

    events, followers, sockets = asyncio.run(follow_all())
    assert [event.payload for event in events] == [{"state": "succeeded"}] * 200
    assert threading.current_thread() not in callers and 0 < len(followers) <= 8 and sockets < 50


def test_a_function_keeps_its_lines_and_strings_and_may_not_use_names_from_its_file(tmp_path):
    from airflow_tony.decorators._script import write_script

    def run(function, *args):
        command, _ = write_script(function, args, {}, tmp_path)
        variables = {"IS_CHIEF": "true", "TONY_OUTPUT_DIR": str(tmp_path)}
        return command, subprocess.run([sys.executable, *command[1:]], cwd=tmp_path, env=variables, capture_output=True)

    @staticmethod
    def describe(text: Claim):
        import inspect

        import numpy

        return [
            inspect.currentframe().f_lineno,
            numpy.float32(0.5),
            text,
            """a
# b""",
        ]

    (first, _), (second, _) = run(describe.__func__, "y"), run(describe.__func__, "x")
    assert json.loads((tmp_path / "return_value.json").read_text()) == describe("x") and first != second

    def leans(rate=PARSES):
        return logging.INFO, tmp_path

    def returns_a_set():
        return {1}

    with pytest.raises(InputError, match="leans uses PARSES, logging, tmp_path from outside itself"):
        run(leans)
    with pytest.raises(InputError, match="is given a set, and its arguments must be JSON"):
        run(describe.__func__, {1})
    assert b"cannot be returned as JSON: it holds a set" in run(returns_a_set)[1].stderr
