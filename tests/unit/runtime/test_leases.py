"""Large files of a checkpoint are uploaded from where they are, as they were when they were saved."""

import fcntl
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony.runtime.executor.checkpoints.leases import LEAST_BYTES, Leases
from airflow_tony.runtime.executor.checkpoints.snapshots import scan, take_snapshot
from airflow_tony.runtime.executor.checkpoints.upload import Uploader
from tests.support.rig import eventually

SAVED, NEXT = b"a" * LEAST_BYTES, b"b" * LEAST_BYTES


@pytest.fixture
def task(tmp_path):
    folder, staging, run, notes = tmp_path / "checkpoints", tmp_path / "staging", tmp_path / "run", []
    folder.mkdir()
    staging.mkdir()
    leases = Leases(notes.append)
    uploader = Uploader(folder, [], None, FileSystems(None).locate(str(run)), map(str, range(99)).__next__)

    def upload(snapshot):
        files = uploader.upload(snapshot, ())
        snapshot.discard()
        for file in files or ():
            assert hashlib.sha256((run / file.data).read_bytes()).hexdigest() == file.sha256
        return files and [(run / file.data).read_bytes() for file in files]

    (folder / "weights").write_bytes(SAVED)
    yield SimpleNamespace(
        weights=folder / "weights",
        leases=leases,
        notes=notes,
        upload=upload,
        snapshot=lambda: take_snapshot(folder, scan(folder), uploader.uploaded, staging, lambda: True, (), leases),
        copies=lambda: list(staging.glob("*/*")),
        sent=lambda: len(list(run.glob("*/*"))),
    )
    leases.close()


def overwrite(task, write):
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        eventually(lambda: task.leases.serve_writers() or writing.done())
        writing.result()


def test_a_file_that_is_replaced_is_uploaded_as_it_was_with_no_copy(task):
    snapshot = task.snapshot()
    task.weights.with_name("new").write_bytes(NEXT)
    task.weights.with_name("new").replace(task.weights)
    task.leases.serve_writers()
    assert not task.copies()
    assert task.upload(snapshot) == [SAVED]


@pytest.mark.parametrize("write", [lambda path: path.write_bytes(NEXT), lambda path: os.truncate(path, 2**25)])
def test_a_file_that_is_written_in_place_is_copied_first_and_from_then_on_at_once(task, write):
    snapshot = task.snapshot()
    overwrite(task, lambda: write(task.weights))
    assert task.weights.read_bytes() != SAVED
    assert task.upload(snapshot) == [SAVED] and not task.notes
    snapshot = task.snapshot()
    assert [copy.read_bytes() for copy in task.copies()] == [task.weights.read_bytes()]


def test_a_file_that_is_open_for_writing_is_copied_at_once(task):
    with task.weights.open("r+b", buffering=0) as file:
        snapshot = task.snapshot()
        file.write(NEXT)
    assert task.upload(snapshot) == [SAVED]


def test_a_file_whose_lease_ran_out_is_never_uploaded_half_written(task):
    os.utime(task.weights, (1, 1))
    snapshot = task.snapshot()
    fcntl.fcntl(snapshot.files["weights"].content._file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # as Linux does after 45 s
    with task.weights.open("r+b") as file:
        file.write(b"torn")
    task.leases.serve_writers()
    assert task.upload(snapshot) is None
    assert "is not kept as a checkpoint" in task.notes[0]


def test_a_copy_that_fails_lets_the_script_go_on(task):
    snapshot = task.snapshot()
    (snapshot.staging / "0").symlink_to("/dev/full")
    overwrite(task, lambda: task.weights.write_bytes(NEXT))
    assert task.upload(snapshot) is None
    assert "No space left on device" in task.notes[0]


def test_a_file_is_sent_again_only_if_its_content_changed_however_little(task):
    assert task.upload(task.snapshot()) == [SAVED]
    for content, sent in ((SAVED, 1), (SAVED[:-1] + b"b", 2), (NEXT, 3), (NEXT, 3)):
        task.weights.unlink()
        task.weights.write_bytes(content)
        assert (task.upload(task.snapshot()), task.sent()) == ([content], sent)
