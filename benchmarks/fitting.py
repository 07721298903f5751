"""Steps a second of `training.fit` on one worker, beside Keras's own `fit`, for a small and a large model."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_tony import training
from benchmarks.report import Report

_BATCH_SIZE, _COLUMNS = 256, 40
_ROUNDS = int(os.environ.get("ROUNDS") or 7)
_MODELS = {"2,000 weights": ([48], 1500), "270,000 weights": ([500, 500], 400)}  # the layers, and an epoch's steps
_KERAS = "Keras's fit, from arrays"

Fit = Callable[..., Any]


def second_epochs_speed(fit: Fit, layers: list[int], steps: int) -> float:
    """The first epoch has the tracing, and the last reads no pass ahead."""
    hidden = [keras.layers.Dense(units, "relu") for units in layers]
    model = keras.Sequential([keras.Input((_COLUMNS,)), *hidden, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    fit(model, epochs=3, callbacks=[clock], verbose=0)
    return steps / (ends[1] - ends[0])


def sides(steps: int, file: Path) -> dict[str, Fit]:
    rows = np.random.default_rng(0).random((steps * _BATCH_SIZE, _COLUMNS), "float32")
    labels = rows.sum(axis=1)
    pq.write_table(pa.table({**{f"column_{n}": rows[:, n] for n in range(_COLUMNS)}, "label": labels}), file)
    batches = training.dataset(file, "label", _BATCH_SIZE)
    return {
        _KERAS: lambda model, **more: model.fit(rows, labels, _BATCH_SIZE, **more),
        "training.fit, from arrays": lambda model, **more: training.fit(model, rows, labels, _BATCH_SIZE, **more),
        "training.fit, from Parquet": lambda model, **more: training.fit(model, batches, **more),
    }


def measure(report: Report, size: str, file: Path) -> None:
    layers, steps = _MODELS[size]
    speeds, fits = defaultdict(list), sides(steps, file)
    for _ in range(_ROUNDS):
        for name, fit in fits.items():
            speeds[name].append(second_epochs_speed(fit, layers, steps))
    for name, each in speeds.items():
        report.show(f"{size}: {name}", each, "steps a second")
        if name != _KERAS:
            ratios = [own / other for own, other in zip(each, speeds[_KERAS], strict=True)]
            report.judge(f"{size}: {name}, of Keras's", report.show(f"  {size}, {name}: by round", ratios), least=1)


def main() -> None:
    report = Report("fitting")
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as folder:
        for number, size in enumerate(_MODELS):
            measure(report, size, Path(folder, f"{number}.parquet"))
    report.finish()


if __name__ == "__main__":
    main()
