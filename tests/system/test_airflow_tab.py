"""What Airflow shows of one run: the Training tab in a browser, the log, links, the asset, lineage and metrics."""

import json
import re
from urllib.parse import urlencode

import requests
from playwright.sync_api import expect

from tests.support.airflow_rig import DagRun
from tests.support.browser import drawn, fact, logged_in, save_screenshot
from tests.support.rig import eventually

HOSTILE = "<img src=x onerror=document.title='taken'> ::endgroup::"
CRASHES_ONCE = f"""
from airflow_tony import training
ballast = bytearray(b"x" * 100 * 2**20)
print({HOSTILE!r}, "from", TASK)
for step in range(load() + 1, 7):
    training.report(step, {{"loss": 1 / step, "<b>bold</b>": step}}, total_steps=100)
    time.sleep(0.7)
    if step == 3:
        save(step)
        training.commit()
    if (step, ATTEMPT, TASK) == (5, 0, "worker:1"):
        raise ValueError({HOSTILE!r})
while not (GATE / "go").exists():
    busy_until = time.process_time() + 0.01  # enough for the tab to show some use of the CPU
    while time.process_time() < busy_until:
        pass
    time.sleep(0.1)
(OUTPUT / "saved_model.pb").write_text("trained")
"""


def get(airflow, user, route, follows_redirects=True, **query):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"Bearer {airflow.token(user)}"} if user else {}
        return session.get(
            f"{airflow.url}/tony/{route}", params=query, headers=headers, timeout=60, allow_redirects=follows_redirects
        )


def brightness(tab):
    return int(re.search(r"\d+", tab.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))[0])


def test_a_run_shows_in_the_tab_the_log_the_links_the_asset_the_lineage_and_the_metrics(airflow, yarn):
    data = yarn.put({"part-0": "1"})
    airflow.unpause("consumer")
    dag_run = DagRun(airflow, "shown", yarn, CRASHES_ONCE, data=data)
    dag_run.until("train", "deferred")
    with logged_in(airflow) as page:
        asked = []
        page.on("request", lambda request: request.frame.parent_frame and asked.append(request.url))
        page.goto(dag_run.links("train")["Job logs"])
        tab = page.frame_locator("iframe")
        expect(tab.locator("#marks")).to_contain_text(f"ValueError: {HOSTILE}")
        expect(tab.locator("#tasks tr").last).to_contain_text(
            re.compile(r"running\S+6.+\d+ s ago1\d\d MiB of 512 MiB(0\.(?!00)|1\.)\d\d of 1 vcore")
        )
        expect(tab.locator("#marks")).to_contain_text("Checkpoint 1 (step 3)")
        expect(tab.locator("figcaption span")).to_have_text(["loss", "<b>bold</b>"])
        expect(tab.locator("#lines")).to_contain_text(f"{HOSTILE} from worker:0")
        tab.locator("#source").select_option("worker:1")
        expect(tab.locator("#lines")).to_have_text(f"{HOSTILE} from worker:1")
        expect(tab.locator("#start option")).to_have_text(["Try 1, start 1", "Try 1, start 2"])
        tab.locator("#start").select_option(index=0)
        expect(tab.locator("#lines")).to_contain_text("Traceback")
        expect(fact(tab, "Step")).to_have_text("6 of 100")
        expect(tab.locator("#time-parts")).to_contain_text(re.compile("Queue.*Start.*Compute and input.*Checkpoints"))
        assert tab.locator("img").count() == 0 and brightness(tab) > 200
        save_screenshot(page, "running-light")

        application = dag_run.links("train")["YARN application"]
        assert application == f"{yarn.sandbox.urls()['YARN']}/cluster/app/{yarn.status().application_id}"
        board = dag_run.links("train")["TensorBoard"]
        with page.context.expect_page() as opened:
            tab.get_by_text("YARN application").click()
        opened.value.wait_for_url(application)
        opened.value.close()

        yarn.open("go")
        dag_run.until("train", "success")
        page.emulate_media(color_scheme="dark")
        expect(tab.locator("#marks")).to_contain_text("Try 1 succeeded")
        expect(tab.locator("#tasks")).to_contain_text("at peak")
        assert brightness(tab) < 50 and dag_run.links("train")["TensorBoard"] == board
        save_screenshot(page, "ended-dark")
        assert asked and all(url.startswith(airflow.url) for url in asked)

    task = {"dag_id": "shown", "run_id": dag_run.id, "task_id": "train", "source": "tony"}
    steps = [step for step, _ in get(airflow, "admin", "run", **task).json()["curves"]["loss"]]
    assert steps == sorted(set(steps)) and steps[0] <= 3 and steps[-1] == 6
    for route in ("training", "run", "logs"):
        codes = [get(airflow, user, route, **task).status_code for user in (None, "outsider", "logless", "admin")]
        assert codes == [401, 403, 403, 200]

    log = dag_run.log("train")
    outline = re.findall(r"^::group::((?:Submit|Wait|Train).*)|^\[tony\] (Restart 1)", log, re.MULTILINE)
    assert ["".join(each) for each in outline if "Waiting" not in each[0]] == [
        "Submitting",
        "Training from the beginning",
        "Restart 1",
        "Training from checkpoint 1 (step 3)",
    ]
    assert log.count("(endgroup) from worker:0") == 2 and "from worker:1" not in log

    status = yarn.status()
    (consumer,) = airflow.wait_for(
        "a run", lambda: airflow.api("GET", "dags/consumer/dagRuns?state=success")["dag_runs"]
    )
    (extra,) = airflow.xcom("consumer", consumer["dag_run_id"], "read")
    assert (extra["uri"], extra["metrics"]) == (status.published, status.metrics)

    def completion():
        events = [json.loads(line) for line in airflow.lineage.read_text().splitlines()]
        return [each for each in events if (each["eventType"], each["job"]["name"]) == ("COMPLETE", "shown.train")]

    (event,) = eventually(completion)
    namespace = yarn.sandbox.urls()["HDFS"]
    assert [(each["namespace"], each["name"]) for each in event["inputs"]] == [(namespace, yarn.locate(data).path)]
    assert [f"hdfs://{each['name']}" for each in event["outputs"]] == [status.output, status.published]

    def sent(name):
        return [
            float(found[1]) for each in airflow.metrics if (found := re.search(rf"{name}.shown.train:([\d.]+)", each))
        ]

    assert sent("restarts") == [1] and len(sent("queue_wait")) == 1 and sent("queue_wait")[0] > 0
    assert max(sent("checkpoint_age")) > 0 == sent("checkpoint_age")[-1]


def shown(dag_run, task, map_index):
    ids = {"dag_id": dag_run.dag, "run_id": dag_run.id, "task_id": task, "map_index": map_index}
    answer = get(dag_run.airflow, "outsider", "run", **ids).json()
    return answer.get("run") or answer["notice"]


def check_the_connections_form_and_test_button(page, airflow, name):
    page.goto(f"{airflow.url}/connections")
    row = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
    row.get_by_label("Test Connection").click()
    expect(page.get_by_text("The local cluster answers")).to_be_visible()

    page.get_by_role("button", name="Add Connection").click()
    form = page.get_by_role("dialog")
    form.get_by_role("combobox").fill("TonY")
    page.get_by_role("option", name="TonY").click()
    expect(form.get_by_text("Hadoop user")).to_be_visible()
    form.get_by_role("button", name="Cluster", exact=True).click()
    expect(form.get_by_text("YARN's web address, as in")).to_be_visible()
    save_screenshot(page, "connection")
    assert re.search("Cluster.*ResourceManager URL.*WebHDFS URL.*Kerberos.*Advanced", form.text_content())


def check_comparing_the_mapped_tasks(page):
    page.get_by_role("link", name="Compare").click()
    tab = page.frame_locator("iframe")
    expect(tab.locator("#title")).to_have_text("2 runs of train")
    expect(tab.locator("th")).to_have_text(["", "Run", "State", "rate", "RATE", "Steps", "Took"])
    assert [line["points"] for line in drawn(tab.locator("#overlay"))["lines"]] == [[[1, 1]], [[1, 2]]]
    assert drawn(tab.locator("#scatter"))["lines"][0]["points"] == [[1, 1], [2, 2]]
    save_screenshot(page, "compare-mapped")
    for order in (["#0", "#1"], ["#1", "#0"]):
        tab.get_by_role("button", name="rate", exact=True).click()
        expect(tab.locator("tbody a")).to_have_text(order)
    tab.get_by_role("link", name="#1").click()
    page.wait_for_url("**/mapped/1/plugin/training")


def test_a_tab_shows_its_own_tasks_run_whatever_is_edited_and_the_connections_form_works(airflow, local):
    dag_run = DagRun(airflow, "sweep", local)
    secret = local.succeed(local.job("print('not for this DAG')")).run
    assert dag_run.until_ended() == "success"
    runs = [dag_run.result("train", index)["run"] for index in (0, 1)]
    for task in ("train", "watch"):
        edited = {**dag_run.result(task, 0, "tony_run"), "run": secret}
        airflow.api("PATCH", f"{dag_run.tasks}/{task}/xcomEntries/tony_run", {"value": edited, "map_index": 0})
        assert dag_run.result(task, 0, "tony_run") != dag_run.result(task, 1, "tony_run")
    assert shown(dag_run, "train", 0) == shown(dag_run, "watch", 0) == runs[0]

    moved = {**dag_run.connection, "extra": json.dumps({"root": str(local.folder / "moved")})}
    airflow.api("PATCH", f"connections/{local.run}", moved)
    assert shown(dag_run, "watch", 1) == runs[1]
    with logged_in(airflow) as page:
        check_the_connections_form_and_test_button(page, airflow, local.run)
        task_page = f"{airflow.url}/dags/sweep/runs/{dag_run.id}/tasks/train/mapped/1"  # with the rig's path prefix
        assert dag_run.result("train", 1, "_link_TonyLogsLink") == f"{task_page}/plugin/training#logs"
        page.goto(task_page)
        page.get_by_role("link", name="Training").click()
        tab = page.frame_locator("iframe")
        expect(tab.locator("#run")).to_have_text(runs[1])
        check_comparing_the_mapped_tasks(page)

        lacking = {**dag_run.connection, "extra": json.dumps({"hadoop_conf_dir": "/no/such/conf"})}
        airflow.api("PATCH", f"connections/{local.run}", lacking)
        page.reload()
        expect(tab.locator("#problem")).to_contain_text(
            re.compile("API server cannot read run .*/no/such/conf.*credentials")
        )

    task = {"run_id": dag_run.id, "task_id": "train"}
    assert "has submitted no training job" in get(airflow, "outsider", "run", dag_id="sweep", **task).text
    assert get(airflow, "outsider", "run", dag_id="~", **task).status_code == 422


CRASHES_AND_HANGS = """
from airflow_tony import training
print("attempt", ATTEMPT)
for step in range(1, 9001):
    training.report(step, loss=1 / step, epoch=2, total_steps=9000)
    time.sleep(0.3 * ATTEMPT)
    if (step, ATTEMPT) == (3, 0):
        raise KeyError("the first start")
    if (GATE / "hang").exists():
        wait_for("never")
"""


def test_the_tab_shows_a_hang_and_every_try_through_clears_and_marks_and_tensorboard_outlives_the_run(airflow, local):
    dag_run = DagRun(airflow, "cleared", local, CRASHES_AND_HANGS)
    tab = f"{airflow.url}/tony/training?{urlencode({'dag_id': 'cleared', 'run_id': dag_run.id, 'task_id': 'train'})}"
    dag_run.until("train", "deferred")
    application = local.until(lambda status: status.restarts == 1).application_id
    links = dag_run.links("train")

    def opens(link):
        route = links[link].partition("/tony/")[2]
        return get(airflow, "admin", route, follows_redirects=False).headers["Location"]

    assert opens("YARN application").endswith("/tasks/train/plugin/training")  # the local cluster has no page
    assert opens("TensorBoard").startswith("../tensorboard/")
    packages = local.record.packages(local.record.epochs()[0])
    eventually(packages.stat)
    packages.append(b"tensorboard==2.20.0\n")
    assert opens("TensorBoard") == local.status().tensorboard

    dag_run.clear("train")
    dag_run.until("train", "deferred", 2)
    assert (local.status().state, local.live_applications()) == ("running", [application])
    with logged_in(airflow, 1300, 900) as page:
        page.goto(tab)
        figures = [r"\d+ of 9,000", "2", "steps/s|s/step", r"\d (min|h)", r"\d s ago"]
        expect(page.locator("#progress dd")).to_have_text([re.compile(each) for each in figures])
        expect(page.locator("#lines")).to_have_text("attempt 1")
        page.locator("#start").select_option(label="Try 1, start 1")
        expect(page.locator("#lines")).to_have_text(re.compile(r"^attempt 0\s.*KeyError: 'the first start'$", re.S))
        local.open("hang")
        expect(page.locator("#stalled")).to_contain_text(re.compile(r"no step for \d+ s, and the longest pause"))
        expect(fact(page, "Time left")).to_have_text("unknown")
        save_screenshot(page, "hung")

        # The next try wipes the XComs, and is marked before it has come to its submit.
        airflow.api("POST", "variables", {"key": f"hold-{dag_run.id}", "value": "true"})
        dag_run.clear("train")
        dag_run.until_logged("train", "Holding", 3)
        assert dag_run.links("train") == links
        dag_run.mark("train", "failed")
        eventually(lambda: local.status().state == "killed" and not local.live_applications())

        airflow.api("PATCH", f"variables/hold-{dag_run.id}", {"key": f"hold-{dag_run.id}", "value": "fail"})
        dag_run.clear("train")
        dag_run.until("train", "failed", 4)
        page.reload()
        expect(page.locator("#submit-error")).to_have_text(
            "Try 4 could not submit its job. OSError: <b>no</b> job with ***"
        )
        jobs = [
            "Could not submit: OSError: <b>no</b> job with ***",
            "\N{EN DASH}",
            f"Attached to {application}",
            f"Submitted {application}",
        ]
        expect(page.locator("#tries td:last-child")).to_have_text(jobs)
        expect(fact(page, "Restarts")).to_have_text("1")
        expect(page.locator("#marks")).to_contain_text(re.compile("Try 1 was killed.*KeyError: 'the first start'"))
        expect(page.locator("#stalled")).to_be_hidden()
        save_screenshot(page, "tries")

        assert dag_run.links("train") == links
        page.goto(links["TensorBoard"])
        page.locator("scalar-card .series-view > svg path[d*=L]").first.wait_for(state="attached")
        save_screenshot(page, "tensorboard")
        scalars = f"{page.url.partition('/tony/')[2].partition('?')[0]}data/plugin/scalars/scalars"
    answers = [get(airflow, user, scalars, run="worker-0/reported", tag="loss") for user in ("admin", "outsider", None)]
    assert [each.status_code for each in answers] == [200, 403, 401]
    assert [step for _, step, _ in answers[0].json()] == list(range(1, local.status().step + 1))
    assert answers[0].headers["Content-Security-Policy"].startswith("sandbox")
