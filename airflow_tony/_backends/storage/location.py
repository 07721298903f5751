"""A path on a store."""

import hashlib
import os
import posixpath
import re
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..._errors import TonyError
from .store import CHUNK_BYTES, Entry, Store

_UNFINISHED_PREFIX = ".unfinished-"
# As Hadoop reads a path: % ? and # are ordinary characters.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?=/)(?://([^/]*))?(.*)", re.DOTALL)


class Uri(NamedTuple):
    text: str  # as it was written
    scheme: str
    authority: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "Uri":
        """Text with no scheme is a local path."""
        if not (match := _URI.fullmatch(text)):
            return cls(text, "file", "", os.path.abspath(os.path.expanduser(text)))
        return cls(text, match[1].lower(), match[2] or "", posixpath.normpath("/" + match[3].lstrip("/")))


@dataclass(frozen=True)
class Location:
    store: Store
    path: str

    def __truediv__(self, name: str) -> "Location":
        return Location(self.store, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.store.prefix + self.path

    @property
    def is_local(self) -> bool:
        return self.store.is_local

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.store, posixpath.dirname(self.path))

    def stat(self) -> Entry | None:
        return self.store.stat(self.path)

    def entries(self) -> list[Entry]:
        return self.store.list(self.path)

    def chunks(self, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        return self.store.read(self.path, offset, length)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        return b"".join(self.chunks(offset, length))

    def create(self, chunks: Iterable[bytes], *, appendable: bool = False) -> None:
        (self.store.create_appendable if appendable else self.store.create)(self.path, chunks)

    def publish(self, chunks: Iterable[bytes], *, replace: bool, appendable: bool = False) -> bool:
        """Write a file that readers see whole or not at all. Without `replace`, False if it was there already."""
        if not self.store.can_rename:
            return self.store.put(self.path, chunks, replace)
        unfinished = self.parent.unfinished()
        published = False
        try:
            unfinished.create(chunks, appendable=appendable)
            published = self.store.rename(unfinished.path, self.path, replace)
        finally:
            if not published:
                with suppress(TonyError):
                    unfinished.delete()
        return published

    def unfinished(self) -> "Location":
        """A new name in this folder, which readers ignore."""
        return self / f"{_UNFINISHED_PREFIX}{uuid.uuid4().hex}"

    def sweep_unfinished(self, older_than_seconds: float) -> None:
        """Delete what killed writers left in this folder."""
        for entry in self.entries():
            if entry.name.startswith(_UNFINISHED_PREFIX):
                dated = entry if entry.modified_ms else (self / entry.name).stat()  # a bucket lists no folder's time
                if dated and self.age_seconds(dated) > older_than_seconds:
                    (self / entry.name).delete()

    def age_seconds(self, entry: Entry) -> float:
        return (self.store.now_ms() - entry.modified_ms) / 1000

    def append(self, data: bytes) -> None:
        self.store.append(self.path, data)

    def move_to(self, target: "Location") -> None:
        target.parent.make_folder(is_private=False)
        if not self.store.rename(self.path, target.path, False):
            raise TonyError(f"Cannot move {self} to {target}.")

    def place_at(self, target: "Location") -> bool:
        return self.store.place(self.path, target.path)

    def share_with(self, group: str, *, is_folder: bool) -> None:
        self.store.share(self.path, group, is_folder)

    def tree(self, prefix: str = "") -> Iterator[tuple[str, Entry]]:
        """Every file and folder below this one, each with its relative path."""
        for entry in self.entries():
            yield prefix + entry.name, entry
            if entry.is_folder:
                yield from (self / entry.name).tree(f"{prefix}{entry.name}/")

    def delete(self) -> None:
        self.store.delete(self.path)

    def make_folder(self, *, is_private: bool = True) -> None:
        """Within a run none need be private: the run's own folder decides who gets in."""
        self.store.make_folder(self.path, 0o700 if is_private else 0o755)

    def set_mode(self, mode: int) -> None:
        self.store.set_mode(self.path, mode)

    def touch(self) -> None:
        self.store.touch(self.path)


def file_chunks(path: Path) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
