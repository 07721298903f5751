"""A Delta table. deltalake cannot use our file systems, so it replays a local copy of the log's last part."""

import base64
import json
import re
import tempfile
import uuid
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from airflow_tony._backends.row_filter import JOINS, Filter, char_length, padded
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.inputs.catalogs.delta_user_types import open_log
from airflow_tony._core.inputs.catalogs.snapshot import Snapshot, check_count, expired, packed, refusal, texts_of
from airflow_tony._core.inputs.catalogs.spark_types import arrow_schema
from airflow_tony._core.inputs.unchanged import PARALLEL_LISTINGS
from airflow_tony._core.inputs.where import exact_values, for_schema, holds, parse, parts_of
from airflow_tony._core.job.model import Input
from airflow_tony._core.run_store.plan import InputFile, TableColumn
from airflow_tony._errors import InputError, TonyError

LOG = "_delta_log"
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck"}
_FEATURES |= {"variantType", "variantShredding"}
_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def read(given: Input, location: Location, file_systems: FileSystems) -> Snapshot:
    name = str(given.table)
    reading = f'spark.read.format("delta").load("{location}")'
    try:
        with tempfile.TemporaryDirectory() as scratch:
            version, committed_ms = copy_log(given, location / LOG, Path(scratch, LOG))
            table, fields = open_log(Path(scratch, LOG), version)
            for feature in {re.sub("-preview$", "", f) for f in table.protocol().reader_features or []} - _FEATURES:
                raise refusal(name, f"uses the Delta feature {feature}", reading)
            return replace(
                _snapshot(given, table, fields, location, file_systems), id=str(version), committed_ms=committed_ms
            )
    except TonyError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"a file of {name} is gone, as after VACUUM or a cleanup of its log: {error}.") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise refusal(name, f"has a log that deltalake fails on ({cause})", reading) from None


def copy_log(given: Input, log: Location, copy: Path) -> tuple[int, int]:
    """From the last whole checkpoint to the version that is wanted. Returns that version and its time."""
    entries = log.entries()
    commits = {int(entry.name[:20]): entry for entry in entries if re.fullmatch(r"\d{20}\.json", entry.name)}
    if not commits:
        raise InputError(f"{given.table} has no data: {log} has no commit.")

    def time_of(version: int) -> int:
        """As in Spark: the file's own time, unless the table keeps times within its commits."""
        head = (log / commits[version].name).read(0, min(commits[version].size, 4096)).partition(b"\n")[0]
        found = re.search(rb'"inCommitTimestamp": ?(\d+)', head)
        return int(found[1]) if found else commits[version].modified_ms

    versions = sorted(commits)
    if given.as_of:
        del versions[bisect_right(versions, given.as_of.timestamp() * 1000, key=time_of) :]
    checkpoints = defaultdict(list)
    for entry in entries:
        if found := re.fullmatch(r"(\d{20})\.checkpoint(\.\d{10}\.(\d{10}))?.*\.(parquet|json)", entry.name):
            checkpoints[int(found[1]), int(found[3] or 1)].append(entry.name)
    whole = [key for key, names in checkpoints.items() if len(names) >= key[1] and versions and key[0] <= versions[-1]]
    if given.as_of and not (whole or versions[:1] == [0]):
        raise expired(given, "its log does not reach back so far")
    first = max(whole, default=(0, 0))
    names = [*checkpoints[first], *(commits[version].name for version in versions if version >= first[0])]
    if whole:
        names += (f"_sidecars/{entry.name}" for entry in _sidecars(log, first[0]))
    _copy({copy / name: log / name for name in names})
    return versions[-1], time_of(versions[-1])


def _sidecars(log: Location, version: int) -> Iterable[Any]:
    """Spark names them for their checkpoint's version, and other writers need not."""
    entries = (log / "_sidecars").entries()
    return [each for each in entries if not re.match(r"\d{20}\.", each.name) or int(each.name[:20]) == version]


def _copy(sources: dict[Path, Location]) -> None:
    with ThreadPoolExecutor(PARALLEL_LISTINGS) as pool:
        list(pool.map(lambda path: LocalStore().create(str(path), sources[path].chunks()), sources))


def _snapshot(given: Input, table: Any, fields: list[Any], location: Location, file_systems: FileSystems) -> Snapshot:
    metadata = table.metadata()
    schema = arrow_schema(fields, metadata.partition_columns)
    tree = for_schema(parse(given.where) if given.where else None, schema)
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    columns = [
        TableColumn(
            field["name"],
            [field["metadata"]["delta.columnMapping.physicalName"] if mapping != "none" else field["name"]],
            field["metadata"]["delta.columnMapping.id"] if mapping == "id" else None,
        )
        for field in fields
    ]
    adds = pa.table(table.get_add_actions())
    stored = {column.name: column.stored_as[0] for column in columns}
    for key in metadata.partition_columns:
        within = key if adds["partition"].type.get_field_index(key) >= 0 else stored[key]
        values = pc.struct_field(adds["partition"], [within]).cast(schema.field(key).type)
        adds = adds.append_column(f"={key}", padded(values, schema.field(key)))

    def partitions_of(rows: pa.Table) -> pa.Table:
        keys = metadata.partition_columns
        return rows.select([f"={key}" for key in keys]).rename_columns(keys)

    adds = adds.filter(pa.array(holds(tree, partitions_of(adds)), pa.bool_()))
    adds = adds.filter(pc.not_equal(adds["num_records"], 0).fill_null(True))
    present, paths = partitions_of(adds).to_pydict(), [unquote(path) for path in adds["path"].to_pylist()]
    if tests := _tests_on_statistics(tree, schema, metadata.partition_columns):
        kept = {uri.rpartition("/")[2] for uri in table.file_uris(file_pruning_predicate=tests)}
        is_kept = [path.rpartition("/")[2] in kept or not re.fullmatch(r"(.*/)?[\w.-]+", path) for path in paths]
        adds, paths = adds.filter(pa.array(is_kept, pa.bool_())), list(compress(paths, is_kept))
    check_count(str(given.table), len(paths))
    deleted = _deleted_rows(adds, location, file_systems) if "deletion_vector" in adds.column_names else {}
    texts = texts_of(partitions_of(adds)) if metadata.partition_columns else [{}] * len(paths)
    files = [
        InputFile("", _absolute(path, location), size, None, "parquet", partition, deleted.get(number))
        for number, (path, size, partition) in enumerate(zip(paths, adds["size_bytes"].to_pylist(), texts, strict=True))
    ]
    return Snapshot("delta", "", str(location), schema, columns, tree, files, present)


def _absolute(path: str, table: Location) -> str:
    """A shallow clone names the files of another table."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*:/", path):
        return path
    return str(table / path)


def _tests_on_statistics(tree: Filter | None, schema: pa.Schema, partitioned: list[str]) -> list[tuple[str, str, Any]]:
    """Delta cuts a timestamp's bounds to milliseconds, and a CHAR's may lack its padding, so the rows decide."""
    tests = []
    for operator, name, *rest in (each for each in parts_of(tree) if each[0] not in JOINS):
        type_ = schema.field(name).type
        values = exact_values([operator, name, *rest], type_)
        is_plain = re.fullmatch(r"\w+", name) and name not in partitioned and not pa.types.is_timestamp(type_)
        if (
            values
            and not char_length(schema.field(name))
            and all(each != "" for each in values)
            and is_plain
            and operator not in ("!=", "not in")
        ):
            tests.append((name, operator, values if operator == "in" else values[0]))
    return tests


def _deleted_rows(adds: pa.Table, location: Location, file_systems: FileSystems) -> dict[int, str]:
    """By a file's place in `adds`.

    deltalake decodes all the deletion vectors of a table at once, so it is shown a table that has only these files.
    """
    rows = adds.select(["deletion_vector", "num_records"]).to_pylist()
    if not (vectors := {number: row for number, row in enumerate(rows) if row["deletion_vector"]}):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        schema = {"type": "struct", "fields": [{"name": "a", "type": "long", "nullable": True, "metadata": {}}]}
        features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("deletionVectors",))
        described = {"id": str(uuid.uuid4()), "format": {"provider": "parquet", "options": {}}, "configuration": {}}
        actions: list[object] = [
            {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
            {"metaData": {**described, "schemaString": json.dumps(schema), "partitionColumns": []}},
        ]
        copies: dict[Location, Path] = {}
        for number, row in vectors.items():
            vector = {_camel_case(key): value for key, value in row["deletion_vector"].items() if value is not None}
            if vector["storageType"] != "i":  # not inline
                copy = copies.setdefault(_file_of(vector, location, file_systems), Path(scratch, f"{number}.bin"))
                vector |= {"storageType": "p", "pathOrInlineDv": copy.as_uri()}
            add = {"path": str(number), "partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True}
            stats = json.dumps({"numRecords": row["num_records"]})
            actions.append({"add": {**add, "stats": stats, "deletionVector": vector}})
        _copy({copy: source for source, copy in copies.items()})
        Path(scratch, LOG).mkdir()
        Path(scratch, LOG, f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
        deleted = {
            int(path.as_py().rpartition("/")[2]): packed(pc.invert(is_kept.values))
            for batch in pa.RecordBatchReader.from_stream(DeltaTable(scratch).deletion_vectors())
            for path, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }
    if deleted.keys() != vectors.keys():
        raise ValueError("it did not decode every deletion vector")
    return deleted


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def _file_of(vector: dict[str, Any], table: Location, file_systems: FileSystems) -> Location:
    text: str = vector["pathOrInlineDv"]
    if vector["storageType"] == "p":
        return file_systems.locate(unquote(text))
    name = uuid.UUID(bytes=base64.b85decode(text[-20:].encode().translate(bytes.maketrans(_Z85, _BASE85))))
    return table / text[:-20] / f"deletion_vector_{name}.bin"
