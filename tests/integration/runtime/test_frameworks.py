"""Framework plug-ins, and the real frameworks at work."""

import json
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from airflow_tony import InputError, Job
from tests.support.installing import conda_prefix, install, uv
from tests.support.rig import CHECKOUT, PLAIN_PYTHON, eventually

EXAMPLES = CHECKOUT / "examples"


def test_mxnet_is_refused_without_its_plugin(local):
    with pytest.raises(InputError, match=r"framework: MXNet is no longer built in.*examples/mxnet_plugin"):
        local.submit(local.job("", framework="mxnet"))


@pytest.fixture
def posted(monkeypatch):
    """What a webhook at WEBHOOK_URL has received."""
    messages = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}")
        yield messages
        server.shutdown()


def test_the_examples_of_a_framework_and_a_listener_run_on_nodes_that_lack_them(yarn, monkeypatch, posted):
    framework = yaml.safe_load((EXAMPLES / "framework/job.yaml").read_text())
    job = Job.from_yaml(EXAMPLES / "listener/job.yaml", framework)
    with pytest.raises(InputError, match="framework ring"):
        yarn.submit(job)
    source, installed = shutil.copytree(EXAMPLES / "framework", yarn.folder / "source"), yarn.folder / "installed"
    options = ["--no-build-isolation", "--no-cache", "--python", sys.executable, "--target", installed]
    uv("pip", "install", *options, source)
    monkeypatch.syspath_prepend(installed)
    yarn.succeed(job)
    (first,), (second,) = yarn.log("worker:0"), yarn.log("worker:1")
    assert re.fullmatch(r"\S+:\d+ sends to \S+:\d+", first) and first.split()[::-3] == second.split()[::3]
    eventually(lambda: not yarn.live_applications())
    assert posted == [{"text": f"{yarn.run} succeeded"}]


def copy_that_holds(rig, example, script, line, condition):
    """Its first start goes no further than `line` once `condition` holds."""
    folder = shutil.copytree(EXAMPLES / example, rig.folder / example)
    before, after = (folder / script).read_text().split(line)
    hold = f"os.environ['ATTEMPT_NUMBER'] == '0' and {condition} and __import__('time').sleep(3600); "
    (folder / script).write_text(before + hold + line + after)
    return folder


def kill_after_a_checkpoint(rig, task):
    rig.until(lambda status: status.checkpoint)
    for process in rig.processes():
        if "train.py" in process.info["cmdline"] and "{JOB_NAME}:{TASK_INDEX}".format(**process.environ()) == task:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("build", ["conda-forge", pytest.param("requirements.txt", marks=pytest.mark.full)])
def test_distributed_data_parallel_resumes_after_a_crash(local, build):
    folder = copy_that_holds(local, "pytorch", "train.py", "optimizer.step()", "step == 150")
    prefix = local.folder / "environment"
    if build == "conda-forge":  # PyPI's build brings gigabytes of CUDA libraries
        conda_prefix(prefix, "python=3.11", "pytorch=*=cpu_generic*", "numpy")
    else:
        install(prefix, PLAIN_PYTHON, "--requirement", folder / build)
    overrides = {"environment": str(prefix), "env": {"STEPS": 300, "GLOO_SOCKET_IFNAME": "lo"}}
    local.submit(Job.from_yaml(folder / "job.yaml", overrides))
    first_loss = local.until(lambda status: status.metrics).metrics["loss"]
    kill_after_a_checkpoint(local, "worker:1")
    status = local.wait()
    assert (status.state, status.restarts, status.step) == ("succeeded", 1, 300) and status.metrics["loss"] < first_loss
    logs = [local.log(f"worker:{rank}") for rank in (0, 1)]
    assert all(f"Rank {rank} of 2 begins after step 100" in log for rank, log in enumerate(logs))
    assert logs[0][-1] == logs[1][-1] and logs[0][-1].startswith("Sum of the weights")


@pytest.mark.slow
def test_a_tf1_script_trains_between_graphs_with_a_ps_and_resumes(local):
    hold = "(last_saved or not is_chief and done > 20)"
    folder = copy_that_holds(local, "from_tony", "src/train.py", "_, done = session.run([train, step])", hold)
    flags = {"src_dir": "src", "executes": "train.py", "task_params": 600, "python_binary_path": sys.executable}
    local.submit(Job.from_tony_xml(folder / "tony.xml", flags))
    kill_after_a_checkpoint(local, "ps:0")
    status = local.wait()
    assert [task.state for task in status.tasks] == ["succeeded", "succeeded", "stopped"], local.log()
    begins = [int(line.split()[-1]) for line in local.log("worker:0") if line.startswith("Begins after")]
    assert len(begins) == 2 and begins[0] < 200 <= begins[1]
    assert json.loads(local.log("worker:0")[-1].removeprefix("Weights:")) == [2, -3]
