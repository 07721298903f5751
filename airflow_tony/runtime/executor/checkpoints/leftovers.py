"""The checkpoint files of the container's last start, which the next need not fetch again."""

import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from airflow_tony._backends.storage.location import file_chunks, sha256_of
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime.executor.checkpoints.snapshots import scan


class Leftovers:
    def __init__(self, checkpoints: Path, container: Path) -> None:
        """Moves them out of the task's folders, which are about to be deleted."""
        self._folder = container / "leftovers"
        self._sizes: dict[Path, int] = {}
        self.discard()
        if not checkpoints.resolve().is_relative_to(container.resolve()):
            return  # the script has linked it to files that are not ours to move
        with suppress(OSError):
            self._folder.mkdir()
            for number, (name, stamp) in enumerate(scan(checkpoints).items()):
                if _is_as_a_download_would_be(checkpoints / name):
                    self._sizes[(checkpoints / name).rename(self._folder / str(number))] = stamp.size

    def move_into(self, target: Path, files: Collection[CheckpointFile]) -> set[CheckpointFile]:
        """Returns the files that it had. They are matched by content, since a later save may have other names.

        The rest is deleted now, because the disk may have no room for two checkpoints.
        """
        sizes, found = {file.size for file in files}, set()
        candidates = [path for path, size in self._sizes.items() if size in sizes]
        by_content = defaultdict(list)
        sums = transfer_each(lambda path: sha256_of(file_chunks(path)), candidates)
        for path, sha256 in zip(candidates, sums, strict=True):
            by_content[sha256].append(path)
        for file in (file for file in files if by_content[file.sha256]):
            by_content[file.sha256].pop().rename(target / file.name)
            found.add(file)
        self.discard()
        return found

    def discard(self) -> None:
        self._sizes = {}
        shutil.rmtree(self._folder, ignore_errors=True)


def _is_as_a_download_would_be(path: Path) -> bool:
    found = path.lstat()
    return not path.is_symlink() and found.st_nlink == 1 and found.st_mode & 0o700 == 0o600
