"""`training.serve`: the job scores the rows that Spark or Flink sends to it."""

import queue
import time
from typing import Any

import tensorflow as tf

from .._context import context
from .._executor import ask, is_in_run, note, pulse
from .._keras.patching import local_reads
from .._live.server import Receive, Reply, chief_server
from .._protocol import IsFinishRequested
from .._strategy import slots_of
from .export import serving_function
from .predictor import Predictor

_POLL_SECONDS = 1.0


def serve(model: Any, *, serve: Any = None) -> None:
    """Score what `spark.predict(run=...)` and `flink.predict(run=...)` send, until the run is asked to finish.

    With parameter servers the workers take turns, and no process holds the whole model. `serve` is as for `export`.
    """
    if not is_in_run():
        raise RuntimeError("training.serve works only in a run. Under plain `python`, call the model directly.")
    with local_reads(model.distribute_strategy):
        if context().is_chief:
            _open(_predictor(model, serve))
            note("Serving predictions. `tony finish` ends the run.")
        while not ask(IsFinishRequested()):
            pulse()
            time.sleep(_POLL_SECONDS)


def _open(predictor: Predictor) -> None:
    def predict(receive: Receive, columns: list[str] | None, batch_size: int) -> Reply:
        return "scored", predictor.predict(receive(None), columns, batch_size)

    chief_server().exchanges["predict"] = predict
    chief_server().actions["describe"] = predictor.describe


def _predictor(model: Any, serve: Any) -> Predictor:
    function, signature, reading = serving_function(model, serve)
    traced = tf.function(function, input_signature=signature).get_concrete_function()
    inputs = {spec.name or f"input_{number}": spec for number, spec in enumerate(tf.nest.flatten(signature))}
    free: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    for slot in slots_of(model.distribute_strategy):
        free.put(slot)

    def on_a_free_worker(**given: Any) -> Any:
        slot = free.get()
        try:
            with tf.device(slot):
                outputs = traced(*tf.nest.pack_sequence_as(signature, [given[name] for name in inputs]))
            return {name: each.numpy() for name, each in outputs.items()}
        finally:
            free.put(slot)

    return Predictor(on_a_free_worker, inputs, traced.structured_outputs, reading)
