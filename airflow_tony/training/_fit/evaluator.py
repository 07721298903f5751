"""An evaluator's part in a call of `fit`: it measures each of that call's checkpoints on the validation data."""

from itertools import count
from typing import Any

from .._checkpoints.committed import checkpoints
from .._checkpoints.folder import saved_in
from .._context import context
from .._errors import DataError
from .._event_files import EventWriter
from .._executor import ask, call
from .._keras.columns import column_order
from .._keras.variables import keras_of
from .._protocol import GetIdentity
from .._step.runner import StepRunner
from .passes import logs_text, measure, scalars

_calls_of_fit = count(1)


def evaluate_checkpoints(model: Any, validation: StepRunner | None, most_steps: int | None) -> Any:
    if validation is None:
        raise DataError("The evaluator has no data to evaluate on. Pass validation_data to training.fit.")
    own_call, history, curves = next(_calls_of_fit), keras_of(model).callbacks.History(), None
    history.epoch = []
    for checkpoint in checkpoints():
        found = saved_in(checkpoint.folder)
        if not found or found[-1].call < own_call:
            continue
        if found[-1].call > own_call:
            break
        step = found[-1].state["step"]
        checkpoint.restore(model)
        if curves is None:  # start_from may have changed the columns and the normalizations; training does not
            column_order(model).adopt(found[-1].state.get("columns", {}), "The checkpoint")
            validation.step.trace()
            curves = EventWriter(context().tensorboard_dir, ask(GetIdentity())["start"], step)
        logs = scalars(measure(model, validation, most_steps) or {})
        curves.add("evaluation", step, logs)
        logs = {f"eval_{name}": value for name, value in logs.items()}
        call(step, logs)
        print(f"Step {step:,} - {logs_text(logs)}", flush=True)
        for name, value in logs.items():
            history.history.setdefault(name, []).append(value)
    return history
