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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from airflow_tony import Job
from airflow_tony._host import last_lines
from benchmarks.cluster import sandbox_client
from benchmarks.journal import MODEL, Journal
from benchmarks.report import Report

_STEPS_PER_CHECKPOINT = 500
_ROUNDS = 4
_SETTLING_SECONDS, _TIMED_SECONDS = 8, 6
_END_SECONDS = 120


@contextmanager
def ours(folder: Path) -> Iterator[Journal]:
    journal = Journal(folder)
    with sandbox_client(nodes=1) as client:
        run = client.submit(Job(**journal.job_fields(_STEPS_PER_CHECKPOINT, 0), restarts=_ROUNDS))
        try:
            yield journal
        finally:
            run.stop()


@contextmanager
def rays(folder: Path) -> Iterator[Journal]:
    def check() -> None:
        if driver.poll() is not None:
            raise RuntimeError(f"Ray Train has ended:\n{last_lines(folder / 'log', 40)}")

    journal = Journal(folder, check)
    command = [os.environ["RAY_PYTHON"], str(Path(__file__).parent / "fed/ray_train.py"), str(MODEL / "train.py")]
    variables = {**os.environ, **journal.variables(_STEPS_PER_CHECKPOINT, 0)}
    with (folder / "log").open("wb") as log:
        driver = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        yield journal
        journal.end_at(journal.steps()[-1].number + 500)
        driver.wait(_END_SECONDS)
    finally:
        driver.terminate()


def one_round(journal: Journal, victim: int) -> tuple[float, float]:
    """The steps a second, and the seconds from a crash to the next step."""
    time.sleep(_SETTLING_SECONDS)
    first = journal.steps()[-1]
    time.sleep(_TIMED_SECONDS + random.random())
    last = journal.steps()[-1]
    recovery = journal.seconds_to_recover(journal.process_id(victim), signal.SIGKILL)
    return (last.number - first.number) / (last.time - first.time), recovery


def main() -> None:
    if not os.environ.get("RAY_PYTHON"):
        print("Set RAY_PYTHON to compare with Ray Train.", file=sys.stderr)
        return
    report, found = Report("ray_train"), []
    for name, side in (("Ray Train", rays), ("airflow-tony", ours)):
        with tempfile.TemporaryDirectory(prefix="tony-bench-") as folder, side(Path(folder)) as journal:
            journal.first_step_not_by(None)
            speeds, recoveries = zip(*(one_round(journal, number % 2) for number in range(_ROUNDS)), strict=True)
        speed = report.show(f"steps a second: {name}", speeds)
        found.append((speed, report.show(f"a crash to the next step: {name}", recoveries, "s")))
    (their_speed, their_recovery), (speed, recovery) = found
    report.judge("steps a second, of Ray Train's", speed / their_speed, least=1)
    report.judge("a crash to the next step: times better", their_recovery / recovery, least=1)
    report.finish()


if __name__ == "__main__":
    main()
