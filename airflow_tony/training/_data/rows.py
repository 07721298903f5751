"""Rows on their way through the shuffle. A row's plain numbers lie side by side, so that they move as one value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import Column

_CACHED_BYTES = 128 * 1024
_LINE_BYTES = 64


@dataclass
class RowBlock:
    numbers: list[np.ndarray]  # each row's slot, and then a matrix of [rows, columns] for each dtype
    others: list[pa.Array]  # strings and lists

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, span: slice) -> "RowBlock":
        return RowBlock([each[span] for each in self.numbers], [each[span] for each in self.others])

    @property
    def slots(self) -> np.ndarray:
        """Where each row belongs in a share's steps."""
        return self.numbers[0]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(each.nbytes for each in (*self.numbers, *self.others))

    def empty_numbers(self, rows: int) -> list[np.ndarray]:
        return [_empty((rows, *each.shape[1:]), each.dtype) for each in self.numbers]

    def take(self, picks: np.ndarray) -> "RowBlock":
        pairs = zip(self.numbers, self.empty_numbers(len(picks)), strict=True)
        numbers = [each.take(picks, 0, taken, mode="clip") for each, taken in pairs]  # the default mode copies twice
        return RowBlock(numbers, [_take(each, picks) for each in self.others])


def joined(parts: Sequence[RowBlock]) -> RowBlock:
    if len(parts) == 1:
        return parts[0]
    numbers = parts[0].empty_numbers(sum(map(len, parts)))
    for number, target in enumerate(numbers):
        np.concatenate([part.numbers[number] for part in parts], out=target)
    return RowBlock(numbers, [pa.concat_arrays(each) for each in zip(*(part.others for part in parts), strict=True)])


class ColumnGroups:
    """Where each column is kept in RowBlock."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._others = [each for each in columns if not each.is_number]
        self._numbers: dict[str, list[Column]] = {}
        for column in columns:
            if column.is_number:
                self._numbers.setdefault(column.dtype, []).append(column)

    def rows(self, block: Mapping[str, pa.Array], slots: np.ndarray) -> RowBlock:
        """The first rows of a file's block, cleaned, one for each slot."""
        numbers = [slots, *(_matrix(group, block)[: len(slots)] for group in self._numbers.values())]
        return RowBlock(numbers, [each.clean(block[each.name])[: len(slots)] for each in self._others])

    def dense(self, parts: Sequence[tuple[RowBlock, np.ndarray]]) -> list[np.ndarray]:
        """The values of each column. A part has rows, and which of them to take."""
        found: dict[str, np.ndarray] = {}
        for number, (dtype, group) in enumerate(self._numbers.items(), 1):
            by_column, done = _by_column(len(group), sum(len(picks) for _, picks in parts), dtype), 0
            for rows, picks in parts:
                by_row = rows.numbers[number]
                for some in _in_cache(len(picks), by_row[0].nbytes):
                    by_column[:, done:][:, some] = by_row.take(picks[some], 0).T
                done += len(picks)
            found.update(zip((each.name for each in group), by_column, strict=True))
        for number, column in enumerate(self._others):
            taken = [_take(rows.others[number], picks) for rows, picks in parts]
            found[column.name] = column.dense(taken[0] if len(taken) == 1 else pa.concat_arrays(taken))
        return [found[each.name] for each in self._columns]


def _matrix(columns: list[Column], block: Mapping[str, pa.Array]) -> np.ndarray:
    arrays = [each.without_nulls(block[each.name]).to_numpy(zero_copy_only=False) for each in columns]
    by_column = np.stack(arrays, out=_by_column(len(arrays), len(arrays[0]), columns[0].dtype))
    matrix = _empty(by_column.shape[::-1], by_column.dtype)
    for some in _in_cache(len(matrix), matrix[0].nbytes):  # twice as quick as Arrow's to_tensor
        matrix[some] = by_column[:, some].T
    if matrix.dtype.kind == "f" and np.isnan(matrix.min()):  # one search is much quicker than one in each column
        is_nan = np.isnan(matrix)
        fills = [each.null_value() if has_nan else 0 for each, has_nan in zip(columns, is_nan.any(0), strict=True)]
        return np.where(is_nan, np.array(fills, matrix.dtype), matrix)
    return matrix


def _take(values: pa.Array, picks: np.ndarray) -> pa.Array:
    return pc.take(values, pa.array(picks), boundscheck=False)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """From Arrow's pool, which reuses its pages and aligns them as TensorFlow needs to use them without a copy."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(prod(shape) * dtype.itemsize))


def _in_cache(rows: int, row_bytes: int) -> Iterator[slice]:
    """Some rows at a time, which stay in the processor's cache while they are transposed."""
    size = max(16, _CACHED_BYTES // row_bytes)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def _by_column(columns: int, rows: int, dtype: str) -> np.ndarray:
    """Each column begins an odd number of cache lines after the last, or all would compete for one cache set."""
    itemsize = np.dtype(dtype).itemsize
    stride = (-(-rows * itemsize // _LINE_BYTES) | 1) * _LINE_BYTES
    return _empty((columns, stride // itemsize), np.dtype(dtype))[:, :rows]
