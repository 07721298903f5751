"""Scores get the types of the table that they are added to."""

import base64
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from airflow_tony._core.inputs.catalogs.spark_types import arrow_schema
from airflow_tony.training._errors import DataError
from airflow_tony.training._table_scores import TableLayout


def fitted(value, type_):
    schema = base64.b64encode(arrow_schema([{"name": "key", "type": type_}], ()).serialize())
    layout = TableLayout({"name": "ml.scores", "kind": "hive", "partition": {}, "schema": schema})
    return layout.fitted(pa.table({"key": [value]}))["key"][0].as_py()


@pytest.mark.parametrize(
    ("value", "type_", "stored"),
    [(Decimal("0.35"), "double", 0.35), (Decimal("0.375"), "float", 0.375), ("é1   ", "varchar(3)", "é1 ")],
)
def test_a_key_is_stored_as_spark_would_insert_it(value, type_, stored):
    assert fitted(value, type_) == stored


@pytest.mark.parametrize(
    ("value", "type_", "message"),
    [
        ("abc", "varchar(2)", "it holds 2 characters, and a value has 3"),
        ("abc", "char(2)", "it holds 2 characters"),
        (datetime(2024, 1, 2), "string", "it is text, and they have timestamps"),
    ],
)
def test_a_key_that_does_not_fit_its_column_stops_the_scoring(value, type_, message):
    with pytest.raises(DataError, match=f"do not suit the column key of ml.scores: {message}"):
        fitted(value, type_)
