"""What the input sensor and its trigger ask."""

from collections.abc import Mapping
from typing import Any

from airflow_tony._airflow.task_log import escape_groups
from airflow_tony._core.client.client import Client
from airflow_tony._core.job.model import Job
from airflow_tony._errors import NotYetError, UnavailableError


def job_with(inputs: Mapping[str, Any]) -> Job:
    return Job(command="true", inputs=dict(inputs))


def what_is_missing(client: Client, inputs: Mapping[str, Any]) -> str | None:
    """Raises InputError if waiting cannot help."""
    try:
        client.check_inputs(job_with(inputs))
    except (NotYetError, UnavailableError) as error:
        return escape_groups(f"Still waiting. {error}")
    return None
