"""A new model against the served one, and what a model server answers afterward."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests.support.model_server import ModelServer
from tests.support.rig import PLAIN_PYTHON
from tests.support.tables import write

pytestmark = pytest.mark.slow

# Each model has other preprocessing. The one called "unfair" is the best overall, and wrong for the carrier HA.
TRAINS = """
import keras, numpy as np, tensorflow as tf
from airflow_tony import training

def trained(name, signs):
    def prepared(columns, label, weight):
        sign = tf.where(columns["carrier"] == "HA", signs[1], signs[0])
        return {"x": sign * (columns["hour"] - 12) / 6 + signs[2] * columns["noise"]}, label, weight

    rows = training.dataset("valid", "late", 500, columns=["hour", "noise", "carrier"], shuffle=False).map(prepared)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.01), "binary_crossentropy")
    training.fit(model, rows, verbose=0)
    tell(name, np.concatenate([model(x["x"][:, None]) for x, *_ in rows]).ravel().tolist())
    training.export(model, GATE / f"{name}-model")
    return model

trained("unfair", (1.0, -1.0, 0.0)), trained("better", (1.0, 1.0, 0.3))
print(training.publish(trained("first", (1.0, 1.0, 1.0))))
sys.exit(3)
"""
# As a script that knows nothing of this package, unless it is a trial.
COPIES = """
import shutil
if trial := int(os.environ.get("TONY_TRIAL", 0)):
    from airflow_tony import training
    training.report(cost=trial)
    if trial > 1:  # it cannot win, so no one asks for its model
        sys.exit()
shutil.copytree(GATE / os.environ["MODEL"] / "saved_model", "export")
"""
COMPARE = {"data": "valid", "label": "late", "margins": {"auc": 0.01, "log_loss": 0.05}, "slices": ["carrier"]}


def flights():
    random = np.random.default_rng(0)
    hour, noise = random.uniform(0, 24, 2000).astype("float32"), random.normal(size=2000).astype("float32")
    carrier = random.choice(["UA", "AA", "HA", "OO"], 2000, p=[0.5, 0.42, 0.07, 0.01])
    late = (hour + random.normal(0, 3, 2000) > 12).astype("int64")
    return {"hour": hour, "noise": noise, "carrier": carrier.tolist(), "late": late}


def auc(scores, late):
    return (np.asarray(scores)[late == 1, None] > np.asarray(scores)[None, late == 0]).mean()


def test_a_server_answers_as_the_trainer_did_after_a_refusal_a_publish_a_backfill_and_a_rollback(local):
    rows, folder = flights(), local.folder / "models"
    data = write(local.folder / "valid/part-0.parquet", pa.table(rows), row_group_size=700)
    models, server = local.client.models(folder), ModelServer(local.locate(str(folder)))
    fields = {"python": sys.executable, "roles": {"worker": {"memory": "2g", "vcores": 2}}, "warm_start": False}
    fields |= {"publish_to": folder, "inputs": {"valid": {"path": data, "mode": "stream"}}, "compare": COMPARE}

    def copy(name, day, **more):
        local.run = f"{name}-{day}"
        more |= {"env": {"MODEL": f"{name}-model"}, "output_path": "export", "data_date": f"2013-12-{day}"}
        return local.succeed(local.job(COPIES, **fields | more))

    def check_served(name):
        assert server.predict(rows) == pytest.approx(local.told(name), abs=1e-6)

    local.finish(local.job(TRAINS, data_date="2013-12-10", **fields))
    assert local.log("worker:0")[-1] == f"{folder}/1", local.log()
    check_served("first")

    status = copy("unfair", 11, thresholds={"loss": "< 1"})
    assert (status.verdict, status.published) == ("refused", None) and "for carrier = 'HA'" in status.verdict_reason
    record = models.show(status.model).provenance
    overall, slices = record.comparison.overall, {each.value: each for each in record.comparison.slices}
    expected = [auc(local.told(name), rows["late"]) for name in ("unfair", "first")]
    assert [overall.new["auc"], overall.served["auc"]] == pytest.approx(expected) and expected[0] > expected[1]
    is_hawaiian = np.array(rows["carrier"]) == "HA"
    hawaiian = auc(np.array(local.told("unfair"))[is_hawaiian], rows["late"][is_hawaiian])
    assert (slices["HA"].rows, slices["HA"].new["auc"]) == (is_hawaiian.sum(), pytest.approx(hawaiian))
    assert set(slices) == {"AA", "HA", "OO", "UA"}
    threshold, *margins = record.comparison.failures
    assert threshold.startswith("loss must be < 1") and all("'HA'" in each for each in margins)
    assert "carrier = HA" in local.tony("models", "show", str(folder), status.model).stdout
    check_served("first")

    study = {"parameters": {"x": [1, 2]}, "minimize": "cost", "parallel": 1}
    status = copy("better", 12, start_from=folder, study=study)
    assert (status.study.succeeded, models.show().provenance.parameters) == (2, status.study.parameters)
    assert (status.verdict, status.published) == ("published", f"{folder}/2")
    record = models.show().provenance
    assert (record.started_from, record.comparison.baseline) == (f"{folder}/1/model.keras", "1")
    assert (record.inputs["valid"]["files"], len(record.code), len(record.packages)) == (1, 32, 32)
    assert 2 / 3600 < record.vcore_hours < 0.5 and record.gpu_hours == 0
    listed = json.loads((folder / "2/assets.extra/tony-inputs.json").read_text())
    assert [file["uri"] for file in listed["valid"]["files"]] == [f"{local.folder}/valid/part-0.parquet"]
    check_served("better")

    assert copy("unfair", "01", compare=None).verdict == "backfill"
    check_served("better")
    models.rollback(by="operator", reason="a drill")
    check_served("first")


@pytest.mark.parametrize(
    ("change", "python", "message"),
    [
        ({"label": "lat"}, sys.executable, "has no column lat. Did you mean late?"),
        ({"slices": ["carier"]}, sys.executable, "has no column carier. Did you mean carrier?"),
        ({}, PLAIN_PYTHON, "lacks tensorflow and pyarrow"),
    ],
    ids=["label", "slice", "environment"],
)
def test_a_comparison_that_cannot_work_fails_the_run_before_its_script_starts(local, change, python, message):
    data = write(local.folder / "valid/part-0.parquet", pa.table(flights()))
    fields = {"publish_to": local.folder / "models", "inputs": {"valid": data}, "python": python, "restarts": 3}
    status = local.finish(local.job("tell('started')", compare=COMPARE | change, **fields))
    assert (status.failure.kind, status.restarts) == ("bad_input", 0) and not (local.gate / "started").exists()
    assert local.client.run(local.run).observe().is_permanent_failure
    assert "compare: " in status.failure.message and message in status.failure.message


def test_an_output_that_cannot_be_scored_fails_the_run_and_is_kept(local):
    data = write(local.folder / "valid/part-0.parquet", pa.table(flights()))
    fields = {"publish_to": local.folder / "models", "inputs": {"valid": data}, "python": sys.executable}
    status = local.finish(local.job("(OUTPUT / 'model').touch()", compare=COMPARE, **fields))
    assert status.failure.kind == "bad_input" and "model" in local.files(status.output)
    assert local.client.run(local.run).observe().is_permanent_failure
    assert "compare: There is no SavedModel to score." in status.failure.message
