"""How fast files reach tf.data: two million rows of 40 floats, shuffled, in batches of 1,024."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import deltalake
import fastavro
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from msgspec.structs import replace
from pyarrow import orc

from airflow_tony import training
from airflow_tony._backends.settings import Settings
from airflow_tony._backends.storage.location import Location, file_chunks
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.planning import select_input
from airflow_tony._core.inputs.listing import ReadableInput
from airflow_tony._core.job.model import Input
from airflow_tony.training._data.tensors import batches_of
from benchmarks.cluster import sandbox_client
from benchmarks.report import Report

_FILES, _FILE_ROWS = 8, int(os.environ.get("FILE_ROWS", 250_000))
_ROWS = _FILES * _FILE_ROWS
COLUMNS = [f"column_{number}" for number in range(40)]
_BATCH_SIZE, _CHUNK_STEPS = 1024, 64
_ROUNDS = int(os.environ.get("ROUNDS", 7))

_PARQUET, _ORC = "training.dataset, local Parquet", "training.dataset, local ORC"
_TABLE = "training.dataset, the same Parquet as a Delta table"
_HDFS_PARQUET, _HDFS_ORC = "training.dataset, Parquet on HDFS", "training.dataset, ORC on HDFS"
_PYARROW, _WEBHDFS = "pyarrow alone, local Parquet", "WebHDFS's bytes alone, four at a time"
_CHECKED, _BATCHING = "pyarrow alone, verifying checksums as we do", "tf.data alone, cutting batches from memory"
_RECORDS = "TFRecord parsed by TensorFlow, local"


def write(folder: Path, target: Location) -> None:
    """Both formats with Snappy. The slow ones have fewer rows."""
    random = np.random.default_rng(0)
    for name in ("parquet", "orc"):
        (folder / name).mkdir()
    for number in range(_FILES):
        table = pa.table({name: random.random(_FILE_ROWS, "float32") for name in COLUMNS})
        names = f"parquet/part-{number}.parquet", f"orc/part-{number}.orc"
        pq.write_table(table, folder / names[0], use_dictionary=False, write_page_checksum=True)
        orc.write_table(table, folder / names[1], compression="snappy")
        for name in names:
            (target / name).create(file_chunks(folder / name))
    rows = table.slice(0, 1000).to_pylist()
    with tf.io.TFRecordWriter(str(folder / "records")) as writer:
        for row in rows:
            features = {name: {"float_list": {"value": [value]}} for name, value in row.items()}
            record = tf.train.Example(features={"feature": features}).SerializeToString()
            for _ in range(_FILE_ROWS // 1000):
                writer.write(record)
    with (folder / "avro").open("wb") as file:
        schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": "float"} for name in COLUMNS]}
        fastavro.writer(file, schema, rows * (_FILE_ROWS // 4000))


def as_table(files: Path, backends: Backends) -> Any:
    """Planned as at a submit, and given to the script as its executor would."""
    (folder := files.with_name("delta")).mkdir()
    for file in files.iterdir():
        os.link(file, folder / file.name)
    deltalake.convert_to_deltalake(folder)
    plan = select_input("train", Input(table=str(folder)), backends, print)
    readable = replace(ReadableInput.of(plan.files, backends.file_systems), table=plan.table)
    with mock.patch("airflow_tony.training._data.files._list_here", return_value=msgspec.to_builtins(readable)):
        return training.dataset(folder, batch_size=_BATCH_SIZE)


def drained(dataset: Any) -> Callable[[], int]:
    """Within a graph, as a training step takes its batches."""

    def add(rows: Any, features: Any) -> Any:
        return rows + tf.size((features[0] if isinstance(features, tuple) else features)[COLUMNS[0]])

    options = tf.data.Options()
    options.autotune.enabled = False  # its thread can sleep on after the last batch, for as long again as the pass took
    dataset = dataset.with_options(options)
    count = tf.function(lambda: dataset.reduce(0, add), autograph=False)
    return lambda: int(count())


def downloaded(folder: Location) -> int:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda entry: sum(map(len, (folder / entry.name).chunks())), folder.entries()))
    return _ROWS


def decoded(folder: Location) -> int:
    def rows(name: str) -> int:
        content = pa.BufferReader((folder / name).read())
        return int(pq.read_table(content, use_threads=False, page_checksum_verification=True).num_rows)

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(rows, [entry.name for entry in folder.entries()]))


def readers(folder: Path, on_hdfs: Location, backends: Backends) -> dict[str, Callable[[], int]]:
    def ours(source: object, *, shuffle: bool = True) -> Callable[[], int]:
        return drained(training.dataset(str(source), batch_size=_BATCH_SIZE, shuffle=shuffle))

    features = dict.fromkeys(COLUMNS, tf.io.FixedLenFeature([], tf.float32))
    records = tf.data.TFRecordDataset(str(folder / "records")).batch(_BATCH_SIZE)
    columns = {name: tf.random.uniform([_CHUNK_STEPS, _BATCH_SIZE]) for name in COLUMNS}
    chunk = tf.data.Dataset.from_tensors(tf.data.Dataset.from_tensor_slices(columns))
    return {
        _PARQUET: ours(folder / "parquet"),
        _TABLE: drained(as_table(folder / "parquet", backends)),
        _ORC: ours(folder / "orc"),
        _HDFS_PARQUET: ours(on_hdfs / "parquet"),
        _HDFS_ORC: ours(on_hdfs / "orc"),
        "training.dataset, local Parquet, not shuffled": ours(folder / "parquet", shuffle=False),
        "training.dataset, Parquet on HDFS, not shuffled": ours(on_hdfs / "parquet", shuffle=False),
        "training.dataset, local Avro": ours(folder / "avro"),
        # Not right after pyarrow's other turn, whose freed memory it would get for nothing.
        _CHECKED: lambda: int(pq.read_table(folder / "parquet", page_checksum_verification=True).num_rows),
        _RECORDS: drained(records.map(lambda each: tf.io.parse_example(each, features), tf.data.AUTOTUNE).prefetch(2)),
        _WEBHDFS: lambda: downloaded(on_hdfs / "parquet"),
        "WebHDFS's bytes decoded by pyarrow alone": lambda: decoded(on_hdfs / "parquet"),
        _PYARROW: lambda: int(pq.read_table(folder / "parquet").num_rows),
        _BATCHING: drained(batches_of(chunk.repeat(-(-_ROWS // (_CHUNK_STEPS * _BATCH_SIZE))))),
    }


def measure(report: Report, readers: dict[str, Callable[[], int]], with_cpu: Iterable[str] = ()) -> dict[str, float]:
    """They take turns, and the first round does not count."""
    speeds: dict[str, list[float]] = {name: [] for name in readers}
    costs: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(_ROUNDS + 1):
        for name, read in readers.items():
            began, spent = time.perf_counter(), time.process_time()
            millions = read() / 1e6
            speeds[name].append(millions / (time.perf_counter() - began))
            costs[name].append((time.process_time() - spent) / millions)
    for name in with_cpu:
        report.show(f"CPU of {name}", costs[name][1:], "s for a million rows")
    return {name: report.show(name, each[1:], "million rows/s") for name, each in speeds.items()}


def beside_ray(report: Report, python: str, files: Path, ours: float) -> None:
    """After the others, which its daemons would slow down. Its batches stay NumPy's, so it is spared tf.data."""
    script = Path(__file__).parent / "fed/ray_data.py"
    command = [python, str(script), str(files), str(_BATCH_SIZE), str(min(_ROUNDS, 3))]
    speeds = json.loads(subprocess.check_output(command).splitlines()[-1])
    for key, name in {"whole": "shuffled as a whole", "buffer": "shuffled 65,536 rows at a time"}.items():
        theirs = report.show(f"Ray Data, {name}", [each / 1e6 for each in speeds[key]], "million rows/s")
        report.show(f"  local Parquet, times as fast as Ray Data's {key}", [ours / theirs])


def main() -> None:
    report = Report("streaming")
    with tempfile.TemporaryDirectory() as scratch:
        with sandbox_client(nodes=1):
            folder, backends = Path(scratch), Backends(Settings())
            write(folder, on_hdfs := backends.file_systems.locate("hdfs:///benchmark/rows"))
            with_cpu = _PARQUET, _TABLE, _ORC, _PYARROW, _CHECKED, _BATCHING
            speed = measure(report, readers(folder, on_hdfs, backends), with_cpu)
        if python := os.environ.get("RAY_PYTHON"):
            beside_ray(report, python, folder / "parquet", speed[_PARQUET])
    report.judge("a table, of the same files by path", speed[_TABLE] / speed[_PARQUET], least=0.9)
    report.judge("local ORC, of Parquet", speed[_ORC] / speed[_PARQUET], least=0.8)
    report.judge("ORC on HDFS, of Parquet", speed[_HDFS_ORC] / speed[_HDFS_PARQUET], least=0.8)
    report.judge("Parquet on HDFS, of WebHDFS", speed[_HDFS_PARQUET] / speed[_WEBHDFS], least=0.8)
    report.judge("local Parquet, of pyarrow", speed[_PARQUET] / speed[_PYARROW], least=0.5)
    report.judge("Parquet on HDFS, times as fast as TFRecord", speed[_HDFS_PARQUET] / speed[_RECORDS], least=5)
    report.finish()


if __name__ == "__main__":
    main()
