"""A folder of versions: verdicts, sweeps, promotion, rollback and retention."""

import grp
import itertools
import json
import os
import random
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest
from typer.testing import CliRunner

from airflow_tony import Client, InputError, Job
from airflow_tony._core.models import retention
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.publishing import publish
from airflow_tony._core.models.records import Comparison, Figures, Provenance
from airflow_tony._core.models.sweeps import Ranking, baseline_of
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import START_FROM_VARIABLE, InputPlan, Plan, Policy, PublishPolicy
from airflow_tony.cli.main import app
from tests.support.model_server import served_version
from tests.support.rig import CHECKOUT, write_files

WHO = {"by": "operator", "reason": "a test"}


def december(day):
    return datetime(2013, 12, day, tzinfo=timezone.utc)


def compared(baseline, *failures, problem=None):
    slices = [Figures(5, {"auc": 0.5}, {"auc": 0.9}, "carrier", "UA")]
    return Comparison(baseline, Figures(9, {"auc": 0.6}, {"auc": 0.7}), slices, list(failures), problem)


class Folder:
    """Each model is one file, which holds its label."""

    def __init__(self, path):
        self.path, self.client = path / "models", Client("local", path / "root")
        self.base, self.models = self.client.file_systems.locate(str(self.path)), self.client.models(self.path)

    def add(self, label, day, *, run=None, group=None, metrics=None, started_from=None, policy=None, **more):
        output = write_files(self.path.parent / uuid.uuid4().hex, {"saved_model.pb": label, "variables/data": label})
        training = more.pop("training", label)
        record = Provenance(
            f"{training}-{label}", run or label, 1, metrics or {}, started_from, december(day), training, **more
        )
        locate = self.client.file_systems.locate
        return publish(locate(str(output)), self.base, group, record, PublishPolicy(**policy or {})).name

    def trial(self, label, loss, day=5, **more):
        return self.add(label, day, sweep="sweep", metrics={"loss": loss}, **more)

    def label(self, name):
        return (self.path / name / "saved_model.pb").read_text()

    def served(self):
        return self.label(served_version(self.base))

    def origin(self, day):
        return self.label(Listing(self.base).newest_before(december(day)).name)

    def states(self):
        return {each.name: each.state for each in self.models.list()}

    def prune(self, keep):
        return retention.remove_old(self.base, keep, "run x", self.client.file_systems)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_each_rollback_goes_one_model_further_back_under_a_new_number(folder):
    for day, label in enumerate("abc", 1):
        folder.add(label, day)
    first = folder.models.rollback(by="operator", reason="late flights are missed")
    assert (first.name, first.data_date, first.provenance.run, folder.served()) == ("4", december(2), "b", "b")
    assert folder.states() == {"4": "served", "3": "rolled_back", "2": "earlier", "1": "earlier"}
    event = folder.models.history()[0]
    assert (event.kind, event.by, event.reason) == ("rollback", "operator", "late flights are missed")
    assert (event.model, event.source, event.replaced) == ("4", "2", "3")
    assert (folder.models.rollback(**WHO).name, folder.served()) == ("5", "a")
    with pytest.raises(InputError, match="no earlier version"):
        folder.models.rollback(**WHO)
    assert (folder.models.promote(3, **WHO).name, folder.served()) == ("6", "c")
    assert (folder.models.rollback(**WHO).name, folder.served()) == ("7", "a")


def test_no_backfill_and_no_retry_undoes_a_rollback(folder):
    for label, day in [("good", 10), ("bad", 20), ("between", 15)]:
        folder.add(label, day)
    folder.models.rollback(**WHO)
    assert folder.add("bad", 20) == "2"
    assert folder.add("later between", 16).startswith("backfill-") and folder.served() == "good"
    assert [folder.origin(day) for day in (11, 16, 21)] == ["good", "between", "good"]
    assert folder.add("mended", 20) == "4" and folder.served() == "mended"


def test_work_that_was_under_way_at_a_rollback_is_held(folder):
    folder.add("good", 1)
    folder.trial("bad", 0.5, training="stream")
    folder.models.rollback(**WHO)
    held = [
        folder.add("more of it", 6, training="stream"),
        folder.add("its child", 6, started_from=f"{folder.path}/2/model.keras"),
        folder.trial("its sibling", 0.1),
    ]
    assert [folder.states()[name] for name in held] == ["held"] * 3 and folder.served() == "good"
    folder.trial("cleared", 0.7, run="bad")
    assert folder.served() == "cleared"


def test_a_repeated_or_stale_request_changes_nothing(folder):
    for day, label in enumerate("abc", 1):
        folder.add(label, day)
    assert [folder.models.rollback(**WHO, request="r").name for _ in range(2)] == ["4", "4"]
    with pytest.raises(InputError, match="is now 4, not 3"):
        folder.models.rollback(**WHO, if_serving=3)
    assert folder.models.promote(3, **WHO, request="p").name == folder.models.promote(3, **WHO).name == "5"
    folder.models.rollback(**WHO)
    assert folder.models.promote(3, **WHO, request="p").name == "5" and folder.served() == "b"


def test_a_version_that_comes_during_a_rollback_stops_it(folder, monkeypatch):
    folder.add("a", 1), folder.add("b", 2)
    place = type(folder.base.store).place

    def overtaken(*arguments):
        monkeypatch.undo()
        folder.add("c", 3)
        return place(*arguments)

    monkeypatch.setattr(type(folder.base.store), "place", overtaken)
    with pytest.raises(InputError, match="is now 3, not 2"):
        folder.models.rollback(**WHO)
    assert folder.served() == "c" and sorted(os.listdir(folder.path)) == [".last-version-3", "1", "2", "3"]


def test_a_polling_server_sees_only_whole_versions_whatever_happens_at_once(folder):
    folder.add("first", 1), folder.add("second", 1)
    done, seen = threading.Event(), []

    def poll():
        while not done.wait(0.001):
            version = folder.path / served_version(folder.base)
            seen.append(int(version.name))
            assert folder.label(version.name) == (version / "variables/data").read_text()

    def act(day):
        try:
            folder.add(f"day {day}", day) if day % 3 else folder.models.rollback(**WHO)
        except InputError as error:
            assert "is now" in str(error) or "no earlier" in str(error)

    with ThreadPoolExecutor(6) as pool:
        polling = pool.submit(poll)
        try:
            list(pool.map(act, random.Random(1).sample(range(1, 25), 24)))
        finally:
            done.set()
        polling.result()
    versions = Listing(folder.base).versions
    assert seen == sorted(seen) and len(set(seen)) > 1
    assert [each.served_for for each in versions] == sorted(each.served_for for each in versions)
    assert [each.action.replaced for each in versions[1:]] == [each.name for each in versions[:-1]]


def test_a_refused_model_is_kept_with_both_sets_of_figures_and_can_be_promoted(folder):
    folder.add("a", 1, comparison=compared(None))
    name = folder.add("b", 2, comparison=compared("1", "auc is too low."))
    refused = folder.models.show(name)
    assert (refused.state, refused.action.reason) == ("refused", "auc is too low.")
    assert refused.provenance.comparison == compared("1", "auc is too low.")
    assert folder.served() == folder.origin(3) == "a"
    assert folder.models.promote(refused.uri, **WHO).name == "2" and folder.states()[name] == "promoted"


def test_a_model_that_was_not_compared_with_the_served_one_is_held(folder):
    folder.add("a", 1), folder.add("b", 2)
    for label, comparison, reason in [
        ("c", compared("1"), "Version 2 came after"),
        ("d", compared(None), "Version 2 came after"),
        ("e", compared("2", problem="No column x."), "could not be compared with version 2. No column x."),
    ]:
        held = folder.models.show(folder.add(label, 3, comparison=comparison))
        assert held.state == "held" and reason in held.action.reason
    assert folder.add("f", 3, comparison=compared("2")) == "3"


def test_an_approval_that_comes_late_does_not_take_the_served_model_back(folder):
    early, late, unwanted = (folder.add(f"day {day}", day, policy={"require_approval": True}) for day in (1, 2, 3))
    assert served_version(folder.base) is None
    assert folder.models.promote(late, **WHO).name == "1"
    approved = folder.models.promote(early, **WHO)
    assert (approved.state, folder.served(), folder.origin(2)) == ("backfill", "day 2", "day 1")
    assert folder.models.promote(early, **WHO) == approved
    assert folder.models.reject(unwanted, **WHO).state == "rejected" and folder.models.history()[0].kind == "reject"
    with pytest.raises(InputError, match="roll back to it"):
        folder.models.promote(approved.name, **WHO)
    assert folder.models.rollback(approved.name, **WHO).served_for == december(2) and folder.served() == "day 1"


@pytest.mark.parametrize("is_backfill", [False, True])
def test_a_sweep_leaves_its_best_model_in_place_in_any_order_of_ending(tmp_path, is_backfill):
    for number, order in enumerate(itertools.permutations([0.19, 1.023, None])):
        folder = Folder(tmp_path / str(number))
        folder.add("before", 9 if is_backfill else 1)
        for loss in order:
            folder.trial(str(loss), loss)
        assert (folder.origin(6), folder.served()) == ("0.19", "before" if is_backfill else "0.19")


@pytest.mark.parametrize("day", [5, 20])
def test_the_runs_of_a_sweep_may_end_at_once(folder, day):
    folder.add("before", 10)
    losses = random.Random(day).sample(range(1, 9), 8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda loss: folder.trial(str(loss), loss, day), losses))
    served = [folder.label(each.name) for each in Listing(folder.base).versions[1:]]
    assert folder.origin(day + 1) == "1" and served == sorted(served, reverse=True)


@pytest.mark.parametrize(("day", "expected"), [(20, "served"), (5, "before")])
def test_a_model_is_compared_with_that_of_its_own_time_and_not_with_a_rival(folder, day, expected):
    folder.add("before", 1), folder.add("served", 10), folder.trial("rival", 0.1, day)
    for run, label in [("other", expected), ("rival", "rival")]:
        like = Provenance("", run, None, {}, None, december(day), sweep="sweep")
        assert folder.label(baseline_of(Listing(folder.base), like).name) == label


def test_a_sweep_that_is_cleared_is_ranked_by_the_latest_model_of_each_run(folder):
    folder.trial("a1", 0.1, run="a"), folder.trial("b1", 0.2, run="b")
    assert folder.trial("b2", 0.5, run="b").startswith("outranked-") and folder.served() == "a1"
    folder.trial("spoiled", 0.9, run="a", comparison=compared("1", "auc is too low."))
    assert folder.served() == "a1"
    folder.trial("a2", 0.6, run="a")
    assert folder.served() == "b2"
    folder.trial("another day", 9, day=6)
    assert folder.served() == "another day"


@pytest.mark.parametrize(
    ("first", "second", "best_by", "verdict"),
    [
        ({"loss": 1, "val_loss": 1}, {"loss": 0, "val_loss": 2}, None, "outranked"),
        ({"loss": 1, "val_auc": 0.6}, {"loss": 2, "val_auc": 0.7}, None, "served"),
        ({"val_loss": 1, "score": 1}, {"val_loss": 2, "score": 2}, "max score", "served"),
        ({"score": 1}, {"score": 2}, None, "held"),
        ({"loss": 2}, {"loss": 1}, "val_loss", "held"),
    ],
)
def test_a_sweep_is_ranked_by_a_metric_whose_direction_is_known(folder, first, second, best_by, verdict):
    folder.add("a", 1, sweep="s", metrics=first)
    name = folder.add("b", 1, sweep="s", metrics=second, policy={"best_by": best_by})
    assert folder.states()[name] == verdict


def test_the_names_of_the_usual_metrics_tell_their_direction():
    lower = ["val_loss", "mse", "val_rmse", "mae", "mape", "mean_squared_error", "binary_crossentropy"]
    higher = ["acc", "val_sparse_categorical_accuracy", "auc_1", "f1_score", "r2_score", "mean_iou", "Recall"]
    assert [Ranking.parse(name).is_higher_better for name in lower + higher] == [False] * 7 + [True] * 7
    assert [Ranking.parse(name) for name in ("learning_rate", "rows", "accuracy_loss")] == [None] * 3


def test_retention_keeps_what_is_served_what_comes_before_it_and_what_a_run_reads(folder):
    write_files(folder.path, {"1/saved_model.pb": "by hand"})
    os.utime(folder.path / "1", (0, 0))
    for day in range(2, 8):
        folder.add(f"day {day}", day)
    folder.models.rollback(5, **WHO)
    held = [folder.add(f"held {n}", 9, policy={"require_approval": True}) for n in range(2)]
    backfills = [folder.add(f"backfill {day}", day) for day in (3, 1)]
    run, file_systems = RunFolder(folder.base.parent, "reader"), folder.client.file_systems
    plan = Plan("job", {}, Policy(), {START_FROM_VARIABLE: InputPlan(f"{folder.path}/2/model.keras", "copy", True, [])})
    retention.mark_in_use(plan, run, file_systems)

    assert folder.prune(1) == ["3", "5", "6", backfills[0]]
    assert set(folder.states()) == {"1", "2", "4", "7", "8", *held, backfills[1]}
    assert folder.models.rollback_target().name == "4" and not (folder.path / "3").exists()
    assert [each.kind for each in folder.models.history() if each.model == "3"] == ["remove", "publish"]
    assert folder.add("day 6", 6) == "6" and folder.served() == "day 5"
    with pytest.raises(InputError, match="has been removed"):
        folder.models.rollback(3, **WHO)

    os.utime(next(folder.path.glob(".in-use-*")), (0, 0))
    run.write_submission(1, {})
    assert folder.prune(1) == []
    retention.release(plan, run, file_systems)
    assert folder.prune(1) == ["2"]


def test_a_model_that_is_removed_while_it_is_copied_is_not_served(folder, monkeypatch):
    for day in (1, 2, 3):
        folder.add(f"day {day}", day)
    create = type(folder.base.store).create

    def removing(store, path, chunks):
        create(store, path, chunks)
        if path.endswith("saved_model.pb"):
            folder.prune(2)

    monkeypatch.setattr(type(folder.base.store), "create", removing)
    with pytest.raises(InputError, match="removed while it was being copied"):
        folder.models.rollback(1, **WHO)
    assert folder.served() == "day 3"


def test_a_listing_reads_an_index_and_not_every_version(folder, monkeypatch):
    group = grp.getgrgid(os.getgid()).gr_name
    for day in range(1, 26):
        folder.add(f"day {day}", day, group=group, comparison=compared(str(day - 1)))
    copy = folder.models.rollback(**WHO)
    assert [path.stat().st_mode & 0o777 for path in (Path(copy.uri), folder.path / ".index.json")] == [0o750, 0o640]
    read, paths = type(folder.base.store).read, []
    monkeypatch.setattr(type(folder.base.store), "read", lambda *each: paths.append(each[1]) or read(*each))
    listed = folder.models.list()
    assert len(listed) == 26 and len(paths) <= 8
    (folder.path / ".index.json").write_text("damaged")
    assert folder.models.list() == listed
    shutil.rmtree(folder.path / "2")
    write_files(folder.path, {"2/saved_model.pb": "by hand"})
    assert next(each for each in folder.models.list() if each.name == "2").provenance is None


def test_the_command_lists_rolls_back_and_promotes_a_folder_of_the_first_release(folder):
    for number in "12":
        shutil.copytree(CHECKOUT / "tests/data/release-0.1/models/1", folder.path / number)
    record = folder.path / "2/assets.extra/tony-run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"key": "other", "run": "second"}))

    def tony(action, *arguments):
        return CliRunner().invoke(app, ["models", action, str(folder.path), *arguments], catch_exceptions=False).stdout

    assert "loss 2.87" in tony("list") and "second" in tony("show")
    assert f"Serving {folder.path}/3, a copy of 1." in tony("rollback", "--reason", "[bold]worse")
    assert (folder.path / "3/model.keras").read_bytes() == (folder.path / "1/model.keras").read_bytes()
    assert "Serving" in tony("promote", "2", "--reason", "it was fine", "--if-serving", "3")
    assert json.loads(tony("show", "--json"))["provenance"]["run"] == "second"
    assert [each["name"] for each in json.loads(tony("list", "--json"))][:2] == ["4", "3"]
    assert "[bold]worse" in tony("history")


def test_bad_requests_are_refused_with_their_cause(folder):
    with pytest.raises(InputError, match="There is no folder"):
        folder.models.list()
    folder.add("a", 1), folder.add("b", 2)
    refused = folder.add("c", 3, comparison=compared("2", "auc is too low."))
    for action, message in [
        (lambda: folder.models.show("../models/1"), "has no model"),
        (lambda: folder.models.rollback(by="operator", reason=" "), "reason: must be text"),
        (lambda: folder.models.rollback(2, **WHO), "is being served already"),
        (lambda: folder.models.rollback(refused, **WHO), "To serve it, promote it"),
        (lambda: folder.models.promote(1, **WHO), "roll back to it"),
        (lambda: folder.models.reject("2", **WHO), "Only a model that is held"),
    ]:
        with pytest.raises(InputError, match=message):
            action()
    assert len(folder.models.history()) == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"publish_to": None}, "compare: needs publish_to"),
        ({"inputs": {"test": "x"}}, "compare.data: "),
        ({"inputs": {"valid": {"path": "x", "mode": "share"}}}, "compare.data: must name an input with mode"),
        ({"compare": {"data": "valid", "label": "y", "margins": {"f1": 0}}}, "'auc', 'accuracy'"),
        ({"compare": {"data": "valid", "label": "y", "margins": {"auc": "nan"}}}, "compare.margins.auc"),
        ({"keep_versions": 0}, "keep_versions"),
    ],
)
def test_a_job_that_could_not_be_compared_is_refused(fields, message):
    compare = {"data": "valid", "label": "y", "margins": {"auc": 0.01}}
    with pytest.raises(InputError, match=message):
        Job(**{"command": "x", "publish_to": "m", "inputs": {"valid": "x"}, "compare": compare, **fields})
