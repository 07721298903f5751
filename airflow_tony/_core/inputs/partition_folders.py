"""Applies `where` to a path: it chooses among `key=value` folders, and the rest is left for the rows."""

import io
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce
from itertools import compress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import orc

from airflow_tony._backends.row_filter import FOLDER_SUFFIX, JOINS, Filter, columns_of, spelled_as
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.unchanged import PARALLEL_LISTINGS
from airflow_tony._core.inputs.where import for_schema, holds, left_for_rows
from airflow_tony._core.run_store.plan import InputFile
from airflow_tony._errors import UnusableInputError

NULL = "__HIVE_DEFAULT_PARTITION__"
_LARGEST_EMPTY_BYTES = 256 * 1024
_INFERRED = [  # how a key's values look, and the casts to their type
    (r"-?\d+", [pa.int64()]),
    (r"-?\d+", [pa.decimal128(38)]),
    (r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|NaN|-?Infinity", [pa.float64()]),
    (r"\d{4}-\d\d-\d\d", [pa.date32()]),
    (r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?", [pa.timestamp("us"), pa.timestamp("us", "UTC")]),
]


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
    """A key's type is inferred from all of its values, as in Spark, so it is known only when the listing is over."""

    def __init__(self, tree: Filter) -> None:
        self.tree = tree
        self._seen: dict[str, set[str | None]] = defaultdict(set)  # by each key in lower case

    def choose(self, paths: Sequence[str], within: str = "") -> list[bool]:
        """For each folder's path within the input, whether it can hold wanted rows, whatever types its keys get."""
        found = [_lowered(f"{within}/{path}") for path in paths]
        for key, value in (pair for each in found for pair in each.items()):
            self._seen[key].add(value)
        return self._passing(self.tree, found, is_final=False)

    def wanted(self, files: Sequence[InputFile]) -> list[InputFile]:
        """Of those in the folders that were chosen."""
        folders = list({file.name.rpartition("/")[0] for file in files})
        self.choose(folders)
        kept = set(compress(folders, self._passing(self.tree, list(map(_lowered, folders)), is_final=True)))
        return [file for file in files if file.name.rpartition("/")[0] in kept]

    def partitions(self, files: Sequence[InputFile], file_systems: FileSystems) -> dict[str, list[Any]]:
        """The values of each key that all these files have, in the folders that have rows."""
        folders = defaultdict(list)
        for file in files:
            folders[file.name.rpartition("/")[0]].append((file.uri, file.size))
        with ThreadPoolExecutor(PARALLEL_LISTINGS) as pool:
            have_rows = list(pool.map(lambda each: has_rows(each, file_systems), folders.values()))
        found, partitions = list(map(_lowered, folders)), {}
        for key in (key for key in self._seen if all(key in each for each in found)):
            typed = dict(zip(self._seen[key], _typings(self._seen[key])[0].to_pylist(), strict=True))
            partitions[key] = [typed[each[key]] for each in compress(found, have_rows)]
        self.tree = spelled_as(self.tree, partitions)
        return partitions

    def row_filter(self, settled: Sequence[str], samples: Sequence[tuple[Location, int]]) -> Filter | None:
        """Checked against some of the files, each with its size, if their format has a schema."""
        if not (tree := left_for_rows(self.tree, settled)):
            return None
        tree = self._by_folder(tree, settled)
        types = {key: _typings(values)[0].type for key, values in self._seen.items()}
        types |= {name: pa.string() for name in columns_of(tree) if name.endswith(FOLDER_SUFFIX)}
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

    def _passing(self, tree: Filter, folders: list[dict[str, str | None]], *, is_final: bool) -> list[bool]:
        if tree[0] in JOINS:
            parts = (self._passing(each, folders, is_final=is_final) for each in tree[1:])
            return list(map(all if tree[0] == "and" else any, zip(*parts, strict=True)))
        key = tree[1].lower()
        if not (values := {each[key] for each in folders if key in each}):
            return [True] * len(folders)
        passing = _passing_values(tree, self._seen[key] if is_final else values, is_final=is_final)
        return [key not in each or each[key] in passing for each in folders]

    def _by_folder(self, tree: Filter, settled: Sequence[str]) -> Filter:
        """A task sees only some of the folders, and could infer another type. So it is told which of them pass."""
        if tree[0] in JOINS:
            return [tree[0], *(self._by_folder(each, settled) for each in tree[1:])]
        if tree[1] not in settled:
            return tree
        passing, name = _passing_values(tree, self._seen[tree[1]], is_final=True), tree[1] + FOLDER_SUFFIX
        among = ["in", name, *sorted(each for each in passing if each is not None)]
        return ["or", among, ["is null", name]] if None in passing else among


def _lowered(path: str) -> dict[str, str | None]:
    return {key.lower(): value for key, value in values_in(path).items()}


def _passing_values(test: Filter, texts: set[str | None], *, is_final: bool) -> set[str | None]:
    """Unless these are all of the key's values, those that pass as any type that it may turn out to have."""
    found, errors, typings = set[str | None](), [], _typings(texts)[: 1 if is_final else None]
    if any(isinstance(each, bool) for each in test[2:]):  # Spark infers no booleans, but casts text beside one
        with suppress(pa.ArrowInvalid):
            typings = [pa.array(list(texts), pa.string()).cast(pa.bool_())]
    for values in typings:
        try:
            found.update(compress(texts, holds(test, pa.table({test[1]: values}))))
        except UnusableInputError as error:
            errors.append(error)
    if len(errors) == len(typings):
        raise errors[0]
    return found


def _avro_columns(file: "SeekableFile") -> pa.Schema:
    """Only their names. The task that reads the rows checks a filter's values."""
    import fastavro  # only now, since the extras for tables do without it

    schema = json.loads(fastavro.reader(io.BufferedReader(file)).metadata["avro.schema"])
    if "fields" not in schema:
        raise ValueError("its rows are no records")
    return pa.schema((field["name"], pa.null()) for field in schema["fields"])


_SCHEMA_READERS = {b"PAR": pq.read_schema, b"ORC": lambda file: orc.ORCFile(file).schema, b"Obj": _avro_columns}


def _typings(texts: Collection[str | None]) -> list[pa.Array]:
    """The values as each type that they all fit. The first is the one that Spark infers."""
    given, found = pa.array(list(texts), pa.string()), []
    if given.null_count == len(given):
        return [pa.nulls(len(given))]
    for pattern, types in _INFERRED:
        if pc.all(pc.match_substring_regex(given, f"^(?:{pattern})$")).as_py():
            with suppress(pa.ArrowInvalid):
                found.append(reduce(pc.cast, types, given))
    return [*found, given]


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
