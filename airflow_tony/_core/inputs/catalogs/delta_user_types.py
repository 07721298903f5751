"""deltalake opens no table with a user-defined type, such as Spark ML's vector. It needs none to list the files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError


def open_log(log: Path, version: int) -> tuple[DeltaTable, list[Any]]:
    """With the table's fields. `log` is a copy, which may get one more commit: there such a type is plain bytes."""
    try:
        table = DeltaTable(log.parent, version=version)
    except DeltaError as error:
        if "'udt'" not in str(error):
            raise
    else:
        return table, json.loads(table.schema().to_json())["fields"]
    metadata = next(_metadata_actions(log))
    plain = json.loads(
        metadata["schemaString"], object_hook=lambda each: "binary" if each.get("type") == "udt" else each
    )
    action = {"metaData": {**metadata, "schemaString": json.dumps(plain)}}
    (log / f"{version + 1:020}.json").write_text(json.dumps(action))
    return DeltaTable(log.parent, version=version + 1), json.loads(metadata["schemaString"])["fields"]


def _metadata_actions(log: Path) -> Iterator[Any]:
    """The latest first."""
    for file in sorted(log.glob("[0-9]*"), reverse=True):
        if file.suffix == ".json":
            actions = (json.loads(line) for line in file.read_bytes().splitlines() if b'"metaData"' in line)
            yield from filter(None, (each.get("metaData") for each in actions))
            continue
        for each in pq.read_table(file, columns=["metaData"])["metaData"].drop_null().to_pylist():
            format_ = {"provider": "parquet", "options": {}}
            yield {**each, "format": format_, "configuration": dict(each["configuration"] or ())}
