"""The named pipe in which a script leaves its reports, so that a step never waits for the executor."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from airflow_tony.training._protocol import ReportProgress

_LARGEST_PIPE_BYTES = 1024 * 1024  # one read empties the pipe, so it never cuts a line
_DECODER = msgspec.json.Decoder(ReportProgress)


class ReportPipe:
    def __init__(self, path: Path, add: Callable[[ReportProgress], None]) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self._pipe = open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115
        self._add = add
        self._lock = threading.Lock()

    def read(self) -> None:
        """Call it before anything that depends on what the script has reported so far."""
        with self._lock:
            lines = None if self._pipe.closed else self._pipe.read(_LARGEST_PIPE_BYTES)
            for line in (lines or b"").splitlines():
                with suppress(ValueError, msgspec.DecodeError, RecursionError):
                    self._add(_DECODER.decode(line))

    def close(self) -> None:
        with self._lock:
            self._pipe.close()
