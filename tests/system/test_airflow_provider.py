"""The provider's other parts, under a real scheduler, API server and triggerer."""

import json
import sqlite3
import uuid
from contextlib import closing

from airflow_tony._core.run_store.records import EXPIRED, StopRequest
from tests.support.airflow_rig import TALKS_AT_STEP_5, DagRun, connect
from tests.support.catalogs import WINDOW, days, write_delta
from tests.support.leaks import files_with
from tests.support.rig import HOLDS_AT_STEP_5, closed_url
from tests.support.site_files import site_file


def test_the_connection_has_a_form_and_a_test_and_the_config_has_a_section(airflow, yarn):
    assert "airflow-tony" in [each["package_name"] for each in airflow.api("GET", "providers")["providers"]]
    forms = airflow.api("GET", "../../ui/connections/hook_meta")
    (form,) = [each for each in forms if each["connection_type"] == "tony"]
    assert {"hadoop_conf_dir", "classpath", "root"} < set(form["extra_fields"])

    def outcome(**settings):
        body = {"connection_id": "tried", "conn_type": "tony", "extra": json.dumps({**yarn.settings, **settings})}
        return airflow.api("POST", "connections/test", body)

    url = closed_url()
    assert outcome()["status"] and "The yarn cluster answers" in outcome()["message"]
    assert not outcome(resource_manager_url=url)["status"] and url in outcome(resource_manager_url=url)["message"]
    assert "installation" in [
        each["key"] for each in airflow.api("GET", "config?section=tony")["sections"][0]["options"]
    ]


def test_a_deferred_task_outlives_its_triggerer_and_waits_on_a_worker_where_that_lacks_the_cluster(airflow, local):
    dag_run = DagRun(airflow, "retried", local, TALKS_AT_STEP_5)
    dag_run.until_logged("train", "[worker:0] from step 0")
    dag_run.until("watch", "deferred")
    airflow.stop("triggerer")
    airflow.start_again("triggerer")
    local.open("say-restarted")
    dag_run.until_logged("train", "[worker:0] say-restarted")
    dag_run.until("train", "deferred")

    airflow.stop("triggerer")
    lacking = json.dumps({"conn_type": "tony", "extra": {"hadoop_conf_dir": "/no/such/conf"}})
    airflow.start_again("triggerer", {f"AIRFLOW_CONN_{local.run.upper()}": lacking})
    for task in ("train", "watch"):
        dag_run.until_logged(task, "Airflow's triggerer cannot read run")
        assert "/no/such/conf" in dag_run.log(task) and "credentials for the cluster" in dag_run.log(task)
    local.open("go")
    dag_run.until("train", "success")
    dag_run.until("watch", "success")
    assert (dag_run.result("train")["tries"], dag_run.log("train").count("[worker:0] from step 0")) == (1, 1)


def test_an_operator_leaves_the_waiting_to_sensors_in_its_own_dag_and_in_another(airflow, local):
    connect(airflow, local)
    watcher = DagRun(airflow, "elsewhere", local)
    watcher.until("watch", "deferred")
    dag_run = DagRun(airflow, "detached", local)
    dag_run.until("train", "success")
    local.run = dag_run.result("train")["run"]
    dag_run.until("watch", "up_for_reschedule")
    watcher.until_logged("watch", f"Run {local.run} is running")
    local.open("go")
    assert (dag_run.until_ended(), watcher.until_ended()) == ("success", "success")
    assert dag_run.result("watch") == watcher.result("watch") == local.status().to_dict()
    (event,) = airflow.api("GET", "assets/events?source_dag_id=detached")["asset_events"]
    assert (event["extra"]["uri"], event["extra"]["metrics"]) == (local.status().output, {"loss": 0.25})


def test_the_triggerer_waits_for_a_missing_day_of_a_table(airflow, local):
    table = write_delta(local.folder / "table", days(2, 4))
    dag_run = DagRun(airflow, "windowed", local, table=table, where=WINDOW)
    dag_run.until("wait", "deferred")
    airflow.wait_for("the triggerer's look", lambda: dag_run.log("wait").count("has no data for 2024-01-03") > 1)
    write_delta(table, days(3))
    dag_run.until("wait", "success")
    assert "waits on its worker" not in dag_run.log("wait")


def test_a_decorated_function_runs_in_every_task_and_returns_the_chiefs_result(airflow, local):
    dag_run = DagRun(airflow, "decorated", local)
    assert dag_run.until_ended() == "failed"
    assert dag_run.result("total") == {"total": 12, "task": "0", "run_id": dag_run.id}, dag_run.log("total")
    assert dag_run.result("total", key="total") == 12
    assert [task["state"] for task in dag_run.result("total", key="tony_status")["tasks"]] == ["succeeded"] * 2
    assert dag_run.result("invert", 0) == 0.25
    assert "return 1 / number" in dag_run.log("invert/map_index=1")


def test_secrets_reach_the_task_and_nothing_else_and_new_tokens_cost_no_retry(airflow, local, home):
    values = {name: uuid.uuid4().hex for name in ("PASSWORD", "EXTRA", "VALUE")}
    vault = {"password": values["PASSWORD"], "extra": json.dumps({"more": values["EXTRA"]})}
    airflow.api("POST", "connections", {"connection_id": "vault.example", "conn_type": "generic", **vault})
    airflow.api("POST", "variables", {"key": "plain_name", "value": values["VALUE"]})
    tells = f'found = [os.environ[name] for name in {list(values)}]; print(found); tell(f"from-{{load()}}", found)'
    dag_run = DagRun(airflow, "secretive", local, f"{tells}{HOLDS_AT_STEP_5}raise KeyError(found)")
    assert local.told("from-0") == list(values.values())
    local.until_step_5_is_committed()
    dag_run.until("train", "deferred")

    local.record.request_stop(1, StopRequest("As if its tokens were ending.", kind=EXPIRED))
    assert local.told("from-5") == list(values.values())
    dag_run.until("train", "deferred")
    dag_run.until("watch", "deferred")
    local.open("go")
    assert dag_run.until_ended() == "failed"
    assert "KeyError: ['****" in dag_run.log("train") and "KeyError: ['****" in dag_run.log("watch")
    assert files_with(values.values(), home / "test-airflow/logs", local.folder / "root") == []
    with closing(sqlite3.connect(next((home / "test-airflow").glob("*.db")))) as database:
        tables = {line.split()[2] for line in database.iterdump() if any(value in line for value in values.values())}
    assert tables <= {'"connection"', '"variable"'}


def test_the_operator_takes_a_tony_xml_from_hdfs_with_templated_overrides(airflow, yarn):
    keys = {"tony.worker.instances": 3, "tony.worker.memory": "512m", "tony.portal.url": "unused"}
    xml = yarn.put({"tony.xml": site_file(keys)}) + "/tony.xml"
    dag_run = DagRun(airflow, "from_tony", yarn, "print(sys.argv[1], os.environ['TASK_NUM'])", xml=xml)
    dag_run.until("train", "success")
    assert f"[worker:0] {dag_run.id} 1" in dag_run.log("train")
    assert "No effect: tony.portal.url" in dag_run.log("train")


def test_a_variable_or_a_connection_that_airflow_cannot_read_fails_the_task_and_changes_nothing(airflow, local, home):
    """The API server answers "not found" for a row that it cannot decrypt."""

    def execute(statement):
        with closing(sqlite3.connect(next((home / "test-airflow").glob("*.db")), timeout=60)) as database, database:
            return database.execute(statement).fetchall()

    airflow.api("POST", "connections", {**connect(airflow, local), "connection_id": "tony_default"})
    execute("replace into variable (key, val, is_encrypted) values ('tony_installation', 'unreadable', 1)")
    try:
        dag_run = DagRun(airflow, "detached", local, connection="tony_default")
        dag_run.until("train", "failed")
        dag_run.until_logged("train", "Airflow could not look up the variable tony_installation")
        assert execute("select val from variable where key = 'tony_installation'") == [("unreadable",)]

        execute("update connection set extra = 'unreadable', is_extra_encrypted = 1 where conn_id = 'tony_default'")
        dag_run.until_the_scheduler_has_seen_exits(1)
        dag_run.clear("train")
        dag_run.until("train", "failed", 2)
        dag_run.until_logged("train", "the connection tony_default, which earlier tasks have used", 2)
    finally:
        execute("delete from connection where conn_id = 'tony_default'")
        execute("delete from variable where key like 'tony_%'")
