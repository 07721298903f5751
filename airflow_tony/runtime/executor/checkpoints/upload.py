"""Uploads copies of the checkpoint folder. A file that the upload before had is not sent again."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location, file_chunks
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime.executor.checkpoints.snapshots import KnownFile, Snapshot, scan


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

    def upload(self, snapshot: Snapshot, without: Collection[str]) -> list[CheckpointFile] | None:
        """None if the snapshot counts on a file that left the folder and came back."""
        # Only this task's own files of the last upload are sure to outlive the coordinator's pruning.
        last = [known.file for known in self.uploaded.values()]
        stored = {file.sha256: file.data for file in last if file.writer == self._writer}
        in_place = {file.data for file in last}
        files = [known for name, known in snapshot.files.items() if name not in without]
        if any(not (known.copy or known.file.link or known.file.data in in_place) for known in files):
            return None
        upload_folder = self._new_upload_folder()

        def store(numbered: tuple[int, KnownFile]) -> KnownFile:
            number, (file, stamp, copy) = numbered
            data = stored.get(file.sha256, "") if copy else file.data
            if copy and not data:
                data = f"{upload_folder}/{_storable(file.name, number)}"
                (self._run / data).create(file_chunks(copy))
            return KnownFile(replace(file, data=data), stamp)

        self.uploaded = {known.file.name: known for known in transfer_each(store, enumerate(files))}
        return [known.file for known in self.uploaded.values()]


def _storable(name: str, number: int) -> str:
    """The file's own name, unless HDFS might refuse it. The manifest has the real one."""
    return name if re.fullmatch(r"[A-Za-z0-9_][\w=-]*([./][\w=-]+)*", name, re.ASCII) else f"~{number}"
