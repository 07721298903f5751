"""The Compare view's route: the trials of a study, or the runs of a task."""

import shlex
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from datetime import datetime
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
from airflow.models.dagrun import DagRun
from airflow.models.renderedtifields import RenderedTaskInstanceFields as Rendered
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import select

from airflow_tony._airflow.version_compat import Instance
from airflow_tony._airflow.web.access import DagId, as_json
from airflow_tony._airflow.web.lookup import RunFinder
from airflow_tony._core.client.status import UnknownRunError
from airflow_tony._errors import TonyError

_MOST_RUNS = 500
_MOST_DAG_RUNS = 100
_MOST_KEPT = 2 * _MOST_RUNS
_WAIT_SECONDS = 0.3  # the page asks again for the runs that have not been read by then
_ENDED = ("success", "failed", "skipped", "upstream_failed")
_NO_PARAMETERS = ("name", "run_name", "tony_conn_id", "data_date")

router = APIRouter()
_readers = ThreadPoolExecutor(8, "tony-compare")
_results: dict["_Run", "Future[dict[str, Any]]"] = {}
_lock = threading.Lock()


class _Run(NamedTuple):
    """With enough of its task instance to tell when it has to be read again."""

    instance: Instance
    state: str | None
    seconds: float | None
    start: datetime | None
    date: datetime
    label: str | None  # from map_index_template


@router.get("/compared")
def compared(
    dag_id: DagId, task_id: str = "", run_id: str = "", map_index: str = "", scope: str = "", metric: str = ""
) -> Response:
    """`scope` is `dag_run` or `all`. By default it is the DAG run, if that has trials or mapped tasks to compare."""
    if not (tasks := _training_tasks(dag_id)):
        raise HTTPException(404, "No task of this DAG has run a training job yet.")
    task_id = task_id if task_id in tasks else tasks[0]
    dag_runs = _dag_runs(dag_id, task_id)
    run_id = run_id or next(iter(dag_runs), "")
    runs = _runs(dag_id, task_id, run_id) if scope != "all" else []
    own = [each for each in runs if len(runs) == 1 or str(each.instance.map_index) == map_index]
    if not (shown := own and _trials(own[0].instance)):
        if len(runs) < 2 and scope != "dag_run":
            runs, run_id = _runs(dag_id, task_id, None), ""
        shown = _with_results(dag_id, task_id, runs)
    metrics = list(dict.fromkeys(name for row in shown["rows"] for name in (*row["curves"], *row["metrics"])))
    wishes: tuple[str, ...] = (metric, shown.get("objective", ""), "val_loss", "loss", *metrics)
    metric = next((name for name in wishes if name in metrics), "")
    rows = [{**row, "curves": None, "curve": row["curves"].get(metric, [])} for row in shown["rows"]]
    choices = {"tasks": tasks, "task_id": task_id, "dag_runs": dag_runs, "run_id": run_id}
    return as_json({**shown, **choices, "rows": rows, "metrics": metrics, "metric": metric})


def _training_tasks(dag_id: str) -> list[str]:
    has_connection = Rendered.rendered_fields["tony_conn_id"].as_string().is_not(None)
    with create_session(scoped=False) as session:
        tasks = session.scalars(select(Rendered.task_id).where(Rendered.dag_id == dag_id, has_connection).distinct())
        fields = select(Rendered.rendered_fields).filter_by(dag_id=dag_id).limit(1)
        return [
            task for task in sorted(tasks) if "publish_to" in (session.scalar(fields.filter_by(task_id=task)) or ())
        ]


def _begun(query: Any, dag_id: str, task_id: str) -> Any:
    own = (TaskInstance.dag_id == dag_id, TaskInstance.task_id == task_id, TaskInstance.try_number > 0)
    return query.select_from(TaskInstance).join(TaskInstance.dag_run).where(*own).order_by(DagRun.run_after.desc())


def _dag_runs(dag_id: str, task_id: str) -> list[str]:
    query = _begun(select(DagRun.run_id, DagRun.run_after).distinct(), dag_id, task_id)
    with create_session(scoped=False) as session:
        return list(session.scalars(query.limit(_MOST_DAG_RUNS)))


def _runs(dag_id: str, task_id: str, run_id: str | None) -> list[_Run]:
    task = TaskInstance
    columns = (
        task.run_id,
        task.map_index,
        task.state,
        task.duration,
        task.start_date,
        task.__table__.c.rendered_map_index,
    )
    query = _begun(select(*columns, DagRun.logical_date, DagRun.run_after), dag_id, task_id).order_by(task.map_index)
    with create_session(scoped=False) as session:
        found = session.execute((query.where(task.run_id == run_id) if run_id else query).limit(_MOST_RUNS)).all()
    return [
        _Run(Instance(dag_id, dag_run, task_id, index), state, seconds, start, logical_date or run_after, label)
        for dag_run, index, state, seconds, start, label, logical_date, run_after in found
    ]


def _trials(instance: Instance) -> dict[str, Any] | None:
    finder = RunFinder(instance.dag_id, [instance.run_id], instance.task_id)
    if not (reference := finder.shown(instance)):
        return None
    try:
        seen = (run := finder.open(reference)).observe()
    except UnknownRunError:
        return None
    study, summary = run.details.plan(seen).study, seen.status.study
    if not study:
        return None
    rows = [
        {
            **{name: getattr(trial, name) for name in ("state", "parameters", "step", "seconds", "curves")},
            "label": f"Trial {trial.number}",
            "metrics": trial.metrics | ({} if trial.value is None else {study.metric: trial.value}),
            "problem": trial.failure and trial.failure.message.partition("\n")[0],
            "is_best": summary is not None and trial.number == summary.best,
        }
        for trial in run.trials()
    ]
    is_live = not seen.status.has_ended
    return {"kind": "trials", "rows": rows, "objective": study.metric, "maximizes": study.maximizes, "is_live": is_live}


def _with_results(dag_id: str, task_id: str, runs: list[_Run]) -> dict[str, Any]:
    """The parameters are the rendered arguments that differ. Unlike the run's own plan, those have secrets masked."""
    run_ids = {each.instance.run_id for each in runs}
    finder = RunFinder(dag_id, run_ids, task_id)
    with _lock:
        for run in runs:
            kept = _results.pop(run, None)  # and put last, as the latest used
            _results[run] = kept or _readers.submit(copy_context().run, _read, finder, run.instance)
        futures = [_results[run] for run in runs]
        for stale in list(_results)[:-_MOST_KEPT]:
            del _results[stale]
    wait(futures, _WAIT_SECONDS)
    given = [dict(_parameters(finder.arguments.get(run.instance, {}))) for run in runs]
    known = list(filter(None, given))
    names = dict.fromkeys(name for each in known for name in each)
    differing = [name for name in names if any(each.get(name) != known[0].get(name) for each in known)]
    is_read = [future.done() for future in futures]
    rows = []
    for run, future, is_done, parameters in zip(runs, futures, is_read, given, strict=True):
        index, result = run.instance.map_index, future.result() if is_done else {"is_unread": True}
        day = f"{run.date:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        label = " ".join([day] * (len(run_ids) > 1 or index < 0) + [run.label or f"#{index}"] * (index >= 0))
        row = {"label": label, "ids": run.instance[1:], "state": run.state, "seconds": run.seconds}
        own = {name: parameters[name] for name in differing if name in parameters}
        rows.append({**row, "parameters": own, "metrics": {}, "curves": {}, **result})
        if all(is_read) and (run.state not in _ENDED or not result.get("is_final")):
            with _lock:
                _results.pop(run, None)
    is_live = any(run.state not in _ENDED for run in runs)
    return {"kind": "runs", "rows": rows, "is_cut": len(runs) == _MOST_RUNS, "is_live": is_live}


def _read(finder: RunFinder, instance: Instance) -> dict[str, Any]:
    try:
        results = finder.open(reference).details.results() if (reference := finder.shown(instance)) else {}
    except Exception as error:  # one run's damage, or an outage, leaves the others to be shown
        return {"problem": str(error) if isinstance(error, TonyError) else repr(error)}
    curves = {name: msgspec.Raw(msgspec.json.encode(points)) for name, points in results.get("curves", {}).items()}
    return {"is_final": True, **results, "curves": curves}


def _parameters(arguments: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if value is None or (not prefix and name in _NO_PARAMETERS):
            continue
        if isinstance(value, dict):
            yield from _parameters(value, " " if name in ("env", "op_kwargs") else f"{prefix}{name}.")
        elif name == "command":
            yield from _options(value)
        else:
            yield f"{prefix}{name}".strip(), str(value) if isinstance(value, list) else value


def _options(command: Any) -> Iterator[tuple[str, Any]]:
    """Each `--name value` by itself, and the other words together."""
    try:
        words = [str(word) for word in (command if isinstance(command, list) else shlex.split(str(command)))]
    except ValueError:
        words = [str(command)]
    rest, is_value = [], False
    for word, following in zip_longest(words, words[1:], fillvalue="--"):
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            is_value = not has_value and not following.startswith("--")
            yield name, value if has_value else following if is_value else True
        elif is_value:
            is_value = False
        else:
            rest.append(word)
    yield "command", " ".join(rest)
