"""The files that a stream has committed to a folder."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.listing import BEING_COPIED, MOST_FILES, is_link_to_ancestor, is_visible
from airflow_tony._core.run_store.plan import InputFile
from airflow_tony._errors import InputError

_SPARKS_LOG = "_spark_metadata"
_LOOKS_TO_TRUST = 2  # a file can come within the tick of the clock in which a folder was listed


class CommitTracker:
    """Flink renames a file into sight when it commits it. Spark writes it in sight, and then names it in a log."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.files: list[InputFile] = []  # in the order in which they were seen
        self._names: set[str] = set()
        self._leaves: dict[str, tuple[int, int]] = {}  # each folder with none in it: its time, and the looks since
        self._logs_read: set[str] = set()

    def look(self) -> None:
        """One that fails leaves no trace, so it can be repeated."""
        before = dict(self._leaves), set(self._logs_read)
        try:
            found = list(self._walk(self._folder, ""))  # before the look for Spark's log, which is older than its files
            if (self._folder / _SPARKS_LOG).stat():
                found = [file for name in self._logged() if (file := self._stamped(name))]
        except BaseException:
            self._leaves, self._logs_read = before
            raise
        new = {file.name: file for file in found if file.name not in self._names}
        self._names |= new.keys()
        self.files += sorted(new.values(), key=lambda file: (file.modified_ms, file.name))

    def _walk(self, folder: Location, prefix: str) -> Iterator[InputFile]:
        if self._logs_read or is_link_to_ancestor(folder):
            return
        entries = [entry for entry in folder.entries() if is_visible(entry.name)]
        if len(entries) > MOST_FILES:
            raise InputError(f"{folder} has more than {MOST_FILES:,} files. Partition the stream, or remove old ones.")
        if any(entry.is_folder for entry in entries):
            self._leaves.pop(prefix, None)
        for entry in entries:
            name = prefix + entry.name
            if not entry.is_folder and not name.endswith(BEING_COPIED):
                yield InputFile(name, str(folder / entry.name), entry.size, entry.modified_ms)
            elif entry.is_folder:
                modified_ms, looks = self._leaves.get(f"{name}/", (None, 0))
                if modified_ms != entry.modified_ms or looks < _LOOKS_TO_TRUST or not modified_ms:  # none in a bucket
                    self._leaves[f"{name}/"] = entry.modified_ms, looks + 1 if modified_ms == entry.modified_ms else 1
                    yield from self._walk(folder / entry.name, f"{name}/")

    def _logged(self) -> Iterator[str]:
        logs = self._folder / _SPARKS_LOG
        for entry in logs.entries():
            if re.fullmatch(r"\d+(\.compact)?", entry.name) and entry.name not in self._logs_read:
                with suppress(FileNotFoundError):  # it was compacted into a later one
                    for line in (logs / entry.name).read().splitlines()[1:]:
                        yield self._relative(line, logs / entry.name)
                self._logs_read.add(entry.name)

    def _relative(self, line: bytes, log: Location) -> str:
        try:
            path = unquote(urlsplit(json.loads(line)["path"]).path)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"Spark's commit log {log} is damaged, so it is unknown which files are complete."
            ) from None
        return re.sub(r"^.*?/((?:[^/]+=[^/]*/)*[^/]+)$", r"\1", path.removeprefix(self._folder.path.rstrip("/")))

    def _stamped(self, name: str) -> InputFile | None:
        """None for one that is known, or that was removed before this start: the log keeps every name."""
        entry = None if name in self._names else (self._folder / name).stat()
        return InputFile(name, str(self._folder / name), entry.size, entry.modified_ms) if entry else None
