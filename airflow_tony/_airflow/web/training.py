"""The Training tab's routes."""

from typing import Annotated, Any

from airflow.models.taskinstance import TaskInstance
from airflow.models.taskinstancehistory import TaskInstanceHistory
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from airflow_tony._airflow.identity import reader_of
from airflow_tony._airflow.run_reference import PROBLEM_XCOM_KEY, no_access_text
from airflow_tony._airflow.version_compat import Instance, base_url
from airflow_tony._airflow.web.access import HEADERS, RequestedInstance, as_json
from airflow_tony._airflow.web.lookup import RunFinder
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.status import UnknownRunError
from airflow_tony._errors import TonyError

_Name = Annotated[str, Query(max_length=300)]

router = APIRouter()


@router.get("/run")
def run(instance: RequestedInstance) -> Response:
    """Without a run, or without access to it, there are still the tries and the cause of a failed submit."""
    try:
        report = open_run(instance).details.report()
    except HTTPException as error:
        report = {"notice": error.detail}
    except UnknownRunError:
        report = {"notice": "The task's job has not been submitted, or `tony clean` has removed its run."}
    except (TonyError, OSError) as error:
        report = {"notice": no_access_text("API server", f"of {instance.task_id}", error)}
    return as_json({**report, "airflow_tries": _tries(instance, report.pop("try_records", []))})


@router.get("/logs")
def logs(instance: RequestedInstance, source: _Name, start: _Name = "") -> Response:
    return as_json(open_run(instance).details.log_of_start(source, start))


@router.get("/open/application")
def open_application(instance: RequestedInstance) -> Response:
    try:
        handle = open_run(instance)
        url = handle.details.application_page(handle.observe())
    except (HTTPException, TonyError, OSError):
        url = None
    return redirect(url) if url else redirect_to_tab(instance)


def open_run(instance: Instance) -> RunHandle:
    finder = RunFinder(instance.dag_id, [instance.run_id])
    if not (reference := finder.shown(instance)):
        raise HTTPException(404, "This task has submitted no training job.")
    return finder.open(reference)


def redirect(url: str) -> Response:
    return RedirectResponse(url, headers=HEADERS)


def redirect_to_tab(instance: Instance, anchor: str = "") -> Response:
    """From a route in `open`. The tab says why there was nothing to open."""
    return redirect(f"{'' if base_url() else '../../'}{instance.page()}/plugin/training{anchor}")


def _tries(instance: Instance, records: list[Any]) -> list[dict[str, Any]]:
    """Every try of the task instance, as Airflow knows them, with what each did to the run."""
    tries: dict[int, dict[str, Any]] = {}
    with create_session(scoped=False) as session:
        for table in (TaskInstance, TaskInstanceHistory):  # a cleared task keeps its try's number until the next begins
            query = select(table.try_number, table.state, table.start_date, table.end_date)
            for number, state, start, end in session.execute(query.filter_by(**instance._asdict())):
                times = {"start_ms": start and start.timestamp() * 1000, "end_ms": end and end.timestamp() * 1000}
                tries |= {number: {"number": number, "state": state, **times}} if number else {}
        problem = session.scalar(select(XComModel.value).filter_by(key=PROBLEM_XCOM_KEY, **instance._asdict()))
    claims: set[int] = set()
    for record in records:
        if record.reader == reader_of(instance) and record.number in tries:
            did = {"claim": record.claim, "has_attached": record.claim in claims, "problem": record.problem}
            tries[record.number] |= did
        claims.add(record.claim)
    if problem and (begun := [each for each in tries.values() if each["start_ms"] and not each.get("claim")]):
        latest = max(begun, key=lambda each: (each["start_ms"], -each["number"]))
        latest["problem"] = latest.get("problem") or str(problem)
    return [tries[number] for number in sorted(tries)]
