"""From a file's column to a tensor's values."""

from dataclasses import dataclass
from functools import cached_property
from math import isnan, prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .kinds import element_of, kind_of

DEFAULT_DTYPES = {
    **dict.fromkeys(("float", "decimal", "null"), "float32"),
    **dict.fromkeys(("int", "digits", "date", "timestamp"), "int64"),
    "bool": "bool",
    "string": "string",
}
DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool", "string")
Shape = tuple[int | None, ...]


@dataclass
class Column:
    name: str
    kind: str
    dtype: str
    shape: Shape  # of one row. Along None, a batch is padded to its longest
    fill: Any = None
    is_shape_given: bool = False  # so rows are padded or cut to it
    keeps_nan: bool = False  # else NaN is a null

    @property
    def is_number(self) -> bool:
        """One in each row, and not a list or text."""
        return not (self.shape or self.dtype == "string")

    @property
    def dense_bytes(self) -> int:
        return prod(size or 1 for size in self.shape) * 8

    def clean(self, array: pa.Array) -> pa.Array:
        """The same Arrow type from every file, with no nulls. All that can be wrong with a value shows here."""
        return self._clean_vectors(array) if self.kind == "vector" else self._clean(array, self.shape)

    def without_nulls(self, array: pa.Array) -> pa.Array:
        """Cleans plain values, but leaves NaN as it is."""
        try:
            values = self._converted(_stored(array))
        except pa.ArrowException as error:
            raise ValueError(f"{self.name} cannot be converted to {self.dtype}: {error}") from None
        return values.fill_null(pa.scalar(self.null_value(), values.type)) if values.null_count else values

    def null_value(self) -> Any:
        self._check_filled()
        return self._filler

    def dense(self, array: pa.Array) -> np.ndarray:
        return self._dense_vectors(array) if self.kind == "vector" else self._dense(array, self.shape)

    @cached_property
    def _arrow_type(self) -> pa.DataType:
        return pa.large_binary() if self.dtype == "string" else pa.from_numpy_dtype(np.dtype(self.dtype))

    @property
    def _filler(self) -> Any:
        if self.dtype == "string":
            return self.fill if isinstance(self.fill, bytes) else str("" if self.fill is None else self.fill).encode()
        return np.dtype(self.dtype).type(self.fill or 0)

    def _clean(self, array: pa.Array, shape: Shape) -> pa.Array:
        if not shape:
            return self._filled(array)
        array = _stored(array)
        if array.null_count:
            self._check_filled()
        if pa.types.is_null(array.type):
            array = array.cast(pa.list_(pa.null()))
        lengths = row_lengths(array)
        if shape[0] is not None and not self.is_shape_given:
            if odd := set(np.unique(lengths)) - {0, shape[0]}:
                raise ValueError(
                    f"{self.name} has {shape[0]} values in the first rows, but {odd.pop()} in another. "
                    f"To pad the rows, pass lengths={{{self.name!r}: None}}"
                )
            if not lengths.all():
                self._check_filled()
        return _lists(lengths, self._clean(array.flatten(), shape[1:]))

    def _filled(self, array: pa.Array) -> pa.Array:
        values = self.without_nulls(array)
        if self.dtype.startswith("float") and not self.keeps_nan and len(values):
            numbers = values.to_numpy()
            if isnan(np.minimum.reduce(numbers)):  # the quickest way to find one
                return pa.array(np.where(np.isnan(numbers), self.null_value(), numbers))
        return values

    def _converted(self, array: pa.Array) -> pa.Array:
        if array.type == self._arrow_type:
            return array
        if pa.types.is_dictionary(array.type):
            array = _stored(array.dictionary_decode())
        if pa.types.is_floating(array.type) and not self.dtype.startswith("float"):  # as pandas writes a missing int
            array = pc.if_else(pc.is_nan(array.cast(pa.float64())), None, array)
        if self.dtype == "string":
            return (array if kind_of(array.type) == "string" else array.cast(pa.string())).cast(pa.large_binary())
        target = self._arrow_type
        if element_of(self.kind) == "timestamp":
            array = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())
        elif pa.types.is_date(array.type):
            array = array.cast(pa.date32()).cast(pa.int32())
        elif pa.types.is_decimal(array.type) and pa.types.is_floating(target):
            array = array.cast(pa.float64())
        return array if array.type == target else array.cast(target, safe=not pa.types.is_floating(target))

    def _dense(self, array: pa.Array, shape: Shape) -> np.ndarray:
        if not shape:
            return np.asarray(array.to_numpy(zero_copy_only=False))
        lengths, values = row_lengths(array), self._dense(array.flatten(), shape[1:])
        width = shape[0] or max(1, int(lengths.max(initial=0)))
        if (lengths == width).all():
            return values.reshape(len(array), width, *values.shape[1:])
        rows, places = _positions(lengths)
        dense = np.full((len(array), width, *values.shape[1:]), self._filler, values.dtype)
        dense[rows[places < width], places[places < width]] = values[places < width]
        return dense

    def _clean_vectors(self, array: pa.Array) -> pa.Array:
        """Sparse ones stay so until their batch is made."""
        if array.null_count:
            self._check_filled()
        if pa.types.is_null(array.type):
            array = array.cast(_VECTOR)
        if odd := vector_sizes(array) - {self.shape[0]}:
            raise ValueError(
                f"{self.name} has vectors of size {self.shape[0]} in the first rows, but of size {odd.pop()} in another"
            )
        _, _, indices, values = array.flatten()
        stored, lengths = row_lengths(indices), row_lengths(values)
        places = _positions(lengths)[1]
        places[np.repeat(stored > 0, lengths)] = indices.flatten().to_numpy()
        if len(places) and not 0 <= places.min() <= places.max() < self.shape[0]:
            raise ValueError(f"{self.name} has a vector with an index past its size")
        members = [_lists(lengths, pa.array(places, pa.int32())), _lists(lengths, self._filled(values.flatten()))]
        return pa.StructArray.from_arrays([*members, array.is_null()], ["places", "values", "is_null"])

    def _dense_vectors(self, array: pa.Array) -> np.ndarray:
        places, values, is_null = array.flatten()
        dense = np.zeros((len(array), self.shape[0] or 0), self.dtype)
        dense[_positions(row_lengths(values))[0], places.flatten().to_numpy()] = values.flatten().to_numpy()
        dense[is_null.to_numpy(zero_copy_only=False)] = self._filler
        return dense

    def _check_filled(self) -> None:
        if self.fill is None:
            raise ValueError(f"{self.name} has a null or a NaN. {null_advice(self.name)}")


_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def row_lengths(array: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(array).fill_null(0).to_numpy())


def vector_sizes(array: pa.Array) -> set[int]:
    _, size, _, values = array.flatten()
    return set(pc.coalesce(size, pc.list_value_length(values)).drop_null().unique().to_pylist())


def sampled_shape(array: pa.Array, kind: str) -> Shape:
    array = _stored(array)
    if kind == "vector":
        return (None if pa.types.is_null(array.type) else max(vector_sizes(array), default=None),)
    if not kind.startswith("list<"):
        return ()
    if pa.types.is_null(array.type):
        return (None,) * kind.count("<")
    lengths = set(pc.list_value_length(array).drop_null().unique().to_pylist())
    return ((lengths.pop() or None) if len(lengths) == 1 else None, *sampled_shape(array.flatten(), kind[5:-1]))


def null_advice(name: str) -> str:
    return f"Drop those rows, or give them a value with fill={{{name!r}: ...}}"


def _stored(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _lists(lengths: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths, dtype="int64")]), values)


def _positions(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each value of lists of these lengths, its row and its place in the row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
