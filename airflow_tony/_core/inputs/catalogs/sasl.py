"""Thrift over SASL with Kerberos (RFC 4752).

Thrift's own transport takes only the process's default ticket, and cannot use a connection's keytab.
"""

import struct
from io import BytesIO
from typing import Any

from thrift.transport.TTransport import TTransportException

from airflow_tony._backends.hadoop.kerberos import Kerberos
from airflow_tony._errors import UnusableInputError

_START, _OK, _COMPLETE = 1, 2, 5
_PLAIN, _SIGNED, _ENCRYPTED = 1, 2, 4
_LARGEST_MESSAGE = 2**24 - 1


class KerberosTransport:
    def __init__(self, socket: Any, login: Kerberos, principal: str) -> None:
        self._socket, self._login, self._principal = socket, login, principal
        self._received = BytesIO()

    def open(self) -> None:
        self._socket.open()
        with self._login.context_for(self._principal) as context:
            self._context, token = context, context.step()
            self._send(_START, b"GSSAPI")
            while not context.complete:
                token = context.step(self._exchange(token))
            offered = context.unwrap(self._exchange(token or b"")).message[0]
            self._layer = next((layer for layer in (_ENCRYPTED, _SIGNED) if offered & layer), _PLAIN)
            size = 0 if self._layer == _PLAIN else _LARGEST_MESSAGE
            self._exchange(context.wrap(struct.pack(">I", self._layer << 24 | size), False).message)

    def write(self, data: bytes) -> None:
        """A whole message, since a buffered transport is wrapped around this one."""
        if self._layer != _PLAIN:
            data = self._context.wrap(data, self._layer == _ENCRYPTED).message
        self._socket.write(struct.pack(">I", len(data)) + data)

    def flush(self) -> None:
        pass

    def read(self, size: int) -> bytes:
        if not (data := self._received.read(size)):
            frame = self._socket.readAll(*struct.unpack(">I", self._socket.readAll(4)))
            self._received = BytesIO(frame if self._layer == _PLAIN else self._context.unwrap(frame).message)
        return data or self._received.read(size)

    def _send(self, status: int, data: bytes) -> None:
        self._socket.write(struct.pack(">BI", status, len(data)) + data)

    def _exchange(self, data: bytes) -> bytes:
        self._send(_OK, data)
        status, size = struct.unpack(">BI", self._socket.readAll(5))
        if not _START <= status <= _COMPLETE or size > _LARGEST_MESSAGE:
            raise TTransportException(message="it does not speak SASL")
        answer: bytes = self._socket.readAll(size)
        if status not in (_OK, _COMPLETE):
            raise UnusableInputError(
                f"the metastore refused the Kerberos login of {self._login.principal} to {self._principal}: "
                f"{answer.decode(errors='replace'):.300}. Check metastore_principal."
            )
        return answer
