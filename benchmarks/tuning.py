"""A study of short trials, beside the same trials as mapped tasks, in a real Airflow. TRIALS is 20 by default."""

import math
import os
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import sandbox_client
from benchmarks.environment import tensorflow_venv
from benchmarks.report import Report
from demo.airflow_server import AirflowServer


def seconds_of(airflow: AirflowServer, dag: str) -> float:
    airflow.trigger(dag, "benchmark")
    began = time.monotonic()
    while (state := airflow.api("GET", f"dags/{dag}/dagRuns/benchmark")["state"]) not in ("success", "failed"):
        airflow.check()
        time.sleep(1)
    if state == "failed":
        raise RuntimeError("\n".join([f"The DAG {dag} has failed.", *airflow.log(dag, "benchmark", "train", 1)]))
    return time.monotonic() - began


def main() -> None:
    trials, report = int(os.environ.get("TRIALS") or 20), Report("tuning")
    variables = {"TRIALS": str(trials), "TRIALS_ENVIRONMENT": str(tensorflow_venv())}
    with sandbox_client(nodes=1) as client, tempfile.TemporaryDirectory(prefix="tony-bench-") as home:
        airflow = AirflowServer(Path(home), Path(__file__).parent / "tuned", {**variables, "TONY_ROOT": client.root})
        try:
            airflow.start()
            seconds_of(airflow, "first")  # it ships the environment, so that neither side pays for that
            study, mapped = (
                report.show(f"{trials} trials, two at a time: {dag}", [seconds_of(airflow, dag)], "s")
                for dag in ("study", "mapped")
            )
        finally:
            airflow.stop()
        runs = client.list()
        (tuned,) = [client.run(each.run).trials() for each in runs if each.run.startswith("study.")]
        ours = sorted(trial.value or math.nan for trial in tuned)
        theirs = sorted(each.metrics["val_loss"] or math.nan for each in runs if each.run.startswith("mapped."))
    if ours != theirs:
        raise RuntimeError(f"The two sides have different results: {ours} and {theirs}.")
    report.show("one trial of the study", [trial.seconds for trial in tuned], "s")
    report.judge("times faster", mapped / study, least=3)
    report.finish()


if __name__ == "__main__":
    main()
