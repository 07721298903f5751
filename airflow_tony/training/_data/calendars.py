"""Spark 2 and Hive count the days before 15 October 1582 by the Julian calendar, and Spark 3 and Arrow do not."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

JULIAN = "julian"
_FIRST_GREGORIAN_DAY = -141_427


def calendar_of(properties: Mapping[str, bytes]) -> str:
    """As the writer of a Parquet or Avro file has noted it. Empty if it has not."""
    spark = properties.get("org.apache.spark.version")
    hive = properties.get("writer.date.proleptic") or properties.get("writer.proleptic")
    if "org.apache.spark.legacyDateTime" in properties or (spark or b"").startswith(b"2.") or hive == b"false":
        return JULIAN
    return "gregorian" if spark or hive else ""


def from_julian(values: pa.Array) -> pa.Array:
    """So that 0001-01-01, which often means "always", stays that date. Any other type stays as it is."""
    if values.type != pa.date32() or not len(values):
        return values
    days = values.view(pa.int32()).fill_null(0).to_numpy()
    if days.min() >= _FIRST_GREGORIAN_DAY:
        return values
    year = (4 * (days.astype("int64") + 719_470) + 3) // 1461  # counted from March
    days = np.where(days < _FIRST_GREGORIAN_DAY, days - year // 100 + year // 400 + 2, days).astype("int32")
    return pa.array(days, pa.date32(), mask=values.is_null().to_numpy(zero_copy_only=False))


def with_gregorian_dates(table: pa.Table, calendar: str) -> pa.Table:
    for number, field in enumerate(table.schema if calendar == JULIAN else ()):
        if field.type == pa.date32():
            table = table.set_column(number, field, from_julian(table.column(number).combine_chunks()))
    return table
