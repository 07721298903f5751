"""Steps a second under the orchestrator, beside the same processes started by hand."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from airflow_tony import Client, Job
from airflow_tony._backends.clusters.interface import SUPERVISOR_MODULE
from airflow_tony._host import reserve_port, without_proxies
from airflow_tony.cli.sandbox.daemons import container_processes
from airflow_tony.cli.sandbox.sandbox import Sandbox
from airflow_tony.runtime.executor.workspace.folders import thread_counts
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report
from benchmarks.turns import RUNNING_SECONDS, Training, speed_ratio

_CODE = Path(__file__).with_name("stepping")
_ROLES = {"synchronous": {"worker": 2}, "asynchronous": {"chief": 1, "worker": 2, "ps": 1}}
_WARM_STEPS = 100
_MASTER = {"com.anaconda.skein.ApplicationMaster", SUPERVISOR_MODULE, "airflow_tony.runtime.coordinator"}
_NO_CLOUD = {"GCE_METADATA_IP": "127.0.0.1:9"}


def by_hand(roles: dict[str, int], steps: Path, running: ExitStack) -> list[psutil.Process]:
    with ExitStack() as held:
        ports = {role: [held.enter_context(reserve_port("127.0.0.1")) for _ in range(n)] for role, n in roles.items()}
        cluster = {role: [f"127.0.0.1:{port.getsockname()[1]}" for port in each] for role, each in ports.items()}
    variables, processes = {**without_proxies(os.environ), **thread_counts(1), **_NO_CLOUD, "STEPS": str(steps)}, []
    for role, index in ((role, index) for role, count in roles.items() for index in range(count)):
        variables["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        command, quiet = [sys.executable, str(_CODE / "train.py")], subprocess.DEVNULL
        process = running.enter_context(
            subprocess.Popen(command, cwd=steps.parent, env=variables, stdout=quiet, stderr=quiet)
        )
        running.callback(process.kill)
        processes.append(psutil.Process(process.pid))
    return processes


def compare(client: Client, mode: str, report: Report) -> None:
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as scratch, ExitStack() as running:
        own_steps, hands_steps = Path(scratch, "ours"), Path(scratch, "by-hand")
        own_steps.touch()
        hands_steps.touch()
        fields: dict[str, Any] = {
            "roles": {role: {"instances": count, "memory": "3g"} for role, count in _ROLES[mode].items()},
            "env": {"STEPS": str(own_steps), **_NO_CLOUD},
            "heartbeat_timeout": "10m",  # the master is paused for over a minute
            "warm_start": False,  # a standby's one import would fall into the first turns
        }
        run = client.submit(Job(code=str(_CODE), command="python train.py", python=sys.executable, **fields)).run
        running.callback(client.kill, run)
        theirs = by_hand(_ROLES[mode], hands_steps, running)
        while min(own_steps.stat().st_size, hands_steps.stat().st_size) < _WARM_STEPS:
            assert not client.status(run).has_ended and psutil.STATUS_ZOMBIE not in map(psutil.Process.status, theirs)
            time.sleep(1)
        ours = container_processes(Sandbox(Path(os.environ["TONY_HOME"])).layout)
        beside = [each for each in ours if "train.py" not in each.cmdline()]
        before = sum(sum(each.cpu_times()[:2]) for each in beside)
        own = Training("airflow-tony", ours, lambda: own_steps.stat().st_size)
        other = Training("by hand", theirs, lambda: hands_steps.stat().st_size)
        ratio = speed_ratio(mode, own, other, report)
        used = sum(sum(each.cpu_times()[:2]) for each in beside) - before
        report.show(f"{mode}: master, coordinator and executors", [used / RUNNING_SECONDS], "cores")
        report.judge(f"{mode}: of the speed by hand", ratio, least=0.99)

        # On a cluster, most workers share their cores with neither the master nor the daemons that it calls.
        masters = own._replace(processes=[each for each in ours if _MASTER.intersection(each.cmdline())])
        running.callback(masters.send, psutil.Process.resume)
        masters.send(psutil.Process.suspend)
        tasks = own._replace(processes=[each for each in ours if each not in masters.processes])
        speed_ratio(f"{mode}, with the master paused", tasks, other, report)


def measure(client: Client) -> None:
    report = Report("steps")
    for mode in _ROLES:
        compare(client, mode, report)
    report.finish()


if __name__ == "__main__":
    with sandbox_client(nodes=2) as sandbox:
        measure(sandbox)
