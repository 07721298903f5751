"""The interface of an input format, and which format a file has."""

import bz2
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._backends.formats import (
    DEFAULT_FORMAT,
    HEAD_BYTES,
    READABLE,
    TAIL_BYTES,
    UNREADABLE,
    FileFormat,
    is_record_header,
    plugin_for,
    readable_formats,
)
from .files import File
from .read_options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_BYTES = 4 * 1024 * 1024
PART_BYTES = 16 * 1024 * 1024
_MOST_BLOCK_ROWS = 32 * 1024
_BZIP2_BLOCK_BYTES = 1024 * 1024  # it gives nothing before a block is whole

# By column: bool, int, digits (of CSV, with leading zeros), float, decimal, string, date, timestamp, vector,
# list<...> of these, null where no value tells, or the name of a type that cannot become a tensor.
Kinds = Mapping[str, str]


class Part(NamedTuple):
    """The least that can be read by itself. The format knows what `begin` and `end` count."""

    begin: int
    end: int
    rows: int
    decoded_bytes: int


class ColumnFacts(NamedTuple):
    """What an inspection learns about a file's columns, besides their kinds."""

    nulls: Sequence[str] = ()  # those that are known to have some
    problems: Mapping[str, str] = {}  # why a column cannot be read
    index_columns: Sequence[str] = ()  # the rows' labels as pandas writes them, which are no features
    odd_numbers: Mapping[str, str] = {}  # a value of each column that is text, and looks like numbers
    may_lack_header: bool = False  # nothing sets its first line apart from the others
    field_ids: Mapping[str, int] = {}  # by which Iceberg and Delta know a column through renames
    stored_names: Mapping[str, str] = {}  # what the file calls each column of its table
    stored_kinds: Mapping[str, str] = {}  # by those names
    calendar: str = ""  # of its dates, if it says
    own_names: Mapping[str, str] = {}  # the file's spelling of each column that most files spell in another case


class FileMetadata(NamedTuple):
    kinds: Kinds
    parts: list[Part]
    dialect: Any = None  # what else the format must know to read a part
    facts: ColumnFacts = ColumnFacts()


class Format(ABC):
    """Each has a line in the table in _backends/formats.py."""

    is_typed = False  # if not, kinds are guessed from values, and may differ a little between files
    is_text = False  # any column can be read as the text that the file has
    is_sparse = False  # a row may lack a feature, or have several values for one
    has_index = False  # if not, an inspection reads the whole file
    accepts_anything = False  # a file of another format might be read without an error

    def __init__(self, reading: ReadOptions | None = None) -> None:
        self.reading = reading or ReadOptions()

    @abstractmethod
    def inspect(self, file: File) -> FileMetadata:
        """Raises ValueError for a bad file, with a message that completes "Cannot read <file>: ..."."""

    @abstractmethod
    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> "Iterator[pa.Table]":
        """The part's rows after the first `skip`, with the columns in `kinds`."""


def block_rows(row_bytes: int) -> int:
    """How many to decode at a time."""
    return max(1, min(_MOST_BLOCK_ROWS, BLOCK_BYTES // row_bytes))


def joined_parts(parts: Iterable[Part], most_bytes: int | None = None) -> list[Part]:
    """Neighbours are read together while they are small."""
    found: list[Part] = []
    for part in parts:
        if found and found[-1].decoded_bytes + part.decoded_bytes <= (most_bytes or PART_BYTES):
            last = found.pop()
            part = Part(last.begin, part.end, last.rows + part.rows, last.decoded_bytes + part.decoded_bytes)
        found.append(part)
    return found


def detect(file: File) -> str:
    """The name of the file's format."""

    def has_content(each: FileFormat, head: bytes) -> bool:
        is_no_text = b"\0" in head or each.has_name(file.name)  # so it may be cut short, and lack its ending
        return each.has_magic(head) and (is_no_text or each.has_ending(lambda: file.tail(TAIL_BYTES)))

    def readable(head: bytes) -> str | None:
        by_content = (name for name, each in READABLE.items() if has_content(each, head))
        return next(chain(by_content, (name for name, each in READABLE.items() if each.has_name(file.name))), None)

    head = file.head(HEAD_BYTES)
    if found := plugin_for(file.name, head) or readable(head):
        return found
    if codec := compression(file, head):
        head = _decompressor(codec).decompress(file.head(_BZIP2_BLOCK_BYTES) if codec == "bzip2" else head, HEAD_BYTES)
        if found := readable(head):
            return found
    for each in UNREADABLE:
        if has_content(each, head):
            raise ValueError(f"it is {each.title}. {each.advice or f'Only {readable_formats()} can be read'}")
    return DEFAULT_FORMAT


def compression(file: File, head: bytes) -> str | None:
    if file.name.endswith((".snappy", ".lz4", ".lzo")):
        raise ValueError(
            "it uses Hadoop's own Snappy, LZ4 or LZO framing. Write it with gzip, without compression, or as Parquet"
        )
    if is_record_header(head):  # a record's length can look like any magic number
        return None
    if head.startswith(b"\x1f\x8b") or file.name.endswith((".deflate", ".zlib")):
        return "zlib"
    return "bzip2" if head[:3] == b"BZh" and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90") else None


def content(file: File, begin: int, end: int, codec: str | None) -> Iterator[bytes]:
    """In pieces of BLOCK_BYTES at most, however well the file is compressed."""
    stream = None
    data: bytes | memoryview
    for data in file.stream(begin, end):
        if not codec:
            yield from (bytes(data[offset : offset + BLOCK_BYTES]) for offset in range(0, len(data), BLOCK_BYTES))
            continue
        piece = b""
        while data or len(piece) == BLOCK_BYTES:
            stream = stream or _decompressor(codec)
            piece = stream.decompress(data, BLOCK_BYTES)
            yield piece
            data = getattr(stream, "unconsumed_tail", b"")
            if stream.eof:  # another member may follow
                data, stream, piece = stream.unused_data, None, b""
    if stream:
        raise ValueError("it is cut short, in the middle of its compressed data")


def _decompressor(codec: str) -> Any:
    return bz2.BZ2Decompressor() if codec == "bzip2" else zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
