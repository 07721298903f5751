"""The file system and the format of examples/plugins, installed only where jobs are submitted."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from airflow_tony import InputError, Job
from airflow_tony._core.job.scoring import Scoring
from airflow_tony._errors import RefusedError, UnavailableError
from airflow_tony.training import DataError
from tests.support.rig import CHECKOUT, write_files
from tests.support.tables import job_with_tensorflow, read_columns

STREAMED = {"path": "zip://flights/rows", "mode": "stream"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    source = shutil.copytree(CHECKOUT / "examples/plugins", folder / "source")
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-build-isolation", "--no-cache"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder / "installed", source], check=True)
    return folder / "installed"


@pytest.fixture(autouse=True)
def plugins(installed, tmp_path, monkeypatch):
    """On this process's path alone, so containers have only what the job ships."""
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setenv("ZIP_FOLDER", str(tmp_path))
    write_archive(tmp_path, "on the submitter")


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_archive(folder, note):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "flights.zip", "w") as archive:
        archive.writestr("rows/day=1/a.jsonl", json_lines({"id": n, "y": n / 2} for n in range(25)))
        archive.writestr("rows/day=2/b.jsonl", json_lines({"id": n, "y": n} for n in range(25, 30)))
        archive.writestr("notes/readme.txt", note)
    os.utime(folder / "flights.zip", (1, 1))


@pytest.mark.slow
def test_workers_stream_a_plugins_format_from_a_plugins_file_system(local):
    script = """
        data = training.dataset("train", "y", 8)
        rows = [zip(x["id"][w > 0].tolist(), x["day"][w > 0].tolist()) for x, _, w in data.as_numpy_iterator()]
        tell(TASK, [row for batch in rows for row in batch])
    """
    local.succeed(job_with_tensorflow(local, script, workers=2, inputs={"train": STREAMED}))
    shares = local.told("worker:0"), local.told("worker:1")
    assert all(shares) and sorted(shares[0] + shares[1]) == [[n, 1 + (n >= 25)] for n in range(30)]


def test_a_container_opens_the_file_system_with_the_jobs_variables_and_needs_no_package(rig):
    write_archive(rig.folder / "nodes", "in the container")
    script = """
        from airflow_tony._backends.storage.plugin import PluginStore
        print(open(os.environ["TONY_INPUT_NOTES"] + "/readme.txt").read())
        print(open(os.environ["TONY_START_FROM"]).read())
        print(b"".join(PluginStore("zip", "flights").read("/notes/readme.txt", 7, None)).decode())
    """
    uris = {"inputs": {"notes": "zip://flights/notes"}, "start_from": "zip://flights/notes/readme.txt"}
    rig.succeed(rig.job(script, env={"ZIP_FOLDER": str(rig.folder / "nodes")}, **uris))
    assert rig.log("worker:0") == ["in the container", "in the container", "container"]


def test_a_dry_run_lists_the_input_only_where_the_plugins_are_installed(local, installed):
    command = ("run", local.job_file("", inputs={"train": STREAMED}), "--dry-run")
    done = local.tony(*command, variables={"PYTHONPATH": str(installed)})
    assert done.returncode == 0 and "zip://flights/rows" in done.stdout, done
    done = local.tony(*command)
    assert done.returncode == 2 and "install a plug-in for zip://" in done.stderr, done


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"inputs": {"train": "zip://flights/none"}}, "inputs.train: zip://flights/none does not exist"),
        ({"publish_to": "zip://flights/models"}, "publish_to: zip:// can only be read"),
        ({"tensorboard_dir": "zip://flights/board"}, "tensorboard_dir: zip:// can only be read"),
        ({"environment": "zip://flights/env.zip"}, "environment: must be on this machine or on HDFS"),
        ({"code": "zip://flights/notes"}, "code: must be on this machine"),
        ({"roles": {"worker": {"files": ["zip://flights/notes"]}}}, "files: must be on this machine or on HDFS"),
    ],
)
def test_a_plugins_file_system_is_only_for_data_that_exists(local, fields, message):
    with pytest.raises(InputError, match=message):
        local.client.check(Job(command="true", **fields))


@pytest.mark.parametrize(
    ("raised", "reported"), [(TimeoutError, UnavailableError), (PermissionError, RefusedError), (KeyError, InputError)]
)
def test_a_file_systems_error_says_whether_to_try_again(local, monkeypatch, raised, reported):
    def fail(*_):
        raise raised("no luck")

    monkeypatch.setattr("tony_zip.ZipArchive.read", fail)
    with pytest.raises(reported, match=f"could not read zip://flights/notes/readme.txt: {raised.__name__}.*no luck"):
        local.locate("zip://flights/notes/readme.txt").read()


def test_a_plain_script_reads_blocks_that_differ_and_names_a_bad_file(tmp_path):
    rows = [{"id": n} for n in range(10_000)] + [{"id": 0.5, "late": "x"}]
    write_files(tmp_path, {"good/a.jsonl": json_lines(rows), "bad/a.jsonl": "{}}\n", "mixed/a.jsonl": '{"id": 1}\n'})
    found = read_columns(tmp_path / "good", fill={"late": "-"})
    assert (found["id"][-2:], found["late"][-2:]) == ([9999, 0.5], [b"-", b"x"])
    assert read_columns("zip://flights/rows/day=2", format="jsonl")["id"] == list(range(25, 30))
    write_files(tmp_path, {"mixed/b.csv": "id\n1\n"})
    for folder, message in {
        "good": "late has a null",
        "bad": r"a.jsonl: Extra data.*JSONDecodeError from the jsonl plug-in in tony_jsonl.py, line \d+",
        "mixed": "a.jsonl is jsonl",
    }.items():
        with pytest.raises(DataError, match=message):
            read_columns(tmp_path / folder)


def test_a_scoring_job_takes_a_plugins_format_and_no_unknown_one(local):
    model = write_files(local.folder / "model", {"saved_model.pb": "x"})

    def check(format):
        scoring = Scoring(model=model, data=STREAMED["path"], output_path=local.folder / "scores", format=format)
        local.client.check(scoring.job())

    check("jsonl")
    formats = "parquet, orc, avro, tfrecord, records, csv, jsonl"
    with pytest.raises(InputError, match=f"format: must be one of {formats}, not 'xml'"):
        check("xml")
