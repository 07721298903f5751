"""Has a worker of MultiWorkerMirroredStrategy call the chief only once that listens.

The tasks start together. A call that comes a moment too early is repeated only after a second, and the gang waits.
"""

import sys
import time

from ..warm_start.imports import ImportWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_SECONDS = 5.0  # after that, TensorFlow does the waiting
_CONNECT_SECONDS, _PAUSE_SECONDS = 0.05, 0.01


def await_the_chief() -> None:
    def patch_after(name: str, load: "Callable[[], None]") -> None:
        load()
        if hasattr(context := getattr(sys.modules[name], "Context", None), "enable_collective_ops"):
            _patch(context)

    ImportWatch(patch_after, only={"tensorflow.python.eager.context"})


def _patch(context: "Any") -> None:
    original = context.enable_collective_ops

    def enable_collective_ops(self: "Any", server_def: "Any") -> "Any":
        if address := _leaders_address(server_def):
            _await_listening(address)
        return original(self, server_def)

    context.enable_collective_ops = enable_collective_ops


def _leaders_address(server: "Any") -> str | None:
    """None on the leader itself."""
    try:
        leader = server.default_session_config.experimental.collective_group_leader
        others = {
            f"/job:{job.name}/replica:0/task:{number}": address
            for job in server.cluster.job
            for number, address in job.tasks.items()
            if (job.name, number) != (server.job_name, server.task_index)
        }
    except AttributeError:  # another TensorFlow
        return None
    return others.get(leader)


def _await_listening(address: str) -> None:
    import socket  # TensorFlow has imported it

    host, _, port = address.rpartition(":")
    deadline = time.monotonic() + _MOST_SECONDS
    while port.isdigit() and time.monotonic() < deadline:
        try:
            with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS):
                return
        except OSError:
            time.sleep(_PAUSE_SECONDS)
