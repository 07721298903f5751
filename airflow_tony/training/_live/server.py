"""A task's Arrow Flight server. It speaks TLS, and only to clients with the token that the run's owner can read."""

import atexit
import hmac
import json
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import flight

from .._context import context
from .._executor import ask
from .._protocol import AnnounceEndpoint, EndpointAddress, ReserveEndpoint
from .client import TOKEN_HEADER

Receive = Callable[[Any], pa.Table]  # takes instructions for the sender
Reply = tuple[Any, pa.Table | None]
WAIT_SECONDS = 1.0  # the longest that a call is held, so that the process can end


class _TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> None:
        if not any(hmac.compare_digest(each.encode(), self._token) for each in headers.get(TOKEN_HEADER, [])):
            raise flight.FlightUnauthenticatedError(
                "The token is wrong. The job may have restarted, or this is another run."
            )


class TaskServer(flight.FlightServerBase):  # type: ignore[misc]
    """A verb that nothing has registered yet is answered with None."""

    def __init__(self, address: str, certificate: str, key: str, token: str) -> None:
        self.actions: dict[str, Callable[..., Any]] = {}
        self.exchanges: dict[str, Callable[..., Reply]] = {}
        keys = [flight.CertKeyPair(certificate.encode(), key.encode())]
        super().__init__(f"grpc+tls://{address}", tls_certificates=keys, middleware={"token": _TokenCheck(token)})

    def do_action(self, context: Any, action: flight.Action) -> list[bytes]:
        answer: Callable[..., Any] = self.actions.get(action.type, lambda **_: None)
        return [_attempt(lambda: (answer(**json.loads(action.body.to_pybytes())), None))[0]]

    def do_exchange(self, context: Any, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
        def receive(instructions: Any) -> pa.Table:
            writer.write_metadata(json.dumps({"send": instructions}).encode())
            return reader.read_all()

        verb, details = json.loads(descriptor.command)
        reply: Callable[..., Reply] = self.exchanges.get(verb, lambda *_, **__: (None, None))
        metadata, table = _attempt(lambda: reply(receive, **details))
        writer.write_metadata(metadata)
        if table is not None:
            writer.begin(table.schema)
            writer.write_table(table)


def _attempt(action: Callable[[], Reply]) -> tuple[bytes, pa.Table | None]:
    try:
        answer, table = action()
    except flight.FlightError:  # the client has gone
        raise
    except Exception as error:
        return json.dumps({"error": str(error)}).encode(), None
    return json.dumps({"answer": answer}).encode(), table


_opened: list[tuple[TaskServer, EndpointAddress]] = []
_lock = threading.Lock()


def task_server() -> tuple[TaskServer, EndpointAddress]:
    """This process's, opened at the first call. Only the chief's is announced in the run folder."""
    with _lock:
        if not _opened:
            reserved = ask(ReserveEndpoint())
            certificate, token = reserved["certificate"], reserved["token"]
            server = TaskServer(reserved["address"], certificate, reserved["key"], token)
            address = EndpointAddress(host=reserved["host"], port=server.port, certificate=certificate, token=token)
            _opened.append((server, address))
            atexit.register(_shut_down, server)
            if context().is_chief:
                ask(AnnounceEndpoint())
    return _opened[0]


def chief_server() -> TaskServer:
    return task_server()[0]


def _shut_down(server: TaskServer) -> None:
    """A call that came in while Python ends would crash it. A client that is frozen must not keep it from ending."""
    shutting = threading.Thread(target=server.shutdown, daemon=True)
    try:
        shutting.start()
    except RuntimeError:  # Python 3.12.0 to 3.12.2 start no thread at exit
        server.shutdown()
    else:
        shutting.join(5 * WAIT_SECONDS)
