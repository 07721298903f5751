"""The interface of a file system."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from ..._errors import InputError

CHUNK_BYTES = 1024 * 1024


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    modified_ms: int
    owner: str = ""
    mode: int = 0
    group: str = ""


class Store(ABC):
    """Three methods make a file system that inputs and models can be read from. The others are optional.

    Paths are absolute. Failures are FileNotFoundError, UnavailableError (try again) or TonyError (do not).
    Tasks import a store's module under the user's interpreter, so its imports must be relative.
    """

    scheme: str
    authority = ""
    prefix: str  # of a path, to make it a URI
    is_local = False
    is_writable = False
    can_hold_runs = False  # it has owners, modes and an atomic rename, which run folders and shipped code need
    can_rename = True  # and append. A store that cannot has `put` instead
    poll_seconds = 1.0  # how often it may be polled

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def list(self, path: str) -> list[Entry]:
        """A folder's entries, sorted by name. Empty if the folder is missing."""

    @abstractmethod
    def read(self, path: str, offset: int, length: int | None) -> Iterator[bytes]: ...

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        """Returns the number of bytes read. A store that can fill the buffer without a copy overrides this."""
        filled = 0
        for chunk in self.read(path, offset, len(buffer)):
            buffer[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return filled

    def browse_url(self, path: str) -> str | None:
        """A web page that shows the folder."""
        return None

    def arguments(self) -> dict[str, object]:
        """Those of `from_arguments`, as JSON."""
        return {}

    @classmethod
    def from_arguments(cls, **arguments: Any) -> "Store":
        return cls(**arguments)

    def describe(self) -> dict[str, Any]:
        """What `open_store` needs to open this store in a task or in a worker of Spark or Flink."""
        module = type(self).__module__.rpartition(".")[2]
        return {"module": module, "class": type(self).__name__, "arguments": self.arguments()}

    def keep_credentials(self) -> None:
        """Leave those in `describe` valid when this process ends, for workers that outlive it."""
        return

    def is_unguarded_home(self, path: str) -> bool:
        """Whether it is a home on a cluster that believes any user name, so that its mode keeps nobody out."""
        return False

    def check_writable(self) -> None:
        if not self.is_writable:
            raise self._read_only()

    def create(self, path: str, chunks: Iterable[bytes]) -> None:
        """Write in place, making the parents. Readers may see the file half written."""
        raise self._read_only()

    def create_appendable(self, path: str, chunks: Iterable[bytes]) -> None:
        self.create(path, chunks)

    def put(self, path: str, chunks: Iterable[bytes], replace: bool) -> bool:
        """Write a file that appears whole. Without `replace`, False if it exists."""
        raise self._read_only()

    def append(self, path: str, data: bytes) -> None:
        raise self._read_only()

    def rename(self, source: str, target: str, replace: bool) -> bool:
        """Atomic. Without `replace`, False if the target is a file that exists."""
        raise self._read_only()

    def place(self, source: str, target: str) -> bool:
        """Rename a folder atomically. False if the target exists."""
        raise self._read_only()

    def share(self, path: str, group: str, is_folder: bool) -> None:
        """Let only the owner and this group read this one file or folder."""
        raise self._read_only()

    def set_mode(self, path: str, mode: int) -> None:
        raise self._read_only()

    def whoami(self) -> str:
        """The owner of the files that we write."""
        raise self._read_only()

    def delete(self, path: str) -> None:
        """Delete a file or a tree, if it is there."""
        raise self._read_only()

    def make_folder(self, path: str, mode: int) -> None:
        """And its parents."""
        raise self._read_only()

    def touch(self, path: str) -> None:
        raise self._read_only()

    def now_ms(self) -> int:
        """The clock that stamps new files."""
        raise self._read_only()

    def _read_only(self) -> InputError:
        return InputError(f"{self.scheme}:// can only be read. Write to HDFS, a bucket or a local path instead.")


def open_store(description: Mapping[str, Any]) -> Store:
    kind: type[Store] = getattr(import_module(f".{description['module']}", __package__), description["class"])
    return kind.from_arguments(**description["arguments"])
