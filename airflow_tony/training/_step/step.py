"""One step of a Keras model under any strategy, around the model's own `train_step` or `test_step`.

Padding is cut off before the model sees a batch, and each replica's gradient counts by its part of the step's rows. So
the update is the one that a single machine would make. One all-reduce then carries the logs, the metrics and the
workers' stop flags. A step that cannot be divided in this way is computed on the whole batch by every replica.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config

from .._context import own_share
from .._errors import DataError
from .._keras.graphs import casts_to_integers
from .._keras.inputs import step_data
from .._keras.patching import Patches, overriding, patches
from .._keras.variables import all_metrics, captured_variables, is_keras_3, keras_of, metric_variables, optimizers_of
from .._loaders.agreement import checksum
from .._loaders.base import Batch, Loader
from .._strategy import is_coordinated
from .draws import draw_by_step, drawing_by_row
from .one_machine import as_on_one_machine, inlining_functions, watching_metrics, with_autograph
from .probe import Division, find_division
from .replica import Replica, ReplicaRows, current_replica

_EXACT_BITS = {tf.float16: 11, tf.bfloat16: 8, tf.float32: 24, tf.float64: 53}
_INEXACT = (
    "The model converts ids or other integers to a type that is too small for them, so different ids would become "
    'equal. Give its Input dtype="int64", and put other columns in a separate Input. If a file holds the ids as '
    'floats, read them with dtypes={"column": "int64"}.'
)


class StopFlags(NamedTuple):
    """What each worker sends with a step. In a step's result they are the sums over all workers."""

    is_terminated: float = 0
    wants_stop: float = 0
    is_last: float = 0


class StepResult(NamedTuple):
    batch: Batch
    logs: dict[str, float]  # the step's loss, or what a step of the model's own returns
    flags: StopFlags
    is_same_batch: bool  # on every worker, where each has read all of it
    seconds: tuple[float, float] | None = None  # that it waited for its rows, and that it took after its loss


class Step:
    def __init__(
        self, model: Any, loader: Loader, *, is_training: bool, class_weight: Mapping[int, float] | None = None
    ):
        self._model, self._loader = model, loader
        self._is_training, self._class_weight = is_training, class_weight
        self._strategy = model.distribute_strategy
        self._replicas = self._strategy.num_replicas_in_sync
        self._is_coordinated = is_coordinated(self._strategy)
        self._is_mirrored = self._replicas > 1 and not self._is_coordinated
        self._local_replicas = max(1, self._replicas // own_share()[1])
        self._method = "train_step" if is_training else "test_step"
        others = () if self._is_coordinated else ("compute_loss", "compute_metrics")
        # Then its logs are its own too. Else they are the loss, and the metrics are read when they are needed.
        self.is_custom = any(_is_overridden(model, name) for name in (self._method, *others))
        self.division = None if self._is_mirrored else Division()  # None until `divide` has seen a batch
        self.features: Any = None  # their specs
        self._names: list[str] = []
        self._updated: set[int] = set()
        self._is_cut = self._replicas > 1 or loader.fixed_spec is None
        if not self._is_coordinated:
            draw_by_step()
        known = len(metric_variables(model))
        self._trace_first()  # which also makes the variables that are missing
        if (self._is_mirrored or self._is_coordinated) and len(metric_variables(model)) != known:
            self.trace()  # Keras lists a model's metrics only after a step, and each must be known before it
        # One call, where a ps has the sums. AutoGraph delays each start, and only the script's own code may need it.
        is_built_in = all(_is_built_in(type(each)) for each in all_metrics(model))
        has_own_results = _is_overridden(model, "get_metrics_result") or not is_built_in
        self._results = tf.function(model.get_metrics_result, autograph=has_own_results)

    def trace(self) -> None:
        run = tf.autograph.experimental.do_not_convert(self._run)
        spec = self._loader.spec if self._is_cut else self._loader.fixed_spec
        self._traced = tf.function(run).get_concrete_function(spec, tf.TensorSpec([None], tf.float64))
        self._function = run if self._model.run_eagerly and not self._is_coordinated else self._traced

    @property
    def variables(self) -> list["tf.Variable"]:
        """All that it uses, whether or not Keras lists them."""
        return captured_variables(self._traced)

    def divide(self, tensors: Any, batch: Batch) -> Division:
        """Tries this worker's rows of a batch. All synchronous workers must call it."""
        rows = _rows_of(tensors, min(batch.begin, batch.size - 1), max(batch.end - batch.begin, 1))

        def run(replica: Replica, rows: Any) -> None:
            logs = self._take(replica, rows, replica.part.first)
            for value in logs.values():
                replica.estimate(value)

        with self._patching_the_model():
            self.division = find_division(self._model, run, rows)
        return self.division

    def __call__(self, batch: Batch, flags: StopFlags, number: int) -> StepResult:
        """`number` tells this step's random draws from those of the others."""
        assert self.division
        place = [batch.size, batch.begin, batch.end, batch.total, batch.rows_before, bool(self.division.why_whole)]
        flags = flags._replace(is_last=batch.is_last)
        numbers = tf.constant(np.array([*place, number, *flags, *self.division.sums], "float64"))
        began = time.monotonic()
        item, loading = batch.load(), time.monotonic() - began
        waited, after_loss, own, summed, is_inexact, *totals = self._function(item, numbers).numpy().tolist()
        if is_inexact:
            raise DataError(_INEXACT)
        logs = dict(zip(self._names, totals[len(flags) :], strict=True))
        seconds = None if math.isnan(waited) else (loading + waited, after_loss)
        return StepResult(batch, logs, StopFlags(*totals[: len(flags)]), summed == own * self._replicas, seconds)

    def logs(self, last: Mapping[str, float]) -> dict[str, Any]:
        """As Keras shows them: the metrics over the steps since they were reset, beside the `last` step's logs."""
        found = {name: np.asarray(value) for name, value in self._results().items()}
        results = {name: value if value.ndim else float(value) for name, value in found.items()}
        if not self.is_custom:
            return {**last, **results}
        idle = {each.name for each in self._model.metrics if id(each) not in self._updated and each.variables}
        idle -= {each.name for each in self._model.metrics if id(each) in self._updated}
        updated = {name: value for name, value in results.items() if name not in idle}
        is_same = results.keys() == last.keys() or self._is_coordinated
        return {**last, **updated} if is_same else {**updated, **last, **_arrays(updated)}

    def _trace_first(self) -> None:
        try:
            self.trace()
        except Exception:
            if not (self._is_cut and self._loader.fixed_spec is not None):
                raise
            self._is_cut, self.division = False, Division(why_whole="it needs batches of a fixed size")
            self.trace()
        if self._model.run_eagerly and self._is_mirrored:
            self.division = Division(why_whole="it runs eagerly")

    def _run(self, item: Any, numbers: Any) -> Any:
        began = _time_after([])
        with tf.control_dependencies([began]):
            element = next(item) if isinstance(item, tf.data.Iterator) else item
        waited, batch = _time_after(element) - began, self._loader.unpacked(element)
        with self._patching_the_model():
            on_replica = tf.autograph.experimental.do_not_convert(lambda: self._on_replica(batch, numbers))
            results, loss_at = self._strategy.experimental_local_results(self._strategy.run(on_replica))[0]
        after_loss = _time_after(results) - loss_at if self._is_mirrored else tf.constant(0, tf.float64)
        return tf.concat([[waited, after_loss], results], 0)

    def _on_replica(self, batch: Any, numbers: Any) -> Any:
        context = tf.distribute.get_replica_context()
        place_in_data, step, own_flags, sums = tf.split(numbers, [6, 1, len(StopFlags._fields), -1])
        size, begin, end, total, rows_before, is_whole = tf.unstack(tf.cast(place_in_data, tf.int32))
        number, local = tf.cast(context.replica_id_in_sync_group, tf.int32), self._local_replicas
        place, each, extra = number % local, (end - begin) // local, (end - begin) % local
        offset = tf.where(is_whole > 0, -rows_before, place * each + tf.minimum(place, extra))
        counted = tf.where(
            is_whole > 0, total * tf.cast(number == 0, tf.int32), each + tf.cast(place < extra, tf.int32)
        )
        # A replica with no rows must still take part. It takes one row, with a weight of zero.
        rows = tf.where(is_whole > 0, total, tf.maximum(counted, 1))
        part = ReplicaRows(rows_before + offset, rows, total, tf.cast(counted, tf.float64) / tf.cast(total, tf.float64))
        metrics = metric_variables(self._model)
        replica = Replica(part, tf.cast(step[0], tf.int64), sums, metrics, is_mirrored=self._is_mirrored)
        own = checksum(batch) if self._loader.is_compared else tf.constant(0, tf.float64)
        if self._is_cut:
            _check_rows(batch, size)
        logs = self._take(replica, batch, tf.minimum(begin + offset, size - 1) if self._is_cut else None)
        with tf.device("/device:CPU:0"):
            is_in_reach = replica.graph and getattr(replica.loss, "graph", None) is replica.graph  # not in a branch
            loss_at = _time_after(replica.loss if is_in_reach else logs) if self._is_mirrored else ()
        self._names = list(logs)
        values = [replica.estimate(value) * part.weight for value in logs.values()]
        flags = tf.unstack(own_flags * tf.cast(place == 0, tf.float64))
        totals = tf.stack([own, _is_inexact(batch), *flags, *values])
        if self._is_mirrored:
            totals = replica.add_up_metrics(totals)
        elif self._replicas > 1:
            (totals,) = replica.summed([totals])
        return tf.concat([[own], totals], 0), loss_at

    def _take(self, replica: Replica, batch: Any, first: Any) -> dict[str, Any]:
        """Runs the model's step on the replica's rows from `first` on, or else on all. Returns its logs as doubles."""
        model, method = self._model, getattr(self._model, self._method)
        data, self.features = step_data(model, batch, self._loader.has_weights, self._class_weight)
        if first is not None:  # only now, when many columns may have become one tensor
            data = _rows_of(data, first, replica.part.rows)
        if _is_overridden(model, self._method) and not is_keras_3(model) and replica.graph:
            method = with_autograph(method)  # as its own `fit` does
        with replica.as_current():
            logs = _flat(method(data) or {})
        if not self.is_custom:
            logs = {"loss": replica.loss}
        return {name: tf.reduce_mean(tf.cast(value, tf.float64)) for name, value in logs.items()}

    @patches
    def _patching_the_model(self) -> Patches:
        model = self._model
        yield overriding(model, compute_loss=_noting_the_loss(model.compute_loss))
        yield inlining_functions()
        if self._replicas > 1:
            yield as_on_one_machine(model, is_mirrored=self._is_mirrored)
        if self._is_mirrored and self._is_cut:
            yield drawing_by_row()
        if self.is_custom:
            yield watching_metrics(model, self._updated)
        else:  # the results are worked out when someone reads them, and not in every step
            yield overriding(model, get_metrics_result=dict)
        if self._is_coordinated and is_keras_3(model):
            yield overriding(model, compute_metrics=_atomically(model))
            for counter in (v for each in optimizers_of(model) for v in each.variables if v.ndim == 0):
                yield overriding(counter, assign_add=counter.value.assign_add)


def _time_after(tensors: Any) -> Any:
    """When the graph has computed them. NaN where the script has asked for determinism, which forbids the clock."""
    if config.is_op_determinism_enabled():
        return tf.constant(math.nan, tf.float64)
    ready = [each for each in tf.nest.flatten(tensors, expand_composites=True) if isinstance(each, tf.Tensor)]
    with tf.control_dependencies(ready):
        return tf.timestamp()


def _is_overridden(model: Any, method: str) -> bool:
    owner = next(each for each in type(model).__mro__ if method in vars(each))
    return method in vars(model) or not _is_built_in(owner)


def _is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("keras", "tf_keras")


def _noting_the_loss(compute: Callable[..., Any]) -> Callable[..., Any]:
    def compute_loss(
        x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if isinstance(sample_weight, tf.Tensor) and isinstance(y_pred, tf.Tensor) and sample_weight.shape.rank == 1:
            # A row's weight is that of each of its time steps or pixels.
            sample_weight = tf.reshape(sample_weight, [-1, *[1] * ((y_pred.shape.rank or 2) - 2)])
        loss = compute(x, y, y_pred, sample_weight, *args, **kwargs)
        if replica := current_replica():
            replica.loss = loss
        return loss

    return compute_loss


def _atomically(model: Any) -> Callable[..., Any]:
    """Keras 3 reads a metric, adds to it and writes it back, so two workers would lose each other's rows."""
    compute, keras = model.compute_metrics, keras_of(model)

    def compute_metrics(*args: Any, **kwargs: Any) -> Any:
        variables = [variable for metric in model.metrics for variable in metric.variables]
        with keras.StatelessScope([(each, tf.zeros(each.shape, each.dtype)) for each in variables]) as scope:
            logs = compute(*args, **kwargs)
        for each in variables:
            each.value.assign_add(scope.get_current_value(each))
        return logs

    return compute_metrics


def _flat(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Keras 3's compiled metrics give their results together, as one dict."""
    nested = [_flat(value) if isinstance(value, Mapping) else {name: value} for name, value in logs.items()]
    return {name: value for each in nested for name, value in each.items()}


def _arrays(results: Mapping[str, Any]) -> dict[str, Any]:
    """A step's logs hold only the mean of these."""
    return {name: value for name, value in results.items() if np.ndim(value)}


def _is_inexact(batch: Any) -> Any:
    """Whether the step has made integers of values that their type cannot tell from their neighbours."""
    flags, features = [tf.constant(False)], batch[0] if isinstance(batch, tuple) else batch
    tensors = [each for each in tf.nest.flatten(features) if isinstance(each, tf.Tensor)]
    for cast in () if tf.executing_eagerly() else casts_to_integers(tensors):
        values, wanted = cast.inputs[0], cast.outputs[0].dtype
        limit = min(2 ** _EXACT_BITS.get(values.dtype, 64), wanted.max + 1)
        if values.dtype.is_floating or (values.dtype.is_integer and values.dtype.max > wanted.max >= tf.int32.max):
            flags.append(tf.reduce_any(tf.abs(tf.cast(values, tf.float64)) >= float(limit)))
    return tf.cast(tf.reduce_any(flags), tf.float64)


def _check_rows(batch: Any, size: Any) -> None:
    if leaf := next(([each] for each in tf.nest.flatten(batch) if isinstance(each, tf.Tensor)), None):
        tf.debugging.assert_equal(tf.shape(leaf[0])[0], size, "A map must not change the number of rows in a batch.")


def _rows_of(batch: Any, first: Any, count: Any) -> Any:
    def cut(values: Any) -> Any:
        if isinstance(values, tf.SparseTensor):
            rest = tf.cast(values.dense_shape[1:], tf.int32)
            begin, extent = tf.concat([[first], rest * 0], 0), tf.concat([[count], rest], 0)
            piece = tf.sparse.slice(values, tf.cast(begin, tf.int64), tf.cast(extent, tf.int64))
            return tf.ensure_shape(piece, [None, *values.shape[1:]]) if values.shape.rank else piece
        return None if values is None else values[first : first + count]

    return tf.nest.map_structure(cut, batch)
