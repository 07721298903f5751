"""The rows of a feed that one worker holds until they are trained on, each under the address that the chief gave it."""

import threading
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ADDRESS = "tony row address"  # the last column of a table that is stored or sent
_ROW_BITS = 32


def addresses_in(delivery: int, rows: int) -> np.ndarray:
    """A delivery is what one of Spark's tasks sends in one call."""
    return np.arange(rows, dtype="int64") + (delivery << _ROW_BITS)


def deliveries_of(addresses: np.ndarray) -> set[int]:
    return set(pc.unique(addresses >> _ROW_BITS).to_pylist())


class Needed(NamedTuple):
    """The deliveries whose rows may still be asked for."""

    listed: Collection[int]
    all_from: int


class RowStore:
    def __init__(self) -> None:
        self._tables: list[tuple[set[int], pa.Table]] = []
        self._lock = threading.Lock()

    def put(self, table: pa.Table) -> None:
        deliveries = deliveries_of(table[ADDRESS].to_numpy())
        with self._lock:
            self._tables = [*self._tables, (deliveries, table)]

    def has(self, addresses: np.ndarray) -> np.ndarray:
        stored = [each[ADDRESS].to_numpy() for each in self._with_some_of(addresses)]
        return np.isin(addresses, np.concatenate([addresses[:0], *stored]))

    def take(self, addresses: np.ndarray, more: pa.Table | None = None) -> pa.Table:
        """From here, or from `more`."""
        table = pa.concat_tables([*self._with_some_of(addresses), *filter(None, [more])])
        places = pc.index_in(addresses, table[ADDRESS].combine_chunks())
        assert not places.null_count
        return table.take(places)

    def keep_only(self, needed: Needed) -> None:
        with self._lock:
            self._tables = [
                (deliveries, table)
                for deliveries, table in self._tables
                if not deliveries.isdisjoint(needed.listed) or max(deliveries) >= needed.all_from
            ]

    def _with_some_of(self, addresses: np.ndarray) -> list[pa.Table]:
        wanted = deliveries_of(addresses)
        return [table for deliveries, table in self._tables if deliveries & wanted]
