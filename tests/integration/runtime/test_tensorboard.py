"""TensorBoard in a real browser, through YARN's own proxy."""

import re

import pytest
import requests

from tests.support.browser import browser_page
from tests.support.rig import eventually
from tests.support.tables import job_with_tensorflow

pytestmark = pytest.mark.slow

# The first start goes 20 steps past its checkpoint, and every start's loss tells which it was.
DRAWS = """
    import tensorflow as tf
    from airflow_tony.training._checkpoints import checkpointer
    checkpointer._REPORT_SECONDS = -1
    loop = training.Loop(tf.Variable(0), checkpoint_every=30)
    for step in loop.steps(100):
        loop.report(loss=1 / (step + 1), attempt=ATTEMPT)
        if (ATTEMPT, step) == (0, 50):
            wait_for("crash")
            os._exit(1)
        if step == 80:
            wait_for("go")
"""


def get(url, **parameters):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, params=parameters, timeout=120)


def curve(url):
    response = get(f"{url}data/plugin/scalars/scalars", run="worker-0/train", tag="attempt")
    return [(step, value) for _, step, value in response.json()] if response.ok else []


def expected_curve(last_step):
    return [(step, int(step > 30)) for step in range(1, last_step + 1)]


def test_one_curve_across_a_restart_is_drawn_behind_the_tracking_url_and_is_there_afterwards(yarn):
    yarn.submit(job_with_tensorflow(yarn, DRAWS, restarts=1, warm_start=False))
    yarn.until(lambda status: (status.checkpoint_step, status.step) == (30, 50))
    yarn.open("crash")
    status = yarn.until(lambda status: status.step == 80 and status.tensorboard)
    tracking_url = yarn.yarn_report(status.application_id)["trackingUrl"]
    eventually(lambda: curve(status.tensorboard) == expected_curve(80))

    with browser_page() as page:
        answers = []
        page.goto(tracking_url)
        page.on("response", lambda response: answers.append((response.status, response.url)))
        page.goto(page.get_by_role("link", name="TensorBoard", include_hidden=True).evaluate("link => link.href"))
        page.locator("scalar-card .series-view > svg path[d*=L]").first.wait_for(state="attached")
        page.screenshot(path=yarn.folder / "time-series.png")
        page.get_by_role("tab", name="Scalars").click()
        page.locator("tf-scalar-card path.line[d*=L]").first.wait_for(state="attached")
        page.screenshot(path=yarn.folder / "scalars.png")
    assert [
        each for each in answers if each[0] >= 400 or not each[1].startswith((tracking_url, "data:", "blob:"))
    ] == []

    yarn.open("go")
    assert (yarn.wait().state, yarn.status().tensorboard) == ("succeeded", None)
    command = yarn.start_tony("tensorboard", yarn.run)
    url = re.search(r"http://\S+", command.stdout.readline())[0]
    eventually(lambda: curve(url)[:100] == expected_curve(100))
    command.terminate()
    assert command.wait(60) == 0
    with pytest.raises(requests.ConnectionError):
        get(url)


@pytest.mark.parametrize(
    ("memory", "message"), [("2g", "Add tensorboard to the environment"), ("256m", "no memory to spare")]
)
def test_the_page_needs_its_secret_and_says_why_it_is_empty(local, memory, message):
    local.submit(local.job('wait_for("go")', roles={"worker": {"memory": memory}}))
    url = local.until(lambda status: status.state == "running" and status.tensorboard).tensorboard
    assert message in get(url).text and get(re.sub(r"\w+/$", "", url)).status_code == 404
    local.open("go")
    assert local.wait().state == "succeeded"
    assert "wrote nothing into TONY_TENSORBOARD_DIR" in local.tony("tensorboard", local.run).stderr
