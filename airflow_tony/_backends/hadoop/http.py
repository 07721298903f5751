"""HTTP to Hadoop's services: never through a proxy, always with a deadline, and to whichever server is active.

It uses the standard library alone, because tasks read HDFS under the user's interpreter, with only the user's packages.
"""

import json
import os
import re
import select
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urlencode, urljoin, urlsplit

from ..._errors import BrokenOffError, LoginError, NotConnectedError, TonyError, UnavailableError


class Deadline(NamedTuple):
    """In seconds."""

    connect: float
    answer: float  # for each piece that is sent or received


CALL_DEADLINE = Deadline(3.05, 10.0)
TRANSFER_DEADLINE = Deadline(3.05, 60.0)
_BROKE = "the connection broke"
_MOST_REDIRECTS = 10
_MOST_IDLE_CONNECTIONS = 10
_MOST_IDLE_SECONDS = 8.0  # less than any Hadoop waits, or it could close a connection just as we use it
_URL_PUNCTUATION = "!#$%&'()*+,/:;=?@[]~"


@dataclass(frozen=True)
class Endpoint:
    service: str
    url: str
    setting: str  # where the URL came from, for error messages
    standbys: tuple[str, ...] = ()

    @property
    def urls(self) -> tuple[str, ...]:
        return self.url, *self.standbys

    def unreachable(self, cause: str) -> UnavailableError:
        return (BrokenOffError if cause == _BROKE else UnavailableError)(
            f"Cannot reach {self.service} at {' or '.join(self.urls)}: {cause}. "
            f"Check that it is running, and check {self.setting}."
        )


@dataclass(frozen=True)
class Identity:
    """Who calls, how they prove it, and whom they trust."""

    user: str
    impersonator: str | None = None  # who acts as `user`
    negotiate: Callable[[str], str] | None = None  # from a host to a SPNEGO header
    token: str | None = field(default=None, repr=False)
    trusted: str | None = field(default=None, repr=False)  # PEM; by default the system's certificates

    def query(self) -> dict[str, str]:
        if self.token:
            return {"delegation": self.token}
        impersonation = {"doAs": self.user} if self.impersonator else {}
        return impersonation if self.negotiate else {"user.name": self.impersonator or self.user, **impersonation}


class HttpResponse:
    """Its body is in `content`, unless it is streamed: then the caller reads it, and closes the response."""

    def __init__(self, connection: HTTPConnection, url: str, endpoint: Endpoint, stream: bool) -> None:
        self._connection, self._url, self._endpoint = connection, url, endpoint
        with _translated(endpoint):
            self._raw = connection.getresponse()
            self.status, self.headers = self._raw.status, self._raw.headers
            self.is_streamed = stream and self.status == 200
            self.content = b"" if self.is_streamed else self._raw.read()

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def redirect(self) -> str | None:
        if not (300 <= self.status < 400 and (target := self.headers["Location"])):
            return None
        return urljoin(self._url, quote(target, _URL_PUNCTUATION, encoding="latin-1"))

    def json(self) -> Any:
        return json.loads(self.content)

    def chunks(self, size: int) -> Iterator[bytes]:
        with _translated(self._endpoint):
            while chunk := self._raw.read(size):
                yield chunk
            self._check_complete()

    def read_into(self, buffer: memoryview) -> int:
        with _translated(self._endpoint):
            if (count := self._raw.readinto(buffer)) < len(buffer):
                self._check_complete()
            return count

    def close(self) -> None:
        self._raw.close()
        self._connection.close()

    def _check_complete(self) -> None:
        if self._raw.length:  # http.client takes a closed connection for the end of the body
            raise IncompleteRead(b"")


class HttpClient:
    """Stays with the server that answered last. `is_standby` recognizes an answer that another server should give."""

    def __init__(
        self, endpoint: Endpoint, identity: Identity, is_standby: Callable[[HttpResponse], bool] = lambda _: False
    ) -> None:
        self.endpoint = endpoint
        self.identity = identity
        self.active_url = endpoint.url
        self._is_standby = is_standby
        self._pool = _ConnectionPool(endpoint, identity.trusted)
        self._cookies: dict[str, dict[str, str]] = {}  # by server

    def request(
        self, method: str, path: str, query: Mapping[str, object] | None = None, *, follow: bool = True, **options: Any
    ) -> HttpResponse:
        """Each server is tried once. A standby's answer is returned only if none is active."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = f"{path}?{urlencode(given if 'delegation' in given else {**given, **self.identity.query()})}"
        outcomes: list[HttpResponse | UnavailableError] = []
        for url in sorted(self.endpoint.urls, key=lambda url: url != self.active_url):
            try:
                response = self.send(method, url + target, follow=False, **options)
            except UnavailableError as error:
                outcomes.append(error)
                continue
            if not self._is_standby(response):
                self.active_url = url
                return self.send(method, response.redirect, **options) if follow and response.redirect else response
            outcomes.insert(0, response)
        # A standby may still take an old cookie, while the active server needs the ticket that has expired.
        outcome = next((each for each in outcomes if isinstance(each, LoginError)), outcomes[0])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def send(
        self,
        method: str,
        url: str,
        *,
        body: bytes | Iterable[bytes] = b"",
        headers: Mapping[str, str] = {},
        deadline: Deadline = CALL_DEADLINE,
        stream: bool = False,
        follow: bool = True,
    ) -> HttpResponse:
        """To one whole URL. Hadoop's cookie spares most requests a Kerberos ticket."""
        is_repeatable = isinstance(body, bytes)
        for _ in range(_MOST_REDIRECTS):
            response = self._exchange(method, url, body, headers, deadline, stream)
            if response.status == 401 and self.identity.negotiate and is_repeatable:
                ticket = {"Authorization": self.identity.negotiate(urlsplit(url).hostname or "")}
                response = self._exchange(method, url, body, {**headers, **ticket}, deadline, stream)
            if not (follow and is_repeatable and response.redirect):
                return response
            url = response.redirect
        raise self.endpoint.unreachable("it redirects in a circle")

    def refusal(self, response: HttpResponse) -> str:
        """Why a server has answered 401 or 403, without anything of the request."""
        if response.status == 401 and not (self.identity.negotiate or self.identity.token):
            return "it requires Kerberos, but hadoop.security.authentication in core-site.xml is not kerberos"
        text = response.content[:4000].decode(errors="replace")
        said = re.search(r'"message"\s*:\s*"([^"]+)|<title>([^<]+)', text, re.IGNORECASE)
        plain = text.strip() if re.fullmatch(r"[^<{]+", text) else ""
        cause = self.without_token((said[1] or said[2]) if said else plain or f"HTTP {response.status}")
        return cause.partition("\\n")[0][:300].rstrip(".")

    @property
    def is_recognized(self) -> bool:
        """Whether a server has taken note of who calls. An open console takes everyone for one static user."""
        return any(cookies.get("hadoop.auth", "").strip('"') for cookies in self._cookies.values())

    def without_token(self, text: str) -> str:
        return re.sub(r"(delegation=|[?&]token=)[\w-]+", r"\1***", text.replace(self.identity.token or "\0", "***"))

    def _exchange(
        self,
        method: str,
        url: str,
        body: bytes | Iterable[bytes],
        headers: Mapping[str, str],
        deadline: Deadline,
        stream: bool,
    ) -> HttpResponse:
        server = urlsplit(url)
        if cookies := [f"{name}={value}" for name, value in self._cookies.get(server.netloc, {}).items() if value]:
            headers = {**headers, "Cookie": "; ".join(cookies)}
        connection = self._pool.take(server, deadline)
        try:
            is_sent = self._write(connection, method, f"{server.path}?{server.query}".rstrip("?"), body, headers)
            response = HttpResponse(connection, url, self.endpoint, stream)
        except BaseException:
            connection.close()
            raise
        if new := dict(re.findall(r"(?m)^([^=;\n]+)=([^;\n]*)", "\n".join(response.headers.get_all("Set-Cookie", [])))):
            self._cookies[server.netloc] = {**self._cookies.get(server.netloc, {}), **new}
        if not is_sent:
            connection.close()
        elif not response.is_streamed:
            self._pool.give_back(server, connection)
        return response

    def _write(
        self,
        connection: HTTPConnection,
        method: str,
        target: str,
        body: bytes | Iterable[bytes],
        headers: Mapping[str, str],
    ) -> bool:
        """False if the server has stopped listening. Its answer may still say why, as it does for a full quota."""
        if isinstance(body, bytes):
            framing, pieces = {"Content-Length": str(len(body))} if body or method != "GET" else {}, iter([body])
        else:
            framing = {"Transfer-Encoding": "chunked"}
            pieces = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chain(filter(None, body), [b""]))
        with _translated(self.endpoint):
            connection.request(method, target, headers={**headers, **framing})
        for piece in filter(None, pieces):  # an error of the body's own is no network error, and is not translated
            with _translated(self.endpoint):
                try:
                    connection.send(piece)
                except (ConnectionError, ssl.SSLEOFError):
                    return False
        return True


class _ConnectionPool:
    """Keeps connections open between calls. Threads may share it, and a forked process gets none of its parent's."""

    def __init__(self, endpoint: Endpoint, trusted: str | None) -> None:
        self._endpoint, self._trusted = endpoint, trusted
        self._idle: dict[tuple[int, str, str], list[tuple[HTTPConnection, float]]] = {}

    def __del__(self) -> None:
        for idle in self._idle.values():  # no global name here: at the interpreter's exit they may be gone
            for connection, _ in idle:
                connection.close()

    def take(self, server: SplitResult, deadline: Deadline) -> HTTPConnection:
        connection = self._reusable(server) or self._connect(server, deadline.connect)
        connection.sock.settimeout(deadline.answer)
        return connection

    def give_back(self, server: SplitResult, connection: HTTPConnection) -> None:
        if connection.sock and len(idle := self._idle_at(server)) < _MOST_IDLE_CONNECTIONS:
            idle.append((connection, time.monotonic()))
        else:
            connection.close()

    def _idle_at(self, server: SplitResult) -> list[tuple[HTTPConnection, float]]:
        return self._idle.setdefault((os.getpid(), server.scheme, server.netloc), [])

    def _reusable(self, server: SplitResult) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle_at(server).pop()
                closed_by_server = select.poll()
                closed_by_server.register(connection.sock, select.POLLIN)
                if time.monotonic() - since < _MOST_IDLE_SECONDS and not closed_by_server.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self, server: SplitResult, seconds: float) -> HTTPConnection:
        with _translated(self._endpoint):
            if server.scheme == "https":
                connection: HTTPConnection = HTTPSConnection(
                    server.netloc, timeout=seconds, context=_tls(self._trusted)
                )
            else:
                connection = HTTPConnection(server.netloc, timeout=seconds)
            try:
                connection.connect()
            except ssl.SSLCertVerificationError as error:
                raise TonyError(
                    f"The certificate of {server.netloc} is not trusted: {error.verify_message.rstrip('.')}. "
                    "Add its authority to the trust store in ssl-client.xml, "
                    "or set TONY_CA_FILE (ca_file in a connection)."
                ) from None
            except OSError as error:
                connection.close()
                cause = (error.strerror or "it did not answer in time").lower()
                raise NotConnectedError(*self._endpoint.unreachable(cause).args) from None
        return connection


@cache
def _tls(trusted: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=trusted)
    # A company's own authority often lacks the extensions that Python 3.13 requires, and Java does not.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@contextmanager
def _translated(endpoint: Endpoint) -> Iterator[None]:
    """The original error is dropped, because its text may repeat a URL with a token in it."""
    try:
        yield
    except TimeoutError:
        raise endpoint.unreachable("it did not answer in time") from None
    except (OSError, HTTPException):
        raise endpoint.unreachable(_BROKE) from None
