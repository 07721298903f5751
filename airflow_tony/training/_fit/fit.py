"""`fit` and `evaluate`."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from .._checkpoints.checkpointer import Checkpointer
from .._checkpoints.schedule import Interval
from .._context import context, own_share
from .._errors import unwrapping_data_errors
from .._executor import call
from .._export.export import check_export
from .._export.script import PlannedExport, planned_export
from .._export.trained import note_training, trainings_of
from .._keras.patching import local_reads
from .._keras.variables import all_metrics, is_keras_3, keras_of
from .._loaders.base import Loader
from .._loaders.pipelines import needs_whole_batches
from .._loaders.selection import as_arrays, dataset_loader, note_columns
from .._loaders.unsharded import ArrayLoader
from .._seeds import sharing_draws
from .._strategy import slots_of
from .epochs import EpochLoop, FitOptions
from .evaluator import evaluate_checkpoints
from .passes import check_model, is_distributed, measure, runner_for, scalars

_DEFAULT_BATCH_SIZE = 32
# A pass's number fixes its shuffle, so a model that is trained again must not begin at 0 again.
_next_pass: "WeakKeyDictionary[Any, int]" = WeakKeyDictionary()


def fit(
    model: Any,
    x: Any,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    *,
    validation_data: Any = None,
    validation_split: float = 0.0,
    validation_freq: int | Sequence[int] = 1,
    validation_steps: int | None = None,
    callbacks: Sequence[Any] | None = None,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: Any = None,
    shuffle: bool = True,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    verbose: int | str = "auto",
    checkpoint_every: Interval = None,
    publish_every: Interval = None,
) -> Any:
    """As Keras's `model.fit`, under the model's strategy. It resumes, saves checkpoints and reports by itself.

    `checkpoint_every` and `publish_every` are a number of steps, or a time such as "5m". In an evaluator, the call
    measures each of the training's checkpoints on the validation data instead. Returns the History of all epochs.
    """
    check_model(model)
    if steps_per_epoch is not None and steps_per_epoch < 1:
        raise ValueError(f"steps_per_epoch must be above 0, not {steps_per_epoch}.")
    if is_keras_3(model) and is_distributed(model):
        _replace_evaluate(keras_of(model))
    note_columns(model, x, y)
    checkpointer = None if context().is_evaluator else Checkpointer(checkpoint_every)
    if checkpointer:
        checkpointer.match_columns(model)
    data = (x, y, sample_weight)
    if validation_split and validation_data is None:
        data, validation_data = _split(model, data, validation_split)
    if validation_data is not None and not isinstance(validation_data, tuple | list):
        validation_data = (validation_data,)
    with unwrapping_data_errors(), local_reads(model.distribute_strategy), sharing_draws(model.distribute_strategy):
        validation = None
        if validation_data is not None:
            size = None if isinstance(validation_data[0], tf.data.Dataset) else batch_size
            validation = runner_for(model, _loader(model, (*validation_data, None, None)[:3], size), is_training=False)
        if not checkpointer:
            return evaluate_checkpoints(model, validation, validation_steps)
        loader = _loader(model, data, batch_size, shuffle)
        if model in _next_pass and not loader.is_live:
            loader.begin_pass(_next_pass[model])
        training = runner_for(model, loader, is_training=True, class_weight=class_weight)
        note_training(model, training.step.features, x, validation_data and validation_data[0])
        if context().is_chief and not checkpointer.saved:
            is_published = publish_every is not None
            export = PlannedExport("publish_every", None) if is_published else planned_export(model, sys._getframe(1))
            if export:
                check_export(model, *export)
        options = FitOptions(
            epochs, initial_epoch, steps_per_epoch, validation_freq, validation_steps, verbose != 0, publish_every
        )
        try:
            EpochLoop(model, options, checkpointer, training, validation, tf.nest.flatten(callbacks or [])).run()
        finally:
            loader.stop_reading_ahead()
        _next_pass[model] = loader.passes + 1
    return model.history


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    batch_size: int | None = None,
    *,
    sample_weight: Any = None,
    steps: int | None = None,
    prefix: str = "test_",
) -> dict[str, Any]:
    """The loss and the metrics over all rows, the same on every worker. The status shows each after `prefix`."""
    logs = _measured(model, (x, y, sample_weight), batch_size, steps)
    call(None, {prefix + name: value for name, value in scalars(logs).items()})
    return logs


def _measured(model: Any, data: tuple[Any, ...], batch_size: int | None, steps: int | None) -> dict[str, Any]:
    check_model(model)
    trainings_of(model)  # a loaded copy takes its columns in the order of the training
    note_columns(model, *data[:2])
    with unwrapping_data_errors(), local_reads(model.distribute_strategy):
        return measure(model, runner_for(model, _loader(model, data, batch_size), is_training=False), steps) or {}


@cache
def _replace_evaluate(keras: Any) -> None:
    """Keras 3's own fails on several tasks, and a script calls it only once the training has been paid for."""
    original = keras.Model.evaluate

    @wraps(original)
    def evaluate_anywhere(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_distributed(model):
            return original(model, *args, **kwargs)
        given = inspect.signature(original).bind(model, *args, **kwargs).arguments.get
        data = given("x"), given("y"), given("sample_weight")
        size = None if isinstance(data[0], tf.data.Dataset) else given("batch_size")
        logs = _measured(model, data, size, given("steps"))
        names = dict.fromkeys([*(each.name for each in all_metrics(model) if each.name in logs), *sorted(logs)])
        values = [logs[name] for name in names]
        return logs if given("return_dict") else values if len(values) > 1 else values[0]

    keras.Model.evaluate = evaluate_anywhere


def _loader(model: Any, data: tuple[Any, ...], batch_size: int | None, shuffle: bool = False) -> Loader:
    if not isinstance(data[0], tf.data.Dataset):
        return ArrayLoader(as_arrays(model, data), batch_size or _DEFAULT_BATCH_SIZE, shuffle)
    if any(each is not None for each in (*data[1:], batch_size)):
        raise ValueError(
            "y, sample_weight and batch_size cannot be used with a dataset, which has its own. Leave them out."
        )
    loader = dataset_loader(data[0], slots_of(model.distribute_strategy))
    if loader.is_sharded and own_share()[1] > 1 and needs_whole_batches(data[0]):
        loader.read_whole_batches()
    return loader


def _split(model: Any, data: tuple[Any, ...], fraction: float) -> tuple[Any, Any]:
    """The last rows are for validation, as in Keras."""
    if isinstance(data[0], tf.data.Dataset) or not 0 < fraction < 1:
        raise ValueError(
            "validation_split must be between 0 and 1, and needs arrays. For a dataset, pass validation_data."
        )
    arrays = as_arrays(model, data)
    cut = int(len(tf.nest.flatten(arrays)[0]) * (1 - fraction))

    def part(rows: slice) -> Any:
        return tf.nest.map_structure(lambda each: None if each is None else each[rows], arrays)

    return part(slice(cut)), part(slice(cut, None))
