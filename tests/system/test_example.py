"""The demo and the example DAGs, as they are."""

import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from datetime import date, datetime
from itertools import takewhile

import psutil
import pytest

from airflow_tony.cli.sandbox.layout import Mode
from demo.airflow_api import AirflowApi
from tests.support.rig import CHECKOUT, Rig
from tests.support.tables import read_parquet

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]


def test_features_stop_at_the_logical_date_and_know_only_the_weather_before_departure(spark):
    import pyarrow as pa

    features = runpy.run_path(str(CHECKOUT / "dags/examples/flight_delays/features.py"))

    def flight(day, delay):
        schedule = dict.fromkeys(features["SCHEDULE"], 1) | {"year": 2013, "day": day, "origin": "JFK"}
        return schedule | {"time_hour": datetime(2013, 1, day, 10), "arr_delay": delay}

    def observed(hour):
        values = dict.fromkeys(features["WEATHER"], float(hour))
        return values | {"origin": "JFK", "time_hour": datetime(2013, 1, 1, hour)}

    flights, weather = [flight(1, 16), flight(1, None), flight(2, 0)], [observed(hour) for hour in (8, 9, 10, 11)]
    frames = [spark.createDataFrame(pa.Table.from_pylist(rows)) for rows in (flights, weather)]
    (row,) = features["build_features"](*frames, date(2013, 1, 1)).collect()
    assert (row.temp, row.recent_precip, row.departures, row.late) == (9, 17, 2, 1) and "arr_delay" not in row


@pytest.mark.timeout(1800)
@pytest.mark.xdist_group("alone")  # after those tests, so that none of them waits for it
def test_the_demo_trains_through_a_kill_serves_the_other_examples_and_stops_what_it_started(yarn):
    with serving(yarn, "demo", "--serve", "--quick") as (airflow, output):
        check_the_demo(yarn, output)
        assert airflow.api("GET", "importErrors")["import_errors"] == []
        others = {"spark_delays", "flink_delays", "daily_delays", "delay_sweep"}
        assert others < {each["dag_id"] for each in airflow.api("GET", "dags")["dags"]}


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_on_hadoop_3_3_the_demo_ends_with_the_weights_of_an_undisturbed_run(another_sandbox, tmp_path):
    sandbox = another_sandbox()
    sandbox.up(nodes=2, mode=Mode(hadoop="3.3.6"))
    with Rig(tmp_path, sandbox) as rig:
        assert rig.backends.resource_manager.nodes("RUNNING")[0]["version"] == "3.3.6"
        with started(rig, "demo") as demo:
            output = demo.stdout.read()
            assert demo.wait() == 0, output
        check_the_demo(rig, output)
        assert "the same weights as an undisturbed run" in output


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.alone
def test_the_elastic_demo_loses_a_container_gains_two_and_ends_with_the_auc_of_a_fixed_size(yarn):
    with started(yarn, "demo", "--elastic") as demo:
        print(output := demo.stdout.read())
        assert demo.wait() == 0
    elastic, fixed = re.findall(r"Workers: (.*)\. AUC after [\d,]+ steps: (\S+)", output)
    assert re.fullmatch(r"2 from step 0, 1 from step \S+, 3 from step \S+", elastic[0]) and fixed[0] == "2 from step 0"
    assert float(elastic[1]) == pytest.approx(float(fixed[1]), abs=0.003) and "Restart" not in output


@contextmanager
def started(yarn, *module_and_arguments):
    """A program of demo/, which must stop its Airflow and leave the sandbox up, since it did not start that."""
    home = yarn.sandbox.layout.folder.parent
    command, variables = [sys.executable, "-m", *module_and_arguments], {**os.environ, "TONY_HOME": str(home)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=CHECKOUT, env=variables, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            rest = process.communicate()[0]
    assert process.returncode == 0, rest
    assert [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home / "airflow")] == []
    assert yarn.sandbox.is_up()


@contextmanager
def serving(yarn, *module_and_arguments):
    """Yields the program's Airflow, and what it printed until that was ready."""
    with started(yarn, *module_and_arguments) as process:
        output = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
        print(output)  # shown if the test has failed
        url, password = re.search(r"Airflow: (http://127.0.0.1:\d+)\nLogin: +admin / (\S+)", output).groups()
        airflow = AirflowApi(url, password, yarn.sandbox.layout.folder.parent / "airflow")
        airflow.log_in()
        yield airflow, output


def check_the_demo(yarn, output):
    step = re.search(r"retry resumed from step ([\d,]+), ", output)[1]
    assert f"[worker:0] [tony] Resuming at step {step}." in output
    assert yarn.yarn_report(re.search(r"(\S+) was killed in mid-training", output)[1])["state"] == "KILLED"
    auc = float(re.search(r"AUC on held-out days: (\S+)", output)[1])
    assert auc >= 0.68
    model = yarn.locate(re.search(r"Model: (\S+/1)\n", output)[1])
    assert (model / "model.keras").read().startswith(b"PK")
    table = json.loads((model / "assets.extra/tony-run.json").read())["inputs"]["train"]["table"]
    assert (table["name"], table["snapshot"]) == ("ml.flight_features", "0") and "labels, as version 1" in output
    scores = read_parquet(yarn.locate(re.search(r"Scores of 52,916 flights: (\S+)", output)[1])).to_pandas()
    assert len(scores) == len(scores.drop_duplicates(["date", "carrier", "flight", "origin"])) == 52_916
    late, ranks = scores["late"] == 1, scores["prediction"].rank()
    assert (ranks[late].mean() - (late.sum() + 1) / 2) / (~late).sum() == pytest.approx(auc, abs=0.002)
    assert "watch is success" in output
    progress = re.findall(r"running; step .*", output)
    assert progress and len(set(progress)) == len(progress) and not re.search(r"^\S+ +watch ", output, re.M)


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.xdist_group("alone")
def test_the_other_example_dags_train_on_the_flights(yarn):
    with serving(yarn, "demo.serve") as (airflow, _):
        airflow.trigger("flink_delays", "stream")
        airflow.trigger("spark_delays", "fed", conf={"until": "2013-01-31"})
        until_success(airflow, "flink_delays", "stream")
        streamed = airflow.xcom("flink_delays", "stream", "finish")
        assert streamed["step"] >= 327_346 / 256 and streamed["published"].endswith("/stream_models/3")
        until_success(airflow, "spark_delays", "fed")
        assert airflow.xcom("spark_delays", "fed", "train")["metrics"]["val_auc"] > 0.55


def until_success(airflow, dag, run):
    def state():
        return airflow.api("GET", f"dags/{dag}/dagRuns/{run}")["state"]

    airflow.wait_for(f"{dag} {run}", lambda: state() in ("success", "failed"), 900)
    assert state() == "success", airflow.log(dag, run, "train", 1)
