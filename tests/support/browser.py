"""The demo's Chromium, for tests that are skipped without it."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from demo.browser import chromium_page
from tests.support.rig import require

_DRAWN = """canvas => {
    const { data, scales } = Chart.getChart(canvas);
    const labels = (axis) => scales[axis].ticks.map((tick) => tick.label);
    const lines = data.datasets.map((each) => ({ label: each.label, points: each.data.map(({ x, y }) => [x, y]) }));
    const isInside = ([x, y]) => y === null || (x >= scales.x.min && x <= scales.x.max);
    if (!lines.every(({ points }) => points.every(isInside))) throw new Error("A point lies outside the chart.");
    return { lines, x: labels("x"), y: labels("y") };
}"""


@contextmanager
def browser_page(width=1400, height=900):
    require("chromium")
    expect.set_options(timeout=120_000)
    with chromium_page(width, height) as page:
        yield page


@contextmanager
def logged_in(airflow, width=1700, height=1500):
    """Fails if a script of our own pages has raised an error."""
    with browser_page(width, height) as page:
        errors = []
        page.on("pageerror", lambda error: "/tony/static/" in (error.stack or "") and errors.append(error.stack))
        log_in(page, airflow, "admin")
        try:
            yield page
        finally:
            assert errors == []


def log_in(page, airflow, user):
    page.context.clear_cookies()
    page.context.add_cookies([{"name": "_token", "value": airflow.token(user), "url": airflow.url}])


def save_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def drawn(box):
    """The lines of the chart in an element, and the labels on its axes."""
    return box.locator("canvas").evaluate(_DRAWN)


def fact(tab, name):
    return tab.locator("dl div").filter(has=tab.get_by_text(name, exact=True)).locator("dd").first
