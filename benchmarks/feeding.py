"""How fast Spark's rows reach tf.data: two million of 40 floats. TensorFlowOnSpark is measured if it is installed."""

import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from airflow_tony import Client, Job
from airflow_tony.spark import feed
from airflow_tony.spark._frames import Frame
from benchmarks.report import Report

_ROWS, _PEERS_ROWS = 2_000_000, 50_000
_ROUNDS = int(os.environ.get("ROUNDS") or 5)
_SCRIPTS = Path(__file__).parent / "fed"


def speed(read: Callable[[], int]) -> float:
    began = time.perf_counter()
    return read() / (time.perf_counter() - began)


def discarded(frame: DataFrame) -> int:
    def nothing(batches: Iterator[Any]) -> Iterator[Any]:
        for _ in batches:
            pass
        yield from ()

    frame.mapInArrow(nothing, "id long").collect()
    return _ROWS


@contextmanager
def fed_job(frame: DataFrame, home: str, workers: int, shuffle: bool) -> Iterator[Callable[[], float]]:
    """Gives a function that has the job read one pass, and returns the chief's CPU time for that."""
    client, gate, numbers = Client("local", home), Path(tempfile.mkdtemp(dir=home)), count()
    fields: dict[str, Any] = {"inputs": {"train": {"mode": "feed"}}, "roles": {"worker": {"instances": workers}}}
    variables = {"GATE": str(gate), "SHUFFLE": str(shuffle)}
    run = client.submit(Job(code=str(_SCRIPTS), command="python drain.py", env=variables, warm_start=False, **fields))

    def one_pass() -> float:
        (gate / f"go-{(number := next(numbers))}").touch()
        files = [gate / f"done-{number}-{rank}" for rank in range(workers)]
        while not (all(map(Path.exists, files)) or feeding.done()):
            time.sleep(0.01)
        rows, seconds = zip(*(map(float, file.read_text().split()) for file in files), strict=True)
        assert sum(rows) == _ROWS
        return float(seconds[0])

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed, frame, run.run, client=client)
        try:
            one_pass()
            yield one_pass
        finally:
            (gate / "end").touch()
        feeding.result()


def measure(frame: DataFrame, home: str, report: Report, workers: int, shuffle: bool) -> float:
    """Returns the feed's rows a second."""
    what = f"{workers} worker{'s' * (workers > 1)}, {'shuffled' if shuffle else 'not shuffled'}"
    as_sent, chiefs = Frame("train", frame, None).rows(frame.columns, 0 if shuffle else None), list[float]()
    with fed_job(frame, home, workers, shuffle) as one_pass:

        def fed() -> int:
            chiefs.append(one_pass() / _ROWS * 1e6)
            return _ROWS

        readers: dict[str, Callable[[], int]] = {
            "spark.feed": fed,
            "mapInArrow, doing nothing": partial(discarded, frame),
            "the same after the feed's Spark plan": partial(discarded, as_sent),
        }
        rounds = [[speed(read) for read in readers.values()] for _ in range(_ROUNDS)]
    ours, plain, planned = (
        report.show(f"{what}: {name}", found, "rows/s") for name, *found in zip(readers, *rounds, strict=True)
    )
    report.show(f"{what}: the chief's CPU", chiefs, "s for a million rows")
    report.show(f"  {what}: of the feed's Spark plan", [ours / planned])
    report.judge(f"{what}: of mapInArrow", ours / plain, least=0.8)
    return ours


def peers_speeds(spark: SparkSession, frame: DataFrame) -> list[float]:
    import_module("tensorflowonspark.util").get_ip_address = lambda: "127.0.0.1"  # type: ignore[attr-defined]
    clusters = import_module("tensorflowonspark.TFCluster")

    def drain(_: object, context: Any) -> None:
        rows = context.get_data_feed(False)
        while not rows.should_stop():
            rows.next_batch(1024)

    arguments, mode = Namespace(num_gpus=0), clusters.InputMode.SPARK
    cluster = clusters.run(spark.sparkContext, drain, arguments, 1, 0, False, mode, master_node="chief")
    fewer = frame.limit(_PEERS_ROWS).repartition(2).cache()
    fewer.count()
    speeds = [speed(lambda: cluster.train(fewer.rdd, 1) or _PEERS_ROWS) for _ in range(3)]
    cluster.shutdown()
    return speeds


def main() -> None:
    has_peer = bool(find_spec("tensorflowonspark"))
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_SCRIPTS)]))
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.memory": "3g"}
    settings |= {"spark.python.daemon.module": "loopback_daemon"} if has_peer else {}
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as home:
        os.chdir(home)  # TensorFlowOnSpark writes there
        os.environ["TONY_HOME"] = home
        spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        frame = spark.range(0, _ROWS, 1, 8).selectExpr(*(f"cast(rand({n}) as float) c{n}" for n in range(40))).cache()
        frame.count()
        report = Report("feeding")
        ours, *_ = (measure(frame, home, report, *each) for each in ((1, True), (4, True), (1, False)))
        if has_peer:
            theirs = report.show("TensorFlowOnSpark's InputMode.SPARK", peers_speeds(spark, frame), "rows/s")
            report.judge("times as fast as TensorFlowOnSpark", ours / theirs, least=25)
        spark.stop()
    report.finish()


if __name__ == "__main__":
    main()
