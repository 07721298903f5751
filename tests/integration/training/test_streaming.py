"""`training.dataset` on HDFS, on what Spark writes, and across the starts of a run."""

from pathlib import Path

import pytest

from airflow_tony import training
from tests.support.rig import Rig
from tests.support.tables import columns_of, job_with_tensorflow, rows, write, write_uneven

pytestmark = pytest.mark.slow


def write_with_spark(spark, folder):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import functions as F

    rows = spark.sql("""
        select id, cast(id / 4 as decimal(20, 2)) price, timestamp_seconds(id * 60) seen,
            date_from_unix_date(int(id)) day, if(id = 2, null, concat('say "', id, '", twice')) text,
            array(id, 1.5d) pair, if(id = 0, 'a/b c', null) city
        from range(0, 3, 1, 1)
    """)
    wide = rows.withColumns({f"zero{n}": F.when(F.col("id") == 1, 7.0).otherwise(0.0) for n in range(5)})
    wide = VectorAssembler(inputCols=["price", *(f"zero{n}" for n in range(5))], outputCol="vector").transform(wide)
    for format in ("parquet", "orc"):
        wide.select(*rows.columns, "vector").write.partitionBy("city").format(format).save(f"{folder}/{format}")
    rows.drop("pair").write.partitionBy("city").csv(f"{folder}/csv", header=True, compression="gzip")


def upload(rig, folder):
    target = rig.locate(f"hdfs:///data/{rig.run}/{folder.name}")
    for file in filter(Path.is_file, folder.rglob("*")):
        (target / str(file.relative_to(folder))).create([file.read_bytes()])
    return str(target)


@pytest.fixture
def on_hdfs(tmp_path, sandbox):
    """Local containers, which are quick, beside the sandbox's HDFS."""
    with Rig(tmp_path, sandbox, cluster="local") as rig:
        yield rig


def test_what_spark_writes_is_read_from_hdfs_under_plain_python(spark, on_hdfs, monkeypatch):
    write_with_spark(spark, on_hdfs.folder)
    monkeypatch.setenv("HADOOP_CONF_DIR", on_hdfs.variables["HADOOP_CONF_DIR"])
    found = {}
    for name in ("parquet", "orc", "csv"):
        columns = columns_of(training.dataset(upload(on_hdfs, on_hdfs.folder / name), fill=0))
        ids = columns["id"]
        found[name] = {key: [values[ids.index(id_)] for id_ in range(3)] for key, values in columns.items()}
    assert found["csv"] == {
        "id": [0, 1, 2],
        "price": [0, 0.25, 0.5],
        "seen": [0, 60_000_000, 120_000_000],
        "day": [0, 1, 2],
        "text": [b'say "0", twice', b'say "1", twice', b""],
        "city": [b"a/b c", b"", b""],
    }
    vectors = [[0] * 6, [0.25, *[7] * 5], [0.5, *[0] * 5]]  # sparse, dense and sparse
    assert found["parquet"] == {**found["csv"], "pair": [[0, 1.5], [1, 1.5], [2, 1.5]], "vector": vectors}
    assert found["orc"] == found["parquet"]


COUNTS_ROWS = """
    from airflow_tony.training._data.csv import Csv
    survey = Csv.inspect
    Csv.inspect = lambda format, file: print("surveys", file.name) or survey(format, file)
    data = training.dataset(os.environ["DATA"], batch_size=10_000)
    tell(f"{TASK}-{ATTEMPT}", [each for x, _, w in data.as_numpy_iterator() for each in x["id"][w > 0].tolist()])
    wait_for(f"end-{ATTEMPT}")
    sys.exit(TASK == "worker:0")
"""


def test_workers_divide_one_survey_and_a_start_keeps_its_files_and_refuses_an_overwritten_one(on_hdfs):
    write_uneven(on_hdfs.folder / "csv", [30_000, 20_000, 1], "csv")
    data = upload(on_hdfs, on_hdfs.folder / "csv")
    on_hdfs.submit(
        job_with_tensorflow(on_hdfs, COUNTS_ROWS, workers=2, env={"DATA": data}, restarts=5, warm_start=False)
    )
    extra = write(on_hdfs.folder / "extra", rows(0, 5), "csv").read_bytes()
    for attempt, changed in enumerate(["part-new.csv", "part-1.csv"]):
        assert sorted(on_hdfs.told(f"worker:0-{attempt}") + on_hdfs.told(f"worker:1-{attempt}")) == list(range(50_001))
        on_hdfs.locate(f"{data}/{changed}").create([extra])
        on_hdfs.open(f"end-{attempt}")
    status = on_hdfs.wait()
    assert (status.state, status.failure.kind, status.restarts) == ("failed", "bad_input", 2)
    assert f"{data}/part-1.csv was overwritten after the run began" in status.failure.message.splitlines()[0]
    surveyed = [sorted(line[8:] for line in on_hdfs.log(f"worker:{n}") if line.startswith("surveys")) for n in (0, 1)]
    assert surveyed[0][:1] + surveyed[1][:1] == ["part-0.csv", "part-1.csv"] and len(surveyed[0] + surveyed[1]) <= 4
