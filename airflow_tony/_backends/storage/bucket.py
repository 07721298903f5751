"""A bucket on S3 or GCS, as a file system."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..._errors import InputError, RefusedError
from .buckets.moves import CLAIM, LAST_FILES, MOVE, Moves
from .buckets.objects import Objects
from .buckets.providers import library_folder
from .store import Entry, Store

_EMR_FOLDER = "_$folder$"  # ends the name of an empty object that stands for a folder


class BucketStore(Store):
    """A folder is the objects below it, so none is empty, and a listed one has no time."""

    is_writable = True
    can_rename = False

    def __init__(
        self, scheme: str, bucket: str, variables: Callable[[], Mapping[str, str]], library: str | None = None
    ) -> None:
        """`variables` is called at the first request, so that naming a path needs no credentials."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
            given = "holds a login" if "@" in bucket else f"has {bucket!r}"  # never shows the login
            raise InputError(f"a URI must begin as {scheme}://bucket/, but this one {given} in the bucket's place.")
        self.scheme, self.authority, self.prefix = scheme, bucket, f"{scheme}://{bucket}"
        self._objects = Objects(scheme, bucket, variables, library)
        self._moves = Moves(self._objects)

    def arguments(self) -> dict[str, object]:
        variables = self._objects.variables
        return {"scheme": self.scheme, "bucket": self.authority, "variables": variables, "library": library_folder()}

    @classmethod
    def from_arguments(cls, **arguments: Any) -> "BucketStore":
        return cls(arguments["scheme"], arguments["bucket"], lambda: arguments["variables"], arguments["library"])

    def stat(self, path: str) -> Entry | None:
        name = posixpath.basename(path)
        try:
            file = self._objects.head(path) if name else None
        except (InputError, RefusedError):
            if not (first := self._objects.first_below(path)):  # unlike a HEAD, a listing is refused with a cause
                raise
            return Entry(name, True, 0, first.modified_ms)
        if not (file and file.size) and (first := self._objects.first_below(path)):
            return Entry(name, True, 0, first.modified_ms)
        if file:
            return Entry(name, False, file.size, file.modified_ms)
        return None if name else Entry(name, True, 0, 0)

    def list(self, path: str) -> list[Entry]:
        files, folders = self._objects.children(path)
        found = {name: Entry(name, False, size, time) for each, size, time in files if (name := _visible_name(each))}
        is_claimed = any(each.path == f"{path}/{CLAIM}" for each in files)
        if is_claimed and not found.keys() & LAST_FILES and self._moves.is_unfinished(path):
            return []
        for name in map(posixpath.basename, set(folders) - self._moves.unfinished_targets(files)):
            found[name] = Entry(name, True, 0, 0)
        return sorted(found.values())

    def read(self, path: str, offset: int, length: int | None) -> Iterator[bytes]:
        return map(bytes, self._objects.read(path, offset, length))

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        filled = 0
        for block in self._objects.read(path, offset, len(buffer)):
            buffer[filled : filled + len(block)] = block
            filled += len(block)
        return filled

    def create(self, path: str, chunks: Iterable[bytes]) -> None:
        self._objects.put(path, chunks)

    def put(self, path: str, chunks: Iterable[bytes], replace: bool) -> bool:
        if not replace:
            return self._objects.put_new(path, b"".join(chunks))
        self.create(path, chunks)
        return True

    def place(self, source: str, target: str) -> bool:
        """For a hidden folder beside the target, which nobody reads or changes meanwhile."""
        if posixpath.dirname(source) != posixpath.dirname(target) or not posixpath.basename(source).startswith("."):
            raise self._read_only()
        return self._moves.place(source, target)

    def delete(self, path: str) -> None:
        self._moves.delete(path)

    def make_folder(self, path: str, mode: int) -> None:
        pass

    def share(self, path: str, group: str, is_folder: bool) -> None:
        pass  # the bucket's policy says who may read

    def now_ms(self) -> int:
        return self._objects.now_ms()

    def _read_only(self) -> InputError:
        return InputError(f"{self.prefix} is a bucket, which cannot rename or append to a file. Write to HDFS instead.")


def _visible_name(path: str) -> str | None:
    name = posixpath.basename(path)
    return None if name == CLAIM or name.startswith(MOVE) or name.endswith(_EMR_FOLDER) else name
