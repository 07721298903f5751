"""Gives scores the columns and the types of the table that they are added to."""

import base64
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._backends.row_filter import VARCHAR_LENGTH, char_length
from ._errors import DataError


class TableLayout:
    def __init__(self, table: dict[str, Any]) -> None:
        self._name, self._partition = table["name"], {key.lower(): text for key, text in table["partition"].items()}
        self._schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(table["schema"])))
        # Hive before 4.0 reads no other timestamps.
        self.parquet_options = {"use_deprecated_int96_timestamps": table["kind"] == "hive"}

    def fitted(self, scores: pa.Table) -> pa.Table:
        """Columns are matched by name in any case. As in Spark's INSERT, one that the scores lack is null."""
        given = {name.lower(): scores[name] for name in scores.column_names}
        for name in given.keys() - self._partition.keys() - {name.lower() for name in self._schema.names}:
            raise DataError(
                f"The scores have the column {name}, which {self._name} lacks: it has {', '.join(self._schema.names)}. "
                "Add the column to the table, or rename the model's output."
            )
        for key, text in self._partition.items():
            if key in given and not _are_all(given[key], text):
                raise DataError(
                    f"The key column {key} has other values than {text}, the partition that the scores are for. "
                    "Filter the data with `where`."
                )
            given[key] = pa.repeat(text, len(scores))
        return pa.table([self._column(field, given, len(scores)) for field in self._schema], self._schema)

    def _column(self, field: pa.Field, given: dict[str, Any], rows: int) -> Any:
        values = given.get(field.name.lower(), pa.nulls(rows, field.type))
        if values.null_count and not field.nullable:
            raise DataError(f"{self._name} allows no null in {field.name}, but the scores have no value for it.")
        try:
            return _cast(values, field)
        except (pa.ArrowException, ValueError) as error:
            raise DataError(f"The scores do not suit the column {field.name} of {self._name}: {error}.") from None


def _cast(values: Any, field: pa.Field) -> Any:
    """As Spark's INSERT does, so that a key still matches its source."""
    if pa.types.is_decimal(values.type) and pa.types.is_floating(field.type):
        values = values.cast(pa.string())  # Arrow's own cast can miss the nearest float
    if pa.types.is_timestamp(values.type) and field.type in (pa.string(), pa.large_string()):
        raise ValueError("it is text, and they have timestamps")
    values = values.cast(field.type)
    if not (most := char_length(field) or int((field.metadata or {}).get(VARCHAR_LENGTH, 0))):
        return values
    if (longest := pc.max(pc.utf8_length(pc.utf8_rtrim(values, " "))).as_py() or 0) > most:
        raise ValueError(f"it holds {most} characters, and a value has {longest}")
    return pc.utf8_slice_codeunits(values, 0, most)


def _are_all(values: pa.ChunkedArray, text: str) -> bool:
    try:
        return bool(pc.all(pc.equal(values, pa.scalar(text).cast(values.type)), skip_nulls=False).as_py())
    except pa.ArrowException:
        return False
