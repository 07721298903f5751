"""Calls a task's server, from another worker or from Spark or Flink. It needs pyarrow, and no TensorFlow."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import flight

from .._errors import DataError

TOKEN_HEADER = "authorization"
CERTIFICATE_NAME = "skein-internal"
_ACTION_SECONDS = 10
_TRANSFER_SECONDS = 120
_SETTINGS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class TaskClient:
    """Raises ConnectionError where the job may be restarting, and DataError for what it refuses."""

    def __init__(self, endpoint: Mapping[str, Any], transfer_seconds: float = _TRANSFER_SECONDS) -> None:
        self._transfer_seconds = transfer_seconds
        self._address = f"{endpoint['host']}:{endpoint['port']}"
        self._headers = [(TOKEN_HEADER.encode(), endpoint["token"].encode())]
        self._client = flight.FlightClient(
            f"grpc+tls://{self._address}",
            tls_root_certs=endpoint["certificate"].encode(),
            override_hostname=CERTIFICATE_NAME,
            generic_options=_SETTINGS,
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, verb: str, **details: Any) -> Any:
        with self._translated():
            action = flight.Action(verb, json.dumps(details).encode())
            (answer,) = self._client.do_action(action, self._options(_ACTION_SECONDS))
        return _unwrapped(answer.body)

    def exchange(
        self, verb: str, table: pa.Table | Callable[[Any], pa.Table] | None = None, **details: Any
    ) -> tuple[Any, pa.Table | None]:
        """The table is sent only if the task asks for it. A function makes it from the task's instructions."""
        descriptor = flight.FlightDescriptor.for_command(json.dumps([verb, details]))
        with self._translated():
            writer, reader = self._client.do_exchange(descriptor, self._options(self._transfer_seconds))
            with writer:
                metadata = reader.read_chunk().app_metadata
                if table is not None and "send" in (asked := json.loads(metadata.to_pybytes())):
                    sent = table(asked["send"]) if callable(table) else table
                    writer.begin(sent.schema)
                    writer.write_table(sent)
                    writer.done_writing()
                    metadata = reader.read_chunk().app_metadata
                batches = [chunk.data for chunk in reader if chunk.data is not None]
        return _unwrapped(metadata), pa.Table.from_batches(batches) if batches else None

    def _options(self, seconds: float) -> flight.FlightCallOptions:
        return flight.FlightCallOptions(timeout=seconds, headers=self._headers)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (flight.FlightError, pa.ArrowException, OSError, StopIteration) as error:
            cause = str(error).partition(". gRPC client debug")[0][:300]
            raise ConnectionError(f"The job's task at {self._address} does not answer: {cause}") from None


def _unwrapped(metadata: pa.Buffer) -> Any:
    reply = json.loads(metadata.to_pybytes())
    if "error" in reply:
        raise DataError(reply["error"])
    return reply["answer"]
