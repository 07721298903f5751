"""What an input holds: its columns, and how many rows lie where."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, TypeVar

from ..._backends.formats import DEFAULT_FORMAT, READABLE
from ..._backends.row_filter import FOLDER_SUFFIX, Filter, columns_of, spelled_as
from .._errors import DataError
from .._executor import pulse
from .files import File, find_files
from .formats import ColumnFacts, FileMetadata, Format, Kinds, Part, detect
from .kinds import castable_kind, common_kind
from .partitions import partition_kinds, partition_of
from .pieces import Block, Piece, pieces_of, rows_in, stored_blocks
from .plugin import PluginFormat
from .read_options import ReadOptions
from .selection import Selection, narrowed
from .sharing import compute_once, digest
from .spellings import spelled_alike
from .table import TableFormat
from .tfds import without_sidecars

_Item = TypeVar("_Item")
_METADATA_VERSION = 2  # a run keeps its metadata, and may go on under a later release
_MOST_GROUPS = 64
_CHEAP_FILES = 64
_CHEAP_BYTES = 1024 * 1024


class Catalog:
    _narrowed_files: Collection[File] = ()  # whose nulls may be in just the rows that do not count

    def __init__(self, source: str | list[File], reading: ReadOptions) -> None:
        """Files that are given as a list are this task's alone, and may have no rows."""
        files = without_sidecars(find_files(source)) if isinstance(source, str) else source
        if not files:
            raise DataError(f"{source} has no rows.")
        table, row_filter = files[0].table, files[0].row_filter
        format_named = cache(partial(_format, reading=ReadOptions() if table else reading))
        with files[0].naming_errors():
            self._format_name = "table" if table else reading.format or detect(files[0])
            self.format = TableFormat(table, format_named) if table else format_named(self._format_name)
        self._first = None if reading.format or table else files[0]
        key = digest(table["schema"], table["columns"]) if table else digest(*reading.identity(self._format_name))
        self.fingerprint = digest(key, _identities(files), *filter(None, [row_filter]))
        groups = _grouped(files)
        is_large = sum(file.size for file in files) > _CHEAP_BYTES
        is_scanned = is_large and not all(format_named(each.format or self._format_name).has_index for each in files)
        work = [(digest(_METADATA_VERSION, key, _identities(group)), partial(self._inspect, group)) for group in groups]
        found = compute_once(work, is_costly=isinstance(source, str) and (is_scanned or len(files) > _CHEAP_FILES))
        by_file = {}
        for group, each in zip(groups, found, strict=True):
            for file, (number, parts, dialect) in zip(group, each["files"], strict=True):
                kinds, facts = each["columns"][number]
                by_file[file] = FileMetadata(kinds, [Part(*part) for part in parts], dialect, ColumnFacts(*facts))
        if not (table or self.format.is_sparse):  # TFRecord's features are no columns of Spark's
            by_file = spelled_alike(by_file)
        self._index([piece for file in files for piece in pieces_of(file, by_file[file])])
        if self.rows and (row_filter or any(file.deleted for file in files)):
            self._select(row_filter, is_costly=isinstance(source, str) and (is_large or len(files) > _CHEAP_FILES))
        if not self.rows and isinstance(source, str):
            which = " that its `where` keeps" if row_filter else ""
            name = table["name"] if table else files[0].uri if len(files) == 1 else source
            raise DataError(f"{name} has no rows{which}.")

    def _select(self, row_filter: Filter | None, is_costly: bool) -> None:
        """Counts the rows that are kept, so that each has a position, as the rows of any other input have."""
        row_filter = row_filter and spelled_as(row_filter, self.names)
        tested = {name: self._tested_kind(name) for name in columns_of(row_filter)} if row_filter else {}
        self._selection, groups, pieces = Selection(self.format, row_filter, tested), _grouped(self.pieces), self.pieces
        work = [
            (digest("kept", self.fingerprint, n), partial(self._selection.counts, each))
            for n, each in enumerate(groups)
        ]
        for number, counts in enumerate(compute_once(work, is_costly=is_costly and bool(row_filter))):
            pieces[number :: len(groups)] = map(narrowed, groups[number], counts)
        self._narrowed_files = {piece.file for piece in pieces if piece.stored}
        self._index([piece for piece in pieces if piece.part.rows])

    def _tested_kind(self, name: str) -> str:
        """A filter compares each file's own type. Text such as 007 stays text, unless it is compared with a number."""
        if name.endswith(FOLDER_SUFFIX) and name not in self.names:
            return "string"
        kind = self.kind(name, may_lack=True, dtype="any")
        return "string" if kind == "digits" else kind

    def _index(self, pieces: list[Piece]) -> None:
        self.pieces, self.rows = pieces, sum(piece.part.rows for piece in pieces)
        self._metadata = {piece.file: piece.metadata for piece in self.pieces}
        self._partitions = partition_kinds([file.name for file in self._metadata if not file.table])
        # Where files differ, the order is that of the fullest and most usual, whichever file comes first.
        layouts = Counter(tuple(metadata.kinds) for metadata in self._metadata.values())
        ranked = sorted(layouts, key=lambda names: (-len(names), -layouts[names], names))
        self.names = list(dict.fromkeys([*(name for names in ranked for name in names), *self._partitions]))
        self.index_columns = {name for metadata in self._metadata.values() for name in metadata.facts.index_columns}

    def kind(self, name: str, *, may_lack: bool = False, dtype: str | None = None) -> str:
        """Raises DataError unless every file agrees on the column, or it is given a `dtype` that all can be cast to."""
        if name not in self.names:
            nearest = get_close_matches(name, self.names, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has {', '.join(self.names[:50])}."
            raise DataError(f"{self.pieces[0].file.uri} has no column {name}. {hint}{self._header_hint}")
        found: dict[File, str] = {}
        for file, metadata in self._metadata.items():
            if name in metadata.kinds and dtype == "string" and self.format.is_text:
                found[file] = "string"
            elif name in metadata.facts.problems:
                raise DataError(f"Cannot read {file.uri}: {metadata.facts.problems[name]}.")
            elif name in metadata.kinds:
                found[file] = metadata.kinds[name]
            elif name in self._partitions and name in partition_of(file.name):
                found[file] = "string" if dtype == "string" else self._partitions[name]
            elif not may_lack:
                raise DataError(
                    f"{file.uri} has no column {name}, which other files have. "
                    f"Leave it out of `columns`, or give it a value with fill={{{name!r}: ...}}.{self._header_hint}"
                )
        usual = "null"
        for kind, _ in Counter(found.values()).most_common():
            common = common_kind(usual, kind, is_typed=self.format.is_typed)
            if not (common := common or (castable_kind(usual, kind) if dtype else None)):
                odd, other = (next(f for f, each in found.items() if test(each)) for test in (kind.__eq__, kind.__ne__))
                hint = f" Give it one type with dtypes={{{name!r}: ...}}." if castable_kind(usual, kind) else ""
                raise DataError(f"The column {name} is {kind} in {odd.uri}, but {found[other]} in {other.uri}.{hint}")
            usual = common
        return usual

    def file_with_nulls(self, name: str, kind: str) -> File | None:
        """As far as the metadata shows. Where CSV's numbers are read as text, NA is a word like any other."""
        for file, metadata in self._metadata.items():
            is_read_as_text = kind == "string" and metadata.kinds.get(name) != kind and not self.format.is_typed
            is_partition = name in self._partitions and name not in metadata.kinds
            if name in metadata.facts.nulls and not is_read_as_text and file not in self._narrowed_files:
                return file
            if is_partition and partition_of(file.name).get(name, "") is None:
                return file
        return None

    def odd_number(self, name: str) -> tuple[File, str] | None:
        found = ((file, metadata.facts.odd_numbers.get(name)) for file, metadata in self._metadata.items())
        return next(((file, value) for file, value in found if value), None)

    def check_header(self) -> None:
        """For a caller who names no column, and so cannot tell that a row of words was taken for their names."""
        if len(self._metadata) == 1 and self._header_hint:
            raise DataError(
                f"{self.pieces[0].file.uri} has only text, so its first line, with {', '.join(self.names[:5])}, may be "
                "a header or a row. Pass header=True, or name the columns with header=[...]."
            )

    @property
    def _header_hint(self) -> str:
        may_lack = all(metadata.facts.may_lack_header for metadata in self._metadata.values())
        return " If the files have no header, name their columns with header=[...]." if may_lack else ""

    def read(self, piece: Piece, kinds: Kinds, skip: int = 0) -> Iterator[Block]:
        """The piece's rows after the first `skip`, in blocks that are not empty, with the file's own types."""
        left = piece.part.rows - skip
        read = self._selection.blocks if piece.stored else partial(stored_blocks, self.format)
        with piece.file.naming_errors():
            for block in read(piece, kinds, skip):
                left -= rows_in(block)
                yield block
            if left:
                raise ValueError(
                    f"its row count is off by {abs(left):,} from when it was first read, so it is damaged or has "
                    "changed"
                )

    def _inspect(self, files: list[File]) -> dict[str, Any]:
        columns: dict[str, int] = {}  # each once, since most files agree
        entries, with_nulls = [], set[str]()
        for file in files:
            pulse()
            with file.naming_errors():
                metadata = self._inspect_file(file)
            # One file is enough to name for a column's nulls, and the rest then agree.
            facts = metadata.facts._replace(nulls=[name for name in metadata.facts.nulls if name not in with_nulls])
            with_nulls.update(facts.nulls)
            number = columns.setdefault(json.dumps([metadata.kinds, facts]), len(columns))
            entries.append([number, metadata.parts, metadata.dialect])
        return {"columns": list(map(json.loads, columns)), "files": entries}

    def _inspect_file(self, file: File) -> FileMetadata:
        if self.format.accepts_anything:
            self._check_format(file)
        try:
            return self.format.inspect(file)
        except ValueError:
            self._check_format(file)
            raise

    def _check_format(self, file: File) -> None:
        if self._first and file != self._first:
            remedy = f"{self._first.name} is {self._format_name}. Choose the files with a glob, such as part-*"
            try:
                found = detect(file)
            except DataError:
                raise
            except ValueError as error:
                raise ValueError(f"{error}, and {remedy}") from None
            if found != self._format_name:
                raise ValueError(
                    f"it is {'a text file or damaged' if found == DEFAULT_FORMAT else found}, while {remedy}"
                )


def _grouped(items: list[_Item]) -> list[list[_Item]]:
    """Into the computations that the workers divide among themselves."""
    count = min(len(items), _MOST_GROUPS)
    return [items[number::count] for number in range(count)]


def _identities(files: list[File]) -> list[object]:
    return [
        (file.name, file.size, file.modified_ms, *((file.partition, file.deleted) if file.table else ()))
        for file in files
    ]


def _format(name: str, reading: ReadOptions) -> Format:
    if name not in READABLE:
        return PluginFormat(name)
    found: Format = resolve_name(f"{__package__}.{READABLE[name].reader}")(reading)
    return found
