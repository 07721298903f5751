"""`training.dataset` on the local disk. test_streaming.py has it on HDFS."""

import os
import subprocess
import sys
from datetime import date, datetime, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony import training
from airflow_tony.training._data.share import Pass
from tests.support.rig import write_files
from tests.support.tables import as_worker, columns_of, example, real_ids, rows, write, write_uneven

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]  # one process imports it for all

FORMATS = ["parquet", "tfrecord", "tfrecord.gz", "csv", "csv.gz"]


def read(path, **options):
    return columns_of(training.dataset(path, shuffle=False, batch_size=100, **options))


def refusal(path, **options):
    with pytest.raises(Exception) as raised:
        read(path, **options)
    assert raised.type is training.DataError or "training.DataError" in str(raised.value), raised.value
    return str(raised.value)


@pytest.fixture
def bytes_read(monkeypatch):
    from airflow_tony.training._data.files import File

    counts, plain = [], File.read

    def counting(file, spans):
        pieces = plain(file, spans)
        counts.extend(map(len, pieces))
        return pieces

    monkeypatch.setattr(File, "read", counting)
    return counts


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("sizes", "workers"), [([200, 0, 3, 58], 3), ([50], 5), ([2], 3)])
def test_workers_take_the_same_steps_and_every_row_once_however_uneven_the_files(tmp_path, format, sizes, workers):
    write_uneven(tmp_path, sizes, format)
    write_files(tmp_path, {"_SUCCESS": "", ".part-0.crc": "x", "empty": "", "_temporary/0/part": "x"})
    shares = []
    for index in range(workers):
        with as_worker(index, workers):
            data = training.dataset(tmp_path, "y", 16, shuffle_window=64)
            shares.append(real_ids(data))
            assert {len(weights) for _, _, weights in data} == {-(-16 // workers)}
    assert {len(share) for share in shares} == {len(data)} == {-(-sum(sizes) // 16)}
    assert sorted(id_ for share in shares for batch in share for id_ in batch) == list(range(sum(sizes)))


def test_the_shuffle_is_seeded_differs_by_pass_and_gives_two_workers_the_batches_of_one(tmp_path):
    write_uneven(tmp_path, [300, 41, 100], row_group_size=50)
    data, again, other = (training.dataset(tmp_path, "y", 20, seed=seed, shuffle_window=200) for seed in (1, 1, 2))
    next(iter(again))  # a look at the first batch is no pass
    first = real_ids(data)
    assert first == real_ids(again) and first != real_ids(other) and first != real_ids(data)
    assert np.ptp(first[0]) > 100
    halves = []
    for index in range(2):
        with as_worker(index, 2):
            halves.append(real_ids(training.dataset(tmp_path, "y", 20, seed=1, shuffle_window=200)))
    assert [one + two for one, two in zip(*halves, strict=True)] == first
    assert read(tmp_path)["id"] == list(range(441))


def test_a_worker_reads_its_share_of_the_chosen_columns_and_resumes_with_the_next_batch(tmp_path, bytes_read):
    noise = np.random.default_rng(0)
    for number in range(32):
        table = rows(number * 50_000, 50_000).append_column("unused", pa.array(noise.random(50_000)))
        write(tmp_path / f"part-{number:02}", table, use_dictionary=False, compression="none")
    with as_worker(1, 4):
        data = training.dataset(tmp_path, batch_size=10_000, columns=["id"], shuffle_window=40_000)
        bytes_read.clear()
        whole = real_ids(data)
    footers = 8 * 64 * 1024
    assert 8 * 50_000 * 8 <= sum(bytes_read) < 8 * 50_000 * 8 * 1.01 + footers
    bytes_read.clear()
    handle = data._tony
    rest = handle.open(data, Pass(handle.source.order(), 0, 1, 4), 150, 0, None)
    assert [next(rest)[0]["id"].numpy().tolist() for _ in range(10)] == whole[150:]
    assert sum(bytes_read) < 8 * 50_000 * 8 * 1.01 + footers


def test_types_nulls_and_partitions_become_tensors(tmp_path, capsys):
    noon = datetime(2013, 1, 1, 12, tzinfo=timezone.utc)
    table = pa.table(
        {
            "price": pa.array([Decimal("1.25"), None], pa.decimal128(10, 2)),
            "seen": pa.array([noon, None], pa.timestamp("ns", "UTC")),
            "day": [date(1970, 1, 3), None],
            "name": pa.array(["Zoë", None]).dictionary_encode(),
            "count": pa.array([2**40, None]),
            "flag": [True, None],
            "pair": [[1.0, None], None],
            "tags": [["a"], ["b", "c", "d"]],
            "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
            "a.b": [1, 2],
            "extra": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
        }
    )
    write(tmp_path / "ds=1970-01-02/city=New%20York%2FNY/hour=07/part", table, use_deprecated_int96_timestamps=True)
    write(tmp_path / "ds=1970-01-05/city=__HIVE_DEFAULT_PARTITION__/hour=10/part", table[:1])
    assert read(tmp_path, fill={"count": -1, "*": 0}) == {
        "price": [1.25, 0, 1.25],
        "seen": [1357041600_000000, 0, 1357041600_000000],
        "day": [2, 0, 2],
        "name": ["Zoë".encode(), b"", "Zoë".encode()],
        "count": [2**40, -1, 2**40],
        "flag": [True, False, True],
        "pair": [[1, 0], [0, 0], [1, 0]],
        "tags": [[b"a", b"", b""], [b"b", b"c", b"d"], [b"a", b"", b""]],
        "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]], [[1, 2], [3, 4]]],
        "a.b": [1, 2, 1],
        "ds": [1, 1, 4],
        "city": [b"New York/NY", b"New York/NY", b""],
        "hour": [7, 7, 10],
    }
    assert "extra is left out" in capsys.readouterr().out
    chosen = read(f"{tmp_path}/ds=*-02", columns=["tags", "hour"], lengths={"tags": 2}, dtypes={"hour": "string"})
    assert chosen == {"tags": [[b"a", b""], [b"b", b"c"]], "hour": [b"07", b"07"]}
    assert "price has a null" in refusal(tmp_path, label="price", fill=0)
    assert "cannot become a tensor" in refusal(tmp_path, columns=["extra"])
    assert "Did you mean price?" in refusal(tmp_path, columns=["prize"])


def test_weights_and_several_labels(tmp_path):
    write(tmp_path / "part", rows(1, 3))
    ((features, labels, weights),) = training.dataset(tmp_path, ["y", "b"], 4, weight="id", shuffle=False)
    assert (list(features), sorted(labels), weights.numpy().tolist()) == (["a"], ["b", "y"], [1, 2, 3, 0])


def test_examples_have_lists_missing_features_and_bytes_or_stay_raw(tmp_path):
    table = pa.table({"image": [b"\xff\x00", b"b"], "age": [None, 3], "box": [[1.0, 2.0]] * 2, "words": [[1], [2, 3]]})
    write(tmp_path / "part", table, "tfrecord")
    expected = {"image": [b"\xff\x00", b"b"], "age": [0, 3], "box": [[1, 2]] * 2, "words": [[1, 0], [2, 3]]}
    assert read(tmp_path, fill=0) == expected
    assert [len(each) for each in read(tmp_path, format="records")["record"]] == [
        len(example(row)) for row in table.to_pylist()
    ]


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_file_of_many_blocks_is_cut_only_between_rows(tmp_path, monkeypatch, format):
    monkeypatch.setattr("airflow_tony.training._data.formats.BLOCK_BYTES", 1000)
    texts = [b'line\n"' * (number % 9) + b"end" for number in range(300)]
    write(tmp_path / "part", rows(0, 300).append_column("text", pa.array(texts)), format)
    found = columns_of(training.dataset(tmp_path, batch_size=50))
    assert sorted(zip(found["id"], found["text"], strict=True)) == list(enumerate(texts))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("damage", ["cut", "garbled"])
def test_a_damaged_file_is_an_error_that_names_it(tmp_path, format, damage):
    write_uneven(tmp_path, [300, 300], format, **({"write_page_checksum": True} if format == "parquet" else {}))
    file = tmp_path / f"part-1.{format}"
    content = file.read_bytes()
    middle = len(content) // 2 + 1
    middle = content.index(b"\n", middle) + 3 if format == "csv" else middle
    file.write_bytes(content[:middle] + (b"" if damage == "cut" else b"\0\xff" * 4 + content[middle + 8 :]))
    assert str(file) in refusal(tmp_path)


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "csv"])
def test_a_file_with_another_schema_is_an_error_that_names_it(tmp_path, format):
    write_uneven(tmp_path, [5, 5], format)
    odd = write(tmp_path / "a-first", rows(0, 2).set_column(1, "a", pa.array([b"x", b"y"])), format)
    assert f"a is string in {odd}" in refusal(tmp_path)
    write(odd, rows(0, 2).drop_columns("a"), format)
    assert f"{odd} has no column a" in refusal(tmp_path)
    assert read(tmp_path, fill={"a": 9})["a"][:2] == [9, 9]
    write(tmp_path / "z-last", rows(0, 2), "csv" if format == "parquet" else "parquet")
    odd.unlink()
    assert "z-last" in refusal(tmp_path)


def test_an_array_of_another_length_an_open_quote_and_other_formats_are_errors(tmp_path):
    write(tmp_path / "arrays/1", pa.table({"v": [[1, 2]]}))
    write(tmp_path / "arrays/2", pa.table({"v": [[1, 2, 3]]}))
    assert "arrays/2: v has 2 values in the first rows, but 3" in refusal(tmp_path / "arrays")
    write_files(tmp_path, {"open.csv": 'n,text\n1,"a\n2,b\n', "part.orc": b"ORC\n\x01", "header.csv": "n,text\n"})
    assert "is never closed" in refusal(tmp_path / "open.csv")
    assert "it has no ORC footer" in refusal(tmp_path / "part.orc")
    assert "has no rows" in refusal(tmp_path / "header.csv")
    assert "TONY_INPUT_TRAIN" in refusal("train")


def test_a_file_that_is_overwritten_while_it_is_read_is_an_error(tmp_path):
    file = write(tmp_path / "part", rows(0, 10))
    data = training.dataset(tmp_path)
    os.utime(file, (1, 1))
    with pytest.raises(Exception, match=f"{file} was overwritten"):
        list(data)


MEASURES_ITS_PEAK = """
import resource, sys
from airflow_tony import training
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
for path in sys.argv[1:]:
    before = peak()
    rows = sum(int(sum(weights.numpy())) for _, _, weights in training.dataset(path, batch_size=64))
print(rows, peak() - before)
"""


def test_memory_stays_bounded_on_a_row_group_that_is_far_larger(tmp_path):
    def images(count):
        return pa.table({"image": [number.to_bytes(4, "little") * 16384 for number in range(count)]})

    options = {"use_dictionary": False, "write_statistics": False, "write_batch_size": 16}
    small = write(tmp_path / "small", images(10), **options)
    large = write(tmp_path / "large", images(12_000), **options)  # 750 MiB
    output = subprocess.check_output([sys.executable, "-c", MEASURES_ITS_PEAK, small, large], text=True)
    count, growth_mib = map(int, output.split())
    assert count == 12_000 and growth_mib < 550


def test_a_loop_gets_the_batches_of_plain_iteration_with_their_types_and_in_their_order(tmp_path):
    import tensorflow as tf

    numbers = np.arange(7)
    columns = {"z": numbers / 2, "word": list("abcdefg"), "id": numbers + 2**40, "a": numbers / 3, "on": numbers > 3}
    columns |= {"pair": [[n, -n] for n in range(7)], "small": numbers, "half": numbers / 4, "y": numbers % 2}
    write(tmp_path / "part.parquet", pa.table(columns))

    def described(batch):
        values = [(each.dtype, each.numpy().tolist()) for each in tf.nest.flatten(batch)]
        return list(batch[0]), values

    def data():
        return training.dataset(tmp_path, "y", 3, dtypes={"small": "uint8", "half": "float16"})

    plain = [described(batch) for batch in data()]
    assert len(plain) == 3 and [described(each) for each in training.Loop(tf.Variable(0)).batches(data())] == plain
