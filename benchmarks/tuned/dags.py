"""The same learning rates, two at a time, as a study and as mapped tasks."""

import os
from pathlib import Path

from airflow.sdk import DAG

from airflow_tony.operators import TonyTrainOperator, TonyTuneOperator

TRIALS, AT_ONCE = int(os.environ["TRIALS"]), 2
RATES = [round(0.0001 * 1000 ** (number / TRIALS), 6) for number in range(TRIALS)]
JOB = {
    "task_id": "train",
    "code": str(Path(__file__).parent),
    "environment": os.environ["TRIALS_ENVIRONMENT"],
    "roles": {"worker": {"memory": "2g"}},
}

with DAG("first"):
    TonyTrainOperator(command="python train.py --rate=0.01", **JOB)

with DAG("study"):
    study = {"parameters": {"rate": RATES}, "minimize": "val_loss", "trials": TRIALS, "parallel": AT_ONCE}
    TonyTuneOperator(command="python train.py", prune=False, **study, **JOB)

with DAG("mapped"):
    commands = [f"python train.py --rate={rate}" for rate in RATES]
    TonyTrainOperator.partial(max_active_tis_per_dag=AT_ONCE, **JOB).expand(command=commands)
