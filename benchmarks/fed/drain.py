"""Reads its share of the feed, within a graph as a training step does, whenever the benchmark opens a gate."""

import os
import time
from itertools import count
from pathlib import Path

import tensorflow as tf

from airflow_tony import training


def drain(data: tf.data.Dataset) -> tf.Tensor:
    return data.reduce(0.0, lambda rows, batch: rows + tf.reduce_sum(batch[2]))


gate, rank = Path(os.environ["GATE"]), training.context().index
data = training.dataset("train", batch_size=1024, shuffle=os.environ["SHUFFLE"] == "True")
options = tf.data.Options()
options.autotune.enabled = False  # its thread can sleep on after the last batch, for as long again as the pass took
counted = tf.function(lambda: drain(data.with_options(options)), autograph=False)
for number in count():
    while not (gate / f"go-{number}").exists():
        if (gate / "end").exists():
            raise SystemExit
        time.sleep(0.02)
    spent = time.process_time()
    (gate / f".{rank}").write_text(f"{counted():.0f} {time.process_time() - spent}")
    (gate / f".{rank}").rename(gate / f"done-{number}-{rank}")
