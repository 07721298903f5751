"""A deterministic two-worker training that keeps a journal of its steps, for the benchmark and the chaos run.

It goes on until the step that $JOURNAL/last-step names. A pause in each step stands for the work of a larger model.
Under another orchestrator it keeps its checkpoints beside the journal.
"""

import json
import os
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

IS_OURS = "TONY_CHECKPOINT_DIR" in os.environ
if IS_OURS:
    from airflow_tony import training

on_save = globals().get("on_save", lambda step, folder: None)  # for an orchestrator that must be told
JOURNAL = Path(os.environ["JOURNAL"])
STEPS_PER_CHECKPOINT = int(os.environ["STEPS_PER_CHECKPOINT"])
PAUSE_SECONDS = float(os.environ["PAUSE_SECONDS"])
WORKER = int(os.environ["TASK_INDEX"])

(JOURNAL / f".pids-{WORKER}").write_text(json.dumps([os.getpid(), os.getppid()]))
(JOURNAL / f".pids-{WORKER}").rename(JOURNAL / f"pids-worker:{WORKER}")

strategy = tf.distribute.MultiWorkerMirroredStrategy()
keras.utils.set_random_seed(7)
with strategy.scope():
    layers = [keras.layers.Dense(32, activation="relu"), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    optimizer = keras.optimizers.Adam(0.001)
    optimizer.build(model.trainable_variables)
checkpoint = tf.train.Checkpoint(variables=[each.value for each in (*model.variables, *optimizer.variables)])
chiefs, own = (os.environ.get("TONY_CHECKPOINT_DIR", f"{JOURNAL}/checkpoints-{worker}") for worker in (0, WORKER))
manager = tf.train.CheckpointManager(checkpoint, own, max_to_keep=1)
checkpoint.restore(tf.train.latest_checkpoint(chiefs))


@tf.function
def train_step(features: tf.Tensor) -> None:
    def on_replica() -> None:
        with tf.GradientTape() as tape:
            error = model(features, training=True)[:, 0] - tf.reduce_sum(tf.sin(features), axis=1)
            loss = tf.reduce_mean(error**2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    strategy.run(on_replica)


def is_last(step: int) -> bool:
    return (JOURNAL / "last-step").exists() and step >= int((JOURNAL / "last-step").read_text())


step = int(optimizer.iterations.numpy())
while not is_last(step):
    train_step(np.random.default_rng([step, WORKER]).normal(size=(16, 8)).astype("float32"))
    step += 1
    if WORKER == 0:
        with (JOURNAL / "steps").open("a") as steps:
            print(step, time.time(), os.getpid(), file=steps)
    if IS_OURS:
        training.report(step=step)
    if step % STEPS_PER_CHECKPOINT == 0:
        manager.save()
        on_save(step, own)
    time.sleep(PAUSE_SECONDS)
    while (JOURNAL / "hold").exists():
        time.sleep(0.1)
weights = np.concatenate([each.ravel() for each in model.get_weights()])
Path(os.environ.get("TONY_OUTPUT_DIR", "."), f"weights-{WORKER}").write_text(weights.tobytes().hex())
