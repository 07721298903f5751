"""Which files an input has, and which inputs are refused before a job is submitted."""

import bz2
import gzip
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from airflow_tony import InputError
from airflow_tony._backends.settings import Settings
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.inputs.listing import ReadableInput, list_input
from airflow_tony._core.inputs.unchanged import first_changed
from tests.support.rig import write_files

ROWS = "x\n1\n"
TABLES = {
    "Delta Lake": ("ds=1/part-0", "_delta_log/00000000000000000000.json"),
    "Hudi": ("2024/01/part-0", ".hoodie/hoodie.properties"),
    "Iceberg": ("data/ds=1/part-0", "metadata/00001-5a.metadata.json"),
    "Paimon": ("bucket-0/part-0", "snapshot/snapshot-1", "schema/schema-0"),
    "transactional Hive": ("ds=1/delta_0000002_0000002_0000/bucket_00000", "ds=1/base_0000001_v0000009/bucket_00000"),
    "Spark streaming": ("ds=1/part-0", "_spark_metadata/0"),
}


@pytest.fixture
def file_systems():
    return Backends(Settings(cluster="local")).file_systems


@pytest.fixture
def names(tmp_path, file_systems):
    """Writes some files, each a second later than the last, and lists a path."""

    def names(path, *files, mode="stream"):
        for second, name in enumerate(files):
            write_files(tmp_path, {name: "" if name.endswith("_SUCCESS") else ROWS})
            os.utime(tmp_path / name, (second, second))
        return [file.name for file in list_input(f"{tmp_path}/{path}", mode, file_systems).files]

    return names


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_refused_by_name_unless_all_of_it_is_copied(tmp_path, names, file_systems, kind):
    files = [f"db/t/{name}" for name in TABLES[kind]]
    assert names("db/t", *files, mode="copy") == sorted(TABLES[kind])
    folder = files[0].rpartition("/")[0]
    inside = [folder, f"{folder}/*", f"{folder.replace('db/t', 'db/*')}/[bp]*"]
    for mode, paths in {"stream": ["db/t", "db", "db/*", files[0], *inside], "share": ["db/t"], "copy": inside}.items():
        for path in paths:
            with pytest.raises(InputError, match=kind):
                names(path, mode=mode)
    copied = list_input(f"{tmp_path}/db/t", "copy", file_systems).files
    with pytest.raises(InputError, match=f"db/t(/ds=1)? is .*{kind}"):  # when training.dataset asks for the copy
        ReadableInput.of(copied, file_systems, "copies")


def test_folders_that_only_resemble_a_table_are_read(names):
    files = ["base_1/a", "data/a", "delta_2024/a", "metadata/a.json"]
    assert names("", *files) == files


@pytest.mark.parametrize("mode", ["copy", "stream"])
@pytest.mark.parametrize(
    ("path", "files", "message"),
    [
        ("ds={1,2,3}", ["ds=1/a", "ds=3/a"], "names ds=2, where"),
        ("ds={1,2}/*.csv", ["ds=1/a.csv", "ds=2/b.txt"], r"names ds=2/\*.csv"),
        ("ds={1,2}/h={1,2}", ["ds=1/h=1/a", "ds=1/h=2/a", "ds=2/h=1/a"], "names ds=2/h=2"),
        ("ds=2013-{06,07}-*", ["ds=2013-06-01/a"], "names ds=2013-07"),
        ("{a,b}.csv", ["a.csv"], "names b.csv"),
        ("t", ["t/a.csv", "t/b.csv._COPYING_"], "b.csv._COPYING_ is still being written"),
        ("*.csv", ["a.csv", "b.csv._COPYING_"], "b.csv._COPYING_ is still being written"),
        ("t", ["t/a", "t/_temporary/0/b"], "t is still being written"),
        ("t/part-*", ["t/_SUCCESS", "t/part-0", "t/_temporary/0/b"], "t is still being written"),
        ("t/ds=1", ["t/ds=1/a", "t/_temporary/0/ds=1/b"], "t is still being written"),
        ("t", ["t/ds=1/a", "t/ds=2/_temporary/0/b"], "ds=2 is still being written"),
        ("t/*/a", ["t/ds=1/a", "t/ds=2/.spark-staging-1/a"], "ds=2 is still being written"),
        ("t", ["t/ds=1/a", "t/ds=1/_SUCCESS", "t/ds=2/a"], "ds=2 has no _SUCCESS"),
        ("t/ds=2", ["t/ds=1/a", "t/ds=1/_SUCCESS", "t/ds=2/a"], "ds=2 has no _SUCCESS"),
        ("t/*/h=1", ["t/ds=1/h=1/a", "t/ds=1/_SUCCESS", "t/ds=2/h=1/a"], "ds=2 has no _SUCCESS"),
        ("t", ["t/01/31/a", "t/01/31/_SUCCESS", "t/02/01/a"], "02/01 has no _SUCCESS"),
    ],
)
def test_missing_or_unfinished_data_is_refused(names, mode, path, files, message):
    with pytest.raises(InputError, match=message):
        names(path, *files, mode=mode)


@pytest.mark.parametrize(
    ("path", "files", "expected"),
    [
        ("*.{csv,tsv}", ["a.csv"], ["a.csv"]),
        ("{b/1,a/2,a/*}", ["a/2", "b/1"], ["a/2", "b/1"]),
        ("ds={1,2}", ["ds=1/a", "ds=1/_SUCCESS", "ds=2/_SUCCESS"], ["ds=1/a"]),
        ("t", ["t/ds=1/a", "t/_SUCCESS", "t/_temporary/0/ds=2/a"], ["ds=1/a"]),
        ("t", ["t/ds=1/a", "t/ds=2/a", "t/_SUCCESS", "t/ds=1/_SUCCESS"], ["ds=1/a", "ds=2/a"]),
        ("t/ds=1", ["t/ds=1/_SUCCESS", "t/ds=1/a", "t/ds=2/a"], ["a"]),
        ("t", ["t/rows/a", "t/rows/_SUCCESS", "t/words/a"], ["rows/a", "words/a"]),
    ],
)
def test_finished_data_is_taken_whatever_lies_beside_it(names, path, files, expected):
    assert names(path, *files) == expected


def test_files_are_still_found_when_a_writer_has_begun_since(tmp_path, file_systems):
    write_files(tmp_path, dict.fromkeys("abc", ROWS))
    listed = list_input(str(tmp_path), "stream", file_systems)
    write_files(tmp_path, {"_temporary/0/b": ROWS})
    assert first_changed(listed.files, file_systems) is None


def test_a_format_that_cannot_be_streamed_is_refused_and_can_be_copied(tmp_path, names):
    orc.write_table(pa.table({"x": [1]}), tmp_path / "000000_0")
    write_files(tmp_path, {"a": b"SEQ\x06\x02", "b": '{"x": 1}\n', "c.json.gz": b"\x1f\x8b", "d": "ORC,n\n1,2\n"})
    for name, what in {"a": "a SequenceFile", "b": "JSON", "c.json.gz": "JSON"}.items():
        with pytest.raises(InputError, match=f"{name}: it is {what}"):
            names(name)
        assert names(name, mode="copy") == names(name, mode="share") == [name]
    assert names("d") == ["d"] and names("000000_0") == ["000000_0"]


def test_an_unknown_binary_format_is_refused_and_any_form_of_text_is_not(tmp_path, names):
    binary = {"a.npy": b"\x93NUMPY\x01\x00v\x00{'descr': '<f4'}  \n" + bytes(64), "b.bin": bytes(range(256)) * 9}
    text = {encoding: "é,y\n1,2\n".encode(encoding) for encoding in ("cp1252", "utf-16", "utf-16-be", "utf-32")}
    rows = bytes(ROWS, "ascii")
    text |= {"gzip": gzip.compress(rows), "bzip2": bz2.compress(rows), "c.deflate": zlib.compress(rows)}
    write_files(tmp_path, binary | text)
    for name in binary:
        with pytest.raises(InputError, match=f"{name}: it is a binary file of an unknown format"):
            names(name)
        assert names(name, mode="copy") == [name]
    for name in text:
        assert names(name) == [name]


def test_a_dry_run_refuses_a_table(tmp_path):
    write_files(tmp_path, {"t/part-0": ROWS, "t/_delta_log/0.json": "{}"})
    job = {"command": "true", "inputs": {"train": {"path": f"{tmp_path}/t/part-*", "mode": "stream"}}}
    write_files(tmp_path, {"job.yaml": json.dumps(job)})
    variables = {**os.environ, "TONY_CLUSTER": "local", "TONY_ROOT": str(tmp_path / "runs")}
    command = [Path(sys.executable).with_name("tony"), "run", "job.yaml", "--dry-run"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode and "inputs.train" in done.stderr and "a Delta Lake table" in done.stderr
