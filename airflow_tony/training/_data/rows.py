"""Rows on their way from a file to a batch. Files and tensors are column-major, and only a shuffle is row-major."""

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
    is_row_major: bool = False  # a row's plain numbers lie side by side, so that they move as one value

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, span: slice) -> "RowBlock":
        return RowBlock([each[span] for each in self.numbers], [each[span] for each in self.others], self.is_row_major)

    @property
    def slots(self) -> np.ndarray:
        """Where each row belongs in a share's steps."""
        return self.numbers[0]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(each.nbytes for each in (*self.numbers, *self.others))

    def empty_numbers(self, rows: int, is_row_major: bool) -> list[np.ndarray]:
        slots, *matrices = self.numbers
        empty = _empty if is_row_major else _column_major
        return [_empty((rows,), slots.dtype), *(empty((rows, each.shape[1]), each.dtype) for each in matrices)]

    def take(self, picks: np.ndarray) -> "RowBlock":
        numbers = self.empty_numbers(len(picks), self.is_row_major)
        for each, taken in zip(self.numbers, numbers, strict=True):
            (_take_rows if self.is_row_major or each.ndim == 1 else _take_by_column)(each, picks, taken)
        return RowBlock(numbers, [_take(each, picks) for each in self.others], self.is_row_major)


def joined(parts: Sequence[RowBlock], *, is_row_major: bool) -> RowBlock:
    if len(parts) == 1 and parts[0].is_row_major == is_row_major:
        return parts[0]
    numbers, done = parts[0].empty_numbers(sum(map(len, parts)), is_row_major), 0
    for part in parts:
        for each, target in zip(part.numbers, numbers, strict=True):
            for some in [slice(len(part))] if part.is_row_major == is_row_major else _in_cache(each, len(part)):
                target[done:][some] = each[some]
        done += len(part)
    columns = zip(*(part.others for part in parts), strict=True)
    return RowBlock(numbers, list(map(_concatenated, columns)), is_row_major)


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
        for number, group in enumerate(self._numbers.values(), 1):
            found.update(zip((each.name for each in group), _gathered(parts, number).T, strict=True))
        for number, column in enumerate(self._others):
            found[column.name] = column.dense(
                _concatenated([_take(rows.others[number], picks) for rows, picks in parts])
            )
        return [found[each.name] for each in self._columns]


def _matrix(columns: list[Column], block: Mapping[str, pa.Array]) -> np.ndarray:
    arrays = [each.without_nulls(block[each.name]).to_numpy(zero_copy_only=False) for each in columns]
    matrix = _column_major((len(arrays[0]), len(arrays)), np.dtype(columns[0].dtype))
    np.stack(arrays, out=matrix.T)
    if matrix.dtype.kind == "f" and np.isnan(matrix.min()):  # one search is much quicker than one in each column
        for column, values in zip(columns, matrix.T, strict=True):
            if (is_nan := np.isnan(values)).any():
                values[is_nan] = column.null_value()
    return matrix


def _gathered(parts: Sequence[tuple[RowBlock, np.ndarray]], number: int) -> np.ndarray:
    """The picked rows of one of the parts' matrices, column-major."""
    rows, picks = parts[0]
    first = rows.numbers[number]
    if len(parts) == 1 and not rows.is_row_major and (np.diff(picks) == 1).all():
        return first[picks[0] : picks[-1] + 1]
    gathered, done = _column_major((sum(len(picks) for _, picks in parts), first.shape[1]), first.dtype), 0
    for rows, picks in parts:
        matrix, target = rows.numbers[number], gathered[done : (done := done + len(picks))]
        if rows.is_row_major:
            for some in _in_cache(matrix, len(picks)):
                target[some] = matrix.take(picks[some], 0)
        else:
            _take_by_column(matrix, picks, target)
    return gathered


def _take_rows(values: np.ndarray, picks: np.ndarray, target: np.ndarray) -> None:
    values.take(picks, 0, target, mode="clip")  # the default mode copies twice


def _take_by_column(matrix: np.ndarray, picks: np.ndarray, target: np.ndarray) -> None:
    """Given all of a matrix that is not row-major, NumPy would copy it first."""
    for column, taken in zip(matrix.T, target.T, strict=True):
        _take_rows(column, picks, taken)


def _concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def _take(values: pa.Array, picks: np.ndarray) -> pa.Array:
    return pc.take(values, pa.array(picks), boundscheck=False)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """From Arrow's pool, which reuses its pages and aligns them as TensorFlow needs to use them without a copy."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(prod(shape) * dtype.itemsize))


def _in_cache(matrix: np.ndarray, rows: int) -> Iterator[slice]:
    """Some rows at a time, which stay in the processor's cache while they are transposed."""
    size = max(16, _CACHED_BYTES // matrix[:1].nbytes)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def _column_major(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Each column begins an odd number of cache lines after the last, or all would compete for one cache set."""
    rows, columns = shape
    stride = (-(-rows * dtype.itemsize // _LINE_BYTES) | 1) * _LINE_BYTES
    return _empty((columns, stride // dtype.itemsize), dtype)[:, :rows].T
