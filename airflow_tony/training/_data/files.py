"""An input's files, each as it was when the input was listed."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ..._backends.storage.retries import OUTAGE_SECONDS, retry_outages
from ..._backends.storage.store import Store, open_store
from ..._errors import InputError, RefusedError, TonyError
from .._errors import DataError
from .._executor import ask, is_in_run, note
from .._protocol import ListInput

_Result = TypeVar("_Result")
TRANSFER_BYTES = 16 * 1024 * 1024
MOST_BYTES_IN_MEMORY = 64 * 1024 * 1024  # a larger row group or stripe waits on the local disk
GAP_BYTES = 256 * 1024  # cheaper to fetch than to ask twice


@dataclass(frozen=True, eq=False)
class File:
    name: str  # relative to the input
    uri: str
    size: int
    modified_ms: int | None  # None where it cannot change
    copy: str | None
    store: Store
    advice: str  # for when it has changed
    # The rest is as in the plan's InputFile and InputPlan.
    format: str | None = None
    partition: Mapping[str, str | None] = field(default_factory=dict)
    deleted: str | None = None
    table: Mapping[str, Any] | None = None
    row_filter: list[Any] | None = None

    def read(self, spans: Iterable[tuple[int, int]]) -> list[memoryview]:
        """Each span is an offset and a length. No byte of a file that has changed gets through."""
        # pyarrow's pool reuses its pages. Fresh ones from the system would cost more than the copy into them.
        pieces = [(offset, memoryview(pa.allocate_buffer(length)).cast("B")) for offset, length in spans]
        self.read_into(pieces)
        return [piece for _, piece in pieces]

    def read_into(self, pieces: Sequence[tuple[int, memoryview]]) -> None:
        """Fills each buffer from its offset."""
        if any(offset < 0 or offset + len(piece) > self.size for offset, piece in pieces):
            raise ValueError("its metadata points past the end of the file, so it is damaged or cut short")
        path = self.copy or self.uri.removeprefix(self.store.prefix)
        try:
            is_whole = all(with_retries(partial(self.store.read_into, path, *each)) == len(each[1]) for each in pieces)
            found = with_retries(partial(self.store.stat, path))
        except FileNotFoundError:
            raise self._changed("deleted") from None
        except PermissionError as error:
            raise DataError(f"Cannot read {self.uri}: {error.strerror}.") from None
        if not found:
            raise self._changed("deleted")
        if not (is_whole and found.size == self.size and (self.copy or self.modified_ms in (None, found.modified_ms))):
            raise self._changed("overwritten")

    def head(self, length: int) -> bytes:
        return bytes(self.read([(0, min(length, self.size))])[0])

    def tail(self, length: int) -> bytes:
        return bytes(self.read([(max(0, self.size - length), min(length, self.size))])[0])

    def stream(self, begin: int, end: int) -> Iterator[memoryview]:
        for offset in range(begin, end, TRANSFER_BYTES):
            yield from self.read([(offset, min(TRANSFER_BYTES, end - offset))])

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Any error of a decoder becomes a DataError that names the file."""
        try:
            yield
        except (DataError, ConnectionError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # a fault of the node, such as a full disk
                raise
            cause = re.sub(r"[\s\x00-\x1f]+", " ", str(error))[:600].rstrip(". ") or type(error).__name__
            raise DataError(f"Cannot read {self.uri}: {cause}.") from None

    def _changed(self, how: str) -> DataError:
        return DataError(f"The input file {self.uri} was {how} after the run began. {self.advice}".strip())


def with_retries(action: Callable[[], _Result]) -> _Result:
    """A task waits out an outage of its file system. Outside a run, the error comes at once."""

    def announce(error: Exception) -> None:
        note(f"{error} Retrying for up to {OUTAGE_SECONDS // 60} minutes.")

    try:
        return retry_outages(action, announce) if is_in_run() else action()
    except (InputError, RefusedError) as error:
        raise DataError(str(error)) from None
    except TonyError as error:
        raise ConnectionError(str(error)) from None


def variable_of(source: str) -> str:
    """That of the job's input which has this name or this path, if any has."""
    variable = f"TONY_INPUT_{source.upper().replace('-', '_')}"
    if re.fullmatch(r"[A-Za-z][\w-]*", source) and variable in os.environ:
        return variable
    return next((name for name, value in os.environ.items() if name.startswith("TONY_INPUT_") and value == source), "")


def find_files(source: str) -> list[File]:
    """`source` is the name of one of the job's inputs, or a path."""
    variable = variable_of(source)
    path = os.environ.get(variable, source)
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:/", path):
        path = os.path.abspath(os.path.expanduser(path))
    try:
        found = ask(ListInput(variable=variable, path=path)) if is_in_run() else _list_here(path)
    except DataError as error:
        if variable or not re.fullmatch(r"[A-Za-z][\w-]*", source):
            raise
        remedy = "The job has no input of that name" if is_in_run() else f"Or set TONY_INPUT_{source.upper()} to a path"
        raise DataError(f"{error} {remedy}.") from None
    return files_of(found)


def files_of(found: Mapping[str, Any]) -> list[File]:
    stores = {prefix: open_store(each) for prefix, each in found["stores"].items()}
    of_input: dict[str, Any] = {key: found.get(key) for key in ("advice", "table", "row_filter")}

    def file_of(listed: Mapping[str, Any]) -> File:
        copy = found["copies"] and os.path.join(found["copies"], listed["name"])
        store = next(store for prefix, store in stores.items() if (copy or listed["uri"]).startswith(f"{prefix}/"))
        return File(**listed, copy=copy, store=store, **of_input)

    return [file_of(each) for each in found["files"] if each["size"]]


def _list_here(path: str) -> Any:
    """Outside a run there is no executor to ask, and the whole package is installed."""
    import msgspec

    from airflow_tony._backends.services import Services
    from airflow_tony._backends.settings import Settings
    from airflow_tony._core.inputs.listing import ReadableInput, list_input

    try:
        file_systems = Services(Settings().over_environment()).file_systems
        return msgspec.to_builtins(ReadableInput.of(list_input(path, "stream", file_systems).files, file_systems))
    except InputError as error:
        raise DataError(str(error)) from None
