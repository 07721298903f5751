"""A DataFrame as the rows of a feed: in an order that every attempt repeats, each with a hash that proves it."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, DateType, NumericType, TimestampType

from airflow_tony._core.drivers.shipping import importer
from airflow_tony._errors import InputError
from airflow_tony.spark._tasks import column, first_rows, in_each_partition, is_connect

_HASH = "tony row hash"
_SHUFFLE_KEY = "tony shuffle key"
_SAMPLED_ROWS = 256
_SIZED = (NumericType, BooleanType, DateType, TimestampType)
_UNORDERED = re.compile(r"(?<!Broadcast)Exchange|JDBCRelation|Scan ExistingRDD")


class Frame:
    def __init__(self, name: str, frame: DataFrame, sort: bool | None) -> None:
        if not hasattr(frame, "mapInArrow"):
            raise TypeError(f"{name} must be a Spark DataFrame, not a {type(frame).__name__}.")
        if frame.isStreaming:
            raise InputError(f"{name} is a stream. Write it to a folder, and set the input's mode to follow.")
        if len(set(frame.columns)) < len(frame.columns):
            raise InputError(f"{name} has two columns with the same name. Rename or drop one.")
        self.name, self.spark, self._frame = name, frame.sparkSession, frame
        self._sorts = _may_come_in_any_order(frame) if sort is None else sort
        self._sample: pa.Table | None = None

    def sample(self) -> pa.Table:
        """Rows are computed only where a type does not tell a column's size."""
        if self._sample is None:
            is_sized = all(isinstance(field.dataType, _SIZED) for field in self._frame.schema)
            self._sample = first_rows(self._frame, 0 if is_sized else _SAMPLED_ROWS)
        return self._sample

    @cached_property
    def _partitions(self) -> int:
        """A number of its own, since Spark's choice would change with the cluster's size."""
        if is_connect(self.spark):
            return int(self.spark.conf.get("spark.sql.shuffle.partitions"))
        return max(int(self._frame.rdd.getNumPartitions()), 1)

    def rows(self, names: Sequence[str], seed: int | None) -> DataFrame:
        columns = list(map(column, names))
        rows = self._frame.select(*columns, F.xxhash64(*columns).alias(_HASH))
        rows = rows.sortWithinPartitions(_HASH) if self._sorts else rows
        return rows if seed is None else _shuffled(rows, seed, self._partitions)

    def send(self, endpoint: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[dict[str, Any]]:
        """`wanted` is the chief's request."""
        load, rows = importer(), self.rows(wanted["columns"], wanted["seed"])
        return in_each_partition(
            rows, lambda batches, number: load("feeding").send(batches, endpoint, wanted, f"{number}")
        )


def _shuffled(rows: DataFrame, seed: int, partitions: int) -> DataFrame:
    """Each partition becomes a random sample of all rows. By a row's place, since equal rows must not stay together."""
    keyed = rows.withColumn(_SHUFFLE_KEY, F.xxhash64(F.monotonically_increasing_id(), F.lit(seed)))
    return keyed.repartition(partitions, _SHUFFLE_KEY).sortWithinPartitions(_SHUFFLE_KEY).drop(_SHUFFLE_KEY)


def _may_come_in_any_order(frame: DataFrame) -> bool:
    """A shuffle's blocks reach a task as they are fetched, and nothing is known of an RDD or a database."""
    # `explain` prints the plan, and capturing that would mix it with the output of other threads.
    plan = frame._explain_string() if is_connect(frame.sparkSession) else frame._jdf.queryExecution().simpleString()
    return bool(_UNORDERED.search(plan))
