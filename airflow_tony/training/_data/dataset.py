"""A source as a tf.data.Dataset. Its attribute `_tony` is the way back to the source."""

import json
import os
import uuid
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf

from .._bridge import Bridge
from .._executor import ask, is_in_run
from .._iterating import watch_adapt
from .._protocol import GetLiveInput
from .files import variable_of
from .packing import Packing
from .schema import fills_of
from .share import Pass
from .source import Options, Source
from .stored_order import restored_order
from .tensors import as_written, batches_of, chunk_dtypes, finished, iterator_on, structured

_sources: "weakref.WeakValueDictionary[str, Source]" = weakref.WeakValueDictionary()
_adopted: dict[str, Source] = {}  # on a coordinated worker, where no dataset keeps them


def dataset(
    source: "str | os.PathLike[str]",
    label: str | Sequence[str] | None = None,
    batch_size: int = 32,
    *,
    columns: Sequence[str] | None = None,
    weight: str | None = None,
    shuffle: bool = True,
    seed: int = 0,
    shuffle_window: int = 65_536,
    dtypes: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | float | str | None = None,
    lengths: Mapping[str, int | None] | None = None,
    format: str | None = None,
    header: bool | Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    null_values: Sequence[str] | None = None,
    whole: bool = False,
) -> "tf.data.Dataset":
    """Stream this worker's share of an input, by its name or its path, as batches of (features, label, weight).

    `batch_size` counts the rows of all workers together. Rows that only pad a batch have a weight of zero.
    docs/reference/datasets.md describes each argument.
    """
    options = Options(
        source=os.fspath(source),
        label=label if label is None or isinstance(label, str) else list(label),
        batch_size=_plain(batch_size),
        columns=None if columns is None else [columns] if isinstance(columns, str) else list(columns),
        weight=weight,
        shuffle=shuffle,
        seed=int(seed),
        shuffle_window=_plain(shuffle_window),
        dtypes={name: _dtype_name(dtype) for name, dtype in (dtypes or {}).items()},
        fill={name: _plain(value) for name, value in fills_of(fill).items()},
        lengths={name: _plain(length) for name, length in (lengths or {}).items()},
        format=format,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
        quote=quote,
        escape=escape,
        decimal=decimal,
        skip_rows=_plain(skip_rows),
        null_values=[null_values] if isinstance(null_values, str) else null_values and list(map(str, null_values)),
        whole=whole,
    )
    watch_adapt()
    variable = variable_of(options.source) if is_in_run() else ""
    if variable in os.environ.get("TONY_LIVE_INPUTS", "").split():
        from .._live.pipeline import live_dataset  # only now, since it loads Arrow Flight

        return live_dataset(options, ask(GetLiveInput(variable=variable)))
    key, found = uuid.uuid4().hex, Source(options)
    _sources[key] = found
    batches = _pipeline(key, found)
    batches._tony = DatasetHandle(key, found)
    return batches


class DatasetHandle:
    def __init__(self, key: str, source: Source) -> None:
        self._key = key
        self.source = source

    def packed(self, batches: "tf.data.Dataset") -> tuple["tf.data.Dataset", Packing]:
        """The source's own `batches` in fewer tensors."""
        packing = Packing(self.source.schema, list(batches.element_spec[0]))
        packed = _pipeline(self._key, self.source, packing)
        packed._tony = self
        return packed, packing

    def open(self, batches: "tf.data.Dataset", pass_: Pass, step: int, end: int, device: str | None) -> Any:
        """An iterator over `batches`, which derives from the source, here or on a coordinated worker."""
        if device is None:
            self.source.seek(pass_, step, end)
            return iter(batches)
        request = [self._key, asdict(self.source.options), _encoded(self._key, pass_), step, end]
        _SEEK.call_on(device, json.dumps(request))
        return iterator_on(batches, device)


def _pipeline(key: str, source: Source, packing: Packing | None = None) -> "tf.data.Dataset":
    def chunk(pass_: Any, step: Any) -> "tf.data.Dataset":
        tensors = structured(source, _CHUNK([pass_, step], chunk_dtypes(source.schema)))
        return tf.data.Dataset.from_tensor_slices(packing.packed(*tensors) if packing else tensors)

    def one_pass(_: Any) -> "tf.data.Dataset":
        pass_, steps = _BEGIN([tf.constant(key)], [tf.string, tf.int64])
        pass_.set_shape([])
        chunks = tf.data.Dataset.range(steps[0], steps[1], steps[2]).map(as_written(lambda step: chunk(pass_, step)))
        # After the prefetch, so that a pass is over only when the script has had all of it.
        ending = tf.data.Dataset.range(1).filter(as_written(lambda _: tf.reshape(_FINISH([pass_], [tf.bool])[0], [])))
        return chunks.prefetch(1).concatenate(ending.map(as_written(lambda step: chunk(pass_, step))))

    steps = -(-source.catalog.rows // source.options.batch_size)
    with tf.device("CPU"):
        batches = batches_of(tf.data.Dataset.range(1).flat_map(as_written(one_pass)))
        return finished(batches.apply(tf.data.experimental.assert_cardinality(steps)))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value.decode() if isinstance(value, bytes) else value


def _dtype_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) else "string" if dtype is str else str(tf.as_dtype(dtype).name)


def _encoded(key: str, pass_: Pass) -> str:
    return json.dumps([key, asdict(pass_.order), *pass_[1:]])


def _decoded(text: Any) -> tuple[Source, Pass]:
    key, order, *place = json.loads(text)
    return _sources[key], Pass(restored_order(order), *place)


def _begin(key: bytes) -> list[Any]:
    source = _sources[key.decode()]
    pass_, step = source.begin()
    return [_encoded(key.decode(), pass_).encode(), np.array([step, pass_.order.steps, source.chunk_steps(pass_)])]


def _chunk(text: bytes, step: Any) -> list[np.ndarray]:
    source, pass_ = _decoded(text)
    return source.chunk(pass_, int(step))


def _finish(text: bytes) -> bool:
    source, pass_ = _decoded(text)
    source.finish(pass_)
    return False


def _seek(request: bytes) -> bool:
    key, options, text, step, end = json.loads(request)
    if key not in _sources:
        _sources[key] = _adopted[key] = Source(Options(**options))
    source, pass_ = _decoded(text)
    source.seek(pass_, step, end)
    return True


_BEGIN, _CHUNK, _FINISH, _SEEK = Bridge(_begin), Bridge(_chunk), Bridge(_finish), Bridge(_seek)
