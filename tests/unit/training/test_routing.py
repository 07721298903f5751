"""A feed's rows go straight to the workers that train on them. The servers are real, and share this process."""

from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony._backends.clusters.certificate import new_certificate
from airflow_tony.training._live import row_queue
from airflow_tony.training._live.fed_rows import FedRows
from airflow_tony.training._live.routing import keeping_places
from airflow_tony.training._live.row_queue import RowQueue
from airflow_tony.training._live.server import TaskServer
from airflow_tony.training._spark_flink.feeding import _Workers, deliveries

ROWS, STEP_ROWS, WINDOW_ROWS = 20_000, 50, 2000


@pytest.fixture(scope="module")
def tls():
    return [each.decode() for each in new_certificate()]


class Gang:
    def __init__(self, workers, tls, running):
        self.received = Counter()
        self.workers = [FedRows("key", workers, partial(self._clean, rank)) for rank in range(workers)]
        self.servers = [running.enter_context(TaskServer("127.0.0.1:0", *tls, "token")) for _ in self.workers]
        self.chief, self.sender = self.workers[0], _Workers()
        running.callback(self.sender.close)
        for rank, server in enumerate(self.servers):
            self.workers[rank].serve(server)
            endpoint = {"host": "127.0.0.1", "port": server.port, "certificate": tls[0], "token": "token"}
            self.chief.router.endpoints[rank] = endpoint
        self.chief.router.begin_pass(is_routing=True)
        self.queue = RowQueue({}, STEP_ROWS, WINDOW_ROWS, [7], keeping_places)
        self.passed_on = 0

    def _clean(self, rank, table):
        self.received[rank] += len(table)
        return table.select(["id"])

    def deliver(self, *spans):
        """They all begin before the first ends, and end in the opposite order."""
        with ExitStack() as under_way:
            begun = [under_way.enter_context(self.chief.router.delivery(len(each), STEP_ROWS)) for each in spans]
            for ids, delivery in reversed(list(zip(spans, begun, strict=True))):
                route = partial(self.sender.route, pa.table({"id": ids, "hash": ids}))
                self.queue.add(str(ids[0]), 0, self.chief.accept(route, delivery)[0])

    def next_batches(self, is_whole):
        """The ids of each step of the next window."""
        window, router, count = self.queue.next_window(), self.chief.router, len(self.workers)
        router.collect(window)
        router.note_needed(lambda: [*self.queue.tables(), window.rows.table])
        self.chief.keep_only(router.needed)
        size, parts = window.size, []
        for rank, worker in enumerate(self.workers):
            share = (0, 1) if is_whole else (rank, count)
            references = window.share(*share).table
            answer, sent = self.chief.reply_to(rank, references)
            self.passed_on += len(sent) if rank and sent else 0
            rows = worker.rows_from(answer, sent) if rank else worker.own_rows(references)
            grid = rows["id"].to_numpy().reshape(size.steps, -1)
            parts.append([grid[step, : len(size.places(step, *share))].tolist() for step in range(size.steps)])
        assert not is_whole or all(each == parts[0] for each in parts)
        return parts[0] if is_whole else [list(chain(*step)) for step in zip(*parts, strict=True)]

    def one_pass(self, is_whole=False, at_half=lambda: None):
        cuts = np.sort(np.random.default_rng(0).choice(np.arange(1, ROWS), 39, replace=False))
        spans, batches = np.split(np.arange(ROWS), cuts), []
        for number in range(0, len(spans), 2):
            self.deliver(*spans[number : number + 2])
            while sum(map(len, self.queue.tables())) > WINDOW_ROWS:
                batches += self.next_batches(is_whole)
            if number == len(spans) // 2:
                at_half()
        self.queue.end()
        return batches + self.next_batches(is_whole)


@pytest.fixture
def gang(tls, monkeypatch):
    monkeypatch.setattr(row_queue, "_IDLE_SECONDS", 0)
    with ExitStack() as running:
        yield lambda workers: Gang(workers, tls, running)


def test_any_number_of_workers_gets_the_same_shuffled_batches_and_hardly_a_row_passes_through_the_chief(gang):
    alone = gang(1).one_pass()
    assert sorted(np.concatenate(alone)) == list(range(ROWS))
    assert np.median([np.ptp(batch) for batch in alone]) > 0.9 * WINDOW_ROWS
    for workers in (2, 7):
        several = gang(workers)
        assert several.one_pass() == alone
        assert sum(several.received.values()) == ROWS and max(several.received.values()) < 1.15 * ROWS / workers
        assert several.passed_on < 0.02 * ROWS
        held = sum(len(table) for worker in several.workers for _, table in worker._store._tables)
        assert held < 2 * WINDOW_ROWS
    assert gang(3).one_pass(is_whole=True) == alone


def test_if_spark_cannot_reach_a_worker_its_rows_go_through_the_chief(gang, capsys):
    several = gang(3)

    def close_to_spark():
        del several.servers[2].exchanges["key put"]

    assert several.one_pass(at_half=close_to_spark) == gang(1).one_pass()
    assert capsys.readouterr().out.count("the rest of this pass goes through the chief") == 1


@pytest.mark.parametrize(
    ("row_bytes", "least_rows", "sizes"), [(8, 1, [10] * 5), (8, 25, [30, 20]), (2**20, 25, [7, 10, 10, 10, 10, 3])]
)
def test_sparks_batches_are_joined_up_to_a_number_of_rows_and_of_bytes(row_bytes, least_rows, sizes):
    table = pa.table({"id": range(50), "bytes": [b"x" * row_bytes] * 50})
    joined = list(deliveries(table.to_batches(10), least_rows))
    assert list(map(len, joined)) == sizes and pa.concat_tables(joined) == table
