"""A table in memory, as the catalog of an input."""

from collections.abc import Iterator

import pyarrow as pa

from ..._backends.storage.local import LocalStore
from .catalog import Catalog
from .files import File
from .formats import FileMetadata, Format, Kinds, Part
from .kinds import kind_of
from .pieces import Piece


class _InMemory(Format):
    is_typed = True

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def inspect(self, file: File) -> FileMetadata:
        return FileMetadata(
            {each.name: kind_of(each.type) for each in self._table.schema}, [Part(0, 0, len(self._table), 0)]
        )

    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> Iterator[pa.Table]:
        yield self._table.slice(skip)


class InMemoryCatalog(Catalog):
    def __init__(self, table: pa.Table, what: str) -> None:
        """`what` stands for a file's name in messages. A table with no rows counts as one row of nulls."""
        table = table if len(table) else pa.table([pa.nulls(1, each.type) for each in table.schema], table.column_names)
        self.format, file = _InMemory(table), File("", what, 0, None, None, LocalStore(), "")
        self.fingerprint = "arrow"
        metadata = self.format.inspect(file)
        self._index([Piece(file, metadata, metadata.parts[0])])
