import json
import os
import signal

import pytest

from tests.support import faults
from tests.support.rig import eventually

pytestmark = pytest.mark.slow

SAVES_EACH_STEP_ON_CUE = """
from airflow_tony import training
print("from step", load())
tell("pids-" + TASK, [os.getpid(), os.getppid()])
(CHECKPOINTS / "vocabulary").write_text("never changes")
for step in range(load() + 1, 4):
    training.report(step=step)
    save(step)
    training.commit()
    wait_for(f"after-{step}")
wait_for("go")
"""


def commit_three_steps(rig, job):
    rig.submit(job)
    for step in (1, 2, 3):
        status = rig.until(lambda status, step=step: status.checkpoint_step == step)
        rig.open(f"after-{step}")
    return json.loads(rig.locate(status.checkpoint).read())


def test_after_a_crash_every_task_restarts_in_place_from_the_chiefs_checkpoint(local):
    script = """
        print(ATTEMPT, sorted(os.listdir(CHECKPOINTS)), load(), os.listdir(), os.listdir(OUTPUT))
        tell(f"executor-{TASK}-{ATTEMPT}", os.getppid())
        if ATTEMPT == 0:
            for stale in (pathlib.Path("stale"), OUTPUT / "stale"):
                stale.touch()
            for step in (4, 5):  # a first save alone is taken only after some seconds
                save(step if TASK == "worker:0" else 666)
                time.sleep(0.5)
            wait_for("crash" if TASK == "worker:1" else "never")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    local.submit(local.job(script, workers=2, restarts=1))
    local.until(lambda status: status.checkpoint)
    local.open("crash")
    status = local.wait()
    assert (status.state, status.restarts, status.resumed_from) == ("succeeded", 1, status.checkpoint)
    for task in ("worker:0", "worker:1"):
        assert local.log(task) == ["0 [] 0 ['train.py'] []", "1 ['step'] 5 ['train.py'] []"]
        assert local.told(f"executor-{task}-0") == local.told(f"executor-{task}-1")
    assert f"Restart 1: worker:1 on {status.tasks[1].host} was ended by SIGKILL." in local.log("tony")


def test_a_file_that_is_open_or_was_cut_short_by_a_crash_is_never_committed(local):
    script = """
        print("from step", load())
        if ATTEMPT == 0:
            save(400)
            time.sleep(0.5)
            save(500)
            wait_for("committed")
            file = open(CHECKPOINTS / "step", "w")
            print("6", end="", file=file, flush=True)
            pathlib.Path(os.environ["TONY_TENSORBOARD_DIR"], "half-written").touch()
            wait_for("crash")
            os._exit(1)
    """
    local.submit(local.job(script, restarts=1))
    local.until(lambda status: status.checkpoint)
    local.open("committed")
    eventually((local.record.location / "tensorboard/000001/worker-0/half-written").stat)  # many looks later
    local.open("crash")
    assert local.wait().state == "succeeded"
    assert [line for line in local.log("worker:0") if line.startswith("from")] == ["from step 0", "from step 500"]


def test_a_file_closed_by_an_exception_is_not_committed_while_the_process_lingers(local):
    script = """
        import atexit
        atexit.register(time.sleep, 1)
        with open(CHECKPOINTS / "step", "w") as file:
            file.write("6")
            raise OSError("disk full")
    """
    status = local.finish(local.job(script))
    assert (status.state, status.checkpoint) == ("failed", None)


def test_the_last_few_are_kept_and_an_unchanged_file_is_stored_once(local):
    commit_three_steps(local, local.job(SAVES_EACH_STEP_ON_CUE, keep_checkpoints=2))
    local.open("go")
    assert local.wait().state == "succeeded"
    assert sorted(local.files(f"{local.record.location}/checkpoints").values()) == ["2", "3", "never changes"]


def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_says_so(local):
    job = local.job(SAVES_EACH_STEP_ON_CUE, workers=2)
    manifest = commit_three_steps(local, job)
    local.client.kill(local.run)
    (local.record.location / manifest["files"][0]["data"]).create([b"7"])
    local.open("go")
    assert local.succeed(job).resumed_from_step == 2
    assert local.log("worker:1") == ["from step 0", "from step 2"]
    assert any("(step 3) is damaged" in line and "checksum" in line for line in local.log("tony"))


def test_a_truncated_checkpoint_falls_back_to_the_one_before_and_says_so(local):
    job = local.job(SAVES_EACH_STEP_ON_CUE, workers=2, restarts=1)
    manifest = commit_three_steps(local, job)
    (local.record.location / manifest["files"][0]["data"]).create([b""])
    faults.kill(faults.task(local, "worker:1"))
    local.open("go")
    assert (local.wait().state, local.status().resumed_from_step) == ("succeeded", 2)
    assert local.log("worker:1") == ["from step 0", "from step 2"]
    assert "does not have its recorded size" in local.event("(step 3) is damaged")


def test_names_links_and_times_survive_a_restore(local):
    script = """
        odd = CHECKPOINTS / "step 1: é" / ".w#1"
        if odd.exists():
            link = CHECKPOINTS / "latest"
            print((link / ".w#1").read_text(), os.readlink(link), odd.stat().st_mtime)
        else:
            odd.parent.mkdir()
            odd.write_text("weights")
            os.utime(odd, (1234, 1234))
            (CHECKPOINTS / "latest").symlink_to(odd.parent)
    """
    local.succeed(local.job(script))
    local.succeed(local.job(script, workers=2))
    assert local.log("worker:1") == ["weights step 1: é 1234.0"]


def test_after_commit_only_what_the_script_declares_whole_is_taken(local):
    script = """
        from airflow_tony import training
        print({path.name: path.read_text() for path in sorted(CHECKPOINTS.iterdir())})
        if ATTEMPT == 0:
            training.commit()
            for name in "ab":
                (CHECKPOINTS / name).write_text("1")
            training.commit(step=1)
            (CHECKPOINTS / "a").write_text("2")
            time.sleep(1)
            sys.exit(1)
    """
    assert local.succeed(local.job(script, restarts=1)).resumed_from_step == 1
    assert local.log("worker:0") == ["{}", "{'a': '1', 'b': '1'}"]


def test_a_large_file_that_is_overwritten_right_after_its_commit_is_restored_as_it_was(local):
    script = """
        from airflow_tony import training
        weights = CHECKPOINTS / "weights"
        if ATTEMPT == 0:
            training.commit()
            weights.write_bytes(b"1" * 2**26)
            training.commit(step=1)
            with weights.open("r+b") as file:
                file.seek(-1, os.SEEK_END)
                file.write(b"2")
            sys.exit(1)
        print(weights.read_bytes() == b"1" * 2**26)
    """
    assert local.succeed(local.job(script, restarts=1)).resumed_from_step == 1
    assert local.log("worker:0") == ["True"]


def test_reports_wait_for_no_executor_and_keep_their_order_up_to_a_crash(local):
    script = """
        from airflow_tony import training
        os.kill(os.getppid(), signal.SIGSTOP)
        for step in range(1, 100):
            training.report(step=step)
        os.kill(os.getppid(), signal.SIGCONT)
        for step in range(100, 3001):  # more than the pipe holds
            training.report(step=step, **{f"{each:0>90}": 0 for each in range(50 * (step == 2999))})
        os.kill(os.getpid(), signal.SIGKILL)
    """
    status = local.finish(local.job(script, warm_start=False))
    assert (status.step, len(status.metrics), status.failure.kind) == (3000, 50, "signal")
    assert not any("not reported" in line for line in local.log())


def test_two_starts_that_fail_before_any_progress_fall_back_to_the_checkpoint_before_and_delete_nothing(local):
    script = """
        from airflow_tony import training
        assert load() != 3, "poisoned"
        for step in range(4, 9) if load() else range(1, 4):
            save(step)
            training.commit(step)
            wait_for(f"after-{step}")
        wait_for("go")
    """
    job = local.job(script, restarts=2, keep_checkpoints=2)
    poisoned = commit_three_steps(local, job)
    local.client.kill(local.run)
    local.submit(job)
    for step in range(4, 9):
        local.until(lambda status, step=step: status.checkpoint_step == step)
        local.open(f"after-{step}")
    local.open("go")
    status = local.wait()
    assert (status.restarts, status.resumed_from_step, status.checkpoint_step) == (2, 2, 8)
    assert "falls back to checkpoint 2 (step 2)" in local.event("Two starts in a row")
    assert all((local.record.location / file["data"]).stat() for file in poisoned["files"])


@pytest.mark.alone
def test_while_hdfs_refuses_writes_only_the_newest_checkpoint_waits_on_the_disk(yarn):
    script = """
        from airflow_tony import training
        wait_for("away")
        for step in range(1, 31):
            (CHECKPOINTS / "model.pt").write_bytes(os.urandom(2**20))
            training.commit(step)
        print("while away")
        tell("mib", sum(path.stat().st_size for path in CHECKPOINTS.parent.rglob("*") if path.is_file()) // 2**20)
        wait_for("go")
    """
    yarn.submit(yarn.job(script))
    yarn.until(lambda status: status.state == "running")
    with faults.safe_mode(yarn):
        yarn.open("away")
        assert yarn.told("mib") <= 3  # the file, the copy that is being tried, and the newest
    status = yarn.until(lambda status: status.checkpoint_step == 30)
    assert json.loads(yarn.locate(status.checkpoint).read())["number"] <= 2
    yarn.open("go")
    assert (yarn.wait().state, yarn.log("worker:0")) == ("succeeded", ["while away"])


def test_a_plain_file_that_is_rewritten_without_a_pause_is_restored_whole_after_every_crash(local):
    script = """
        import random
        file = CHECKPOINTS / "model.pt"
        if file.exists():
            content = file.read_bytes()
            tell(f"restored-{ATTEMPT}", [len(content), len(set(content))])
        tell(f"pid-{ATTEMPT}", os.getpid())
        while ATTEMPT < 4:
            byte = bytes([random.randrange(256)])
            with file.open("wb", buffering=0) as stream:
                for _ in range(20):
                    stream.write(byte * 1000)
                    time.sleep(0.002)
            time.sleep(0.05)
    """
    local.submit(local.job(script, restarts=4))
    for attempt in range(4):
        pid = local.told(f"pid-{attempt}")
        local.until(lambda status, n=attempt: status.restarts == n and status.checkpoint != status.resumed_from)
        os.kill(pid, signal.SIGKILL)
    assert local.wait().state == "succeeded"
    assert [local.told(f"restored-{attempt}") for attempt in range(1, 5)] == [[20_000, 1]] * 4


def test_a_name_that_cannot_be_recorded_fails_the_run_rather_than_its_checkpoints_in_silence(local):
    failure = local.finish(local.job(r'(CHECKPOINTS / "caf\udce9").touch()')).failure
    assert failure.kind == "bad_input" and "not UTF-8" in failure.message


def test_a_file_that_is_emptied_before_it_counts_as_open_is_no_checkpoint(local):
    script = """
        save(0)
        time.sleep(0.5)
        save(1)
        wait_for("empty")
        os.truncate(CHECKPOINTS / "step", 0)
        time.sleep(1)
        save(2)
        wait_for("go")
    """
    local.submit(local.job(script))
    first = local.until(lambda status: status.checkpoint).checkpoint
    local.open("empty")
    second = local.until(lambda status: status.checkpoint != first).checkpoint
    assert [file["size"] for file in json.loads(local.locate(second).read())["files"]] == [1]
