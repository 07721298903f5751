"""Takes a task's saves to the run folder.

A chief that saves alone uploads at once. Otherwise each task holds its snapshots until the coordinator has found those
that belong to one save, so no task uploads what cannot become a checkpoint.
"""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from airflow_tony._errors import UnavailableError
from airflow_tony.runtime import protocol
from airflow_tony.runtime.executor.checkpoints.snapshots import KnownFile, Snapshot
from airflow_tony.runtime.executor.checkpoints.upload import Uploader


class Save(NamedTuple):
    """All but the first are as in `protocol.PartSaved`."""

    snapshot: Snapshot
    step: int | None
    is_explicit: bool
    names: list[str]
    counts: dict[str, int]
    age_seconds: float
    tolerance_seconds: float | None


class UploadQueue:
    def __init__(
        self,
        start: int,
        writer: str | None,
        is_alone: bool,
        uploader: Uploader,
        send: Callable[[protocol.Report], None],
    ) -> None:
        """`writer` is the task's name, or None for the chief."""
        self.writer = writer
        self.wakeup = threading.Event()  # set when an upload is due
        self._start = start
        self._is_alone = is_alone
        self._uploader = uploader
        self._send = send
        self._held: dict[int, Save] = {}
        self._serial = 0
        self._order = protocol.Keep(start, 0, [])
        self._announced: tuple[list[str], bool] = ([], False)
        self._changes = threading.Condition()
        self._discarding = ThreadPoolExecutor(1)  # deleting large files must not hold up the heartbeats
        self._committed = threading.Semaphore(0)
        if writer is None and not is_alone and uploader.uploaded:
            send(protocol.PartStored(start, 0, [known.file for known in uploader.uploaded.values()]))

    @property
    def uploaded(self) -> Mapping[str, KnownFile]:
        return self._uploader.uploaded

    def go_alone(self) -> None:
        with self._changes:
            self._is_alone |= self.writer is None and not self._serial

    def announce(self, names: list[str], *, is_saving: bool) -> None:
        if not self._is_alone and (names, is_saving) != self._announced:
            self._announced = names, is_saving
            self._send(protocol.Writing(self._start, names, is_saving))

    def offer(self, save: Save) -> None:
        with self._changes:
            self._serial += 1
            self._held[self._serial] = save
            if self._is_alone:
                self.handle(protocol.Keep(self._start, self._serial, [self._serial], self._serial))
            else:
                self._announced = save.names, False
                self._send(protocol.PartSaved(self._start, self._serial, *save[1:]))
        self._await_discards()

    def handle(self, order: protocol.Keep | protocol.Committed) -> None:
        if isinstance(order, protocol.Committed):
            self._committed.release()
            return
        with self._changes:
            self._order = order
            dropped = [serial for serial in self._held if serial <= order.heard and serial not in order.serials]
            for serial in dropped:
                self._discarding.submit(self._held.pop(serial).snapshot.discard)
            self._changes.notify_all()
        if order.upload:
            self.wakeup.set()

    def upload_due(self) -> None:
        self._upload(self._order.upload)

    def upload_rest(self) -> None:
        """At the task's end. The others may yet finish any save that it holds."""
        with self._changes:
            self._changes.wait_for(lambda: self._order.heard == self._serial)
            serials = list(self._held)
        try:
            for serial in serials:
                self._upload(serial)
        finally:
            self._await_discards()

    def _await_discards(self) -> None:
        self._discarding.submit(lambda: None).result()

    def _upload(self, serial: int | None) -> None:
        with self._changes:
            if serial is None or not (save := self._held.pop(serial, None)):
                return
        before = {(name, known.file.sha256, known.file.link) for name, known in self.uploaded.items()}
        try:
            files = self._uploader.upload(save.snapshot, set(self._order.without))
        except UnavailableError:
            with self._changes:
                self._held = {serial: save, **self._held}
                self.handle(self._order)  # it may have been overtaken meanwhile
            raise
        except BaseException:
            save.snapshot.discard()
            raise
        self._discarding.submit(save.snapshot.discard)
        if not self._is_alone:
            self._send(protocol.PartStored(self._start, serial, files))
        elif files and any((file.name, file.sha256, file.link) not in before for file in files):
            self._send(protocol.Uploaded(self._start, save.step, files, save.is_explicit))
            self._committed.acquire()
        self._await_discards()
