"""Checkpoints for a training loop of the script's own."""

import math
from collections.abc import Callable, Iterator
from typing import Any, SupportsFloat

import tensorflow as tf

from .._checkpoints.checkpointer import Checkpointer
from .._checkpoints.schedule import Interval
from .._context import context, own_share
from .._errors import unwrapping_data_errors
from .._export.trained import note_training
from .._keras.variables import is_optimizer, keras_of, make_randomness_resumable, seeds_apart
from .._loaders.agreement import check_same_batch
from .._loaders.base import Batch, Loader
from .._loaders.pipelines import calls_python, functions_of
from .._loaders.selection import dataset_loader
from .._pace import spending
from .._python_generators import PythonGenerators
from .._strategy import current_strategy, is_coordinated


class Loop:
    """Restores `things` (models, optimizers, metrics, variables) now, and saves them between the steps that it yields.

    `checkpoint_every` is a number of steps, or a time such as "5m". Every synchronous worker makes the same calls.
    """

    def __init__(self, *things: Any, checkpoint_every: Interval = None) -> None:
        if context().is_evaluator:
            raise RuntimeError("An evaluator does not train. Have it loop over training.checkpoints() instead.")
        self._strategy = current_strategy()
        self._models = [each for each in things if keras_of(each) and isinstance(each, keras_of(each).layers.Layer)]
        self._build([each for each in things if is_optimizer(each)])
        self._checkpointer = Checkpointer(checkpoint_every)
        self._groups = self._checkpointer.resume(things)
        self._state = self._checkpointer.saved.state if self._checkpointer.saved else {}
        self._first_step: int = self._state.get("first_step", self._checkpointer.step)
        self._metrics: dict[str, float] = self._state.get("metrics", {})
        self._saved_step, self._saved_round = self._checkpointer.step, self._state.get("round", 1)
        self._is_in_step = False
        self._rounds = 0  # the calls of `steps` and `batches` so far
        self._generators: PythonGenerators | None = None  # as they were at the first of those
        self._unwritten: dict[str, tuple[int, float]] = {}  # for TensorBoard: each metric's latest step and value
        self._passes = 0  # over files, in the calls of `batches` so far. The next call must shuffle them anew
        self.epoch: int = self._state.get("feed", {}).get("passes", 0) - self._state.get("first_pass", 0)

    @property
    def step(self) -> int:
        """How many steps are done, not counting the current one."""
        return self._checkpointer.step - self._first_step

    def steps(self, total: int) -> Iterator[int]:
        """The numbers of the steps that are still to take, of `total`."""
        self._rounds += 1
        self._checkpointer.expect(max(0, total - self.step))
        return self._checkpointed(iter(range(self.step, total)), dict, PythonGenerators())

    def batches(self, data: "tf.data.Dataset", epochs: int = 1) -> Iterator[Any]:
        """This worker's batches that are still to take. `epoch` tells which pass each belongs to."""
        loader = dataset_loader(data, [None])
        self._rounds, first = self._rounds + 1, 0
        if loader.is_sharded and not loader.is_live:
            first, self._passes = self._passes, self._passes + epochs
            loader.begin_pass(first)
        if self._rounds < self._saved_round:
            loader.restore({"passes": first + epochs, "step": 0}, self._checkpointer.log)
        elif self._rounds == self._saved_round and "feed" in self._state:
            loader.restore(self._state["feed"], self._checkpointer.log)
        if len(self._models) == 1 and isinstance(data.element_spec, tuple) and loader.is_sharded:
            note_training(self._models[0], data.element_spec[0], data, None)

        @spending("input_seconds")
        def take() -> Batch | None:
            return loader.take(0)

        def one_pass() -> Iterator[Any]:
            self.epoch, is_first = loader.passes - first, True
            left = loader.steps and loader.steps * (epochs - self.epoch) - _steps_taken(loader.state())
            loader.expect(left)
            if self._rounds == 1:  # else the script has a loop over epochs of its own
                self._checkpointer.expect(left, self.epoch, epochs if epochs > 1 else None)
            else:
                self._checkpointer.expect(None)
            while (batch := take()) or loader.has_idled():
                with unwrapping_data_errors(), spending("input_seconds"):
                    tensors = batch and self._tensors(loader, batch)
                if batch and loader.is_compared and is_first:
                    check_same_batch(self._strategy, batch.load())
                is_first = False
                yield tensors

        def remaining() -> Iterator[Any]:
            try:
                while loader.passes < first + epochs:
                    yield from one_pass()
                    if loader.is_stream:
                        return
                    loader.begin_pass(loader.passes + 1)
            finally:
                loader.stop_reading_ahead()

        # A dataset that draws in Python must go on drawing alike on all workers.
        generators = None if any(map(calls_python, functions_of(data))) else PythonGenerators()
        return self._checkpointed(remaining(), lambda: {"feed": loader.state(), "first_pass": first}, generators)

    def report(self, **metrics: SupportsFloat) -> None:
        """Show the step's metrics in the status and in TensorBoard. A `loss` that is not finite fails the run."""
        step = self._checkpointer.step + self._is_in_step
        values = {name: float(value) for name, value in metrics.items()}
        self._metrics = {**self._metrics, **values}
        self._unwritten |= {name: (step, value) for name, value in values.items()}
        self._checkpointer.measure(step, values)
        if not math.isfinite(loss := values.get("loss", 0.0)):
            self._checkpointer.step = step  # so that the curve and the error name this step
            self._flush_metrics()
            raise self._checkpointer.divergence(f"The loss is {loss}")
        if not self._is_in_step:
            self._flush_metrics()

    def _checkpointed(
        self, items: Iterator[Any], position: Callable[[], dict[str, Any]], generators: PythonGenerators | None
    ) -> Iterator[Any]:
        checkpointer = self._checkpointer
        self._generators = self._generators or generators
        if self._generators and self._rounds == self._saved_round and "generators" in self._state:
            self._generators.restore(self._state["generators"])  # for those that the script has seeded
        with checkpointer.training(), seeds_apart(self._groups):
            checkpointer.restate(self._metrics)
            for item in items:
                if item is not None:  # else no rows have come, and there may be a checkpoint to save meanwhile
                    if generators:  # each worker draws its own, and after a restart the same again
                        generators.reseed(f"{checkpointer.call}/{checkpointer.step}/{own_share()[0]}")
                    self._is_in_step = True
                    try:
                        yield item
                    except GeneratorExit:  # a break, or an error
                        self._flush_metrics()
                        raise
                    finally:
                        self._is_in_step = False
                    checkpointer.step += 1
                if checkpointer.is_report_due:
                    self._flush_metrics()
                # The other workers go on after SIGTERM, until the chief has ended this step and saved.
                if not checkpointer.steps_before_save() or (checkpointer.is_terminated and checkpointer.saves):
                    self._save(position())
                    if checkpointer.is_terminated:
                        checkpointer.exit_as_terminated()
            if generators:
                generators.reseed(f"{checkpointer.call}/after/{self._rounds}")
            checkpointer.check_weights(self._groups)
            self._flush_metrics()
            self._save(position())

    def _flush_metrics(self) -> None:
        self._checkpointer.restate(self._metrics)
        for name, (step, value) in sorted(self._unwritten.items(), key=lambda each: each[1][0]):
            self._checkpointer.curves.add("train", step, {name: value})
        self._unwritten = {}

    def _save(self, position: dict[str, Any]) -> None:
        if self._checkpointer.step > self._saved_step:
            self._saved_step = self._checkpointer.step
            state = {"first_step": self._first_step, "round": self._rounds, "metrics": self._metrics, **position}
            if self._generators:
                state["generators"] = self._generators.changes()
            self._checkpointer.save(self._groups, state)

    def _tensors(self, loader: Loader, batch: Batch) -> Any:
        item = batch.load()
        if isinstance(item, tf.data.Iterator):
            tensors, begin, end = loader.unpacked(next(item)), 0, batch.size  # padding stays, with a weight of zero
        else:
            tensors, begin, end = item, batch.begin, batch.end
        replicas = 1 if is_coordinated(self._strategy) else self._strategy.num_replicas_in_sync // own_share()[1]

        def part(number: int) -> Any:
            first, last = (begin + (end - begin) * edge // max(replicas, 1) for edge in (number, number + 1))
            return tf.nest.map_structure(lambda each: None if each is None else each[first:last], tensors)

        if replicas <= 1:
            return tensors if (begin, end) == (0, batch.size) else part(0)
        return self._strategy.experimental_distribute_values_from_function(
            lambda place: part(place.replica_id_in_sync_group % replicas)
        )

    def _build(self, optimizers: list[Any]) -> None:
        """Variables that are created only in the first step would not be restored."""
        if not all(model.built for model in self._models):
            raise ValueError("A model must be built before its Loop. Give it an Input, or call it once.")
        with self._strategy.scope():
            for model in self._models if not is_coordinated(self._strategy) else []:
                make_randomness_resumable(model)
            for optimizer in optimizers:
                if not getattr(optimizer, "built", getattr(optimizer, "_built", True)):
                    if len(self._models) != 1 or len(optimizers) != 1:
                        raise ValueError("Call optimizer.build(variables) on each optimizer before the Loop.")
                    optimizer.build(self._models[0].trainable_variables)


def _steps_taken(position: dict[str, Any]) -> int:
    """In a loader's current pass."""
    return int(position.get("step") or sum(position.get("places", [])))
