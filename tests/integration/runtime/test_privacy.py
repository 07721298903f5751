"""No one gets in, and no secret gets out."""

import io
import socket
import ssl
import stat
import tarfile
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from airflow_tony import Client, InputError, Job
from airflow_tony._backends.clusters.certificate import new_certificate
from airflow_tony._core.packaging.archive import unpack
from airflow_tony.runtime.connection import LARGEST_MESSAGE_BYTES, tls_context
from airflow_tony.training._protocol import PIPE_SUFFIX
from tests.support.leaks import files_with
from tests.support.rig import HOLDS_AT_STEP_5, eventually, write_files

# A stand-in for the framework's import, after which a standby notes the script's variables.
SPILLS_ITS_SECRETS = """
import keras
tell(f"start-{ATTEMPT}", [os.environ[name][::-1] for name in ("TOKEN", "KEY")])
print("token:", os.environ["TOKEN"][:9], end="", flush=True)
wait_for("go")
print(os.environ["TOKEN"][9:])
raise ValueError(os.environ["KEY"])
"""


@pytest.mark.slow
def test_secrets_reach_every_start_and_are_in_no_log_file_or_error(local, monkeypatch, home):
    token, key = uuid.uuid4().hex, f"{uuid.uuid4().hex}\n{uuid.uuid4().hex}"
    monkeypatch.setenv("MY_TOKEN", token)
    write_files(local.folder, {"code/key.txt": f"\ufeff{key}\r\n", "code/keras.py": ""})
    secrets = {"TOKEN": "env:MY_TOKEN", "KEY": f"file:{local.folder}/code/key.txt"}
    local.submit(local.job("assert not os.path.exists('key.txt')" + SPILLS_ITS_SECRETS, secrets=secrets, restarts=1))
    eventually(lambda: list(local.folder.glob("root/applications/*/*/standby/recipe")))
    eventually(lambda: [file for file in local.folder.glob("root/runs/*/epochs/*/logs/*worker*") if file.read_text()])
    assert files_with([token, *key.split()], local.folder / "root") == []
    local.open("go")
    status = local.wait()
    assert local.told("start-0") == local.told("start-1") == [token[::-1], key[::-1]]
    assert local.log("worker:0").count("token: " + "*" * 32) == 2 and "ValueError: ****" in status.failure.message
    assert files_with([token, token[:9], *key.split()], local.folder / "root") == []


def test_a_secret_that_is_missing_or_written_out_is_refused_without_repeating_it(local):
    with pytest.raises(InputError, match=r"secrets\.A: must say where the secret is") as error:
        Job(command="true", secrets={"A": "hunter2"})
    assert "hunter2" not in str(error.value)
    for source, cause in (
        ("env:UNSET", "UNSET is not set"),
        ("variable:a", "only an Airflow task"),
        ("file:/", "read"),
    ):
        with pytest.raises(InputError, match=rf"secrets\.A: .*{cause}"):
            local.submit(local.job("", secrets={"A": source}))
    assert local.client.list() == []


def test_strangers_get_nothing_and_a_malformed_or_oversized_message_harms_no_run(local):
    local.submit(local.job(HOLDS_AT_STEP_5))
    board = local.until(lambda status: status.checkpoint_step == 5 and status.tensorboard).tensorboard
    task, executor = (psutil.Process(pid).environ() for pid in local.told("pids-worker:0"))
    host, _, port = executor["TONY_COORDINATOR"].partition(":")
    own = tls_context(Path(executor["TONY_CERTIFICATE"]), Path(executor["TONY_KEY"]), server=False)
    write_files(local.folder, dict(zip(("certificate", "key"), new_certificate(), strict=True)))
    strangers = [ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for _ in range(2)]
    strangers[0].load_cert_chain(local.folder / "certificate", local.folder / "key")
    for each in strangers:
        each.check_hostname, each.verify_mode = False, ssl.CERT_NONE

    def answer(message, tls=None, address=(host, int(port))):
        with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as plain:
            plain.settimeout(60)
            plain.connect(address)
            with suppress(ConnectionError, ssl.SSLError), tls.wrap_socket(plain) if tls else plain as line:
                line.sendall(message)
                return line.recv(1000)
        return b""

    hello = b'{"type": "Hello", "container": "container-1", "host": "x"}\n'
    nested = b'{"type": "Hello", "time_ns": 0, "x": ' + b"[" * 100_000 + b"\n"
    assert [answer(hello, tls) for tls in (None, *strangers)] == [b""] * 3
    for message in (hello, b"\xff\n", b"{}\n", nested, b"x" * (LARGEST_MESSAGE_BYTES + 2**20)):
        assert answer(message, own) == b""
    for message in (b"\xff\n", nested, b'{"type": "CommitCheckpoint", "step": "x"}\n'):
        assert answer(message, address=task["TONY_SOCKET"]) == b""
        if len(message) < 100:
            Path(task["TONY_SOCKET"] + PIPE_SUFFIX).write_bytes(message)
    for suffix in ("", PIPE_SUFFIX):
        assert stat.S_IMODE(Path(task["TONY_SOCKET"] + suffix).stat().st_mode) == 0o600
    assert b" 404 " in answer(b"GET / HTTP/1.0\r\n\r\n", address=(host, int(board.split(":")[2].split("/")[0])))

    local.open("go")
    status = local.wait()
    assert (status.state, status.restarts, len(local.record.epochs())) == ("succeeded", 0, 1)


def test_a_bundle_that_someone_else_could_have_written_is_never_run(yarn):
    root = yarn.locate(f"hdfs:///{yarn.run}")
    for folder in (root, yarn.locate("hdfs:///user/carol")):
        folder.make_folder()
        root.store.give(folder.path, "carol")
    carol = Client(root=str(root), user="carol", **yarn.settings)
    job, bundles = yarn.job("(OUTPUT / 'model').write_text('')"), root / "bundles"
    carol.submit(job, yarn.run)
    assert yarn.locate(carol.wait(yarn.run).output + "/model").stat().owner == "carol"  # whoever the nodes run as
    assert [(root / name).stat().mode for name in ("bundles", f"runs/{yarn.run}")] == [0o700] * 2
    code = bundles / bundles.entries()[0].name

    for spoil, mend, cause in (
        (lambda: code.store.give(code.path, "mallory"), lambda: code.store.give(code.path, "carol"), "to mallory"),
        (lambda: bundles.set_mode(0o770), lambda: bundles.set_mode(0o700), "has the mode 770"),
        (lambda: root.set_mode(0o777), lambda: root.set_mode(0o1777), "Anyone may write"),
    ):
        spoil()
        with pytest.raises(InputError, match=cause):
            carol.submit(job, yarn.run, fresh=True)
        mend()
    assert carol.status(yarn.run).tries == 1


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize("trick", ["parent", "absolute", "link", "link_first"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, kind, trick):
    outside = write_files(tmp_path / "outside", {"file": "mine"})
    members = {
        "parent": [("../outside/file", None)],
        "absolute": [(f"{outside}/file", None)],
        "link": [("door", str(outside)), ("door/file", None)],
        "link_first": [("door", "../outside/file"), ("door", None)],
    }[trick]
    with suppress(InputError):
        unpack(archive_of(tmp_path / f"hostile.{kind}", members), tmp_path / "target")
    assert (tmp_path / "target").is_dir()
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("file", "mine")]


def test_an_archive_of_code_cannot_fetch_the_submitters_files(local):
    archive = archive_of(local.folder / "code.tar", [("key", str(write_files(local.folder, {"key": ""}) / "key"))])
    with pytest.raises(InputError, match=r"code: key in code\.tar is a link that leads out"):
        local.client.check(Job(code=archive, command="true"))


def archive_of(path, members):
    with zipfile.ZipFile(path, "w") if path.suffix == ".zip" else tarfile.open(path, "w") as archive:
        for name, link in members:
            if path.suffix == ".zip":
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if link else 0o100644) << 16
                archive.writestr(member, link or "theirs")
            else:
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.size = (tarfile.SYMTYPE, link, 0) if link else (b"0", "", 6)
                archive.addfile(member, io.BytesIO(b"theirs"))
    return path


def test_a_script_on_the_local_cluster_inherits_none_of_airflows_connections_variables_and_keys(local, monkeypatch):
    for name in ("AIRFLOW_CONN_WAREHOUSE", "AIRFLOW_VAR_TOKEN", "AIRFLOW__CORE__FERNET_KEY", "ANY_OTHER"):
        monkeypatch.setenv(name, "from the worker")
    local.succeed(local.job("print([name for name, value in os.environ.items() if value == 'from the worker'])"))
    assert local.log("worker:0") == ["['ANY_OTHER']"]
