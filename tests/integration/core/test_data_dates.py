"""A backfill does not change what production serves, and does not learn from its future."""

import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from airflow_tony import InputError, Job
from airflow_tony._core.job.scoring import Scoring
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.publishing import check_publishable, publish
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.models.versions import PROVENANCE, read_provenance, versions
from tests.support.rig import write_files
from tests.support.tables import read_parquet, write

# Its model names the day that it was given, after those of the models that it comes from.
DAILY = """
from airflow_tony import training
origin = os.environ.get("TONY_START_FROM")
days = [pathlib.Path(origin).read_text()] if origin else []
(OUTPUT / "model.keras").write_text(" ".join([*days, os.environ["DAY"]]))
"""


def december(day, hour=0):
    return datetime(2013, 12, day, hour, tzinfo=timezone.utc)


def backfills(base):
    return [each for each in Listing(base).models.values() if each.state == "backfill"]


def newest_before(base, limit):
    return (found := Listing(base).newest_before(limit)) and base / found.name


class Models:
    def __init__(self, rig):
        self.output = rig.locate(rig.put({"output/model.keras": "weights"})) / "output"
        self.base = self.output.parent / "models"

    def add(self, day, key=None):
        provenance = Provenance(key or f"{day}-{random.random()}", "run", 1, {}, None, december(day))
        return publish(self.output, self.base, None, provenance)

    def days(self):
        return {name: read_provenance(self.base / name).data_date.day for name in versions(self.base)}


def test_only_a_model_that_is_no_older_than_the_highest_version_gets_a_number(local):
    models = Models(local)
    published = [models.add(day) for day in (20, 1, 2, 2, 20, 21)]
    assert models.days() == {"1": 20, "2": 20, "3": 21}
    assert [each.name[:26] for each in published[1:4]] == [f"backfill-2013120{day}T000000Z-" for day in (1, 2, 2)]
    assert len({each.name for each in published}) == 6
    chosen = [newest_before(models.base, december(day)) for day in (1, 2, 3, 20, 21, 22)]
    assert chosen == [None, published[1], published[3], published[3], published[4], published[5]]


def test_a_publish_that_is_repeated_finds_its_model_whatever_has_come_since(local):
    models = Models(local)
    served, _, kept = models.add(10, "a"), models.add(20), models.add(5, "b")
    assert (models.add(10, "a"), models.add(5, "b")) == (served, kept)
    assert len(versions(models.base)) + len(backfills(models.base)) == 3


def test_a_removed_version_gives_up_its_date_and_not_its_number(local):
    models = Models(local)
    models.add(1)
    models.add(30).delete()
    models.add(2).delete()
    (models.base / "1").delete()
    assert models.add(1).name == "4"

    (models.base / "9/saved_model.pb").create([b"by hand"])
    check_publishable(models.base, None)
    (models.base / "9").delete()
    assert models.add(3).name == "10"


def test_publishers_at_once_never_take_the_versions_back_in_date(rig):
    models, days = Models(rig), random.Random(0).sample(range(1, 17), 16)
    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(models.add, days))
    assert [read_provenance(each).data_date.day for each in published] == days
    served = models.days()
    assert list(served) == [str(number + 1) for number in range(len(served))]
    assert list(served.values()) == sorted(served.values()) and max(served.values()) == 16
    assert len(served) + len(backfills(models.base)) == 16


def test_a_newer_model_that_comes_just_before_the_rename_makes_a_backfill(local, monkeypatch):
    models = Models(local)
    place = models.base.store.place

    def overtaken(source, target):
        monkeypatch.undo()
        models.add(20)
        return place(source, target)

    monkeypatch.setattr(models.base.store, "place", overtaken)
    assert models.add(10).name.startswith("backfill-") and models.days() == {"1": 20}


@pytest.mark.parametrize(
    "run", ["delays.train.scheduled__2013-12-15T00-00-00-00-00.0123456789", "delays-20131215-000000-abcdef", None]
)
def test_a_version_with_no_data_date_is_dated_by_its_dag_run_or_else_by_its_time(local, run):
    models = Models(local)
    record = {"key": "k", "run": run, "step": 1, "metrics": {}, "started_from": None}
    version = write_files(Path(models.base.path, "1"), {PROVENANCE: json.dumps(record)} if run else {"model": ""})
    if "scheduled" not in str(run):
        os.utime(version, (0, december(15).timestamp()))
    assert [newest_before(models.base, december(day)) for day in (15, 16)] == [None, models.base / "1"]
    assert models.add(14).name.startswith("backfill-") and models.add(16).name == "2"


@pytest.mark.parametrize(
    "given", ["2013-12-01", "2013-12-01T00:00:00.5Z", "2013-11-30 19:00:00-05:00", date(2013, 12, 1), december(1)]
)
def test_a_data_date_is_a_date_or_a_time(given):
    job = Job(command="true", data_date=given)
    assert job.data_date == Job(**job.model_dump()).data_date == december(1)
    with pytest.raises(InputError, match="data_date: must be a date such as 2013-12-01"):
        Job(command="true", data_date="12/01/2013")


@pytest.mark.parametrize(
    ("logical", "interval", "expected"),
    [
        (december(1), (december(1), december(2)), december(2)),  # scheduled, with intervals
        (december(2), (december(2), december(2)), december(2)),  # scheduled, with none
        (december(2, 14), (december(1), december(2)), december(2, 14)),  # by hand
        (december(2), (december(29), december(30)), december(2)),  # by hand, for an earlier date
        (None, (None, None), december(30, 9)),
    ],
)
@pytest.mark.slow
def test_a_dag_run_is_dated_by_the_end_of_its_data(logical, interval, expected):
    from airflow_tony._airflow.identity import data_date_of

    start, end = interval
    run = SimpleNamespace(
        logical_date=logical, data_interval_start=start, data_interval_end=end, run_after=december(30, 9)
    )
    assert data_date_of({"dag_run": run}) == expected


@pytest.mark.slow
def test_a_backfill_starts_from_its_own_past_and_leaves_the_served_version_alone(local):
    models = local.folder / "models"

    def train(day, *flags):
        file = local.job_file(DAILY, start_from=str(models), publish_to=str(models), env={"DAY": day})
        done = local.tony("run", file, "--run", f"day-{day}", *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        published = Path(local.client.status(f"day-{day}").published)
        assert ("a model server does not load it" in done.stdout) == (not published.name.isdigit())
        return published.name[:17], (published / "model.keras").read_text()

    assert train("today") == ("1", "today")
    assert train("1", "--data-date", "2013-12-01") == ("backfill-20131201", "1")
    assert train("2", "--set", "data_date=2013-12-02") == ("backfill-20131202", "1 2")
    assert train("2", "--data-date", "2013-12-02", "--fresh") == ("backfill-20131202", "1 2")
    assert train("later") == ("2", "today later")
    recorded = read_provenance(local.locate(str(models / "2"))).data_date
    assert abs(recorded - datetime.now(timezone.utc)) < timedelta(hours=1)
    with pytest.raises(InputError, match=r"start_from: .* has no model dated before 2013-12-01 00:00:00 UTC"):
        local.submit(local.job(DAILY, start_from=models, data_date="2013-12-01"))


PUBLISHES_AND_FAILS = """
from airflow_tony import training
from airflow_tony.training._executor import ask
from airflow_tony.training._protocol import PublishModel
(OUTPUT / "model.keras").write_text("weights")
print(ask(PublishModel(path=str(OUTPUT)))["uri"])
save(load() + 1)
training.commit(load())
sys.exit(not (GATE / "go").exists())
"""


@pytest.mark.slow
@pytest.mark.parametrize("data_date", ["2013-12-10", None])
def test_a_run_that_is_resumed_by_hand_keeps_its_date_and_its_origin(local, data_date):
    models = Models(local)
    first, _ = models.add(5), models.add(20)
    fields = {"start_from": str(models.base), "publish_to": str(models.base)}
    failed = local.finish(local.job(PUBLISHES_AND_FAILS, data_date=data_date, **fields))
    local.open("go")
    status = local.succeed(local.job(PUBLISHES_AND_FAILS, **fields))
    assert (status.resumed_from_step, status.started_from) == (1, failed.started_from)
    published = [local.locate(uri) for uri in (*local.log("worker:0"), status.published)]
    assert len({read_provenance(each).data_date for each in published}) == 1
    if data_date:
        assert status.started_from == f"{first}/model.keras" and models.days() == {"1": 5, "2": 20}
    else:
        assert [each.name for each in published] == ["3", "4", "5"]


FITS = """
import keras, numpy as np
from airflow_tony import training
inputs = {"b": keras.Input((1,), name="b")}
slope = keras.initializers.Constant(float(os.environ["DAY"]))
model = keras.Model(inputs, keras.layers.Dense(1, kernel_initializer=slope)(inputs["b"]))
model.compile(keras.optimizers.SGD(0.0), "mse")
training.fit(model, {"b": np.ones((12, 1), "float32")}, np.ones(12, "float32"), 4, publish_every=2)
training.export(model)
"""


@pytest.mark.slow
def test_a_backfill_that_publishes_as_it_trains_is_not_served_and_scores_its_own_day(local):
    models = Models(local)
    models.add(20)
    fields = {"python": sys.executable, "roles": {"worker": {"memory": "2g"}}, "warm_start": False}
    job = local.job(FITS, publish_to=str(models.base), data_date="2013-12-03", env={"DAY": 3}, **fields)
    published = local.succeed(job).published
    assert models.days() == {"1": 20} and len(backfills(models.base)) == 2
    assert published == str(models.base / backfills(models.base)[-1].name)

    data = write(local.folder / "day/part", pa.table({"b": pa.array([1, 2], pa.float32())}))
    local.run = "score"
    scores = local.succeed(
        Scoring(model=published, data=data, output_path=local.folder / "scores").job(python=sys.executable)
    )
    assert sorted(read_parquet(local.locate(scores.published))["prediction"].to_pylist()) == [3, 6]
