"""One archive: named before it is built, and built only if the store lacks it."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from airflow_tony._backends.storage.location import Location, file_chunks
from airflow_tony._backends.storage.store import CHUNK_BYTES
from airflow_tony._core.packaging.archive import ZSTD, pack
from airflow_tony._core.packaging.digest import tree_digest
from airflow_tony._core.packaging.tree import Tree, size_of
from airflow_tony._errors import TonyError
from airflow_tony._host import locked, tony_home

_ABANDONED_SECONDS = 24 * 3600
Chunks = Generator[bytes, None, None]


@dataclass(frozen=True)
class Bundle:
    name: str
    content: Callable[[], Chunks]
    build: Callable[[], object] = lambda: None  # the part of the work that can reveal bad input
    source: Path | None = None
    unpacked_bytes: Callable[[], int] | None = None

    @classmethod
    def of_tree(cls, kind: str, tree: Tree) -> "Bundle":
        digest = tree_digest(tree)
        return cls(
            f"{kind}-{digest}{ZSTD}",
            lambda: _unchanged(packed(tree, ZSTD), kind, tree, digest),
            unpacked_bytes=lambda: size_of(tree),
        )

    @classmethod
    def of_file(cls, kind: str, file: Path, suffix: str) -> "Bundle":
        tree: Tree = {"": file}
        digest = tree_digest(tree)
        return cls(f"{kind}-{digest}{suffix}", lambda: _unchanged(file_chunks(file), kind, tree, digest), source=file)


def _unchanged(chunks: Chunks, kind: str, tree: Tree, digest: str) -> Chunks:
    """Fails at the end if the bundle's name would not match its content."""
    try:
        yield from chunks
    except FileNotFoundError as error:
        raise TonyError(f"{error.filename} was deleted while the {kind} was being packed. Try again.") from None
    if tree_digest(tree) != digest:
        raise TonyError(f"The {kind} changed while it was being packed. Try again.")


def packed(tree: Tree, suffix: str) -> Chunks:
    """The packing goes on while its first chunks are uploaded."""
    reading, writing = os.pipe()

    def write() -> None:
        with open(writing, "wb") as pipe:
            pack(tree, pipe, suffix)

    with ThreadPoolExecutor(1) as pool, open(reading, "rb") as pipe:
        packing = pool.submit(write)
        while chunk := pipe.read(CHUNK_BYTES):
            yield chunk
        packing.result()


def scratch_folder() -> Path:
    """Not /tmp, which is often too small for an environment."""
    folder = tony_home() / "cache" / "scratch"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TonyError(
            f"Cannot write to {tony_home()}: {error.strerror}. Set the variable TONY_HOME to a folder that this user "
            "may write to, with room for the jobs' environments."
        ) from None
    return folder


def ship(bundles: Iterable[Bundle], folder: Location, say: Callable[[str], None]) -> None:
    """A bundle on the store is never replaced or touched: YARN's cache on each node goes by its timestamp."""
    missing = [bundle for bundle in {each.name: each for each in bundles}.values() if not (folder / bundle.name).stat()]
    for bundle in missing:
        bundle.build()
    if missing:
        folder.make_folder()
        folder.sweep_unfinished(_ABANDONED_SECONDS)
    for bundle in missing:
        # Spares a backfill on one machine the repeated work. Between machines, the rename decides.
        with locked(tony_home() / "cache" / "locks" / bundle.name):
            if not (folder / bundle.name).stat():
                say(f"Uploading {bundle.source}" if bundle.source else f"Packing and uploading {bundle.name}")
                with closing(bundle.content()) as chunks:  # which ends the packing if the upload fails
                    (folder / bundle.name).publish(chunks, replace=False)
