"""Applies `where` to a path: it chooses among `key=value` folders, and the rest is left for the rows."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from airflow_tony._backends.row_filter import Filter, spelled_as
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.unchanged import PARALLEL_LISTINGS
from airflow_tony._core.inputs.where import for_schema, holds, left_for_rows
from airflow_tony._core.run_store.plan import InputFile

NULL = "__HIVE_DEFAULT_PARTITION__"
_LARGEST_EMPTY_BYTES = 256 * 1024


def values_in(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.split("/") if "=" in folder)
    return {unquote(key): None if value == NULL else unquote(value) for key, value in pairs}


def has_rows(files: Sequence[tuple[str, int]], file_systems: FileSystems) -> bool:
    """Of a partition, from each file's URI and size. For an empty result, Spark writes one file with only a schema."""
    if len(files) != 1 or files[0][1] > _LARGEST_EMPTY_BYTES:
        return bool(files)
    data = file_systems.locate(files[0][0]).read()
    with suppress(pa.ArrowException, OSError):  # it is of another format, or the task will say what is wrong with it
        file = pa.BufferReader(data)
        return bool(orc.ORCFile(file).nrows if data.startswith(b"ORC") else pq.read_metadata(file).num_rows)
    return True


class PartitionFolders:
    def __init__(self, tree: Filter) -> None:
        self.tree = tree
        self._types: dict[str, pa.DataType] = {}  # of each key that has been seen

    def choose(self, paths: Sequence[str], within: str = "") -> list[bool]:
        """For each folder's path within the input, whether it can hold rows that the filter lets through."""
        found = [values_in(f"{within}/{path}") for path in paths]
        wanted = [True] * len(paths)
        for keys in set(map(tuple, found)) - {()}:
            numbers = [number for number, each in enumerate(found) if tuple(each) == keys]
            self.tree = spelled_as(self.tree, keys)
            rows = pa.table({key: _typed([found[number][key] for number in numbers]) for key in keys})
            self._types |= dict(zip(keys, rows.schema.types, strict=True))
            for number, is_wanted in zip(numbers, holds(self.tree, rows), strict=True):
                wanted[number] = is_wanted
        return wanted

    def partitions(self, files: Sequence[InputFile], file_systems: FileSystems) -> dict[str, list[Any]]:
        """The values of each key that all these files have, in the folders that have rows."""
        folders = defaultdict(list)
        for file in files:
            folders[file.name.rpartition("/")[0]].append((file.uri, file.size))
        with ThreadPoolExecutor(PARALLEL_LISTINGS) as pool:
            have_rows = list(pool.map(lambda each: has_rows(each, file_systems), folders.values()))
        found = list(map(values_in, folders))
        keys = [key for key in self._types if all(key in each for each in found)]
        return {key: list(compress(_typed([each[key] for each in found]).to_pylist(), have_rows)) for key in keys}

    def row_filter(self, settled: Sequence[str], samples: Sequence[tuple[Location, int]]) -> Filter | None:
        """Checked against some of the files, each with its size, if their format has a schema."""
        if not (tree := left_for_rows(self.tree, settled)):
            return None
        types = dict(self._types)
        for location, size in samples:
            if not (read := _SCHEMA_READERS.get(location.read(0, 3))):
                return tree
            try:
                types |= {field.name: field.type for field in read(SeekableFile(location, size))}
            except (
                pa.ArrowException,
                OSError,
                ValueError,
                EOFError,
            ):  # the task that reads it says what is wrong with it
                return tree
        return for_schema(tree, pa.schema(types))


def _avro_columns(file: "SeekableFile") -> pa.Schema:
    """Only their names. The task that reads the rows checks a filter's values."""
    import fastavro  # only now, since the extras for tables do without it

    schema = json.loads(fastavro.reader(io.BufferedReader(file)).metadata["avro.schema"])
    if "fields" not in schema:
        raise ValueError("its rows are no records")
    return pa.schema((field["name"], pa.null()) for field in schema["fields"])


_SCHEMA_READERS = {b"PAR": pq.read_schema, b"ORC": lambda file: orc.ORCFile(file).schema, b"Obj": _avro_columns}


def _typed(texts: list[str | None]) -> pa.Array:
    """As Spark infers the type of a partition column."""
    for type_ in (pa.int64(), pa.float64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            return pa.array(texts, pa.string()).cast(type_) if any(texts) else pa.nulls(len(texts))
    return pa.array(texts, pa.string())


class SeekableFile(io.RawIOBase):
    def __init__(self, location: Location, size: int) -> None:
        self._location, self._size, self._position = location, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._location.store.read_into(self._location.path, self._position, memoryview(buffer))
        self._position += count
        return count
