"""Thresholds, `publish_to` and `start_from`, for any script."""

import grp
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_tony import InputError, Job
from airflow_tony._core.models.publishing import publish
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.models.retention import remove_old

pytestmark = pytest.mark.slow

EXPORTS = """
from airflow_tony import training
origin = os.environ.get("TONY_START_FROM")
print("from", load(), origin and pathlib.Path(origin).read_text())
training.report(step=load() + 5, auc=float(os.environ.get("AUC", 0.8)))
save(load() + 5)
(OUTPUT / "saved_model/variables").mkdir(parents=True)
for name in ("saved_model/saved_model.pb", "saved_model/variables/data", "model.keras", "notes"):
    (OUTPUT / name).write_text(f"step {load()}")
"""


def access(location):
    if location.is_local:
        found = os.stat(location.path)
        return grp.getgrgid(found.st_gid).gr_name, f"{found.st_mode & 0o777:o}"
    found = location.store._call("GET", "GETFILESTATUS", location.path).json()["FileStatus"]
    return found["group"], found["permission"]


def test_a_model_that_passes_becomes_the_next_version_and_its_group_can_read_it(rig):
    models = rig.put({"models/7/saved_model.pb": "old", "models/notes": ""}) + "/models"
    group = "analysts" if rig.sandbox else grp.getgrgid(os.getgid()).gr_name
    status = rig.succeed(rig.job(EXPORTS, publish_to=models, group=group, thresholds={"auc": ">= 0.8"}))
    files, version = rig.files(status.published), rig.locate(status.published)
    provenance = json.loads(files.pop("assets.extra/tony-run.json"))
    assert status.published == f"{models}/8"
    assert [each.name for each in version.parent.entries()] == [".last-version-8", "7", "8", "notes"]
    assert files == dict.fromkeys(["saved_model.pb", "variables/data", "model.keras"], "step 5")
    assert (provenance["run"], provenance["step"], provenance["metrics"]) == (rig.run, 5, {"auc": 0.8})
    for name, entry in [(".", None), *version.tree()]:
        location = version / name if entry else version
        assert access(location) == (group, "640" if entry and not entry.is_folder else "750")

    # Runs that publish at once get a number each, and one that publishes again finds its version.
    def again(key):
        return publish(rig.locate(status.output), version.parent, None, Provenance(key, "other", 1, {}, None)).name

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(again, ["a", "b", "c", provenance["key"]]), key=int) == ["8", "9", "10", "11"]

    # A rollback and the record of a removal have the readers of their model.
    folder = rig.client.models(models)
    copy = rig.locate(folder.rollback(8, by="operator", reason="a drill").uri)
    assert copy.name == "12" and rig.files(str(copy)).keys() == rig.files(status.published).keys()
    assert (access(copy), access(copy / "variables/data")) == ((group, "750"), (group, "640"))
    assert remove_old(version.parent, 1, "operator", rig.client.file_systems) == ["8", "9", "10"]
    assert access(version.parent / ".removed-8") == (group, "640")
    assert [each.name for each in folder.list()] == ["12", "11", "7"] and len(folder.history()) == 9


@pytest.mark.parametrize(
    ("thresholds", "auc", "message"),
    [
        ({"auc": {"min": 0.9}}, "0.8", "auc is 0.8, and must be >= 0.9. Nothing was published."),
        ({"auc": "< 1"}, "nan", "auc is NaN, and must be < 1."),
        ({"val_auc": "> 0"}, "0.8", "val_auc must be > 0, and was not reported for the final model. It has auc."),
    ],
)
def test_a_model_that_misses_a_threshold_fails_the_run_and_is_kept_but_not_published(local, thresholds, auc, message):
    models = local.folder / "models"
    status = local.finish(local.job(EXPORTS, publish_to=models, thresholds=thresholds, env={"AUC": auc}))
    assert (status.state, status.failure.kind, status.published) == ("failed", "threshold", None)
    assert message in status.failure.message and local.files(status.output)["notes"] == "step 5"
    assert list(models.iterdir()) == [] and not local.record.last_success()
    status = local.succeed(local.job(EXPORTS, publish_to=models, env={"AUC": auc}))
    assert (status.resumed_from_step, status.published) == (5, f"{models}/1")


def test_a_run_starts_from_an_earlier_checkpoint_or_model_and_records_which(local):
    models = local.folder / "models"
    first = local.succeed(local.job(EXPORTS, start_from=models, publish_to=models))
    assert first.started_from is None and "has no version yet" in "".join(local.said)
    for name, start_from, recorded, line in [
        ("by-name", first.run, first.checkpoint, "from 5 None"),
        ("by-output", first.output, f"{first.output}/model.keras", "from 0 step 5"),
        ("by-version", models, f"{models}/1/model.keras", "from 0 step 5"),
    ]:
        local.run = name
        status = local.succeed(local.job(EXPORTS, start_from=start_from))
        assert (status.started_from, status.resumed_from, local.log("worker:0")) == (recorded, None, [line])
    assert f"start from:  {models}/1/model.keras" in local.tony("status", local.run).stdout


def test_what_cannot_work_is_refused_before_the_training(local):
    (local.folder / "file").touch()
    for fields, message in [
        ({"publish_to": local.folder / "file"}, "publish_to: .* is a file"),
        ({"publish_to": local.folder / "models", "group": "no-such-group"}, "no group named no-such-group"),
        ({"start_from": "no-such-run"}, "start_from: There is no run named no-such-run"),
        ({"start_from": local.folder / "model.keras"}, "start_from: .* does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            local.submit(local.job(EXPORTS, **fields))
    with pytest.raises(InputError, match=r"thresholds\.auc: must be a bound"):
        Job(command="x", thresholds={"auc": 0.7})
