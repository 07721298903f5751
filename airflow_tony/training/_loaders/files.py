"""The batches of a `training.dataset` that reads files."""

from dataclasses import asdict
from functools import cache, partial
from itertools import islice
from typing import Any

import tensorflow as tf

from .._context import own_share
from .._data.dataset import DatasetHandle
from .._data.order import Order
from .._data.share import Pass
from .._data.stored_order import restored_order
from .._executor import pulse
from .base import FROM_THE_START, Batch, Log, Slots
from .maps import MapDraws
from .pipelines import functions_of, is_random
from .sharded import ShardedLoader


class FileLoader(ShardedLoader):
    _plan: Order
    _end = 0  # the step that the training is expected to stop at, counted through all passes

    def __init__(self, batches: "tf.data.Dataset", handle: DatasetHandle, slots: Slots) -> None:
        self._handle, self._source = handle, handle.source
        super().__init__(batches, self._source.options.weight, slots)
        self._is_random, self._packing = any(map(is_random, functions_of(batches))), None
        if hasattr(batches, "_tony") and not self._is_coordinated:  # a map needs the columns themselves
            self._batches, self._packing = handle.packed(batches)
            self.spec = tf.data.IteratorSpec(self._batches.element_spec)
        self._draws = None if self._is_coordinated else MapDraws(self._batches)
        self.steps = sum(map(self._steps_of, range(len(self._cursors))))

    def begin_pass(self, number: int) -> None:
        self.passes, self._plan = number, self._source.order(len(self._slots))
        self._cursors, self._iterators = [0] * len(self._slots), {}
        self._draws_at_opening: dict[str, Any] | None = None
        self._replays = False

    def expect(self, steps: int | None) -> None:
        self._end = self.passes * self._plan.steps + (sum(self._cursors) + (steps or 0)) // len(self._cursors)

    def stop_reading_ahead(self) -> None:
        self._source.shuffler.expect(range(0))

    def take(self, slot: int) -> Batch | None:
        # A checkpoint of more workers than there are now leaves a slot with several cursors.
        cursor = next(filter(self._has_steps, range(slot, len(self._cursors), len(self._slots))), None)
        if cursor is None:
            return None
        if cursor not in self._iterators:
            pass_ = Pass(self._plan, self.passes, *self._share_to_read(cursor))
            self._draws_at_opening = self._draws_now()
            self._iterators[cursor] = cache(partial(self._open, pass_, self._cursors[cursor], self._slots[slot]))
        return self._next_batch(cursor)

    def unpacked(self, element: Any) -> Any:
        return self._packing.unpacked(element) if self._packing else element

    @property
    def is_exhausted(self) -> bool:
        return not self._has_any_steps()

    def state(self) -> dict[str, Any]:
        position: dict[str, Any] = {"passes": self.passes, "places": list(self._cursors), "order": asdict(self._plan)}
        draws = self._draws_now()
        if draws and (self._is_random or draws["python"]):
            position["draws"] = draws if self.is_exhausted else self._draws_at_opening or draws
        return {**position, "input": self._input, "workers": self._workers}

    def restore(self, state: dict[str, Any], log: Log) -> None:
        self.begin_pass(state["passes"])
        if self._draws and "draws" in state:
            self._replays = True
            self._draws.set_seeds(state["draws"]["seeds"])
            if self._draws.python:
                self._draws.python.restore(state["draws"]["python"])
        cursors = state.get("places", [])
        if any(cursors):
            if state.get("input") != self._input or (len(cursors) > 1 and not self._is_coordinated):
                log(f"The input, its batch size or shuffle, or the strategy has changed, {FROM_THE_START}")
                return
            self._plan, self._cursors = restored_order(state["order"], len(cursors)), cursors
        if state.get("workers", self._workers) != self._workers:
            log(
                f"The number of workers has changed from {state['workers']} to {self._workers}. "
                "This pass over the data continues where it stopped."
            )

    def _open(self, pass_: Pass, step: int, device: str | None) -> Any:
        """Maps that draw cannot seek, so they go through the pass's earlier batches again."""
        first = 0 if self._replays else step
        open_ = partial(self._handle.open, pass_=pass_, step=first, end=self._end, device=device)
        iterator = self._draws.iterator(open_) if self._draws else open_(self._batches)
        for _ in islice(iterator, step - first):
            pulse()
        return iterator

    def _draws_now(self) -> dict[str, Any] | None:
        if not (draws := self._draws):
            return None
        return {"seeds": draws.seeds(), "python": draws.python.changes() if draws.python else {}}

    @property
    def _input(self) -> list[Any]:
        options = self._source.options
        return [self._source.catalog.fingerprint, options.batch_size, options.shuffle, options.seed]

    @property
    def _workers(self) -> int:
        return max(len(self._slots), own_share()[1])
