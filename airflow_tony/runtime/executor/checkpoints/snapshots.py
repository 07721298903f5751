"""The checkpoint folder as it stood at one moment: copies of its small files, and leases on the large ones."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from airflow_tony._backends.storage.location import file_chunks
from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime.executor.checkpoints.checksums import write_summed
from airflow_tony.runtime.executor.checkpoints.leases import LEAST_BYTES, LeasedFile, Leases

_CLOCK_TICK_NS = 20 * 10**6


class FileStamp(NamedTuple):
    size: int
    modified_ns: int
    inode: int
    link: str | None


class KnownFile(NamedTuple):
    """A file's content, and the stamp that proves it unchanged. There is none if it could change within one tick."""

    file: CheckpointFile
    stamp: FileStamp | None
    content: Path | LeasedFile | None = None  # until it is uploaded. Only then does a leased file get its SHA-256


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, KnownFile]
    staging: Path

    def discard(self) -> None:
        for known in self.files.values():
            if isinstance(known.content, LeasedFile):
                known.content.close()
        shutil.rmtree(self.staging, ignore_errors=True)


def scan(folder: Path) -> dict[str, FileStamp]:
    """Raises FileNotFoundError if a file vanishes meanwhile. If `folder` is one file, its name is a dot."""
    if folder.is_file():
        found = folder.stat()
        return {".": FileStamp(found.st_size, found.st_mtime_ns, found.st_ino, None)}
    stamps = {}
    for parent, subfolders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in files + subfolders):
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                target = os.path.relpath(os.path.realpath(path), os.path.realpath(parent))
                is_inside = Path(path).resolve().is_relative_to(folder.resolve())
                stamps[path] = FileStamp(0, found.st_mtime_ns, 0, target if is_inside else os.readlink(path))
            elif stat.S_ISREG(found.st_mode):
                stamps[path] = FileStamp(found.st_size, found.st_mtime_ns, found.st_ino, None)
    return {os.path.relpath(path, folder): stamp for path, stamp in stamps.items()}


def take_snapshot(
    folder: Path,
    stamps: Mapping[str, FileStamp],
    known: Mapping[str, KnownFile],
    staging: Path,
    is_quiet: Callable[[], bool],
    growing: Collection[str] = (),
    leases: Leases | None = None,
) -> Snapshot | None:
    """Takes the files that `known` lacks. None if one that is not `growing` changed or was open meanwhile."""
    began_ns = time.time_ns()
    snapshot = Snapshot({}, Path(tempfile.mkdtemp(dir=staging)))
    try:
        for number, (name, stamp) in enumerate(stamps.items()):
            if name in known and known[name].stamp == stamp:
                snapshot.files[name] = known[name]
                continue
            copy, may_lease = snapshot.staging / str(number), stamp.size >= LEAST_BYTES and name not in growing
            content: Path | LeasedFile | None = leases.take(folder / name, copy) if leases and may_lease else None
            size, sha256 = stamp.size, ""
            if not (content or stamp.link):
                sha256 = write_summed(file_chunks(folder / name), copy)
                content, size = copy, copy.stat().st_size
            file = CheckpointFile(name, size, sha256, stamp.modified_ns, "", stamp.link)
            is_settled = abs(began_ns - stamp.modified_ns) > _CLOCK_TICK_NS
            snapshot.files[name] = KnownFile(file, stamp if is_settled else None, content)
        if is_quiet() and all(name in growing for name, _ in stamps.items() - scan(folder).items()):
            return snapshot
    except FileNotFoundError:
        pass
    except OSError:
        snapshot.discard()  # or a full disk would stay full
        raise
    snapshot.discard()
    return None
