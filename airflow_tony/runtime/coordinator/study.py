"""The service of a job that has a study, and what it writes of the trials."""

import asyncio
import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

from msgspec.structs import replace

from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.outputs import assemble_output
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Epoch, Failure
from airflow_tony._core.run_store.trials import Trial, Trials
from airflow_tony._errors import TonyError, UnavailableError
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.state_machine import InheritedState
from airflow_tony.runtime.coordinator.policy.study import InheritedStudy, Sampler, Study
from airflow_tony.runtime.coordinator.recorder import Recorder
from airflow_tony.runtime.coordinator.service import Service, blocking
from airflow_tony.runtime.node_files import NodeFiles

_PROGRESS_POLLS = 5


class TrialsRecorder:
    """Every call blocks. A trial has a Recorder of its own for its checkpoints, as any run has."""

    def __init__(self, run: Recorder, folder: RunFolder, generation: int, epoch: Epoch, keep_checkpoints: int) -> None:
        self._run, self._folder, self._generation, self._epoch = run, folder, generation, epoch
        self._keep_checkpoints = keep_checkpoints
        self._recorders: dict[str, Recorder] = {}
        self._written = Trials()
        self._failure: Failure | None = None

    def open(self) -> InheritedStudy:
        found = self._written = retry_outages(lambda: self._folder.trials(self._generation, self._epoch.claim))
        unfinished = (trial for trial in found.trials if not trial.is_finished)
        return InheritedStudy(found, {trial.number: self._recorder_of(trial).open() for trial in unfinished})

    def note_progress(self, running: list[Trial]) -> None:
        with suppress(TonyError):
            self._write(running, self._written)

    def record(self, command: events.RecordForTrial) -> events.TrialRecorded:
        trial, recorder = command.trial, self._recorder_of(command.trial)
        recorder.is_stopping = self._run.is_stopping
        if all(each.folder != trial.folder for each in self._written.trials):
            self.note_progress([trial])  # without its parameters, no one could resume it
        return events.TrialRecorded(trial.number, recorder.record(command.command))

    def save(self, command: events.SaveTrial) -> events.TrialSaved:
        """After one failure it saves no other trial, which might pass for the best in the record."""
        while not self._failure:
            try:
                return retry_outages(partial(self._save, command))
            except TonyError as error:
                if self._run.is_stopping or not isinstance(error, UnavailableError):
                    self._failure = Failure(None, "storage", f"Cannot record trial {command.trial.number}. {error}")
        return events.TrialSaved(command.trial.number, None, self._failure)

    def _save(self, command: events.SaveTrial) -> events.TrialSaved:
        trial = command.trial
        if trial.state == "succeeded":
            output = assemble_output(self._folder.of_trial(trial.number, trial.folder), self._epoch, command.outputs)
            trial = replace(trial, output=f"{trial.folder}/{output}")
        self._write([trial], replace(self._written, best=command.best) if command.best else self._written)
        if trial.is_finished:
            self._recorders.pop(trial.folder, None)
        with suppress(TonyError):
            if command.outdone and not self._run.is_superseded():  # a successor may have resumed that trial
                for name in ("epochs", "checkpoints"):
                    (self._folder.location / command.outdone.folder / name).delete()
        return events.TrialSaved(trial.number, trial.output)

    def _write(self, changed: list[Trial], record: Trials) -> None:
        trials = {trial.number: trial for trial in (*record.trials, *changed)}
        record = replace(record, trials=[trials[number] for number in sorted(trials)])
        if record != self._written:
            self._folder.write_trials(self._epoch, record)
            self._written = record

    def _recorder_of(self, trial: Trial) -> Recorder:
        if trial.folder not in self._recorders:
            folder = self._folder.of_trial(trial.number, trial.folder)
            self._recorders[trial.folder] = Recorder(folder, self._generation, self._epoch, self._keep_checkpoints)
        return self._recorders[trial.folder]


class StudyService(Service):
    def _new_machine(self, inherited: InheritedState, now: float) -> Study:
        _, folder = self._startup.address.open()
        plan, generation, epoch = self._plan, self._claim.generation, self._epoch
        self._trials = TrialsRecorder(self._recorder, folder, generation, epoch, plan.policy.keep_checkpoints)
        sampler = self._load_sampler(plan.roles[plan.chief.role].env.get("TONY_SEED") or f"{folder.name}/{generation}")
        self._study = Study(plan, self._trials.open(), sampler, str(epoch), now - inherited.seconds_used, Random())
        return self._study

    def _load_sampler(self, seed: str) -> Sampler:
        assert self._plan.study
        if library := self._plan.study.library:
            sys.path.append(str(NodeFiles(Path.cwd(), self._startup.address.open()[0]).unpacked(library)))
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a thread for each of the node's cores would outgrow the container
        try:
            from airflow_tony.runtime.coordinator.sampler import OptunaSampler
        except ImportError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise TonyError(
                f"Optuna does not load on {self._containers.host}: {cause}. Submit with PyPI's Optuna and NumPy."
            ) from None
        return OptunaSampler(self._plan.study, seed)

    def _carry_out(self, command: events.RecordForTrial | events.SaveTrial) -> None:
        # Handed to the thread at once, so that the record changes in the order of events.
        write = self._trials.save if isinstance(command, events.SaveTrial) else self._trials.record
        self._spawn(self._await_answer(blocking(self._store_thread, write, command)))

    async def _await_answer(self, answer: "asyncio.Future[events.Event]") -> None:
        self._handle(await answer)
        self._has_changed.set()

    def _add_to_history(self, task: Task, report: protocol.Report) -> None:
        if not isinstance(report, protocol.Heartbeat):  # the trials' curves would mix, and each keeps its own
            self._history.receive(task, report, time.monotonic())

    async def _keep_history(self) -> None:
        self._spawn(super()._keep_history())
        while not self._finished.done():
            await blocking(self._store_thread, self._trials.note_progress, self._study.running_trials())
            await asyncio.sleep(self._poll_seconds * _PROGRESS_POLLS)
