"""Each test passes its own folders and its connection in the DAG run's conf."""

import os
import threading
from datetime import datetime, timedelta

from airflow.providers.openlineage.utils.selective_enable import enable_lineage
from airflow.sdk import DAG, Asset, AssetAlias, task
from airflow.sdk.log import mask_secret

from airflow_tony import Role
from airflow_tony.operators import (
    TonyApprovalOperator,
    TonyListModelsOperator,
    TonyPromoteOperator,
    TonyRollbackOperator,
    TonyShowModelOperator,
    TonyTrainOperator,
    TonyTuneOperator,
)
from airflow_tony.sensors import TonyInputSensor, TonyJobSensor

PLACE = {
    "python": "{{ dag_run.conf.python }}",
    "tony_conn_id": "{{ dag_run.conf.connection }}",
    "retry_delay": timedelta(seconds=1),
}
JOB = {
    **PLACE,
    "code": "{{ dag_run.conf.code }}",
    "command": ["python", "train.py"],
    "roles": {"worker": Role(memory="512m", env={"GATE": "{{ dag_run.conf.env.GATE }}"})},
}
NAMED = {**JOB, "run_name": "{{ dag_run.conf.run }}", "env": {"SEED": "{{ var.value.get(run_id, '1') }}"}}
SENSOR = {"task_id": "watch", "poke_interval": 1}
# Sooner, and the scheduler may queue the next poke before it hears of the last one's end, and fail the task.
RESCHEDULED = {"task_id": "watch", "mode": "reschedule", "poke_interval": 15}

for place, deferrable in (("worker", False), ("triggerer", True)):
    with DAG(f"once_on_{place}"):
        TonyTrainOperator(task_id="train", deferrable=deferrable, **NAMED)

    with DAG(f"limited_on_{place}"):
        TonyTrainOperator(task_id="train", deferrable=deferrable, execution_timeout=timedelta(seconds=25), **NAMED)


class SlowToSubmit(TonyTrainOperator):
    """A Variable can have it hold, or fail, before its submit."""

    def _job(self, default_name, context, scratch):
        if hold := context["var"]["value"].get(f"hold-{context['run_id']}", None):
            if hold == "fail":
                mask_secret("its password")
                raise OSError("<b>no</b> job with its password")
            self.log.info("Holding")
            threading.Event().wait()
        return super()._job(default_name, context, scratch)


with DAG("cleared"):
    SlowToSubmit(task_id="train", deferrable=True, restarts=1, **NAMED)

with DAG("tuned"):
    study = {"parameters": {"rate": [0.3, 0.6, 1.2]}, "minimize": "loss", "trials": 3, "parallel": 1, "prune": False}
    TonyTuneOperator(task_id="train", publish_to=f"{os.environ['AIRFLOW_HOME']}/models", **study, **JOB)

with DAG("retried"):
    TonyTrainOperator(task_id="train", retries=1, deferrable=True, **NAMED)
    TonyJobSensor(train_task_id="train", wait_through_retries=True, deferrable=True, **SENSOR)

with DAG("secretive"):
    secrets = {
        "PASSWORD": "connection:vault.example",
        "EXTRA": "connection:vault.example.extra.more",
        "VALUE": "variable:plain_name",
    }
    TonyTrainOperator(task_id="train", secrets=secrets, deferrable=True, **NAMED)
    TonyJobSensor(train_task_id="train", deferrable=True, **SENSOR)

with DAG("persistent"):
    TonyTrainOperator(task_id="train", retries=3, **NAMED)

with DAG("patient"):
    TonyTrainOperator(task_id="train", retries=1, **{**NAMED, "retry_delay": timedelta(hours=1)})

with DAG("invalid"):
    TonyTrainOperator(task_id="train", retries=3, **{**NAMED, "roles": {"worker": {"instances": "{{ 1 - 1 }}"}}})
    TonyJobSensor(train_task_id="train", **RESCHEDULED)

with DAG("sweep"):
    rates = [{"RATE": "1"}, {"RATE": "2"}]
    TonyTrainOperator.partial(task_id="train", **{**JOB, "code": "beside the dag"}).expand(env=rates)
    TonyJobSensor.partial(train_task_id="train", **SENSOR).expand(until=["end", "end"])

with DAG("backfilled", schedule="@daily", start_date=datetime(2013, 1, 1), end_date=datetime(2013, 1, 9)):
    TonyTrainOperator(task_id="train", **{**JOB, "code": "beside the dag"}, env={"RATE": "{{ logical_date.day }}"})

with DAG("dated", schedule="@daily", start_date=datetime(2013, 12, 1), end_date=datetime(2013, 12, 31)):
    MODELS = "{{ dag_run.conf.env.GATE }}/models"

    @task.tony(start_from=MODELS, publish_to=MODELS, outlets=[Asset("dated")], roles=JOB["roles"], **PLACE)
    def learn(ds=None):
        import os
        import pathlib

        earlier = [pathlib.Path(os.environ["TONY_START_FROM"]).read_text()] if "TONY_START_FROM" in os.environ else []
        pathlib.Path(os.environ["TONY_OUTPUT_DIR"], "model.keras").write_text(" ".join([*earlier, ds[-2:]]))

    learn()

with DAG("approved", params={"no_part_of_the_form": 1}):
    FOLDER = {"folder": MODELS, "tony_conn_id": PLACE["tony_conn_id"]}
    ANNOUNCED = {"outlets": [Asset("approved")]}
    trials = TonyTrainOperator.partial(
        task_id="train", publish_to=MODELS, require_approval=True, max_active_tis_per_dag=1, **ANNOUNCED, **JOB
    ).expand(env=[{"LOSS": "0.19"}, {"LOSS": "1.023"}])
    HELD = "{{ ti.xcom_pull('train', map_indexes=0).model }}"
    approve = TonyApprovalOperator(task_id="approve", model=HELD, **ANNOUNCED, **FOLDER)
    rollback = TonyRollbackOperator(task_id="rollback", reason="drill", **ANNOUNCED, **FOLDER)
    promote = TonyPromoteOperator(task_id="promote", model=approve.output["uri"], reason="drill is over", **FOLDER)
    readers = [TonyListModelsOperator(task_id="list", **FOLDER), TonyShowModelOperator(task_id="show", **FOLDER)]
    trials >> approve >> rollback >> promote >> readers

with DAG("detached"):
    submit = TonyTrainOperator(task_id="train", wait_for_completion=False, **JOB)
    submit >> TonyJobSensor(train_task_id="train", outlets=[AssetAlias("watched")], **RESCHEDULED)

with DAG("windowed"):
    TonyInputSensor(
        task_id="wait",
        inputs={"train": {"table": "{{ dag_run.conf.table }}", "where": "{{ dag_run.conf.where }}"}},
        tony_conn_id=PLACE["tony_conn_id"],
        deferrable=True,
        poke_interval=1,
    )

with DAG("elsewhere"):
    TonyJobSensor(train_dag_id="detached", train_task_id="train", deferrable=True, **SENSOR)

with enable_lineage(DAG("shown")):
    TonyTrainOperator(
        task_id="train",
        inputs={"train": "{{ dag_run.conf.data }}"},
        publish_to="hdfs:///models/shown",
        restarts=1,
        deferrable=True,
        **{**NAMED, "roles": {"worker": {**JOB["roles"]["worker"].model_dump(), "instances": 2}}},
    )

with DAG("consumer", schedule=Asset("hdfs:///models/shown")):

    @task
    def read(triggering_asset_events=None):
        return [event.extra for events in triggering_asset_events.values() for event in events]

    read()

with DAG("decorated"):

    @task
    def numbers():
        return [1, 2, 3]

    @task.tony(roles={"worker": {"instances": 2, "memory": "512m"}}, deferrable=True, **PLACE)
    def total(numbers: list[int], factor, run_id=None) -> dict[str, object]:
        import os

        return {"total": sum(numbers) * factor, "task": os.environ["TASK_INDEX"], "run_id": run_id}

    @task.tony(**PLACE)
    def invert(number):
        return 1 / number

    invert.expand(number=[4, 0])
    total(numbers(), factor=2)

with DAG("from_tony"):
    TonyTrainOperator(
        task_id="train",
        tony_xml="{{ dag_run.conf.xml }}",
        tony_overrides={
            "src_dir": "{{ dag_run.conf.code }}",
            "python_binary_path": "{{ dag_run.conf.python }}",
            "executes": "train.py",
            "task_params": "{{ run_id }}",
            "tony.worker.instances": 1,
        },
        env={"GATE": "{{ dag_run.conf.env.GATE }}"},
        tony_conn_id=PLACE["tony_conn_id"],
    )
