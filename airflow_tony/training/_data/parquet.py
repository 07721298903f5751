"""Parquet. A part is a run of row groups, and only the wanted columns of it are fetched."""

import io
import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from ..._backends.formats import DECRYPT_ADVICE, HEAD_BYTES
from .calendars import calendar_of, with_gregorian_dates
from .files import GAP_BYTES, MOST_BYTES_IN_MEMORY, TRANSFER_BYTES, File
from .formats import ColumnFacts, FileMetadata, Format, Kinds, Part, block_rows, joined_parts
from .kinds import kind_of

_PAGE_BUFFER_BYTES = 256 * 1024
_PROBE_ROWS = 64


class Parquet(Format):
    is_typed = has_index = True

    def inspect(self, file: File) -> FileMetadata:
        footer, footer_bytes = _footer(file)
        groups, schema = map(footer.row_group, range(footer.num_row_groups)), footer.schema.to_arrow_schema()
        parts = joined_parts(Part(n, n + 1, each.num_rows, each.total_byte_size) for n, each in enumerate(groups))
        kinds = {field.name: kind_of(field.type) for field in schema}
        hidden = _encrypted(footer, kinds) if footer_bytes > footer.serialized_size else []
        facts = ColumnFacts(
            nulls=_with_nulls(footer, [name for name in kinds if name not in hidden]),
            problems={name: f"{name} is encrypted. {DECRYPT_ADVICE}, or leave it out of `columns`" for name in hidden},
            index_columns=[name for name in kinds if re.fullmatch(r"__index_level_\d+__", name)],
            field_ids={each.name: int(n) for each in schema if (n := (each.metadata or {}).get(b"PARQUET:field_id"))},
            calendar=calendar_of({key.decode("latin-1"): each for key, each in (footer.metadata or {}).items()}),
        )
        return FileMetadata(kinds, parts, None, facts)

    def read(self, file: File, metadata: FileMetadata, part: Part, kinds: Kinds, skip: int) -> Iterator[pa.Table]:
        footer, groups = _footer(file)[0], list(range(part.begin, part.end))
        while skip >= footer.row_group(groups[0]).num_rows:
            skip -= footer.row_group(groups.pop(0)).num_rows
        leaves = [footer.schema.column(number) for number in range(footer.num_columns)]
        wanted = [n for n, leaf in enumerate(leaves) if _is_within(leaf.path, kinds, metadata.kinds)]
        instants = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}  # Spark's, which are in UTC
        with closing(_Fetched(file, _spans(footer, groups, wanted))) as fetched:
            reader = pq.ParquetFile(
                fetched,
                metadata=footer,
                buffer_size=_PAGE_BUFFER_BYTES if fetched.is_on_disk else 0,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            ).reader

            def batches(rows: int) -> Iterator[pa.RecordBatch]:
                yield from reader.iter_batches(rows, groups, column_indices=wanted, use_threads=False)

            row_bytes = part.decoded_bytes // part.rows + 1
            if any("string" in kind or "list" in kind or kind == "vector" for kind in kinds.values()):
                probe = next(batches(min(_PROBE_ROWS, block_rows(row_bytes))))
                row_bytes = max(row_bytes, probe.nbytes // probe.num_rows)  # a dictionary hides it
            for batch in batches(block_rows(row_bytes)):
                if skip < batch.num_rows:
                    table = pa.Table.from_batches([batch.slice(skip)])
                    for name in instants.intersection(table.column_names):
                        column = table[name].cast(pa.timestamp("us", "UTC"))
                        table = table.set_column(table.column_names.index(name), name, column)
                    yield with_gregorian_dates(table, metadata.facts.calendar)
                skip = max(0, skip - batch.num_rows)


def _is_within(leaf: str, wanted: Kinds, present: Kinds) -> bool:
    """A column's own name may have dots."""
    while leaf not in present and "." in leaf:
        leaf = leaf.rpartition(".")[0]
    return leaf in wanted


def _with_nulls(footer: pq.FileMetaData, names: list[str]) -> list[str]:
    """Within an array, the statistics count an empty one as a null, so only plain columns tell."""
    wanted, groups = set(names), [footer.row_group(number) for number in range(footer.num_row_groups)]
    leaves = {n: leaf.path for n, leaf in enumerate(footer.schema) if leaf.path in wanted and leaf.max_definition_level}
    found = []
    for number, name in leaves.items():
        counts = (each.null_count for group in groups if (each := group.column(number).statistics) is not None)
        if not footer.schema.column(number).max_repetition_level and any(counts):
            found.append(name)
    return found


def _encrypted(footer: pq.FileMetaData, kinds: Kinds) -> list[str]:
    """pyarrow aborts the process if asked about such a column, but raises if asked to read it, even from no bytes."""
    reader, found = pq.ParquetFile(pa.BufferReader(b""), metadata=footer).reader, []
    for number, leaf in enumerate(footer.schema if footer.num_row_groups else ()):
        try:
            reader.read_row_group(0, [number], use_threads=False)
        except (OSError, pa.ArrowException) as error:
            if "crypt" in str(error).lower():
                found += [name for name in kinds if _is_within(leaf.path, {name: ""}, kinds)]
    return found


@lru_cache(maxsize=16)
def _footer(file: File) -> tuple[pq.FileMetaData, int]:
    """With its size, which includes the signature after the plain footer of a file with encrypted columns."""
    (tail,) = file.read([(max(0, file.size - HEAD_BYTES), min(HEAD_BYTES, file.size))])
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if bytes(tail[-4:]) == b"PARE":
        raise ValueError(f"it is encrypted. {DECRYPT_ADVICE}")
    if bytes(tail[-4:]) != b"PAR1" or length > file.size:
        raise ValueError("it has no Parquet footer, so it is cut short, or is not Parquet as the other files are")
    if length > len(tail):
        (tail,) = file.read([(file.size - length, length)])
    return pq.read_metadata(pa.BufferReader(tail)), length - 8


def _spans(footer: pq.FileMetaData, groups: list[int], leaves: list[int]) -> list[tuple[int, int]]:
    chunks = (footer.row_group(group).column(leaf) for group in groups for leaf in leaves)
    spans: list[tuple[int, int]] = []
    for begin, size in sorted((_first_page(chunk), chunk.total_compressed_size) for chunk in chunks):
        first = spans.pop()[0] if spans and begin - sum(spans[-1]) <= GAP_BYTES else begin
        spans.append((first, begin + size - first))
    return spans


def _first_page(chunk: pq.ColumnChunkMetaData) -> int:
    return int(min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0))


class _Fetched(io.RawIOBase):
    """Looks like the whole file to pyarrow, and holds only some spans of it."""

    def __init__(self, file: File, spans: list[tuple[int, int]]) -> None:
        self._size, self._position = file.size, 0
        self._begins = [begin for begin, _ in spans]
        self.is_on_disk = sum(size for _, size in spans) > MOST_BYTES_IN_MEMORY
        self._spill = tempfile.TemporaryFile() if self.is_on_disk else None  # noqa: SIM115
        self._pieces = [] if self._spill else file.read(spans)
        if self._spill:
            for begin, size in spans:
                for number, data in enumerate(file.stream(begin, begin + size)):
                    self._spill.seek(begin + number * TRANSFER_BYTES)
                    self._spill.write(data)
            self._spill.flush()

    def read(self, size: int = -1) -> bytes:
        position, self._position = self._position, self._position + size
        if self._spill:
            return os.pread(self._spill.fileno(), size, position)
        number = bisect_right(self._begins, position) - 1
        offset = position - self._begins[number]
        return self._pieces[number][offset : offset + size]  # type: ignore[return-value]  # with no copy

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def close(self) -> None:
        if getattr(self, "_spill", None):
            self._spill.close()  # type: ignore[union-attr]
        super().close()
