"""The pages' application, which Airflow's API server mounts."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from airflow_tony._airflow.web import compare, models, tensorboard, training
from airflow_tony._airflow.web.access import HEADERS, MAY_READ
from airflow_tony._errors import InputError, TonyError

_STATIC = Path(__file__).with_name("static")


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update({**HEADERS, "Cache-Control": "no-cache"})  # kept, but checked after an upgrade
        return response


app = FastAPI(openapi_url=None)
app.mount("/static", _Assets(directory=_STATIC))
for module in (training, tensorboard, models, compare):
    app.include_router(module.router, dependencies=MAY_READ)


@app.get("/training", dependencies=MAY_READ)
@app.get("/models", dependencies=MAY_READ)
@app.get("/compare", dependencies=MAY_READ)
def page(request: Request) -> Response:
    return FileResponse(_STATIC / f"{request.url.path.rpartition('/')[2]}.html", headers=HEADERS)


@app.exception_handler(TonyError)
@app.exception_handler(OSError)
def explain(_: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return JSONResponse({"detail": str(error)}, 409, HEADERS)
    advice = "Airflow's API server needs the same connection, Hadoop configuration and credentials as the workers."
    return JSONResponse({"detail": f"{error} {advice}"}, 502, HEADERS)
