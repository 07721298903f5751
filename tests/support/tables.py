"""Input files for the tests of `training`, and what a dataset gives back."""

import json
import os
import sys
import textwrap
import threading
from contextlib import contextmanager
from unittest import mock

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyarrow import orc

from tests.support.rig import CHECKOUT, eventually, write_files


def rows(first, count):
    """A label that depends on the features, and an id that tells each row."""
    ids = np.arange(first, first + count)
    a, b = np.sin(ids).astype("float32"), np.cos(ids * 1.7).astype("float32")
    return pa.table({"id": ids, "a": a, "b": b, "y": (a + b > 0).astype("int64")})


def write(path, table, format="parquet", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if format == "parquet":
        pq.write_table(table, path, **options)
    elif format == "orc":
        orc.write_table(table, path, **options)
    elif format == "avro":
        fields = [{"name": each.name, "type": ["null", _avro_type(each.type)]} for each in table.schema]
        write_avro(path, fields, table.to_pylist(), **options)
    elif format.startswith("csv"):
        with pa.output_stream(path, compression="gzip" if format.endswith(".gz") else None) as stream:
            pa.csv.write_csv(table, stream)
    else:
        import tensorflow as tf

        with tf.io.TFRecordWriter(str(path), "GZIP" if format.endswith(".gz") else "") as writer:
            for row in table.to_pylist():
                writer.write(example(row))
    return path


def write_avro(path, fields, records, **options):
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, records, **options)
    return path


def _avro_type(type_):
    if pa.types.is_list(type_):
        return {"type": "array", "items": ["null", _avro_type(type_.value_type)]}
    return {"int32": "int", "int64": "long", "binary": "bytes", "bool": "boolean"}.get(str(type_), str(type_))


def example(row):
    import tensorflow as tf

    lists = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    values = {name: each if isinstance(each, list) else [each] for name, each in row.items() if each is not None}
    features = {name: tf.train.Feature(**{lists[type(each[0])]: {"value": each}}) for name, each in values.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def write_uneven(folder, sizes, format="parquet", **options):
    for number, size in enumerate(sizes):
        write(folder / f"part-{number}.{format}", rows(sum(sizes[:number]), size), format, **options)
    return str(folder)


def read_parquet(folder):
    parts = [folder / entry.name for entry in folder.entries() if entry.name[0] not in "._"]
    return pa.concat_tables(pq.read_table(pa.BufferReader(part.read())) for part in parts)


@contextmanager
def as_worker(index, workers):
    config = {"cluster": {"worker": ["unused"] * workers}, "task": {"type": "worker", "index": index}}
    # Not the process's own: TensorFlow's threads read that, and crash if it changes under them.
    with mock.patch("os.environ", {**os.environ, "TF_CONFIG": json.dumps(config)}):
        yield


def real_ids(dataset):
    """Those of each batch, without its padding."""
    return [features["id"][weights > 0].numpy().tolist() for features, _, weights in dataset]


def columns_of(dataset):
    """Each feature's real rows."""
    found = {}
    for features, _, weights in dataset:
        for name, values in features.items():
            found.setdefault(name, []).extend(values.numpy()[weights.numpy() > 0].tolist())
    return found


def job_with_tensorflow(rig, script, **fields):
    """`script` finds `training` and `networks` imported."""
    write_files(rig.folder / "code", {"networks.py": (CHECKOUT / "tests/support/networks.py").read_text()})
    roles = fields.pop("roles", {"worker": {"instances": fields.pop("workers", 1)}})
    roles = {name: {"memory": "3g", **role} for name, role in roles.items()}
    preamble = "import networks\nfrom airflow_tony import training\n"
    fields.setdefault("warm_start", "restarts" in fields)  # a standby would import TensorFlow for nothing
    return rig.job(preamble + textwrap.dedent(script), python=sys.executable, roles=roles, **fields)


@contextmanager
def threads_ending():
    """Afterwards, waits for the threads that were started meanwhile."""
    before = set(threading.enumerate())
    yield
    eventually(
        lambda: all(each in before or (each.daemon and each.name != "shuffle") for each in threading.enumerate()), 60
    )


def read_batches(source, order, number=0, share=0, shares=1, step=0):
    """The real values of the first column, in each batch of a pass."""
    from airflow_tony.training._data.share import Pass

    values, *_, is_real = source.reader(Pass(order, number, share, shares), step).take(order.steps)
    return [each[real].tolist() for each, real in zip(values, is_real, strict=True)]


def check_any_workers_get_the_same_batches(source, ids):
    """And from any step on, as after a restart. The first column must be `ids`."""
    order = source.order()
    whole = read_batches(source, order)
    assert sorted(each for batch in whole for each in batch) == sorted(ids)
    assert {len(batch) for batch in whole[:-1]} == {source.options.batch_size}
    for shares, step in ((2, 0), (3, 5), (1, len(whole) // 2), (7, len(whole) - 1)):
        parts = [read_batches(source, order, 0, share, shares, step) for share in range(shares)]
        assert [[each for part in step for each in part] for step in zip(*parts, strict=True)] == whole[step:]


def read_arrow(source):
    """All rows in the files' order and with their own types, as scoring gets its keys. A name, a path, or Files."""
    from airflow_tony.training._data.catalog import Catalog
    from airflow_tony.training._data.read_options import ReadOptions

    catalog = Catalog(source if isinstance(source, list) else str(source), ReadOptions())
    kinds = {name: catalog.kind(name, may_lack=True) for name in catalog.names}
    blocks = [pa.table(block) for piece in catalog.pieces for block in catalog.read(piece, kinds)]
    return pa.concat_tables(blocks, promote_options="permissive") if blocks else pa.table({})


def read_columns(path, **options):
    """Each column's values in the files' order, as `training.dataset` takes its arguments. Quick, with no tf.data."""
    from airflow_tony.training._data.schema import fills_of
    from airflow_tony.training._data.source import Options, Source

    fill = fills_of(options.pop("fill", None))
    source = Source(Options(str(path), batch_size=100_000, shuffle=False, whole=True, fill=fill, **options))
    *columns, _ = source.chunk(*source.begin())
    return {name: values[0].tolist() for name, values in zip(source.schema.kinds, columns, strict=True)}
