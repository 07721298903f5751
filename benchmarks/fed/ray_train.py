"""Ray Train runs a script on two workers, and restarts it after each failure. Its argument is the script."""

import json
import os
import runpy
import sys

from local_ray import ray
from ray.train import Checkpoint, FailureConfig, RunConfig, ScalingConfig, report
from ray.train.tensorflow import TensorflowTrainer


def on_save(step: int, folder: str) -> None:
    """Ray stores the chief's checkpoint, as airflow-tony does by itself. Every worker must report."""
    report({"step": step}, Checkpoint.from_directory(folder) if os.environ["TASK_INDEX"] == "0" else None)


def train(config: dict[str, str]) -> None:
    os.environ["TASK_INDEX"] = str(json.loads(os.environ["TF_CONFIG"])["task"]["index"])
    runpy.run_path(config["script"], {"on_save": on_save})


TensorflowTrainer(
    train,
    train_loop_config={"script": sys.argv[1]},
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(storage_path=os.path.abspath("results"), failure_config=FailureConfig(max_failures=-1)),
).fit()
ray.shutdown()
