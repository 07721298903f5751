"""ORC. A part is a run of stripes.

Left to itself, pyarrow would ask the file system for 128 KiB at a time, and decode a whole stripe at once. So the
wanted columns of a part are fetched into an ORC file of their own, which it then decodes a block at a time.
"""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pyarrow as pa
from pyarrow import orc

from ..._backends.formats import DECRYPT_ADVICE
from .calendars import from_julian
from .files import GAP_BYTES, MOST_BYTES_IN_MEMORY, File
from .formats import ColumnFacts, FileMetadata, Format, Kinds, Part, block_rows, joined_parts
from .kinds import kind_of
from .orc_footer import MAGIC, Tail, copied, tail_of

_Span = tuple[int, int]  # an offset and a length
_STRING, _STRUCT, _CHAR = 7, 12, 17
_WIDE_KINDS = (4, 6, 9, 14, 18)  # long, double, decimal and the timestamps
_INDEX_STREAMS = (6, 7, 8, 9)
_JAVA_WRITER, _UNKNOWN_CALENDAR, _JULIAN_CALENDAR = 0, 0, 1
_LARGEST_MS = 2**63 // 10**6 - 24 * 3600 * 1000  # pyarrow counts nanoseconds, and a time zone may add a day


class Orc(Format):
    is_typed = has_index = True

    def inspect(self, file: File) -> FileMetadata:
        if file.size == len(MAGIC) and file.head(file.size) == MAGIC:  # a bucket that Hive had no rows for
            return FileMetadata({}, [])
        tail = tail_of(file)
        footer, columns = tail.footer, self._columns(tail.footer)
        empty = _plain_footer(footer)
        types = orc.ORCFile(pa.BufferReader(MAGIC + tail.ending(tail.stored(empty.SerializeToString())))).schema.types
        kinds = {name: kind_of(_type(footer, ids[0], each)) for (name, ids), each in zip(columns, types, strict=True)}
        row_bytes = _row_bytes(footer, range(1, len(footer.types)))
        parts = (Part(n, n + 1, each.rows, each.rows * row_bytes) for n, each in enumerate(footer.stripes))
        facts = ColumnFacts(
            nulls=[name for name, ids in columns if _has_nulls(footer, ids[0])],
            problems={name: f"{name} {problem}" for name, ids in columns if (problem := _problem(footer, ids))},
            field_ids={name: int(n) for name, ids in columns if (n := _attribute(footer, ids[0], b"iceberg.id"))},
        )
        return FileMetadata(kinds, joined_parts(parts), None, facts)

    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> Iterator[pa.Table]:
        tail = tail_of(file)
        footer, stripes = tail.footer, list(tail.footer.stripes[part.begin : part.end])
        while skip >= stripes[0].rows:
            skip -= stripes.pop(0).rows
        wanted = {name: ids for name, ids in self._columns(footer) if name in kinds}
        if not wanted:
            yield pa.table({"": pa.nulls(sum(each.rows for each in stripes) - skip)})
            return
        ids = {0, *(each for own in wanted.values() for each in own)}
        names = [str(own[0]) for own in wanted.values()]
        with _assembled(file, _excerpt(file, tail, stripes, ids)) as source:
            for batch in _batches(source, names, block_rows(_row_bytes(footer, ids - {0}))):
                if skip < batch.num_rows:
                    pairs = zip(wanted.items(), batch.slice(skip).select(names).columns, strict=True)
                    yield pa.table({name: _as_written(footer, own[0], values) for (name, own), values in pairs})
                skip = max(0, skip - batch.num_rows)

    def _columns(self, footer: Any) -> list[tuple[str, range]]:
        """Each one's name, and the ids of itself and of what is nested in it."""
        root = footer.types[0]
        if root.kind != _STRUCT:
            raise ValueError("it is ORC with single values in place of rows. Write them as a column of a struct")
        names, header = [name.decode() for name in root.names], self.reading.header
        if isinstance(header, Sequence) and names and names == [f"_col{n}" for n in range(len(names))]:
            if len(header) < len(names):  # an older file may lack the last ones
                raise ValueError(f"it has {len(names)} columns, but `header` names {len(header)}")
            names = list(header[: len(names)])
        return list(zip(names, map(range, root.subtypes, [*root.subtypes[1:], len(footer.types)]), strict=True))


def _batches(source: pa.NativeFile, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    if hasattr(reader := orc.ORCFile(source), "iter_batches"):
        yield from reader.iter_batches(batch_size=rows, columns=columns)
    else:  # an older pyarrow has only this way, which is half as quick
        fragment = import_module("pyarrow.dataset").OrcFileFormat().make_fragment(source)
        yield from fragment.to_batches(columns=columns, batch_size=rows, use_threads=False)


def _plain_footer(footer: Any) -> Any:
    """With no stripes, and with columns that are named by their ids, as pyarrow takes a dot in a name for a path."""
    plain = copied(footer)
    for name in ("stripes", "rows", "encryption"):
        plain.ClearField(name)
    plain.types[0].names[:] = [str(each).encode() for each in plain.types[0].subtypes]
    for each in plain.types:
        if each.kind == _CHAR:  # pyarrow would count its length in bytes, and ORC counts letters
            each.kind = _STRING
    return plain


def _excerpt(file: File, tail: Tail, stripes: list[Any], ids: Collection[int]) -> list[bytes | _Span]:
    """The content of a file that has these stripes, with the streams of these columns."""
    footer, content, size = _plain_footer(tail.footer), list[bytes | _Span]([MAGIC]), len(MAGIC)
    stored = file.read((each.offset + each.index_length + each.data_length, each.footer_length) for each in stripes)
    for stripe, data in zip(stripes, stored, strict=True):
        own = tail.stripe_footer(bytes(data))
        spans, streams = _spans(stripe.offset, own.streams, ids)
        if re.match(rb"GMT[+-]\d", own.zone):  # Java's name, unknown to pyarrow. Times count from its own midnight
            own.zone = b"GMT"
        del own.streams[:]
        own.streams.extend(streams)
        ending, length = tail.stored(own.SerializeToString()), sum(length for _, length in spans)
        footer.stripes.add(offset=size, index_length=0, data_length=length, footer_length=len(ending), rows=stripe.rows)
        footer.rows += stripe.rows
        content += [*spans, ending]
        size += length + len(ending)
    return [*content, tail.ending(tail.stored(footer.SerializeToString()))]


def _spans(offset: int, streams: Sequence[Any], ids: Collection[int]) -> tuple[list[_Span], list[Any]]:
    """What to fetch of a stripe, and copies of the streams that it holds. Those in a short gap come along."""
    spans, found, gap = list[_Span](), [], []
    for stream in streams:
        gap.append(copied(stream))
        if stream.column in ids and stream.kind not in _INDEX_STREAMS:
            is_near = bool(spans) and offset - sum(spans[-1]) <= GAP_BYTES
            first = spans.pop()[0] if is_near else offset
            spans.append((first, offset + stream.length - first))
            found += gap if is_near else gap[-1:]
            gap = []
        offset += stream.length
    return [span for span in spans if span[1]], found


@contextmanager
def _assembled(file: File, content: list[bytes | _Span]) -> Iterator[pa.NativeFile]:
    sizes = [len(each) if isinstance(each, bytes) else each[1] for each in content]
    if sum(sizes) > MOST_BYTES_IN_MEMORY:
        with tempfile.NamedTemporaryFile() as spill:
            for each in content:
                spill.writelines([each] if isinstance(each, bytes) else file.stream(each[0], sum(each)))
            spill.flush()
            source = pa.OSFile(spill.name)
        yield source  # which outlives the name, so that a killed task leaves nothing
        return
    buffer = pa.allocate_buffer(sum(sizes))
    rest, pieces = memoryview(buffer).cast("B"), []
    for each, size in zip(content, sizes, strict=True):
        if isinstance(each, bytes):
            rest[:size] = each
        else:
            pieces.append((each[0], rest[:size]))
        rest = rest[size:]
    file.read_into(pieces)
    yield pa.BufferReader(buffer)


def _attribute(footer: Any, column: int, key: bytes) -> bytes | None:
    return next((each.value for each in footer.types[column].attributes if each.key == key), None)


def _type(footer: Any, column: int, stored: pa.DataType) -> pa.DataType:
    is_local_time = stored == pa.int64() and _attribute(footer, column, b"spark.sql.catalyst.type") == b"timestamp_ntz"
    return pa.timestamp("us") if is_local_time else stored


def _as_written(footer: Any, column: int, values: pa.Array) -> pa.Array:
    is_julian = footer.calendar == _JULIAN_CALENDAR or (footer.calendar, footer.writer) == (
        _UNKNOWN_CALENDAR,
        _JAVA_WRITER,
    )
    values = from_julian(values) if is_julian else values
    return values.view(pa.timestamp("us")) if _type(footer, column, values.type) != values.type else values


def _row_bytes(footer: Any, ids: Collection[int]) -> int:
    known = [(footer.types[n].kind, footer.statistics[n]) for n in ids if n < len(footer.statistics)]
    size = sum(
        (8 if kind in _WIDE_KINDS else 4) * its.values + its.strings.size + its.binaries.size for kind, its in known
    )
    return int(max(size // max(1, footer.rows), 4 * len(ids)) + 1)


def _has_nulls(footer: Any, column: int) -> bool:
    return any(each.has_null and each.values < footer.rows for each in footer.statistics[column : column + 1])


def _problem(footer: Any, ids: range) -> str | None:
    if any(each.column in ids for each in footer.encryption.variants):  # pyarrow would give the values that mask it
        return f"is encrypted. {DECRYPT_ADVICE}, or leave it out of `columns`"
    times = (each.timestamps for each in footer.statistics[ids.start : ids.stop])
    if any(max(-each.min, each.max, -each.min_utc, each.max_utc) > _LARGEST_MS for each in times):
        return (
            "has a timestamp outside the years 1678 to 2261, which pyarrow cannot read from ORC. "
            "Have Spark write the rows as Parquet, or leave it out of `columns` and `where`"
        )
    return None
