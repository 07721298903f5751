"""Some rows in the order of their steps, and each worker's share of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._data.order import first_of, portion


class Rows(NamedTuple):
    table: pa.Table
    origins: np.ndarray  # of each row: its origin's place in the queue's list, and its number there
    numbers: np.ndarray

    def part(self, begin: int, end: int | None = None) -> "Rows":
        return Rows(self.table[begin:end], self.origins[begin:end], self.numbers[begin:end])

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        tables, origins, numbers = zip(*parts, strict=True)
        return cls(pa.concat_tables(tables).combine_chunks(), np.concatenate(origins), np.concatenate(numbers))


class WindowSize(NamedTuple):
    """A window's size. One with no rows that is not the last says that none have come for a while."""

    rows: int
    step_rows: int
    is_last: bool

    @property
    def steps(self) -> int:
        return -(-self.rows // self.step_rows)

    def width(self, shares: int) -> int:
        return portion(self.step_rows, 0, shares)

    def places(self, step: int, share: int, shares: int) -> range:
        """Where a share's rows are in a step's batch."""
        rows = max(0, min(self.step_rows, self.rows - step * self.step_rows))
        return range(first_of(rows, share, shares), first_of(rows, share + 1, shares))


class Share(NamedTuple):
    size: WindowSize
    table: pa.Table | None  # `width` rows for each step, of which padding is the last


class Window(NamedTuple):
    size: WindowSize
    rows: Rows | None = None
    order: np.ndarray | None = None

    def share(self, share: int, shares: int) -> Share:
        if self.rows is None:
            return Share(self.size, None)
        picks = self.picks(share, shares).ravel()
        return Share(self.size, self.rows.table.take(np.where(picks < 0, max(picks[0], 0), picks)))  # its own row pads

    def picks(self, share: int, shares: int) -> np.ndarray:
        """For each step, the rows that a share takes. -1 pads."""
        assert self.order is not None
        size, grid = self.size.step_rows, np.full((self.size.steps, self.size.width(shares)), -1)
        full = self.size.rows // size
        whole, rest = self.order[: full * size].reshape(full, size), self.order[None, full * size :]
        for rows, steps, step in ((whole, grid[:full], 0), (rest, grid[full:], full)):
            own = self.size.places(step, share, shares)
            steps[:, : len(own)] = rows[:, own.start : own.stop]
        return grid
