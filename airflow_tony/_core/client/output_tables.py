"""A scoring job's table. Its libraries are extras, so they are imported only for a job that has one."""

from functools import partial
from typing import Any

from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.secrets import look_up_setting
from airflow_tony._core.client.status import Status
from airflow_tony._core.inputs.selection import needing_extra
from airflow_tony._core.job.model import ScoringJob
from airflow_tony._core.run_store.plan import Plan, Scores


def plan_output_table(job: ScoringJob, backends: Backends) -> Scores:
    with needing_extra("hive,iceberg,delta", "A table"):
        from airflow_tony._core.output_tables.partitions import plan_partition
    return plan_partition(job, backends, partial(look_up_setting, sources=backends.secret_sources))


def commit_output_table(plan: Plan, succeeded: Status, backends: Backends) -> dict[str, Any]:
    """Safe to repeat. Returns the table's name, its snapshot and the partition."""
    with needing_extra("hive,iceberg,delta", "A table"):
        from airflow_tony._core.output_tables.partitions import add_partition
    assert plan.scores and plan.scores.table and succeeded.published
    table = plan.scores.table
    backends, secret = backends.for_plan(plan), partial(look_up_setting, sources=backends.secret_sources)
    folder, count = backends.file_systems.locate(succeeded.published), int(succeeded.metrics["parts"] or 0)
    return {
        "table": table.name,
        "snapshot": add_partition(plan.scores, folder, count, backends, secret),
        "partition": table.partition,
        "location": table.location,
        "catalog": table.catalog,
    }
