"""Uploads snapshots of the checkpoint folder. A file that the upload before had is not sent again."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location, file_chunks, sha256_of
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime.executor.checkpoints.checksums import pass_summed
from airflow_tony.runtime.executor.checkpoints.leases import LEAST_BYTES, LeasedFile, OverwrittenError
from airflow_tony.runtime.executor.checkpoints.snapshots import KnownFile, Snapshot, scan

_SAMPLES, _SAMPLE_BYTES = 16, 4096


class Uploader:
    def __init__(
        self,
        folder: Path,
        restored: Collection[CheckpointFile],
        writer: str | None,
        run: Location,
        new_upload_folder: Callable[[], str],
    ) -> None:
        """`writer` is the task's name, or None for the chief."""
        self._writer = writer
        self._run = run
        self._new_upload_folder = new_upload_folder
        stamps = scan(folder)
        self.uploaded = {
            file.name: KnownFile(file, stamps[file.name]) for file in restored if writer in (None, file.writer)
        }
        self._samples = {  # of the large files, by their SHA-256
            known.file.sha256: _sample(folder / name, known.file.size)
            for name, known in self.uploaded.items()
            if known.file.size >= LEAST_BYTES
        }

    def upload(self, snapshot: Snapshot, without: Collection[str]) -> list[CheckpointFile] | None:
        """None if the snapshot counts on a file that left the folder and came back, or that was overwritten."""
        # Only this task's own files of the last upload are sure to outlive the coordinator's pruning.
        last = [known.file for known in self.uploaded.values()]
        stored = {file.sha256: file.data for file in last if file.writer == self._writer}
        in_place = {file.data for file in last}
        files = [known for name, known in snapshot.files.items() if name not in without]
        if any(not (known.content or known.file.link or known.file.data in in_place) for known in files):
            return None
        upload_folder, samples = self._new_upload_folder(), dict(self._samples)

        def store(numbered: tuple[int, KnownFile]) -> KnownFile:
            number, (file, stamp, content) = numbered
            if not content:
                return KnownFile(file, stamp)
            sha256, sample = file.sha256, _sample(content, file.size) if file.size >= LEAST_BYTES else None
            # Only a file that looks like a stored one is read twice. Any other is summed while it is sent.
            if not sha256 and sample in self._samples.values():
                sha256 = sha256_of(_chunks(content))
            if not (data := stored.get(sha256) if sha256 else None):
                data = f"{upload_folder}/{_storable(file.name, number)}"
                if sha256:
                    (self._run / data).create(_chunks(content))
                else:
                    sha256 = pass_summed(_chunks(content), (self._run / data).create)
            if sample:
                samples[sha256] = sample
            return KnownFile(replace(file, sha256=sha256, data=data), stamp)

        try:
            self.uploaded = {known.file.name: known for known in transfer_each(store, enumerate(files))}
        except OverwrittenError:
            return None
        sums = {known.file.sha256 for known in self.uploaded.values()}
        self._samples = {sha256: sample for sha256, sample in samples.items() if sha256 in sums}
        return [known.file for known in self.uploaded.values()]


def _chunks(content: Path | LeasedFile) -> Iterator[bytes]:
    return file_chunks(content) if isinstance(content, Path) else content.chunks()


def _sample(content: Path | LeasedFile, size: int) -> str:
    """A checksum of a few places in a large file. Equal files have the same."""
    offsets = range(0, size, size // _SAMPLES)
    if isinstance(content, LeasedFile):
        return sha256_of(content.read(offset, _SAMPLE_BYTES) for offset in offsets)
    with content.open("rb") as file:
        return sha256_of(os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)


def _storable(name: str, number: int) -> str:
    """The file's own name, unless HDFS might refuse it. The manifest has the real one."""
    return name if re.fullmatch(r"[A-Za-z0-9_][\w=-]*([./][\w=-]+)*", name, re.ASCII) else f"~{number}"
