"""Tables that their own Python libraries write, and the rows that a job would get from an input."""

from datetime import date, timedelta

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from airflow_tony import Client
from airflow_tony._core.client.planning import select_input
from airflow_tony._core.inputs.listing import ReadableInput
from airflow_tony._core.job.model import Input
from airflow_tony.training._data.files import files_of
from tests.support.tables import read_arrow

WINDOW = "ds >= '2024-01-02' and ds < '2024-01-05'"


def days(*numbers, first_id=0):
    """Four rows for each of these days of January 2024. A row's id tells its day: 20 to 23 are of the second."""
    pairs = [(day, row) for day in numbers for row in range(4)]
    return pa.table(
        {
            "id": [first_id + 10 * day + row for day, row in pairs],
            "word": [None if row == 3 else f"w{row}" for _, row in pairs],
            "ds": [str(date(2023, 12, 31) + timedelta(day)) for day, _ in pairs],
        }
    )


def ids_of(*numbers, first_id=0):
    return days(*numbers, first_id=first_id)["id"].to_pylist()


def write_delta(folder, rows, mode="append", **options):
    from deltalake import write_deltalake

    write_deltalake(folder, rows, mode=mode, partition_by=["ds"], **options)
    return str(folder)


def iceberg_table(folder, rows, name="ml.events"):
    """Partitioned by ds. Its `catalog` is one on SQLite."""
    from pyiceberg.catalog.sql import SqlCatalog

    folder.mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace_if_not_exists("ml")
    table = catalog.create_table(name, rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("ds")
    table.append(rows)
    return table


class Reader:
    """Plans an input as a submitter does, and reads it as a task does."""

    def __init__(self, **settings):
        self.said = []
        self.backends = Client("local", **settings)._backends

    def plan(self, **given):
        return select_input("inputs.train", Input(**given), self.backends, self.said.append)

    def rows_of(self, plan):
        readable = ReadableInput.of(plan.files, self.backends.file_systems)
        found = msgspec.to_builtins(replace(readable, table=plan.table, row_filter=plan.row_filter))
        return sorted(read_arrow(files_of(found)).to_pylist(), key=lambda row: row["id"])

    def rows(self, **given):
        return self.rows_of(self.plan(**given))

    def ids(self, **given):
        return [row["id"] for row in self.rows(**given)]
