"""Keeps a large file as it was saved, with no copy unless the script writes to it again before it is uploaded.

An open file outlives its renaming and its deletion. With a read lease on it, Linux also makes any process that opens
it for writing wait until the lease is given up.
"""

import fcntl
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path

from airflow_tony._backends.storage.store import CHUNK_BYTES

LEAST_BYTES = 16 * 1024 * 1024  # a smaller file is copied in a few milliseconds
_MOST_LEASES = 128  # each is an open file
_POLL_SECONDS, _IDLE_SECONDS = 0.02, 60.0


class OverwrittenError(Exception):
    """The file changed before it was copied. Linux keeps a writer waiting for only 45 s by default."""


class LeasedFile:
    def __init__(self, file: FileIO, copy: Path) -> None:
        self._file, self._copy = file, copy
        self._found = os.fstat(file.fileno())
        self.size = self._found.st_size
        self.is_leased = True
        self._lock = threading.Lock()

    @property
    def has_waiting_writer(self) -> bool:
        with self._lock:
            return self.is_leased and fcntl.fcntl(self._file, fcntl.F_GETLEASE) != fcntl.F_RDLCK

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self._file.closed:
                raise OverwrittenError
            data = os.pread(self._file.fileno(), size, offset)
            if self.is_leased and not self._is_unchanged():
                raise OverwrittenError
            return data

    def chunks(self) -> Iterator[bytes]:
        return (self.read(offset, CHUNK_BYTES) for offset in range(0, self.size, CHUNK_BYTES))

    def switch_to_copy(self) -> None:
        """Lets the writer go on, whether or not the copy succeeds."""
        copy = None
        try:
            with self._copy.open("wb") as file:
                file.writelines(self.chunks())
            copy = FileIO(self._copy)
        except (OSError, OverwrittenError):
            if self.is_leased:  # or else it has been uploaded or discarded meanwhile
                raise
        finally:
            self._release(copy)

    def close(self) -> None:
        self._release(None)

    def _release(self, copy: FileIO | None) -> None:
        with self._lock:
            if copy and self._file.closed:
                copy.close()
            self._file.close()
            self._file, self.is_leased = copy or self._file, False

    def _is_unchanged(self) -> bool:
        if fcntl.fcntl(self._file, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
            return True
        now = os.fstat(self._file.fileno())
        return (now.st_size, now.st_mtime_ns) == (self.size, self._found.st_mtime_ns)


class Leases:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.wakeup = threading.Event()  # set when `serve_writers` has a file to look at
        self._note = note
        self._files: list[LeasedFile] = []
        self._overwrites = False  # the script has written to a leased file, so it would again

    def take(self, path: Path, copy: Path) -> LeasedFile | None:
        """None if the file must be copied at once, as where it is open for writing or its file system has no leases."""
        self._files = self._leased()
        if sys.platform != "linux" or self._overwrites or len(self._files) >= _MOST_LEASES:
            return None
        file = FileIO(path)
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored. The default, SIGIO, would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            file.close()
            return None
        self._files.append(leased := LeasedFile(file, copy))
        self.wakeup.set()
        return leased

    def pause_seconds(self) -> float:
        return _POLL_SECONDS if self._leased() else _IDLE_SECONDS

    def serve_writers(self) -> None:
        """Once the script waits for one file, all are copied, since it is about to write the others too."""
        self._overwrites |= any(file.has_waiting_writer for file in self._files)
        while self._overwrites and (files := self._leased()):
            file = max(files, key=lambda each: each.has_waiting_writer)
            try:
                file.switch_to_copy()
            except (OSError, OverwrittenError) as error:
                cause = error.strerror if isinstance(error, OSError) else "the copy took too long"
                self._note(f"A save was overwritten before it was uploaded, and is not kept as a checkpoint: {cause}.")

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _leased(self) -> list[LeasedFile]:
        return [file for file in self._files if file.is_leased]
