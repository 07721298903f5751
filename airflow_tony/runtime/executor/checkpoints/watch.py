"""Watches a task's checkpoint folder, and takes a snapshot of each whole save in it."""

import math
import re
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime.executor.checkpoints.formats import is_confirmed, is_keras_backup, whole_files
from airflow_tony.runtime.executor.checkpoints.leases import Leases
from airflow_tony.runtime.executor.checkpoints.snapshots import FileStamp, Snapshot, take_snapshot
from airflow_tony.runtime.executor.checkpoints.upload_queue import Save, UploadQueue
from airflow_tony.runtime.executor.checkpoints.writes import OpenFiles, Writes, is_named_like_a_log
from airflow_tony.runtime.executor.process.task_log import TaskLogFile
from airflow_tony.runtime.saving import QUIET_SECONDS

_SETTLE_SECONDS = 0.1
_EAGER_POLL_SECONDS, _CALM_POLL_SECONDS = 0.1, 0.4
_EAGER_SECONDS = 3.0  # after the start, and after a change in the folder
_WARN_AFTER_SECONDS = 60
_THROWAWAY = re.compile(r"(^|/)workertemp_\d+/")  # where TensorFlow's workers save only to keep step with the chief
_NOBODY = ""  # as the writer of a file that came with the code


class CheckpointWatch:
    def __init__(
        self,
        folder: Path,
        staging: Path,
        restored: Collection[CheckpointFile],
        is_explicit: bool,
        uploads: UploadQueue,
        step_at: Callable[[int], int | None],
        log: TaskLogFile,
    ) -> None:
        self.leases = Leases(log.note)
        self._folder = folder
        self._staging = staging
        self._is_explicit = is_explicit
        self._uploads = uploads
        self._step_at = step_at
        self._log = log
        self._me = uploads.writer
        self._writers = {file.name: file.writer for file in restored}
        self._writes = Writes(folder, restored, lambda name: self._writers.get(name, _NOBODY) == self._me)
        self._taken = dict(self._writes.stamps)  # the folder at the last snapshot
        self._taken_at = time.time()
        self._commits = self._writes_before_sigterm = 0
        self._blocked_since: float | None = None
        self._lock = threading.Lock()
        uploads.announce(self._own_names(), is_saving=False)

    @property
    def saves(self) -> int:
        return self._commits + self._writes.history.writes

    def commit_only_when_asked(self) -> None:
        """`fit` and `Loop` keep the whole state on the chief."""
        self._is_explicit = True
        self._uploads.go_alone()

    def commit(self, step: int | None) -> None:
        """The script says that the folder is whole now. From here on, no snapshot is taken unasked."""
        self._is_explicit = True
        with self._lock:
            self._writes.look(lambda _: {}, has_ended=True)
            if not self._own(self._writes.stamps) and not (self._me is None and self._writes.stamps):
                return
            growing = self._writes.logs | set(filter(is_named_like_a_log, self._writes.stamps))
            if not (snapshot := self._snapshot(self._writes.stamps, growing, lambda: True)):
                raise OSError("the checkpoint folder changed while it was copied")
            self._commits += 1
            self._keep(snapshot, step)

    def pause_seconds(self) -> float:
        is_active = not self._is_explicit and time.time() - self._writes.changed_at < _EAGER_SECONDS
        return _EAGER_POLL_SECONDS if is_active else _CALM_POLL_SECONDS

    def poll(self, open_files: OpenFiles, has_failed: Callable[[], bool]) -> None:
        """While the script runs."""
        is_dying = self._log.shows_fresh_traceback()
        with self._lock, suppress(FileNotFoundError):
            if self._is_explicit:
                return
            self._writes.look(open_files)
            changed = self._changed()
            self._uploads.announce(self._own_names(), is_saving=bool(changed))
            if not changed:
                self._blocked_since = None
            elif why := self._why_unfinished(changed):
                self._note_blocked(why)
            elif not is_dying:
                self._take(changed, open_files, has_failed)

    def open_saves(self, open_files: OpenFiles) -> list[str]:
        """The files of a save that are being written."""
        with self._lock, suppress(FileNotFoundError):
            if not self._is_explicit:
                self._writes.look(open_files)
        return [] if self._is_explicit else self._writes.unfinished

    def is_in_mid_save(self) -> bool:
        """Asked just before SIGTERM, after `open_saves`."""
        with self._lock, suppress(FileNotFoundError):
            self._writes_before_sigterm = self._writes.history.writes
            return not self._is_explicit and bool((changed := self._changed()) and self._why_unfinished(changed))
        return True

    def finish(self, *, has_succeeded: bool, is_orderly: bool) -> None:
        """After the process tree has ended. `is_orderly` says that no file was cut short by that."""
        with self._lock:
            if self._is_explicit:
                return
            self._writes.look(lambda _: {}, has_ended=is_orderly)
            changed = self._changed(with_logs=is_orderly)
            self._uploads.announce(self._own_names(), is_saving=bool(changed))
            if not changed:
                return
            if self._is_last_save_whole(changed, has_succeeded, is_orderly) and (stamps := self._whole()):
                if snapshot := self._snapshot(stamps, self._writes.logs, lambda: True):
                    self._keep(snapshot, self._step_of(changed))
            else:
                self._log.note("The last save may be incomplete, so it is not kept as a checkpoint.")

    def _is_last_save_whole(self, changed: list[str], has_succeeded: bool, is_orderly: bool) -> bool:
        history = self._writes.history
        if has_succeeded:
            return not history.is_cut_short(changed)
        if not is_orderly:
            return self._is_confirmed(changed) and self._whole_at(changed) <= time.time()
        has_saved_on_sigterm = history.writes > self._writes_before_sigterm
        return self._whole_at(changed) < math.inf if has_saved_on_sigterm else not self._why_unfinished(changed)

    def _take(self, changed: list[str], open_files: OpenFiles, has_failed: Callable[[], bool]) -> None:
        writes, is_confirmed = self._writes, self._is_confirmed(changed)

        def is_quiet() -> bool:
            return not (open_files(self._folder).keys() & set(changed)) - writes.logs - writes.held_open

        if not ((stamps := self._whole()) and (snapshot := self._snapshot(stamps, writes.logs, is_quiet))):
            self._note_blocked("it changes faster than it can be copied")
            return
        time.sleep(_SETTLE_SECONDS)  # a dying writer closes its files too, half written. Its death needs time to show
        if self._is_explicit or ((has_failed() or self._log.shows_fresh_traceback()) and not is_confirmed):
            snapshot.discard()
        else:
            self._keep(snapshot, self._step_of(changed))

    def _changed(self, *, with_logs: bool = False) -> list[str]:
        """What makes a new checkpoint. A script that tidies up at its end only deletes, and its last one stays."""
        writes = self._writes
        if self._own(writes.stamps).items() <= self._taken.items():
            return []
        stamps = self._own(self._whole() or writes.stamps)
        changed = [name for name, stamp in stamps.items() if self._taken.get(name) != stamp]
        if saved := [name for name in changed if name not in writes.logs]:
            return saved
        if self._me is not None or not (with_logs or time.time() - self._taken_at > QUIET_SECONDS):
            return []
        # A list of the work that is done grows like a log, and is the state itself.
        is_all = all(name in writes.logs for name in stamps)
        journals = [name for name in changed if name in writes.journals and (is_all or not is_named_like_a_log(name))]
        return changed if with_logs else journals

    def _why_unfinished(self, changed: list[str]) -> str | None:
        writes = self._writes
        if writes.unfinished:
            return f"{writes.unfinished[0]} stays open for writing"
        if self._whole() is None:
            return "its files do not make a whole checkpoint"
        if time.time() < self._whole_at(changed):
            return f"the save of {changed[-1]} lacks a file that earlier saves had, or has one that was cut short"
        return None

    def _whole_at(self, changed: list[str]) -> float:
        saved = [name for name in changed if name not in self._writes.logs]
        kept = self._taken.keys() | self._writes.stamps.keys()
        is_known_format = is_keras_backup(saved) or self._is_confirmed(saved)
        history = self._writes.history
        if saved and not is_known_format and not any(map(history.is_saved, saved)):
            return self._writes.changed_at + QUIET_SECONDS
        return history.whole_at(saved, kept, is_known_format)

    def _is_confirmed(self, changed: list[str]) -> bool:
        return is_confirmed(self._folder, self._times(), changed)

    def _times(self) -> dict[str, int]:
        return {name: stamp.modified_ns for name, stamp in self._writes.stamps.items()}

    def _whole(self) -> dict[str, FileStamp] | None:
        names = whole_files(self._folder, self._times(), time.time_ns())
        return None if names is None else {name: self._writes.stamps[name] for name in sorted(names)}

    def _writer_of(self, name: str) -> str | None:
        return self._me if name in self._writes.written else self._writers.get(name, _NOBODY)

    def _own(self, stamps: dict[str, FileStamp]) -> dict[str, FileStamp]:
        return {
            name: stamp
            for name, stamp in stamps.items()
            if self._writer_of(name) == self._me and (self._me is None or not _THROWAWAY.search(name))
        }

    def _own_names(self) -> list[str]:
        """Another task's logs alone are no reason to wait for it."""
        names = self._own(self._writes.stamps)
        return sorted(name for name in names if name not in self._writes.logs)

    def _step_of(self, changed: list[str]) -> int | None:
        stamps = self._writes.stamps
        saved = [name for name in self._own(stamps) if name not in self._writes.logs and name in self._writes.written]
        return self._step_at(max(stamps[name].modified_ns for name in saved or changed))

    def _snapshot(
        self, stamps: dict[str, FileStamp], growing: Collection[str], is_quiet: Callable[[], bool]
    ) -> Snapshot | None:
        """The chief's snapshot has the files that it was given too, so that they outlive a task that is gone."""
        stamps = dict(sorted((stamps if self._me is None else self._own(stamps)).items()))
        uploaded = self._uploads.uploaded
        snapshot = take_snapshot(self._folder, stamps, uploaded, self._staging, is_quiet, growing, self.leases)
        if snapshot:
            for name, known in snapshot.files.items():
                file = replace(known.file, writer=self._writer_of(name), is_log=name in self._writes.logs)
                snapshot.files[name] = known._replace(file=file)
        return snapshot

    def _keep(self, snapshot: Snapshot, step: int | None) -> None:
        writes = self._writes
        self._taken = {name: writes.stamps[name] for name in snapshot.files}
        self._taken_at, self._blocked_since = time.time(), None
        history = writes.history
        age = time.time() - history.last_write if history.last_write else 0.0
        save = Save(snapshot, step, self._is_explicit, self._own_names(), history.counts(), age, history.tolerance)
        self._uploads.offer(save)

    def _note_blocked(self, why: str) -> None:
        self._blocked_since = self._blocked_since or time.monotonic()
        if time.monotonic() - self._blocked_since > _WARN_AFTER_SECONDS:
            self._blocked_since = None
            self._log.note(
                f"No checkpoint could be taken for a minute: {why}. "
                "Close each file of a save, or call training.commit() when a save is finished."
            )
