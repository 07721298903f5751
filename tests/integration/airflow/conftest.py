import json
import logging

import pytest

from tests.support.airflow_rig import task_context


@pytest.fixture
def xcoms(monkeypatch):
    """In place of Airflow's database."""
    from airflow_tony._airflow.version_compat import Instance

    stored = {}
    monkeypatch.setattr(Instance, "set_xcom", lambda _, key, value: stored.update({key: value}))
    monkeypatch.setattr(Instance, "get_xcom", lambda _, key: stored.get(key))
    return stored


@pytest.fixture
def context(local, xcoms, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "extra": local.settings}))
    return task_context(local)


@pytest.fixture
def log(monkeypatch):
    """The task's log, to which both the operator and the trigger write."""
    from airflow_tony.operators import TonyTrainOperator
    from airflow_tony.triggers import TonyJobTrigger

    lines, logger = [], logging.Logger("task")
    logger.handle = lambda record: lines.append(record.getMessage())
    for writer in (TonyTrainOperator, TonyJobTrigger):
        monkeypatch.setattr(writer, "log", logger)
    return lines
