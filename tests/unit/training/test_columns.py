"""Nulls, and columns as pandas and Arrow write them."""

import base64
import math
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import encryption

from airflow_tony.training import DataError
from airflow_tony.training._data.source import Options, Source
from tests.support.tables import read_columns, write


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_columns_with_nulls_are_named_before_a_row_is_read(tmp_path, format):
    check_nulls_are_named(tmp_path, format)


def check_nulls_are_named(tmp_path, format):
    write(tmp_path / "part", pa.table({"age": [40.0, None], "city": [None, b"Oslo"], "n": [1, 2]}), format)
    with pytest.raises(DataError, match=r"age has a null in .*part.*fill=.*nulls too: city"):
        Source(Options(str(tmp_path)))
    assert read_columns(tmp_path, fill=0) == {"age": [40, 0], "city": [b"", b"Oslo"], "n": [1, 2]}
    assert read_columns(tmp_path, fill={"age": 30, "*": "?"})["city"] == [b"?", b"Oslo"]
    assert read_columns(tmp_path, columns=["n"]) == {"n": [1, 2]}
    with pytest.raises(DataError, match="age has a null"):  # a label is never made up unasked
        read_columns(tmp_path, label="age", fill=0)


@pytest.mark.parametrize(
    ("values", "options", "filled"),
    [
        ([1.0, None], {}, [1, 7]),
        ([1.0, math.nan], {}, [1, 7]),
        ([1.0, math.nan], {"dtypes": {"v": "int64"}}, [1, 7]),
        ([[1.0, math.nan]], {}, [[1, 7]]),
        ([[1, None]], {}, [[1, 7]]),
        ([[1, 2], None], {}, [[1, 2], [7, 7]]),
        ([{"type": 1, "size": 2, "indices": [0, 1], "values": [1.0, math.nan]}], {}, [[1, 7]]),
    ],
)
def test_a_null_or_nan_that_no_footer_shows_stops_when_it_is_met(tmp_path, values, options, filled):
    write(tmp_path / "part", pa.table({"v": values}), write_statistics=False)
    with pytest.raises(DataError, match="part: v has a null"):
        read_columns(tmp_path, **options)
    assert read_columns(tmp_path, fill={"v": 7}, **options) == {"v": filled}


def test_a_script_can_ask_for_nan_and_an_empty_array_is_no_null(tmp_path):
    write(tmp_path / "part", pa.table({"v": [None, math.nan], "tags": [[], [1, 2]]}))
    found = read_columns(tmp_path, fill={"v": math.nan})
    assert list(map(math.isnan, found["v"])) == [True, True] and found["tags"] == [[0, 0], [1, 2]]


def test_a_null_partition_is_a_null(tmp_path):
    for value in ("1", "__HIVE_DEFAULT_PARTITION__"):
        write(tmp_path / f"k={value}/part", pa.table({"v": [1]}))
    with pytest.raises(DataError, match="k has a null"):
        Source(Options(str(tmp_path)))


def test_the_unnamed_index_of_pandas_is_no_feature(tmp_path):
    pd.DataFrame({"v": [5, 6]}, index=[[9, 2], [1, 1]]).to_parquet(tmp_path / "a")
    pd.DataFrame({"v": [7]}).to_parquet(tmp_path / "b")
    assert read_columns(tmp_path) == {"v": [5, 6, 7]}


@pytest.mark.parametrize(
    ("first", "second", "dtype", "values"),
    [
        ([1], [2.5], "float32", [1, 2.5]),
        ([2**40 + 1], [2.0], "int64", [2**40 + 1, 2]),
        ([[1]], [[2.5]], "float64", [[1], [2.5]]),
        ([True], [2], "int32", [1, 2]),
        ([7], ["A7"], "string", [b"7", b"A7"]),
    ],
)
def test_a_column_whose_type_differs_between_files_is_read_as_asked(tmp_path, first, second, dtype, values):
    write(tmp_path / "a", pa.table({"v": first}))
    write(tmp_path / "b", pa.table({"v": second}))
    with pytest.raises(DataError, match="dtypes="):
        read_columns(tmp_path)
    assert read_columns(tmp_path, dtypes={"v": dtype}) == {"v": values}


def test_columns_come_in_one_order_whichever_file_is_first(tmp_path):
    for folder, layouts in {"one": ["ba", "ab"], "two": ["ab", "ba"]}.items():
        for number, names in enumerate(layouts):
            write(tmp_path / folder / str(number), pa.table({name: [ord(name)] for name in names}))
        assert list(read_columns(tmp_path / folder).items()) == [("a", [97, 97]), ("b", [98, 98])]


def test_an_extension_type_is_read_as_what_it_stores(tmp_path):
    pairs = pa.array([[1.0, 2.0]], pa.list_(pa.float32(), 2))
    tensor = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2]), pairs)
    table = pa.Table.from_pandas(pd.DataFrame({"month": pd.period_range("1970-03", periods=1, freq="M")}))
    table = table.append_column("pair", tensor).append_column("id", pa.array([b"u" * 16], pa.uuid()))
    assert read_columns(write(tmp_path / "part", table)) == {"month": [2], "pair": [[1, 2]], "id": [b"u" * 16]}


class OpenKeys(encryption.KmsClient):
    def wrap_key(self, key, _):
        return base64.b64encode(key)

    def unwrap_key(self, wrapped, _):
        return base64.b64decode(wrapped)


@pytest.mark.parametrize("has_plain_footer", [True, False])
def test_encrypted_parquet_is_refused_by_name(tmp_path, has_plain_footer):
    wanted = encryption.EncryptionConfiguration("f", column_keys={"c": ["secret"]}, plaintext_footer=has_plain_footer)
    factory = encryption.CryptoFactory(lambda _: OpenKeys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), wanted)
    write(tmp_path / "part", pa.table({"secret": [1], "open": [2]}), encryption_properties=properties)
    with pytest.raises(DataError, match="is encrypted"):
        read_columns(tmp_path)
    if has_plain_footer:
        assert read_columns(tmp_path, columns=["open"]) == {"open": [2]}


def test_names_that_one_file_has_in_two_cases_are_two_columns(tmp_path):
    write(tmp_path / "part-0", pa.table({"a": [1], "A": [2]}))
    write(tmp_path / "part-1", pa.table({"A": [3]}))
    assert read_columns(tmp_path, fill={"a": 0}) == {"a": [1, 0], "A": [2, 3]}


@pytest.mark.parametrize(
    ("notes", "day"),
    [
        ({"org.apache.spark.version": "2.4.8"}, date(1, 1, 1)),
        ({"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": ""}, date(1, 1, 1)),
        ({"writer.date.proleptic": "false"}, date(1, 1, 1)),
        ({"org.apache.spark.version": "3.5.0"}, None),
        ({}, None),
    ],
)
def test_an_early_date_is_read_by_the_calendar_that_its_writer_names(tmp_path, notes, day):
    stored = -719_164  # the first day of the Julian calendar
    write(tmp_path / "part", pa.table({"day": pa.array([stored, 5], pa.date32())}, metadata=notes))
    assert read_columns(tmp_path) == {"day": [(day - date(1970, 1, 1)).days if day else stored, 5]}
