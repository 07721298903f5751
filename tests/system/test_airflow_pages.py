"""The Models and Compare tabs in a browser, over a study that a real Airflow has run."""

import json
import re
from datetime import datetime, timezone
from urllib.parse import urljoin

import requests
from playwright.sync_api import expect

from airflow_tony._core.models.publishing import publish
from airflow_tony._core.models.records import Comparison, Figures, Provenance
from tests.support.airflow_rig import DagRun
from tests.support.browser import drawn, fact, log_in, logged_in, save_screenshot
from tests.support.rig import write_files

TRIAL = """
from airflow_tony import training
rate = float(sys.argv[1].partition("=")[2])
for step in (1, 2, 3):
    training.report(step, loss=rate / step)
(OUTPUT / "model").write_text(f"rate {rate}")
"""
HOSTILE = "<img src=x> is not a picture"


def publish_by_hand(rig, folder, day, loss, comparison=None):
    output = write_files(rig.folder / f"output-{day}", {"model": f"day {day}"})
    date = datetime(2013, 1, day, tzinfo=timezone.utc)
    record = Provenance(f"key-{day}", f"run-{day}", 3, {"loss": loss}, None, date, comparison=comparison)
    return publish(rig.locate(str(output)), rig.locate(str(folder)), None, record).name


def post(airflow, user, query, headers=(), **body):
    with requests.Session() as session:
        session.trust_env = False
        content = json.dumps({"name": "1", "reason": "because", "serving": "3", **body})
        return session.post(
            f"{airflow.url}/tony/versions/rollback",
            content,
            params=query,
            headers={"Content-Type": "application/json", **dict(headers)},
            cookies={"_token": airflow.token(user)} if user else {},
            timeout=60,
        ).status_code


def check_the_trials(page, airflow):
    page.goto(f"{airflow.url}/tony/compare?dag_id=tuned")
    expect(page.locator("#title")).to_have_text("3 trials of train, for the lowest loss")
    expect(page.locator("tbody td:nth-child(5)")).to_have_text(["0.3", "0.6", "1.2"])
    expect(page.locator("tr.chosen .best")).to_be_visible()
    assert sorted(line["points"][0] for line in drawn(page.locator("#overlay"))["lines"]) == [
        [1, 0.3],
        [1, 0.6],
        [1, 1.2],
    ]
    assert [x for x, _ in drawn(page.locator("#scatter"))["lines"][0]["points"]] == [0.3, 0.6, 1.2]
    page.get_by_role("button", name="loss", exact=True).click()
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["0.4", "0.2", "0.1"])
    page.locator("tbody input").first.uncheck()
    expect(page.locator("tbody input:checked")).to_have_count(2)
    save_screenshot(page, "compare-trials")
    page.locator("#dag-run").select_option(label="All")
    expect(page.locator("#title")).to_have_text("1 run of train")


def check_that_only_an_editor_on_airflows_own_page_can_act_on_the_dags_folder(airflow, dag_run, local, folder):
    other = local.folder / "other-models"
    for day in (1, 2, 3):
        publish_by_hand(local, other, day, 1)
    for key in ("return_value", "published", "tony_run"):
        edited = json.loads(json.dumps(dag_run.result("train", key=key)).replace(str(folder), str(other)))
        airflow.api("PATCH", f"{dag_run.tasks}/train/xcomEntries/{key}", {"value": edited})
    own = {"dag_id": "tuned", "folder": str(folder), "conn_id": local.run}
    assert [post(airflow, user, own) for user in (None, "viewer", "outsider")] == [401, 403, 403]
    foreign = [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in (*foreign, {"Content-Type": "text/plain"}):
        assert post(airflow, "admin", own, headers) == 403
    for changed in ({"folder": str(other)}, {"folder": f"{folder}/../other-models"}, {"conn_id": "tony_default"}):
        assert post(airflow, "admin", own | changed) == 403
    wrong = [{"reason": " "}, {"serving": "2"}, {"name": f"{other}/1"}, {"name": "../other-models/1"}]
    assert [post(airflow, "admin", own, **each) for each in wrong] == [422, 409, 409, 409]
    assert [local.client.models(str(each)).show().name for each in (folder, other)] == ["3", "3"]


def tabs(airflow):
    return [tab for plugin in airflow.api("GET", "plugins")["plugins"] for tab in plugin["external_views"]]


def act(page, button, reason):
    button.click()
    page.get_by_label("Reason").fill(reason)
    page.locator("#confirm").click()


def test_trials_are_compared_and_a_model_is_rolled_back_and_promoted_from_the_page(airflow, local):
    folder = airflow.models
    publish_by_hand(local, folder, 1, 0.3)
    publish_by_hand(local, folder, 2, 0.2)
    slices = [Figures(40, {"loss": 0.9}, {"loss": 0.25}, "carrier", HOSTILE)]
    worse = Comparison("2", Figures(100, {"loss": 0.5}, {"loss": 0.2}), slices, ["loss is 0.3 worse"])
    refused = publish_by_hand(local, folder, 3, 0.5, worse)
    dag_run = DagRun(airflow, "tuned", local, TRIAL)
    dag_run.until("train", "success")
    check_that_only_an_editor_on_airflows_own_page_can_act_on_the_dags_folder(airflow, dag_run, local, folder)

    with logged_in(airflow, 1400, 900) as page:
        check_the_trials(page, airflow)
        (tab,) = [each for each in tabs(airflow) if (each["name"], each["destination"]) == ("Models", "dag")]
        page.goto(urljoin(airflow.url, tab["href"].replace("{DAG_ID}", "tuned")))
        states = page.locator("#versions .badge")
        expect(states).to_have_text(["served", "refused", "earlier", "earlier"])
        assert [round(y, 3) for _, y in drawn(page.locator("#trends"))["lines"][-1]["points"]] == [0.3, 0.2, 0.1]
        assert f"/dags/tuned/runs/{dag_run.id}/tasks/train" in fact(page, "Airflow run").locator("a").get_attribute(
            "href"
        )
        expect(fact(page, "Parameters")).to_have_text("rate 0.3")
        states.nth(1).click()
        expect(page.locator("#verdict")).to_have_text("loss is 0.3 worse")
        expect(page.locator("#comparison tr").last).to_have_text(f"carrier {HOSTILE}400.9 vs 0.25")
        save_screenshot(page, "models-light")

        act(page, page.get_by_role("button", name="Roll back to version 2"), HOSTILE)
        expect(page.locator("#outcome")).to_have_text("Version 4 is now served. It is a copy of version 2.")
        expect(page.locator("#events tbody tr").first).to_contain_text(
            f"Rolled back to version 2 as version 4admin{HOSTILE}"
        )
        expect(states).to_have_text(["served", "rolled back", "refused", "earlier", "earlier"])
        assert (folder / "4/model").read_text() == "day 2" and page.locator("img").count() == 0
        (logged,) = airflow.api("GET", "eventLogs?dag_id=tuned&event=tony_rollback")["event_logs"]
        events = airflow.api("GET", "assets/events?order_by=-timestamp&limit=1")["asset_events"]
        assert [(each["extra"]["uri"], each["extra"]["metrics"]) for each in events] == [(f"{folder}/4", {"loss": 0.2})]
        assert (logged["owner"], json.loads(logged["extra"])["reason"]) == ("admin", HOSTILE)

        page.emulate_media(color_scheme="dark")
        promote = page.locator("#versions tr", has=page.locator(".refused")).get_by_role("button", name="Promote")
        promote.click()
        local.client.models(str(folder)).rollback("1", by="someone", reason="meanwhile")
        page.get_by_label("Reason").fill("on a page that is out of date")
        page.locator("#confirm").click()
        expect(page.locator("#refusal")).to_contain_text("is now 5, not 4")
        expect(fact(page, "Served")).to_have_text("version 5")
        save_screenshot(page, "models-dark")
        page.get_by_role("button", name="Cancel").click()
        act(page, promote, "the labels were wrong")
        expect(page.locator("#outcome")).to_have_text(re.compile(f"^backfill-20130103.* a copy of {refused}"))

        log_in(page, airflow, "viewer")
        page.reload()
        expect(states).to_have_count(7)
        expect(page.get_by_role("button", name=re.compile("Roll back|Promote"))).to_have_count(0)
