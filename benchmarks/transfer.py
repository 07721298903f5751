"""Commit and restore of a 1 GB checkpoint, beside the `hdfs` library's plain copy of the same bytes."""

import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import hdfs
import psutil
import requests

from airflow_tony import Client, Job, Role
from airflow_tony._backends.storage.location import file_chunks, sha256_of
from airflow_tony._backends.storage.store import CHUNK_BYTES
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report

_CHUNKS, _ROUNDS = 954, 3
_DEADLINE_SECONDS = 600


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Rounds:
    def __init__(self, client: Client, gate: Path) -> None:
        self._gate, self._weights = gate, gate / "next"
        code, roles = str(Path(__file__).with_name("saving")), {"worker": Role(memory="1g")}
        job = Job(code=code, command="python train.py", python=sys.executable, roles=roles, env={"GATE": str(gate)})
        self.run = client.submit(job).run
        self._folder = client._backends.run_folder(self.run)
        session = requests.Session()
        session.trust_env = False
        self._plain = hdfs.InsecureClient(client._backends.configuration.webhdfs().url, session=session, timeout=60)
        until((gate / "started").exists)

    def new_weights(self) -> None:
        chunk = os.urandom(CHUNK_BYTES)
        with self._weights.open("wb") as file:
            file.writelines(chunk for _ in range(_CHUNKS))

    def upload(self) -> None:
        self._plain.upload("/plain", str(self._weights), chunk_size=CHUNK_BYTES)

    def download(self) -> None:
        self._plain.download("/plain", str(self._gate / "copy"), chunk_size=CHUNK_BYTES)

    def checksum(self) -> None:
        sha256_of(file_chunks(self._weights))

    def save(self) -> None:
        self._weights.rename(self._gate / "weights")
        until(lambda: not (self._gate / "weights").exists())

    def commit(self) -> None:
        manifests = self._folder.epoch_folder(self._folder.epochs()[-1]) / "checkpoints"
        before = manifests.entries()
        (self._gate / "commit").touch()
        until(lambda: any(each not in before and each.name[0] != "." for each in manifests.entries()))

    def restore(self) -> None:
        (self._gate / "started").unlink()
        (self._gate / "crash").touch()
        until((self._gate / "started").exists)

    def tidy(self) -> None:
        self._plain.delete("/plain")
        (self._gate / "copy").unlink()


def executors_peak_mb() -> float:
    folder = os.environ["TONY_HOME"]
    found = psutil.process_iter(["cmdline", "cwd"])
    ours = (each for each in found if folder in (each.info["cwd"] or ""))
    executor = next(each for each in ours if "airflow_tony.runtime.executor" in each.info["cmdline"])
    status = Path(f"/proc/{executor.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def busy_seconds() -> float:
    """Of all the machine's cores, so with the DataNode's."""
    times = psutil.cpu_times()
    return float(sum(times) - times.idle - times.iowait - times.steal)


def measure(client: Client) -> None:
    found, cpu, report = defaultdict(list), defaultdict(list), Report("transfer")
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as gate:
        rounds = Rounds(client, Path(gate))
        try:
            for _ in range(_ROUNDS):
                rounds.new_weights()
                before_the_commit = (rounds.checksum, rounds.upload, rounds.save)
                for action in (*before_the_commit, rounds.commit, rounds.download, rounds.restore):
                    os.sync()
                    began, busy = time.perf_counter(), busy_seconds()
                    action()
                    found[action.__name__].append(time.perf_counter() - began)
                    cpu[action.__name__].append(busy_seconds() - busy)
                rounds.tidy()
            peak, pauses = executors_peak_mb(), [float(each) for each in Path(gate, "pauses").read_text().split()]
        finally:
            client.kill(rounds.run)
    for ours, plain, target in (("commit", "upload", 0.95), ("restore", "download", 0.9)):
        ratio = report.show(f"a plain {plain}", found[plain], "s") / report.show(ours, found[ours], "s")
        report.judge(f"{ours}: of a plain copy's speed", ratio, least=target)
        for name in (plain, ours):
            report.show(f"  {name}: the machine's CPU time", cpu[name], "s")
    report.show("the SHA-256 alone, which both take on the way", found["checksum"], "s")
    report.show("the script's pause in training.commit", pauses, "s")
    report.judge("MB, for a file of 1,000", report.show("the executor's peak memory", [peak], "MB"), most=100)
    report.finish()


if __name__ == "__main__":
    with sandbox_client(nodes=1) as sandbox:
        measure(sandbox)
