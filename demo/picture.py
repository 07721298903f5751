"""The pictures in the README and the docs."""

from pathlib import Path

from demo.airflow_api import AirflowApi
from demo.browser import chromium_page


def save_training_tab(airflow: AirflowApi, task_page: str, file: Path) -> None:
    _save(airflow, f"{task_page}/plugin/training", "#lines:has-text('Epoch')", file)


def save_models_tab(airflow: AirflowApi, dag: str, file: Path) -> None:
    """With its refused model chosen."""
    _save(airflow, f"dags/{dag}/plugin/models", "#provenance dd", file, click="#versions .refused")


def _save(airflow: AirflowApi, path: str, drawn_last: str, file: Path, click: str = "") -> None:
    with chromium_page(1900, 1150) as page:
        page.context.add_cookies([{"name": "_token", "value": airflow.token("admin"), "url": airflow.url}])
        page.goto(f"{airflow.url}/{path}")
        tab = page.frame_locator("iframe")
        tab.locator(drawn_last).first.wait_for()
        if click:
            tab.locator(click).first.click()
            tab.locator("#verdict").wait_for()
        page.screenshot(path=file)
