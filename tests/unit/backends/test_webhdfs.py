"""Faults that a real HDFS cannot be made to show, from servers on loopback. test_storage.py has the real one."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import pytest

from airflow_tony import TonyError
from airflow_tony._backends.hadoop.http import Deadline, Endpoint, Identity
from airflow_tony._backends.storage import webhdfs
from airflow_tony._backends.storage.store import open_store
from airflow_tony._backends.storage.webhdfs import WebHdfsStore
from airflow_tony._core.packaging.library import library_files
from airflow_tony._errors import BrokenOffError, LoginError, RefusedError, UnavailableError
from airflow_tony.training import DataError
from airflow_tony.training._data.files import File
from tests.support.rig import closed_url

STATUS = {"FileStatus": {"type": "FILE", "length": 9, "modificationTime": 0, "owner": "", "permission": "644"}}


@contextmanager
def serving(answer, seen=None):
    """`answer` maps a path to a status, a body and any headers. A request's own body is never read."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if seen is not None:
                seen.append((self.client_address, self.headers))
            status, body, *more = answer(self.path)
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **dict(*more)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_PUT = do_DELETE = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def store_at(url, *standbys, **identity):
    return WebHdfsStore(Endpoint("HDFS", url, "the setting", standbys), Identity("me", **identity))


def remote_exception(name, message):
    return {"RemoteException": {"exception": name, "message": message}}


def test_calls_share_a_connection_and_a_cookie_spares_them_the_ticket():
    seen, answers = (
        [],
        iter([(401, {}), (200, STATUS, {"Set-Cookie": 'hadoop.auth="u=me&t=k"; Path=/'}), (200, STATUS)]),
    )
    with serving(lambda _: next(answers), seen) as url:
        store = store_at(url, negotiate=lambda host: f"Negotiate {host}")
        assert store.stat("/a").size == store.stat("/b").size == 9
    sent = [(headers["Authorization"], headers["Cookie"]) for _, headers in seen]
    assert sent == [(None, None), ("Negotiate 127.0.0.1", None), (None, 'hadoop.auth="u=me&t=k"')]
    assert len({address for address, _ in seen}) == 1


def test_a_download_that_breaks_off_is_an_outage_and_never_a_short_file():
    with serving(lambda _: (200, "abc", {"Content-Length": 9, "Connection": "close"})) as url:
        with pytest.raises(BrokenOffError):
            list(store_at(url).read("/a", 0, None))
        with pytest.raises(BrokenOffError):
            store_at(url).read_into("/a", 0, memoryview(bytearray(9)))


def test_a_standbys_answer_does_not_hide_an_expired_ticket():
    def negotiate(host):
        raise LoginError("the ticket has expired")

    with (
        serving(lambda _: (403, remote_exception("StandbyException", ""))) as standby,
        serving(lambda _: (401, {})) as active,
    ):
        for urls in ((standby, active), (active, standby)):
            with pytest.raises(UnavailableError, match="the ticket has expired"):
                store_at(*urls, negotiate=negotiate).stat("/a")


def test_a_data_node_that_is_down_does_not_move_the_client_to_the_standby():
    asked = []
    with (
        serving(lambda _: (307, {}, {"Location": closed_url()})) as url,
        serving(lambda _: (200, {}), asked) as standby,
    ):
        with pytest.raises(UnavailableError, match="connection refused"):
            list(store_at(url, standby).read("/a", 0, None))
        assert not asked


@pytest.mark.parametrize("transfer", ["read", "append"])
def test_a_data_node_that_is_down_is_left_out_until_no_other_has_the_file(transfer):
    def name_node(path):
        asked.append("excludedatanodes=127.0.0.2" in path)
        if asked[-1] and not others:
            return 403, remote_exception("IOException", "No active nodes contain this block")
        return 307, {}, {"Location": others[0] if asked[-1] else closed_url().replace("127.0.0.1", "127.0.0.2")}

    def call():
        return list(store.read("/a", 0, None)) if transfer == "read" else store.append("/a", b"")

    with serving(name_node) as url, serving(lambda _: (200, {})) as healthy:
        store, asked, others = store_at(url), [], [healthy]
        call(), call()
        assert asked == [False, True, True]
        others.clear()
        with pytest.raises(UnavailableError, match="connection refused"):
            call()
        assert asked[3:] == [True, False, True]


def test_an_upload_reports_the_data_nodes_refusal_and_its_own_sources_error():
    def answer(path):
        full = 403, remote_exception("DSQuotaExceededException", "it is full"), {"Connection": "close"}
        return full if path == "/data-node" else (307, {}, {"Location": "/data-node"})

    with serving(answer) as url:
        with pytest.raises(RefusedError, match=r"it is full.*tony clean"):
            store_at(url).create("/a", repeat(bytes(2**20)))
        with pytest.raises(FileNotFoundError):
            store_at(url).create("/a", (open(name).read() for name in ["/no/such/file"]))  # noqa: SIM115


@pytest.mark.parametrize("status", [200, 404])
def test_another_kind_of_server_is_not_taken_for_an_empty_hdfs(status):
    with serving(lambda _: (status, "a page")) as url, pytest.raises(UnavailableError, match="does not speak WebHDFS"):
        store_at(url).stat("/a")


def test_the_stores_load_under_another_name_with_the_standard_library_alone(tmp_path):
    for name, file in library_files().items():
        (tmp_path / "renamed" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "renamed" / name)
    script = f"""
from renamed._backends import formats
from renamed._backends.storage import local, plugin, retries, store
print(store.open_store({store_at("http://127.0.0.1:9").describe()}).url)
"""
    assert subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path) == b"http://127.0.0.1:9\n"


def test_a_service_that_never_answers_meets_a_deadline(monkeypatch):
    monkeypatch.setattr(webhdfs, "CALL_DEADLINE", Deadline(1, 0.2))
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        store = store_at(url)
        with pytest.raises(UnavailableError, match=f"{url}: it did not answer in time.*the setting"):
            store.stat("/")


def test_a_rename_that_a_failing_name_node_has_done_counts_as_won():
    def successor(path):
        if "RENAME" in path:
            return 200, {"boolean": False}
        if "/source" in path:
            return 404, {"RemoteException": {"exception": "FileNotFoundException", "message": ""}}
        return 200, STATUS

    with serving(successor) as url:
        store = store_at(closed_url(), url)
        assert [store.rename("/source", "/claim", replace=False) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("cause", "stores_error", "readers_error"),
    [
        ("InvalidToken: StandbyException", UnavailableError, ConnectionError),
        ("RetriableException: InvalidToken: can't be found in cache", UnavailableError, ConnectionError),
        ("InvalidToken: can't be found in cache", RefusedError, DataError),
    ],
)
def test_a_token_is_refused_for_good_only_by_a_name_node_that_has_taken_over(cause, stores_error, readers_error):
    with serving(lambda _: (403, {"RemoteException": {"exception": "SecurityException", "message": cause}})) as url:
        store = store_at(url, token="TOKEN")
        with pytest.raises(stores_error):
            store.stat("/a")
        with pytest.raises(readers_error):
            File("a", "hdfs:///a", 1, None, None, open_store(store.describe()), "").head(1)


def test_a_name_node_that_is_starting_is_passed_over_for_the_active_one():
    starting = {"RemoteException": {"exception": "RetriableException", "message": "Namenode is in startup mode"}}
    with serving(lambda _: (403, starting)) as restarted, serving(lambda _: (200, STATUS)) as active:
        store = store_at(restarted, active)
        assert store.stat("/a") and store.url == active


def test_an_observer_neither_blocks_a_write_nor_answers_a_read_with_an_earlier_state():
    def observer(path):
        if "GETFILESTATUS" in path:
            return 404, remote_exception("FileNotFoundException", "")
        return 403, remote_exception("ObserverRetryOnActiveException", "Operation category WRITE is not supported")

    with serving(observer) as behind, serving(lambda _: (200, STATUS)) as active:
        assert store_at(behind, closed_url(), active).stat("/a")
        store_at(behind, active).delete("/a")
        with pytest.raises(UnavailableError):
            store_at(behind, closed_url(), closed_url()).stat("/a")


def test_a_file_that_a_data_node_cannot_decrypt_is_refused_with_the_way_out():
    answer = 403, remote_exception("IOException", "KeyVersion name 'key@0' does not exist")
    with serving(lambda _: answer) as url, pytest.raises(RefusedError, match=r"in an encryption zone.*HttpFS"):
        list(store_at(url).read("/a", 0, None))


def test_no_error_repeats_the_token():
    with serving(lambda path: (500, {"RemoteException": {"exception": "IOException", "message": path}})) as url:
        for each in (url, closed_url()):
            with pytest.raises(TonyError) as error:
                store_at(each, token="TOKEN").stat("/a")
            assert each in str(error.value) and "TOKEN" not in str(error.getrepr(style="native")).split("Error: ")[-1]
