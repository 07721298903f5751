"""A run's result in Airflow's terms: an XCom, asset events and lineage."""

from contextlib import suppress
from typing import Any

from airflow_tony._airflow.lineage import tables_read
from airflow_tony._airflow.version_compat import Asset, AssetAlias, BaseOperator
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.status import Status
from airflow_tony._core.models.records import Model
from airflow_tony._core.models.versions import verdict_of
from airflow_tony._errors import TonyError

_MOST_TASKS_IN_XCOM = 100
_EXTRAS = ["metrics", "step", "run", "output", "tables", "output_table", "is_served"]


def xcom_result(status: Status, plan: Any = None) -> dict[str, Any]:
    result = status.to_dict()
    if plan and (tables := tables_read(plan)):
        result["tables"] = tables
    peaks = dict(list(result["peaks"].items())[:_MOST_TASKS_IN_XCOM])
    return {**result, "tasks": result["tasks"][:_MOST_TASKS_IN_XCOM], "peaks": peaks}


def model_result(model: Model) -> dict[str, Any]:
    """What an asset event tells of a model that was promoted or rolled back to."""
    result = {key: getattr(model.provenance, key, None) for key in ("metrics", "step", "run")}
    return {**result, "published": model.uri, "output": None, "is_served": model.state == "served"}


def announce(operator: BaseOperator, context: Any, result: dict[str, Any], run: RunHandle | None) -> dict[str, Any]:
    """Sends a run's asset events, and returns its result. Both tell what has become of its model by now."""
    models: list[Model] = []
    with suppress(TonyError):  # the run's own verdict then stands. A sensor's user may be unable to read the models
        models = run.published_models() if run and result.get("model") else []
    as_judged = "served" if result.get("verdict") == "published" else None
    state = next((each.state for each in models if each.uri == result["model"]), None if models else as_judged)
    if state == "rolled_back":  # while the task waited for its retry
        reason = "It was published, and has been rolled back since."
        result = {**result, "verdict": state, "verdict_reason": reason, "published": None}
    # Where the best run of a sweep was repeated and did worse, it has put the next best in its place.
    served = next((each for each in models if each.state == "served"), None)
    if served and served.action and served.action.source and served.action.by == f"run {result['run']}":
        describe_outlets(operator, context, model_result(served))
    else:
        describe_outlets(operator, context, {**result, "is_served": state == "served"})
    return result


def asset_extra(result: dict[str, Any]) -> dict[str, Any]:
    uri = result["published"] or result["output"] or result["checkpoint"]
    extra = {key: result[key] for key in _EXTRAS if key in result}
    return extra | {"uri": uri, "is_backfill": verdict_of(uri.rpartition("/")[2]) == "backfill"}


def describe_outlets(operator: BaseOperator, context: Any, result: dict[str, Any]) -> None:
    if result.get("verdict") in ("refused", "held", "outranked", "rolled_back"):  # there is no new model to tell of
        operator.outlets = []
    extra = asset_extra(result)
    for outlet in operator.outlets:
        if isinstance(outlet, AssetAlias):
            context["outlet_events"][outlet].add(
                Asset(result.get("output_table", {}).get("table", extra["uri"])), extra=extra
            )
        elif isinstance(outlet, Asset):
            event = context["outlet_events"][outlet]
            event.extra = {**extra, **event.extra}
