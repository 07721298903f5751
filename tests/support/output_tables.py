"""A scoring job's steps on its output table, without the model."""

import uuid
from functools import partial
from types import SimpleNamespace

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_tony._core.client.output_tables import commit_output_table, plan_output_table
from airflow_tony._core.job.scoring import Scoring
from airflow_tony._core.run_store.plan import Plan, Policy, RolePlan
from airflow_tony._core.run_store.scores import ScoresFolder, output_of
from airflow_tony.training._table_scores import TableLayout


def scored(reader, table, rows, partition, **fields):
    """Plans the job, and delivers `rows` in two parts. Returns a function that commits them."""
    backends = reader.backends
    job = Scoring(model="m", data="d", output_table=table, partition=partition, **fields).job()
    scores = plan_output_table(job, backends)
    uri, layout = output_of(scores, uuid.uuid4().hex), TableLayout(msgspec.to_builtins(scores.table))
    folder = ScoresFolder(backends.file_systems.locate(uri), backends.run_folder("scoring"), 1)
    for number, part in enumerate((rows.slice(0, 1), rows.slice(1))):
        pq.write_table(layout.fitted(part), content := pa.BufferOutputStream(), **layout.parquet_options)
        (folder.parts / f"part-{number}.parquet").publish([content.getvalue().to_pybytes()], replace=True)
    folder.deliver(overwrite=scores.overwrite)
    plan = Plan("scoring", {"worker": RolePlan(1, 1, 1, 0, "", {}, True)}, Policy(), scores=scores)
    return partial(commit_output_table, plan, SimpleNamespace(published=uri, metrics={"parts": 2}), backends)


def iceberg_at(location, schema, transform="identity"):
    """An empty table of a Hadoop catalog, partitioned by ds."""
    from pyiceberg.io.pyarrow import _pyarrow_to_schema_without_ids
    from pyiceberg.partitioning import PartitionField, PartitionSpec
    from pyiceberg.schema import assign_fresh_schema_ids
    from pyiceberg.table.metadata import new_table_metadata
    from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

    schema = assign_fresh_schema_ids(_pyarrow_to_schema_without_ids(schema))
    name = "ds" if transform == "identity" else "ds_part"
    spec = PartitionSpec(PartitionField(schema.find_field("ds").field_id, 1000, transform, name))
    metadata = new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, str(location), {})
    (location / "metadata/v1.metadata.json").create([metadata.model_dump_json().encode()])
    return str(location)


def copied(folder, target):
    for file in (each for each in folder.rglob("*") if each.is_file()):
        (target / str(file.relative_to(folder))).create([file.read_bytes()])
    return str(target)
