"""The TensorBoard link. It leads to the job's own while that runs, and otherwise to one that the API server starts."""

import base64
import http.client
import json
import os
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response

from airflow_tony._airflow.version_compat import Instance
from airflow_tony._airflow.web.access import HEADERS, DagId, RequestedInstance
from airflow_tony._airflow.web.training import open_run, redirect, redirect_to_tab
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._errors import InputError, TonyError
from airflow_tony._host import reserve_port
from airflow_tony.runtime.tensorboard.gateway import fetch
from airflow_tony.runtime.tensorboard.process import SYNC_SECONDS, TensorBoardProcess

_MOST_BOARDS = 2  # in each process of the API server. One takes about 200 MiB
_MOST_BYTES = 2**30
_IDLE_SECONDS = 600.0

router = APIRouter()
_boards: dict[Instance, "_Board"] = {}
_lock = threading.Lock()


class _Board:
    def __init__(self, events: Location) -> None:
        if sum(entry.size for _, entry in events.tree() if "tfevents" in entry.name) > _MOST_BYTES:
            raise InputError("The run's event files take more than 1 GiB. Open them with `tony tensorboard`.")
        self.events, self.seen_at = events, time.monotonic()
        self._scratch = tempfile.TemporaryDirectory(prefix="tony-tensorboard-")
        # Only event files, since a projector's configuration could name any file of this machine.
        self.process = TensorBoardProcess(events, Path(self._scratch.name), only_event_files=True)
        self.process.sync()
        with reserve_port("127.0.0.1") as held:
            self.address = ("127.0.0.1", int(held.getsockname()[1]))
        variables = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
        self.process.start(sys.executable, variables, self.address[1])
        threading.Thread(target=self._keep_current, daemon=True).start()

    def _keep_current(self) -> None:
        synced_at = self.seen_at
        while self.process.pid and time.monotonic() - self.seen_at < _IDLE_SECONDS:
            if synced_at != (synced_at := self.seen_at):
                with suppress(TonyError, OSError):
                    self.process.sync()
            time.sleep(SYNC_SECONDS)
        with _lock:
            self.process.stop()
        self._scratch.cleanup()


@router.get("/open/tensorboard")
def open_tensorboard(instance: RequestedInstance) -> Response:
    try:
        run = open_run(instance)
        seen, can_serve = run.observe(), find_spec("tensorboard") is not None
        is_live = seen.status.tensorboard and not seen.is_stopping
        if seen.status.tensorboard and is_live and (_has_tensorboard(run) or not can_serve):
            return redirect(seen.status.tensorboard)
        events = run.details.tensorboard_folder(seen)
    except (HTTPException, TonyError, OSError):
        return redirect_to_tab(instance)
    if not can_serve:
        return redirect_to_tab(instance, "#tensorboard")
    with _lock:
        if instance in _boards and str(_boards[instance].events) != str(events):  # the run has started afresh
            _boards.pop(instance).process.stop()
    key = base64.urlsafe_b64encode(json.dumps(instance[1:]).encode()).decode().rstrip("=")  # ids may hold a slash
    return redirect(f"../tensorboard/{quote(instance.dag_id, safe='')}/{key}/")


@router.get("/tensorboard/{dag_id}/{key}/{path:path}")
def tensorboard(request: Request, dag_id: DagId, key: str, path: str) -> Response:
    try:
        run_id, task_id, map_index = json.loads(base64.urlsafe_b64decode(key + "=="))
        instance = Instance(dag_id, str(run_id), str(task_id), int(map_index))
    except (ValueError, TypeError):
        raise HTTPException(404) from None
    try:
        status, headers, body = fetch(f"{quote(path)}?{request.url.query}", lambda: _board(instance).address)
    except (ValueError, http.client.HTTPException) as error:
        raise HTTPException(502, f"TensorBoard did not answer: {error}") from None
    if path:  # a job can log an SVG image, whose scripts must not run as Airflow's
        headers["Content-Security-Policy"] = "sandbox; default-src 'none'"
    return Response(body, status, {**HEADERS, **headers})


def _has_tensorboard(run: RunHandle) -> bool:
    with suppress(TonyError):
        return bool(re.search(r"^(tensorboard|tb.nightly)==", run.details.packages(), re.MULTILINE | re.IGNORECASE))
    return False


def _board(instance: Instance) -> _Board:
    with _lock:
        if not ((board := _boards.pop(instance, None)) and board.process.pid):
            run = open_run(instance)
            while len(_boards) >= _MOST_BOARDS:
                _boards.pop(next(iter(_boards))).process.stop()  # the one that was used least lately
            board = _Board(run.details.tensorboard_folder(run.observe()))
        _boards[instance], board.seen_at = board, time.monotonic()
        return board
