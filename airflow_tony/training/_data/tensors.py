"""What the pipelines of files and of live inputs share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from .schema import Layout
from .source import Source

if TYPE_CHECKING:
    from .._live.source import LiveSource

_IGNORE_STATE = 1
as_written = tf.autograph.experimental.do_not_convert


def chunk_dtypes(layout: Layout) -> list[Any]:
    return [*(tf.as_dtype(column.dtype) for column in layout.columns), tf.float32]


def structured(source: "Source | LiveSource", chunk: Sequence[Any]) -> Any:
    """From the columns and the weights to (features, label, weights)."""
    *values, weights = chunk
    for column, each in zip(source.schema.columns, values, strict=True):
        each.set_shape([None, None, *column.shape])
    weights.set_shape([None, None])
    named, options = dict(zip(source.schema.kinds, values, strict=True)), source.options
    label = named[options.label] if isinstance(options.label, str) else {n: named[n] for n in options.labels} or None
    return {name: named[name] for name in source.features}, label, weights


def batches_of(chunks: "tf.data.Dataset") -> "tf.data.Dataset":
    """A chunk is a dataset of slices, which unlike those of `unbatch` are no copies.

    So no function has an argument for each column either. tf.data optimizes every function anew for each pass.
    """
    return chunks.flat_map(as_written(lambda chunk: chunk))


def finished(batches: "tf.data.Dataset") -> "tf.data.Dataset":
    settings = tf.data.Options()
    settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    settings.experimental_optimization.inject_prefetch = False
    return batches.with_options(settings)


def iterator_on(batches: "tf.data.Dataset", device: str) -> Any:
    rebuilt = vars(batches).setdefault("_tony_rebuilt", {})
    if device not in rebuilt:
        variant = tf.data.experimental.to_variant(batches)
        graph = tf.raw_ops.DatasetToGraphV2(
            input_dataset=variant, external_state_policy=_IGNORE_STATE, strip_device_assignment=True
        )
        with tf.device(device):
            variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
            rebuilt[device] = tf.data.experimental.from_variant(variant, batches.element_spec)
    with tf.device(device):
        return iter(rebuilt[device])
