import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_tony import TonyError
from airflow_tony._core.run_store import lease
from airflow_tony._core.run_store.checkpoints import CheckpointStore, new_upload_folder
from airflow_tony._core.run_store.logs import LogReader, LogWriter
from airflow_tony._core.run_store.outbox import Outbox
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import CheckpointFile, Epoch, Manifest, Owner
from airflow_tony.runtime.executor.checkpoints.restore import restore

FORMAT_1 = Path(__file__).parents[2] / "data" / "run-format-1"


def open_store(record, claim, generation=1, keep=2, said=None):
    record.open_epoch(Epoch(claim, 1))
    store = CheckpointStore(record, generation, Epoch(claim, 1), keep)
    store.inherit((said if said is not None else []).append)
    return store


def upload(record, name="weights"):
    data = f"{new_upload_folder(1, Epoch(1, 1))}/{name}"
    (record.location / data).create([b"x"])
    return CheckpointFile(name, 1, "", 0, data)


def commit(store, number, *files):
    store.commit(Manifest(number, number * 10, list(files)))
    store.prune()


def exists(record, file):
    return (record.location / file.data).stat() is not None


def log_files(record):
    return (record.epoch_folder(Epoch(1, 1)) / "logs").entries()


def steps(store):
    return [each.step for each in store.checkpoints]


def test_pruning_keeps_the_last_few_and_the_files_that_they_share(local):
    record = local.record
    store = open_store(record, 1)
    shared, own = upload(record, "vocabulary"), []
    for number in (1, 2, 3):
        own.append(upload(record))
        commit(store, number, shared, own[-1])
    never_committed = upload(record)
    store.sweep()
    assert steps(store) == [20, 30]
    assert [exists(record, file) for file in (shared, *own, never_committed)] == [True, False, True, True, False]


def test_a_checkpoint_that_is_set_aside_is_neither_used_nor_pruned(local):
    store, suspect = open_store(local.record, 1), upload(local.record)
    commit(store, 1, suspect)
    store.commit(Manifest(2, 20, [upload(local.record)], set_aside=[1]))
    for number in (3, 4):
        commit(store, number, upload(local.record))
    successor = open_store(local.record, 2)
    successor.sweep()
    assert steps(successor) == [30, 40] and exists(local.record, suspect)


def test_what_a_stale_coordinator_writes_is_never_read_and_it_deletes_nothing(local):
    record = local.record
    stale, inherited = open_store(record, 1, keep=1), upload(record)
    commit(stale, 1, inherited)
    assert steps(open_store(record, 2)) == [10]
    successors = upload(record)
    commit(stale, 2, upload(record))
    stale.sweep()
    assert exists(record, inherited) and exists(record, successors)
    assert steps(open_store(record, 3)) == [10]


def test_an_epoch_that_died_before_it_inherited_loses_nothing(local):
    commit(open_store(local.record, 1), 1, upload(local.record))
    local.record.open_epoch(Epoch(2, 1))
    assert steps(open_store(local.record, 3)) == [10]


def test_a_new_generation_inherits_nothing(local):
    commit(open_store(local.record, 1), 1, upload(local.record))
    assert steps(open_store(local.record, 2, generation=2)) == []


def test_a_damaged_manifest_is_passed_over_aloud(local):
    store, said = open_store(local.record, 1), []
    for number in (1, 2):
        commit(store, number, upload(local.record))
    (local.record.location / store.checkpoints[-1].manifest).create([b'{"number'])
    assert steps(open_store(local.record, 2, said=said)) == [10]
    assert "000002.json is damaged" in said[0]


def test_each_log_line_is_read_once_and_whole_across_a_failed_append(local, monkeypatch):
    source, store = local.folder / "task.log", type(local.record.location.store)
    writer = LogWriter(local.record, Epoch(1, 1), 1, Task("my-role", 3), source)
    reader = LogReader(local.record, 1)

    def add(data):
        with source.open("ab") as file:
            file.write(data)
        writer.flush()

    add(b"one\r\n10%\r100%\ncaf\xc3")
    assert list(reader.new_lines(final=False)) == [("my-role:3", "one"), ("my-role:3", "100%")]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        append = store.append
        patch.setattr(store, "append", lambda self, path, data: append(self, path, data[:3]) or 1 / 0)
        add(b"\xa9\ntwo\n")
    add(b"no newline")
    assert [line.text for line in reader.new_lines(final=True)] == ["café", "two", "no newline"]


@pytest.mark.parametrize("lines_a_flush", [7, 5000])
def test_a_log_over_its_limit_keeps_its_start_and_its_end_and_says_what_is_missing(local, lines_a_flush):
    source, follower, followed = bytearray(), LogReader(local.record, 1), []
    writer = LogWriter(local.record, Epoch(1, 1), 1, Task("worker", 0), source, most_bytes=2000)
    printed = [f"line {number:04}" for number in range(5000)]
    for first in range(0, len(printed), lines_a_flush):
        source += "".join(f"{line}\n" for line in printed[first : first + lines_a_flush]).encode()
        writer.flush()
        assert sum(entry.size for entry in log_files(local.record)) <= 2000
        followed += [line.text for line in follower.new_lines(final=False)]
    kept = [line.text for line in LogReader(local.record, 1).new_lines(final=True)]
    start, note, end = kept[:100], kept[100], kept[101:]
    assert start == printed[:100] and len(end) >= 74 and end == printed[-len(end) :]
    assert "bytes are left out here" in note and followed == (printed if lines_a_flush == 7 else kept)


def test_a_log_that_cannot_be_appended_to_does_not_make_a_file_for_each_flush(local, monkeypatch):
    monkeypatch.setattr(type(local.record.location.store), "append", lambda *_: 1 / 0)
    source, reader, read = bytearray(), LogReader(local.record, 1), []
    writer = LogWriter(local.record, Epoch(1, 1), 1, Task("worker", 0), source)
    for number in range(50):
        source += b"%d\n" % number
        with suppress(ZeroDivisionError):
            writer.flush()
        read += [int(line.text) for line in reader.new_lines(final=False)]
    assert read == list(range(50)) and len(log_files(local.record)) == 3


def test_a_reader_goes_on_where_another_stopped_and_keeps_the_end_of_a_backlog(local):
    source = bytearray(b"one\ntw")
    writer = LogWriter(local.record, Epoch(1, 1), 1, Task("worker", 0), source)
    writer.flush()
    first, second = LogReader(local.record, 1), LogReader(local.record, 1)
    assert [line.text for line in first.new_lines(final=False)] == ["one"]
    source += b"o\n"
    writer.flush()
    second.seek(first.position)
    assert [line.text for line in second.new_lines(final=False)] == ["two"]
    source += b"three\nfour\nfive\n"
    writer.flush()
    assert [line.text for line in second.new_lines(final=False, most_bytes=7)] == ["five"]
    assert second.skipped_bytes == len("three\nfour\n")


def test_an_outage_of_the_store_does_not_count_against_a_lease(local, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(lease, "time", clock)
    local.record.set_owner(1, Owner("token", lease_seconds=60))
    monitor = lease.LeaseMonitor(local.record, 1)
    for clock.now in (1, *range(1000, 1058)):
        assert monitor.check() is None
    clock.now = 1061
    assert monitor.check().kind == "lease_expired"


def test_a_run_folder_of_format_1_opens_whole(local):
    shutil.copytree(FORMAT_1, local.record.location.path)
    status = local.status()
    assert (status.state, status.tries, status.resumed_from_step, status.metrics) == ("succeeded", 2, 5, {"loss": 0.25})
    assert local.files(status.output) == {"model": "trained"}
    assert local.log("worker:0") == ["from step 0", "from step 5"]
    assert [mark["kind"] for mark in local.client.run(local.run).details.report()["marks"]] == ["try", "end"] * 2
    assert local.record.plan(local.record.latest_claim()).roles["worker"].memory_mib == 512
    restore(local.record.location, open_store(local.record, 3).checkpoints[-1], local.folder / "restored")
    assert (local.folder / "restored/step").read_text() == "5"


def test_a_run_folder_of_a_later_format_is_refused(local):
    (local.record.location / "claims/000001.json").create([json.dumps({"format": 2, "new": "shape"}).encode()])
    with pytest.raises(TonyError, match=r"has format 2.*Upgrade"):
        local.status()


def test_one_process_at_a_time_sends_a_run_to_mlflow_unless_it_has_died(local):
    root = local.backends.root
    outbox, file = Outbox(root), Path(root.path, "mlflow/run.lock")
    with outbox.lock("run") as first, outbox.lock("run") as second, outbox.lock("other") as other:
        assert (first, second, other) == (True, False, True)
    assert not file.exists()
    file.touch()
    os.utime(file, (0, 0))
    with outbox.lock("run") as after_a_death:
        assert after_a_death
