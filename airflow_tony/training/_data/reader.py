"""Reads one share of one pass, from any step on. It holds the window in use and the next."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from .._executor import pulse
from .catalog import Catalog
from .order import Order
from .pieces import Piece, rows_in
from .rows import ColumnGroups, RowBlock, joined
from .schema import Schema
from .spill import Spill

_THREADS = 4
_WINDOW_BYTES = 32 * 1024 * 1024
_MOST_WINDOWS = 32  # while they may still grow: each more makes the writes to the disk smaller
_WRITE_BYTES = 64 * 1024


class Pass(NamedTuple):
    order: Order
    number: int
    share: int
    shares: int
    is_padded: bool = True


class _Window(NamedTuple):
    rows: RowBlock
    picks: np.ndarray  # [steps, width]: which of the rows stands in each slot. -1 pads


class Reader:
    def __init__(self, catalog: Catalog, schema: Schema, pass_: Pass, step: int, window_rows: int) -> None:
        self._groups, self.pass_, self.step = ColumnGroups(schema.columns), pass_, step
        self._windows = _Share(catalog, schema, pass_).windows(step, window_rows)
        self._pool = ThreadPoolExecutor(1)
        self._coming = self._pool.submit(next, self._windows, None)
        self._window: _Window | None = None

    def take(self, steps: int) -> list[np.ndarray]:
        """Each column, and then which rows are real, all shaped [steps, rows, ...]. Padding ends a batch."""
        last, parts, masks = min(self.step + steps, self.pass_.order.steps), [], []
        while self.step < last:
            if not (self._window and len(self._window.picks)):
                self._window = self._coming.result()
                self._coming = self._pool.submit(next, self._windows, None)
            assert self._window
            rows, left = self._window
            picks, self._window = left[: last - self.step], _Window(rows, left[last - self.step :])
            parts.append((rows, np.maximum(picks, 0).ravel()))  # padding repeats a real row
            masks.append(picks >= 0)
            self.step += len(picks)
        is_real, dense = np.concatenate(masks), self._groups.dense(parts)
        return [*(values.reshape(*is_real.shape, *values.shape[1:]) for values in dense), is_real]


class _Share:
    """Its rows have slots: `width` for each step. No part of Reader, so that one which is dropped is freed at once."""

    def __init__(self, catalog: Catalog, schema: Schema, pass_: Pass) -> None:
        self._catalog, self._schema, self._groups = catalog, schema, ColumnGroups(schema.columns)
        self._order, self._number, self._share, self._shares, _ = pass_
        self._width = self._order.width(self._shares)
        self._pieces = [catalog.pieces[each] for each in self._order.arranged(len(catalog.pieces), self._number)]

    def windows(self, step: int, window_rows: int) -> Iterator[_Window]:
        while step < self._order.steps:
            steps = range(step, self._order.round_of(step).stop)
            wanted = window_rows if self._order.is_sequential else len(steps) * self._width // _MOST_WINDOWS
            size = max(1, min(max(window_rows, wanted), _WINDOW_BYTES // self._schema.row_bytes) // self._width)
            found = self._in_sequence(steps, size) if self._order.is_sequential else self._through_spill(steps, size)
            for first in range(0, len(steps), size):
                yield self._window(next(found, None), first, min(size, len(steps) - first))
            step = steps.stop

    def _in_sequence(self, steps: range, size: int) -> Iterator[RowBlock | None]:
        end, held = size * self._width, list[RowBlock]()
        for block in _read_ahead(self._blocks(*stretch, steps) for stretch in self._stretches(steps)):
            while (count := int(np.searchsorted(block.slots, end))) < len(block):
                yield joined([*held, block[:count]])
                end, held, block = end + size * self._width, [], block[count:]
            held.append(block)
        yield joined(held) if held else None

    def _through_spill(self, steps: range, size: int) -> Iterator[RowBlock | None]:
        spill = Spill(size * self._width, len(steps) * self._width * self._schema.row_bytes)
        count = -(-len(steps) // size)
        least_bytes = min(count * _WRITE_BYTES, _WINDOW_BYTES // 2)
        stretches = self._stretches(steps)
        unread = iter(stretches)  # the threads share it

        def fill() -> None:
            held, held_bytes = [], 0
            try:
                for stretch in unread:
                    for block in self._blocks(*stretch, steps):
                        held.append(block)
                        if (held_bytes := held_bytes + block.size) >= least_bytes:
                            spill.add(joined(held))
                            held, held_bytes = [], 0
                if held:
                    spill.add(joined(held))
            except BaseException:
                stretches.clear()  # so that the other threads stop too
                raise

        with ThreadPoolExecutor(_THREADS) as pool:
            for filled in [pool.submit(fill) for _ in range(_THREADS)]:
                filled.result()
        return map(spill.pop, range(count))

    def _stretches(self, steps: range) -> list[tuple[Piece, int, range]]:
        """Each piece that has rows of these steps, how many to skip, and the positions of those to read."""
        wanted = self._order.positions(steps.start, self._share, self._shares)
        stretches = []
        for piece, end in zip(self._pieces, accumulate(piece.part.rows for piece in self._pieces), strict=True):
            begin = end - piece.part.rows
            if positions := range(max(begin, wanted.start), min(end, wanted.stop)):
                stretches.append((piece, positions.start - begin, positions))
        return stretches

    def _blocks(self, piece: Piece, skip: int, positions: range, steps: range) -> Iterator[RowBlock]:
        """The share's rows of these steps."""
        with piece.file.naming_errors():
            for block in self._catalog.read(piece, self._schema.kinds, skip):
                pulse()
                count = rows_in(block)
                rows = self._groups.rows(block, self._slots(positions[:count], steps))
                if (is_wanted := rows.slots >= 0).any():
                    yield rows if is_wanted.all() else rows.take(np.flatnonzero(is_wanted))
                if not (positions := positions[count:]):
                    return

    def _slots(self, positions: range, steps: range) -> np.ndarray:
        """Below zero for the rows of other shares, and of earlier steps."""
        order = self._order
        turns = order.shuffled(positions, self._number)
        if self._shares == 1:
            return np.asarray(turns - steps.start * self._width)
        step = turns // order.batch_size
        usual, last = (order.places(each, self._share, self._shares) for each in (0, order.steps - 1))
        is_last = step == order.steps - 1
        place = turns - step * order.batch_size - np.where(is_last, last.start, usual.start)
        is_own = (place >= 0) & (place < np.where(is_last, len(last), len(usual)))
        return np.where(is_own, (step - steps.start) * self._width + place, -1)

    def _window(self, rows: RowBlock | None, first: int, steps: int) -> _Window:
        picks = np.full(steps * self._width, -1)
        if rows:
            picks[rows.slots - first * self._width] = np.arange(len(rows))
        return _Window(rows or self._any_row, picks.reshape(steps, -1))

    @cached_property
    def _any_row(self) -> RowBlock:
        """A window with no rows still needs one to repeat as padding."""
        piece = self._pieces[0]
        with piece.file.naming_errors():
            return self._groups.rows(next(self._catalog.read(piece, self._schema.kinds)), np.full(1, -1))


def _read_ahead(pieces: Iterator[Iterator[RowBlock]]) -> Iterator[RowBlock]:
    """The blocks in their order. A piece is fetched for its first block, so the next few are begun meanwhile."""
    pool = ThreadPoolExecutor(_THREADS - 1)
    try:
        beginning = ((pool.submit(next, blocks, None), blocks) for blocks in pieces)
        begun = deque(islice(beginning, _THREADS - 1))
        while begun:
            first, rest = begun.popleft()
            begun.extend(islice(beginning, 1))
            if block := first.result():
                yield block
                yield from rest
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
