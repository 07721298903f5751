"""The script's connection to its executor. `_protocol` defines what is sent."""

import json
import math
import os
import select
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, SupportsInt, cast

from . import _protocol as protocol
from ._errors import DataError
from ._pace import pace

_REPORT_SECONDS = 30
_TRANSFER_SECONDS = 3600
_PULSE_SECONDS = 0.5
_LONGEST_NAME = 100
# The executor compares this time with those of files, which Linux stamps by CLOCK_REALTIME_COARSE.
_FILE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}

Measurement = tuple[SupportsInt | None, Mapping[str, SupportsFloat]]  # a step, and the metrics measured at it

_local = threading.local()


class _ExecutorSocket:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_REPORT_SECONDS)
        self._socket.connect(os.environ[protocol.SOCKET_VARIABLE])
        self._responses = self._socket.makefile("rb")

    def __del__(self) -> None:
        self._socket.close()

    def send(self, request: protocol.Request[Any]) -> None:
        self._socket.sendall(protocol.encode_request(request))

    def receive(self, seconds: float) -> protocol.Response:
        self._socket.settimeout(seconds)
        return cast(protocol.Response, json.loads(self._responses.readline()))


def is_in_run() -> bool:
    return protocol.SOCKET_VARIABLE in os.environ


def note(text: str) -> None:
    print(f"[tony] {text}", flush=True)


def call(step: SupportsInt | None, metrics: Mapping[str, SupportsFloat], commit: bool = False) -> None:
    """Report metrics that were measured at this step, for the status and the curves."""
    restate(step, metrics, [(step, metrics)], commit)


def restate(
    step: SupportsInt | None, metrics: Mapping[str, SupportsFloat], measurements: Iterable[Measurement], commit: bool
) -> None:
    """Report the latest metrics, however old, for the status. Only the `measurements` go on the curves."""
    report = protocol.ReportProgress(
        time.clock_gettime_ns(_FILE_CLOCK),
        None if step is None else int(step),
        _encoded(metrics, {}),
        [
            {"step": None if at is None else int(at), "values": _encoded(values, _INFINITIES)}
            for at, values in measurements
        ],
        commit,
        pace.copy(),
    )
    if not is_in_run() or (not commit and _leave_in_pipe(report)):
        return
    error = _exchange(report, _TRANSFER_SECONDS if commit else _REPORT_SECONDS)["error"]
    if commit:
        _check_committed(error)
    elif error:  # a lost report must not fail the training
        warnings.warn(f"Progress was not reported: {error}.", stacklevel=4)


def begin_commit(step: int) -> Callable[[], None]:
    """Returns a function that waits for the executor's snapshot. Until then the checkpoint folder must not change."""
    if not is_in_run():
        return lambda: None
    connection = _ExecutorSocket()
    connection.send(protocol.CommitCheckpoint(step))
    return lambda: _check_committed(connection.receive(_TRANSFER_SECONDS)["error"])


def ask(request: protocol.Request[protocol.Answer]) -> protocol.Answer:
    response = _exchange(request, _TRANSFER_SECONDS)
    if response["error"]:
        raise (DataError if response.get("is_bad_input") else OSError)(response["error"])
    return cast(protocol.Answer, response["answer"])


def pulse() -> None:
    """Show work that takes no training step, so that it is not taken for a hang."""
    if is_in_run() and time.monotonic() > getattr(_local, "pulse_at", 0):
        _local.pulse_at = time.monotonic() + _PULSE_SECONDS
        _exchange(protocol.ReportActivity(), _REPORT_SECONDS)


def _leave_in_pipe(report: protocol.ReportProgress) -> bool:
    """False if the pipe is full, or if the line is so long that another writer could come between its parts."""
    if len(line := protocol.encode_request(report)) > select.PIPE_BUF:
        return False
    try:
        pipe = os.open(os.environ[protocol.SOCKET_VARIABLE] + protocol.PIPE_SUFFIX, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, line)
        finally:
            os.close(pipe)
    except OSError:
        return False
    return True


def _exchange(request: protocol.Request[Any], seconds: float) -> protocol.Response:
    """Each thread has a connection of its own, and a new one after a fork."""
    try:
        if getattr(_local, "pid", None) != os.getpid():
            _local.connection, _local.pid = _ExecutorSocket(), os.getpid()
        connection: _ExecutorSocket = _local.connection
        connection.send(request)
        return connection.receive(seconds)
    except (OSError, ValueError) as broken:
        _local.pid = None
        return {"error": f"the executor does not answer ({broken})"}


def _check_committed(error: str | None) -> None:
    if error:
        raise RuntimeError(f"The checkpoint was not committed: {error}.")


def _encoded(metrics: Mapping[str, SupportsFloat], words: Mapping[float, str]) -> dict[str, Any]:
    """JSON has only finite numbers. Any other becomes its word, or else null."""
    numbers = {str(name)[:_LONGEST_NAME]: _number(name, value) for name, value in metrics.items()}
    return {name: number if math.isfinite(number) else words.get(number) for name, number in numbers.items()}


def _number(name: str, value: SupportsFloat) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"The metric {name} must be one number, not {value!r:.100}.") from None
