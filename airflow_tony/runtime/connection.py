"""Lines of JSON under mutual TLS with the application's own certificate."""

import asyncio
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from airflow_tony._core.run_store.plan import Plan, RolePlan, Task
from airflow_tony._core.run_store.records import Epoch
from airflow_tony.runtime.address import RunAddress

GREETING_SECONDS = 60.0  # for the connection and its first message
LARGEST_MESSAGE_BYTES = 128 * 1024 * 1024
CONNECTION_ERRORS = (OSError, EOFError, asyncio.TimeoutError)
_READ_BYTES = 64 * 1024

_Result = TypeVar("_Result")


class Assignment(msgspec.Struct, frozen=True):
    """The answer to Hello. The plan's inputs list only this task's files."""

    address: RunAddress
    application_id: str
    generation: int
    epoch: Epoch
    task: Task
    plan: Plan
    secrets: dict[str, str]

    @property
    def role(self) -> RolePlan:
        return self.plan.roles[self.task.role]

    @property
    def is_chief(self) -> bool:
        return self.task == self.plan.chief


def tls_context(certificate: Path, key: Path, *, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the one trusted certificate is the identity
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    if server:
        context.num_tickets = 0  # no session is ever resumed, and tickets double a handshake's cost
    return context


def executors_tls_context(*, server: bool) -> ssl.SSLContext:
    return tls_context(Path(os.environ["TONY_CERTIFICATE"]), Path(os.environ["TONY_KEY"]), server=server)


def encoded(message: object) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class Connection:
    """TLS over a plain stream, since asyncio's own TLS sets 256 KiB aside for each of a large job's connections.

    Each coroutine raises one of CONNECTION_ERRORS if the peer is gone, silent or not understood.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tls: ssl.SSLContext) -> None:
        self._reader = reader
        self._writer = writer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_side=tls.protocol == ssl.PROTOCOL_TLS_SERVER)
        self._unread = bytearray()

    @classmethod
    async def open(cls, address: str, tls: ssl.SSLContext) -> "Connection":
        host, _, port = address.rpartition(":")
        reader, writer = await asyncio.wait_for(asyncio.open_connection(host, int(port)), GREETING_SECONDS)
        connection = cls(reader, writer, tls)
        await asyncio.wait_for(connection._complete(connection._tls.do_handshake), GREETING_SECONDS)
        return connection

    def send(self, message: object) -> None:
        self.send_line(encoded(message))

    def send_line(self, line: bytes) -> None:
        rest = memoryview(line)
        with suppress(ssl.SSLError):  # the connection is broken, which `receive` reports
            while rest:
                rest = rest[self._tls.write(rest) :]
                self._flush()

    async def receive(self, kind: Any, seconds: float | None) -> Any:
        """A server's first call also does the handshake."""
        line = await asyncio.wait_for(self._read_line(), seconds)
        try:
            return msgspec.json.decode(line, type=kind)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise ConnectionError(f"the peer sent an invalid message: {error}") from None

    def close(self) -> None:
        self._writer.close()

    async def _read_line(self) -> bytearray:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if (searched := len(self._unread)) > LARGEST_MESSAGE_BYTES:
                raise ConnectionError("the peer sent a message that is too long")
            if not (data := await self._complete(lambda: self._tls.read(_READ_BYTES))):
                raise EOFError("the connection was closed")
            self._unread += data
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        return line

    async def _complete(self, operation: Callable[[], _Result]) -> _Result:
        """Feeds a TLS operation with the peer's bytes until it has enough."""
        while True:
            with suppress(ssl.SSLWantReadError):
                result = operation()
                self._flush()
                return result
            self._flush()
            if not (data := await self._reader.read(_READ_BYTES)):
                raise EOFError("the connection was closed")
            self._incoming.write(data)

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not self._writer.is_closing():
            self._writer.write(data)
