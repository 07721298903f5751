"""A task of TonyPredictOperator. It scores those of its parts that are not stored yet."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ._context import context, own_share
from ._data.catalog import Catalog
from ._data.pieces import Piece
from ._data.read_options import ReadOptions
from ._errors import DataError
from ._executor import ask, call, note, pulse
from ._export.predictor import Predictor
from ._protocol import GetOutputTable, ListScoredParts, SetSharedValue, StoreScoredPart
from ._table_scores import TableLayout

_PART_BYTES = 128 * 1024 * 1024
_PARTS_PER_WORKER = 4
_ROW_GROUP_BYTES = 32 * 1024 * 1024


class _RowRange(NamedTuple):
    piece: Piece
    skip: int
    rows: int


class _Scorer:
    def __init__(self, catalog: Catalog, folder: Path, settings: dict[str, Any]) -> None:
        self._catalog, self._keys, self._batch_size = catalog, settings["key_columns"], settings["batch_size"]
        self._predictor, self._columns = Predictor.load(folder, settings["signature"]), settings["columns"]
        if clash := set(self._keys) & set(self._predictor.outputs):
            raise DataError(f"key_columns: {clash.pop()} is also the name of an output of the model. Rename one.")
        self._schema = self._predictor.schema(catalog, self._columns, settings.get("fill"))
        self._kinds = {**self._schema.kinds, **{key: self._key_kind(key) for key in self._keys}}

    def score(self, row_range: _RowRange) -> Iterator[pa.Table]:
        left, file, size = row_range.rows, row_range.piece.file, self._batch_size
        for block in self._catalog.read(row_range.piece, self._kinds, row_range.skip):
            block = {name: values[:left] for name, values in block.items()}
            with file.naming_errors():
                cleaned = self._schema.cleaned(block)
            batches = self._predictor.batches(cleaned, self._schema, self._catalog.names, self._columns, size)
            for first, outputs in zip(range(0, len(cleaned), size), batches, strict=True):
                pulse()
                yield pa.table({**{key: block[key][first : first + size] for key in self._keys}, **outputs})
            if not (left := left - len(cleaned)):
                return

    def _key_kind(self, key: str) -> str:
        """Text that only looks like a number, as 007 does, stays text."""
        try:
            kind = self._catalog.kind(key)
        except DataError:  # it may be numbers with words among them
            if not self._catalog.format.is_text:
                raise
            return self._catalog.kind(key, dtype="string")
        is_guessed = self._catalog.format.is_text or kind == "digits"
        return "string" if is_guessed and kind not in ("int", "bool", "date") else kind


def _parts(catalog: Catalog) -> list[list[_RowRange]]:
    """The first start fixes their size, so that a later one with other workers finds the same parts."""
    decoded = sum(piece.part.decoded_bytes for piece in catalog.pieces)
    count = max(own_share()[1] * _PARTS_PER_WORKER, decoded // _PART_BYTES)
    size = ask(SetSharedValue(key=f"rows in a part of {catalog.fingerprint}", value=-(-catalog.rows // count)))
    parts: list[list[_RowRange]] = []
    room = 0
    for piece in catalog.pieces:
        rows = -(-piece.part.rows // max(1, piece.part.rows // size))
        for skip in range(0, piece.part.rows, rows):
            if room <= 0:
                parts.append([])
                room = size
            parts[-1].append(_RowRange(piece, skip, min(rows, piece.part.rows - skip)))
            room -= parts[-1][-1].rows
    return parts


def _write(scorer: _Scorer, part: list[_RowRange], path: Path, layout: TableLayout | None) -> None:
    writer, waiting, size = None, [], 0
    options = layout.parquet_options if layout else {}
    for row_range in part:
        for table in map(layout.fitted, scorer.score(row_range)) if layout else scorer.score(row_range):
            writer = writer or pq.ParquetWriter(
                path, table.schema, coerce_timestamps="us", allow_truncated_timestamps=True, **options
            )
            with row_range.piece.file.naming_errors():
                waiting.append(table.cast(writer.schema))
            if (size := size + table.nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting, size = [], 0
    assert writer
    if waiting:
        writer.write_table(pa.concat_tables(waiting))
    writer.close()


def main() -> None:
    settings, me = json.loads(sys.argv[1]), context()
    catalog = Catalog("data", ReadOptions(**{each.name: settings.get(each.name) for each in fields(ReadOptions)}))
    scorer = _Scorer(catalog, Path(os.environ["TONY_INPUT_MODEL"]), settings)
    parts, kept = _parts(catalog), set(ask(ListScoredParts()))
    layout = TableLayout(table) if (table := ask(GetOutputTable())) else None
    share, shares = own_share()
    mine = {f"part-{number:05}.parquet": parts[number] for number in range(share, len(parts), shares)}
    missing = [name for name in mine if name not in kept]
    note(f"Scoring {len(missing)} of this task's {len(mine)} parts.")
    for done, name in enumerate(missing, len(mine) - len(missing) + 1):
        with tempfile.TemporaryDirectory() as scratch:
            _write(scorer, mine[name], Path(scratch, name), layout)
            ask(StoreScoredPart(path=str(Path(scratch, name))))
        assert me.checkpoint_dir
        (me.checkpoint_dir / "parts").write_text(str(done))  # a checkpoint is what renews the job's restarts
        call(done, {}, commit=True)
    call(len(mine), {"rows": catalog.rows, "parts": len(parts)})


if __name__ == "__main__":
    main()
