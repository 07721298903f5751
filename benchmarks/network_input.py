"""Reading from HDFS where the network is the limit, as in a cluster: the DataNode sends through a link of 1 Gbit/s."""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import keras
import numpy as np

from airflow_tony import training
from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony._backends.settings import Settings
from airflow_tony._core.client.backends import Backends
from airflow_tony.training._data.shuffle import Shuffler
from benchmarks import streaming
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report
from tests.support.hosts import hosts

_RATE = os.environ.get("RATE", "1gbit")
_FITS = 3
_WEBHDFS = "WebHDFS's bytes alone"


def limit_the_datanode() -> None:
    """Only what it sends by HTTP, since it fetches the same bytes from itself over loopback first."""
    address = HadoopConfiguration(Path(os.environ["HADOOP_CONF_DIR"])).get("dfs.datanode.http.address")
    commands = [
        "qdisc add dev lo root handle 1: htb",
        f"class add dev lo parent 1: classid 1:1 htb rate {_RATE} burst 1m cburst 1m quantum 65536",
        f"filter add dev lo parent 1: protocol ip u32 match ip sport {address.rpartition(':')[2]} 0xffff flowid 1:1",
    ]
    subprocess.run(["tc", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextmanager
def without_reading_ahead() -> Iterator[None]:
    with mock.patch.object(Shuffler, "expect"):
        yield


def second_epochs_seconds(source: object, setting: AbstractContextManager[None]) -> float:
    """The first epoch has the tracing and waits for its rows, and the last reads no pass ahead."""
    *features, label = streaming.COLUMNS
    model = keras.Sequential([keras.Input((len(features),)), keras.layers.Dense(128, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    with setting:
        training.fit(model, training.dataset(str(source), label, 1024), epochs=3, callbacks=[clock], verbose=0)
    return ends[1] - ends[0]


def measure_epochs(report: Report, local: Path, on_hdfs: object) -> None:
    seconds = defaultdict(list)
    for _ in range(_FITS):
        seconds["from the local disk"].append(second_epochs_seconds(local, nullcontext()))
        seconds["from HDFS"].append(second_epochs_seconds(on_hdfs, nullcontext()))
        seconds["from HDFS, with nothing read ahead"].append(second_epochs_seconds(on_hdfs, without_reading_ahead()))
    for name, each in seconds.items():
        report.show(f"an epoch of fit {name}", each, "s")
        report.show(f"  {name}, times the local one", list(np.divide(each, seconds["from the local disk"])))


def main() -> None:
    report = Report("network_input")
    with tempfile.TemporaryDirectory() as scratch, sandbox_client(nodes=1, network=hosts(0)):
        local, on_hdfs = Path(scratch), Backends(Settings()).file_systems.locate("hdfs:///benchmark/rows")
        streaming.write(local, on_hdfs)
        limit_the_datanode()
        files = on_hdfs / "parquet"
        readers = {
            _WEBHDFS: lambda: streaming.downloaded(files),
            "shuffled": streaming.drained(training.dataset(str(files), batch_size=1024)),
            "not shuffled": streaming.drained(training.dataset(str(files), batch_size=1024, shuffle=False)),
        }
        speed = streaming.measure(report, readers)
        measure_epochs(report, local / "parquet", files)
    for name in list(readers)[1:]:
        report.judge(f"Parquet at {_RATE}, {name}, of WebHDFS", speed[name] / speed[_WEBHDFS], least=0.8)
    report.finish()


if __name__ == "__main__":
    main()
