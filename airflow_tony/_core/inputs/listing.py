"""Lists an input's files, once, as Spark and Hive would see them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.store import Entry
from airflow_tony._core.inputs.completeness import check_finished
from airflow_tony._core.inputs.file_formats import check_streamable
from airflow_tony._core.inputs.listing_cache import ListingCache
from airflow_tony._core.inputs.tables import LOGS, table_above, table_among, table_at
from airflow_tony._core.run_store.plan import InputFile, InputMode, InputPlan, TablePlan
from airflow_tony._errors import InputError, UnusableInputError

MOST_FILES = 100_000
_WILDCARD = re.compile(r"[*?\[{]")
_ENDINGS = re.compile(r"\.\{[A-Za-z][\w.,]*\}$|\{\.[\w.,]*\}$|\{,[\w.,]*\}$")
BEING_COPIED = "._COPYING_"  # by `hdfs dfs -put`
_BEING_WRITTEN = (".tmp", ".inprogress")  # by Flume and others
_HUDI_FILES = re.compile(r"\.hoodie_partition_metadata|\..+\.log\.\d+_[\d-]+$")  # hidden, beside its data
_MOST_NAMED = 5
Chooser = Callable[[Sequence[str]], list[bool]]  # says which folders are wanted, from their paths within the input


class ReadableInput(Struct, frozen=True):
    """What `training.dataset` needs to read an input by itself."""

    files: list[InputFile]
    copies: str | None  # a local folder that has each file under its name
    advice: str  # for when a file has changed
    stores: dict[str, dict[str, Any]]  # describes each file system of the files or their copies, by its URIs' prefix
    table: TablePlan | None = None
    row_filter: list[Any] | None = None

    @classmethod
    def of(
        cls, files: list[InputFile], file_systems: FileSystems, copies: str | None = None, advice: str = ""
    ) -> "ReadableInput":
        if copies and (table := table_among(file.name for file in files)):
            root = "/".join(filter(None, [files[0].uri.removesuffix(files[0].name).rstrip("/"), table.root]))
            raise UnusableInputError(table._replace(root=root).refusal(root))
        folders = {copies} if copies else {file.uri.rpartition("/")[0] + "/" for file in files}
        stores = {store.prefix: store for store in (file_systems.locate(folder).store for folder in folders)}
        return cls(files, copies, advice, {prefix: store.describe() for prefix, store in stores.items()})


class NoDataError(InputError):
    """A path that is missing or empty."""


def list_input(
    path: str,
    mode: InputMode,
    file_systems: FileSystems,
    *,
    choose: Chooser | None = None,
    on_gap: Callable[[str], None] | None = None,
) -> InputPlan:
    """Raises InputError unless the data is all there, and can be read rightly in this mode.

    With `choose` there may be no files. `on_gap` allows an alternative in braces with no data, and is told of it.
    """
    listing = _Listing(file_systems.locate(path), mode, choose)
    location, files = listing.location, listing.files
    listing.check_tables()
    suffixes = (BEING_COPIED,) if mode == "copy" else (BEING_COPIED, *_BEING_WRITTEN)
    if partial := next((each for each in listing.seen if each.endswith(suffixes)), None):
        raise InputError(
            f"{partial} is still being written, or its writer failed. Wait until it has its final name, or delete it."
        )
    if not (listing.holds_tables or listing.is_file):
        check_finished(listing.written, listing.cache)
    if not any(file.size for file in files):
        if listing.has_left_out:
            return InputPlan(str(location), mode, False, [])
        what = "matches no file with data" if listing.is_glob else "is empty"
        hint = "" if listing.is_file else " (names that begin with _ or . do not count)"
        raise NoDataError(f"{location} {what}{hint}.")
    if missing := listing.missing:
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        gap = f"{location} names {', '.join(missing[:_MOST_NAMED])}{more}, where there is no data."
        if not on_gap:
            raise InputError(f"{gap} Wait until it is written, or take it out of the braces.")
        on_gap(gap)
    if odd := next((file.uri for file in files if re.search("[\ud800-\udfff]", file.uri)), None):
        raise InputError(f"the name of {odd!a} is not UTF-8. Rename it.")
    if mode == "stream":
        check_streamable([file for file in files if file.size], file_systems)
    if mode == "share":
        files = [file for file in files if file.size]
    return InputPlan(str(location), mode, listing.is_file, files)


class _Listing:
    def __init__(self, location: Location, mode: InputMode, choose: Chooser | None) -> None:
        self.location, self._is_copied, self.cache = location, mode == "copy", ListingCache()
        self.written: dict[Location, int | None] = {}  # each folder, and the time of the newest file taken from it
        self.seen: list[str] = []  # the files, and those that a glob will match once they are whole
        self.missing: list[str] = []  # alternatives in braces that match nothing
        self.holds_tables = self.has_left_out = False
        self._choose = choose
        self._files: dict[str, InputFile] = {}
        self._matched: dict[Location, None] = {}  # the files and folders that the path names
        self._whole: dict[Location, None] = {}  # the folders of which everything is taken
        entry = location.stat()
        self.is_glob, self.is_file = entry is None, bool(entry and not entry.is_folder)
        if entry:
            self._matched[location] = None
            self._take(location, "" if entry.is_folder else entry.name, entry)
        elif _WILDCARD.search(location.path):
            self._glob()
        else:
            raise NoDataError(f"{location} does not exist.")
        self.files = sorted(self._files.values(), key=lambda file: file.name.split("/"))

    def check_tables(self) -> None:
        """A copy of a whole table is fine, since the table's own library can read that."""
        if self._is_copied and self.is_file:
            return
        outer = {each.parent if each not in self._whole else each: each for each in self._matched}.values()
        table = next(filter(None, (table_above(each, self.cache) for each in outer)), None)
        inner = next(filter(None, (table_at(each, self.cache) for each in self._whole)), None)
        if table := table or (None if self._is_copied else inner):
            raise UnusableInputError(table.refusal(str(self.location)))
        self.holds_tables = inner is not None

    def _glob(self) -> None:
        base = Location(self.location.store, _WILDCARD.split(self.location.path)[0].rpartition("/")[0] or "/")
        pattern = self.location.path.removeprefix(base.path).strip("/")
        endings = _ENDINGS.search(pattern)  # as in *.{csv,gz}, which asks for either and not for both
        stem, ending = (pattern[: endings.start()], endings[0]) if endings and "*" in pattern else (pattern, "")
        for choice in _alternatives(stem):
            if not sum(self._match(base, "", each.split("/")) for each in _alternatives(choice + ending)):
                self.missing.append(choice + ending)

    def _match(self, folder: Location, prefix: str, patterns: list[str]) -> bool:
        """Whether there is data, or a job has finished with none."""
        entries, pattern = self.cache.entries(folder), patterns[0]
        self.written.setdefault(folder, None)
        names = entries if _WILDCARD.search(pattern) else [pattern, pattern + BEING_COPIED]
        children = [entries[name] for name in names if name in entries and is_visible(name)]
        chosen = self._chosen(prefix, children)
        has_data = any(fnmatchcase(name, pattern) for name in {each.name for each in children} - chosen.keys())
        for child in chosen.values():
            if not fnmatchcase(child.name, pattern):
                if len(patterns) == 1 and fnmatchcase(child.name.rpartition(".")[0], pattern):
                    self.seen.append(str(folder / child.name))
            elif len(patterns) == 1:
                self._matched[folder / child.name] = None
                has_data |= self._take(folder / child.name, prefix + child.name, child)
            elif child.is_folder:
                has_data |= self._match(folder / child.name, f"{prefix}{child.name}/", patterns[1:])
        return has_data

    def _take(self, location: Location, name: str, entry: Entry, *, is_in_log: bool = False) -> bool:
        if location.is_local and not os.access(location.path, os.R_OK):
            raise InputError(f"{location} cannot be read: it is a broken link, or its permissions forbid it.")
        if not entry.is_folder:
            self._files[name] = InputFile(name, str(location), entry.size, entry.modified_ms)
            if len(self._files) > MOST_FILES:
                raise InputError(f"{self.location} has more than {MOST_FILES:,} files. Write fewer, larger ones.")
            self.seen.append(str(location))
            if entry.size:
                self.written[location.parent] = max(self.written.get(location.parent) or 0, entry.modified_ms)
            return entry.size > 0
        if is_link_to_ancestor(location):
            return False
        entries, self._whole[location] = self.cache.entries(location), None
        self.written.setdefault(location, None)
        chosen = self._chosen(f"{name}/".lstrip("/"), entries.values())
        has_data = "_SUCCESS" in entries or len(chosen) < len(entries)
        for child in chosen.values():
            takes_all = is_in_log or (self._is_copied and child.name in LOGS)
            if takes_all or is_visible(child.name) or (self._is_copied and _HUDI_FILES.match(child.name)):
                has_data |= self._take(
                    location / child.name, f"{name}/{child.name}".lstrip("/"), child, is_in_log=takes_all
                )
        return has_data

    def _chosen(self, prefix: str, entries: Iterable[Entry]) -> dict[str, Entry]:
        """Without the partition folders that the filter leaves out, which are then never listed."""
        chosen = {entry.name: entry for entry in entries}
        folders = [name for name, entry in chosen.items() if entry.is_folder and "=" in name and is_visible(name)]
        if self._choose and folders:
            for name, is_wanted in zip(folders, self._choose([prefix + name for name in folders]), strict=True):
                if not is_wanted:
                    self.has_left_out = True
                    del chosen[name]
        return chosen


def _alternatives(pattern: str) -> list[str]:
    """Hadoop's {a,b}."""
    if braces := re.search(r"\{([^{}]*)\}", pattern):
        head, tail = pattern[: braces.start()], pattern[braces.end() :]
        return [each for choice in braces[1].split(",") for each in _alternatives(head + choice + tail)]
    return [pattern]


def is_visible(name: str) -> bool:
    return not name.startswith(".") and (not name.startswith("_") or "=" in name)


def is_link_to_ancestor(folder: Location) -> bool:
    if not folder.is_local:
        return False
    return f"{os.path.realpath(folder.parent.path)}/".startswith(f"{os.path.realpath(folder.path)}/")
