"""MinIO on loopback, behind a proxy that injects faults, plays a node's metadata service and speaks GCS's XML API."""

import hashlib
import hmac
import json
import os
import re
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode

from tests.support.rig import closed_url, eventually

KEY, SECRET, REGION = "tony-test-key", "tony-test-secret-5f2c", "eu-north-1"
GCS_TOKEN = "the-node's-token"
_ROLE = "/latest/meta-data/iam/security-credentials/"


class Minio:
    def __init__(self, address):
        self.address = address

    def call(self, method, target, body=b"", headers=None, service="s3"):
        """Signed here, so that what a test writes and checks does not go through the code under test."""
        path, _, query = target.partition("?")
        path, query = quote(unquote(path)), urlencode(sorted(parse_qsl(query, True)), quote_via=quote)
        now, digest = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
        headers = {"host": self.address, "x-amz-date": now, "x-amz-content-sha256": digest, **(headers or {})}
        names, scope = ";".join(sorted(headers)), f"{now[:8]}/{REGION}/{service}/aws4_request"
        lines = [method, path, query, *(f"{name}:{headers[name]}" for name in sorted(headers)), "", names, digest]
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(chr(10).join(lines).encode()).hexdigest()}"
        key = f"AWS4{SECRET}".encode()
        for part in (*scope.split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        signature = f"AWS4-HMAC-SHA256 Credential={KEY}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        return self.send(method, f"{path}?{query}", body, {**headers, "authorization": signature})

    def send(self, method, target, body, headers):
        connection = HTTPConnection(self.address, timeout=60)
        try:
            connection.request(method, target, body, headers)
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()
        finally:
            connection.close()

    def temporary_login(self, *actions):
        statement = {"Effect": "Allow", "Action": actions or ["s3:*"], "Resource": "arn:aws:s3:::*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        form = urlencode({"Action": "AssumeRole", "Version": "2011-06-15", "Policy": policy}).encode()
        text = self.call("POST", "/", form, {"content-type": "application/x-www-form-urlencoded"}, "sts")[2].decode()
        names = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
        return [re.search(f"<{name}>(.*?)<", text)[1] for name in names]


@contextmanager
def running_minio(program, folder):
    address = closed_url().removeprefix("http://")
    variables = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_SITE_REGION": REGION, "HOME": folder}
    variables |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    variables |= {"MINIO_CI_CD": "on", "PATH": os.defpath}  # it would set aside 2 GiB of memory
    with subprocess.Popen(
        [program, "server", "--quiet", "--address", address, folder / "data"], env=variables
    ) as server:

        def is_ready():
            assert server.poll() is None
            with suppress(OSError):
                return Minio(address).call("GET", "/")[0] == 200

        try:
            eventually(is_ready)
            yield Minio(address)
        finally:
            server.kill()


class Bucket(ThreadingHTTPServer):
    """A new bucket, and the proxy to it.

    `fault(method, target)` may return a status to answer with, "cut" to break off in the middle of the answer, or
    "lost" to carry the request out and then answer 500. `after(method, target)` is called once MinIO has answered.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, minio, scheme="s3"):
        super().__init__(("127.0.0.1", 0), _Proxy)
        self.minio, self.scheme, self.name = minio, scheme, f"lake-{uuid.uuid4().hex[:8]}"
        self.uri, self.url = f"{scheme}://{self.name}", f"http://127.0.0.1:{self.server_port}"
        self.fault = self.after = lambda method, target: None
        self.accepts = GCS_TOKEN.__eq__
        self.requests = []
        assert minio.call("PUT", f"/{self.name}")[0] == 200
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed has hung up."""

    @property
    def keys(self):
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}

    @property
    def role(self):
        """The variables with which a process finds this proxy as its cloud's metadata service."""
        if self.scheme == "gs":
            host = self.url.removeprefix("http://")
            return dict.fromkeys(("STORAGE_EMULATOR_HOST", "GCE_METADATA_HOST", "GCE_METADATA_IP"), host)
        names = ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT")
        return {**dict.fromkeys(names, self.url), "AWS_EC2_METADATA_DISABLED": "false"}

    def put(self, files):
        for key, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            assert self.minio.call("PUT", quote(f"/{self.name}/{key}"), content)[0] == 200

    def files(self, prefix=""):
        """Every object's content, as any other client sees the bucket."""
        listing = self.minio.call("GET", f"/{self.name}?list-type=2&prefix={quote(prefix)}")[2].decode()
        keys = re.findall("<Key>(.*?)<", listing)
        return {key.removeprefix(prefix): self.minio.call("GET", quote(f"/{self.name}/{key}"))[2] for key in keys}


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        bucket, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = self.command, unquote(self.path)
        bucket.requests.append(request)
        if isinstance(fault := bucket.fault(*request), int):
            status, headers, content = (
                fault,
                {"ETag": "0"},
                b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>",
            )
        elif self.path.startswith(("/latest/", "/computeMetadata/")):
            status, headers, content = 200, {}, self._metadata().encode()
        elif bucket.scheme == "gs":
            status, headers, content = self._as_gcs(body)
        else:
            status, headers, content = bucket.minio.send(self.command, self.path, body, dict(self.headers))
        bucket.after(*request)
        self.send_response_only(500 if fault == "lost" else status)
        headers.pop("Transfer-Encoding", None)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def _metadata(self):
        if self.path.startswith("/computeMetadata/"):
            return json.dumps({"access_token": GCS_TOKEN, "expires_in": 3600})
        if self.path != f"{_ROLE}node":
            return "node"  # the role's name, and as good a session token as any
        names = ("AccessKeyId", "SecretAccessKey", "Token", "Expiration")
        return json.dumps(dict(zip(names, self.server.minio.temporary_login(), strict=True)))

    def _as_gcs(self, body):
        """GCS's XML API is S3's with other headers."""
        headers = {name.lower().replace("x-goog-", "x-amz-"): value for name, value in self.headers.items()}
        if not self.server.accepts(headers.pop("authorization", "").removeprefix("Bearer ")):
            refusal = b"<Error><Code>AuthenticationRequired</Code><Message>Log in.</Message></Error>"
            return 401, {"Date": self.date_time_string()}, refusal
        if headers.pop("x-amz-if-generation-match", None) == "0":
            headers["if-none-match"] = "*"
        kept = {name: value for name, value in headers.items() if name.startswith(("x-amz-", "if-", "range"))}
        status, headers, content = self.server.minio.call(self.command, self.path, body, kept)
        return status, {name.replace("x-amz-", "x-goog-"): value for name, value in headers.items()}, content
