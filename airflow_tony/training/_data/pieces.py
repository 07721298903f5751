"""A part of a file, with all that is needed to read it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ..._backends.row_filter import FOLDER_SUFFIX
from .files import File
from .formats import FileMetadata, Format, Kinds, Part
from .partitions import partition_column, partition_of
from .spellings import renamed

Block = dict[str, pa.Array]


class Piece(NamedTuple):
    file: File
    metadata: FileMetadata
    part: Part  # its rows and bytes are those that count
    first: int = 0  # the rows of the file before it
    stored: Part | None = None  # all of it, if some of its rows are deleted or filtered out


def pieces_of(file: File, metadata: FileMetadata) -> Iterator[Piece]:
    first = 0
    for part in metadata.parts:
        if part.rows:
            yield Piece(file, metadata, part, first)
        first += part.rows


def stored_blocks(format: Format, piece: Piece, kinds: Kinds, skip: int = 0) -> Iterator[Block]:
    """With any rows that do not count."""
    partition, stored = partition_of(piece.file.name), {n: k for n, k in kinds.items() if n in piece.metadata.kinds}
    partition |= {key.lower() + FOLDER_SUFFIX: value for key, value in partition.items()}
    own = piece.metadata.facts.own_names
    metadata, wanted = renamed(piece.metadata, own), {own.get(name, name): kind for name, kind in stored.items()}
    for table in filter(len, format.read(piece.file, metadata, piece.stored or piece.part, wanted, skip)):
        yield {name: _column(own.get(name, name), kind, table, wanted, partition) for name, kind in kinds.items()}


def rows_in(block: Block) -> int:
    return len(next(iter(block.values())))


def _column(name: str, kind: str, table: pa.Table, stored: Collection[str], partition: dict[str, Any]) -> pa.Array:
    if name in stored:
        values = table[name]
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return partition_column(partition[name], kind, table.num_rows) if name in partition else pa.nulls(table.num_rows)
