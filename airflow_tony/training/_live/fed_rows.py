"""One task's part in moving a feed's rows: it takes those that Spark sends it, and turns references into rows."""

import base64
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._executor import note
from .client import TaskClient
from .routing import CHIEF, Delivery, Router
from .row_store import ADDRESS, Needed, RowStore
from .server import Receive, Reply, TaskServer


class FedRows:
    """`router` is in use only on the chief."""

    def __init__(self, key: str, workers: int, clean: Callable[[pa.Table], pa.Table]) -> None:
        self._put_verb, self._get_verb, self._clean = f"{key} put", f"{key} get", clean
        self._store = RowStore()
        self.router = Router(workers, self._store, self._fetch)
        self._clients: dict[int, TaskClient] = {}
        self._lock = threading.Lock()

    def serve(self, server: TaskServer) -> None:
        server.exchanges |= {self._put_verb: self._receive, self._get_verb: self._send}

    def accept(self, receive: Receive, delivery: Delivery) -> tuple[pa.Table, np.ndarray]:
        """On the chief. Returns the references and the hashes of a delivery's rows."""
        routes = None
        if delivery.holders is not None:
            endpoints = [endpoint for _, endpoint in sorted(self.router.endpoints.items())]
            changes = np.flatnonzero(np.diff(delivery.holders, prepend=-1))
            runs = [delivery.holders[changes].tolist(), np.diff(changes, append=len(delivery.holders)).tolist()]
            routes = {"verb": self._put_verb, "delivery": delivery.number, "endpoints": endpoints, "runs": runs}
        table = receive(routes)
        if not (is_routed := table.num_columns == 1):
            self._put(table, delivery.addresses)
            with self._lock:
                if routes and self.router.is_routing:
                    self.router.is_routing = False
                    note("A worker did not take its rows from Spark, so the rest of this pass goes through the chief.")
        return delivery.references(is_routed=is_routed), table.columns[-1].to_numpy()

    def own_rows(self, references: pa.Table) -> pa.Table:
        """On the chief."""
        rows = self.router.rows_for(CHIEF, references)
        assert rows
        return rows.drop_columns(ADDRESS)

    def reply_to(self, rank: int | None, references: pa.Table) -> Reply:
        """On the chief: what `rows_from` needs. `rank` is None for a task that holds no rows."""
        addresses = base64.b64encode(references[ADDRESS].to_numpy().astype("<i8").tobytes()).decode()
        return {"addresses": addresses, "needed": self.router.needed}, self.router.rows_for(rank, references)

    def rows_from(self, answer: Mapping[str, Any], sent: pa.Table | None) -> pa.Table:
        self.keep_only(Needed(*answer["needed"]))
        addresses = np.frombuffer(base64.b64decode(answer["addresses"]), "<i8")
        rows = sent if sent and len(sent) == len(addresses) else self._store.take(addresses, sent)
        return rows.drop_columns(ADDRESS)

    def keep_only(self, needed: Needed) -> None:
        self._store.keep_only(needed)

    def _put(self, table: pa.Table, addresses: np.ndarray) -> None:
        self._store.put(self._clean(table).append_column(ADDRESS, pa.array(addresses)))

    def _receive(self, receive: Receive) -> Reply:
        table = receive(None)
        self._put(table, table[ADDRESS].to_numpy())
        return "taken", None

    def _send(self, receive: Receive) -> Reply:
        return "sent", self._store.take(receive(None)[ADDRESS].to_numpy())

    def _fetch(self, rank: int, addresses: np.ndarray) -> pa.Table:
        with self._lock:
            client = self._clients[rank] = self._clients.get(rank) or TaskClient(self.router.endpoints[rank])
        try:
            return client.exchange(self._get_verb, pa.table({ADDRESS: addresses}))[1]
        except ConnectionError:
            self._clients.pop(rank, None)  # or gRPC would wait ever longer before it connects again
            raise
