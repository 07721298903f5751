"""Imported only when a DAG asks for it, since Airflow has human-in-the-loop operators from 3.1 on."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator
from airflow.sdk import Param

from airflow_tony._airflow.model_tasks import announced, failing_for_good, folder_outlets
from airflow_tony._airflow.version_compat import AirflowSkipException, Instance
from airflow_tony.hooks import TonyHook
from airflow_tony.operators._base import PathLike
from airflow_tony.operators._models import open_folder

if TYPE_CHECKING:
    from airflow_tony._core.models.records import Model

_ASKED_ABOUT = "tony_held_model"
_MOST_ROWS = 50


class TonyApprovalOperator(ApprovalOperator):
    """Asks a person about a held model, and promotes or rejects it in that person's name.

    A model that is published already passes without a question, and one that cannot be served skips the task. It also
    takes the arguments of Airflow's ApprovalOperator, such as `assigned_users`, `notifiers` and `response_timeout`.

    :param folder: the `publish_to` of the job
    :param model: the `model` of its result
    """

    template_fields: Sequence[str] = ("folder", "model", "tony_conn_id", *ApprovalOperator.template_fields)
    ui_color = "#e5dbff"

    def __init__(
        self, *, folder: PathLike, model: str, tony_conn_id: str = TonyHook.default_conn_name, **kwargs: Any
    ) -> None:
        reason = Param("", type=["string", "null"], maxLength=2000, title="Reason", description="It is recorded.")
        defaults = {"subject": "Serve this model?", "multiple_outputs": True, **folder_outlets(folder)}
        params = kwargs.pop("params", None) or {}  # kept as it is, since it knows the DAG's own, which the form omits
        params["reason"] = reason
        super().__init__(params=params, **{**defaults, **kwargs})
        self.folder = folder
        self.model = model
        self.tony_conn_id = tony_conn_id

    def execute(self, context: Any) -> Any:
        with failing_for_good():
            model = open_folder(self, context).show(str(self.model))
        if model.state in ("refused", "outranked", "rolled_back"):
            raise AirflowSkipException(f"{model.uri} is {model.state.replace('_', ' ')}, so nobody is asked about it.")
        if model.state not in ("held", "rejected"):
            self.outlets = []
            return announced(self, context, model)
        Instance.of(context["ti"]).set_xcom(_ASKED_ABOUT, model.name)  # `model` may name another by the answer
        self.body = "\n\n".join(filter(None, [self.body, _description(model)]))
        return super().execute(context)

    def execute_complete(self, context: Any, event: dict[str, Any]) -> Any:
        HITLOperator.execute_complete(self, context, event)  # which raises unless there is a valid answer
        user, name = event.get("responded_by_user"), Instance.of(context["ti"]).get_xcom(_ASKED_ABOUT)
        is_approved = event["chosen_options"] == [self.APPROVE]
        reason = str((event["params_input"] or {}).get("reason") or "").strip()
        details = {
            "by": user["name"] if user else "the task's default, after its response_timeout",
            "reason": reason or f"It was {'approved' if is_approved else 'rejected'} in DAG run {context['run_id']}.",
        }
        with failing_for_good():
            models = open_folder(self, context)
            model = models.promote(name, **details) if is_approved else models.reject(name, **details)
        if not is_approved:
            self.outlets = []
        result = announced(self, context, model)
        super().execute_complete(context, event)  # after a rejection, it skips the tasks that follow
        return result


def _description(model: "Model") -> str:
    """In Markdown."""
    record, action = model.provenance, model.action
    lines = [
        f"{_plain(model.uri)} has data of {model.data_date:%Y-%m-%d %H:%M} UTC. {_plain(action and action.reason)}"
    ]
    if record and (comparison := record.comparison):
        rows = [
            (f"{each.column} = {each.value}" if each.column else "all rows", name, value, each.served.get(name, ""))
            for each in (comparison.overall, *comparison.slices)
            for name, value in each.new.items()
        ]
        header: tuple[str, ...] = ("Slice", "Metric", "This model", f"Model {comparison.baseline or '(none)'}")
        lines += _table(header, rows)
    elif record:
        lines += _table(("Metric", "Value"), list(record.metrics.items()))
    return "\n".join(lines)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    head, *body = ("| " + " | ".join(map(_plain, row)) + " |" for row in (header, *rows[:_MOST_ROWS]))
    more = ["", f"`tony models show` has the other {len(rows) - _MOST_ROWS:,} rows."] * (len(rows) > _MOST_ROWS)
    return ["", head, "|" + "---|" * len(header), *body, *more]


def _plain(value: object) -> str:
    if value is None or isinstance(value, float):
        return "NaN" if value is None else f"{value:.4g}"
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(value).split()))
