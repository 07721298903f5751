"""`tony models list`, `show`, `history`, `promote`, `reject` and `rollback`."""

import getpass
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
import typer

from airflow_tony._core.client.client import Client
from airflow_tony._core.models.records import Comparison, Model
from airflow_tony._core.models.verdicts import NOT_SERVED
from airflow_tony.cli.display import show, show_table
from airflow_tony.cli.options import AsJson

app = typer.Typer(no_args_is_help=True, help="List, promote and roll back the models in a job's publish_to.")

Folder = Annotated[str, typer.Argument(help="The job's publish_to.")]
ModelName = Annotated[str, typer.Argument(help="A name from `tony models list`.")]
Reason = Annotated[str, typer.Option(help="Why. It is recorded with your user name.")]
IfServing = Annotated[str | None, typer.Option(help="Do nothing unless this version is the one being served.")]


@app.command("list")
def list_models(folder: Folder, as_json: AsJson = False) -> None:
    """List the models, the latest first."""
    found = Client().models(folder).list()
    if as_json:
        _show_json(found)
        return
    rows = [
        (each.name, each.state, _time(each.data_date), each.action and each.action.source, _metrics(each))
        for each in found
    ]
    show_table(("MODEL", "STATE", "DATA DATE", "COPY OF", "METRICS"), rows)


@app.command("show")
def show_model(
    folder: Folder,
    model: Annotated[str | None, typer.Argument(help="Default: the served version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show where a model came from, and how it compared with the served one."""
    found = Client().models(folder).show(model)
    if as_json:
        _show_json(found)
        return
    show("\n".join(f"{name + ':':<13} {value}" for name, value in _facts(found).items() if value is not None))
    if found.provenance and found.provenance.comparison:
        _show_comparison(found.provenance.comparison)


@app.command()
def history(folder: Folder, as_json: AsJson = False) -> None:
    """Show who published, promoted, rolled back, rejected and removed what, and why."""
    events = Client().models(folder).history()
    if as_json:
        _show_json(events)
        return
    rows = [(_time(each.time), each.kind, each.model, each.source, each.by, each.reason) for each in events]
    show_table(("TIME", "ACTION", "MODEL", "COPY OF", "BY", "REASON"), rows)


@app.command()
def promote(folder: Folder, model: ModelName, reason: Reason, if_serving: IfServing = None) -> None:
    """Serve a model that was held, refused or rolled back."""
    _show_result(Client().models(folder).promote(model, by=getpass.getuser(), reason=reason, if_serving=if_serving))


@app.command()
def reject(folder: Folder, model: ModelName, reason: Reason) -> None:
    """Record that a held model is not to be served."""
    show(f"Rejected {Client().models(folder).reject(model, by=getpass.getuser(), reason=reason).uri}")


@app.command()
def rollback(
    folder: Folder,
    reason: Reason,
    to: Annotated[str | None, typer.Option(help="A version or a backfill. Default: the one served before.")] = None,
    if_serving: IfServing = None,
) -> None:
    """Serve an earlier model again, as a new version."""
    _show_result(Client().models(folder).rollback(to, by=getpass.getuser(), reason=reason, if_serving=if_serving))


def _show_result(model: Model) -> None:
    source = f", a copy of {model.action.source}" if model.action and model.action.source else ""
    show(f"Serving {model.uri}{source}." if model.is_version else f"Published {model.uri}{source}. {NOT_SERVED}")


def _facts(model: Model) -> dict[str, object]:
    facts: dict[str, object] = {"model": model.uri, "state": model.state, "data date": _time(model.data_date)}
    if action := model.action:
        facts |= {action.kind: f"{_time(action.time)}, by {action.by}", "reason": action.reason}
        facts |= {"copy of": action.source, "replaced": action.replaced}
    if not (record := model.provenance):
        return facts
    return facts | {
        "run": record.run or None,
        "airflow": record.airflow and _pairs(msgspec.structs.asdict(record.airflow)),
        "step": record.step,
        "metrics": _pairs(record.metrics),
        "parameters": _pairs(record.parameters),
        "started from": record.started_from,
        **{f"input {name}": _pairs(each) for name, each in record.inputs.items()},
        "code": record.code,
        "environment": record.environment,
        "packages": record.packages,
        "vcore-hours": record.vcore_hours,
        "GPU-hours": record.gpu_hours,
    }


def _show_comparison(comparison: Comparison) -> None:
    rows = [
        (f"{each.column} = {each.value}" if each.column else "all", f"{each.rows:,}", name, *map(_number, values))
        for each in (comparison.overall, *comparison.slices)
        for name in each.new
        for values in [(each.new[name], each.served.get(name, "-"))]
    ]
    show("")
    show_table(("SLICE", "ROWS", "METRIC", "THIS MODEL", f"MODEL {comparison.baseline or '-'}"), rows)
    for text in comparison.failures:
        show(f"Missed: {text}")


def _metrics(model: Model) -> str | None:
    """The comparison's, or else those on validation data, since a row has no room for all."""
    if not (record := model.provenance):
        return None
    validated = {name: value for name, value in record.metrics.items() if name.startswith("val_")}
    return _pairs(record.comparison.overall.new if record.comparison else validated or record.metrics)


def _pairs(values: Mapping[str, Any]) -> str | None:
    return ", ".join(f"{name} {_number(value)}" for name, value in values.items()) or None


def _number(value: object) -> str:
    return "NaN" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def _show_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))
