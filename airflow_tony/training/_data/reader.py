"""Reads one share of one pass, from any step on. It holds the window in use and the next."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from .rows import RowBlock, joined
from .share import THREADS, Share
from .shuffle import Shuffler

_BLOCKS_AHEAD = 4  # of each piece, which is all of one that is not too large to be joined with others


class _Window(NamedTuple):
    rows: RowBlock
    picks: np.ndarray  # [steps, width]: which of the rows stands in each slot. -1 pads


class Reader:
    def __init__(self, share: Share, shuffler: Shuffler) -> None:
        self._groups, self.pass_, self.step = share.groups, share.pass_, share.steps.start
        self._windows = _windows(share, shuffler)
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


def _windows(share: Share, shuffler: Shuffler) -> Iterator[_Window]:
    """To the end of the pass. No method of Reader, so that one which is dropped is freed at once."""
    order, number, *_ = share.pass_
    while share.pass_.number == number:
        found = _in_sequence(share) if order.is_sequential else shuffler.windows(share)
        for first in range(0, len(share.steps), share.window_steps):
            picks = np.full(min(share.window_steps, len(share.steps) - first) * share.width, -1)
            if rows := next(found, None):
                picks[rows.slots - first * share.width] = np.arange(len(rows))
            yield _Window(rows or share.any_row, picks.reshape(-1, share.width))
        del found  # so that its file is free for the round after the next
        share = share.following()


def _in_sequence(share: Share) -> Iterator[RowBlock | None]:
    end = size = share.window_steps * share.width
    held = list[RowBlock]()
    for block in _decoded_ahead(share.pieces()):
        while (count := int(np.searchsorted(block.slots, end))) < len(block):
            yield joined([*held, block[:count]], is_row_major=False)
            end, held, block = end + size, [], block[count:]
        held.append(block)
    yield joined(held, is_row_major=False) if held else None


def _decoded_ahead(pieces: Iterator[Iterator[RowBlock]]) -> Iterator[RowBlock]:
    """The blocks in their order, while the next few pieces are begun on other threads."""
    pool = ThreadPoolExecutor(THREADS - 1)
    try:
        beginning = ((pool.submit(list, islice(blocks, _BLOCKS_AHEAD)), blocks) for blocks in pieces)
        begun = deque(islice(beginning, THREADS - 1))
        while begun:
            first, rest = begun.popleft()
            begun.extend(islice(beginning, 1))
            yield from first.result()
            yield from rest
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
