"""Each folder of examples/, run as its docs say."""

import difflib
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from airflow_tony import Job
from airflow_tony._core.job.scoring import Scoring
from tests.support.rig import CHECKOUT
from tests.support.tables import read_parquet

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy") / "examples"
    shutil.copytree(CHECKOUT / "examples", folder, ignore=shutil.ignore_patterns("data", "models"))
    runpy.run_path(str(folder / "make_data.py"))["main"](folder / "data")
    return folder


def job(examples, name, **overrides):
    return Job.from_yaml(examples / name / "job.yaml", {"warm_start": False, **overrides})


def test_under_ten_lines_make_a_script_distributed_and_it_still_runs_alone(local, examples):
    before, after = (examples / f"ten_lines/{name}.py" for name in ("before", "after"))
    changes = difflib.ndiff(*(path.read_text().splitlines() for path in (before, after)))
    assert len([line for line in changes if line.startswith("+") and line[1:].strip()]) < 10
    data = [examples / f"data/customers/{name}" for name in ("train", "test")]
    for script, model in [(before, "model.keras"), (after, "output/saved_model/saved_model.pb")]:
        subprocess.run([sys.executable, script, *data], cwd=local.folder, check=True)
        assert (local.folder / model).exists()
    status = local.succeed(job(examples, "ten_lines"))
    assert status.published == str(examples / "models/churn/1") and status.step == 93


def test_the_custom_loop_trains_on_two_workers_and_a_new_run_starts_from_its_weights(local, examples):
    status = local.succeed(job(examples, "custom_loop"))
    assert (status.step, status.checkpoint_step) == (93, 93)

    for local.run, origin in [("from-checkpoint", status.run), ("from-model", status.output)]:
        script = (examples / "custom_loop/train.py").read_text().partition("for batch")[0]
        script += "print('loss', float(take_step(next(iter(data)))), loop.step, int(optimizer.iterations.numpy()))"
        overrides = {"command": ["python", "-c", script], "roles.worker.instances": 1, "start_from": origin}
        local.succeed(job(examples, "custom_loop", **overrides))
        _, loss, step, updates = next(line for line in local.log("worker:0") if line.startswith("loss")).split()
        assert float(loss) < 0.3 and (step, updates) == ("0", "1")


def test_parameter_servers_train_while_the_evaluator_measures_each_checkpoint(local, examples):
    status = local.succeed(job(examples, "parameter_servers", keep_checkpoints=1))
    steps = [line.split()[1] for line in local.log("evaluator:0") if line.startswith("Step ")]
    assert steps == ["20", "40", "60", str(status.step)] and status.metrics["eval_auc"] > 0.9
    assert [task.state for task in status.tasks] == ["succeeded", "stopped", "stopped", "succeeded"]


def test_images_are_learnt_from_tfrecords_and_scored_as_they_are(local, examples):
    status = local.succeed(job(examples, "images"))
    local.run = "scoring"
    fields = {"data": examples / "data/stripes", "output_path": local.folder / "scores", "key_columns": "upright"}
    scores = read_parquet(local.locate(local.succeed(Scoring(model=status.output, **fields).job()).published))
    assert len(scores) == 401 and np.mean(np.round(scores["upright_probability"]) == scores["upright"]) > 0.9


@pytest.mark.full
def test_the_recommender_learns_on_split_tables_and_exports_each_weight_once(local, examples):
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    users, movies = random.integers(0, 200, (2, 40_000))
    ratings = {"userId": users, "movieId": movies, "rating": 1.0 + 2 * (users % 2) + 2 * (movies % 2)}
    pyarrow.csv.write_csv(pa.table(ratings), file := local.folder / "ratings.csv")
    subprocess.run([sys.executable, examples / "recommender/split.py", file], check=True)
    status = local.succeed(job(examples, "recommender", command="python train.py --table-rows 600000 --epochs 2"))
    stored = sum(each.size for _, each in local.locate(f"{status.output}/saved_model/variables").tree())
    assert stored == pytest.approx(2 * 600_000 * 32 * 4, rel=0.01)

    local.run = "scoring"
    fields = {"data": examples / "data/ratings/test.parquet", "output_path": local.folder / "scores"}
    scoring = Scoring(model=status.output, key_columns="rating", **fields).job()
    scores = read_parquet(local.locate(local.succeed(scoring).published))
    rmse = np.sqrt(np.mean(np.subtract(scores["prediction"], scores["rating"]) ** 2))
    assert rmse == pytest.approx(status.metrics["val_rmse"], abs=1e-3) and rmse < 0.5
