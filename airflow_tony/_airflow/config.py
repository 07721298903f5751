"""The `[tony]` section of Airflow's configuration."""

from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from airflow_tony._airflow.provider import JOB_DEFAULTS
from airflow_tony._airflow.version_compat import conf
from airflow_tony._core.job.units import parse_duration
from airflow_tony._errors import InputError


def option(name: str) -> str | None:
    return (conf.get("tony", name, fallback=None) or "").strip() or None


def with_job_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """A job's fields over those of `[tony]`. `environment` and `python` are taken together from one of the two."""
    own = ("environment", "python") if given.keys() & {"environment", "python"} else ()
    return {**{name: value for name in JOB_DEFAULTS if name not in own and (value := option(name))}, **given}


def duration(name: str, default: str) -> timedelta:
    try:
        return parse_duration(option(name) or default)
    except ValueError as error:
        raise InputError(f"[tony] {name}: {error}.") from None


def lease_of(operator: Any) -> timedelta:
    """Long enough for a restart of Airflow, and for the wait before the task's next try."""
    pause = operator.retry_delay if operator.retries else timedelta()
    if pause and operator.retry_exponential_backoff:
        most = timedelta(seconds=conf.getint("core", "max_task_retry_delay", fallback=24 * 3600))
        pause = max(pause, operator.max_retry_delay or most)
    return duration("lease", "1h") + pause


def time_left(operator: Any, context: Any) -> timedelta | None:
    """Of `execution_timeout`, in which Airflow itself does not count the time that a task is deferred."""
    if not ((limit := operator.execution_timeout) and (began := context["ti"].start_date)):
        return None
    left: timedelta = began + limit - datetime.now(timezone.utc)
    return max(left, timedelta(microseconds=1))
