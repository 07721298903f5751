import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from airflow_tony import InputError
from tests.support.rig import HOLDS_AT_STEP_5, closed_url, write_files


def test_a_run_is_started_inspected_killed_and_resumed(local):
    job = local.job_file(HOLDS_AT_STEP_5, workers=2)
    assert local.tony("run", job, "--run", local.run, "--detach").stdout == f"{local.run}\n"
    following = local.start_tony("logs", local.run, "--task", "worker:1", "--follow")
    assert following.stdout.readline() == "from step 0\n"
    local.until(lambda status: status.checkpoint_step == 5 and status.metrics)

    status = json.loads(local.tony("status", local.run, "--json").stdout)
    assert {"application_id", "restarts", "checkpoint", "output", "failure"} < set(status)
    assert (status["state"], status["step"], status["metrics"]) == ("running", 5, {"loss": 0.5})
    assert status["tasks"][0] == {"name": "worker:0", "state": "running", "host": "127.0.0.1", "step": 5}
    assert local.tony("list").stdout.splitlines()[1].split()[:3] == [local.run, "running", "5"]
    assert local.tony("kill", local.run).stdout == f"Run {local.run} was killed.\n"
    assert following.wait(60) == 0
    assert "failure (killed)" in local.tony("status", local.run).stdout

    local.open("go")
    resumed = local.tony("run", job, "--run", local.run)
    assert resumed.returncode == 0 and "\x1b" not in resumed.stdout
    assert {"[tony] Resuming 2 tasks from checkpoint 1 (step 5)", "[worker:1] from step 5"} < set(
        resumed.stdout.splitlines()
    )
    again = local.tony("run", job, "--run", local.run)
    assert again.returncode == 0 and "has already succeeded" in again.stdout and "[worker" not in again.stdout


def test_a_failed_run_exits_with_1_prints_its_traceback_once_and_ends_with_the_cause(local):
    done = local.tony("run", local.job_file("1 / 0"))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "ZeroDivisionError: division by zero")
    assert (done.stdout + done.stderr).count("Traceback (most recent call last)") == 1


def test_a_terminal_gets_a_live_table_and_output_stays_text(local):
    terminal, its_end = pty.openpty()
    job = local.job_file(r'print("[bold]x[/oops] \x1b]0;title\x07")')
    command = local.start_tony("run", job, stdout=its_end, variables={"TERM": "xterm"})
    os.close(its_end)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 65536):
            screen += chunk
    os.close(terminal)
    assert command.wait() == 0
    assert screen.count(b"TASK") > 1 and b"\x1b[2K" in screen
    assert b"[bold]x[/oops]" in screen and b"\x1b]0;" not in screen


def test_ctrl_c_stops_a_run_only_in_the_command_that_started_it(local):
    job = local.job_file(HOLDS_AT_STEP_5)
    reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    starter = local.start_tony("run", job, "--run", local.run, **reset)
    local.told("pids-worker:0")
    onlooker = local.start_tony("run", job, "--run", local.run, **reset)
    assert "Attaching" in onlooker.stdout.readline()
    for command, state in ((onlooker, "running"), (starter, "killed")):
        local.until(lambda status: status.state == "running")
        command.send_signal(signal.SIGINT)
        errors = command.communicate(timeout=60)[1]
        assert (command.returncode, local.status().state) == (1, state), errors


def test_a_ctrl_c_during_a_finalizer_is_not_lost():
    program = """
import signal, time
from airflow_tony.cli import main

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def app():
    try:
        Interrupted()
        time.sleep(30)
    except KeyboardInterrupt:
        print("interrupted")

signal.signal(signal.SIGINT, signal.default_int_handler)
main.app = app
main.main()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "interrupted\n"


def test_a_dry_run_prints_the_job_with_its_overrides_and_writes_nothing(local):
    overrides = ["--set", "roles.worker.memory=4 GiB", "--set", "env.LIST=[1, 2]", "--set", "tags=[a, b]"]
    printed = yaml.safe_load(local.tony("run", local.job_file(""), "--dry-run", *overrides).stdout)
    assert (printed["roles"]["worker"]["memory"], printed["env"]["LIST"], printed["tags"]) == (
        "4g",
        "[1, 2]",
        ["a", "b"],
    )
    assert not (local.folder / "root").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "Cannot read the job file"),
        (["run", "job.yaml", "--set", "restart=1"], "restart: unknown key. Did you mean restarts?"),
        (["run", "job.yaml", "--set", "code=nowhere"], "nowhere does not exist"),
        (["run", "job.yaml", "--run", "../escape"], "run: '../escape' is not a valid run name"),
        (["run", "job.yaml", "--cluster", "yarn"], "set HADOOP_CONF_DIR"),
        (["status", "nothing"], "There is no run named nothing"),
    ],
)
def test_bad_input_exits_with_2_and_one_plain_line(local, arguments, message):
    local.job_file("")
    done = local.tony(*arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr and not (local.folder / "root").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "python trian.py"}, "command: trian.py is not in code"),
        ({"code": "data/one"}, "code: .* is neither a folder nor an archive"),
        ({"environment": "requirements.txt"}, "environment: .*requirements.txt does not exist"),
        ({"environment": "data"}, "environment: .* is neither a venv nor a conda prefix"),
        ({"environment": "broken.zip"}, "environment: Cannot unpack broken.zip"),
        ({"environment": "broken.txt"}, "environment: cannot install"),
        ({"python": "/no/python"}, "python: /no/python does not exist"),
        ({"roles": {"worker": {"files": ["nothing"]}}}, "roles.worker.files: .*nothing does not exist"),
        ({"inputs": {"train": "nothing"}}, "inputs.train: .*nothing does not exist"),
        ({"inputs": {"train": "empty"}}, "inputs.train: .*empty is empty"),
        ({"inputs": {"train": "data/*.csv"}}, "inputs.train: .* matches no file"),
        ({"inputs": {"train": "links"}}, "inputs.train: .*gone cannot be read: it is a broken link"),
        ({"inputs": {"train": "latin"}}, "inputs.train: the name of .* is not UTF-8"),
        ({"code": "x" * 300}, "code: cannot read .*: File name too long"),
        ({"inputs": {"train": "hdfs:/a"}}, "inputs.train: hdfs:/a is on HDFS, but no Hadoop configuration"),
        ({"inputs": {"train": "hdfs:///a"}}, "inputs.train: hdfs:///a is on HDFS, but no Hadoop configuration"),
        ({"inputs": {"train": {"path": "data", "mode": "share"}}, "workers": 2}, "2 tasks cannot share 1 file"),
    ],
)
def test_a_job_with_bad_files_is_refused_before_anything_is_uploaded(local, monkeypatch, fields, message):
    files = {"data/one": "1", "empty/_SUCCESS": "x", "empty/part-0": "", "broken.zip": "no", "broken.txt": "a b c"}
    monkeypatch.chdir(write_files(local.folder, {**files, "links/one": "1", "latin/caf\udce9": "1"}))
    os.symlink("nothing", "links/gone")
    with pytest.raises(InputError, match=message):
        local.submit(local.job("", **fields))
    assert not (local.folder / "root").exists()


def test_an_unreachable_namenode_is_named_with_its_setting(local):
    address = closed_url().removeprefix("http://")
    site = "<configuration><property><name>{}</name><value>{}</value></property></configuration>"
    files = {
        "core-site.xml": site.format("fs.defaultFS", "hdfs://127.0.0.1:9"),
        "hdfs-site.xml": site.format("dfs.namenode.http-address", address),
    }
    variables = {"HADOOP_CONF_DIR": str(write_files(local.folder / "conf", files)), "TONY_ROOT": ""}
    done = local.tony("run", local.job_file(""), variables=variables)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert f"{address}: connection refused" in done.stderr and "dfs.namenode.http-address in" in done.stderr
