"""Planning a window of 30 days in Hive, Iceberg and Delta tables of 10,000 and 100,000 files."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.transaction import AddAction
from hive_metastore import ttypes
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from airflow_tony._backends.services import Services
from airflow_tony._backends.settings import Settings
from airflow_tony._core.inputs.catalogs.metastore import connect
from airflow_tony._properties import Properties
from benchmarks.report import Report
from tests.support.metastore import metastore

_FILES, _ROUNDS, _DAYS_A_COMMIT = int(os.environ.get("FILES", "100000")), 3, 10
_DAYS = [str(date(2024, 1, 1) + timedelta(day)) for day in range(200)]
_WINDOW = f"ds >= '{_DAYS[100]}' and ds < '{_DAYS[130]}'"
_NUMBERS = [f"x{number}" for number in range(10)]
_ROW = pa.table({name: [1] for name in _NUMBERS})
_SCHEMA = _ROW.schema.append(pa.field("ds", pa.string()))
_PLANS = """
import json, re, sys, time
from airflow_tony import Client
from airflow_tony._core.client.planning import select_input
from airflow_tony._core.inputs.catalogs import delta, hive, iceberg, lookup
from airflow_tony._core.job.model import Input

def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

before, began = megabytes("VmRSS"), time.perf_counter()
plan = select_input("input", Input(**json.loads(sys.argv[1])), Client("local")._backends, len)
print(json.dumps([time.perf_counter() - began, megabytes("VmHWM") - before, len(plan.files)]))
"""


def _write_files(folder: Path, count: int) -> dict[str, list[Path]]:
    """By day. Those of a day are links to one file, of one row."""
    files = {day: [folder / f"ds={day}/part-{n:05}.parquet" for n in range(count // len(_DAYS))] for day in _DAYS}
    for first, *others in files.values():
        first.parent.mkdir(parents=True)
        pq.write_table(_ROW, first)
        for other in others:
            other.hardlink_to(first)
    return files


def _commits(files: dict[str, list[Path]]) -> Iterator[list[tuple[str, Path, int]]]:
    for first in range(0, len(_DAYS), _DAYS_A_COMMIT):
        yield [(day, file, file.stat().st_size) for day in _DAYS[first : first + _DAYS_A_COMMIT] for file in files[day]]


def _delta(folder: Path, files: dict[str, list[Path]]) -> dict[str, str]:
    table, ones = DeltaTable.create(folder, _SCHEMA, partition_by=["ds"]), dict.fromkeys(_NUMBERS, 1)
    stats = json.dumps({"numRecords": 1, "minValues": ones, "maxValues": ones, "nullCount": dict.fromkeys(ones, 0)})
    for commit in _commits(files):
        adds = [AddAction(str(f.relative_to(folder)), size, {"ds": day}, 0, True, stats) for day, f, size in commit]
        table.create_write_transaction(adds, "append", table.schema(), ["ds"])
    DeltaTable(folder).create_checkpoint()
    return {"table": str(folder)}


def _iceberg(folder: Path, files: dict[str, list[Path]]) -> dict[str, str]:
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}.db", warehouse=f"file://{folder}.iceberg")
    catalog.create_namespace("ml")
    table = catalog.create_table("ml.events", _SCHEMA)
    with table.update_spec() as spec:
        spec.add_identity("ds")
    bounds = dict.fromkeys(range(1, len(_NUMBERS) + 1), to_bytes(LongType(), 1))
    common = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, "record_count": 1}
    common |= {"lower_bounds": bounds, "upper_bounds": bounds}
    for commit in _commits(files):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for day, path, size in commit:
                file = DataFile.from_args(file_path=str(path), partition=Record(day), file_size_in_bytes=size, **common)
                file.spec_id = table.spec().spec_id
                append.append_data_file(file)
    return {"table": table.metadata_location}


def _hive(folder: Path, uri: str) -> dict[str, str]:
    def storage(location: Path) -> object:
        columns = [ttypes.FieldSchema(name, "bigint") for name in _NUMBERS]
        parquet = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat"
        return ttypes.StorageDescriptor(columns, f"file:{location}", parquet, serdeInfo=ttypes.SerDeInfo())

    name, keys = folder.name, [ttypes.FieldSchema("ds", "string")]
    with connect(uri, "the benchmark's metastore", Services(Settings()), Properties("")) as hive:
        empty = storage(folder.with_suffix(".hive"))
        hive.client.create_table(ttypes.Table(name, "default", sd=empty, partitionKeys=keys, parameters={}))
        hive.client.add_partitions(
            [ttypes.Partition([day], "default", name, sd=storage(folder / f"ds={day}")) for day in _DAYS]
        )
    return {"table": name, "catalog": uri}


def main() -> None:
    report, found = Report("planning"), {}
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as scratch, metastore(Path(scratch)) as hive:
        for count in (_FILES // 10, _FILES):
            files = _write_files(folder := Path(scratch, f"files_{count}"), count)
            tables = {"Hive": _hive(folder, hive.uri), "Iceberg": _iceberg(folder, files)}
            for kind, given in {**tables, "Delta": _delta(folder, files)}.items():
                command = [sys.executable, "-c", _PLANS, json.dumps({**given, "where": _WINDOW})]
                rounds = [json.loads(subprocess.check_output(command)) for _ in range(_ROUNDS)]
                seconds, megabytes, planned = zip(*rounds, strict=True)
                assert set(planned) == {30 * len(files[_DAYS[0]])}
                found[kind, count, "time"] = report.show(f"{kind}, {count:,} files: time", seconds, "s")
                found[kind, count, "memory"] = report.show(f"{kind}, {count:,} files: added memory", megabytes, "MB")
    for kind in ("Hive", "Iceberg", "Delta"):
        report.judge(f"{kind}: seconds", found[kind, _FILES, "time"], most=10)
        for what in ("time", "memory"):
            ratio = found[kind, _FILES, what] / found[kind, _FILES // 10, what]
            report.judge(f"{kind}: {what} for ten times the files", ratio, most=10)
    report.finish()


if __name__ == "__main__":
    main()
