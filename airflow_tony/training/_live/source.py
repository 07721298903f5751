"""A feed or a stream, with all that `training.dataset` was told about it. The chief orders its rows."""

import atexit
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from .._context import context, own_share
from .._data.columns import Column
from .._data.in_memory import InMemoryCatalog
from .._data.schema import Layout
from .._data.sharing import digest
from .._data.source import Options, chunk_steps, features_of, schema_of, with_weights
from .._errors import DataError
from .._executor import ask, note, pulse
from .._iterating import share_to_iterate
from .._protocol import FindEndpoint
from .client import TaskClient
from .fed_rows import FedRows
from .feeders import FeedRequest, feed_receiver
from .following import first_catalog, follow
from .routing import CHIEF, keeping_places
from .row_queue import RowQueue
from .server import WAIT_SECONDS, Receive, Reply, task_server
from .window import Share, WindowSize
from .window_buffer import WindowBuffer, WindowId

_WINDOW_BYTES = 64 * 1024 * 1024
_LAST_SHARES_SECONDS = 30
_RETRY_SECONDS = 0.2
_Answer = TypeVar("_Answer")
_made: Counter[str] = Counter()


class LiveSource:
    def __init__(self, options: Options, given: Mapping[str, Any], key: str | None = None) -> None:
        """`given` is what the job says of the input. `key` names this source in every task."""
        self.options, self.given, self.is_stream = options, given, given["mode"] == "follow"
        self.key = key or _new_key(options)
        self.next_chunks: Iterator[list[np.ndarray]] | None = None  # for the next iterator alone
        self.queue: RowQueue | None = None
        self._readings = self._windows = 0
        self._request = ""
        self._client: TaskClient | None = None
        self._buffer = WindowBuffer(own_share()[1] - 1) if context().is_chief else None
        self._fed = None if self.is_stream else FedRows(self.key, own_share()[1], self._cleaned)
        self._holder: int | None = None  # this worker's rank, if Spark may send it rows
        self.schema = self._serve_layout() if self._buffer else self._learn_layout()
        self.features = features_of(options, self.schema, given["name"])
        if self._fed and options.shuffle and own_share()[1] > 1 and not key:
            self._offer_to_hold(self._fed)

    def shuffle_seed(self, passes: int) -> int | None:
        return (self.options.seed << 20 ^ passes) % 2**62 if self.options.shuffle else None

    def begin(
        self,
        passes: int,
        state: Mapping[str, Any],
        shuffle_seed: int | None,
        batches_per_step: int = 1,
        *,
        reads_shares: bool,
    ) -> None:
        """Abandons the previous reading. Every worker makes the same calls."""
        if context().is_evaluator:
            raise DataError(
                f"An evaluator cannot read {self.given['name']}, since a feed or a stream goes only to the "
                "workers. Give the evaluator an input of files."
            )
        self._readings, self._windows = self._readings + 1, 0
        if not self._buffer:
            return
        options, variable = self.options, self.given["variable"]
        if self.queue:
            self.queue.close()
        window_rows = min(options.shuffle_window, _WINDOW_BYTES // self.schema.row_bytes)
        seed = [options.seed % 2**32, passes] if options.shuffle else None
        step_rows = options.batch_size * batches_per_step
        self.queue = RowQueue(state, step_rows, window_rows, seed, keeping_places if self._fed else None)
        if self._fed:
            self._fed.router.begin_pass(is_routing=reads_shares and shuffle_seed is not None)
            self._request, columns = uuid.uuid4().hex, list(self.schema.kinds)
            feed_receiver().add(FeedRequest(self._request, variable, columns, shuffle_seed, self.queue, self._fed))
        else:
            threading.Thread(target=follow, args=(variable, options, self.schema, self.queue), daemon=True).start()

    def stop_routing(self) -> None:
        """Each worker reads whole batches from now on."""
        if self._fed:
            self._fed.router.is_routing = False

    def advance(self) -> WindowId:
        """To the next window."""
        self._windows += 1
        window_id = self._readings, self._windows
        if self._buffer and self.queue:
            if not self.is_stream:
                feed_receiver().want(self._request)
            window = self.queue.next_window()
            if self._fed:
                self._until_reached(partial(self._fed.router.collect, window))
            self._buffer.add(window_id, window)
            if self._fed:
                self._fed.router.note_needed(self._references)
                self._fed.keep_only(self._fed.router.needed)
            if not (self.is_stream or window.rows or window.size.is_last):
                feed_receiver().check_timeout(self.given["variable"], self.given)
        return window_id

    def fetch(self, window_id: WindowId, share: int, shares: int) -> Share:
        if self._buffer:
            window = self._buffer.fetch(window_id, 0, 0)
            assert window
            found = window.share(share, shares)
            if self._fed and found.table:
                found = Share(found.size, self._until_reached(partial(self._fed.own_rows, found.table)))
        else:
            details = {"window_id": window_id, "share": share, "shares": shares, "reader": own_share()[0]}
            (size, fed), table = self._until_answered(
                lambda client: _or_none(client.exchange(self.key, holder=self._holder, **details))
            )
            found = Share(WindowSize(*size), self._fed.rows_from(fed, table) if self._fed and fed else table)
        if not found.size.rows:
            pulse()  # a wait for rows is no hang
        return found

    def chunks(self, found: Share, share: int, shares: int, *, is_padded: bool = True) -> Iterator[list[np.ndarray]]:
        """The columns and then the weights, each shaped [steps, rows, ...]."""
        size, width = found.size, found.size.width(shares)
        most = chunk_steps(self.schema, width, size.steps) if is_padded else 1
        for first in range(0, size.steps, most):
            assert found.table is not None
            counts = [len(size.places(step, share, shares)) for step in range(first, min(first + most, size.steps))]
            is_real = np.arange(width if is_padded else counts[0]) < np.array(counts)[:, None]
            arrays = found.table.slice(first * width, is_real.size).combine_chunks().to_batches()[0].columns
            dense = (column.dense(array) for column, array in zip(self.schema.columns, arrays, strict=True))
            columns = [values.reshape(*is_real.shape, *values.shape[1:]) for values in dense]
            yield with_weights(self.options, self.schema, columns, is_real)

    def one_pass(self) -> Iterator[list[np.ndarray]]:
        """For a script that iterates by itself."""
        share, shares, is_padded = share_to_iterate(self.options.whole)
        self.begin(self._readings, {}, self.shuffle_seed(self._readings), reads_shares=shares > 1)
        reading, is_last = self._readings, False
        while not is_last and reading == self._readings:
            found = self.fetch(self.advance(), share, shares)
            is_last = found.size.is_last
            yield from self.chunks(found, share, shares, is_padded=is_padded)

    def _serve_layout(self) -> Layout:
        assert self._buffer
        name, variable = self.given["name"], self.given["variable"]
        opened = task_server()[0]
        if self.is_stream:
            catalog = first_catalog(variable, self.options, name)
        else:
            catalog = InMemoryCatalog(feed_receiver().sample(variable, self.given), f"the feed of {name}")
        layout = schema_of(catalog, self.options)
        columns = [asdict(each) for each in layout.columns]
        opened.exchanges[self.key] = self._send_share
        opened.actions[self.key] = lambda: [columns, layout.row_bytes]
        if self._fed:
            opened.actions[f"{self.key} holder"] = partial(_add_holder, self._fed)
        atexit.register(partial(self._buffer.wait_until_served, _LAST_SHARES_SECONDS))
        return layout

    def _learn_layout(self) -> Layout:
        columns, row_bytes = self._until_answered(lambda client: client.ask(self.key))
        return Layout([Column(**{**each, "shape": tuple(each["shape"])}) for each in columns], row_bytes)

    def _offer_to_hold(self, fed: FedRows) -> None:
        try:
            server, endpoint = task_server()
        except (OSError, DataError) as error:
            note(f"The rows of {self.given['name']} go through the chief, since this worker cannot listen: {error}")
            return
        fed.serve(server)
        self._holder = own_share()[0]
        if self._holder == CHIEF:
            _add_holder(fed, CHIEF, endpoint)
        else:
            self._until_answered(lambda client: client.ask(f"{self.key} holder", rank=self._holder, endpoint=endpoint))

    def _references(self) -> list[pa.Table]:
        assert self.queue and self._buffer
        return [*self.queue.tables(), *(each.rows.table for each in self._buffer.windows() if each.rows)]

    def _cleaned(self, table: pa.Table) -> pa.Table:
        where = f"the feed of {self.given['name']}"
        try:
            return self.schema.cleaned({name: table[name].combine_chunks() for name in self.schema.kinds})
        except (ValueError, KeyError, pa.ArrowException) as error:
            raise DataError(f"Cannot read {where}: {error}.") from None

    def _send_share(
        self, _: Receive, window_id: list[int], share: int, shares: int, reader: int, holder: int | None
    ) -> Reply:
        assert self._buffer
        if not (window := self._buffer.fetch((window_id[0], window_id[1]), reader, WAIT_SECONDS)):
            return None, None
        size, table = window.share(share, shares)
        try:
            fed, table = self._fed.reply_to(holder, table) if self._fed and table else (None, table)
        except ConnectionError:  # it asks again
            return None, None
        return (size, fed), table

    def _until_reached(self, call: Callable[[], _Answer]) -> _Answer:
        """For a call to a worker. If that has crashed, the coordinator ends this task before the time is up."""
        deadline = time.monotonic() + self.given["silence_seconds"]
        while time.monotonic() < deadline:
            with suppress(ConnectionError):
                return call()
            time.sleep(_RETRY_SECONDS)
        return call()

    def _until_answered(self, call: Callable[[TaskClient], _Answer | None]) -> _Answer:
        """If the chief is gone for good, the coordinator ends this task too."""
        while True:
            began = time.monotonic()
            if not self._client and (found := ask(FindEndpoint())):
                self._client = TaskClient(found)
            with suppress(ConnectionError):
                client, self._client = self._client, None
                answer = call(client) if client else None
                self._client = client
                if answer is not None:
                    return answer
            time.sleep(max(0.0, began + _RETRY_SECONDS - time.monotonic()))


def _add_holder(fed: FedRows, rank: int, endpoint: Mapping[str, Any]) -> bool:
    fed.router.endpoints[rank] = endpoint
    return True


def _new_key(options: Options) -> str:
    name = digest(asdict(options))
    _made[name] += 1
    return f"{name}-{_made[name]}"


def _or_none(reply: Reply) -> Reply | None:
    return None if reply[0] is None else reply
