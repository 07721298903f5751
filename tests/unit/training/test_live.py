"""The chief's account of rows that come while it trains, and the folders that streams commit to."""

import json
import os
from collections import Counter
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony._backends.clusters.certificate import new_certificate
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.commits import CommitTracker
from airflow_tony.training import DataError
from airflow_tony.training._live import row_queue
from airflow_tony.training._live.client import TaskClient
from airflow_tony.training._live.progress import checksum
from airflow_tony.training._live.row_queue import RowQueue
from airflow_tony.training._live.server import TaskServer
from tests.support.rig import write_files


@pytest.fixture(autouse=True)
def no_wait_for_rows(monkeypatch):
    monkeypatch.setattr(row_queue, "_IDLE_SECONDS", 0)


def attempt(queue, origin, ids, chance):
    """One of Spark's attempts at a partition, a batch for each `next`."""
    first = before = 0
    while first < len(ids):
        batch = ids[first : first + chance.randint(1, 9)]
        with queue.room_for(len(batch), 0) as is_granted:
            if is_granted:
                queue.add(origin, first, pa.table({"id": batch}), (before, batch * 7919))
                first, before = first + len(batch), checksum(before, first, batch * 7919)
        yield
    return [first, before]


def play(chance, partitions, state, trained):
    """One start, with attempts that race and die. Returns the state that it crashes with, or None at the end."""
    shares, step_rows = chance.randint(1, 4), chance.randint(1, 7)
    queue = RowQueue(json.loads(json.dumps(state)), step_rows, chance.randint(1, 30), [chance.randrange(9)])
    attempts, sent = [], {}
    while True:
        if len(sent) < len(partitions) and (not attempts or chance.random() < 0.1):
            origin = chance.choice([each for each in partitions if each not in sent])
            attempts = [*attempts[-3:], (origin, attempt(queue, origin, partitions[origin], chance))]
        for origin, sender in chance.sample(attempts, len(attempts)):
            try:
                next(sender)
            except StopIteration as end:
                sent[origin] = end.value
                attempts.remove((origin, sender))
        if len(sent) == len(partitions):
            queue.end(sent)
        window = queue.next_window()
        size, is_crashing = window.size, chance.random() < 0.05
        places = [chance.randint(0, size.steps) if is_crashing else size.steps for _ in range(shares)]
        for share, place in enumerate(places if window.rows else []):
            grid = window.share(share, shares).table["id"].to_numpy().reshape(size.steps, size.width(shares))
            for step in range(place):
                trained.update(grid[step, : len(size.places(step, share, shares))].tolist())
        if is_crashing:
            return queue.state(places)
        if size.is_last:
            return None


def test_each_row_is_trained_on_once_whatever_is_retried_speculated_or_restarted():
    crashes = 0
    for seed in range(150):
        chance = Random(seed)
        sizes = [chance.choice([0, 1, 5, 60]) for _ in range(chance.randint(1, 5))]
        partitions = {f"{n}": np.arange(sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))}
        state, trained = {}, Counter()
        while (state := play(chance, partitions, state, trained)) is not None:
            crashes += 1
        assert trained == dict.fromkeys(range(sum(sizes)), 1), seed
    assert crashes > 50


def test_the_queue_takes_no_more_than_two_windows_until_one_is_trained_on():
    queue = RowQueue({}, 10, 100, None)
    sender = attempt(queue, "0", np.arange(10_000), Random(0))
    for most in (200, 300):
        for _ in range(1000):
            next(sender)
        assert most <= queue.progress["0"].rows < most + 10
        queue.next_window()


def test_a_partition_that_comes_again_in_another_order_or_not_at_all_is_an_error():
    queue = RowQueue({}, 1, 100, None)
    next(attempt(queue, "0", np.arange(20), Random(0)))
    with pytest.raises(DataError, match="Partition 0 of the feed has other rows than before"):
        list(attempt(queue, "0", np.arange(20)[::-1], Random(1)))
    with pytest.raises(DataError, match="Partition 0"):
        queue.end({"1": [0, 0]})


def test_rows_that_fill_no_step_wait_for_more_unless_the_stream_is_idle():
    queue = RowQueue({}, 4, 100, None)
    queue.add("file", 0, pa.table({"id": range(6)}))
    assert [queue.next_window().size.rows for _ in range(2)] == [4, 0]
    queue.catch_up()
    assert queue.next_window().size == (2, 4, False)


def test_the_chiefs_server_answers_only_a_client_that_has_its_token_and_trusts_its_certificate():
    certificate, key = (each.decode() for each in new_certificate())
    with TaskServer("127.0.0.1:0", certificate, key, "right") as server:
        server.actions["greet"] = lambda name: f"hello {name}"
        server.exchanges["echo"] = lambda receive: ("echoed", receive(None))
        known = {"host": "127.0.0.1", "port": server.port, "certificate": certificate, "token": "right"}
        table = pa.table({"id": [1, 2]})
        assert TaskClient(known).ask("greet", name="you") == "hello you"
        assert TaskClient(known).exchange("echo", table) == ("echoed", table)
        with pytest.raises(DataError, match="unexpected keyword"):
            TaskClient(known).ask("greet", other=1)
        for wrong in ({"token": "wrong"}, {"token": ""}, {"certificate": new_certificate()[0].decode()}):
            for call in (lambda client: client.ask("greet", name="me"), lambda client: client.exchange("echo", table)):
                with pytest.raises(ConnectionError, match="does not answer"):
                    call(TaskClient({**known, **wrong}))


def test_a_followed_folder_yields_each_committed_file_once_and_skips_unchanged_partitions(tmp_path, monkeypatch):
    commits = CommitTracker(FileSystems(None).locate(str(tmp_path / "stream")))

    def after(*names):
        write_files(tmp_path / "stream", dict.fromkeys(names, "rows"))
        known = len(commits.files)
        commits.look()
        return sorted(file.name for file in commits.files[known:])

    assert after() == []
    assert after("d=1/h=1/part-0", "d=1/h=1/.part-1.inprogress", "_SUCCESS", "put._COPYING_") == ["d=1/h=1/part-0"]
    for folder in ("d=1", "d=1/h=1"):
        os.utime(tmp_path / "stream" / folder, (1, 1))
    assert after() == after() == []
    listed, entries = [], Location.entries
    monkeypatch.setattr(Location, "entries", lambda folder: listed.append(folder.name) or entries(folder))
    assert after() == [] and listed == ["stream", "d=1"]
    assert after("d=1/h=1/part-1", "d=2/h=1/part-0") == ["d=1/h=1/part-1", "d=2/h=1/part-0"]
