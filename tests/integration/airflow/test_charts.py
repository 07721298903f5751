"""The Training tab's curves as Chromium draws them."""

import re
from urllib.parse import urlsplit

import msgspec
import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, drawn, save_screenshot
from tests.support.rig import CHECKOUT

pytestmark = pytest.mark.slow

REPORTS = """
import math
from airflow_tony import training
if TASK == "worker:1":
    training.report(1, elsewhere=5)
    training.report(2, elsewhere=7)
    sys.exit(tell("reported"))
for step in range(1, 2001):
    training.report(
        step,
        rate=0.1 if step <= 1000 else 0.01,
        constant=3,
        diverged=1 / step**0.3 if step < 1500 else math.nan,
        spiked=math.inf if step == 400 else 9 if step == 777 else math.sin(step),
        never=-math.inf,
        narrow=1 + step * 1e-9,
    )
    if step % 500 == 0:
        training.report(rare=min(step, 1000))
wait_for("reported")
raise ValueError("after the last step")
"""


def test_the_page_draws_what_each_task_reported_with_labels_that_differ(local):
    local.succeed(local.job("from airflow_tony import training; training.report(1, rate=5)"))
    assert local.finish(local.job(REPORTS, workers=2), fresh=True).state == "failed"
    details = local.client.run(local.run).details

    def answer(route):
        name = urlsplit(route.request.url).path.removeprefix("/tony/")
        if name in ("run", "logs"):
            content = {**details.report(), "airflow_tries": []} if name == "run" else details.log_of_start("tony", "")
            route.fulfill(body=msgspec.json.encode(content))
        else:
            route.fulfill(path=CHECKOUT / "airflow_tony/_airflow/web/static" / name.removeprefix("static/"))

    with browser_page() as page:
        page.route("**/*", answer)
        page.goto("http://localhost/tony/training.html")
        expect(page.locator("#lines")).to_contain_text("Starting 2 tasks")
        expect(page.locator("#marks tr").first).to_contain_text(re.compile("Try 2 failed.* ValueError: after the last"))
        figures = {each.locator("figcaption span").inner_text(): each for each in page.locator("figure").all()}
        charts = {name: drawn(figure) for name, figure in figures.items()}
        texts = {name: figure.locator("b, small").all_text_contents() for name, figure in figures.items()}
        save_screenshot(page, "curves")

    curves = {name: dict(chart["lines"][0]["points"]) for name, chart in charts.items()}
    marked = {name: [x for x, y in chart["lines"][-1]["points"] if y] for name, chart in charts.items()}
    assert (curves["rate"][1000], curves["rate"][1001], set(curves["constant"].values())) == (0.1, 0.01, {3})
    assert charts["rate"]["lines"][1] == {"label": "try 1", "points": [[1, 5]]}
    assert curves["rare"] == {500: 500, 1000: 1000, 1500: 1000, 2000: 1000}
    assert (curves["elsewhere"], texts["elsewhere"]) == ({1: 5, 2: 7}, ["7", ""])
    assert texts["diverged"] == ["NaN", "NaN: first at step 1,500"] and curves["diverged"][1499] > 0
    assert (marked["diverged"][0], marked["diverged"][-1], marked["spiked"]) == (1500, 2000, [400])
    assert (curves["spiked"][400], curves["spiked"][777], texts["spiked"][1]) == (None, 9, "∞: first at step 400")
    assert (texts["never"][0], set(curves["never"].values())) == ("-∞", {None})
    for labels in (chart[axis] for chart in charts.values() for axis in "xy"):
        assert len(set(labels)) == len(labels) > 1
