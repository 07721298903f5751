"""Which rows count: those that their table has not deleted, and that the input's filter keeps."""

import base64
import zlib
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ..._backends.row_filter import Filter, matches
from .._executor import pulse
from .formats import Format, Kinds
from .pieces import Block, Piece, rows_in, stored_blocks


class Selection:
    def __init__(self, format: Format, row_filter: Filter | None, tested: Kinds) -> None:
        """`tested` has the filter's columns."""
        self._format, self._filter, self._tested = format, row_filter, tested

    def counts(self, pieces: list[Piece]) -> list[int]:
        return [int(self._mask(piece).sum()) for piece in pieces]

    def blocks(self, piece: Piece, kinds: Kinds, skip: int) -> Iterator[Block]:
        """The rows that count, after the first `skip` of them."""
        # The filter must see the values that it saw when the rows were counted, whatever type the script asks for.
        is_known = not self._filter or any(kinds.get(name, kind) != kind for name, kind in self._tested.items())
        mask, end = self._mask(piece) if is_known else _live_rows(piece), 0
        for block in stored_blocks(self._format, piece, kinds if is_known else {**self._tested, **kinds}):
            pulse()
            own = mask[end : (end := end + rows_in(block))]
            if not is_known:
                self._narrow(own, block)
            if len(picks := pa.array(np.flatnonzero(own)[skip:])):
                yield {name: block[name].take(picks) for name in kinds}
            skip = max(0, skip - int(own.sum()))

    def _mask(self, piece: Piece) -> np.ndarray:
        with piece.file.naming_errors():
            mask, end = _live_rows(piece), 0
            for block in stored_blocks(self._format, piece, self._tested) if self._filter else ():
                pulse()
                self._narrow(mask[end : (end := end + rows_in(block))], block)
        return mask

    def _narrow(self, mask: np.ndarray, block: Block) -> None:
        """The filter sees no deleted row, which may hold a value that it cannot compare."""
        assert self._filter
        live = block if mask.all() else {name: block[name].filter(pa.array(mask)) for name in self._tested}
        mask[mask.copy()] = matches(self._filter, live).to_numpy(zero_copy_only=False)


def narrowed(piece: Piece, rows: int) -> Piece:
    """The piece, of which so many rows count."""
    part = piece.part._replace(rows=rows, decoded_bytes=piece.part.decoded_bytes * rows // piece.part.rows)
    return piece if rows == piece.part.rows else piece._replace(part=part, stored=piece.part)


def _live_rows(piece: Piece) -> np.ndarray:
    first, found = piece.first, np.ones((piece.stored or piece.part).rows, bool)
    if piece.file.deleted:
        bitmap = _bitmap(piece.file.deleted)[first // 8 : (first + len(found)) // 8 + 1]
        deleted = np.unpackbits(bitmap, bitorder="little")[first % 8 :][: len(found)]
        found[: len(deleted)] = deleted == 0
    return found


@lru_cache(maxsize=16)
def _bitmap(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "uint8")
