"""Sends one partition to a run. It sends all of it every time, and the chief takes what the run lacks."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import DataError
from .._live.client import TaskClient
from .._live.progress import checksum
from .._live.row_store import ADDRESS, addresses_in

_MOST_BYTES = 8 * 1024 * 1024
_MOST_ROWS = 16_384
_PARALLEL_CALLS = 8
_WORKER_SECONDS = 20  # well within the deadline of the call to the chief, which stays open meanwhile


class _Workers:
    def __init__(self) -> None:
        self._clients: dict[int, TaskClient] = {}
        self._pool = ThreadPoolExecutor(_PARALLEL_CALLS)

    def route(self, rows: pa.Table, routes: Mapping[str, Any] | None) -> pa.Table:
        """Returns what the chief must get: only the hashes, if the workers have taken the rows."""
        if not routes:
            return rows
        holders, last = np.repeat(*routes["runs"]), rows.num_columns - 1
        addressed = rows.set_column(last, ADDRESS, pa.array(addresses_in(routes["delivery"], len(rows))))
        grouped, edges = addressed.take(np.argsort(holders, kind="stable")), [0, *np.cumsum(np.bincount(holders))]

        def send_to(rank: int) -> object:
            if rank not in self._clients:
                self._clients[rank] = TaskClient(routes["endpoints"][rank], _WORKER_SECONDS)
            return self._clients[rank].exchange(routes["verb"], grouped[edges[rank] : edges[rank + 1]])[0]

        try:
            answers = set(self._pool.map(send_to, np.unique(holders).tolist()))
        except (ConnectionError, DataError):  # the chief finds a bad row too, and fails the run
            return rows
        return rows.select([last]) if answers == {"taken"} else rows

    def close(self) -> None:
        self._pool.shutdown()
        for client in self._clients.values():
            client.close()


def deliveries(batches: Iterable[pa.RecordBatch], least_rows: int) -> Iterator[pa.Table]:
    """Spark's small batches are joined, since a call costs as much as thousands of narrow rows."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        most = max(1, min(_MOST_ROWS, _MOST_BYTES * len(batch) // (batch.nbytes + 1)))
        for part in (batch[begin : begin + most] for begin in range(0, len(batch), most)):
            held.append(part)
            rows, size = rows + len(part), size + part.nbytes
            if rows >= least_rows or size >= _MOST_BYTES // 2:
                yield pa.Table.from_batches(held).combine_chunks()
                held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def send(
    batches: Iterable[pa.RecordBatch], endpoint: Mapping[str, Any], wanted: Mapping[str, Any], origin: str
) -> dict[str, Any]:
    """The last column has a hash of each row. A chief that is gone is no error: the driver looks for the next."""
    first = before = 0
    with closing(TaskClient(endpoint)) as client, closing(_Workers()) as workers:
        for rows in deliveries(batches, min(wanted["window_rows"] // 2, 2 * _MOST_ROWS)):
            answer, where = "wait", {"request": wanted["request"], "origin": origin, "first": first, "before": before}
            try:
                while answer == "wait":
                    answer, _ = client.exchange("rows", partial(workers.route, rows), count=len(rows), **where)
            except ConnectionError as error:
                return {"origin": origin, "unreachable": str(error)}
            if answer != "taken":
                return {"origin": origin}
            first, before = first + len(rows), checksum(before, first, rows.columns[-1].to_numpy())
    return {"origin": origin, "sent": [first, before]}
