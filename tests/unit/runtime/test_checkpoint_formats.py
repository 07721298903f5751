import hashlib

import msgspec
import pytest

from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.records import Checkpoint, CheckpointFile, Manifest
from airflow_tony.runtime.executor.checkpoints.formats import is_confirmed, whole_files
from airflow_tony.runtime.executor.checkpoints.restore import restore
from airflow_tony.runtime.executor.checkpoints.snapshots import scan, take_snapshot
from tests.support.rig import write_files

SECOND = 10**9
FIRST = {"ckpt-1.data-00000-of-00001": 1, "ckpt-1.index": 2, "checkpoint": 3}


def pointing_at(folder, prefix):
    return write_files(
        folder, {"checkpoint": f'model_checkpoint_path: "{prefix}"\nall_model_checkpoint_paths: "{prefix}"\n'}
    )


@pytest.mark.parametrize(
    "in_progress", ["ckpt-2_temp/part-00000-of-00001.index", "ckpt-2.data-00000-of-00001", "checkpoint.tmp0af3"]
)
def test_a_tensorflow_save_on_its_way_in_is_left_out(tmp_path, in_progress):
    assert whole_files(pointing_at(tmp_path, "ckpt-1"), {**FIRST, in_progress: 4}, 5) == set(FIRST)


@pytest.mark.parametrize(
    "times",
    [
        {**FIRST, "ckpt-1.data-00000-of-00001": 9},
        {"ckpt-1.data-00000-of-00002": 1, "ckpt-1.index": 2, "checkpoint": 3},
        {"ckpt-1.data-00000-of-00001": 1, "checkpoint": 3},
    ],
    ids=["data newer than its index", "a shard missing", "the index missing"],
)
def test_a_torn_tensorflow_checkpoint_is_not_taken(tmp_path, times):
    assert whole_files(pointing_at(tmp_path, "ckpt-1"), times, 10) is None


def test_keras_weights_wait_for_their_metadata(tmp_path):
    weights, metadata = "backup/latest.weights.h5", "backup/training_metadata.json"
    assert whole_files(tmp_path, {weights: 2, metadata: 1}, 9 * SECOND) is None
    assert whole_files(tmp_path, {weights: 2, metadata: 3}, 4) == {weights, metadata}
    assert whole_files(tmp_path, {weights: 2}, 3) is None
    assert whole_files(tmp_path, {weights: 2}, 9 * SECOND) == {weights}


def test_rank_0s_shard_of_a_pytorch_checkpoint_waits_for_its_metadata(tmp_path):
    first = {"1/__0_0.distcp": 1, "1/.metadata": 2}
    assert whole_files(tmp_path, first, 9) == set(first)
    assert whole_files(tmp_path, {**first, "2/__0_0.distcp": 3}, 9) is None
    assert whole_files(tmp_path, {**first, "1/__0_0.distcp": 3}, 9) is None


def test_a_download_that_breaks_off_is_repeated_and_does_not_condemn_the_checkpoint(tmp_path):
    class BreaksOffOnce(LocalStore):
        has_broken = False

        def read(self, path, offset, length):
            is_cut = path.endswith("data") and not self.has_broken
            self.has_broken |= is_cut
            return super().read(path, offset, 2 if is_cut else length)

    manifest = Manifest(1, 1, [CheckpointFile("model", 7, hashlib.sha256(b"weights").hexdigest(), 0, "data")])
    write_files(tmp_path, {"data": "weights", "manifest": msgspec.json.encode(manifest)})
    restore(Location(store := BreaksOffOnce(), str(tmp_path)), Checkpoint(1, 1, "manifest"), tmp_path / "restored")
    assert store.has_broken and (tmp_path / "restored/model").read_text() == "weights"


def test_after_a_crash_only_what_the_pointer_names_is_trusted(tmp_path):
    pointing_at(tmp_path, "/some/container/ckpt-1")
    assert is_confirmed(tmp_path, FIRST, list(FIRST))
    assert not is_confirmed(tmp_path, {**FIRST, "extra.json": 2}, [*FIRST, "extra.json"])
    assert not is_confirmed(tmp_path, FIRST, ["ckpt-1.index"])


def test_a_copy_is_dropped_if_a_file_changed_meanwhile(tmp_path):
    folder, staging = write_files(tmp_path / "checkpoints", {"a": "1", "b": "1"}), tmp_path / "staging"
    staging.mkdir()
    assert take_snapshot(folder, scan(folder), {}, staging, lambda: (folder / "a").write_text("22")) is None
    assert list(staging.iterdir()) == []
    snapshot = take_snapshot(folder, scan(folder), {}, staging, lambda: True)
    assert {name: known.content.read_text() for name, known in snapshot.files.items()} == {"a": "22", "b": "1"}
