"""All that a coordinator reads from and writes to the run folder. Every call blocks."""

import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.run_store.checkpoints import CheckpointStore
from airflow_tony._core.run_store.folder import RunFolder, write_record
from airflow_tony._core.run_store.history import History, history_file
from airflow_tony._core.run_store.lease import LeaseMonitor
from airflow_tony._core.run_store.logs import LogWriter, stored_event
from airflow_tony._core.run_store.outputs import assemble_output, kept_working_files
from airflow_tony._core.run_store.records import Checkpoint, Epoch, EventKind, Failure, State, StopRequest, Success
from airflow_tony._errors import TonyError, UnavailableError
from airflow_tony.runtime.coordinator.policy.events import Commit, Discard, Finish, Recorded
from airflow_tony.runtime.coordinator.publisher import Publisher


class Recorder:
    def __init__(self, folder: RunFolder, generation: int, epoch: Epoch, keep_checkpoints: int) -> None:
        self.poll_seconds = folder.location.store.poll_seconds
        self._folder = folder
        self._epoch = epoch
        self._store = CheckpointStore(folder, generation, epoch, keep_checkpoints)
        self._lease = LeaseMonitor(folder, epoch.claim)
        self._events: dict[int, tuple[bytearray, LogWriter]] = {}
        self.is_stopping = False  # until the run is stopping, no outage is too long
        self._written: State | None = None
        self._is_concluded = False
        self._writing = threading.RLock()

    def open(self) -> list[Checkpoint]:
        retry_outages(lambda: self._folder.open_epoch(self._epoch))
        retry_outages(lambda: self._store.inherit(lambda text: self.say(text, 0)))
        return self._store.checkpoints

    def is_superseded(self) -> bool:
        """Also true if someone has deleted the run folder."""
        return self._folder.latest_claim_number() != self._epoch.claim or any(
            epoch > self._epoch for epoch in self._folder.epochs()
        )

    def beat(self) -> StopRequest | None:
        self._folder.beat(self._epoch)
        return self._folder.stop_request(self._epoch.claim) or self._lease.check()

    def say(self, text: str, after_start: int, kind: EventKind = "note", origin: str = "") -> None:
        """Only to memory, since the node's disk may be full: `publish` mirrors it."""
        with suppress(OSError):
            print(text, flush=True)
        if after_start not in self._events:
            lines = bytearray()
            self._events[after_start] = lines, LogWriter(self._folder, self._epoch, after_start, None, lines)
        self._events[after_start][0].extend(stored_event(text, kind, origin))

    def publish(self, state: State) -> None:
        with self._writing:
            if self._is_concluded:
                return
            for _, writer in list(self._events.values()):
                writer.flush()
            if state != self._written:
                self._folder.write_state(self._epoch, state)
                self._written = state

    def write_history(self, history: History) -> None:
        with suppress(TonyError):  # it is only for people to look at
            write_record(history_file(self._folder, self._epoch), history)

    def record(self, command: Commit | Discard) -> Recorded:
        while True:
            try:
                if isinstance(command, Commit):
                    retry_outages(lambda: self._store.commit(command.manifest))
                    retry_outages(lambda: self._store.prune(command.evaluated))
                else:
                    retry_outages(lambda: self._store.discard([command.checkpoint.manifest]))
                return Recorded(self._store.checkpoints)
            except TonyError as error:
                if self.is_stopping or not isinstance(error, UnavailableError):
                    failure = Failure(None, "storage", f"Cannot record a checkpoint. {error}")
                    return Recorded(self._store.checkpoints, failure)

    def conclude(self, state: State, finish: Finish, publisher: Publisher, await_history: Callable[[], None]) -> State:
        """The verdict is written last, so whoever reads it finds the output and every event in place."""
        if state.state == "succeeded":
            try:
                output = state.output or retry_outages(
                    lambda: assemble_output(self._folder, self._epoch, finish.outputs)
                )
                if retry_outages((aside := kept_working_files(self._folder, self._epoch)).stat):
                    text = f"The other files that the chief wrote in its working directory are kept in {aside}"
                    self.say(text, max(finish.outputs.values()))
                await_history()  # it holds the containers' time, for the provenance
                state = publisher.deliver(replace(state, output=output), self._folder.location / output)
                if state.state == "succeeded":
                    retry_outages(lambda: self._folder.record_success(Success(str(self._epoch), output)))
            except TonyError as error:
                state = state.failed("storage", f"Cannot store the output. {error}")
        if state.awaits_containers and state.failure and state.failure.kind in ("timeout", "never_allocated"):
            with suppress(TonyError):
                if reason := self._folder.queue_reason(self._epoch.claim):
                    state = replace(state, failure=replace(state.failure, message=f"{state.failure.message} {reason}"))
        for delete in (self._store.prune, self._store.sweep):  # some checkpoints have waited for an evaluator
            try:
                delete()
            except TonyError as error:
                print(f"Could not delete old checkpoint files: {error}", flush=True)
        await_history()
        with self._writing:
            try:
                retry_outages(lambda: self.publish(state))
            except TonyError as error:
                raise TonyError(state.failure.message if state.failure else str(error)) from None
            self._is_concluded = True
        return state
