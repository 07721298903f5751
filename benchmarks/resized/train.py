"""`training.fit` on any number of workers, with a journal of its steps.

A pause in each step stands for the work of a large model, which the workers divide. So the speed rises with their
number, as it would on separate machines.
"""

import json
import os
import time
from pathlib import Path

import keras
import numpy as np

from airflow_tony import training

JOURNAL, STEPS, WORK_SECONDS = Path(os.environ["JOURNAL"]), int(os.environ["STEPS"]), float(os.environ["WORK_SECONDS"])
BATCH = 64

strategy, me = training.strategy(), training.context()
keras.utils.set_random_seed(7)
with strategy.scope():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(32, "tanh"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.02), "mse")


def work(step: int, logs: object) -> None:
    if me.is_chief:
        with (JOURNAL / "steps").open("a") as steps:
            print(time.time(), me.workers, file=steps)
    time.sleep(WORK_SECONDS / me.workers)


x = np.random.default_rng(0).normal(size=(STEPS * BATCH, 8)).astype("float32")
callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=work)]
training.fit(model, x, np.sin(x).sum(1), BATCH, callbacks=callbacks, checkpoint_every="10s", verbose=0)
if me.is_chief:
    (JOURNAL / "weights").write_text(json.dumps(np.concatenate([w.ravel() for w in model.get_weights()]).tolist()))
