"""The Unix socket on which the executor takes the script's requests."""

import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from airflow_tony._errors import InputError, RefusedError, TonyError
from airflow_tony.training._protocol import REQUESTS, Request, Response

_LONGEST_LINE_BYTES = 128 * 1024 * 1024
_UNKNOWN_REQUEST = (
    "The script uses the airflow-tony of its own environment, which is another release than the one that submitted the "
    "job. Leave PYTHONPATH as the task got it, and start Python without -I, -E or -S."
)

Answerer = Callable[[Request[Any]], object]


class ScriptServer:
    def __init__(self, path: Path, answer: Answerer) -> None:
        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with suppress(OSError, msgspec.DecodeError, RecursionError, TypeError):
                    while line := self.rfile.readline(_LONGEST_LINE_BYTES):
                        self.wfile.write(msgspec.json.encode(_respond(line, answer)) + b"\n")

        self.path = path
        path.unlink(missing_ok=True)
        self._server = socketserver.ThreadingUnixStreamServer(str(path), Handler)
        self._server.daemon_threads = True
        path.chmod(0o600)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        threading.Thread(target=self._server.shutdown, daemon=True).start()  # it waits for the server's next poll

    def _serve(self) -> None:
        with self._server:
            self._server.serve_forever(poll_interval=1)


def _respond(line: bytes, answer: Answerer) -> Response:
    fields = msgspec.json.decode(line, type=dict[str, Any])
    if (kind := REQUESTS.get(fields.pop("type", ""))) is None:
        return {"error": _UNKNOWN_REQUEST, "is_bad_input": True}
    request = msgspec.convert(fields, kind)
    try:
        return {"error": None, "answer": answer(request)}
    except (OSError, TonyError) as error:
        return {"error": str(error), "is_bad_input": isinstance(error, InputError | RefusedError)}
