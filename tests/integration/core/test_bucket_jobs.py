"""Jobs that read from buckets and write to them."""

import json
from pathlib import Path

import pyarrow
import pytest

from airflow_tony import InputError
from airflow_tony._backends.clusters.interface import STARTUP_FILE
from airflow_tony._backends.storage.buckets import providers
from airflow_tony._core.run_store.scores import ScoresFolder
from airflow_tony._errors import UnavailableError
from tests.support.buckets import KEY, SECRET

# Its interpreter has pyarrow, and no obstore.
READS_AND_EXPORTS = """
from airflow_tony.training._data.files import find_files
copied = pathlib.Path(os.environ["TONY_INPUT_COPIED"], "a.csv").read_text()
streamed = [file.head(99).decode() for file in find_files("streamed")]
before = pathlib.Path(os.environ["TONY_START_FROM"], "saved_model.pb").read_text()
tell("seen", [copied, streamed, before, os.environ.get("AWS_SECRET_ACCESS_KEY")])
(OUTPUT / "saved_model.pb").write_text("second")
"""


def train(rig, bucket):
    bucket.put({"data/a.csv": "a\n1\n", "data/b.csv": "a\n2\n", "models/1/saved_model.pb": "first"})
    (packages := rig.folder / "packages").mkdir()
    (packages / "pyarrow").symlink_to(Path(pyarrow.__file__).parent)
    data, models, cuts = f"{bucket.uri}/data", f"{bucket.uri}/models", iter(["cut", 503, None, "cut"])
    bucket.fault = lambda method, target: next(cuts, None) if method == "GET" and target.endswith("b.csv") else None
    # A node inherits nothing from the tests, so it too is told to ask no cloud's metadata address.
    env = {"PYTHONPATH": str(packages), **({"AWS_EC2_METADATA_DISABLED": "true"} if rig.sandbox else {})}
    inputs = {"copied": data, "streamed": {"path": data, "mode": "stream"}}
    job = rig.job(READS_AND_EXPORTS, inputs=inputs, start_from=models, publish_to=models, env=env)
    assert rig.succeed(job).published == f"{models}/2"
    assert rig.told("seen") == ["a\n1\n", ["a\n1\n", "a\n2\n"], "first", None]
    assert bucket.files("models/2/")["saved_model.pb"] == b"second"
    assert not [name for name in bucket.files() if "unfinished" in name or "_tony-move" in name]


@pytest.mark.parametrize(
    "rig", ["local", pytest.param("yarn", marks=[pytest.mark.sandbox, pytest.mark.full])], indirect=True
)
def test_a_job_uses_an_airflow_connection_whose_key_is_stored_nowhere(rig, bucket, monkeypatch):
    from airflow_tony._airflow.connection import new_client

    connection = {"conn_type": "aws", "login": KEY, "password": SECRET, "extra": {"endpoint_url": bucket.url}}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(connection))
    rig.client = new_client({**rig.settings, "aws_conn_id": "lake"})
    stored = {}

    def look_while_it_runs(method, target):
        if method == "PUT" and target.endswith("/2/saved_model.pb"):
            for process in rig.processes():
                files = (file for file in Path(process.cwd()).iterdir() if file.is_file() and file.stat().st_size < 1e6)
                stored.update({str(file): file.read_bytes() for file in files})
                variables = {**process.environ(), "AIRFLOW_CONN_LAKE": ""}  # the local cluster inherits the test's own
                stored[process.pid] = str([process.cmdline(), variables]).encode()

    bucket.after = look_while_it_runs
    train(rig, bucket)
    assert any(str(name).endswith("launch_container.sh" if rig.sandbox else STARTUP_FILE) for name in stored)
    run = rig.record.location
    stored |= {name: (run / name).read() for name, entry in run.tree() if not entry.is_folder}
    assert [name for name, content in stored.items() if SECRET.encode() in content] == []


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_a_job_uses_the_nodes_own_role(local, bucket, monkeypatch):
    for name, value in bucket.role.items():
        monkeypatch.setenv(name, value)
    train(local, bucket)


def test_scores_replace_earlier_ones_and_are_marked_as_whole_only_once_they_are(local, bucket, monkeypatch):
    for name, value in bucket.keys.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(providers._RETRIES, "max_retries", 0)
    bucket.put({"out/ds=1/": "", "out/ds=1/theirs": "x", "out/ds=1/_SUCCESS": ""})
    output, whole = local.locate(f"{bucket.uri}/out/ds=1"), []

    def look(method, target):
        if method != "GET" and "_SUCCESS" in (files := bucket.files("out/ds=1/")):
            whole.append({content for name, content in files.items() if name[:1].isalpha()})

    def scored(generation, *parts):
        scores = ScoresFolder(output, local.record, generation)
        for part in parts:
            (scores.parts / part).publish([f"{part} of {generation}".encode()], replace=True)
        return scores

    with pytest.raises(InputError, match="such as _SUCCESS"):
        scored(1, "part-0", "part-1").deliver(overwrite=False)
    scored(1).deliver(overwrite=True)
    bucket.after = look
    bucket.fault = lambda method, target: 503 if (method, target[-11:]) == ("PUT", "ds=1/part-0") else None
    with pytest.raises(UnavailableError):
        scored(2, "part-0").deliver(overwrite=False)
    bucket.fault = lambda method, target: None
    scored(2).deliver(overwrite=False)
    assert set(map(frozenset, whole)) == {frozenset([b"part-0 of 1", b"part-1 of 1"]), frozenset([b"part-0 of 2"])}
    assert all(name.startswith("ds=1/") for name in bucket.files("out/"))


def test_a_connection_is_read_as_its_provider_reads_it_or_refused(monkeypatch, tmp_path):
    from airflow_tony._airflow.bucket_connections import BUCKET_SOURCES

    def variables(setting, **extra):
        monkeypatch.setenv("AIRFLOW_CONN_CLOUD", json.dumps({"conn_type": "generic", "extra": extra}))
        return json.loads(BUCKET_SOURCES[setting]("cloud"))

    (tmp_path / "key.json").write_text('{"type": "service_account"}')
    key = {"GOOGLE_SERVICE_ACCOUNT_KEY": '{"type": "service_account"}'}
    assert variables("gcp_conn_id", key_path=str(tmp_path / "key.json")) == key
    assert variables("gcp_conn_id", extra__google_cloud_platform__keyfile_dict={"type": "service_account"}) == key
    assert variables("aws_conn_id", region_name="eu-west-1") == {"AWS_REGION": "eu-west-1"}
    with pytest.raises(InputError, match="sets role_arn"):
        variables("aws_conn_id", role_arn="arn:aws:iam::1:role/other")
    with pytest.raises(InputError, match="no Airflow connection named absent"):
        BUCKET_SOURCES["aws_conn_id"]("absent")


def test_a_runs_models_are_listed_with_the_keys_that_only_its_job_names(local, bucket, monkeypatch):
    monkeypatch.setenv("LAKE_KEY", KEY)
    monkeypatch.setenv("LAKE_SECRET", SECRET)
    secrets = {"AWS_ACCESS_KEY_ID": "env:LAKE_KEY", "AWS_SECRET_ACCESS_KEY": "env:LAKE_SECRET"}
    fields = {"secrets": secrets, "env": {"AWS_ENDPOINT_URL": bucket.url}, "publish_to": f"{bucket.uri}/models"}
    status = local.succeed(local.job("(OUTPUT / 'saved_model.pb').write_text('first')", **fields))
    (model,) = local.client.run(local.run).published_models()
    assert (model.uri, model.state) == (status.model, "served")
