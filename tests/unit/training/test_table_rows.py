"""The rows of a table's files as its plan describes them, and of an input with a filter."""

import base64
import datetime as dt
import zlib

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony._backends.storage.local import LocalStore
from airflow_tony.training import DataError
from airflow_tony.training._data.files import files_of
from airflow_tony.training._data.source import Options, Source
from tests.support.tables import (
    check_any_workers_get_the_same_batches,
    read_arrow,
    read_columns,
    rows,
    write,
    write_avro,
)

FORMATS = ["parquet", "orc", "avro"]
SMALL_PARTS = {
    "parquet": {"row_group_size": 64},
    "orc": {"stripe_size": 1, "batch_size": 64},
    "avro": {"sync_interval": 500},
    "csv": {},
}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Makes the input `train` from the entry of each file, as the executor would answer."""

    def plan(files, types=None, row_filter=None, kind="iceberg", **columns):
        paths = {name: tmp_path / name for name in files}
        listed = [
            {"name": name, "uri": str(path), "size": path.stat().st_size, "modified_ms": None, **files[name]}
            for name, path in paths.items()
        ]
        table = types and {
            "kind": kind,
            "schema": base64.b64encode(pa.schema(types).serialize()).decode(),
            "columns": [{"name": name, "stored_as": [name], **columns.get(name, {})} for name in types],
        }
        found = {"files": listed, "stores": {"": LocalStore().describe()}, "copies": None, "advice": ""}
        found |= {"table": table, "row_filter": row_filter}
        monkeypatch.setattr("airflow_tony.training._data.catalog.find_files", lambda _: files_of(found))
        return "train"

    return plan


def bitmap(deleted):
    bits = np.packbits(np.isin(np.arange(max(deleted) + 1), deleted), bitorder="little")
    return base64.b64encode(zlib.compress(bits.tobytes())).decode()


@pytest.mark.parametrize("shuffle", [True, False])
def test_any_workers_get_each_kept_row_once_from_any_step(tmp_path, planned, as_if_large, monkeypatch, shuffle):
    monkeypatch.setattr("airflow_tony.training._data.formats._MOST_BLOCK_ROWS", 50)
    monkeypatch.setattr("airflow_tony.training._data.formats.PART_BYTES", 4000)
    monkeypatch.setattr("airflow_tony.training._data.avro.BLOCK_BYTES", 2000)
    deleted, files = [0, 7, 8, *range(60, 200), 250], {}
    for number, format in enumerate(FORMATS):
        write(tmp_path / format, rows(number * 300, 300), format, **SMALL_PARTS[format])
        files[format] = {"format": format, "deleted": bitmap(deleted), "partition": {"k": str(number)}}
    types = {"id": pa.int64(), "a": pa.float32(), "k": pa.int32()}
    live = [n for n in range(900) if n % 300 not in deleted]
    for row_filter, kept in (
        (None, live),
        (["or", [">", "a", 0.2], ["=", "k", 1]], [n for n in live if np.sin(n) > 0.2 or n // 300 == 1]),
    ):
        source = Source(Options(planned(files, types, row_filter), batch_size=16, columns=["id"], shuffle=shuffle))
        assert len(source.catalog.pieces) > 6
        check_any_workers_get_the_same_batches(source, kept)


def test_a_checkpoint_can_tell_another_filter_and_other_deletes(tmp_path, planned):
    write(tmp_path / "part", rows(0, 9))
    choices = [({}, None), ({}, [">", "id", 1]), ({"deleted": bitmap([1])}, None), ({"partition": {"id": "1"}}, None)]
    plans = (planned({"part": {"format": "parquet", **file}}, {"id": pa.int64()}, kept) for file, kept in choices)
    assert len({Source(Options(each)).catalog.fingerprint for each in plans}) == len(choices)


@pytest.mark.parametrize("format", [*FORMATS, "csv"])
def test_a_filter_can_take_out_the_nulls_of_files_by_path(tmp_path, planned, format):
    for folder, ages in {"m=01": [None, None], "m=02": [3, None], "m=10": [4, 5]}.items():
        write(tmp_path / folder / "part", pa.table({"age": pa.array(ages, pa.int64()), "n": [1, 2]}), format)
    files = {f"m={month}/part": {} for month in ("01", "02", "10")}
    assert read_columns(planned(files, None, ["is not null", "age"]))["age"] == [3, 4, 5]
    assert read_columns(planned(files, None, ["and", ["=", "m", "02"], ["=", "n", 1]])) == {
        "age": [3],
        "n": [1],
        "m": [2],
    }
    assert read_columns(planned(files, None, [">", "m", 2]), columns=["age"]) == {"age": [4, 5]}
    with pytest.raises(DataError, match="no rows that its `where` keeps"):
        read_columns(planned(files, None, [">", "age", 9]))
    with pytest.raises(DataError, match=r"no column aeg\. Did you mean age"):
        read_columns(planned(files, None, [">", "aeg", 9]))
    with pytest.raises(DataError, match=r"age is int64, and cannot be compared with 'old'"):
        read_columns(planned(files, None, [">", "age", "old"]))


def test_a_filter_compares_numbers_though_the_script_reads_them_as_text(tmp_path, planned):
    (tmp_path / "part").write_text("n\n9\n10\n11\n")
    found = read_columns(planned({"part": {}}, None, [">", "n", "9"]), dtypes={"n": "string"})
    assert found == {"n": [b"10", b"11"]}


@pytest.mark.parametrize("format", FORMATS)
def test_columns_are_found_by_their_ids_through_renames_and_wider_types(tmp_path, planned, format):
    ids, values = {"old": 1, "again": 2, "dropped": 3}, {"old": 7, "again": 8, "dropped": 9}
    if format == "avro":
        write_avro(tmp_path / "part", [{"name": n, "type": "int", "field-id": ids[n]} for n in ids], [values])
    else:
        key = "PARQUET:field_id" if format == "parquet" else "iceberg.id"
        schema = pa.schema(pa.field(name, pa.int32(), metadata={key: str(ids[name])}) for name in ids)
        write(tmp_path / "part", pa.Table.from_pylist([values], schema), format)
    types = {"new": pa.int64(), "again": pa.int32(), "added": pa.float64(), "ds": pa.date32()}
    columns = {"new": {"field_id": 1}, "again": {"field_id": 4}, "added": {"field_id": 5, "default": "0.5"}}
    source = planned({"part": {"format": format, "partition": {"ds": "2024-01-31"}}}, types, **columns)
    expected = {"new": [7], "again": [None], "added": [0.5], "ds": [dt.date(2024, 1, 31)]}
    assert read_arrow(source) == pa.table(expected, pa.schema(types))
    assert read_columns(source, columns=["ds"]) == {"ds": [19753]}
    with pytest.raises(DataError, match="again has a null in"):
        Source(Options(source))


def test_hive_finds_columns_in_any_case_or_by_position_and_ignores_the_folders_names(tmp_path, planned):
    write(tmp_path / "k=9/a", pa.table({"TEXT": [b"x"], "N": [1], "k": [5]}))
    write(tmp_path / "other=1/b", pa.table({"_col0": [2]}), "orc")
    (tmp_path / "empty").write_bytes(b"ORC")
    files = {
        "empty": {"format": "orc", "partition": {"k": "3"}},
        "k=9/a": {"format": "parquet", "partition": {"k": "01"}},
        "other=1/b": {"format": "orc", "partition": {"k": None}},
    }
    source = planned(files, {"n": pa.int64(), "text": pa.string(), "k": pa.string()}, kind="hive")
    assert read_arrow(source).to_pydict() == {"n": [1, 2], "text": ["x", None], "k": ["01", None]}


@pytest.mark.parametrize(
    ("values", "type_"),
    [([2**40], pa.int32()), ([{"old": 1}], pa.struct({"new": pa.int64()}))],
    ids=["narrower", "struct"],
)
def test_a_value_that_the_tables_type_would_lose_is_refused(tmp_path, planned, values, type_):
    write(tmp_path / "part", pa.table({"v": values}))
    with pytest.raises(DataError, match=r"part: the column v is .* in this file, but .* in the table"):
        read_arrow(planned({"part": {"format": "parquet"}}, {"v": type_}))
