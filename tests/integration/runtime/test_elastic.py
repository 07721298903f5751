"""A role whose instances are a range."""

import inspect
import json
import textwrap

import numpy as np
import pytest

from airflow_tony import training
from tests.support import faults, networks
from tests.support.rig import Rig, eventually, write_files
from tests.support.small_tensorflow import with_small_tensorflow
from tests.support.tables import job_with_tensorflow, write_uneven

pytestmark = pytest.mark.slow

COUNTS_STEPS = """
from airflow_tony import training
config = json.loads(os.environ["TF_CONFIG"])
size, me = len(config["cluster"]["worker"]), training.context()
assert (config["task"]["index"], me.rank, me.workers, os.environ["TASK_NUM"]) == (me.index, me.index, size, str(size))
assert sys.argv[1:] == [str(me.index)] and me.is_chief == (me.index == 0)
step = load()
print("one of", size)
tell(f"pids-{TASK}", [os.getpid(), os.getppid()])
while not (GATE / "go").exists():
    training.report(step=(step := step + 1))
    if me.is_chief:
        save(step)
        training.commit()
    time.sleep(0.3)
(OUTPUT / str(me.index)).write_text(str(size))
"""


WAITS_WHILE_FULL = """
import os, sys, time
while "airflow_tony.runtime.executor" in sys.orig_argv and os.path.exists(os.environ["QUEUE_IS_FULL"]):
    time.sleep(0.05)
"""


@pytest.fixture
def full_queue(local, monkeypatch):
    """While this file exists, no new executor of the local cluster connects."""
    monkeypatch.setenv("PYTHONPATH", str(write_files(local.folder / "site", {"sitecustomize.py": WAITS_WHILE_FULL})))
    monkeypatch.setenv("QUEUE_IS_FULL", str(local.gate / "full"))
    return local.gate / "full"


def sizes(status):
    return [each.instances for each in status.sizes]


def test_any_script_goes_on_without_its_chiefs_container_and_grows_again_with_new_ranks(local, full_queue):
    roles = {"worker": {"instances": {"min": 2, "max": 3}}}
    local.submit(local.job(COUNTS_STEPS, roles=roles, command="python train.py $TASK_INDEX"))
    local.until(lambda status: sizes(status) == [3] and (status.checkpoint_step or 0) > 3)
    second = faults.executor(local, "worker:1").pid
    full_queue.touch()
    faults.kill(faults.executor(local, "worker:0"))
    local.until(lambda status: sizes(status) == [3, 2] and status.checkpoint_step > status.sizes[1].step)
    full_queue.unlink()
    local.until(lambda status: sizes(status) == [3, 2, 3])
    eventually(lambda: local.log("worker:0") == ["one of 3", "one of 2", "one of 3"])
    assert faults.executor(local, "worker:0").pid == second
    assert "instances:   3 from step 0, 2 from step " in local.tony("status", local.run).stdout

    local.open("go")
    status = local.wait()
    assert (status.state, status.restarts, local.files(status.output)) == ("succeeded", 1, dict.fromkeys("012", "3"))
    assert 0 == status.sizes[0].step < status.sizes[1].step < status.sizes[2].step
    curve = local.client.run(local.run).details.report()["curves"]["number of instances"]
    assert curve[:2] == [(0, 3), (status.sizes[1].step - 1, 3)]
    assert json.loads(local.tony("status", local.run, "--json").stdout)["sizes"][1]["instances"] == 2


def test_a_new_container_joins_warm_and_runs_nothing_past_the_import_before_that(local, full_queue):
    script = f"""
import tensorflow
with open(GATE / "starts", "a") as file:
    print(TASK, os.environ["TASK_NUM"], "warm" if tensorflow.imported_by != os.getpid() else "cold", file=file)
{COUNTS_STEPS}"""
    fields = {"roles": {"worker": {"instances": {"min": 1, "max": 2}}}, "env": with_small_tensorflow(local)}
    local.submit(local.job(script, command="python train.py $TASK_INDEX", **fields))
    local.until(lambda status: sizes(status) == [2] and (status.checkpoint_step or 0) > 3)
    full_queue.touch()
    faults.kill(faults.executor(local, "worker:1"))
    local.until(lambda status: sizes(status) == [2, 1] and status.checkpoint_step > status.sizes[1].step)
    full_queue.unlink()
    local.until(lambda status: sizes(status) == [2, 1, 2])
    local.open("go")
    assert local.wait().state == "succeeded"
    starts = (local.gate / "starts").read_text().splitlines()
    assert starts[2] == "worker:0 1 warm" and sorted(starts[3:]) == ["worker:0 2 warm", "worker:1 2 warm"]


def train(keras, source, callbacks=()):
    """In the job, and for comparison in this process."""
    with training.strategy().scope():
        model = networks.noisy(keras)
        model.compile(keras.optimizers.SGD(0.02, momentum=0.9), "bce", metrics=["accuracy"])
    data = training.dataset(source, "y", 16, columns=["a", "b"], seed=3)
    history = training.fit(model, data, epochs=20, callbacks=list(callbacks), checkpoint_every="1h", verbose=0)
    return {"weights": [each.tolist() for each in model.get_weights()], "loss": history.history["loss"]}


TRAINS_SLOWLY = inspect.getsource(train) + textwrap.dedent("""
    import keras
    def dawdle(batch, logs):
        if training.context().is_chief:
            with open(GATE / "steps", "a") as file:
                print(time.time(), training.context().workers, file=file)
        tell(f"pids-{TASK}", [os.getpid(), os.getppid()])
        time.sleep(0 if (GATE / "go").exists() else float(os.environ["SECONDS_A_STEP"]))
    result = train(keras, "train", [keras.callbacks.LambdaCallback(on_batch_end=dawdle)])
    if training.context().is_chief:
        tell("result", result)
""")
STEPS = 20 * 11


def submit_training(rig, seconds_a_step, restarts=0, **role):
    data = write_uneven(rig.folder / "data", [150, 0, 11])
    fields = {"inputs": {"train": data}, "env": {"SECONDS_A_STEP": seconds_a_step}, "restarts": restarts}
    rig.submit(job_with_tensorflow(rig, TRAINS_SLOWLY, roles={"worker": role}, **fields))
    return data


def sizes_of_steps(rig):
    file = rig.gate / "steps"
    return [int(line.split()[1]) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def until_it_trains_with(rig, size):
    taken = len(sizes_of_steps(rig))
    rig.until(lambda _: sizes_of_steps(rig)[taken:][-3:] == [size] * 3)


def check_against_one_process(rig, data):
    import keras

    rig.open("go")
    expected, status = train(keras, data), rig.wait()
    assert (status.state, status.step) == ("succeeded", STEPS), status.failure
    assert rig.told("result")["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    for ours, theirs in zip(rig.told("result")["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    return status


@pytest.mark.alone
def test_on_yarn_it_grows_and_yields_to_another_queue_with_no_step_lost_and_one_machines_weights(yarn):
    (yarn.folder / "other").mkdir()
    with faults.unscheduled(yarn, "nodemanager-2"):
        data = submit_training(yarn, 1.5, instances={"min": 1, "max": 2}, memory="14g")
        until_it_trains_with(yarn, 1)
    until_it_trains_with(yarn, 2)
    with Rig(yarn.folder / "other", yarn.sandbox) as other:
        other.submit(other.job('wait_for("go")', roles={"worker": {"memory": "8g"}}, queue="other"))
        other.until(lambda status: status.state == "running")
        until_it_trains_with(yarn, 1)
        status = check_against_one_process(yarn, data)
    assert (sizes(status), status.restarts, len(sizes_of_steps(yarn))) == ([1, 2, 1], 0, STEPS)
    assert yarn.event("The cluster is about to preempt worker:")


@pytest.mark.full
@pytest.mark.parametrize("lost", ["worker:0", "worker:1"])
def test_through_lost_containers_crashes_and_growth_it_ends_with_one_machines_weights(local, full_queue, lost):
    data = submit_training(local, 2, restarts=5, instances={"min": 1, "max": 3})
    until_it_trains_with(local, 3)
    full_queue.touch()
    faults.kill(faults.executor(local, lost))
    until_it_trains_with(local, 2)
    full_queue.unlink()
    until_it_trains_with(local, 3)
    faults.kill(faults.task(local, "worker:2"))
    local.until(lambda status: status.restarts == 2)
    assert sizes(check_against_one_process(local, data)) == [3, 2, 3]
