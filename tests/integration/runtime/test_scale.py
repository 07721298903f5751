"""What keeps a large job or a long history cheap. The speeds themselves are the benchmarks' matter."""

import os
import re
import subprocess
import sys

import pytest

from airflow_tony import Client, InputError
from airflow_tony._backends.clusters.yarn import master
from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony.runtime.executor.process.descendants import descendants
from airflow_tony.runtime.protocol import beat_seconds
from benchmarks.crowd.drill import drill
from benchmarks.report import Report
from tests.support.rig import CHECKOUT, require


@pytest.mark.slow
def test_the_coordinator_launches_and_stops_a_gang_of_300(local):
    outcome = drill(local.client, 300, 1)
    status = local.client.status(outcome.run)
    assert (outcome.launched, outcome.stopped, len(status.tasks)) == (300, 300, 300)
    assert (status.state, status.failure.task) == ("failed", "worker:0")


def test_the_heartbeats_of_many_tasks_are_no_calls_to_hdfs(yarn, monkeypatch):
    for name, value in yarn.variables.items():
        monkeypatch.setenv(name, value)
    outcome = drill(Client("local", f"hdfs:///{yarn.run}"), 100, 4)
    assert 0 < outcome.calls_a_second < 20  # they send 200 heartbeats a second


def test_a_large_gang_beats_less_often_but_well_within_the_timeout():
    assert [beat_seconds(tasks, 20) for tasks in (2, 200, 1000, 10_000)] == [0.5, 0.5, 2.5, 5]


def configured(folder, properties):
    text = "".join(f"<property><name>{name}</name><value>{value}</value></property>" for name, value in properties)
    (folder / "core-site.xml").write_text(f"<configuration>{text}</configuration>")
    return HadoopConfiguration(folder)


def test_the_master_gets_no_variable_of_javas_that_the_nodes_set(tmp_path):
    key = "yarn.nodemanager.admin-env"
    nodes = configured(tmp_path, [(key, "A=1, _JAVA_OPTIONS=-Da=b"), (f"{key}.JAVA_TOOL_OPTIONS", "-Dc=d")])
    assert list(master.java_variables(1280, nodes)) == ["JDK_JAVA_OPTIONS"]


def test_the_master_grows_with_the_job_and_its_heap_wins_over_skeins(tmp_path):
    assert [master.memory_mib(tasks) for tasks in (2, 249, 1000)] == [768, 768, 1280]
    require("java")
    command = ["java", "-Xmx128M", "-XX:+PrintFlagsFinal", "-version"]
    variables = master.java_variables(1280, configured(tmp_path, []))
    flags = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert re.findall(r" MaxHeapSize +:?= (\d+)", flags.stdout) == [str(384 * 2**20)]


def test_a_tail_leaves_out_earlier_output_and_says_how_much(local):
    local.succeed(local.job('print(*(f"line {n}" for n in range(1000)), sep="\\n")'))
    done = local.tony("logs", local.run, "--task", "worker:0", "--tail-bytes", "30")
    assert done.stdout.splitlines() == ["line 997", "line 998", "line 999"]
    assert "bytes of earlier output are left out" in done.stderr
    lines = []
    local.client.wait(local.run, on_line=lines.append, tail_bytes=30)
    assert [line.text for line in lines if line.source == "worker:0"] == done.stdout.splitlines()
    with pytest.raises(InputError, match="tail_bytes: must be at least 0"):
        local.client.logs(local.run, tail_bytes=-1)


def test_a_limited_list_has_the_latest_runs_and_says_how_many_there_are(local):
    local.client.wait(local.client.submit(local.job(""), "older").run)
    local.succeed(local.job(""))
    done = local.tony("list", "--limit", "1")
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == [local.run]
    assert "the latest 1 of 2 runs" in done.stderr
    assert [each.run for each in local.client.list()] == [local.run, "older"]
    with pytest.raises(InputError, match="limit: must be at least 1"):
        local.client.list(0)


def test_the_list_of_descendants_finds_grandchildren_and_forgets_the_dead():
    with subprocess.Popen(["bash", "-c", "cat <&0 & echo $!; wait"], stdin=-1, stdout=-1) as child:
        family = {child.pid, int(child.stdout.readline())}
        found = {each.pid for each in descendants()}
        assert family <= found and not found & {os.getpid(), os.getppid()}
    assert not family & {each.pid for each in descendants()}


def test_a_missed_target_fails_the_benchmark(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("benchmarks.report.RESULTS", tmp_path)
    report = Report("example")
    report.judge("fast enough", report.show("speed", [1, 9, 4]), least=3)
    report.finish()
    report.judge("small enough", 2, most=1)
    with pytest.raises(SystemExit, match=r"^Missed: small enough$"):
        report.finish()
    assert "4 (1 to 9, of 3)" in capsys.readouterr().out
    unknown = subprocess.run([sys.executable, "-m", "benchmarks", "x"], cwd=CHECKOUT, capture_output=True, text=True)
    assert unknown.returncode == 1 and "ONLY takes orchestration" in unknown.stderr
