"""Passes a checkpoint from executor to executor while a gang prepares, so that only one of them reads it from HDFS.

A request is the SHA-256 of a file, in one line. The answer is any number of _WAIT bytes, then _FOLLOWS and the file.
"""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from airflow_tony._backends.storage.location import file_chunks
from airflow_tony._backends.storage.store import CHUNK_BYTES

_WAIT, _FOLLOWS = b".", b">"
_REQUEST_BYTES = 65


class PeerServer:
    """Serves each file once it has been offered, until it is closed. No script runs meanwhile, so no file changes."""

    def __init__(self, listener: socket.socket, tls: ssl.SSLContext, timeout_seconds: float) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener, self._tls, self._timeout_seconds = listener, tls, timeout_seconds
        self._offered: dict[str, Path] = {}
        self._is_closed = False
        self._changes = threading.Condition()
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, daemon=True).start()

    def offer(self, sha256: str, file: Path) -> None:
        with self._changes:
            self._offered[sha256] = file
            self._changes.notify_all()

    def close(self) -> None:
        with self._changes:
            self._is_closed = True
            self._changes.notify_all()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends the wait in accept
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, plain: socket.socket) -> None:
        plain.settimeout(self._timeout_seconds)
        with suppress(OSError), plain, self._tls.wrap_socket(plain, server_side=True) as peer:
            sha256 = peer.recv(_REQUEST_BYTES).decode(errors="replace").strip()
            while not (file := self._await_offer(sha256)):
                peer.sendall(_WAIT)
            peer.sendall(_FOLLOWS)
            for chunk in file_chunks(file):
                peer.sendall(chunk)
            peer.recv(1)  # the side that closes first keeps its port for a minute, and this one is the script's next

    def _await_offer(self, sha256: str) -> Path | None:
        with self._changes:
            self._changes.wait_for(lambda: self._is_closed or sha256 in self._offered, self._timeout_seconds / 4)
            if self._is_closed:
                raise ConnectionAbortedError
            return self._offered.get(sha256)


class Peer:
    def __init__(self, address: str, tls: ssl.SSLContext, timeout_seconds: float) -> None:
        host, _, port = address.rpartition(":")
        self._address, self._tls, self._timeout_seconds = (host, int(port)), tls, timeout_seconds

    def chunks(self, sha256: str, size: int) -> Iterator[bytes]:
        """Raises ConnectionError if the peer fails in any way."""
        try:
            plain = socket.create_connection(self._address, self._timeout_seconds)
            with plain, self._tls.wrap_socket(plain) as peer, peer.makefile("rb") as answer:
                peer.sendall(f"{sha256}\n".encode())
                while answer.read(1) == _WAIT:
                    pass
                for offset in range(0, size, CHUNK_BYTES):
                    if not (chunk := answer.read(min(CHUNK_BYTES, size - offset))):
                        raise ConnectionResetError
                    yield chunk
        except OSError as error:
            raise ConnectionError(error) from None
