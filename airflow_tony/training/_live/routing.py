"""The chief decides which worker each of a feed's rows goes to, so that Spark can send it straight there.

Rows get the places of a batch in turn, whatever the number of workers, and the shuffle moves them only between steps.
The chief's queue then holds just a reference to each row. The few rows that end in another place, and all rows of a
worker that reads whole batches, pass through the chief.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._data.order import first_of
from .row_store import ADDRESS, Needed, RowStore, addresses_in, deliveries_of
from .window import Window

CHIEF = 0
_PARALLEL_CALLS = 8


class Delivery(NamedTuple):
    number: int
    places: np.ndarray
    holders: np.ndarray | None  # the rank of each row's worker, unless all go to the chief

    @property
    def addresses(self) -> np.ndarray:
        return addresses_in(self.number, len(self.places))

    def references(self, *, is_routed: bool) -> pa.Table:
        holders = self.holders if is_routed else np.full(len(self.places), CHIEF)
        return pa.table({ADDRESS: self.addresses, "place": self.places, "holder": holders})


class Router:
    def __init__(self, workers: int, store: RowStore, fetch: Callable[[int, np.ndarray], pa.Table]) -> None:
        """`fetch` gets rows by their addresses from the worker of that rank."""
        self.endpoints: dict[int, Mapping[str, Any]] = {}  # by rank, of the workers that take rows
        self.is_routing = False
        self.needed = Needed([], 0)
        self._workers, self._store, self._fetch = workers, store, fetch
        self._deliveries = self._rows = 0
        self._under_way: set[int] = set()
        self._lock = threading.Lock()

    def begin_pass(self, *, is_routing: bool) -> None:
        self._rows, self.is_routing = 0, is_routing

    @contextmanager
    def delivery(self, rows: int, step_rows: int) -> Iterator[Delivery]:
        """Its references must be in the queue before the block ends."""
        with self._lock:
            number, places = self._deliveries, np.arange(self._rows, self._rows + rows) % step_rows
            self._deliveries, self._rows = number + 1, self._rows + rows
            self._under_way.add(number)
        holders = None
        if self.is_routing and len(self.endpoints) == self._workers > 1:
            ends = [first_of(step_rows, rank + 1, self._workers) for rank in range(self._workers)]
            holders = np.searchsorted(ends, places, "right")
        try:
            yield Delivery(number, places, holders)
        finally:
            with self._lock:
                self._under_way.remove(number)

    def note_needed(self, references: Callable[[], Iterable[pa.Table]]) -> None:
        """`references` gives those in the queue, and in the windows that a worker may still ask for."""
        with self._lock:  # first, since a delivery moves from here to the queue
            listed, all_from = set(self._under_way), self._deliveries
        listed.update(*(deliveries_of(each[ADDRESS].to_numpy()) for each in references()))
        self.needed = Needed(sorted(listed), all_from)

    def collect(self, window: Window) -> None:
        """Before the workers get their shares, since one that has had its last may exit."""
        if window.rows and window.rows.table["holder"].to_numpy().any():
            shares = (window.share(rank, self._workers).table for rank in range(self._workers))
            self._bring(pa.concat_tables(_not_held_by(rank, each) for rank, each in enumerate(shares)))

    def rows_for(self, rank: int | None, references: pa.Table) -> pa.Table | None:
        """Those that this worker does not hold, in order. The chief gets them all."""
        lacking = references if rank in (CHIEF, None) else _not_held_by(rank, references)
        self._bring(lacking)
        return self._store.take(lacking[ADDRESS].to_numpy()) if len(lacking) else None

    def _bring(self, references: pa.Table) -> None:
        addresses, holders = (_not_held_by(CHIEF, references)[name].to_numpy() for name in (ADDRESS, "holder"))
        is_away = ~self._store.has(addresses)
        ranks = np.unique(holders[is_away]).tolist()
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            for table in pool.map(lambda rank: self._fetch(rank, addresses[is_away & (holders == rank)]), ranks):
                self._store.put(table)


def keeping_places(references: pa.Table, shuffled: np.ndarray, step_rows: int) -> np.ndarray:
    """The order of a window in which the rows of each place take its steps as they are `shuffled`."""
    places = references["place"].to_numpy()
    by_place = shuffled[np.argsort(places[shuffled].astype(np.min_scalar_type(step_rows)), kind="stable")]
    counts = np.bincount(places)
    steps = np.arange(len(places)) - np.repeat(np.cumsum(counts) - counts, counts)
    slots = steps * step_rows + places[by_place]
    fits, order = slots < len(places), np.full(len(places), -1)
    order[slots[fits]] = by_place[fits]
    order[order < 0] = by_place[~fits]
    return order


def _not_held_by(rank: int | None, references: pa.Table) -> pa.Table:
    return references.filter(references["holder"].to_numpy() != rank)
