"""What `fit` and `Loop` share: resuming, checkpoints, progress, and one last save on SIGTERM."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from .._context import context
from .._errors import DataError, DivergedError
from .._event_files import EventWriter
from .._executor import Measurement, ask, begin_commit, call, is_in_run, note, restate
from .._keras.adapted import check_vocabularies, refresh_normalizations, vocabularies, vocabularies_in
from .._keras.columns import column_order, read_order
from .._keras.patching import overriding
from .._keras.variables import Groups, copies, groups_of, keras_of, optimizers_of
from .._pace import pace, spending
from .._protocol import GetIdentity, ReportSavesWhenStopped, UseExplicitCommits
from .._strategy import servers_outliving_sigterm
from .folder import SUBFOLDER, save, saved_in
from .schedule import Interval, Schedule

_REPORT_SECONDS = 0.5


class Checkpointer:
    """One for each call of `fit` or `Loop`. A restarted script finds each call's checkpoint by the call's number."""

    _calls = 0
    _steps_of_earlier_calls = 0

    def __init__(self, checkpoint_every: Interval) -> None:
        self.schedule = Schedule(checkpoint_every)
        self._me = me = context()
        self.saves = me.is_chief and me.checkpoint_dir is not None
        self.call = Checkpointer._calls = Checkpointer._calls + 1
        identity: Any = ask(GetIdentity()) if is_in_run() else {"run": None, "start": f"{time.time_ns()}"}
        self._run, found = identity["run"], saved_in(me.checkpoint_dir)
        self._other_runs = [each for each in found if identity.get("has_origin") and each.state["run"] != self._run]
        self.saved = next((each for each in found if each.call == self.call and each not in self._other_runs), None)
        is_first = self.call == 1 and not self.saved  # only then does start_from count
        self._start_run = self._other_runs[-1] if is_first and self._other_runs else None
        self._start_file = os.environ.get("TONY_START_FROM") if is_first else None
        self.has_restored = bool(self.saved or self._start_run or self._start_file)
        self.step: int = self.saved.state["step"] if self.saved else Checkpointer._steps_of_earlier_calls
        self.curves = EventWriter(me.tensorboard_dir if me.is_chief else None, identity["start"], self.step)
        self.is_terminated = False
        self._vocabularies: list[str] = []
        self._columns: dict[str, Any] = {}
        self._await_commit: Callable[[], None] = lambda: None
        self._reported_at = -math.inf
        self._unreported: list[Measurement] = []

    def match_columns(self, model: Any) -> None:
        """Call it before a step is traced: the weights that will be restored expect the columns in their order."""
        order = column_order(model)
        if saved := self.saved or self._start_run:
            order.adopt(saved.state.get("columns", {}), self._origin)
        elif self._start_file:
            order.adopt(read_order(self._start_file), self._origin)
        self._columns = asdict(order)

    def resume(self, things: Sequence[Any], used: Sequence["tf.Variable"] = ()) -> Groups:
        """`used` may hold variables that `things` do not list, such as Keras's global seed."""
        groups, self._vocabularies = groups_of(things), vocabularies(things)
        listed = {id(each) for group in groups.values() for each in group}
        groups["others"] = [each for each in used if id(each) not in listed]
        if saved := self.saved or self._start_run:
            check_vocabularies(saved.state.get("vocabularies", []), self._vocabularies, self._origin)
        if self.saved:
            self.saved.restore(groups)
            self.log(f"Resuming at step {self.step:,}.")
        elif self._start_run:
            self._start_run.restore({"weights": groups["weights"]})
            self.log(f"Starting from the weights of another run's step {self._start_run.state['step']:,}.")
        elif self._start_file:
            check_vocabularies(vocabularies_in(self._start_file), self._vocabularies, self._origin)
            _load_weights(things, self._start_file)
            self.log(f"Starting from the weights in {os.path.basename(self._start_file)}.")
        if self.has_restored:
            refresh_normalizations(things)
        self.schedule.mark_saved(self.step)
        return groups

    @property
    def _origin(self) -> str:
        return "The checkpoint" if self.saved else "start_from: the run" if self._start_run else "start_from: the model"

    @contextmanager
    def training(self) -> Iterator[None]:
        """Around the steps. SIGTERM only sets `is_terminated`, so that there is time for one more checkpoint."""
        with ExitStack() as stack:
            if self._me.checkpoint_dir and threading.current_thread() is threading.main_thread():
                before = signal.signal(signal.SIGTERM, self._note_sigterm)
                stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL if before is None else before)
                stack.enter_context(servers_outliving_sigterm())
                if self.saves and is_in_run():
                    ask(ReportSavesWhenStopped(True))
                    stack.callback(ask, ReportSavesWhenStopped(False))
            if self.saves and is_in_run():
                ask(UseExplicitCommits())
            try:
                yield
            finally:
                Checkpointer._steps_of_earlier_calls = self.step
                self.wait_for_commit()
        if self.is_terminated:
            self.exit_as_terminated()

    def expect(self, steps_left: int | None, epoch: int | None = None, epochs: int | None = None) -> None:
        """For the Training tab. `epoch` counts from 0."""
        for key in ("total_steps", "epoch", "epochs"):
            pace.pop(key, None)  # type: ignore[misc]
        if steps_left is not None:
            pace["total_steps"] = self.step + steps_left
        if epoch is not None and epochs:
            pace["epoch"], pace["epochs"] = epoch + 1, epochs

    def steps_before_save(self) -> int:
        return self.schedule.steps_left(self.step) if self.saves else 1 << 60

    def check_loss(self, name: str, value: float, metric: str = "loss") -> None:
        if not math.isfinite(value):
            self.report({metric: value})
            raise self.divergence(f"{name} is {value}")

    def save(self, groups: Groups, state: dict[str, Any], add_files: Callable[[Path], None] = lambda _: None) -> None:
        if not (self.saves and self._me.checkpoint_dir):
            return
        began, spent = time.monotonic(), pace.get("checkpoint_seconds", 0.0)
        self.check_weights(groups)
        self.wait_for_commit()
        folder = self._me.checkpoint_dir
        state = {"run": self._run, "step": self.step, "vocabularies": self._vocabularies, **state}
        save(folder, self.call, groups, {**state, "columns": self._columns}, add_files, self._other_runs)
        self._other_runs = []
        call(self.step, {})
        self._await_commit = begin_commit(self.step)
        if os.listdir(folder) != [SUBFOLDER]:  # the script's own files could change during the executor's snapshot
            self.wait_for_commit()
        self.schedule.mark_saved(self.step, time.monotonic() - began)
        pace["checkpoint_seconds"] = spent + time.monotonic() - began  # with the waits for commits counted once

    def check_weights(self, groups: Groups) -> None:
        for variable in (copies(each)[0] for each in groups["weights"] + groups["optimizer"] if each.dtype.is_floating):
            with tf.device(variable.device):
                # A sum is one pass with no copy. Only a fixed weight, such as a mask, may be infinite by design.
                if not math.isfinite(tf.reduce_sum(variable)) and tf.reduce_any(
                    ~tf.math.is_finite(variable) if variable.trainable else tf.math.is_nan(variable)
                ):
                    raise self.divergence(f"{variable.name.removesuffix(':0')} is no longer finite")

    def wait_for_commit(self) -> None:
        """Wait until the executor has its snapshot of the last checkpoint."""
        await_commit, self._await_commit = self._await_commit, lambda: None
        with spending("checkpoint_seconds"):
            await_commit()

    def exit_as_terminated(self) -> NoReturn:
        if launcher := sys.modules.get("_tony_launcher.launcher"):
            launcher.exit_quickly(128 + signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)

    @property
    def is_report_due(self) -> bool:
        return time.monotonic() - self._reported_at > _REPORT_SECONDS

    def report(self, metrics: Mapping[str, float]) -> None:
        """Sends metrics that were measured at this step, for the status and the curves."""
        self.measure(self.step, metrics)
        self.restate(metrics)

    def measure(self, step: int, metrics: Mapping[str, float]) -> None:
        """Keeps metrics for the curves until the next report."""
        if self._me.is_chief:
            self._unreported.append((step, metrics))

    def restate(self, metrics: Mapping[str, float]) -> None:
        """Sends the latest metrics for the status, without adding them to the curves at this step."""
        self._reported_at, unreported, self._unreported = time.monotonic(), self._unreported, []
        restate(self.step, metrics if self._me.is_chief else {}, unreported, commit=False)

    def log(self, text: str) -> None:
        if self._me.is_chief:
            note(text)

    def _note_sigterm(self, *_: object) -> None:
        self.is_terminated = True

    def divergence(self, what: str) -> DivergedError:
        return DivergedError(
            f"{what} at step {self.step:,}. The training has diverged, and this state was not saved. "
            "Look for NaN or unscaled values in the data, or lower the learning rate."
        )


def _load_weights(things: Sequence[Any], path: str) -> None:
    model = next((thing for thing in things if keras_of(thing) and hasattr(thing, "load_weights")), None)
    if model is None:
        return  # the script reads TONY_START_FROM by itself
    if os.path.isdir(path):
        raise DataError("start_from: the folder has no model.keras. Name a Keras file, an export or a run.")
    slots = groups_of(optimizers_of(model) if getattr(model, "optimizer", None) else [])["optimizer"]
    fresh = [copies(each)[0].numpy() for each in slots]
    try:
        with overriding(model, built=True):  # a model that only its own train_step uses is never built
            model.load_weights(path)
    except (ValueError, OSError, KeyError) as error:
        raise DataError(
            f"start_from: {os.path.basename(path)} does not fit the script's model. Name a model with the same layers, "
            f"or remove start_from. The error was: {' '.join(str(error).split())[:500]}"
        ) from None
    for slot, value in zip(slots, fresh, strict=True):  # a new run begins its schedule anew
        for copy in copies(slot):
            copy.assign(value)
