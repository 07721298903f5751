"""ORC and Avro as Spark and Hive's writer make them, against what Spark reads back from the same files."""

import pytest

from airflow_tony.training._data.source import Options, Source
from tests.support.tables import check_any_workers_get_the_same_batches, read_arrow, read_columns

pytestmark = pytest.mark.slow

AVRO = "org.apache.spark.sql.avro.AvroFileFormat"  # in Spark's own jars, where only its short name is not
HIVE_ORC = "org.apache.spark.sql.hive.orc.OrcFileFormat"
COLUMNS = """
    id, tinyint(id - 1) tiny, id % 2 = 0 flag, float(id / 4) single, if(id = 1, null, id / 3) ratio,
    cast(id - 1.25 as decimal(9, 2)) price, cast(id + 1e27 as decimal(38, 9)) large,
    element_at(array(date'0001-01-01', date'1500-02-28', date'9999-12-31'), int(id + 1)) day,
    timestamp_micros((id - 1) * 86400123456) seen, if(id = 1, null, repeat('é', int(id))) text,
    unhex('00ff') raw, if(id = 1, null, array(array(id, null), array())) grid,
    named_struct('a', id, 'b', array('x')) pair, map('k', id) counts
"""


@pytest.fixture(scope="module")
def session(spark):
    own = spark.newSession()
    own.conf.set("spark.sql.session.timeZone", "UTC")
    return own


@pytest.mark.parametrize(
    ("format", "codecs"),
    [
        ("orc", ["none", "zlib", "snappy", "lz4", "lzo", "zstd"]),
        (HIVE_ORC, ["zlib"]),
        (AVRO, ["uncompressed", "deflate", "snappy", "bzip2", "xz", "zstandard"]),
    ],
    ids=["orc", "hive", "avro"],
)
def test_the_rows_are_those_that_spark_reads(session, tmp_path, format, codecs):
    local = "" if format == HIVE_ORC else ", timestamp_ntz'2024-03-10 02:30:00.000001' local"
    rows = session.sql(f"select {COLUMNS}{local} from range(0, 3, 1, 1)")
    for codec in codecs:
        rows.write.format(format).mode("append").option("compression", codec).save(str(tmp_path))
    expected = session.read.format(format).load(str(tmp_path)).toArrow().sort_by("id")
    for number, path in enumerate(tmp_path.glob("part-*")):
        path.rename(tmp_path / f"{number:06}_0")  # as Hive names them
    found = read_arrow(tmp_path).sort_by("id")
    assert len(found) == 3 * len(codecs) and found.cast(expected.schema).to_pydict() == expected.to_pydict()
    assert read_columns(tmp_path, columns=["seen"])["seen"][:3] == [-86400123456, 0, 86400123456]


@pytest.mark.parametrize(("zone", "hours"), [("America/Los_Angeles", -7), ("GMT+08:00", 8)])
def test_an_orc_timestamp_is_the_time_of_day_that_its_writer_saw(session, tmp_path, zone, hours):
    zones = session._jvm.java.util.TimeZone
    usual = zones.getDefault()
    zones.setDefault(zones.getTimeZone(zone))
    try:
        session.sql("select timestamp_seconds(1720000000.5) seen").write.orc(str(tmp_path / "rows"))
    finally:
        zones.setDefault(usual)
    assert read_columns(tmp_path / "rows") == {"seen": [(1720000000.5 + hours * 3600) * 10**6]}


def test_an_orc_file_of_many_stripes_is_divided_among_workers(session, tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_tony.training._data.formats.PART_BYTES", 100_000)
    rows = session.sql("select id, string(id % 7) word from range(0, 20000, 1, 1)")
    rows.write.option("orc.stripe.row.count", 2000).orc(str(tmp_path / "rows"))
    source = Source(Options(str(tmp_path / "rows"), batch_size=1000))
    assert len(source.catalog.pieces) > 2
    check_any_workers_get_the_same_batches(source, range(20_000))
