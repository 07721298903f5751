"""Avro. A part is a run of blocks. They have no index, so an inspection reads each file once, and decodes nothing."""

import bz2
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from ..._backends.formats import HEAD_BYTES
from .._errors import DataError
from .._executor import pulse
from .avro_schema import AvroSchema
from .calendars import calendar_of, with_gregorian_dates
from .files import TRANSFER_BYTES, File
from .formats import BLOCK_BYTES, ColumnFacts, FileMetadata, Format, Kinds, Part, joined_parts
from .kinds import kind_of

try:
    from fastavro import parse_schema, schemaless_reader, schemaless_writer
except ImportError:
    raise DataError(
        "Reading Avro needs fastavro, which the job's environment lacks. Add it with `pip install fastavro`."
    ) from None

_MAGIC, _SYNC_BYTES, _MOST_COUNT_BYTES = b"Obj\x01", 16, 20
_OBJECT_BYTES = 512 * 1024  # of records that are Python's objects at a time, and so some ten times as large
_CUT_SHORT = "it is cut short or still being written"


class Avro(Format):
    is_typed = True

    def inspect(self, file: File) -> FileMetadata:
        header, blocks, ratio = _header(file), [], 1.0
        for number, block in enumerate(_blocks(file, header.end, file.size, header.sync)):
            if number % 64 == 0:
                pulse()
                ratio = len(header.decompress(block.data)) / max(1, len(block.data))
            blocks.append(Part(block.begin, block.end, block.rows, round(len(block.data) * ratio)))
        kinds = {
            name: kind_of(type_) if isinstance(type_, pa.DataType) else type_
            for name, type_ in header.schema.types.items()
        }
        facts = ColumnFacts(field_ids=header.schema.ids, calendar=header.calendar)
        return FileMetadata(kinds, joined_parts(blocks, BLOCK_BYTES), None, facts)

    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> Iterator[pa.Table]:
        if not kinds:
            yield pa.table({"": pa.nulls(part.rows - skip)})
            return
        header, records, size = _header(file), [], 0
        array = parse_schema({"type": "array", "items": header.schema.plain})
        pruned = (wanted := header.schema.pruned(kinds)) and parse_schema({"type": "array", "items": wanted})
        for block in _blocks(file, part.begin, part.end, header.sync):
            if skip < block.rows:
                data = header.decompress(block.data)
                records += _records(array, pruned, block.rows, data)[skip:]
                size += len(data)
            skip = max(0, skip - block.rows)
            if records and (size >= _OBJECT_BYTES or block.end == part.end):
                yield with_gregorian_dates(header.schema.table(records, list(kinds)), metadata.facts.calendar)
                records, size = [], 0


class _Header(NamedTuple):
    schema: AvroSchema
    decompress: Callable[[memoryview], bytes]
    sync: bytes  # which ends each block
    end: int
    calendar: str


class _Block(NamedTuple):
    begin: int
    end: int
    rows: int
    data: memoryview


@lru_cache(maxsize=16)
def _header(file: File) -> _Header:
    for length in (HEAD_BYTES, TRANSFER_BYTES):
        stream = io.BytesIO(file.head(length))
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is not Avro, as the other files are")
        try:
            found: Any = schemaless_reader(stream, {"type": "map", "values": "bytes"}, None)
        except (EOFError, IndexError):
            continue
        if (codec := found.get("avro.codec", b"null").decode()) not in _CODECS:
            raise ValueError(f"it is Avro compressed with {codec}. Write it with one of {', '.join(_CODECS)}")
        if len(sync := stream.read(_SYNC_BYTES)) == _SYNC_BYTES:
            schema = AvroSchema(json.loads(found["avro.schema"]))
            return _Header(schema, _CODECS[codec], sync, stream.tell(), calendar_of(found))
    raise ValueError(f"{_CUT_SHORT}, in the middle of its Avro header")


def _blocks(file: File, begin: int, end: int, sync: bytes) -> Iterator[_Block]:
    held = memoryview(b"")

    def at_least(length: int) -> memoryview:
        if len(held) >= min(length, end - begin):
            return held
        return file.read([(begin, min(max(length, TRANSFER_BYTES), end - begin))])[0]

    while begin < end:
        held = at_least(_MOST_COUNT_BYTES)
        counts = io.BytesIO(held[:_MOST_COUNT_BYTES].tobytes() + bytes(2))
        rows, size = _long(counts), _long(counts)
        if min(rows, size) < 0 or begin + (length := counts.tell() + size + _SYNC_BYTES) > end:
            raise ValueError(f"{_CUT_SHORT}, in the middle of the block at byte {begin:,}")
        held = at_least(length)
        if held[length - _SYNC_BYTES : length] != sync:
            raise ValueError(f"the block at byte {begin:,} does not end with the file's marker, so it is damaged")
        yield _Block(begin, begin + length, rows, held[counts.tell() : length - _SYNC_BYTES])
        begin, held = begin + length, held[length:]


def _long(stream: io.BytesIO) -> int:
    found: Any = schemaless_reader(stream, "long", None)
    return int(found)


def _records(array: Any, pruned: Any, rows: int, data: bytes) -> list[Any]:
    """With its count before it and a zero after it, a block is an array, which fastavro decodes in one call."""
    stream = io.BytesIO()
    schemaless_writer(stream, "long", rows)
    stream.write(data + b"\0")
    stream.seek(0)
    with suppress(EOFError, IndexError):
        found: Any = schemaless_reader(stream, array, pruned, handle_unicode_errors="replace")
        if len(found) == rows and not stream.read(1):
            return list(found)
    raise ValueError("a block does not hold the records that it says, so the file is damaged")


def _snappy(data: memoryview) -> bytes:
    """Snappy begins with the length of the result, in groups of seven bits, and Avro adds the result's CRC."""
    last = next(number for number, byte in enumerate(data) if byte < 128)
    size = sum((byte & 127) << 7 * number for number, byte in enumerate(data[: last + 1]))
    found: bytes = pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(found) != int.from_bytes(data[-4:], "big"):
        raise ValueError("a block fails its checksum, so the file is damaged")
    return found


_CODECS: dict[str, Callable[[memoryview], bytes]] = {
    "null": bytes,
    "deflate": lambda data: zlib.decompress(data, -zlib.MAX_WBITS),
    "snappy": _snappy,
    "zstandard": lambda data: pa.input_stream(data, compression="zstd").read(),
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}
