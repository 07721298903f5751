"""What a script's own tf.data pipeline is made of."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config

from .._keras.graphs import operation_on_a_batch_statistic, operations_in
from .._keras.variables import captured_variables, raw

PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
# Beside these, a map links the rows of a batch by a mean or another statistic of them all.
_ACROSS_ROWS = {"Roll", "ReverseV2", "Cumsum", "Unique", "UniqueV2", "MatrixDiagV3", "StatelessShuffle"}


def kind_of(dataset: "tf.data.Dataset") -> str:
    return type(dataset).__name__.lstrip("_").removesuffix("Dataset")


def stages_of(dataset: "tf.data.Dataset") -> Iterator[Any]:
    """Itself and all that it reads, back to `training.dataset` at the most."""
    yield dataset
    for each in () if hasattr(dataset, "_tony") else dataset._inputs():
        yield from stages_of(each)


def functions_of(dataset: "tf.data.Dataset") -> list[Any]:
    stages = (stage for stage in stages_of(dataset) if not hasattr(stage, "_tony"))
    return [each.function for stage in stages for each in stage._functions()]


def is_random(function: Any, operations: Collection[Any] | None = None) -> bool:
    """Of all of it, or of these operations. A stateless one counts if a variable seeds it, as in Keras's layers."""
    kinds = {node.op for node in operations_in(function, operations)}
    drawing = {kind for kind in kinds if re.search("Random|TruncatedNormal|Multinomial|Shuffle|SampleDistorted", kind)}
    is_seeded_anew = bool(function.variables) or any(not kind.startswith("Stateless") for kind in drawing)
    return bool(drawing) and is_seeded_anew


def calls_python(function: Any) -> bool:
    return any(node.op in PYTHON_OPERATIONS for node in operations_in(function))


def needs_whole_batches(dataset: "tf.data.Dataset") -> bool:
    """Whether what the maps after `training.dataset` make of a share could differ from that share of the batch."""
    specs = tf.nest.flatten(dataset.element_spec)
    if any(isinstance(each, tf.TensorSpec) and not each.shape[1:].is_fully_defined() for each in specs):
        return True  # each would be padded to its own longest row
    return any(
        is_random(each)
        or calls_python(each)
        or any(map(_picks_rows, each.graph.get_operations()))
        or operation_on_a_batch_statistic(each.graph.outputs, arguments_of(each))
        or any(node.op in _ACROSS_ROWS for node in operations_in(each))
        for each in functions_of(dataset)
    )


def _picks_rows(operation: Any) -> bool:
    """As `x[::-1]`, `x[1:]`, `tf.gather(x, order)` and `tf.range(rows)` do. Only the rows' number is unknown."""
    if operation.type == "Range":
        return not operation.outputs[0].shape.is_fully_defined()
    if operation.type not in ("StridedSlice", "GatherV2") or operation.inputs[0].shape[:1].is_fully_defined():
        return False
    if operation.type == "GatherV2":
        return not (tf.get_static_value(operation.inputs[2]) or operation.get_attr("batch_dims"))
    begin, end, ellipsis = (operation.get_attr(f"{name}_mask") & 1 for name in ("begin", "end", "ellipsis"))
    strides = tf.get_static_value(operation.inputs[3])
    return not (ellipsis or (begin and end and strides is not None and strides[0] == 1))


def arguments_of(function: Any) -> list[Any]:
    return list(function.graph.inputs[: len(function.graph.inputs) - len(function.captured_inputs)])


def seed_variables(dataset: "tf.data.Dataset") -> list["tf.Variable"]:
    found = (each for function in functions_of(dataset) if is_random(function) for each in captured_variables(function))
    return [each for each in raw(found) if each.dtype.is_integer and each.shape.num_elements() <= 3]


def may_race(dataset: "tf.data.Dataset") -> bool:
    """Whether its threads could give other batches in another process."""
    is_unordered = dataset.options().deterministic is False or any(
        getattr(stage, "_deterministic", None) in (False, "false") for stage in stages_of(dataset)
    )
    return is_unordered or any(is_random(each) or calls_python(each) for each in functions_of(dataset))


def may_overlap(dataset: "tf.data.Dataset") -> bool:
    """Whether an iterator may open while the last is still closing, since they share no draws and no stored rows."""
    return not (may_race(dataset) or any(kind_of(stage) in ("Cache", "Snapshot") for stage in stages_of(dataset)))


def draws_unseeded(dataset: "tf.data.Dataset") -> bool:
    """Only outside a run, which seeds every draw. TensorFlow refuses to run such a dataset deterministically."""
    nodes = (node for function in functions_of(dataset) for node in operations_in(function))
    return any("seed2" in node.attr and not (node.attr["seed"].i or node.attr["seed2"].i) for node in nodes)


@contextmanager
def deterministically() -> Iterator[None]:
    """An iterator that is made meanwhile runs what has state in order, and the rest in parallel as before."""
    was_on = config.is_op_determinism_enabled()
    config.enable_op_determinism()
    try:
        yield
    finally:
        if not was_on:
            config.disable_op_determinism()


def skip_shuffles(dataset: "tf.data.Dataset", passes: int) -> None:
    """A shuffle draws its next order each time that it is opened, so it need not be read to get past some passes."""
    kind = kind_of(dataset)
    if kind == "Cache":  # it keeps the order of the first pass
        return
    for _ in range(passes if kind == "Shuffle" else 0):
        iter(dataset)
    repeats = max(int(dataset._count), 1) if kind == "Repeat" else 1
    for each in dataset._inputs():
        skip_shuffles(each, passes * repeats)
