"""Ray Train runs a script on two workers, and restarts it after each failure. Its argument is the script."""

import json
import os
import runpy
import sys

from local_ray import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.tensorflow import TensorflowTrainer


def train(config: dict[str, str]) -> None:
    os.environ["TASK_INDEX"] = str(json.loads(os.environ["TF_CONFIG"])["task"]["index"])
    runpy.run_path(config["script"])


TensorflowTrainer(
    train,
    train_loop_config={"script": sys.argv[1]},
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(failure_config=FailureConfig(max_failures=-1)),
).fit()
ray.shutdown()
