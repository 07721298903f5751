"""Which states of a checkpoint folder count as a whole save. The clock is the test's own."""

import io
import os
import zipfile
from types import SimpleNamespace

import pytest

from airflow_tony._core.run_store.masking import Mask
from airflow_tony.runtime.executor.checkpoints import watch, writes
from airflow_tony.runtime.executor.process.task_log import TaskLogFile
from airflow_tony.runtime.executor.process.tree import OpenFile
from airflow_tony.runtime.saving import series_of


class Script:
    """Writes into a folder that is watched. `taken` has the content of each copy, by file."""

    def __init__(self, folder, monkeypatch):
        self.now, self.open, self.taken = 1e9, {}, []
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now, sleep=lambda _: None)
        clock.time_ns = lambda: int(self.now * 1e9)
        for module in (watch, writes):
            monkeypatch.setattr(module, "time", clock)
        self.folder, self._staging, self._log = folder / "checkpoints", folder, TaskLogFile(folder / "log", Mask())
        self.folder.mkdir()
        self.restart([])

    def restart(self, restored):
        uploads = SimpleNamespace(writer=None, uploaded={}, announce=lambda *_, **__: None, offer=self._take)
        arguments = self.folder, self._staging, restored, False, uploads, lambda _: None, self._log
        self.watch = watch.CheckpointWatch(*arguments)

    def write(self, name, content, then=0.0, mode="wb", stays_open=False):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content if isinstance(content, bytes) else str(content).encode())
            self.open[name] = OpenFile(mode == "ab", file.tell())
        if not stays_open:
            del self.open[name]
        self.now += 0.001
        os.utime(path, ns=(int(self.now * 1e9),) * 2)
        self.wait(then)

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += 0.2 if seconds < 20 else 5
            self.watch.poll(lambda _: self.open, lambda: False)

    def states(self, *names):
        return list(dict.fromkeys(tuple(each.get(name) for name in names) for each in self.taken))

    def _take(self, save):
        self.files = [known.file for known in save.snapshot.files.values()]
        files = save.snapshot.files
        self.taken.append({name: known.content.read_bytes().decode("latin-1") for name, known in files.items()})
        save.snapshot.discard()


@pytest.fixture
def script(tmp_path, monkeypatch):
    return Script(tmp_path, monkeypatch)


PARTS = ("model.pt", "optimizer.pt", "step.txt")


def whole(*steps, parts=PARTS):
    return [(str(step),) * len(parts) for step in steps]


@pytest.mark.parametrize(("inside", "between"), [(0, 8), (1, 8), (4, 8), (0.4, 0.4), (2, 0.4), (0, 1)])
@pytest.mark.parametrize("parts", [PARTS, ("w1.npy", "w2.npy"), ("shard-0", "shard-1", "shard-2", "shard-3")])
def test_files_with_pauses_between_them_are_taken_only_together(script, parts, inside, between):
    for step in range(1, 6):
        for name in parts:
            script.write(name, step, then=between if name == parts[-1] else inside)
    script.write(parts[0], 6, then=200)
    assert script.states(*parts) == whole(*range(1 if between > 5 else 2, 6), parts=parts)


def test_pauses_that_begin_only_with_a_later_save_are_waited_out(script):
    for step, inside in enumerate([0, 10, 10], 1):
        for name in PARTS:
            script.write(name, step, then=(8 if step == 1 else 1) if name == PARTS[-1] else inside)
    assert script.states(*PARTS) == whole(1, 2, 3)


def test_a_save_in_a_new_folder_is_taken_once_it_has_all_the_files_of_the_one_before(script):
    for step in (100, 200, 300, 400):
        for name in ("w1.npy", "w2.npy", "state.bin")[: 3 if step < 400 else 2]:
            script.write(f"step-{step}/{name}", step, then=2)
        script.wait(6 if step < 400 else 100)
    assert [len(each) for each in script.taken] == [3, 6, 9]


def test_a_first_save_that_is_cut_short_is_no_checkpoint(script):
    script.write("model.pt", 1, then=3)
    script.watch.finish(has_succeeded=False, is_orderly=False)
    assert script.taken == []


def test_the_first_save_after_a_restart_is_held_to_the_one_that_was_restored(script):
    for name in PARTS:
        script.write(name, 1)
    script.wait(6)
    script.restart(script.files)
    for name in PARTS:
        script.write(name, 2, then=10 if name != PARTS[-1] else 0.2)
    assert script.states(*PARTS) == whole(1, 2)


def test_a_save_that_raises_between_two_files_is_passed_over(script):
    for step in range(1, 7):
        for name in PARTS[: 1 if step in (2, 5) else 3]:
            script.write(name, step, then=0.4)
        script.wait(10)
    assert script.states(*PARTS) == whole(1, 3, 4, 6)


def zipped(step):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("weights"), str(step) * 100)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cut"),
    [("model.pt", zipped(1), -5), ("state.json", b'{"step": 1}', -1), ("model.bin", bytes(4000), 2000)],
    ids=["zip", "json", "any other"],
)
def test_a_file_that_was_closed_half_written_is_passed_over_however_long_the_script_lives(script, name, content, cut):
    script.write(name, content, then=6)
    script.write(name, content[:cut], then=300)
    assert len(script.taken) == 1
    script.write(name, content, then=1)
    assert [each[name] for each in script.taken] == [content.decode("latin-1")] * 2


def test_files_that_are_not_part_of_every_save_hold_up_none_for_long(script):
    script.write("config.json", "{}")
    for step in range(1, 9):
        script.write("last.pt", step)
        if step in (1, 2, 3, 6):
            script.write("best.pt", step)
        script.wait(6 if step < 3 else 1)
    assert script.states("last.pt") == whole(*range(1, 9), parts=["last.pt"])


@pytest.mark.parametrize(
    ("name", "line", "mode", "stays_open"),
    [
        ("events.out.tfevents.1.host", b"\0record", "ab", True),
        ("history.csv", "1,0.5\n", "ab", True),
        ("history.csv", "1,0.5\n", "ab", False),
        ("output.txt", "", "wb", True),
        ("notes.md", "a line\n", "ab", False),
        ("status.json", "{}", "wb", False),
    ],
    ids=["events", "held open", "closed each time", "buffered", "any name", "rewritten"],
)
def test_a_log_neither_blocks_a_save_nor_tears_one(script, name, line, mode, stays_open):
    for tick in range(70):
        script.write(name, line, 0.4, mode, stays_open)
        for part in PARTS if tick % 20 == 5 else ():
            script.write(part, tick, then=0.4)
    states = [each for each in script.states(*PARTS) if any(each)]
    assert states == whole(5, 25, 45, 65) and name in script.taken[-1]


def test_a_log_alone_makes_no_new_checkpoints_and_a_list_of_finished_work_does(script):
    script.write("model.pt", 1)
    for name in ("train.log", "history.csv", "done.txt"):
        assert len(script.taken) == (name != "train.log")
        for _ in range(20):
            script.write(name, "a line\n", 1, "ab")
    assert script.taken[-1]["done.txt"].count("\n") > 10


def test_a_checkpoint_file_that_stays_open_half_written_is_no_log(script):
    script.write("model.pt", 1)
    for _ in range(10):
        script.write("optimizer.pt", b"\0half", 10, "ab", stays_open=True)
    assert script.taken == []


def test_a_checkpoint_file_that_is_never_closed_counts_once_it_is_rewritten_to_its_end(script):
    for content in ("1111", "2222", "3333", "44"):
        script.write("state.bin", content, 8, "r+b" if script.open else "wb", stays_open=True)
    assert script.states("state.bin") == [("2222",), ("3333",)]


def test_sigterm_waits_for_the_end_of_a_save_and_one_that_it_cuts_short_is_not_kept(script):
    for name in PARTS:
        script.write(name, 1)
    script.wait(6)
    assert not script.watch.is_in_mid_save()
    script.write(PARTS[0], 2, then=1)
    assert script.watch.is_in_mid_save()
    script.watch.finish(has_succeeded=False, is_orderly=True)
    assert script.states(*PARTS) == whole(1)


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("model-05-0.35.h5", "model-#-#.h5"),
        ("checkpoint-500/model-00001-of-00002.safetensors", "checkpoint-#/model-00001-of-00002.safetensors"),
        ("version_0/epoch=1-step=20.ckpt", "version_#/epoch=#-step=#.ckpt"),
        ("20/__1_0.distcp", "#/__1_0.distcp"),
        ("rank3/step_7.pt", "rank3/step_#.pt"),
    ],
)
def test_the_numbers_of_a_save_are_told_from_those_of_its_parts(name, series):
    assert series_of(name) == series
