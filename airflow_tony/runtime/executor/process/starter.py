"""Starts the task's process: cold the first time, and then, where that is safe, as a fork of a standby interpreter."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from airflow_tony._core.run_store.plan import RolePlan
from airflow_tony.runtime import warm_start
from airflow_tony.runtime.executor.process.descendants import descendants
from airflow_tony.runtime.executor.process.resources import MemoryLimit, MemorySize
from airflow_tony.runtime.executor.process.task_log import TaskLogFile
from airflow_tony.runtime.executor.process.tree import BASH, living_descendants, spawn
from airflow_tony.runtime.executor.workspace.folders import Workspace
from airflow_tony.runtime.warm_start.plain_command import first_argument, is_plain_python

_IMPORT_SECONDS = 120.0
_FORK_SECONDS = 10.0
_LOOK_SECONDS = 0.1
_LONGEST_LOOK_SECONDS = 1.0
_FASTEST_GROWTH = 2 * 1024**3  # in bytes a second
_DELAY_SECONDS = 10.0  # for a script that reports no step
_MOST_STANDBYS = 3
_NO_ROOM = "the container's memory has no room for a second interpreter"
_PARAMETER_BEFORE_SCRIPT = "the command changes before the script's arguments. Have the script read a variable instead"
_SET_UP_FIRST = "the script sets up logging, its streams or its CPUs before it imports TensorFlow"


@dataclass
class _Standby:
    process: "subprocess.Popen[bytes]"
    line: socket.socket
    command: str | list[str]
    variables: dict[str, str]
    is_ready: bool = False

    def answer(self, seconds: float, is_cancelled: Callable[[], bool]) -> str | None:
        deadline = time.monotonic() + seconds
        self.line.settimeout(_LOOK_SECONDS)
        while time.monotonic() < deadline:
            try:
                return self.line.recv(4096).decode(errors="replace").strip() or "the standby interpreter ended"
            except TimeoutError:
                if is_cancelled():
                    return None
            except OSError:
                break
        return "the standby interpreter did not answer"


class ProcessStarter:
    def __init__(self, role: RolePlan, workspace: Workspace) -> None:
        self._role = role
        self._command = role.command  # of the latest start
        self._workspace = workspace
        self._folder = workspace.container / "standby"
        self._limit = MemoryLimit(role.memory_mib)
        self._standby: _Standby | None = None
        self._standbys_left = _MOST_STANDBYS
        self._why_cold: str | None = None
        self._observed: tuple[MemorySize, float] | None = None  # what the import takes, and when it ended
        self._variables: dict[str, str] = {}
        self._cold: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    @property
    def standby_pid(self) -> int | None:
        with self._lock:
            return self._standby.process.pid if self._standby else None

    @property
    def has_standby(self) -> bool:
        """Or is about to have one."""
        return bool(self._standby or self._observed)

    def start(
        self,
        command: str | list[str],
        variables: Mapping[str, str],
        log: TaskLogFile,
        may_be_warm: bool,
        is_stopped: Callable[[], bool],
    ) -> int:
        """Returns the id of a child that leads its own session."""
        self._note_start(command, variables)
        if not may_be_warm:
            self._standbys_left += bool(self._standby)  # it was not at fault, and the next trial can use one
            self._stop_standby(None)
        elif pid := self._fork(variables, log, is_stopped):
            return pid
        if self._why_cold:
            log.note(f"This start is cold: {self._why_cold}.")
        extra, self._observed = {}, None
        if may_be_warm and sys.platform == "linux" and self._standbys_left and not self._standby:
            if self._role.gpus:
                self._why_cold = "a task with GPUs is never forked"
            elif is_plain_python(command, self._variables):
                self._folder.mkdir(exist_ok=True)
                extra = {warm_start.OBSERVE_VARIABLE: str(self._folder)}
            elif "python" in str(command):
                self._why_cold = "its command is more than `python file` or `python -m module`"
        if self._cold:
            self._cold.returncode = 0  # its ProcessTree has reaped it
        self._cold = spawn(command, self._workspace.work, {**variables, **extra}, log.path)
        return self._cold.pid

    def observe_import(
        self, command: str | list[str], variables: Mapping[str, str], is_cancelled: Callable[[], bool]
    ) -> None:
        """Before any start, runs the script until it has imported TensorFlow. The caller ends what that leaves."""
        self._note_start(command, variables)
        self._folder.mkdir(exist_ok=True)
        (marker := self._folder / warm_start.IMPORT_ONLY_FILE).touch()
        observing = {**variables, warm_start.OBSERVE_VARIABLE: str(self._folder)}
        deadline = time.monotonic() + _IMPORT_SECONDS
        try:
            with spawn(command, self._workspace.work, observing, Path(os.devnull)) as process:
                while process.poll() is None and time.monotonic() < deadline and not is_cancelled():
                    time.sleep(_LOOK_SECONDS)
                process.kill()
        finally:
            marker.unlink()

    def await_standby(self, is_cancelled: Callable[[], bool]) -> None:
        if (standby := self._standby) and not standby.is_ready:
            answer = standby.answer(_IMPORT_SECONDS, is_cancelled)
            standby.is_ready = answer == warm_start.READY
            if answer and not standby.is_ready and standby is self._standby:
                self._stop_standby(answer.removeprefix(warm_start.UNUSABLE))

    def prepare_standby(self, is_due: bool) -> None:
        """Call now and then while a task runs, and once after it has failed.

        Starts a standby once the import is observed. Unless that `is_due`, the task's own start has the cores first.
        """
        with self._lock, suppress(OSError):
            if self._standby or not (observed := self._observed or self._read_observed()):
                return
            growth, since = observed
            if self._limit.room_bytes(living_descendants(), growth) <= 0:
                self._observed, self._why_cold = None, _NO_ROOM
                return
            self._observed = None if is_due or time.monotonic() - since > _DELAY_SECONDS else observed
            if self._observed:
                return
            ours, theirs = socket.socketpair()
            with theirs:
                variables = {**self._variables, warm_start.STANDBY_VARIABLE: f"{theirs.fileno()}:{self._folder}"}
                process = spawn(self._command, self._workspace.work, variables, Path(os.devnull), [theirs.fileno()])
            self._standby, self._why_cold = _Standby(process, ours, self._command, self._variables), None
            self._standbys_left -= 1
            threading.Thread(target=self._keep_within_limit, args=(self._standby,), daemon=True).start()

    def was_aborted(self) -> bool:
        """Whether the warm start that has just ended found that it differed from the cold one."""
        file = self._folder / warm_start.ABORTED_FILE
        if not file.exists():
            return False
        self._stop_standby(f"the script behaves differently from start to start: {file.read_text()}")
        file.unlink()
        return True

    def _note_start(self, command: str | list[str], variables: Mapping[str, str]) -> None:
        self._command = command
        self._variables = {
            name: value for name, value in variables.items() if name not in warm_start.PER_START_VARIABLES
        }

    def _read_observed(self) -> tuple[MemorySize, float] | None:
        growth = (self._folder / warm_start.OBSERVED_FILE).read_text().split()
        (self._folder / warm_start.OBSERVED_FILE).unlink()
        if not growth:
            self._why_cold = _SET_UP_FIRST
        return (MemorySize(*map(int, growth)), time.monotonic()) if growth else None

    def _fork(self, variables: Mapping[str, str], log: TaskLogFile, is_stopped: Callable[[], bool]) -> int | None:
        if not (standby := self._standby):
            return None
        more = variables.get(warm_start.MORE_PER_START_VARIABLE, "").split()
        if more and not self._pass_arguments(standby):
            self._standbys_left = 0
            self._stop_standby(_PARAMETER_BEFORE_SCRIPT)
            return None
        self.await_standby(is_stopped)  # one that is still importing is ahead of any cold start
        if not standby.is_ready:
            return None
        self._workspace.empty_private_folders()  # of what its import wrote there, if that ended after the reset
        names = (*warm_start.PER_START_VARIABLES, *more)
        assignments = [f"{name}={variables[name]}" for name in names if name in variables]
        (self._folder / warm_start.REQUEST_FILE).write_bytes(
            b"\0".join(map(os.fsencode, [str(self._workspace.work), str(log.path), *assignments]))
        )
        with self._lock:  # not dismissed in mid-fork
            with suppress(OSError):
                standby.line.send(b"\n")
            answer = standby.answer(_FORK_SECONDS, lambda: False)
        if answer and answer.isdigit():
            return int(answer)
        if answer and standby is self._standby:
            self._stop_standby(answer.removeprefix(warm_start.UNUSABLE))
        return None

    def _pass_arguments(self, standby: _Standby) -> bool:
        """A standby has the command of an earlier start. False if more than the arguments differ."""
        if not is_plain_python(self._command, self._variables):
            return False
        earlier, words = _words(standby.command, standby.variables), _words(self._command, self._variables)
        first = first_argument(words, may_assign=isinstance(self._command, str))
        arguments = b"".join(os.fsencode(each) + b"\0" for each in words[first:])
        (self._folder / warm_start.ARGUMENTS_FILE).write_bytes(arguments)
        return first is not None and earlier[:first] == words[:first]

    def _keep_within_limit(self, standby: _Standby) -> None:
        while standby is self._standby:
            with self._lock:
                room = self._limit.room_bytes(descendants())
                if standby is self._standby and room <= 0:
                    self._standbys_left = 0
                    self._stop_standby(_NO_ROOM)
            time.sleep(min(max(room / _FASTEST_GROWTH, _LOOK_SECONDS), _LONGEST_LOOK_SECONDS))

    def _stop_standby(self, why: str | None) -> None:
        with self._lock:
            if standby := self._standby:
                standby.process.kill()
                standby.process.wait()
                standby.line.close()
                self._standby, self._why_cold = None, why


def _words(command: str | list[str], variables: Mapping[str, str]) -> list[str]:
    """As the shell expands them. It runs nothing, since the command is plain."""
    if isinstance(command, list):
        return command
    printing = [BASH, "-c", f"printf '%s\\0' {command.strip()}"]
    printed = subprocess.run(printing, env=variables, stdin=subprocess.DEVNULL, capture_output=True, cwd="/").stdout
    return [os.fsdecode(each) for each in printed.split(b"\0")[:-1]]
