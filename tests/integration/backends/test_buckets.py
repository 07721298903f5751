"""S3 and GCS as file systems, on MinIO."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from airflow_tony import Client, InputError
from airflow_tony._backends.storage.buckets import providers
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.inputs.commits import CommitTracker
from airflow_tony._core.inputs.listing import list_input
from airflow_tony._core.models import publishing
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.models.retention import remove_old
from airflow_tony._core.models.versions import versions
from airflow_tony._core.packaging import runtime
from airflow_tony._errors import RefusedError, UnavailableError
from tests.support.buckets import KEY, SECRET
from tests.support.catalogs import Reader, days, ids_of
from tests.support.metastore import free_port, listening
from tests.support.rig import closed_url, require, write_files
from tests.support.tables import write

BOTH = pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
MODEL = ("saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001", "assets/words")


@pytest.fixture
def top(bucket, monkeypatch):
    """The bucket's top folder, reached with the node's role."""
    for name, value in bucket.role.items():
        monkeypatch.setenv(name, value)
    return FileSystems(None).locate(bucket.uri)


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setitem(providers._RETRIES, "max_retries", 0)


def first(times, fault, matches):
    calls = count()
    return lambda method, target: fault if matches(f"{method} {target}") and next(calls) < times else None


def staged(base, content):
    folder = base.unfinished()
    for name in MODEL:
        (folder / name).create([content])
    return folder


def loaded_by_a_server(bucket):
    """TensorFlow Serving's rule: it tries each numbered folder, and loads what is there once it finds the graph."""
    files = bucket.files("models/")
    numbers = {name.partition("/")[0] for name in files if name.endswith("/saved_model.pb")}
    return {number: {files.get(f"{number}/{name}") for name in MODEL} for number in numbers if number.isdigit()}


@BOTH
def test_what_hadoop_wrote_is_listed_and_read(bucket, top):
    odd = "t/ds=2024-01-01 10%3A00/é +&#?.csv"
    bucket.put({"t/": "", "t/empty/": "", "t/old_$folder$": "", "t/_SUCCESS": "", odd: "a,b\n1,2\n", "t2/x": "other"})
    assert [(each.name, each.is_folder) for each in (top / "t").entries()] == [
        ("_SUCCESS", False),
        ("ds=2024-01-01 10%3A00", True),
        ("empty", True),
    ]
    (file,) = list_input(f"{bucket.uri}/t/ds=*", "stream", FileSystems(None)).files
    found = (top / odd).stat()
    assert (file.uri, file.size, file.modified_ms) == (f"{bucket.uri}/{odd}", found.size, found.modified_ms)
    assert [(top / odd).read(*span) for span in ((0, None), (4, 2), (6, 99), (8, 1), (1, 0))] == [
        *(b"a,b\n1,2\n", b"1,", b"2\n", b"", b""),
    ]
    assert ((top / "t/_SUCCESS").read(), (top / "t/_SUCCESS").stat().is_folder) == (b"", False)
    assert top.stat().is_folder and (top / "t/empty").stat().is_folder
    assert ((top / "t/d").stat(), (top / "t/d").entries()) == (None, [])
    with pytest.raises(FileNotFoundError):
        (top / "t/d").read()


def test_a_listing_of_several_pages_is_whole_though_a_page_is_throttled(bucket, top):
    names = [f"part-{number:04}" for number in range(1010)]
    bucket.put({f"t/{name}": "x" for name in names})
    bucket.fault = first(2, 503, lambda request: "continuation-token" in request)
    assert [each.name for each in (top / "t").entries()] == names
    assert sum("continuation-token" in target for _, target in bucket.requests) == 3


@BOTH
def test_a_large_file_comes_back_whole_through_throttling_and_cut_connections(bucket, top):
    content = random.Random(0).randbytes(9 * 2**20)
    bucket.fault = first(2, 429, lambda request: "partNumber" in request)
    (top / "big").create(content[at : at + 2**20] for at in range(0, len(content), 2**20))
    assert bucket.files() == {"big": content}
    bucket.fault = first(2, "cut", lambda request: request.startswith("GET") and request.endswith("/big"))
    assert (top / "big").read() == content
    assert bucket.requests.count(("GET", f"/{bucket.name}/big")) == 4

    chunks = (top / "big").chunks()
    next(chunks)
    bucket.put({"big": content[::-1]})
    with pytest.raises(UnavailableError, match="overwritten while it was read"):
        next(chunks)


def test_a_write_whose_source_fails_leaves_no_file_and_keeps_the_cause(bucket, top):
    def chunks():
        yield bytes(9 * 2**20)
        raise UnavailableError("HDFS is down")

    with pytest.raises(UnavailableError, match="HDFS is down"):
        (top / "big").create(chunks())
    assert bucket.files() == {}


@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_longer_outage_is_one_that_containers_wait_out(bucket, top, no_retries, fault):
    bucket.put({"a": "content"})
    bucket.fault, outages = first(2, fault, lambda request: request.endswith("/a")), []
    assert retry_outages((top / "a").read, outages.append) == b"content"
    assert f"Cannot read {bucket.uri}/a at {bucket.url}" in str(outages[0])


@BOTH
def test_only_one_writer_creates_a_file_even_if_its_answer_is_lost(bucket, top):
    bucket.fault = first(1, "lost", lambda request: request == f"PUT /{bucket.name}/lock")
    assert [(top / "lock").publish([b""], replace=False) for _ in range(2)] == [True, False]


@BOTH
def test_publishers_at_once_never_mix_and_a_server_never_loads_half(bucket, top):
    base, seen, lock = top / "models", [], threading.Lock()
    folders = {f"model {number}".encode(): None for number in range(3)}
    folders = {content: staged(base, content) for content in folders}

    def look(method, target):
        if method == "PUT" and target.endswith("saved_model.pb"):
            with lock:
                seen.extend(loaded_by_a_server(bucket).values())

    def publish(folder):
        return next(str(number) for number in count(1) if folder.place_at(base / str(number)))

    bucket.after = look
    with ThreadPoolExecutor() as pool:
        numbers = list(pool.map(publish, folders.values()))
    assert loaded_by_a_server(bucket) == {number: {content} for number, content in zip(numbers, folders, strict=True)}
    assert seen and all(len(contents) == 1 for contents in seen)
    assert [each.name for each in base.entries()] == ["1", "2", "3"]
    assert {name for name, each in (base / "1").tree() if not each.is_folder} == set(MODEL)


@pytest.mark.parametrize("next_comes", ["another publisher", "the sweep", "a lifecycle rule"])
def test_a_version_whose_publisher_died_is_hidden_until_it_is_whole(bucket, top, no_retries, next_comes):
    base = top / "models"
    dead = staged(base, b"dead")
    bucket.fault = lambda method, target: 503 if method == "PUT" and "/1/variables/variables.index" in target else None
    with pytest.raises(UnavailableError):
        dead.place_at(base / "1")
    assert "assets/words" in bucket.files("models/1/")
    assert (loaded_by_a_server(bucket), versions(base), (base / "1").entries()) == ({}, [], [])

    bucket.fault = lambda method, target: None
    if next_comes == "the sweep":
        base.sweep_unfinished(3600)
        assert versions(base) == []
        base.sweep_unfinished(-5)
    else:
        if next_comes == "a lifecycle rule":
            bucket.minio.call("DELETE", f"/{bucket.name}{dead.path}/variables/variables.index")
        assert not staged(base, b"next").place_at(base / "1")
    expected = {} if next_comes == "a lifecycle rule" else {"1": {b"dead"}}
    assert (loaded_by_a_server(bucket), versions(base)) == (expected, list(expected))


def test_a_models_whole_life_in_a_bucket(bucket, top, local, no_retries, monkeypatch):
    base, models = top / "models", local.client.models(f"{bucket.uri}/models")

    def add(label):
        output = local.locate(str(write_files(local.folder / label, dict.fromkeys(MODEL, label))))
        return publishing.publish(output, base, "a-group", Provenance(label, label, 1, {}, None)).name

    publishing.check_publishable(base, "a-group")
    assert [add(label) for label in "aba"] == ["1", "2", "1"]
    assert models.rollback(by="operator", reason="a test").name == "3"
    bucket.fault = lambda method, target: 503 if method == "PUT" and target.endswith("/4/saved_model.pb") else None
    with pytest.raises(UnavailableError):
        add("c")
    assert models.show().name == "3" and loaded_by_a_server(bucket)["3"] == {b"a"}

    bucket.fault = lambda method, target: None
    monkeypatch.setattr(publishing, "_SERVER_PATIENCE_SECONDS", -9)
    assert add("c") == "5"
    assert remove_old(base, 1, "a test", local.backends.file_systems) == ["1", "2"]
    assert loaded_by_a_server(bucket) == {"3": {b"a"}, "4": {b"c"}, "5": {b"c"}}
    bucket.fault = lambda method, target: 200 if method == "PUT" else None
    with pytest.raises(InputError, match="ignores conditional writes"):
        publishing.check_publishable(base, None)


def test_a_version_that_is_being_deleted_loses_its_graph_first(bucket, top):
    base = top / "models"
    staged(base, b"old").place_at(base / "1")
    bucket.put({"models/10/saved_model.pb": "kept"})
    seen = []
    bucket.after = lambda method, target: method in ("DELETE", "POST") and seen.append(loaded_by_a_server(bucket))
    (base / "1").delete()
    assert seen and not any("1" in each for each in seen)
    assert bucket.files() == {"models/10/saved_model.pb": b"kept"}


def test_a_stream_is_followed_though_its_folders_have_no_time(bucket, top):
    tracker = CommitTracker(top / "stream")
    for number in range(4):
        bucket.put({f"stream/hour=1/part-{number}": "rows"})
        tracker.look()
    assert len(tracker.files) == 4


def test_a_check_names_the_cause_and_never_the_secret(bucket, local, no_retries, monkeypatch):
    bucket.put({"t/a.csv": "a\n1\n"})
    key, secret, token, _ = bucket.minio.temporary_login("s3:PutObject")

    def check(path="t", field="inputs", **changed):
        variables = {**bucket.keys, **changed}
        secrets = {name: f"env:MY_{name}" for name, value in variables.items() if value}
        for name in secrets:
            monkeypatch.setenv(f"MY_{name}", variables[name])
        uri = path if "://" in path else f"{bucket.uri}/{path}"
        local.client.check(local.job("", secrets=secrets, **{field: {"t": uri} if field == "inputs" else uri}))

    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-login")
    check()
    check(f"s3a://{bucket.name}/t")
    no_keys = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    temporary = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": token}
    for kind, cause, arguments in [
        (InputError, "inputs.t: .*rejects the credentials .SignatureDoesNotMatch", {"AWS_SECRET_ACCESS_KEY": "wrong"}),
        (InputError, "publish_to: .*InvalidAccessKeyId", {"field": "publish_to", "AWS_ACCESS_KEY_ID": "nobody"}),
        (InputError, "start_from: .*no bucket named missing", {"field": "start_from", "path": "s3://missing/m"}),
        (InputError, "only one is set", {"AWS_SECRET_ACCESS_KEY": ""}),
        (InputError, "no credentials for S3.*aws_conn_id", no_keys),
        (
            InputError,
            "no credentials for S3",
            {**no_keys, **bucket.role, "AWS_EC2_METADATA_SERVICE_ENDPOINT": closed_url()},
        ),
        (InputError, "/nothing does not exist", {"path": "nothing"}),
        (InputError, "holds a login", {"path": f"s3a://{KEY}:{SECRET}@lake/t"}),
        (InputError, "must be a URL", {"AWS_ENDPOINT_URL": "minio:9000"}),
        (InputError, "tensorboard_dir: .*Use HDFS", {"field": "tensorboard_dir"}),
        (RefusedError, "AccessDenied.*permission", temporary),
        (UnavailableError, "Connection refused", {"AWS_ENDPOINT_URL": closed_url()}),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            check(**arguments)
        assert not any(each in str(raised.value) for each in (SECRET, secret, token))


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_a_google_key_is_used_and_a_wrong_one_is_named(bucket, top, monkeypatch):
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps({"private_key": "not-a-key"}))
    with pytest.raises(InputError, match=r"credentials or settings .* are wrong.*missing field"):
        top.stat()
    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    account = {"private_key": text, "private_key_id": "1", "client_email": "etl@example.com"}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    with pytest.raises(InputError, match=r"GCS rejects the credentials .AuthenticationRequired.*gcp_conn_id"):
        FileSystems(None).locate(bucket.uri).stat()
    bucket.accepts = lambda token: jwt.decode(token, key.public_key(), ["RS256"])["iss"] == "etl@example.com"
    assert FileSystems(None).locate(bucket.uri).stat().is_folder


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_an_error_instead_of_a_hang(top):
    top.stat()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            top.stat()
        finally:
            os._exit(0 if "forked" in str(sys.exc_info()[1]) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_keys_in_the_submitters_shell_go_to_the_nodes_only_if_the_job_names_them(monkeypatch):
    shell = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "eu-west-1"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    backends, uris = Client("local")._backends, ["s3://lake/a"]
    assert backends.bucket_logins.for_containers(uris) == {"AWS_REGION": "eu-west-1"}
    assert "`secrets: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]`" in next(backends.bucket_logins.warnings(uris))
    named = backends.for_job({}, {name: f"env:{name}" for name in shell}).bucket_logins
    assert (named.for_containers(uris), named.for_containers(["hdfs:///a"]), [*named.warnings(uris)]) == (shell, {}, [])


def test_a_bucket_cannot_be_the_root():
    with pytest.raises(InputError, match="no atomic rename"):
        Client("local", "s3://lake/runs").list()


def test_only_a_job_with_a_bucket_ships_the_library(monkeypatch):
    trees = []
    monkeypatch.setattr(runtime, "tree_digest", trees.append)
    for uri in ("hdfs:///data", "gs://lake/data"):
        runtime.runtime_bundle(with_interpreter=False, uris=[uri])
    assert ["packages/obstore/store.py" in tree for tree in trees] == [False, True]


@pytest.mark.full
def test_an_input_is_read_from_fake_gcs_server(tmp_path, monkeypatch):
    """It has no uploads or copies in its XML API, so those are tried only on MinIO."""
    require("go")
    variables = {**os.environ, "GOBIN": str(tmp_path), "CGO_ENABLED": "0"}
    subprocess.run(["go", "install", "github.com/fsouza/fake-gcs-server@v1.56.1"], env=variables, check=True)
    for day in (1, 2):
        write(tmp_path / f"seed/my-lake/t/ds=2024-01-0{day}/part 0.parquet", days(day).drop_columns("ds"))
    write_files(tmp_path, {"seed/my-lake/t/_SUCCESS": ""})
    host = f"127.0.0.1:{(port := free_port())}"
    options = f"-scheme http -host 127.0.0.1 -port {port} -public-host {host} -backend memory -data seed".split()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", host)
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    with listening([tmp_path / "fake-gcs-server", *options], port, tmp_path / "log", cwd=tmp_path):
        assert Reader().ids(path="gs://my-lake/t", where="ds = '2024-01-02'") == ids_of(2)
        with pytest.raises(InputError, match="gs://my-lake/other does not exist"):
            Reader().plan(path="gs://my-lake/other")
