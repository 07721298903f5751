"""Real Spark, on this machine, with jobs on both clusters. Rows are counted by their ids."""

import datetime
import decimal
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from airflow_tony import InputError, TonyError
from airflow_tony._core.inputs.commits import CommitTracker
from airflow_tony._core.run_store.endpoints import endpoints_folder, latest_endpoint
from tests.support.rig import CHECKOUT, eventually
from tests.support.spark import SETTINGS
from tests.support.tables import job_with_tensorflow

pytestmark = pytest.mark.slow

ROWS = 6000
FED = {"train": {"mode": "feed"}}
COUNTS = f"""
import keras
with training.strategy().scope():
    model = networks.counter(keras, {ROWS})
data = training.dataset("train", "label", 101, columns=["id"], shuffle_window=500)

def at_step(number, action):
    def act(batch, logs):
        if batch == number:
            action()
    return keras.callbacks.LambdaCallback(on_train_batch_end=act)
"""


@pytest.fixture
def tony():
    from airflow_tony import spark

    return spark


@contextmanager
def background(rig):
    """A feed ends only with its run, also when the test has failed."""
    with ThreadPoolExecutor() as pool:
        try:
            yield pool
        finally:
            rig.client.kill(rig.run)


def labelled(spark, rows=ROWS, partitions=4):
    return spark.range(0, rows, 1, partitions).selectExpr("id", "1.0 as label")


CRASHES_ONCE = """
# Unshuffled, so that the task which fails is one that sends.
data = training.dataset("train", "label", 101, columns=["id"], shuffle=False, shuffle_window=500)
crash = at_step(25, lambda: (ATTEMPT, TASK) == (0, "worker:1") and (wait_for("crash"), os._exit(1)))
test = training.dataset("test", "label", 4)
training.fit(model, data, epochs=2, validation_data=test, callbacks=[crash], checkpoint_every=22)
tell(TASK, networks.counts(model))
"""
# Its loss needs the whole batch, so the workers cannot divide one between them.
MEASURES_THE_MIX = """
import tensorflow as tf
class Shares(keras.Model):
    def train_step(self, data):
        share = tf.reduce_mean(data[1])
        return {"distance": tf.abs(share - 0.25), "rows": tf.reduce_sum(tf.ones_like(data[1]))}
with training.strategy().scope():
    shares = Shares()
    shares.compile("sgd")
seen = []
note = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append([logs["distance"], logs["rows"]]))
wait_for("mix")
training.fit(shares, training.dataset("sorted", "label", 500, shuffle_window=500), callbacks=[note])
tell("mix-" + TASK, seen)
"""


def test_two_workers_get_each_row_once_through_retries_and_a_crash_get_sorted_rows_mixed_and_serve(spark, tony, yarn):
    def fails_halfway_at_first(batches):
        from pyspark import TaskContext

        for number, batch in enumerate(batches):
            assert (number, TaskContext.get().attemptNumber()) != (2, 0), "on purpose"
            yield batch

    uneven = labelled(spark).repartition(5, by_size())
    frames = {
        "train": uneven.mapInArrow(fails_halfway_at_first, uneven.schema),
        "test": labelled(spark, 7),
        "sorted": spark.range(0, ROWS, 1, 4).selectExpr("0 as same", f"float(id < {ROWS / 4}) as label"),
    }
    script = COUNTS + CRASHES_ONCE + MEASURES_THE_MIX + "training.serve(model)"
    fields = {"inputs": {name: {"mode": "feed"} for name in frames}, "restarts": 1, "warm_start": False}
    yarn.submit(job_with_tensorflow(yarn, script, workers=2, group="supergroup", **fields))
    with background(yarn) as pool:  # the second does what a speculated task does
        feeds = [pool.submit(tony.feed, frames, yarn.run, client=yarn.client) for _ in range(2)]
        yarn.until(lambda status: status.checkpoint_step == 22)
        assert endpoints_folder(yarn.record).stat().mode == 0o700
        token = latest_endpoint(yarn.record).token
        yarn.open("crash")
        yarn.until(lambda status: status.step == 120 and status.metrics.get("val_loss"))
        assert yarn.told("worker:0") == yarn.told("worker:1") == {"2": ROWS}

        yarn.open("mix")
        yarn.until(lambda status: status.step == 120 + 12)
        distances, rows = zip(*yarn.told("mix-worker:0"), strict=True)
        assert max(distances) < 0.08 and rows == (500,) * 12
        assert eventually(lambda: any("cannot be divided" in line for line in yarn.log("worker:0")))

        scored = tony.predict(labelled(spark), run=yarn.run, client=yarn.client).toPandas()
        assert scored["id"].tolist() == list(range(ROWS)) and scored["prediction"].unique().tolist() == [2]
        yarn.client.finish(yarn.run)
        statuses = [each.result() for each in feeds]
    assert [(each.restarts, each.resumed_from_step, each.step) for each in statuses] == [(1, 22, 120 + 12)] * 2
    assert token not in "".join(yarn.log())


COUNTS_WHAT_IT_RECEIVES = """
from airflow_tony.training._live.fed_rows import FedRows
received, put = [], FedRows._put
FedRows._put = lambda self, table, addresses: (received.append(len(table)), put(self, table, addresses))
"""
CRASHES_IN_A_SHUFFLED_PASS = """
crash = at_step(25, lambda: (ATTEMPT, TASK) == (0, "worker:2") and (wait_for("crash"), os._exit(1)))
again = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epoch or received.clear())
training.fit(model, data, epochs=2, callbacks=[crash, again], checkpoint_every=22)
tell(TASK, [networks.counts(model), sum(received)])
"""


def test_spark_sends_each_worker_its_own_rows_and_a_crash_loses_none_that_a_worker_held(spark, tony, local):
    script = COUNTS_WHAT_IT_RECEIVES + COUNTS + CRASHES_IN_A_SHUFFLED_PASS
    local.submit(job_with_tensorflow(local, script, workers=3, inputs=FED, restarts=1))
    with background(local) as pool:
        feeding = pool.submit(tony.feed, labelled(spark), local.run, client=local.client)
        local.until(lambda status: status.checkpoint_step == 22)
        local.open("crash")
        assert feeding.result().resumed_from_step == 22
    counts, received = zip(*(local.told(f"worker:{number}") for number in range(3)), strict=True)
    assert counts == ({"2": ROWS},) * 3
    assert sum(received) == ROWS and max(received) < 0.35 * ROWS


def test_threads_that_feed_at_once_each_find_whether_their_own_rows_need_sorting(spark):
    from airflow_tony.spark._frames import _may_come_in_any_order

    frames = [spark.range(9).repartition(2), spark.range(9)] * 20
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(_may_come_in_any_order, frames)) == [True, False] * 20


def by_size():
    """Most rows go to one partition, and some partitions get none."""
    from pyspark.sql import functions as F

    return F.expr("case when id % 10 < 8 then 0 when id = 9 then 1 else 2 end")


FEEDS = f"""
import sys
from pyspark.sql import SparkSession
from airflow_tony import spark as tony
spark = SparkSession.builder.master("local[1]").config(map={SETTINGS}).getOrCreate()
tony.feed(spark.range(0, {ROWS}, 1, 4).selectExpr("id", "1.0 as label"), sys.argv[1])
"""


@pytest.mark.full
def test_parameter_servers_outlive_a_killed_spark_and_then_serve_predictions(spark, tony, local):
    script = """
training.fit(model, data, callbacks=[at_step(10, lambda: (tell("midway"), wait_for("go")))])
tell("counts", networks.counts(model))
training.serve(model)
"""
    roles = {"worker": {"instances": 2}, "ps": {}}
    job = job_with_tensorflow(local, COUNTS + script, roles=roles, inputs=FED, heartbeat_timeout="8s")
    local.submit(job)
    variables = {**os.environ, **local.variables}
    with subprocess.Popen([sys.executable, "-c", FEEDS, local.run], env=variables, start_new_session=True) as feeder:
        try:
            local.until(lambda _: (local.gate / "midway").exists())
        finally:
            os.killpg(feeder.pid, signal.SIGKILL)
    local.open("go")
    status = local.wait()
    assert (status.state, status.failure.kind) == ("failed", "feed") and "has been silent" in status.failure.message
    assert 10 < status.checkpoint_step == status.step < 50

    local.submit(job)
    with background(local) as pool:
        feeding = pool.submit(tony.feed, labelled(spark), local.run, client=local.client)
        scored = tony.predict(labelled(spark), run=local.run, client=local.client).toPandas()
        assert local.tony("finish", local.run).returncode == 0 and feeding.result().state == "succeeded"
    assert local.told("counts") == {"1": ROWS}
    assert scored["id"].tolist() == list(range(ROWS)) and scored["prediction"].unique().tolist() == [1]


def test_a_failure_of_either_side_ends_the_other_with_the_cause_and_an_early_end_frees_spark(spark, tony, local):
    script = """
import tensorflow as tf
loop = training.Loop(tf.Variable(0))
for batch in loop.batches(training.dataset("train", "label", 10, shuffle=False, shuffle_window=100)):
    if loop.step == 100 and not (GATE / "patient").exists():
        sys.exit(0 if (GATE / "content").exists() else "tired of it")
"""
    job, endless = job_with_tensorflow(local, script, inputs=FED), labelled(spark, 10**12)
    local.open("patient")
    local.submit(job)
    with pytest.raises(Exception, match="a bad row"):
        tony.feed(endless.where("assert_true(id % 1000 < 999, 'a bad row') is null"), local.run, client=local.client)
    failure = local.wait().failure
    assert failure.kind == "feed" and "a bad row" in failure.message

    (local.gate / "patient").unlink()
    local.submit(job, fresh=True)
    with pytest.raises(TonyError, match="tired of it"):
        tony.feed(endless, local.run, client=local.client)

    local.open("content")
    local.submit(job, fresh=True)
    assert tony.feed(endless, local.run, client=local.client).state == "succeeded"
    eventually(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())


def test_a_pipeline_trains_on_vectors_and_its_saved_model_scores(spark, tony, local):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import VectorAssembler

    script = """
import keras
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(float(os.environ["RATE"])), "mse")
training.fit(model, training.dataset("train", "sum", 20, columns=["features"]), epochs=2)
training.export(model)
"""
    frame = spark.range(0, 3000, 1, 6).selectExpr("id % 7 / 7 as a", "id % 3 - 1 as b", "a + b as sum", "map(1, id) m")
    job = job_with_tensorflow(local, script, inputs=FED)
    estimator = tony.TonyEstimator(job, overrides={"env.RATE": 0.2}, prefix="the ", client=local.client)
    Pipeline(stages=[VectorAssembler(inputCols=["a", "b"], outputCol="features"), estimator]).fit(frame).save(
        str(local.folder / "pipeline")
    )
    scored = PipelineModel.load(str(local.folder / "pipeline")).transform(frame)

    rows = scored.collect()
    assert len(rows) == 3000 and max(abs(row["the prediction"] - row["sum"]) for row in rows) < 0.01
    assert (rows[5].m, list(rows[5].features)) == ({1: 5}, [5 / 7, 1])

    (model,) = [status.output for status in local.client.list()]
    with pytest.raises(InputError, match=r"The model reads the column features, but the data has only a, b"):
        tony.predict(frame, model)
    with pytest.raises(InputError, match="a column named prediction already"):
        tony.predict(frame.withColumnRenamed("sum", "prediction"), model, columns=["a", "b"])


def test_each_python_worker_loads_a_model_once(spark, tony, local):
    import tensorflow as tf

    module = tf.Module()
    module.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "id")])
    def count_calls(ids):
        return {"calls": tf.fill(tf.shape(ids), module.calls.assign_add(1)), "pair": tf.stack([ids, -ids], 1)}

    tf.saved_model.save(module, str(local.folder / "model"), count_calls)
    rows = tony.predict(spark.range(0, 30, 1, 30), local.folder / "model").collect()
    assert [row.pair for row in rows] == [[number, -number] for number in range(30)]
    assert sum(row.calls == 1 for row in rows) <= 4  # Spark keeps a few workers for its two slots


def test_tfrecords_on_hdfs_keep_their_rows_and_types_and_tensorflow_reads_them(spark, tony, yarn):
    import tensorflow as tf
    from pyspark.ml.linalg import Vectors

    moment = datetime.datetime(2013, 1, 2, 3, 4, 5, 6)
    full = {
        "id": -(2**62),
        "x": 0.5,
        "text": "é" * 200,
        "raw": b"\xff",
        "yes": True,
        "day": moment.date(),
        "at": moment,
    }
    full |= {
        "price": decimal.Decimal("1.25"),
        "counts": [0, 300],
        "words": ["a", ""],
        "vector": Vectors.sparse(3, {1: 2.0}),
    }
    frame = spark.createDataFrame([full, {**dict.fromkeys(full), "id": 1}]).repartition(3)
    path = f"hdfs:///records/{yarn.run}"
    tony.write_tfrecords(labelled(spark), path, client=yarn.client)
    with pytest.raises(InputError, match="exists"):
        tony.write_tfrecords(frame, path, client=yarn.client)
    assert tony.read_tfrecords(spark, path, "id int", client=yarn.client).toPandas()["id"].tolist() == list(range(ROWS))

    tony.write_tfrecords(frame, path, gzip=True, overwrite=True, client=yarn.client)
    rows = [row.asDict() for row in tony.read_tfrecords(spark, path, client=yarn.client).orderBy("id").collect()]
    nulls = {**dict.fromkeys(full), "id": 1, "counts": [], "words": [], "vector": []}
    assert rows == [{**full, "vector": [0, 2, 0]}, nulls]
    assert [entry.name for entry in yarn.locate(path).parent.entries() if entry.name[0] == "."] == []

    for entry in yarn.locate(path).entries():
        (yarn.folder / entry.name).write_bytes((yarn.locate(path) / entry.name).read())
    records = tf.data.TFRecordDataset(list(map(str, yarn.folder.glob("part-*"))), "GZIP")
    features = max((tf.train.Example.FromString(each.numpy()).features.feature for each in records), key=len)
    assert (features["counts"].int64_list.value, features["x"].float_list.value) == ([0, 300], [0.5])
    largest = max(yarn.folder.glob("part-*"), key=lambda file: file.stat().st_size)
    guessed = tony.read_tfrecords(spark, largest, binary=["raw"]).where("id < 0").first()
    assert (guessed.raw, guessed.text, guessed.yes, guessed.counts) == (b"\xff", full["text"], 1, [0, 300])


def test_only_the_files_that_structured_streaming_has_committed_are_followed(spark, local):
    source, folder = local.folder / "source", local.folder / "a b"
    labelled(spark, 10, 1).write.parquet(str(source))
    stream = spark.readStream.schema("id long").parquet(str(source)).selectExpr("id", "concat('k ', id % 2) as key")
    writer = stream.writeStream.partitionBy("key").option("checkpointLocation", str(local.folder / "checkpoint"))
    writer.trigger(availableNow=True).start(str(folder)).awaitTermination()
    written = sorted(map(str, folder.glob("key=*/part-*")))
    (folder / "key=k 0/part-of-a-failed-task").write_text("half")
    commits = CommitTracker(local.locate(str(folder)))
    commits.look()
    commits.look()
    assert sorted(file.uri for file in commits.files) == written and len(written) == 2


@pytest.mark.full
def test_all_of_this_works_on_spark_3_5(tmp_path):
    install = ["-m", "uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", tmp_path]
    subprocess.run([sys.executable, *install, "pyspark~=3.5.0"], check=True)
    variables = {**os.environ, "PYTHONPATH": str(tmp_path), "SPARK_HOME": str(tmp_path / "pyspark")}
    version = "import pyspark; assert pyspark.__version__.startswith('3.5.')"
    for arguments in (["-c", version], ["-m", "pytest", "-q", "-m", "not full", __file__]):
        subprocess.run([sys.executable, *arguments], cwd=CHECKOUT, env=variables, check=True)
