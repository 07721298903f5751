"""A feed or a stream as a tf.data.Dataset."""

import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf

from .._bridge import Bridge
from .._data.source import Options
from .._data.tensors import as_written, batches_of, chunk_dtypes, finished, iterator_on, structured
from .source import LiveSource
from .window import Share
from .window_buffer import WindowId

_CURSORS_KEPT = 2
_sources: dict[str, LiveSource] = {}
_cursors: dict[str, dict[bytes, Iterator[list[np.ndarray]]]] = {}  # of each source's latest iterators


def live_dataset(options: Options, given: Mapping[str, Any]) -> "tf.data.Dataset":
    source = LiveSource(options, given)
    _sources[source.key] = source

    def one_pass(_: Any) -> "tf.data.Dataset":
        key = tf.constant(source.key)
        (cursor,) = _OPEN([key], [tf.string])

        def chunk(_: Any) -> Any:
            has_more, *values = _NEXT([key, cursor], [tf.bool, *chunk_dtypes(source.schema)])
            return tf.reshape(has_more, []), tf.data.Dataset.from_tensor_slices(structured(source, values))

        chunks = tf.data.Dataset.range(2**62).map(as_written(chunk)).take_while(as_written(lambda more, _: more))
        return chunks.map(as_written(lambda _, each: each))

    with tf.device("CPU"):
        batches = finished(batches_of(tf.data.Dataset.range(1).flat_map(as_written(one_pass))))
    batches._tony = LiveHandle(source)
    return batches


class LiveHandle:
    def __init__(self, source: LiveSource) -> None:
        self.source = source

    def open(self, batches: "tf.data.Dataset", found: Share, share: int, shares: int) -> Any:
        """An iterator over `batches`, which derives from the source, that gives one window's share."""
        self.source.next_chunks = self.source.chunks(found, share, shares)
        return iter(batches)

    def open_on(self, device: str, batches: "tf.data.Dataset", window_id: WindowId, share: int, shares: int) -> Any:
        source = self.source
        _POSITION.call_on(
            device, json.dumps([source.key, asdict(source.options), source.given, window_id, share, shares])
        )
        return iterator_on(batches, device)


def _open_live(key: bytes) -> bytes:
    source, name = _sources[key.decode()], uuid.uuid4().hex.encode()
    cursor, source.next_chunks = source.next_chunks or source.one_pass(), None
    _cursors[source.key] = dict([*_cursors.get(source.key, {}).items(), (name, cursor)][-_CURSORS_KEPT:])
    return name


def _next_live(key: bytes, name: bytes) -> list[Any]:
    source = _sources[key.decode()]
    if chunk := next(_cursors[source.key].get(name, iter(())), None):
        return [True, *chunk]
    _cursors[source.key].pop(name, None)
    nothing = (
        np.zeros((0, 0, *(size or 0 for size in each.shape)), object if each.dtype == "string" else each.dtype)
        for each in source.schema.columns
    )
    return [False, *nothing, np.zeros((0, 0), "float32")]


def _position_live(request: bytes) -> bool:
    key, options, given, window_id, share, shares = json.loads(request)
    source = _sources[key] = _sources.get(key) or LiveSource(Options(**options), given, key)
    source.next_chunks = source.chunks(source.fetch(tuple(window_id), share, shares), share, shares)
    return True


_OPEN, _NEXT, _POSITION = Bridge(_open_live), Bridge(_next_live), Bridge(_position_live)
