"""The Models tab with 1,000 versions and the Compare tab with 200 trials, from HDFS through a real Airflow to Chromium.

VERSIONS and TRIALS change those numbers.
"""

import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace

from airflow_tony import Client
from airflow_tony._core.models.versions import PROVENANCE
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report
from demo.airflow_server import AirflowServer
from demo.browser import chromium_page

_MODELS = "hdfs:///benchmark/models"
_ROUNDS = 7
# From the start of the navigation to the frame after the one in which the element came.
_PAINTED = """selector => document.querySelector(selector) &&
    new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""


def add_versions(client: Client, count: int) -> None:
    """Copies of the study's own record, one for each later day."""
    record, base = client.models(_MODELS).show().provenance, client.file_systems.locate(_MODELS)

    def add(number: int) -> None:
        assert record and record.action and record.data_date
        days, noise = timedelta(days=number), random.Random(number)
        metrics: dict[str, float | None] = {
            name: (each or 0) + noise.random() / 20 for name, each in record.metrics.items()
        }
        action = replace(record.action, time=record.action.time + days)
        copy = replace(record, key=str(number), metrics=metrics, data_date=record.data_date + days, action=action)
        (base / f"{number}/{PROVENANCE}").create([msgspec.json.encode(copy)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(2, count + 1)))
    assert len(client.models(_MODELS).list()) == count  # which writes the index, as each publishing does


def measure(airflow: AirflowServer, report: Report, versions: int, trials: int) -> None:
    views = [
        (f"Models, {versions:,} versions", "models", "#provenance dd", "#versions .pager", versions),
        (f"Compare, {trials:,} trials", "compare", "#scatter canvas", "#rows .pager", trials),
    ]
    with chromium_page(1500, 1000) as page:
        page.context.add_cookies([{"name": "_token", "value": airflow.token("admin"), "url": airflow.url}])
        for what, route, drawn_last, pager, rows in views:
            seconds = []
            for _ in range(_ROUNDS + 1):
                page.goto(f"{airflow.url}/tony/{route}?dag_id=viewed", wait_until="commit")
                seconds.append(page.wait_for_function(_PAINTED, arg=drawn_last).json_value() / 1000)
            assert f"of {rows:,}" in page.locator(pager).inner_text()
            report.show(f"{what}: the first load after the API server's start", seconds[:1], "s")
            report.judge("seconds", report.show(what, seconds[1:], "s"), most=1)


def main() -> None:
    versions, trials = (int(os.environ.get(name) or size) for name, size in (("VERSIONS", 1000), ("TRIALS", 200)))
    report = Report("pages")
    with sandbox_client(nodes=1) as client, tempfile.TemporaryDirectory(prefix="tony-bench-") as home:
        variables = {"TRIALS": str(trials), "MODELS": _MODELS, "TONY_ROOT": client.root}
        airflow = AirflowServer(Path(home), Path(__file__).parent / "viewed", variables)
        try:
            airflow.start()
            airflow.trigger("viewed", "benchmark")
            state = airflow.wait_for(
                "the study",
                lambda: {"success", "failed"} & {airflow.task_instances("viewed", "benchmark")["train"]["state"]},
                3600,
            )
            if state != {"success"}:
                raise RuntimeError(
                    "\n".join(["The study has failed.", *airflow.log("viewed", "benchmark", "train", 1)])
                )
            add_versions(client, versions)
            measure(airflow, report, versions, trials)
        finally:
            airflow.stop()
    report.finish()


if __name__ == "__main__":
    main()
