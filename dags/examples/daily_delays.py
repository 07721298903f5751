"""A model's life: each day tunes a model, compares it with the served one, and asks a person before it is served.

Trigger it for any logical date from February to December of 2013, or backfill those days. With `spoil`, the training
gets wrong labels, and its model is refused. The DAG's Models tab lists the versions, and rolls back.

The data is nycflights13 (CC0), collected by Hadley Wickham from the US Bureau of Transportation Statistics.
"""

import os
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, task

from airflow_tony.operators import TonyApprovalOperator, TonyTuneOperator

MODELS = os.environ.get("DAILY_DELAYS_MODELS", "hdfs:///tmp/daily_delays/models")
DAY = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}"
# A stand-in for a table. It lies on the worker's disk, so both tasks must run on one machine.
DATA = f"{tempfile.gettempdir()}/daily_delays-{os.getuid()}/{DAY}"

with DAG(
    "daily_delays",
    schedule="@daily",
    start_date=datetime(2013, 2, 1),
    end_date=datetime(2013, 12, 31),
    catchup=False,
    max_active_runs=1,
    params={"spoil": False},
    doc_md=__doc__,
):
    extract = BashOperator(
        task_id="extract",
        bash_command=f"{sys.executable} extract.py {DAY} {DATA} " + "{{ '--spoil' if params.spoil else '' }}",
        cwd=str(Path(__file__).parent / "flight_delays/by_day"),
    )
    tune = TonyTuneOperator(
        task_id="tune",
        code="flight_delays/by_day",
        command="python train.py",
        environment="flight_delays/requirements.txt",
        inputs={name: f"{DATA}/{name}.parquet" for name in ("train", "valid")},
        env={"RATE": "{rate}"},
        parameters={"rate": {"low": 0.003, "high": 0.03, "log": True}},
        maximize="val_auc",
        trials=3,
        start_from=MODELS,
        publish_to=MODELS,
        thresholds={"val_auc": ">= 0.55"},
        compare={
            "data": "valid",
            "label": "late",
            "margins": {"auc": 0.02},
            "slices": ["carrier"],
            "slice_margins": {"auc": 0.1},
            "min_slice_rows": 500,
        },
        require_approval=True,
        keep_versions=30,
        deferrable=True,
        retries=2,
    )
    approve = TonyApprovalOperator(
        task_id="approve",
        folder=MODELS,
        model=tune.output["model"],
        response_timeout=timedelta(hours=12),
        defaults="Reject",
    )

    @task.branch
    def route(verdict: str) -> str:
        return "alert" if verdict == "refused" else "approve"

    @task
    def alert(reason: str) -> str:
        return f"Today's model was refused: {reason}"

    extract >> tune
    route(tune.output["verdict"]) >> [approve, alert(tune.output["verdict_reason"])]

with DAG("daily_delays_report", schedule=Asset(MODELS), doc_md="Runs on each model that `daily_delays` publishes."):

    @task
    def report(triggering_asset_events=None) -> list[str]:
        extras = [event.extra for event in triggering_asset_events[Asset(MODELS)]]
        return [f"{extra['uri']}: AUC {extra['metrics']['val_auc']:.3f}" for extra in extras]

    report()
