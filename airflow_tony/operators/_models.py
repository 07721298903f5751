"""An operator for each of `tony models list`, `show`, `promote` and `rollback`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.model_tasks import actor_of, announced, failing_for_good, folder_outlets
from airflow_tony._airflow.version_compat import BaseOperator, Instance, with_outputs
from airflow_tony.hooks import TonyHook
from airflow_tony.operators._base import PathLike

if TYPE_CHECKING:
    from airflow_tony._core.models.folder import ModelFolder


class ModelOperator(BaseOperator):
    """:param folder: the `publish_to` of a job"""

    template_fields: Sequence[str] = ("folder", "tony_conn_id")
    ui_color = "#e5dbff"

    def __init__(self, *, folder: PathLike, tony_conn_id: str = TonyHook.default_conn_name, **kwargs: Any) -> None:
        super().__init__(**{"multiple_outputs": True, **kwargs})
        self.folder = folder
        self.tony_conn_id = tony_conn_id

    def execute(self, context: Any) -> Any:
        with failing_for_good():
            return self._act(open_folder(self, context), context)

    def _act(self, models: "ModelFolder", context: Any) -> Any:
        raise NotImplementedError


class TonyListModelsOperator(ModelOperator):
    """Returns the latest `limit` models of a folder, as `tony models list --json` prints them."""

    template_fields: Sequence[str] = ("limit", *ModelOperator.template_fields)

    def __init__(self, *, limit: int | str = 100, **kwargs: Any) -> None:
        super().__init__(**{"multiple_outputs": False, **kwargs})
        self.limit = limit

    def _act(self, models: "ModelFolder", context: Any) -> Any:
        return [each.to_dict() for each in models.list()[: int(self.limit)]]


class TonyShowModelOperator(ModelOperator):
    """Returns a model with its provenance, as `tony models show --json` prints it. By default the served one."""

    template_fields: Sequence[str] = ("model", *ModelOperator.template_fields)

    def __init__(self, *, model: str | int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model = model

    def _act(self, models: "ModelFolder", context: Any) -> Any:
        return with_outputs(self, context, models.show(self.model).to_dict())


class ChangingOperator(ModelOperator):
    """:param reason: why. It is recorded with the task, and the user who triggered the DAG run
    :param if_serving: fail, and change nothing, unless this version is the one being served
    """

    template_fields: Sequence[str] = ("reason", "if_serving", *ModelOperator.template_fields)

    def __init__(self, *, folder: PathLike, reason: str, if_serving: str | int | None = None, **kwargs: Any) -> None:
        super().__init__(folder=folder, **{**folder_outlets(folder), **kwargs})
        self.reason = reason
        self.if_serving = if_serving

    def _details(self, context: Any, target: object) -> dict[str, Any]:
        from airflow_tony._airflow.identity import digest, request_of

        request = f"{digest(*Instance.of(context['ti']), str(target))}/{digest(request_of(context))}"
        return {"by": actor_of(context), "reason": self.reason, "if_serving": self.if_serving, "request": request}


class TonyPromoteOperator(ChangingOperator):
    """Serves a model that was held, refused or rolled back, unless the served one has a later data date."""

    template_fields: Sequence[str] = ("model", *ChangingOperator.template_fields)

    def __init__(self, *, model: str | int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model = model

    def _act(self, models: "ModelFolder", context: Any) -> Any:
        return announced(self, context, models.promote(str(self.model), **self._details(context, self.model)))


class TonyRollbackOperator(ChangingOperator):
    """Serves the model before the served one, or the one named in `to`. A retry or a Clear goes no further."""

    template_fields: Sequence[str] = ("to", *ChangingOperator.template_fields)

    def __init__(self, *, to: str | int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.to = to

    def _act(self, models: "ModelFolder", context: Any) -> Any:
        to = None if self.to in ("", "None") else self.to  # a param that was left empty
        details, served = self._details(context, to), models.show()
        earlier = (served.action and served.action.request) or ""
        if earlier.partition("/")[0] == details["request"].partition("/")[0]:  # the task was cleared
            return announced(self, context, served)
        return announced(self, context, models.rollback(to, **details))


def open_folder(operator: Any, context: Any) -> "ModelFolder":
    """A relative path is taken from the DAG's folder, as `publish_to` is."""
    from airflow_tony._core.job.model import absolute_path

    folder = absolute_path(str(operator.folder), Path(context["dag"].fileloc).parent)
    return TonyHook(operator.tony_conn_id).get_conn().models(folder)
