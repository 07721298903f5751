"""The time to one final model in a queue whose room moves between one worker and four: elastic, fixed, and TonY.

PEER_CLASSPATH names TonY's jar and the jars that it needs. PHASE_SECONDS is 45 by default. With ELASTIC_ONLY set, only
the pauses are measured.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from airflow_tony._host import last_lines, tony_home
from airflow_tony.cli.sandbox.sandbox import Sandbox
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report
from benchmarks.sides import tony_command
from demo.capacity import NOTICE_SECONDS, Capacity, changing_capacity

_CODE = Path(__file__).with_name("resized")
_ROOM = (2, 4, 1, 3)  # in workers, one phase after another
_PHASE_SECONDS = int(os.environ.get("PHASE_SECONDS") or 45)
_WORKER_MIB, _MASTER_MIB = 3072, 2048
_WORK_SECONDS = 1.0  # of a step, on one worker
_STEPS = 8 * _PHASE_SECONDS
_MOST_PHASES = 17


class Result(NamedTuple):
    seconds: float
    steps: list[tuple[float, int]]  # when each ended, and on how many workers
    weights: list[float] | None  # None if it was given up after so many seconds

    def pauses(self, *, is_growth: bool) -> list[float]:
        """Between two steps on different numbers of workers, without the first one's work."""
        return [
            later - earlier - _WORK_SECONDS / size
            for (earlier, size), (later, new_size) in pairwise(self.steps)
            if new_size != size and (new_size > size) == is_growth
        ]


def ours(instances: object, folder: Path, variables: dict[str, str]) -> list[str]:
    job = {"code": str(_CODE), "command": "python train.py", "python": sys.executable, "env": variables}
    roles = {"worker": {"instances": instances, "memory": f"{_WORKER_MIB}m"}}
    (folder / "job.yaml").write_text(yaml.safe_dump({**job, "roles": roles}))
    return [str(Path(sys.executable).with_name("tony")), "run", "job.yaml"]


def peer(classpath: str, folder: Path, variables: dict[str, str]) -> list[str]:
    """Its workers share a folder of checkpoints on this machine's disk."""
    settings = {"tony.worker.instances": max(_ROOM), "tony.worker.memory": f"{_WORKER_MIB}m", "tony.am.retry-count": 20}
    variables = {**variables, "TONY_CHECKPOINT_DIR": str(folder / "checkpoints")}
    return tony_command(classpath, _CODE, ["--python_binary_path", sys.executable], settings, variables)


def train(capacity: Capacity, command_for: Callable[[Path, dict[str, str]], list[str]]) -> Result:
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as name, open(Path(name, "log"), "wb") as log:
        folder = Path(name)
        variables = {"JOURNAL": name, "STEPS": str(_STEPS), "WORK_SECONDS": str(_WORK_SECONDS)}
        variables["GCE_METADATA_IP"] = "127.0.0.1:9"  # TensorFlow must not ask a cloud's metadata address
        command = command_for(folder, variables)
        capacity.limit(_MASTER_MIB + _ROOM[0] * _WORKER_MIB)
        began = time.time()
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as client:
            if not _ends_while_the_room_moves(capacity, client, began):
                client.terminate()
                return Result(time.time() - began, [], None)
        if client.returncode:
            raise RuntimeError(f"The training has failed:\n{last_lines(folder / 'log', 40)}")
        steps = [(float(at), int(size)) for at, size in map(str.split, (folder / "steps").read_text().splitlines())]
        return Result(steps[-1][0] - began, steps, json.loads((folder / "weights").read_text()))


def _ends_while_the_room_moves(capacity: Capacity, client: "subprocess.Popen[bytes]", began: float) -> bool:
    """The notice comes before a phase's end, so that a job which ignores it has the room for the whole phase."""
    for phase, (room, next_room) in zip(range(1, _MOST_PHASES + 1), pairwise(cycle(_ROOM)), strict=False):
        try:
            client.wait(max(0, began + phase * _PHASE_SECONDS - NOTICE_SECONDS * (next_room < room) - time.time()))
            return True
        except subprocess.TimeoutExpired:
            capacity.limit(_MASTER_MIB + next_room * _WORKER_MIB)
    return False


def main() -> None:
    report, classpath = Report("elastic"), os.environ.get("PEER_CLASSPATH")
    with sandbox_client(nodes=1), changing_capacity(Sandbox(tony_home())) as capacity:
        elastic = train(capacity, partial(ours, {"min": min(_ROOM), "max": max(_ROOM)}))
        report.show("to the final model: elastic", [elastic.seconds], "s")
        for what, is_growth in (("growing", True), ("shrinking", False)):
            pause = report.show(f"the pause of {what}", elastic.pauses(is_growth=is_growth), "s")
            report.judge(f"seconds of {what}", pause, most=3)
        report.judge("steps that it took twice", len(elastic.steps) - _STEPS, most=0)
        others = {"a fixed gang": partial(ours, max(_ROOM))} | ({"TonY": partial(peer, classpath)} if classpath else {})
        for name, command_for in () if os.environ.get("ELASTIC_ONLY") else others.items():
            other = train(capacity, command_for)
            what = f"to the final model: {name}" if other.weights else f"{name} was given up after"
            seconds = report.show(what, [other.seconds], "s")
            report.judge(f"times faster than {name}", seconds / elastic.seconds, least=2)
            if other.weights and elastic.weights:
                difference = float(np.abs(np.subtract(other.weights, elastic.weights)).max())
                report.judge(f"the largest difference in a weight from {name}", difference, most=1e-4)
    report.finish()


if __name__ == "__main__":
    main()
