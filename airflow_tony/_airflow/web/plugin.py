"""Every Airflow process loads this, so it imports the rest only when a request comes."""

from typing import Any
from urllib.parse import urlsplit

from airflow.plugins_manager import AirflowPlugin

from airflow_tony._airflow.version_compat import HAS_TAB, ROUTES, VERSION, base_url
from airflow_tony._airflow.web import listener
from airflow_tony._airflow.web.connection_test import UnsetPortMiddleware
from airflow_tony._airflow.web.unreadable_variables import UnreadableVariableMiddleware

_OF_A_DAG = "dag_id={DAG_ID}"
_OF_A_TASK = _OF_A_DAG + "&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}"
_MIDDLEWARE = UnreadableVariableMiddleware if VERSION < (3, 3) else UnsetPortMiddleware


async def _app(scope: Any, receive: Any, send: Any) -> None:
    from airflow_tony._airflow.web.app import app

    await app(scope, receive, send)


def _tab(name: str, destination: str, url_route: str) -> dict[str, str]:
    href = f"{urlsplit(base_url()).path}{ROUTES}/{name.lower()}?{_OF_A_DAG if destination == 'dag' else _OF_A_TASK}"
    return {"name": name, "href": href, "destination": destination, "url_route": url_route}


_TABS = [
    _tab("Training", "task_instance", "training"),
    _tab("Compare", "task_instance", "compare"),
    _tab("Models", "dag", "models"),
    _tab("Compare", "dag", "compare-runs"),
]


class TonyPlugin(AirflowPlugin):
    name = "tony"
    fastapi_apps = [{"name": "Training", "app": _app, "url_prefix": ROUTES}] if HAS_TAB else []
    external_views = _TABS if HAS_TAB else []
    fastapi_root_middlewares = [{"name": "tony", "middleware": _MIDDLEWARE}] if VERSION < (3, 4) else []
    listeners = [listener] if HAS_TAB else []
