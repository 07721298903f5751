"""The operators on a folder of versions, in a live Airflow."""

import os

import pytest

from tests.support.airflow_rig import DagRun
from tests.support.rig import write_files

pytestmark = pytest.mark.slow

TRIAL = """
from airflow_tony import training
training.report(loss=float(os.environ["LOSS"]))
(OUTPUT / "model.keras").write_text(os.environ["LOSS"])
"""


def test_the_best_of_a_sweep_waits_for_a_person_and_is_then_rolled_back_and_promoted_by_tasks(airflow, local):
    folder = write_files(local.gate / "models", {"1/model.keras": "by hand"})
    os.utime(folder / "1", (0, 0))
    run, models = DagRun(airflow, "approved", local, TRIAL), local.client.models(folder)
    question = airflow.wait_for("the question", lambda: airflow.api("GET", f"{run.tasks}/approve/-1/hitlDetails"))
    best, worse = (run.result("train", index) for index in (0, 1))
    assert (best["verdict"], best["published"], worse["verdict"]) == ("held", None, "outranked")
    assert "| loss | 0.19 |" in question["body"] and models.show().name == "1"

    run.until("approve", "awaiting_input")
    run.until_the_scheduler_has_seen_exits(3)  # or it takes the late one for a failure of the resumed task
    answer = {"chosen_options": ["Approve"], "params_input": {"reason": "the loss is fine"}}
    airflow.api("PATCH", f"{run.tasks}/approve/-1/hitlDetails", answer)
    assert run.until_ended() == "success"
    promoted, rolled_back, approved = models.history()[:3]
    assert (approved.model, approved.by, approved.reason) == ("2", "admin", "the loss is fine")
    assert (rolled_back.kind, rolled_back.source, promoted.kind, promoted.source) == ("rollback", "1", "promote", "2")
    assert rolled_back.by == f"task approved.rollback of {run.id}, triggered by admin"
    assert [(folder / f"{number}/model.keras").read_text() for number in (2, 3, 4)] == ["0.19", "by hand", "0.19"]
    assert [each["state"] for each in run.result("list")][:3] == ["served", "earlier", "rolled_back"]
    task_instance = {"dag_id": "approved", "run_id": run.id, "task_id": "train", "map_index": 0}
    assert run.result("show")["provenance"]["airflow"] == task_instance
    events = airflow.api("GET", "assets/events?source_dag_id=approved&order_by=timestamp")["asset_events"]
    assert [each["extra"]["uri"] for each in events] == [f"{folder}/2", f"{folder}/3"]
