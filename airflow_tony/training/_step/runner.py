"""Runs a loader's steps: in this process, in sync with the other workers, or asynchronously on coordinated workers."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from typing import Any

import tensorflow as tf

from .._context import context, own_share
from .._errors import DataError
from .._executor import note
from .._loaders.agreement import ADVICE, check_same_batch
from .._loaders.base import Batch, Loader
from .._pace import note_remote_step, pace, spend
from .._strategy import slots_of
from .probe import Division
from .step import Step, StepResult, StopFlags


class StepRunner:
    def __init__(
        self, step: Step, loader: Loader, distribution: "tf.distribute.Strategy", *, is_training: bool
    ) -> None:
        self.step, self.loader, self._strategy, self._slots = step, loader, distribution, slots_of(distribution)
        self._is_training = is_training
        self._pool = ThreadPoolExecutor(len(self._slots))
        self._running: dict[Future[StepResult], int] = {}
        self._rounds_differently = False
        if step.division:
            self._adopt(step.division)

    def state(self) -> dict[str, Any] | None:
        """After a restart the step is divided as before, so that it rounds in the same way."""
        return asdict(self.step.division) if self.step.division and self._strategy.num_replicas_in_sync > 1 else None

    def restore(self, state: dict[str, Any] | None) -> None:
        if state and not self.step.division:
            self.step.division = Division(**state)
            self._adopt(self.step.division)

    def advance(self, most: int, flags: StopFlags, number: int = 0) -> StepResult | None:
        """The next step to end, of the `most` that may yet be taken. None if none is left or running."""
        if self._slots == [None]:
            began, is_divided = time.monotonic(), bool(self.step.division)
            batch = None if not most else self.loader.take(0) if is_divided else self._take_and_divide()
            waited = time.monotonic() - began if is_divided else 0.0  # a feed's rows are awaited here
            if "input_seconds" in pace:
                spend("input_seconds", waited)
            return batch and self._checked(self._timed(self.step(batch, flags, number)))
        for slot in set(range(len(self._slots))).difference(self._running.values()):
            if len(self._running) < most and (batch := self.loader.take(slot)):
                self._running[self._pool.submit(self._remotely, slot, batch, flags)] = slot
        if not self._running:
            return None
        done = next(iter(wait(self._running, return_when=FIRST_COMPLETED).done))
        del self._running[done]
        return done.result()

    def _remotely(self, slot: int, batch: Batch, flags: StopFlags) -> StepResult:
        """Not through ClusterCoordinator, which picks any worker, where each must get the rows of its own share."""
        began, device = time.monotonic(), self._slots[slot]
        batch.load()
        with tf.device(device):
            result = self._timed(self.step(batch, flags, 0))
        if self._is_training:
            where = tf.DeviceSpec.from_string(device)
            note_remote_step(f"{where.job}:{where.task}", time.monotonic() - began)
        return result

    def _timed(self, result: StepResult) -> StepResult:
        if result.seconds:
            spend("input_seconds", result.seconds[0] / len(self._slots))  # coordinated workers wait side by side
            spend("exchange_seconds", result.seconds[1])
        return result

    def _take_and_divide(self) -> Batch | None:
        if not (batch := self.loader.take(0)):
            return None
        item = batch.load()
        tensors = next(item) if isinstance(item, tf.data.Iterator) else item
        if self.loader.is_compared:
            self._rounds_differently = not check_same_batch(self._strategy, tensors)
        was_whole = self.loader.reads_whole
        self._adopt(self.step.divide(self.loader.unpacked(tensors), batch))
        if self.loader.reads_whole and not was_whole:
            return self.loader.take_again(batch)
        if not isinstance(item, tf.data.Iterator):
            return batch
        again = tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(tensors))
        return batch._replace(load=lambda: iter(tf.data.experimental.from_variant(again, item.element_spec)))

    def _adopt(self, division: Division) -> None:
        if not division.why_whole:
            return
        if not self.loader.reads_whole:
            self.loader.read_whole_batches()
        if context().is_chief:
            note(
                f"The model's {'training' if self._is_training else 'validation'} step cannot be divided among "
                f"workers, because {division.why_whole}. Each worker computes the whole batch, so the "
                "result is correct, but more workers do not make it faster."
            )

    def _checked(self, result: StepResult) -> StepResult:
        if self.loader.is_compared and not (result.is_same_batch or self._rounds_differently):
            self._rounds_differently = not check_same_batch(self._strategy, result.batch.load())
        if result.flags.is_last not in (0, own_share()[1]):
            raise DataError(f"The dataset ends sooner on some workers than on others. {ADVICE}")
        return result
