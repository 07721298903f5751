"""The sensor that waits for a window of days."""

import asyncio
import json
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

from tests.support.catalogs import WINDOW, days, write_delta


@pytest.fixture
def sensor(tmp_path, monkeypatch):
    from airflow_tony.sensors import TonyInputSensor  # here, so that Airflow finds the tests' own AIRFLOW_HOME

    extra = {"catalog_url": str(tmp_path)}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps({"conn_type": "tony", "extra": extra}))

    def sensor(where=WINDOW, **arguments):
        inputs = {"train": {"table": "ml.events", "where": where}}
        return TonyInputSensor(task_id="wait", inputs=inputs, tony_conn_id="lake", poke_interval=0.1, **arguments)

    return sensor


CONTEXT = {"dag": SimpleNamespace(fileloc="/dags/dag.py")}


def test_it_waits_for_the_table_and_for_each_day_and_fails_at_once_on_a_bad_filter(sensor, tmp_path):
    from airflow_tony._airflow.version_compat import AirflowFailException

    assert not sensor().poke(CONTEXT)
    write_delta(tmp_path / "ml/events", days(2, 4))
    assert not sensor().poke(CONTEXT)
    with pytest.raises(AirflowFailException, match="dt is an unknown column"):
        sensor("dt = 1").poke(CONTEXT)
    write_delta(tmp_path / "ml/events", days(3))
    assert sensor().poke(CONTEXT)


def test_deferred_it_fires_once_the_window_is_whole(sensor, tmp_path, monkeypatch):
    from airflow.sdk.exceptions import TaskDeferred

    monkeypatch.setattr("airflow_tony.triggers._base._LEAST_SECONDS", 0)
    write_delta(tmp_path / "ml/events", days(2, 4))
    with pytest.raises(TaskDeferred) as deferred:
        sensor(deferrable=True).execute(CONTEXT)
    name, arguments = deferred.value.trigger.serialize()
    trigger = resolve_name(name)(**json.loads(json.dumps(arguments)))

    async def wait():
        event = asyncio.ensure_future(anext(trigger.run()))
        while not (trigger._last_said or event.done()):
            await asyncio.sleep(0.05)
        assert not event.done() and "has no data for 2024-01-03" in trigger._last_said
        write_delta(tmp_path / "ml/events", days(3))
        return (await event).payload

    assert asyncio.run(wait()) == {"outcome": "done"}
    sensor(deferrable=True).execute(CONTEXT)
