"""Who may see the pages, and who may act through them."""

from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, HTTPException, Request, Response

from airflow_tony._airflow.version_compat import Instance, base_url

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _dag_id(request: Request) -> str:
    dag_id: str = request.path_params.get("dag_id") or request.query_params.get("dag_id", "")  # as Airflow's check does
    if dag_id in ("", "~"):  # to that check, these mean any DAG
        raise HTTPException(422, "dag_id must name a DAG.")
    return dag_id


DagId = Annotated[str, Depends(_dag_id)]


def _instance(dag_id: DagId, run_id: str, task_id: str, map_index: str = "-1") -> Instance:
    is_mapped = map_index.isascii() and map_index.isdigit() and len(map_index) < 10  # else Airflow's placeholder
    return Instance(dag_id, run_id, task_id, int(map_index) if is_mapped else -1)


def _refuse_other_sites(request: Request) -> None:
    """A browser may send Airflow's cookie with another site's request, but it also says where that came from."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")  # the second only over HTTPS
    own_hosts = filter(None, [request.headers.get("Host"), urlsplit(base_url()).netloc])
    is_own = site == "same-origin" if site else origin is None or origin.partition("://")[2] in own_hosts
    if not is_own or request.headers.get("Content-Type", "").partition(";")[0] != "application/json":
        raise HTTPException(403, "This request must come from Airflow's own page, as JSON.")


RequestedInstance = Annotated[Instance, Depends(_instance)]
check_may_edit = requires_access_dag("PUT")
# The pages show what the tasks' logs would.
MAY_READ = [
    Depends(requires_access_dag("GET", entity)) for entity in (DagAccessEntity.TASK_INSTANCE, DagAccessEntity.TASK_LOGS)
]
MAY_EDIT = [Depends(check_may_edit), Depends(_refuse_other_sites)]


def as_json(content: Any) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json", headers=HEADERS)
