"""Takes a file's SHA-256 while it is written or sent, since either alone keeps a core busy."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


def pass_summed(chunks: Iterable[bytes], consume: Callable[[Iterator[bytes]], object]) -> str:
    digest = hashlib.sha256()

    def passing() -> Iterator[bytes]:
        summing: Future[None] | None = None
        for chunk in chunks:
            if summing:
                summing.result()  # so that two chunks at most are held
            summing = pool.submit(digest.update, chunk)
            yield chunk

    with ThreadPoolExecutor(1) as pool:
        consume(passing())
    return digest.hexdigest()


def write_summed(chunks: Iterable[bytes], target: Path) -> str:
    with target.open("wb") as file:
        return pass_summed(chunks, file.writelines)
