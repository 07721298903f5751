"""Starts TensorBoard on loopback, and keeps its copy of a run's event files up to date."""

import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from airflow_tony._backends.storage.location import Location
from airflow_tony._errors import TonyError
from airflow_tony._host import last_lines, without_proxies

SYNC_SECONDS = 3.0
_START_SECONDS = 60.0

# Without TensorFlow, whose import would take seconds and half a gigabyte. It ends when its standard input does.
_MAIN = """
import os, signal, sys, threading, types
sys.modules["tensorflow"] = None
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
threading.Thread(target=lambda: (os.read(0, 1), os.killpg(0, signal.SIGKILL)), daemon=True).start()
from tensorboard.main import run_main
run_main()
"""


class TensorBoardProcess:
    def __init__(self, events: Location, folder: Path, *, only_event_files: bool = False) -> None:
        self._wanted = "tfevents" if only_event_files else ""
        self._events = events
        self._folder = folder
        self._copied: dict[str, tuple[int, int]] = {}
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process and process.poll() is None else None

    def sync(self) -> int:
        """Returns how many files there are."""
        for name, entry in self._events.tree():
            is_finished = not entry.is_folder and not entry.name.startswith(".") and self._wanted in entry.name
            if is_finished and self._copied.get(name) != (entry.size, entry.modified_ms):
                path = self._folder / "events" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError), path.open("ab" if "tfevents" in entry.name else "wb") as file:
                    if file.tell() < entry.size:  # event files only grow
                        file.writelines((self._events / name).chunks(file.tell(), entry.size - file.tell()))
                self._copied[name] = entry.size, entry.modified_ms
        return len(self._copied)

    def start(self, python: str, variables: Mapping[str, str], port: int) -> None:
        """Returns once it answers."""
        (self._folder / "events").mkdir(parents=True, exist_ok=True)
        flags = ["--logdir", "events", "--host", "127.0.0.1", "--port", str(port), "--reload_interval", "3"]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-c", _MAIN, *flags],
                cwd=self._folder,
                env={**without_proxies(variables), "TMPDIR": str(self._folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not is_listening("127.0.0.1", port):
            if not self.pid or time.monotonic() > deadline:
                self.stop()
                said = last_lines(self._folder / "log", 10)
                if "No module named 'tensorboard" in said:
                    raise TonyError("TensorBoard is not installed. Add tensorboard to the environment.")
                raise TonyError(f"TensorBoard did not start:\n{said}")
            time.sleep(0.1)

    def stop(self) -> None:
        if process := self._process:
            assert process.stdin
            process.stdin.close()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self._process = None


def is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False
