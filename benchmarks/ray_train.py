"""A crash and the steps of two MultiWorkerMirroredStrategy workers, on YARN and under Ray Train.

RAY_PYTHON names an interpreter that has `ray[train]` and the same TensorFlow.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from airflow_tony import Client, Job
from airflow_tony._host import last_lines
from airflow_tony.cli.sandbox.daemons import container_processes
from airflow_tony.cli.sandbox.sandbox import Sandbox
from benchmarks.cluster import sandbox_client
from benchmarks.journal import MODEL, Journal
from benchmarks.report import Report
from benchmarks.turns import Training, speed_ratio

_STEPS_PER_CHECKPOINT = 500
_ROUNDS = 4
_SETTLING_SECONDS = 8
_END_SECONDS = 120


class Side(NamedTuple):
    name: str
    journal: Journal
    processes: Callable[[], list[psutil.Process]]

    def training(self) -> Training:
        return Training(self.name, self.processes(), self.journal.count)

    def recoveries(self) -> Iterator[float]:
        for number in range(_ROUNDS):
            time.sleep(_SETTLING_SECONDS + random.random())
            yield self.journal.seconds_to_recover(self.journal.process_id(number % 2), signal.SIGKILL)


@contextmanager
def ours(client: Client, folder: Path) -> Iterator[Side]:
    journal, layout = Journal(folder), Sandbox(Path(os.environ["TONY_HOME"])).layout
    run = client.submit(Job(**journal.job_fields(_STEPS_PER_CHECKPOINT, 0), restarts=_ROUNDS))
    try:
        yield Side("airflow-tony", journal, lambda: container_processes(layout))
    finally:
        run.stop()


@contextmanager
def rays(folder: Path) -> Iterator[Side]:
    def check() -> None:
        if driver.poll() is not None:
            raise RuntimeError(f"Ray Train has ended:\n{last_lines(folder / 'log', 40)}")

    journal = Journal(folder, check)
    command = [os.environ["RAY_PYTHON"], str(Path(__file__).parent / "fed/ray_train.py"), str(MODEL / "train.py")]
    variables = {**os.environ, **journal.variables(_STEPS_PER_CHECKPOINT, 0)}
    with (folder / "log").open("wb") as log:
        driver = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        process = psutil.Process(driver.pid)
        yield Side("Ray Train", journal, lambda: [process, *process.children(recursive=True)])
        journal.end_at(journal.steps()[-1].number + 500)
        driver.wait(_END_SECONDS)
    finally:
        driver.terminate()


def measure(client: Client, folder: Path) -> None:
    report = Report("ray_train")
    with rays(folder / "ray") as theirs, ours(client, folder / "ours") as own:
        for side in (theirs, own):
            side.journal.first_step_not_by(None)
        time.sleep(2 * _SETTLING_SECONDS)
        report.judge("of Ray Train's speed", speed_ratio("steps", own.training(), theirs.training(), report), least=1)
        recoveries = []
        for side, other in ((theirs, own), (own, theirs)):
            with other.journal.holding():
                recoveries.append(report.show(f"a crash to the next step: {side.name}", list(side.recoveries()), "s"))
    report.judge("a crash to the next step: times better", recoveries[0] / recoveries[1], least=1)
    report.finish()


if __name__ == "__main__":
    if os.environ.get("RAY_PYTHON"):
        with sandbox_client(nodes=1) as sandbox, tempfile.TemporaryDirectory(prefix="tony-bench-") as scratch:
            measure(sandbox, Path(scratch))
    else:
        print("Set RAY_PYTHON to compare with Ray Train.", file=sys.stderr)
