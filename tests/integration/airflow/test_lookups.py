"""Variables and connections, through Airflow's own chain of secrets backends, of which one fails."""

import json

import pytest

from airflow_tony import InputError
from airflow_tony._errors import UnavailableError

pytestmark = pytest.mark.slow


@pytest.fixture
def failures(monkeypatch):
    """The environment's backend fails once for each item of this list."""
    from airflow.secrets.environment_variables import EnvironmentVariablesBackend

    pending = []

    def failing(read):
        def call(*args, **kwargs):
            if pending:
                raise pending.pop()
            return read(*args, **kwargs)

        return call

    for name in ("get_variable", "get_conn_value"):
        monkeypatch.setattr(EnvironmentVariablesBackend, name, failing(getattr(EnvironmentVariablesBackend, name)))
    return pending


def test_a_failed_lookup_keeps_the_installation(failures, monkeypatch):
    from airflow_tony._airflow.identity import run_name_of

    monkeypatch.setenv("AIRFLOW_VAR_TONY_INSTALLATION", "production")
    instance = ("dag", "manual", "train", -1)
    name = run_name_of(instance)
    failures.append(OSError("down"))
    assert run_name_of(instance) == name
    failures += [OSError("down")] * 2
    with pytest.raises(UnavailableError, match="could not look up the variable tony_installation: down"):
        run_name_of(instance)


def test_only_a_connection_that_is_really_missing_means_the_local_cluster(failures, monkeypatch):
    from airflow_tony.hooks import TonyHook

    assert TonyHook().get_conn().settings.cluster is None
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "extra": {"cluster": "yarn"}}))
    failures.append(OSError("down"))
    assert TonyHook().get_conn().settings.cluster == "yarn"
    failures += [OSError("down")] * 2
    with pytest.raises(UnavailableError, match="could not look up the connection tony_default: down"):
        TonyHook().get_conn()

    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "extra": '{"cluster": "yarn",}'}))
    with pytest.raises(InputError, match="extras of the connection tony_default are not a JSON object"):
        TonyHook().get_conn()


def test_the_api_server_answers_with_an_error_for_a_variable_of_ours_that_it_cannot_decrypt(monkeypatch, tmp_path):
    from airflow import settings
    from airflow.models.variable import Variable
    from cryptography.fernet import Fernet
    from sqlalchemy import create_engine, orm
    from starlette.responses import Response
    from starlette.testclient import TestClient

    from airflow_tony._airflow.web.unreadable_variables import UnreadableVariableMiddleware

    Variable.__table__.create(engine := create_engine(f"sqlite:///{tmp_path}/airflow.db"))
    monkeypatch.setattr(settings, "Session", orm.sessionmaker(engine))
    monkeypatch.setattr("airflow.models.variable.get_fernet", lambda: Fernet(Fernet.generate_key()))
    with engine.begin() as database:
        for key, is_encrypted in {"tony_installation": True, "tony_plain": False, "others": True}.items():
            database.execute(Variable.__table__.insert(), {"key": key, "val": "text", "is_encrypted": is_encrypted})
    client = TestClient(UnreadableVariableMiddleware(Response()))
    keys = ("tony_installation", "tony_plain", "tony_missing", "others")
    assert [client.get(f"/execution/variables/{key}").status_code for key in keys] == [409, 200, 200, 200]
