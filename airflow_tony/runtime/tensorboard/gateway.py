"""Stands between YARN's web proxy and TensorBoard.

The proxy refuses POST, and fails on braces in a query. A script that is added to the page makes TensorBoard use GET
alone, as it does in Colab, and wraps each query in base64, which is undone here.
"""

import base64
import http.client
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from airflow_tony._errors import TonyError
from airflow_tony._host import listen_address, reserve_port

_DEADLINE_SECONDS = 60
_PASSED_HEADERS = ("Content-Type", "Content-Security-Policy", "X-Content-Type-Options", "Cache-Control", "Location")
_SCRIPT_NAME = "yarn-proxy.js"
_SCRIPT = b"""
const here = new URL(location.href);
here.searchParams.set("tensorboardColab", "true");
history.replaceState(null, "", here);
const wrapped = (address) => {
  const url = new URL(address, location.href);
  if (url.origin !== location.origin || !url.search) return address;
  url.search = "wrapped=" + btoa(url.search.slice(1)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return url.href;
};
const plainOpen = XMLHttpRequest.prototype.open, plainFetch = window.fetch;
XMLHttpRequest.prototype.open = function (method, address, ...rest) {
  return plainOpen.call(this, method, wrapped(address), ...rest);
};
window.fetch = (address, options) => plainFetch(typeof address === "string" ? wrapped(address) : address, options);
"""


def open_gateway(host: str, upstream: Callable[[], tuple[str, int]], ports: tuple[int, int] | None = None) -> str:
    """Returns its URL. The port is open to all, so the path is a secret. `upstream` gives TensorBoard's address."""
    prefix = f"/{secrets.token_hex(16)}/"

    class Handler(BaseHTTPRequestHandler):
        timeout = _DEADLINE_SECONDS

        def do_GET(self) -> None:
            if not secrets.compare_digest(self.path[: len(prefix)].encode(), prefix.encode()):
                self._answer(404, {}, b"")
                return
            try:
                self._answer(*fetch(self.path[len(prefix) :], upstream))
            except (TonyError, OSError, ValueError, http.client.HTTPException) as error:
                self._answer(503, {"Content-Type": "text/plain; charset=utf-8"}, f"{error}\n".encode())

        def log_message(self, *_: object) -> None:
            pass  # a line would hold the secret

        def _answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
            with suppress(OSError):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": str(len(body))}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = reserve_port(listen_address(host), within=ports)
    server.server_activate()
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    return f"http://{host}:{server.socket.getsockname()[1]}{prefix}"


def fetch(target: str, upstream: Callable[[], tuple[str, int]]) -> tuple[int, dict[str, str], bytes]:
    path, _, query = target.partition("?")
    if path == _SCRIPT_NAME:
        return 200, {"Content-Type": "text/javascript"}, _SCRIPT
    if wrapped := re.search(r"(?:^|&)wrapped=([\w-]*)", query):
        query = base64.urlsafe_b64decode(wrapped[1] + "==").decode()
    with closing(http.client.HTTPConnection(*upstream(), timeout=_DEADLINE_SECONDS)) as connection:
        connection.request("GET", f"/{path}?{query}")
        response = connection.getresponse()
        body = response.read()
    if not path:
        body = body.replace(b"<tb-webapp>", f'<script src="{_SCRIPT_NAME}"></script><tb-webapp>'.encode(), 1)
        body = body.replace(b"url(/font-roboto/", b"url(font-roboto/")
    return response.status, {name: response.headers[name] for name in _PASSED_HEADERS if name in response.headers}, body
