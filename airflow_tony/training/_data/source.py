"""An input with all that `training.dataset` was told about it."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import DataError
from .._iterating import share_to_iterate
from .catalog import Catalog
from .order import Order
from .read_options import ReadOptions
from .reader import Reader
from .schema import Layout, Schema
from .share import Pass, Share
from .shuffle import Shuffler

_CHUNK_BYTES = 32 * 1024 * 1024
_MOST_READERS = 2


@dataclass(frozen=True)
class Options(ReadOptions):
    source: str
    label: str | Sequence[str] | None = None
    batch_size: int = 32
    columns: Sequence[str] | None = None
    weight: str | None = None
    shuffle: bool = True
    seed: int = 0
    shuffle_window: int = 65_536
    dtypes: Mapping[str, str] = field(default_factory=dict)
    fill: Mapping[str, Any] = field(default_factory=dict)
    lengths: Mapping[str, int | None] = field(default_factory=dict)
    whole: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = {"batch_size": self.batch_size, "shuffle_window": self.shuffle_window}
        for name, count in {**counts, **{f"lengths: {n}": c for n, c in self.lengths.items() if c is not None}}.items():
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{name} must be a whole number above 0, not {count!r}.")
        if not isinstance(self.shuffle, bool):
            raise ValueError("shuffle must be True or False. The rows to shuffle at a time are shuffle_window.")

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else list(self.label or [])

    @property
    def required(self) -> list[str]:
        return [*self.labels, *filter(None, [self.weight])]


class Source:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.catalog = Catalog(options.source, options)
        self.schema = schema_of(self.catalog, options)
        self.features = features_of(options, self.schema, self.catalog.pieces[0].file.uri)
        self._aim: tuple[Pass, int] | None = None
        self.shuffler = Shuffler()
        self._passes = 0
        self._readers: list[Reader] = []
        self._lock = threading.Lock()

    def order(self, batches_per_step: int = 1) -> Order:
        options, pieces = self.options, self.catalog.pieces
        size, seed = sum(piece.part.decoded_bytes for piece in pieces), options.seed if options.shuffle else None
        return Order.plan(self.catalog.rows, len(pieces), size, options.batch_size, batches_per_step, seed)

    def seek(self, pass_: Pass, step: int, end: int) -> None:
        """For the next iterator only. `end` is the step that a training will stop at, counted through all passes."""
        self._aim = pass_, step
        if end:
            self.shuffler.expect(range(pass_.number * pass_.order.steps + step, end))

    def begin(self) -> tuple[Pass, int]:
        """Left to itself, an iterator takes the first pass that none has finished."""
        aim, self._aim = self._aim, None
        if aim:
            return aim
        return Pass(self.order(), self._passes, *share_to_iterate(self.options.whole)), 0

    def finish(self, pass_: Pass) -> None:
        self._passes = pass_.number + 1

    def chunk_steps(self, pass_: Pass) -> int:
        width = pass_.order.width(pass_.shares)
        return chunk_steps(self.schema, width, self.options.shuffle_window // width) if pass_.is_padded else 1

    def reader(self, pass_: Pass, step: int) -> Reader:
        return Reader(Share(self.catalog, self.schema, pass_, step, self.options.shuffle_window), self.shuffler)

    def chunk(self, pass_: Pass, step: int) -> list[np.ndarray]:
        """The columns and then the weights. Any step may be asked for; the one after the last is quickest."""
        with self._lock:
            reader = next((each for each in self._readers if (each.pass_, each.step) == (pass_, step)), None)
            self._readers = [each for each in self._readers if each is not reader]
        reader = reader or self.reader(pass_, step)
        *columns, is_real = reader.take(self.chunk_steps(pass_))
        if reader.step < pass_.order.steps:
            with self._lock:
                self._readers = [reader, *self._readers][:_MOST_READERS]
        chunk = with_weights(self.options, self.schema, columns, is_real)
        return chunk if pass_.is_padded else [each[:, : is_real.sum()] for each in chunk]


def schema_of(catalog: Catalog, options: Options) -> Schema:
    return Schema(catalog, options.columns, options.required, options.dtypes, options.fill, options.lengths)


def features_of(options: Options, layout: Layout, where: str) -> list[str]:
    if not (features := [name for name in layout.kinds if name not in options.required]):
        raise DataError(f"{where} has no column left for a feature.")
    if any(each.name == options.weight and not each.is_number for each in layout.columns):
        raise DataError(f"The weight {options.weight} in {where} must be one number.")
    return features


def chunk_steps(layout: Layout, width: int, most: int) -> int:
    """Python hands TensorFlow many steps at a time, unless each is padded to a length of its own."""
    if any(None in column.shape for column in layout.columns):
        return 1
    row_bytes = max(layout.row_bytes, sum(column.dense_bytes for column in layout.columns))
    return max(1, min(most, _CHUNK_BYTES // (row_bytes * width)))


def with_weights(options: Options, layout: Layout, columns: list[np.ndarray], is_real: np.ndarray) -> list[np.ndarray]:
    weights = is_real.astype("float32")
    if options.weight:
        weights *= columns[list(layout.kinds).index(options.weight)].astype("float32")
    return [*columns, weights]
