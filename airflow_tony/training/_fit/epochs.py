"""The epochs of one call of `fit`."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._checkpoints.callbacks import Callbacks
from .._checkpoints.checkpointer import Checkpointer
from .._checkpoints.schedule import Interval, Schedule
from .._context import context, own_share
from .._export.export import publish
from .._keras.adapted import normalizations
from .._keras.collectives import anyone
from .._keras.variables import keras_of, optimizers_of
from .._step.runner import StepRunner
from .._step.step import StepResult, StopFlags
from .passes import LossMean, logs_text, measure, scalars


@dataclass(frozen=True)
class FitOptions:
    epochs: int
    initial_epoch: int
    steps_per_epoch: int | None
    validation_freq: int | Sequence[int]
    validation_steps: int | None
    verbose: bool
    publish_every: Interval = None

    def validates_after(self, epoch: int) -> bool:
        every = self.validation_freq
        return (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every


@dataclass
class EpochState:
    """What a checkpoint holds beside the variables, the position in the data and the callbacks' state."""

    epoch: int
    epoch_step: int = 0
    epoch_logs: dict[str, float] | None = None  # once the epoch's steps are over, and its validation is not
    last_logs: dict[str, float] = field(default_factory=dict)
    is_stopped: bool = False


class EpochLoop:
    def __init__(
        self,
        model: Any,
        options: FitOptions,
        checkpointer: Checkpointer,
        training: StepRunner,
        validation: StepRunner | None,
        callbacks: Sequence[Any],
    ) -> None:
        self._model, self._options, self._checkpointer = model, options, checkpointer
        self._training, self._validation = training, validation
        self._runners = {"training": training, **({"validation": validation} if validation else {})}
        steps = self._epoch_steps = options.steps_per_epoch or training.loader.steps
        self._callbacks = Callbacks(keras_of(model), model, callbacks, verbose=0, epochs=options.epochs, steps=steps)
        self._groups = checkpointer.resume([model, *optimizers_of(model)], training.step.variables)
        if checkpointer.has_restored and normalizations([model]):
            for runner in self._runners.values():
                runner.step.trace()
        self._progress, self._loss_mean = EpochState(options.initial_epoch), LossMean()
        self._has_stream_ended = False
        self._publishing = None if options.publish_every is None else Schedule(options.publish_every, "publish_every")
        if self._publishing:
            self._publishing.mark_saved(checkpointer.step)
        if checkpointer.saved and "standing" in checkpointer.saved.state:
            state = checkpointer.saved.state
            self._progress, self._loss_mean = EpochState(**state["standing"]), LossMean(**state["tally"])
            if validation and state.get("validation"):  # first, since the two may share a generator
                validation.loader.restore(state["validation"], lambda _: None)
            training.loader.restore(state["feed"], checkpointer.log)
            for name, runner in self._runners.items():
                runner.restore(state.get("divisions", {}).get(name))

    def run(self) -> None:
        model, checkpointer, progress = self._model, self._checkpointer, self._progress
        model.stop_training = False
        with checkpointer.training():
            self._callbacks.begin(checkpointer.saved)
            if not progress.epoch_step or self._is_over:
                self._undo_repeated_callbacks()
            checkpointer.restate(progress.last_logs)
            while not self._is_over:
                self._run_epoch()
                if self._has_stream_ended:  # its last checkpoint lets a later try go on with the stream
                    break
                if self._is_over or checkpointer.schedule.is_due_after_epoch(checkpointer.step):
                    self._save()
            checkpointer.check_weights(self._groups)
            checkpointer.wait_for_commit()
            if getattr(model.optimizer, "use_ema", False):
                model.optimizer.finalize_variable_values(model.trainable_weights)
            self._callbacks.all.on_train_end(dict(progress.last_logs))
            if self._validation and self._has_other_weights_now:  # thresholds must judge the model that is exported
                checkpointer.restate(scalars(self._validate(self._validation, None) or {}))

    @property
    def _is_over(self) -> bool:
        progress = self._progress
        return (progress.is_stopped and not progress.epoch_step) or progress.epoch >= self._options.epochs

    @property
    def _has_other_weights_now(self) -> bool:
        restores = any(getattr(each, "restore_best_weights", False) for each in self._callbacks.all.callbacks)
        return restores or bool(getattr(self._model.optimizer, "use_ema", False))

    def _run_epoch(self) -> None:
        model, checkpointer, progress, began = self._model, self._checkpointer, self._progress, time.monotonic()
        if not progress.epoch_step:
            model.reset_metrics()
        epochs, steps = self._options.epochs, self._epoch_steps
        left = steps and steps * (epochs - progress.epoch) - progress.epoch_step
        checkpointer.expect(left, progress.epoch, epochs)
        self._training.loader.expect(left)
        self._callbacks.all.on_epoch_begin(progress.epoch)
        if progress.epoch_step:
            self._undo_repeated_callbacks()
        logs = dict(progress.epoch_logs or self._take_steps())
        progress.epoch_logs, self._epoch_steps = scalars(logs), steps or progress.epoch_step
        checkpointer.curves.add("train", checkpointer.step, progress.epoch_logs)
        if self._validation and self._options.validates_after(progress.epoch):
            logs |= self._validate(self._validation, self._callbacks) or self._save_and_exit()
            measured = {name[4:]: value for name, value in scalars(logs).items() if name.startswith("val_")}
            checkpointer.curves.add("validation", checkpointer.step, measured)
        checkpointer.wait_for_commit()
        self._callbacks.all.on_epoch_end(progress.epoch, logs)
        progress.is_stopped = anyone(model.distribute_strategy, progress.is_stopped or model.stop_training)
        progress.epoch, progress.epoch_step, progress.epoch_logs = progress.epoch + 1, 0, None
        progress.last_logs, self._loss_mean = scalars(logs), LossMean()
        if self._training.loader.is_exhausted:
            self._training.loader.begin_pass(self._training.loader.passes + 1)
        checkpointer.report(progress.last_logs)
        if self._options.verbose and context().is_chief:
            where = f"Epoch {progress.epoch}/{self._options.epochs} - step {checkpointer.step:,}"
            print(f"{where} - {time.monotonic() - began:.0f}s - {logs_text(progress.last_logs)}", flush=True)

    def _undo_repeated_callbacks(self) -> None:
        """A resumed call begins its training, or its epoch, again. A scheduler must not lower the rate twice."""
        if (saved := self._checkpointer.saved) and self._callbacks.are_given:
            saved.restore(self._groups, is_quiet=True)
            self._callbacks.restore(saved)

    def _take_steps(self) -> dict[str, Any]:
        checkpointer, progress, loader = self._checkpointer, self._progress, self._training.loader
        is_alone, is_terminated = own_share()[1] == 1, False
        while True:
            left = (self._options.steps_per_epoch or sys.maxsize) - progress.epoch_step
            before_pause = min(checkpointer.steps_before_save(), self._steps_before_publishing())
            most = 0 if is_terminated or progress.is_stopped else max(0, min(left, before_pause))
            if self._callbacks.watch_batches and most and not loader.is_exhausted:
                self._callbacks.all.on_train_batch_begin(progress.epoch_step)
            flags = StopFlags(checkpointer.is_terminated, self._model.stop_training)
            if result := self._training.advance(most, flags, checkpointer.step):
                self._record_step(result)
                is_terminated |= bool(result.flags.is_terminated)
                progress.is_stopped |= bool(result.flags.wants_stop or (is_alone and self._model.stop_training))
            elif is_terminated:
                self._save_and_exit()
            elif loader.has_idled():
                checkpointer.report(scalars(self._logs()) if progress.epoch_step and context().is_chief else {})
                is_terminated = anyone(self._model.distribute_strategy, checkpointer.is_terminated)
            elif loader.is_stream and loader.is_exhausted:
                self._save()
                self._has_stream_ended = True
                return self._logs() if progress.epoch_step else dict(progress.last_logs)
            elif progress.is_stopped or left <= 0 or (loader.is_exhausted and not self._begin_another_pass()):
                return self._logs()
            elif not self._steps_before_publishing():
                self._save()
                self._publish()
            elif not checkpointer.steps_before_save():
                self._save()

    def _steps_before_publishing(self) -> int:
        if not (self._publishing and self._checkpointer.saves):
            return sys.maxsize
        return self._publishing.steps_left(self._checkpointer.step)

    def _publish(self) -> None:
        assert self._publishing
        self._checkpointer.report(scalars(self._logs()) if self._progress.epoch_step else {})
        publish(self._model)
        self._publishing.mark_saved(self._checkpointer.step)

    def _begin_another_pass(self) -> bool:
        loader = self._training.loader
        if self._options.steps_per_epoch or not self._progress.epoch_step:
            loader.begin_pass(loader.passes + 1)
            if loader.is_exhausted:
                raise ValueError("The data to train on is empty. Check its path and any filter.")
        return not loader.is_exhausted

    def _record_step(self, result: StepResult) -> None:
        checkpointer, progress = self._checkpointer, self._progress
        checkpointer.step += 1
        checkpointer.check_loss("The loss", result.logs.get("loss", 0.0))
        self._loss_mean.add(result)
        if self._callbacks.watch_batches:
            self._callbacks.all.on_train_batch_end(progress.epoch_step, self._logs())
        progress.epoch_step += 1
        if checkpointer.is_report_due:
            logs = scalars(self._logs()) if context().is_chief else {}
            checkpointer.report(logs)
            if not self._training.loader.is_exhausted:
                checkpointer.curves.add("train", checkpointer.step, logs)

    def _logs(self) -> dict[str, Any]:
        return self._loss_mean.logs(self._training.step)

    def _validate(self, runner: StepRunner, callbacks: Callbacks | None) -> dict[str, Any] | None:
        if callbacks:
            callbacks.all.on_test_begin()
        batch_callbacks = callbacks.all if callbacks and callbacks.watch_batches else None
        logs = measure(
            self._model,
            runner,
            self._options.validation_steps,
            batch_callbacks,
            lambda: self._checkpointer.is_terminated,
        )
        if logs is None:
            return None
        self._checkpointer.check_loss("The validation loss", logs.get("loss", 0.0), "val_loss")
        if callbacks:
            callbacks.all.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def _save(self) -> None:
        if self._checkpointer.saves:
            arrays: list[np.ndarray] = []
            state = {
                "standing": asdict(self._progress),
                "tally": asdict(self._loss_mean),
                "feed": self._training.loader.state(),
                "callbacks": self._callbacks.state(arrays),
                "divisions": {name: runner.state() for name, runner in self._runners.items()},
            }
            if self._validation and not self._validation.loader.is_live:  # its draws go on from pass to pass
                state["validation"] = self._validation.loader.state()
            self._checkpointer.save(self._groups, state, partial(self._callbacks.add_files, arrays))

    def _save_and_exit(self) -> NoReturn:
        self._save()
        self._checkpointer.wait_for_commit()
        anyone(self._model.distribute_strategy, False)  # a worker that exits sooner would make the chief fail
        self._checkpointer.exit_as_terminated()
