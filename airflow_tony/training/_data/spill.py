"""Sorts rows that come in any order into numbered windows. Unless they fit in memory, they wait on the local disk."""

import errno
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from .rows import RowBlock, joined

_MOST_BUFFERS = os.sysconf("SC_IOV_MAX")
# Writing over the last pass's file is much cheaper than having the system find new pages and blocks.
_spare_files: list[IO[bytes]] = []
os.register_at_fork(after_in_child=_spare_files.clear)


class _Extent(NamedTuple):
    """In the file: each array of numbers as it lies in memory, and then the other columns as an Arrow batch."""

    offset: int
    rows: int
    batch_bytes: int


class Spill:
    """A window is `window_rows` slots. Rows past `memory_bytes` go to the disk: a dictionary can hide their size."""

    def __init__(self, window_rows: int, memory_bytes: int) -> None:
        self._window_rows = window_rows
        self._in_memory: dict[int, list[RowBlock]] = defaultdict(list)
        self._on_disk: dict[int, list[_Extent]] = defaultdict(list)
        self._room = memory_bytes
        self._written = 0
        self._sample: RowBlock | None = None
        self._lock = threading.Lock()
        try:
            self._file = _spare_files.pop()
        except IndexError:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, _spare_files.append, self._file)

    def add(self, blocks: list[RowBlock]) -> None:
        """Several threads may add at once."""
        rows = joined(blocks, is_row_major=True)
        numbers = rows.slots // self._window_rows
        counts = np.bincount(numbers)
        if np.count_nonzero(counts) > 1:  # NumPy sorts short integers by radix
            rows = rows.take(np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable"))
        edges = [0, *np.cumsum(counts).tolist()]
        spans = {number: slice(edges[number], edges[number + 1]) for number in np.flatnonzero(counts).tolist()}
        with self._lock:
            self._room -= rows.size
            if self._room >= 0:
                for number, span in spans.items():
                    self._in_memory[number].append(rows[span])
                return
            self._sample = self._sample or rows.take(np.arange(1))
            buffers: list[memoryview] = []
            offset, bytes_of, others = self._written, _slicer(rows.numbers), _batch(rows)
            for number, span in spans.items():
                batch = others[span].serialize() if rows.others else b""
                self._on_disk[number].append(_Extent(self._written, span.stop - span.start, len(batch)))
                buffers += (own := [*bytes_of(span.start, span.stop), memoryview(batch)])
                self._written += sum(map(len, own))
        self._write(buffers, offset)

    def pop(self, number: int) -> RowBlock | None:
        parts = self._in_memory.pop(number, [])
        if extents := self._on_disk.pop(number, []):
            parts.append(self._read(extents))
        return joined(parts, is_row_major=True) if parts else None

    def _write(self, buffers: list[memoryview], offset: int) -> None:
        try:
            while buffers:
                offset += (done := os.pwritev(self._file.fileno(), buffers[:_MOST_BUFFERS], offset))
                while buffers and done >= len(buffers[0]):
                    done -= len(buffers.pop(0))
                if done:
                    buffers[0] = buffers[0][done:]
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                error.errno,
                f"The disk of {tempfile.gettempdir()} is full after {offset / 2**30:.1f} GiB of rows that wait "
                "there to be shuffled. Use more workers or fewer columns, or set TMPDIR to a larger disk.",
            ) from None

    def _read(self, extents: list[_Extent]) -> RowBlock:
        assert self._sample
        numbers = self._sample.empty_numbers(sum(each.rows for each in extents), is_row_major=True)
        schema = _batch(self._sample).schema
        batches, done, bytes_of = [], 0, _slicer(numbers)
        for offset, rows, batch_bytes in extents:
            batch = pa.allocate_buffer(batch_bytes) if batch_bytes else bytearray()
            buffers = [*bytes_of(done, done + rows), memoryview(batch)]
            if os.preadv(self._file.fileno(), buffers, offset) < sum(map(len, buffers)):
                raise OSError(errno.EIO, f"Rows that waited in {tempfile.gettempdir()} to be shuffled were lost.")
            batches.append(pa.ipc.read_record_batch(batch, schema).columns if batch_bytes else [])
            done += rows
        return RowBlock(numbers, [pa.concat_arrays(each) for each in zip(*batches, strict=True)], is_row_major=True)


def _batch(rows: RowBlock) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(rows.others, [str(number) for number in range(len(rows.others))])


def _slicer(arrays: list[np.ndarray]) -> Callable[[int, int], list[memoryview]]:
    """Gives the bytes of a range of rows in each array, ten times as quickly as NumPy's slices would."""
    views = [(each.view("uint8").ravel().data, each[:1].nbytes) for each in arrays]
    return lambda begin, end: [view[begin * size : end * size] for view, size in views]
