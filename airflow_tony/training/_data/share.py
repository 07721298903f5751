"""The rows that one worker takes from one pass, in the order in which they lie in the files."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .._executor import pulse
from .catalog import Catalog
from .order import Order
from .pieces import Piece, rows_in
from .rows import ColumnGroups, RowBlock
from .schema import Schema

THREADS = 4
WINDOW_BYTES = 32 * 1024 * 1024
_MOST_WINDOWS = 32  # while they may still grow: each more makes the writes to the disk smaller


class Pass(NamedTuple):
    order: Order
    number: int
    share: int
    shares: int
    is_padded: bool = True


class Share:
    """From a step to the end of its round. Its rows have slots: `width` for each of those steps."""

    def __init__(self, catalog: Catalog, schema: Schema, pass_: Pass, step: int, window_rows: int) -> None:
        self._catalog, self._schema, self._window_rows = catalog, schema, window_rows
        self.groups, order = ColumnGroups(schema.columns), pass_.order
        self.pass_, self.steps, self.width = pass_, range(step, order.round_of(step).stop), order.width(pass_.shares)
        self.size = len(self.steps) * self.width * schema.row_bytes  # an estimate, in bytes
        wanted = window_rows if order.is_sequential else len(self.steps) * self.width // _MOST_WINDOWS
        self.window_steps = max(1, min(max(window_rows, wanted), WINDOW_BYTES // schema.row_bytes) // self.width)
        self.windows = -(-len(self.steps) // self.window_steps)

    def following(self) -> "Share":
        """The same worker's, of the next round or else of the next pass."""
        passes, step = divmod(self.steps.stop, self.pass_.order.steps)
        pass_ = self.pass_._replace(number=self.pass_.number + passes)
        return Share(self._catalog, self._schema, pass_, step, self._window_rows)

    def pieces(self) -> Iterator[Iterator[RowBlock]]:
        """The blocks of each piece that has rows of it. A piece is fetched when its first block is asked for."""
        order, number, share, shares, _ = self.pass_
        wanted = order.positions(self.steps.start, share, shares)
        pieces = [self._catalog.pieces[each] for each in order.arranged(len(self._catalog.pieces), number)]
        for piece, end in zip(pieces, accumulate(piece.part.rows for piece in pieces), strict=True):
            begin = end - piece.part.rows
            if positions := range(max(begin, wanted.start), min(end, wanted.stop)):
                yield self._blocks(piece, positions.start - begin, positions)

    @cached_property
    def any_row(self) -> RowBlock:
        """A window with no rows still needs one to repeat as padding."""
        piece = self._catalog.pieces[self.pass_.order.arranged(len(self._catalog.pieces), self.pass_.number)[0]]
        with piece.file.naming_errors():
            return self.groups.rows(next(self._catalog.read(piece, self._schema.kinds)), np.full(1, -1))

    def _blocks(self, piece: Piece, skip: int, positions: range) -> Iterator[RowBlock]:
        with piece.file.naming_errors():
            for block in self._catalog.read(piece, self._schema.kinds, skip):
                pulse()
                count = rows_in(block)
                rows = self.groups.rows(block, self._slots(positions[:count]))
                if (is_wanted := rows.slots >= 0).any():
                    yield rows if is_wanted.all() else rows.take(np.flatnonzero(is_wanted))
                if not (positions := positions[count:]):
                    return

    def _slots(self, positions: range) -> np.ndarray:
        """Below zero for the rows of other shares, and of earlier steps."""
        order, number, share, shares, _ = self.pass_
        turns = order.shuffled(positions, number)
        if shares == 1:
            return np.asarray(turns - self.steps.start * self.width)
        step = turns // order.batch_size
        usual, last = (order.places(each, share, shares) for each in (0, order.steps - 1))
        is_last = step == order.steps - 1
        place = turns - step * order.batch_size - np.where(is_last, last.start, usual.start)
        is_own = (place >= 0) & (place < np.where(is_last, len(last), len(usual)))
        return np.where(is_own, (step - self.steps.start) * self.width + place, -1)
