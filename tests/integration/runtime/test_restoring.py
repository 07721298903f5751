"""Where a gang's tasks get their checkpoint from."""

import ctypes
import hashlib
import os
import socket
import struct
from contextlib import closing, contextmanager, suppress

import msgspec
import pytest

from airflow_tony._backends.clusters.certificate import new_certificate
from airflow_tony._core.run_store.records import Checkpoint, CheckpointFile, Manifest
from airflow_tony._host import reserve_port
from airflow_tony.runtime.connection import tls_context
from airflow_tony.runtime.executor.checkpoints.leftovers import Leftovers
from airflow_tony.runtime.executor.checkpoints.peers import Peer, PeerServer
from airflow_tony.runtime.executor.checkpoints.restore import Shortcuts, restore
from tests.support import faults
from tests.support.rig import eventually, write_files

_IN_OPEN, _IN_CLOSE_NOWRITE = 0x20, 0x10
SAVES_WEIGHTS = """
import hashlib
from airflow_tony import training
weights = CHECKPOINTS / "weights"
if weights.exists():
    print(hashlib.sha256(weights.read_bytes()).hexdigest())
elif TASK == "worker:0":
    weights.write_bytes(os.urandom(3_000_001))
    training.commit(1)
tell(f"pids-{TASK}", [os.getpid(), os.getppid()])
tell(f"began-{TASK}-{ATTEMPT}-{weights.exists()}")
wait_for("go")
"""


@contextmanager
def counting_readers(path):
    """Yields a function that tells how often the file was opened since it was last asked."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), os.fsencode(path), _IN_OPEN | _IN_CLOSE_NOWRITE)
        yield lambda: sum(mask == _IN_OPEN for _, mask, *_ in struct.iter_unpack("iIII", events.read(4096) or b""))


def test_a_gang_reads_a_checkpoint_once_and_not_at_all_while_its_chief_has_it(local):
    job = local.job(SAVES_WEIGHTS, workers=6, restarts=1)
    local.submit(job)
    status = local.until(lambda status: status.checkpoint)
    local.client.kill(local.run)
    (file,) = msgspec.json.decode(local.locate(status.checkpoint).read(), type=Manifest).files
    tasks = [f"worker:{number}" for number in range(6)]
    (local.gate / "began-worker:0-0-True").unlink(missing_ok=True)
    with counting_readers((local.record.location / file.data).path) as readers:
        local.submit(job)
        assert all(local.told(f"began-{task}-0-True") for task in tasks) and readers() == 1
        eventually(lambda: file.sha256 in local.log("worker:1"))  # a killed executor uploads no more of its log
        faults.kill(faults.executor(local, "worker:1"))
        assert all(local.told(f"began-{task}-1-True") for task in tasks) and readers() == 0
    local.open("go")
    assert local.wait().state == "succeeded"
    assert all(local.log(task)[-2:] == [file.sha256] * 2 for task in tasks)


@pytest.fixture
def stored(local):
    """Restores a checkpoint of one file, and returns that file's content."""
    run = local.locate(local.put({"data": "weights"}))
    file = CheckpointFile("1/weights", 7, hashlib.sha256(b"weights").hexdigest(), 0, "data")
    (run / "manifest").create([msgspec.json.encode(Manifest(1, 1, [file]))])

    def restored(**shortcuts):
        restore(run, Checkpoint(1, 1, "manifest"), local.folder / "target", shortcuts=Shortcuts(**shortcuts))
        return (local.folder / "target/1/weights").read_bytes()

    restored.sha256 = file.sha256
    return restored


def tls(folder, *, server):
    if not folder.exists():
        write_files(folder, dict(zip(("certificate", "key"), new_certificate(), strict=True)))
    return tls_context(folder / "certificate", folder / "key", server=server)


@pytest.mark.parametrize("peers_copy", ["wrong!!", "short", None])
def test_what_a_peer_fails_to_deliver_comes_from_the_run_folder(stored, tmp_path, peers_copy):
    with closing(PeerServer(reserve_port("127.0.0.1"), tls(tmp_path / "run", server=True), 0.5)) as server:
        if peers_copy:
            server.offer(stored.sha256, write_files(tmp_path, {"copy": peers_copy}) / "copy")
        else:
            server.close()
        assert stored(peer=Peer(f"127.0.0.1:{server.port}", tls(tmp_path / "run", server=False), 0.5)) == b"weights"


def test_only_the_runs_own_certificate_gets_a_file_from_a_peer(tmp_path):
    with closing(PeerServer(reserve_port("127.0.0.1"), tls(tmp_path / "run", server=True), 30)) as server:
        server.offer("digest", write_files(tmp_path, {"copy": "secret"}) / "copy")
        address, outsider = f"127.0.0.1:{server.port}", tls(tmp_path / "other", server=False)
        outsider.load_verify_locations(tmp_path / "run/certificate")
        with pytest.raises(ConnectionError):
            list(Peer(address, outsider, 30).chunks("digest", 6))
        with socket.create_connection(("127.0.0.1", server.port), 30) as plain, suppress(ConnectionResetError):
            plain.sendall(b"digest\n")
            assert b"secret" not in plain.recv(100)
        assert list(Peer(address, tls(tmp_path / "run", server=False), 30).chunks("digest", 6)) == [b"secret"]


@pytest.mark.parametrize(("left", "is_reused"), [("weights", True), ("w31ghts", False)])
def test_a_containers_own_file_is_reused_under_any_name_only_if_its_content_is_right(stored, tmp_path, left, is_reused):
    with (write_files(tmp_path / "task", {"0/old": left, "other": "x"}) / "0/old").open() as held:
        assert stored(leftovers=Leftovers(tmp_path / "task", tmp_path)) == b"weights"
        assert os.path.samestat(os.fstat(held.fileno()), (tmp_path / "target/1/weights").stat()) == is_reused
    assert not (tmp_path / "leftovers").exists()


def test_files_that_the_script_has_linked_its_checkpoint_folder_to_stay_where_they_are(tmp_path):
    own = write_files(tmp_path / "own", {"weights": "mine"})
    (tmp_path / "container").mkdir()
    (tmp_path / "container/checkpoints").symlink_to(own)
    Leftovers(tmp_path / "container/checkpoints", tmp_path / "container").discard()
    assert (own / "weights").read_text() == "mine"
