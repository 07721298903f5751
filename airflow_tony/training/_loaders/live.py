"""The batches of a feed or a stream. The chief tracks which rows are trained on; the others only take their shares."""

from typing import Any

import tensorflow as tf

from .._live.pipeline import LiveHandle
from .._live.window import WindowSize
from .base import Batch, Log, Slots
from .closing import closing_in_background
from .pipelines import may_overlap
from .sharded import ShardedLoader


class LiveLoader(ShardedLoader):
    """Its plan and its cursors are those of the current window."""

    is_live = True
    _plan: WindowSize

    def __init__(self, batches: "tf.data.Dataset", handle: LiveHandle, slots: Slots) -> None:
        self._handle, self._source, self.is_stream = handle, handle.source, handle.source.is_stream
        self._may_overlap = may_overlap(batches)
        super().__init__(batches, self._source.options.weight, slots)

    def begin_pass(self, number: int) -> None:
        """No row is asked for before the first step, which may never come."""
        self.passes, self._has_begun, self._seed = number, False, self._source.shuffle_seed(number)
        self._restored: dict[str, Any] = {}
        self._plan, self._cursors, self._iterators = WindowSize(0, 1, False), [0] * len(self._slots), {}

    def take(self, slot: int) -> Batch | None:
        if not (self._has_any_steps() or self._plan.is_last or (self._is_coordinated and self._is_idle)):
            self._next_window()
        if not self._has_steps(slot):
            return None
        if slot not in self._iterators:
            device, share = self._slots[slot], self._share_to_read(slot)
            if device:
                iterator = self._handle.open_on(device, self._batches, self._window_id, *share)
            else:
                iterator = self._handle.open(self._batches, self._rows, *share)
                closing_in_background(iterator, may_overlap=self._may_overlap)
            self._iterators[slot] = lambda: iterator
        return self._next_batch(slot)

    def read_whole_batches(self) -> None:
        """An iterator starts at a window's first step, so this must not come later than after that step's `take`."""
        super().read_whole_batches()
        if self._has_begun:
            self._source.stop_routing()
            self._rows = self._source.fetch(self._window_id, *self._share_to_read(0))

    @property
    def is_exhausted(self) -> bool:
        return self._plan.is_last and not self._has_any_steps()

    def state(self) -> dict[str, Any]:
        queue = self._source.queue
        rows = queue.state(self._cursors) if queue and self._has_begun else self._restored
        is_exhausted = self.is_exhausted and not self.is_stream
        return {"passes": self.passes, "rows": rows, "seed": self._seed, "is_spent": is_exhausted}

    def restore(self, state: dict[str, Any], log: Log) -> None:
        self.begin_pass(state["passes"])
        self._restored, self._plan = state.get("rows", {}), WindowSize(0, 1, state.get("is_spent", False))
        if self._restored:  # it names rows by their positions, so they must come in the same order
            self._seed = state.get("seed")

    def _next_window(self) -> None:
        if not self._has_begun:
            reads_shares = not (self._is_coordinated or self.reads_whole)
            self._source.begin(self.passes, self._restored, self._seed, len(self._slots), reads_shares=reads_shares)
            self._has_begun = True
        self._window_id = self._source.advance()
        self._rows = self._source.fetch(self._window_id, *self._share_to_read(0))
        self._plan, self._cursors, self._iterators = self._rows.size, [0] * len(self._slots), {}
        self._is_idle = not (self._plan.rows or self._plan.is_last)
