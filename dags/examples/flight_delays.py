"""Will a flight from New York arrive over 15 minutes late? Spark makes the features, and TensorFlow learns them.

Spark writes a Delta table, so it needs Delta Lake's jars, and the Airflow workers need the extra `delta`.

The data is nycflights13 (CC0): Hadley Wickham's collection of records from the US Bureau of Transportation
Statistics and the Iowa Environmental Mesonet.
"""

from datetime import datetime, timedelta
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

from airflow_tony.operators import TonyPredictOperator, TonyTrainOperator
from airflow_tony.sensors import TonyJobSensor

# A run that is triggered by hand may have no logical date.
UNTIL = "{{ (dag_run.logical_date or dag_run.run_after).strftime('%Y-%m-%d') }}"
SINCE = "{{ ((dag_run.logical_date or dag_run.run_after) - macros.timedelta(days=270)).strftime('%Y-%m-%d') }}"
WAREHOUSE = "hdfs:///tmp/flight_delays/warehouse"
FEATURES = {"table": "ml.flight_features", "catalog": WAREHOUSE}
TRAIN = {**FEATURES, "where": f"date > '{SINCE}' and date <= '{UNTIL}' and not held_out"}
TEST = {**FEATURES, "where": f"date > '{SINCE}' and date <= '{UNTIL}' and held_out"}
WORKERS = {"min": "{{ params.min_workers }}", "max": "{{ params.max_workers }}"}
ENVIRONMENT = "flight_delays/requirements.txt"

with DAG(
    "flight_delays",
    schedule="0 0 L * *",
    start_date=datetime(2013, 1, 1),
    end_date=datetime(2013, 12, 31),
    catchup=False,
    max_active_runs=1,
    params={"epochs": 8, "min_workers": 2, "max_workers": 2},
    doc_md=__doc__,
):
    features = SparkSubmitOperator(
        task_id="features",
        application=str(Path(__file__).parent / "flight_delays" / "features.py"),
        application_args=["--until", UNTIL, "--output", f"{WAREHOUSE}/ml/flight_features"],
        conf={
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": "1",  # the table's log is small
        },
        name="flight delay features",
        num_executors=1,
        executor_cores=2,
        durable=False,
    )
    train = TonyTrainOperator(
        task_id="train",
        code="flight_delays/model",
        command="python train.py --epochs {{ params.epochs }}",
        environment=ENVIRONMENT,
        roles={"worker": {"instances": WORKERS, "memory": "2g"}},
        inputs={"train": TRAIN, "test": TEST},
        thresholds={"val_auc": ">= 0.65"},
        publish_to="hdfs:///tmp/flight_delays/models",
        stall_timeout="10m",
        retries=2,
        retry_delay=timedelta(seconds=5),
    )
    score = TonyPredictOperator(
        task_id="score",
        model=train.output["published"],
        data=TEST,
        output_path=f"hdfs:///tmp/flight_delays/scores/ds={UNTIL}",
        key_columns=["date", "carrier", "flight", "origin", "late"],
        environment=ENVIRONMENT,
        workers=2,
        retries=2,
        retry_delay=timedelta(seconds=5),
    )
    watch = TonyJobSensor(task_id="watch", train_task_id="train", wait_through_retries=True, poke_interval=5)

    features >> [train, watch]
    train >> score
