"""The job behind TonyPredictOperator. The demo's test has the operator itself, on YARN."""

import json
import os
import shutil
import signal
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony import InputError, training
from airflow_tony._core.job.model import Input
from airflow_tony._core.job.scoring import Scoring
from tests.support.airflow_rig import task_context
from tests.support.catalogs import Reader, days, write_delta
from tests.support.output_tables import copied, iceberg_at
from tests.support.rig import eventually, write_files
from tests.support.tables import read_parquet, rows, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Doubles `Temp °F`, whose nulls count as 7, and adds `b`."""
    import keras

    folder = tmp_path_factory.mktemp("model")
    inputs = {name: keras.Input((1,), name=name) for name in ("Temp °F", "b")}
    model = keras.Model(inputs, keras.layers.Add()([inputs["Temp °F"] * 2, inputs["b"]]))
    model.compile("sgd", "mse")
    table = rows(0, 2).rename_columns(["id", "Temp °F", "b", "y"])
    with pytest.warns(UserWarning, match="trainable weights"):
        training.fit(model, training.dataset(write(folder / "part", table), "y", fill={"Temp °F": 7}))
    return training.export(model, folder)


def scoring(rig, model, **fields):
    given = {"model": model, "data": rig.folder / "data", "output_path": rig.folder / "out/scores", **fields}
    return Scoring(**given).job(python=sys.executable, restarts=0, warm_start=False)


def test_every_row_comes_out_once_and_a_retry_with_other_workers_does_only_the_missing_parts(local, model):
    for number, (first, count) in enumerate([(0, 3000), (3000, 0), (3000, 997), (3997, 3)]):
        table = rows(first, count)
        keys = {"id": table["id"], "price": pa.array([Decimal("1.10")] * count, pa.decimal128(9, 2))}
        temperatures = pa.array(table["a"].to_numpy(), mask=table["id"].to_numpy() == 5)
        table = pa.table({**keys, "Temp °F": temperatures, "b": table["b"]})
        # Between them are rows that the filter drops, whose nulls would stop the job. The workers share their count.
        table = table.take(pa.array(np.arange(count).repeat(2), mask=np.arange(2 * count) % 2 == 0))
        table = table.append_column("unread", pa.array([os.urandom(200) for _ in range(2 * count)], pa.binary()))
        write(local.folder / f"data/zip=0{number}/part", table, "orc")

    def job(workers):
        whole = scoring(local, model, workers=workers, key_columns=["id", "price", "zip"], batch_size=1)
        data = Input(path=whole.inputs["data"].path, where="b is not null", mode="stream")
        return whole.model_copy(update={"inputs": {**whole.inputs, "data": data}})

    local.submit(job(workers=2))

    def parts():
        return {path.name: path.stat().st_mtime_ns for path in local.folder.glob("out/*/part-*")}

    eventually(parts)
    os.kill(next(p.pid for p in local.processes() if "airflow_tony.training._scoring" in p.cmdline()), signal.SIGKILL)
    assert local.wait().state == "failed" and not (local.folder / "out/scores").exists()
    done = parts()
    status = local.succeed(job(workers=1))
    assert done.items() < parts().items() and status.metrics == {"rows": 4000, "parts": len(parts())}
    assert os.listdir(local.folder / "out") == ["scores"] and (local.folder / "out/scores/_SUCCESS").exists()

    scores, table = read_parquet(local.locate(status.published)).sort_by("id"), rows(0, 4000)
    assert scores.column_names == ["id", "price", "zip", "prediction"] and scores["id"] == table["id"]
    assert scores.slice(3999).select(["price", "zip"]).to_pylist() == [{"price": Decimal("1.10"), "zip": "03"}]
    temperatures = np.where(np.arange(4000) == 5, 7, table["a"])
    np.testing.assert_allclose(scores["prediction"], temperatures * 2 + table["b"].to_numpy(), atol=1e-6)


def test_earlier_scores_are_replaced_and_other_files_only_on_request(local, model):
    write_files(
        local.folder, {"data/part.csv": "Title\nid;Temp °F;b\n007;1;?\n".encode("cp1252"), "out/scores/precious": ""}
    )
    for fields, message in [
        ({}, "holds files that no scoring job wrote, such as precious"),
        ({"output_path": local.folder, "overwrite": True}, "holds the data or the model"),
        ({"model": local.folder / "data"}, "model: .* holds no SavedModel"),
    ]:
        with pytest.raises(InputError, match=message):
            local.submit(scoring(local, **{"model": model, **fields}))
    (local.folder / "out/scores/precious").rename(local.folder / "out/scores/_TONY_SCORES")
    write_files(local.folder, {"out/scores/part-00009.parquet": "stale"})
    reading = {"encoding": "cp1252", "skip_rows": 1, "null_values": ["?"], "fill": {"b": 0.5}}
    status = local.succeed(scoring(local, model, key_columns="id", **reading))
    assert read_parquet(local.locate(status.published)).to_pylist() == [{"id": "007", "prediction": 2.5}]


def test_a_window_of_a_table_in_a_bucket_is_scored_into_another_once_and_lineage_names_both(
    local, model, bucket, monkeypatch
):
    from airflow_tony._airflow.version_compat import Instance
    from airflow_tony._core.client.handle import RunHandle
    from airflow_tony.operators import TonyPredictOperator

    for name, value in bucket.keys.items():
        monkeypatch.setenv(name, value)
    features = days(1, 2, 3).append_column("Temp °F", [[1.0] * 12]).append_column("b", [np.arange(12.0)])
    write_delta(local.folder / "features", features)
    copied(local.folder / "features", local.locate(f"{bucket.uri}/ml/features"))
    iceberg_at(
        local.locate(f"{bucket.uri}/ml/scores"), pa.schema({"id": "int64", "prediction": "double", "ds": "utf8"})
    )
    extra = {**local.settings, "catalog_url": bucket.uri}
    monkeypatch.setenv("AIRFLOW_CONN_TONY_DEFAULT", json.dumps({"conn_type": "tony", "extra": extra}))
    monkeypatch.setattr(Instance, "set_xcom", lambda *_: None)
    operator = TonyPredictOperator(
        task_id="score",
        run_name=local.run,
        model=model,
        data={"table": "ml.features", "where": "ds = '2024-01-02' and id > 20"},
        output_table="ml.scores",
        partition={"ds": "2024-01-02"},
        key_columns=["id", "ds"],
        python=sys.executable,
    )
    context, add = (
        task_context(local) | {"outlet_events": {operator.outlets[0]: SimpleNamespace(extra={})}},
        RunHandle.add_to_table,
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunHandle, "add_to_table", lambda *given: add(*given) and sys.exit())  # the worker is lost
        operator.execute(context)
    context["ti"].try_number = 2
    result, reader = operator.execute(context), Reader(catalog_url=bucket.uri)
    assert reader.rows(table="ml.scores") == [
        {"id": 20 + n, "prediction": 6 + n, "ds": "2024-01-02"} for n in (1, 2, 3)
    ]
    assert [name for name in bucket.files("ml/scores/metadata/") if name.endswith("json")][-1] == "v2.metadata.json"

    snapshot, lineage = reader.plan(table="ml.scores").table.snapshot, operator.get_openlineage_facets_on_complete(None)
    assert [
        (each.namespace, each.name, each.facets["symlinks"].identifiers[0].name, each.facets["version"].datasetVersion)
        for each in (lineage.inputs[0], *lineage.outputs)
    ] == [(bucket.uri, "ml/features", "ml.features", "0"), (bucket.uri, "ml/scores", "ml.scores", snapshot)]
    ((asset, event),) = context["outlet_events"].items()
    assert (asset.name, event.extra["output_table"]) == ("ml.scores", result["output_table"])
    assert (event.extra["output_table"]["snapshot"], event.extra["tables"]["data"]["snapshot"]) == (snapshot, "0")


def test_a_null_is_scored_as_it_was_trained_on_and_otherwise_refused(model, tmp_path):
    from airflow_tony.training._export.export import READING
    from airflow_tony.training._export.predictor import Predictor

    def scores(folder, temperature, b):
        table = pa.table({"Temp °F": [1.0, temperature], "b": [1.0, b]})
        return Predictor.load(folder, "serving_default").predict(table, None, 8)["prediction"].to_pylist()

    assert scores(model / "saved_model", None, 1.0) == scores(model / "saved_model", np.nan, 1.0) == [3, 15]
    with pytest.raises(training.DataError, match="b has a null"):
        scores(model / "saved_model", 1.0, None)
    released = shutil.copytree(model / "saved_model", tmp_path / "released")
    reading = json.loads((released / READING).read_text())
    (released / READING).write_text(json.dumps({key: reading[key] for key in ("fill", "lengths", "columns")}))
    assert scores(released, None, None) == [3, 14] and np.isnan(scores(released, np.nan, 1.0)[1])
