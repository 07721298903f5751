"""What the orchestrator costs two MultiWorkerMirroredStrategy workers, beside TonY or else plain skein.

PEER_CLASSPATH names TonY's jar and the jars that it needs. ROUNDS is 3 by default.
"""

import os
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from airflow_tony._core.packaging.environment import environment_bundle
from benchmarks.chart import draw
from benchmarks.cluster import sandbox_client
from benchmarks.environment import change, read_through, tensorflow_venv
from benchmarks.report import RESULTS, Report
from benchmarks.sides import Ours, PlainSkein, Side, TonY
from benchmarks.trial import trial

_START = "submit to first step"
_SCRIPT = "of which the script's own start"
_NEW = "the same, with a new environment"
_CRASH = "a crash to the next step"
_FROZEN = "a frozen executor to the next step"
_END = "last task's end to the client's return"
_MEMORY, _CPU = "an executor's memory", "an idle executor's CPU"
_UNITS = {_MEMORY: "MB", _CPU: "% of a core"}
_TIMES_BETTER_THAN_TONY = {_START: 4, _NEW: 4, _CRASH: 25, _FROZEN: 10, _END: 2, _MEMORY: 3}


def one_round(side: Side) -> Iterator[tuple[str, float]]:
    with trial(side, is_environment_new=True) as job:
        yield _NEW, job.start_seconds()
        yield _END, job.end()
    with trial(side, is_environment_new=False) as job:
        yield _START, job.start_seconds()
        yield _SCRIPT, job.scripts_own_seconds()
        if side.executor:
            yield from zip((_MEMORY, _CPU), job.idle_use(), strict=True)
        time.sleep(random.uniform(3, 6))
        yield _CRASH, job.crash()
        if side.executor:
            time.sleep(random.uniform(3, 6))
            yield _FROZEN, job.freeze_executor()
        yield _END, job.end()


def seconds_to_name(venv: Path) -> float:
    began = time.perf_counter()
    environment_bundle(venv, print)
    return time.perf_counter() - began


def main() -> None:
    venv, classpath, report = tensorflow_venv(), os.environ.get("PEER_CLASSPATH"), Report("orchestration")
    with sandbox_client(nodes=2), tempfile.TemporaryDirectory(prefix="tony-bench-") as scratch:
        ours = Ours(venv, Path(scratch))
        peer = TonY(venv, Path(scratch), classpath) if classpath else PlainSkein(venv, Path(scratch))
        found: dict[str, dict[str, list[float]]] = {side.name: defaultdict(list) for side in (ours, peer)}
        for number in range(int(os.environ.get("ROUNDS") or 3)):
            change(venv)
            for side in (ours, peer):
                read_through(venv)
                for what, value in one_round(side):
                    print(f"Round {number + 1}, {side.name}, {what}: {value:.2f}", flush=True)
                    found[side.name][what].append(value)
        unchanged = [seconds_to_name(venv) for _ in range(5)]

    bars = {}
    for what in (*_TIMES_BETTER_THAN_TONY, _CPU):
        unit, measured = _UNITS.get(what, "s"), {name: each[what] for name, each in found.items() if each[what]}
        own, *others = (report.show(f"{what}: {name}", values, unit) for name, values in measured.items())
        if what == _CPU:
            report.judge("percent of a core", own, most=1)
        elif others and classpath:
            report.judge(f"{what}: times better", others[0] / own, least=_TIMES_BETTER_THAN_TONY[what])
        elif others:  # the targets are against TonY
            print(f"  {others[0] / own:.2f} times better")
        if others and unit == "s":
            bars[what] = own, others[0]
    for name, each in found.items():
        report.show(f"{_START}, {_SCRIPT}: {name}", each[_SCRIPT], "s")
    report.judge("seconds to find it so", report.show("the environment is unchanged", unchanged, "s"), most=1)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "performance.svg").write_text(draw(bars, (ours.name, peer.name)))
    report.finish()


if __name__ == "__main__":
    main()
