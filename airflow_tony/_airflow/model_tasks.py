"""What the operators on a folder of versions share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.version_compat import AirflowFailException, Asset, BaseOperator, with_outputs
from airflow_tony._errors import InputError

if TYPE_CHECKING:
    from airflow_tony._core.models.records import Model

# What can name an Asset, which Airflow must know before any template is rendered.
_PLAIN_URI = re.compile(r"([a-z][a-z0-9+.-]*:)?/[\w/:.=+-]+", re.ASCII)


def folder_outlets(folder: object) -> dict[str, Any]:
    """Default arguments for a task that may add a version to the folder."""
    return {"outlets": [Asset(str(folder))]} if _PLAIN_URI.fullmatch(str(folder)) else {}


@contextmanager
def failing_for_good() -> Iterator[None]:
    """A retry would be refused in the same way."""
    from airflow_tony._airflow.task_log import escape_groups

    try:
        yield
    except InputError as error:
        raise AirflowFailException(escape_groups(str(error))) from None


def actor_of(context: Any) -> str:
    ti, user = context["ti"], getattr(context["dag_run"], "triggering_user_name", None)
    return f"task {ti.dag_id}.{ti.task_id} of {ti.run_id}" + (f", triggered by {user}" if user else "")


def announced(operator: BaseOperator, context: Any, model: "Model") -> Any:
    """The task's result, and its asset event, which is like that of a training."""
    from airflow_tony._airflow.results import describe_outlets, model_result

    describe_outlets(operator, context, model_result(model))
    operator.log.info("%s is %s", model.uri, "being served" if model.state == "served" else model.state)
    return with_outputs(operator, context, model.to_dict())
