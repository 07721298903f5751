"""What stays the same for an executor from start to start."""

import os
import shutil
import socket
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.masking import Mask
from airflow_tony._core.run_store.records import Failure
from airflow_tony._errors import InputError, RefusedError, TonyError
from airflow_tony._host import listen_address, reserve_port
from airflow_tony.runtime import protocol
from airflow_tony.runtime.connection import Assignment
from airflow_tony.runtime.executor.ports.fence import PortFence
from airflow_tony.runtime.executor.process.guard import ProcessGuard
from airflow_tony.runtime.executor.process.starter import ProcessStarter
from airflow_tony.runtime.executor.tensorboard import LiveTensorBoard
from airflow_tony.runtime.executor.workspace.folders import Workspace


@dataclass(frozen=True)
class ExecutorContext:
    assignment: Assignment
    file_systems: FileSystems
    folder: RunFolder
    workspace: Workspace
    starter: ProcessStarter
    guard: ProcessGuard
    board: LiveTensorBoard | None
    send: Callable[[protocol.Report], None]
    mask: Mask
    fence: PortFence = field(default_factory=PortFence)
    trial: protocol.TrialOrder | None = None  # in a study. `folder` is then the trial's

    def helper_pids(self) -> list[int]:
        return [pid for pid in (self.guard.pid, self.starter.standby_pid, self.board and self.board.pid) if pid]

    def reserve_port(self) -> socket.socket:
        return reserve_port(listen_address(os.environ["TONY_HOST"]), within=self.assignment.address.ports)

    def fail(self, start: int, error: Exception) -> None:
        if isinstance(error, shutil.Error) and isinstance(error.args[0], list):  # one for each file of a tree
            error = OSError(error.args[0][0][2])
        if not self.workspace.is_intact():
            kind, cause = "container_lost", "its container's folders were deleted, as when its NodeManager restarts."
        elif isinstance(error, InputError):
            kind, cause = "bad_input", str(error)
        elif isinstance(error, TonyError | OSError):
            kind, cause = "disk_full" if protocol.shows_full_disk(str(error)) else "storage", str(error)
        else:
            trace = "".join(traceback.format_exception(error))
            kind, cause = "internal", f"its executor failed with {type(error).__name__}. Please report this.\n{trace}"
        is_permanent = isinstance(error, InputError | RefusedError) and kind != "container_lost"
        self.send(protocol.Failed(start, self.failure(kind, cause), is_permanent))

    def failure(self, kind: str, cause: str) -> Failure:
        task, text = self.assignment.task, self.mask.over(cause.encode(errors="backslashreplace")).decode()
        return Failure(str(task), kind, f"{task} on {os.environ['TONY_HOST']}: {text}")
