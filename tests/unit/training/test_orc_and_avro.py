"""ORC and Avro have Parquet's guarantees. test_spark_formats.py has them as Spark writes them."""

import datetime as dt
import sys
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from airflow_tony._backends.storage.local import LocalStore
from airflow_tony.training import DataError
from airflow_tony.training._data.source import Options, Source
from tests.support.tables import (
    check_any_workers_get_the_same_batches,
    read_arrow,
    read_columns,
    rows,
    write,
    write_avro,
    write_uneven,
)

SMALL_PARTS = {"orc": {"stripe_size": 1, "batch_size": 40}, "avro": {"sync_interval": 400}}
both = pytest.mark.parametrize("format", SMALL_PARTS)


@pytest.fixture
def fetched(monkeypatch):
    """The length of each read from the disk."""
    lengths, read_into = [], LocalStore.read_into
    monkeypatch.setattr(LocalStore, "read_into", lambda *each: lengths.append(len(each[3])) or read_into(*each))
    return lengths


@both
@pytest.mark.parametrize("shuffle", [True, False])
def test_any_workers_get_each_row_once_from_any_step(tmp_path, as_if_large, monkeypatch, format, shuffle):
    monkeypatch.setattr("airflow_tony.training._data.formats.PART_BYTES", 3000)
    monkeypatch.setattr("airflow_tony.training._data.formats._MOST_BLOCK_ROWS", 25)
    monkeypatch.setattr("airflow_tony.training._data.avro.BLOCK_BYTES", 1500)
    monkeypatch.setattr("airflow_tony.training._data.avro.TRANSFER_BYTES", 700)
    folder = write_uneven(tmp_path, [300, 0, 41, 1, 159], format, **SMALL_PARTS[format])
    source = Source(Options(folder, batch_size=37, shuffle=shuffle))
    assert len(source.catalog.pieces) > 6
    check_any_workers_get_the_same_batches(source, range(501))


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *(("orc", {"compression": codec}) for codec in ("uncompressed", "zlib", "snappy", "lz4", "zstd")),
        ("orc", {"file_version": "0.11", "bloom_filter_columns": [1]}),
        *(("avro", {"codec": codec}) for codec in ("null", "deflate", "bzip2", "xz")),
    ],
)
def test_nested_lists_and_text_come_through_each_codec_with_no_suffix(tmp_path, format, options):
    table = pa.table({"n": [1, 2], "grid": [[[1.0, 2.0], [3.0]], []], "words": [["é"], None], "on": [True, False]})
    write(tmp_path / "ds=7/000000_0", table, format, **options)
    assert read_arrow(tmp_path).drop("ds").to_pydict() == table.to_pydict()
    found = read_columns(tmp_path, columns=["words", "grid"], fill=0)
    assert found == {"words": [["é".encode()], [b""]], "grid": [[[1, 2], [3, 0]], [[0, 0], [0, 0]]]}
    assert read_columns(tmp_path, columns=["ds"]) == {"ds": [7, 7]}


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_only_the_wanted_columns_of_orc_are_fetched(tmp_path, fetched, monkeypatch, is_on_disk):
    monkeypatch.setattr("airflow_tony.training._data.orc.MOST_BYTES_IN_MEMORY", 0 if is_on_disk else 2**30)
    if is_on_disk:  # and as an older pyarrow reads it
        monkeypatch.delattr("pyarrow.orc.ORCFile.iter_batches", raising=False)
    values = np.random.default_rng(0).random((12, 50_000))
    path = write(tmp_path / "part", pa.table({f"x.{n}": each for n, each in enumerate(values)}), "orc")
    found = read_columns(path, columns=["x.9", "x.2"], dtypes={"x.9": "float64", "x.2": "float64"})
    assert found == {"x.9": values[9].tolist(), "x.2": values[2].tolist()}
    assert sum(fetched) < path.stat().st_size / 4 and len(fetched) < 12


@both
def test_a_worker_fetches_only_the_stripes_or_blocks_of_its_share(tmp_path, as_if_large, fetched, monkeypatch, format):
    monkeypatch.setattr("airflow_tony.training._data.formats.PART_BYTES", 1)
    monkeypatch.setattr("airflow_tony.training._data.avro.BLOCK_BYTES", 1)
    options = {"stripe_size": 1, "batch_size": 200} if format == "orc" else {"sync_interval": 3000}
    path = write(tmp_path / "part", rows(0, 6000), format, **options)
    source = Source(Options(str(path), batch_size=64))
    fetched.clear()
    source.chunk(source.begin()[0]._replace(share=1, shares=4), 0)
    assert 0 < sum(fetched) < path.stat().st_size * 0.4


@both
def test_a_damaged_or_foreign_file_is_named(tmp_path, format):
    data = write(tmp_path / "good/a", rows(0, 500), format).read_bytes()
    for content, cause in {data[:-30]: "cut short", data[:20]: "cut short", b"id\n1\n": "a text file"}.items():
        (tmp_path / "good/b").write_bytes(content)
        with pytest.raises(DataError, match=f"good/b: .*{cause}"):
            read_columns(tmp_path / "good")


def test_an_avro_block_with_a_wrong_marker_count_or_checksum_is_refused(tmp_path):
    path = write_avro(tmp_path / "part", [{"name": "n", "type": "long"}], [{"n": 1}, {"n": 2}], sync_marker=b"m" * 16)
    header = path.read_bytes().partition(b"m" * 16)[0] + b"m" * 16
    snappy = header.replace(b"\x08null", b"\x0csnappy")
    for content, cause in {
        header + b"\x04\x04\x02\x04" + b"x" * 16: "marker",
        header + b"\x02\x04\x02\x04" + b"m" * 16: "does not hold the records",
        snappy + b"\x04\x10\x02\x04\x02\x04crc!" + b"m" * 16: "checksum",
        header.replace(b"\x08null", b"\x06lzo"): "compressed with lzo",
    }.items():
        path.write_bytes(content)
        with pytest.raises(DataError, match=cause):
            read_columns(path)


@both
def test_text_that_begins_like_the_format_is_still_csv(tmp_path, format):
    (tmp_path / "part").write_text(f"{'ORC' if format == 'orc' else 'Obj'},n\n1,2\n")
    assert read_columns(tmp_path, columns=["n"]) == {"n": [2]}


def test_a_missing_fastavro_is_named(tmp_path, monkeypatch):
    write(tmp_path / "part", rows(0, 1), "avro")
    monkeypatch.setitem(sys.modules, "fastavro", None)
    monkeypatch.delitem(sys.modules, "airflow_tony.training._data.avro", raising=False)
    with pytest.raises(DataError, match="pip install fastavro"):
        read_columns(tmp_path)


def test_orcs_footer_shows_nulls_and_far_timestamps_before_a_row_is_read(tmp_path):
    write(tmp_path / "part", pa.table({"age": [1, None], "until": [dt.datetime(9999, 12, 31)] * 2, "n": [1, 2]}), "orc")
    with pytest.raises(DataError, match="age has a null"):
        Source(Options(str(tmp_path), columns=["age"]))
    with pytest.raises(DataError, match="until has a timestamp outside the years"):
        Source(Options(str(tmp_path), columns=["until"]))
    assert read_columns(tmp_path, columns=["n"]) == {"n": [1, 2]}


def test_header_names_the_columns_that_hive_left_unnamed(tmp_path):
    write(tmp_path / "000000_0", pa.table({"_col0": [1], "_col1": [2]}), "orc")
    assert read_columns(tmp_path) == {"_col0": [1], "_col1": [2]}
    assert read_columns(tmp_path, header=["a", "b"], columns=["b"]) == {"b": [2]}
    with pytest.raises(DataError, match="it has 2 columns, but `header` names 1"):
        read_columns(tmp_path, header=["a"])


def test_avros_types_become_those_that_spark_gives(tmp_path):
    suit = {"type": "enum", "name": "suit", "namespace": "cards", "symbols": ["a", "b"]}
    chain = {"type": "record", "name": "link", "fields": [{"name": "next", "type": ["null", "link"]}]}
    columns = {  # the type, a value, and the tensor's
        "day": ({"type": "int", "logicalType": "date"}, dt.date(1970, 1, 3), 2),
        "ms": ({"type": "long", "logicalType": "timestamp-millis"}, 5, 5000),
        "far": ({"type": "long", "logicalType": "local-timestamp-micros"}, 2**62, 2**62),
        "price": ({"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}, Decimal("-1.25"), -1.25),
        "uuid": ({"type": "string", "logicalType": "uuid"}, "any", b"any"),
        "suit": (suit, "b", b"b"),
        "suits": ({"type": "array", "items": "cards.suit"}, ["a"], [b"a"]),
        "fixed": ({"type": "fixed", "name": "pair", "size": 2}, b"xy", b"xy"),
        "wide": (["int", "null", "long"], 2**40, 2**40),
        "mixed": (["int", "string"], "x", None),
        "chain": (chain, {"next": {"next": None}}, None),
        "map": ({"type": "map", "values": "int"}, {"k": 1}, None),
    }
    fields = [{"name": name, "type": each[0]} for name, each in columns.items()]
    path = write_avro(tmp_path / "part", fields, [{name: each[1] for name, each in columns.items()}])
    expected = {name: [each[2]] for name, each in columns.items() if each[2] is not None}
    assert read_columns(path) == expected
    assert {name: read_columns(path, columns=[name])[name] for name in expected} == expected
    with pytest.raises(DataError, match="mixed is a union"):
        read_columns(path, columns=["mixed"])
    with path.open("wb") as file:
        fastavro.writer(file, "double", [0.5, 1.5])
    assert read_columns(path) == {"value": [0.5, 1.5]}


def test_avros_other_columns_are_skipped_where_few_are_wanted(tmp_path):
    """fastavro would fail on them, since the file has no such symbol."""
    suit = {"type": "enum", "name": "suit", "symbols": ["a", "b"]}
    grid = ["null", {"type": "array", "items": {"type": "array", "items": ["null", "float", "double"]}}]
    fields = [{"name": "suit", "type": suit}, *({"name": f"n{n}", "type": grid} for n in range(7))]
    path = write_avro(tmp_path / "part", fields, [{"suit": "b", "n2": [[1.0], []], "n3": [[0.5, 3.0]]}])
    path.write_bytes(path.read_bytes().replace(b'"a", "b"', b'"a"     '))
    assert read_columns(path, columns=["n3"]) == {"n3": [[[0.5, 3]]]}
    with pytest.raises(DataError, match="damaged"):
        read_columns(path, columns=["suit"])
