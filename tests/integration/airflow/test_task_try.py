"""Operators and triggers on real runs of the local cluster, called as a worker and a triggerer call them."""

import asyncio
import json
import os
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_tony._core.run_store.records import EXPIRED, StopRequest
from tests.support.rig import HOLDS_AT_STEP_5, eventually

TRACEBACK = "Traceback (most recent call last):"


def train(rig, script, deferrable=False, **fields):
    from airflow_tony.operators import TonyTrainOperator

    return TonyTrainOperator(task_id="train", run_name=rig.run, deferrable=deferrable, **rig.fields(script, **fields))


def deferral(call, *arguments):
    from airflow.providers.common.compat.sdk import TaskDeferred

    with pytest.raises(TaskDeferred) as deferred:
        call(*arguments)
    return deferred.value.trigger


def event_of(trigger):
    return asyncio.run(anext(type(trigger)(**{**trigger.serialize()[1], "poll_seconds": 0.2}).run())).payload


def test_the_log_has_a_group_for_each_start_and_the_task_returns_the_status(local, context, log, xcoms):
    result = train(local, "print('attempt', ATTEMPT); sys.exit(ATTEMPT == 0)", restarts=1).execute(context)
    assert result == local.status().to_dict() and xcoms["tony_run"]["run"] == local.run
    outline = [line[:24] for line in log if line.startswith(("::", "[worker", "[tony] Restart"))]
    start = ["::group::Training from t", "[worker:0] attempt {}", "::endgroup::"]
    assert outline[0] == "::group::Submitting" and outline[-7:] == [
        *(line.format(0) for line in start),
        "[tony] Restart 1: worker",
        *(line.format(1) for line in start),
    ]
    assert not local.record.owner(1).awaits_result


@pytest.mark.parametrize(("failing", "deferrable"), [("worker:0", True), ("worker:1", False)])
def test_a_failure_shows_its_traceback_once_and_outside_every_group(local, context, log, failing, deferrable):
    from airflow_tony._airflow.version_compat import AirflowFailException

    script = f"if TASK == {failing!r}:\n    import a_missing_package\nwait_for('never')"
    operator = train(local, script, deferrable, workers=2)
    with pytest.raises(AirflowFailException, match="without using its retries") as failure:
        if deferrable:
            operator.execute_complete(context, event_of(deferral(operator.execute, context)))
        else:
            operator.execute(context)
    before, _, after = "\n".join([*log, str(failure.value)]).partition(TRACEBACK)
    assert TRACEBACK not in after and before.count("::group::") == before.count("::endgroup::")
    assert after.endswith("\nModuleNotFoundError: No module named 'a_missing_package'")


def test_a_deferred_task_renews_its_run_and_defers_again_with_the_arguments_that_airflow_stores(local, context, log):
    operator = train(local, HOLDS_AT_STEP_5, deferrable=True)
    trigger = deferral(operator.execute, context)
    path, arguments = trigger.serialize()
    assert (path, list(arguments)) == ("airflow_tony.triggers.TonyJobTrigger", ["instance", "pointer", "poll_seconds"])
    assert list(arguments["pointer"]) == ["run", "conn_id", "root", "owner"]
    local.until_step_5_is_committed()
    local.record.request_stop(1, StopRequest("As if its tokens were ending.", kind=EXPIRED))
    eventually(lambda: local.status().has_ended)

    trigger = deferral(operator.execute_complete, context, {"state": "lost"})
    local.open("go")
    lease = Path(local.record.owner_file(2).path)
    os.utime(lease, (0, 0))
    event = event_of(trigger)
    assert local.record.owner(2).lease_seconds == 3600 and lease.stat().st_mtime > 0
    result = operator.execute_complete(context, event)
    assert (result["state"], result["tries"], result["resumed_from_step"]) == ("succeeded", 2, 5)
    assert [log.count(f"[worker:0] from step {step}") for step in (0, 5)] == [1, 1]


def test_a_deferred_task_keeps_to_its_run_when_its_xcom_or_the_root_is_edited(local, context, xcoms, monkeypatch):
    other = local.client.submit(local.job("print('not for this DAG')"), "other")
    operator = train(local, 'wait_for("go")', deferrable=True)
    trigger = deferral(operator.execute, context)
    local.open("go")
    assert other.result() and local.wait()
    genuine = xcoms["tony_run"]
    xcoms["tony_run"] = {**genuine, "run": "other"}
    assert operator.execute_complete(context, {})["run"] == local.run

    xcoms["tony_run"] = genuine
    moved = {"conn_type": "tony", "extra": {"root": str(local.folder / "moved")}}
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps(moved))
    monkeypatch.setattr("airflow_tony.triggers._base._LEAST_SECONDS", 0)
    event = event_of(trigger)
    assert event == {"state": "succeeded"} and operator.execute_complete(context, event) == local.status().to_dict()


def test_a_clear_attaches_unless_a_setting_changed_and_a_last_try_that_cannot_submit_stops_the_run(local, context):
    from airflow_tony._airflow.version_compat import AirflowFailException

    def cleared(**fields):
        ti = context["ti"]
        ti.try_number, ti.max_tries = ti.try_number + 1, ti.try_number
        return train(local, HOLDS_AT_STEP_5, deferrable=True, **fields).execute

    deferral(train(local, HOLDS_AT_STEP_5, deferrable=True).execute, context)
    local.until_step_5_is_committed()
    deferral(cleared(), context)
    assert local.status().tries == 1
    deferral(cleared(stall_timeout="1h"), context)
    assert local.until(lambda status: status.state == "running").resumed_from_step == 5
    with pytest.raises(AirflowFailException, match="stall_timeout"):
        cleared(stall_timeout="soon")(context)
    report = local.client.run(local.run).details.report()
    assert report["state"] == "killed" and [each["try"] for each in report["applications"]] == [1, 3]
    assert [each.claim for each in report["try_records"]] == [1, 1, 2, None]


def test_a_lease_covers_the_wait_for_a_retry_and_a_task_that_does_not_wait_takes_none(local, context, monkeypatch):
    from airflow_tony._airflow.config import lease_of

    monkeypatch.setenv("AIRFLOW__TONY__LEASE", "10m")
    operator, minute = train(local, ""), timedelta(minutes=1)
    assert lease_of(operator) == 10 * minute
    operator.retries, operator.retry_delay = 2, 5 * minute
    assert lease_of(operator) == 15 * minute
    operator.retry_exponential_backoff, operator.max_retry_delay = True, 30 * minute
    assert lease_of(operator) == 40 * minute
    operator.wait_for_completion = False
    operator.execute(context)
    assert local.record.owner(1).lease_seconds is None


def test_the_finish_operator_waits_for_a_success_and_fails_on_any_other_ending(local, context):
    from airflow_tony import TonyError
    from airflow_tony.operators import TonyFinishOperator

    job, finish = local.job('wait_for("go")'), TonyFinishOperator(task_id="finish", run_name=local.run)
    local.submit(job).stop()
    for operator in (finish, TonyFinishOperator(task_id="ask", run_name=local.run, wait_for_completion=False)):
        with pytest.raises(TonyError, match="was killed"):
            operator.execute(context)
    local.submit(job)
    local.open("go")
    assert finish.execute(context)["state"] == "succeeded"


def test_both_operators_pass_every_shared_field_to_their_job(tmp_path):
    from airflow_tony.operators import TonyPredictOperator, TonyTrainOperator
    from airflow_tony.operators._base import JOB_FIELDS

    given = {"environment": "r.txt", "env": {"A": "1"}, "secrets": {"TOKEN": "variable:token"}, "group": "ml"}
    given |= {"restarts": 7, "stall_timeout": "1m", "timeout": "2h", "yarn_queue": "q", "tags": ["daily"]}
    assert {*given, "python"} == set(JOB_FIELDS)
    own = {TonyTrainOperator: {"command": "true"}, TonyPredictOperator: {"model": "m", "data": "d", "output_path": "o"}}
    for operator, fields in own.items():
        job = operator(task_id="task", **given, **fields)._job("name", {}, tmp_path)
        assert (job.environment, job.env, job.secrets, job.group) == ("r.txt", given["env"], given["secrets"], "ml")
        assert (job.restarts, job.queue, job.tags) == (7, "q", ["daily"])
        assert (job.stall_timeout.total_seconds(), job.timeout.total_seconds()) == (60, 7200)
        assert operator(task_id="task", python="/bin/p", **fields)._job("name", {}, tmp_path).python == "/bin/p"
        assert set(JOB_FIELDS) - set(operator.template_fields) == {"secrets"}


REPORTS_A_LOSS = """
from airflow_tony import training
training.report(loss=float(os.environ["LOSS"]))
(OUTPUT / "model.keras").write_text(os.environ["LOSS"])
"""


def publish(local, context, run, loss, **fields):
    """Returns the task's result, and the extras of its asset event."""
    local.run, event = run, SimpleNamespace(extra={})
    operator = train(local, REPORTS_A_LOSS, publish_to=str(local.folder / "models"), env={"LOSS": loss}, **fields)
    result = operator.execute({**context, "outlet_events": defaultdict(lambda: event)})
    return result, event.extra if operator.outlets else None


def test_a_retry_tells_what_has_become_of_its_model(local, context, log):
    models = local.client.models(local.folder / "models")
    for day in (1, 2):
        result, event = publish(local, context, f"day-{day}", day, data_date=f"2013-12-0{day}")
        assert (event["uri"], event["is_served"]) == (result["published"], True)
    assert publish(local, context, "day-1", 1, data_date="2013-12-01")[1]["is_served"] is False

    models.rollback(by="operator", reason="a drill")
    result, event = publish(local, context, "day-2", 2, data_date="2013-12-02")
    assert (result["verdict"], result["published"], event) == ("rolled_back", None, None)
    assert models.show().name == "3"


def test_the_next_best_of_a_sweep_is_announced_when_the_best_is_repeated_and_does_worse(local, context, log):
    assert publish(local, context, "best", 1, sweep="rates")[1]["is_served"]
    assert publish(local, context, "second", 2, sweep="rates")[1] is None
    context["ti"].try_number, context["ti"].max_tries = 2, 1  # as after a Clear
    result, event = publish(local, context, "best", 3, sweep="rates")
    assert (result["verdict"], event["run"], event["metrics"]) == ("outranked", "second", {"loss": 2})
    assert event["uri"] == f"{local.folder}/models/2" and event["is_served"]
