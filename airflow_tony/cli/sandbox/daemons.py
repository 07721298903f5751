"""Starts and ends the sandbox's processes."""

import os
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from airflow_tony.cli.sandbox.command_lines import KDC
from airflow_tony.cli.sandbox.kdc import kdc_command, kdc_variables
from airflow_tony.cli.sandbox.layout import Network, SandboxLayout


class Daemon(msgspec.Struct, frozen=True):
    name: str
    pid: int
    arguments: list[str] = []

    def process(self, layout: SandboxLayout) -> psutil.Process | None:
        """None if it has ended, even where another process has its id now."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            in_java = {f"-Dtony.daemon={self.name}", layout.classpath}
            if ({str(layout.kerberos / "kdc.pid")} if self.name == KDC else in_java) <= set(process.cmdline()):
                return process
        return None


def start(
    layout: SandboxLayout, network: Network, java_home: Path, name: str, arguments: Sequence[str]
) -> subprocess.Popen[bytes]:
    temporary = layout.nodes / "tmp"
    temporary.mkdir(parents=True, exist_ok=True)
    command = [
        str(java_home / "bin" / "java"),
        *layout.java_options,
        "-Dzookeeper.sasl.client=false",
        "-Xmx768m",
        "-Djava.net.preferIPv4Stack=true",
        f"-Djava.io.tmpdir={temporary}",
        f"-Dhadoop.log.dir={layout.logs}",
        "-Dtony.log.level=INFO",
        f"-Dtony.daemon={name}",
        *("-cp", layout.classpath),
        *arguments,
    ]
    # Containers inherit this, and must see no more of the user's shell than they would on a real node.
    environment = {
        "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "LANG": "C.UTF-8",
        "JAVA_HOME": str(java_home),
        "HADOOP_CONF_DIR": str(layout.conf),
        **({"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(layout.mode.gpus)))} if layout.mode.gpus else {}),
    }
    if name == KDC:
        command, environment = kdc_command(layout), kdc_variables(layout)
    with (layout.logs / f"{name}.log").open("ab") as log:
        process = subprocess.Popen(
            [*network.launcher(name), *command],
            cwd=layout.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def container_processes(layout: SandboxLayout) -> list[psutil.Process]:
    """What this sandbox's NodeManagers started. Containers outlive a killed NodeManager, so ancestry cannot tell."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("LOCAL_DIRS", "").startswith(f"{layout.nodes}/"):
                found.append(process)
    return found


def end(processes: Iterable[psutil.Process], grace_seconds: float) -> None:
    remaining = list(processes)
    for send, seconds in ((psutil.Process.terminate, grace_seconds), (psutil.Process.kill, 10)):
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                send(process)
        remaining = await_end(remaining, seconds)


def await_end(processes: list[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Returns those that are still alive."""
    deadline = time.monotonic() + seconds
    while (processes := [each for each in processes if _is_alive(each)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A JVM's first thread is a zombie while the others still hold its ports.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
