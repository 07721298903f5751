"""A table's rows reach the training as the files that Flink's FileSink commits."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pyflink.common import JobStatus
from pyflink.table import Schema, Table, TableDescriptor, TableResult

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.client import Client
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.status import Status
from airflow_tony._core.client.status_text import require_success
from airflow_tony._core.drivers.models import PathLike
from airflow_tony._core.job.model import Job, with_absolute_paths
from airflow_tony._errors import InputError, TonyError

_CHECKPOINT_INTERVAL = "execution.checkpointing.interval"


def write(
    table: Table, path: PathLike, *, options: Mapping[str, str] | None = None, client: Client | None = None
) -> TableResult:
    """Start a Flink job that commits the table's rows to a folder as Parquet, at each of its checkpoints.

    `options` are further ones of Flink's filesystem connector.
    """
    file_systems = (client or Client()).file_systems
    location = file_systems.locate(os.fspath(path))
    schema, columns = Schema.new_builder(), table.get_schema()
    for name, type_ in zip(columns.get_field_names(), columns.get_field_data_types(), strict=True):
        schema.column(name, type_)
    sink = TableDescriptor.for_connector("filesystem").schema(schema.build()).format("parquet")
    uri = f"file://{location.path}" if location.is_local else file_systems.in_full(str(location))
    for key, value in {"path": uri, **(options or {})}.items():
        sink.option(key, value)
    return table.execute_insert(sink.build())


def train(
    table: Table, job: Job, run: str | None = None, *, input: str = "train", client: Client | None = None
) -> Status:
    """Write the table to the folder of the job's `input`, and train on it. Returns at the run's success.

    With `mode: follow` the two go on together, until the table ends or the run is asked to finish. With any other, the
    table must be bounded, and is written first. When either side fails, the other is stopped, and the cause is raised.
    """
    client, job = client or Client(), with_absolute_paths(job, Path.cwd())
    if input not in job.inputs or job.inputs[input].mode == "feed":
        raise InputError(f"input: the job needs an input named {input}, whose path is a folder for Flink to write.")
    path = str(job.inputs[input].path)
    if job.inputs[input].mode != "follow":
        _write_once(table, client.file_systems.locate(path), client)
        return client.submit(job, run).result()
    if not table._t_env.get_config().get(_CHECKPOINT_INTERVAL, ""):
        raise InputError(f"Flink commits a stream's files only at its checkpoints. Set {_CHECKPOINT_INTERVAL}.")
    return require_success(_stream(table, path, client, client.submit(job, run)))


def _write_once(table: Table, target: Location, client: Client) -> None:
    """The folder appears whole. One that is there is kept, so that a retry resumes on the same rows."""
    if target.stat():
        client.say(f"{target} already exists, and is used as it is. For other rows, delete it or name another folder.")
        return
    staging = target.parent.unfinished()
    try:
        write(table, str(staging), client=client).wait()
        staging.place_at(target)
    finally:
        with suppress(TonyError):
            staging.delete()


def _stream(table: Table, path: str, client: Client, run: RunHandle) -> Status:
    flink_job = None
    try:
        if (status := run.status()).has_ended:
            return status
        flink_job = write(table, path, client=client).get_job_client()
        result = flink_job.get_job_execution_result()
        for _ in run.watch(outage_seconds=None):
            if result.done():
                result.result()
                return run.finish()
        return run.wait()
    except BaseException as error:
        run.fail_feed(f"Its Flink job failed: {_root_cause(error)}")
        raise
    finally:
        with suppress(Exception):  # a cluster within this process is gone with its job
            if flink_job and flink_job.get_job_status().result() not in (JobStatus.FINISHED, JobStatus.FAILED):
                flink_job.cancel().result()


def _root_cause(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if not line.lstrip().startswith(("at ", "..."))]
    return "\n".join(lines)[-1500:].strip() or type(error).__name__
