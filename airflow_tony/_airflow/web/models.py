"""The Models view's routes. They reach only the folders that the DAG's own tasks publish to."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.assets.manager import asset_manager
from airflow.models.asset import AssetModel, TaskOutletAssetReference
from airflow.models.dag import DagModel
from airflow.models.log import Log
from airflow.models.renderedtifields import RenderedTaskInstanceFields as Rendered
from airflow.utils.session import create_session
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, StringConstraints
from sqlalchemy import select

from airflow_tony._airflow.connection import connect
from airflow_tony._airflow.results import asset_extra, model_result
from airflow_tony._airflow.web.access import MAY_EDIT, DagId, as_json, check_may_edit
from airflow_tony._core.job.model import absolute_path
from airflow_tony._core.models.folder import ModelFolder
from airflow_tony._core.models.listing import is_same_model
from airflow_tony._core.models.records import Model
from airflow_tony._errors import TonyError

_Name = Annotated[str, Query(max_length=300)]

router = APIRouter()


class _Folder(NamedTuple):
    uri: str
    conn_id: str

    def open(self) -> ModelFolder:
        return connect(self.conn_id).models(self.uri)


class _Action(BaseModel):
    name: str
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    serving: str  # the version that the person saw as served, or "none"


def _folders(dag_id: DagId) -> list[_Folder]:
    """From the rendered arguments, which only a task writes. An XCom, or the run that it names, could be forged."""
    uri, conn_id = (Rendered.rendered_fields[name].as_string() for name in ("publish_to", "tony_conn_id"))
    query = select(uri, conn_id).where(Rendered.dag_id == dag_id, uri.is_not(None), conn_id.is_not(None)).distinct()
    with create_session(scoped=False) as session:
        found = [_Folder(*row) for row in session.execute(query) if row[0] not in ("", "null")]  # null is MySQL's
        file = session.scalar(select(DagModel.fileloc).where(DagModel.dag_id == dag_id))
    if not found:
        raise HTTPException(404, "No task of this DAG has run with a publish_to yet.")
    beside = Path(file or "/").parent
    return sorted({_Folder(absolute_path(each.uri, beside), each.conn_id) for each in found})


_Folders = Annotated[list[_Folder], Depends(_folders)]


def _folder(folders: _Folders, folder: str, conn_id: str) -> _Folder:
    if (folder, conn_id) not in folders:
        raise HTTPException(403, "This DAG does not publish to that folder.")
    return _Folder(folder, conn_id)


_RequestedFolder = Annotated[_Folder, Depends(_folder)]


@router.get("/versions")
def versions(request: Request, user: GetUserDep, folders: _Folders, folder: str = "", conn_id: str = "") -> Response:
    chosen = _folder(folders, folder, conn_id) if folder else folders[0]
    try:
        check_may_edit(request, user)
        may_edit = True
    except HTTPException:
        may_edit = False
    shown = {"folders": folders, "folder": chosen, "may_edit": may_edit}
    try:
        listed, target, history = chosen.open().overview()
    except TonyError as error:  # the DAG's other folders can still be chosen
        return as_json({**shown, "models": [], "history": [], "notice": str(error)})
    served = next((each for each in listed if each.state == "served"), None)
    state = {"rollback_target": target and target.name, "served_for": served and served.served_for}
    return as_json({**shown, **state, "models": [_summary(each, served) for each in listed], "history": history})


@router.get("/version")
def version(folder: _RequestedFolder, name: _Name) -> Response:
    return as_json(folder.open().show(name))


@router.post("/versions/{kind}", dependencies=MAY_EDIT)
def act(
    kind: Literal["promote", "rollback"], action: _Action, dag_id: DagId, folder: _RequestedFolder, user: GetUserDep
) -> Response:
    models, by = folder.open(), user.get_name()
    change = models.promote if kind == "promote" else models.rollback
    served = change(action.name, by=by, reason=action.reason, if_serving=action.serving)
    extra = {"folder": folder.uri, "model": action.name, "version": served.name, "reason": action.reason}
    with create_session(scoped=False) as session:
        session.add(Log(event=f"tony_{kind}", owner=by, dag_id=dag_id, extra=json.dumps(extra)))
        is_outlet = (TaskOutletAssetReference.dag_id == dag_id, TaskOutletAssetReference.asset_id == AssetModel.id)
        if asset := session.scalar(select(AssetModel).where(AssetModel.name == folder.uri, *is_outlet).limit(1)):
            # As the operators do, so that a DAG that deploys each new version deploys this one too.
            asset_manager.register_asset_change(asset=asset, extra=asset_extra(model_result(served)), session=session)
    return as_json({"name": served.name, "state": served.state})


def _summary(model: Model, served: Model | None) -> dict[str, Any]:
    return {
        **{name: getattr(model, name) for name in ("name", "state", "data_date")},
        "metrics": model.provenance.metrics if model.provenance else {},
        "source": model.action and model.action.source,
        "is_served_again": served is not None and is_same_model(model, served),
    }
