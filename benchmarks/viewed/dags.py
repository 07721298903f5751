"""A study of trials that take no time, for the pages to show."""

import os
import sys

from airflow.sdk import DAG

from airflow_tony.operators import TonyTuneOperator

with DAG("viewed"):
    TonyTuneOperator(
        task_id="train",
        code="code",
        command="python train.py",
        python=sys.executable,
        parameters={"rate": {"low": 0.0001, "high": 0.1, "log": True}, "layers": {"low": 1, "high": 8}},
        minimize="val_loss",
        trials=os.environ["TRIALS"],
        parallel=2,
        sampler="random",
        prune=False,
        publish_to=os.environ["MODELS"],
    )
