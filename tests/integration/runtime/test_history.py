"""What a coordinator notes for the Training tab."""

import sys

import pytest

from tests.support.rig import eventually
from tests.support.tables import write_uneven

REPORTS = """
from airflow_tony import training
for step in range(1, 7):
    training.report(step, rate=0.1 if step < 4 else 0.01, constant=1)
    training.report(loss=[3, 2, float("inf"), 1, -float("inf"), float("nan")][step - 1])
    if step % 3 == 0:
        training.report(step, val_loss=0.5)
    if step == 4:
        wait_for("go")
"""


@pytest.mark.slow
def test_the_curves_have_each_report_of_a_script_once_whenever_the_heartbeats_come(local):
    local.submit(local.job(REPORTS))
    local.until(lambda status: status.step == 4)
    local.open("go")
    assert local.wait().metrics == {"rate": 0.01, "constant": 1, "loss": None, "val_loss": 0.5}
    assert local.client.run(local.run).details.report()["curves"] == {
        "rate": [(1, 0.1), (2, 0.1), (3, 0.1), (4, 0.01), (5, 0.01), (6, 0.01)],
        "constant": [(step, 1) for step in range(1, 7)],
        "loss": [(1, 3), (2, 2), (3, "Infinity"), (4, 1), (5, "-Infinity"), (6, "NaN")],
        "val_loss": [(3, 0.5), (6, 0.5)],
    }


DIVERGES = """
import keras, numpy as np, tensorflow as tf
from airflow_tony import training
if os.environ["KIND"] == "loop":
    loop = training.Loop(tf.Variable(0.0))
    for step in loop.steps(9):
        if step % 2:
            loop.report(rare=step)
        loop.report(loss=[2, 2, 9, 1, float("nan")][step])
else:
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    training.fit(model, np.ones((5, 1), "float32"), np.array([1, 1, 1, 1, np.nan], "float32"), 1, shuffle=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["loop", "fit"])
def test_the_curves_of_a_loop_and_of_fit_end_where_the_loss_diverged(local, kind):
    job = local.job(DIVERGES, python=sys.executable, roles={"worker": {"memory": "2g"}}, env={"KIND": kind})
    assert local.finish(job).failure.kind == "diverged"
    report = local.client.run(local.run).details.report()
    curves = report["curves"]
    assert report["progress"].total_steps == {"loop": 9, "fit": 5}[kind]
    assert curves["loss"][-1] == (5, "NaN")
    if kind == "loop":
        assert curves == {"loss": [(1, 2), (2, 2), (3, 9), (4, 1), (5, "NaN")], "rare": [(2, 1), (4, 3)]}


ONE_WORKER_IS_SLOW = """
import keras, tensorflow as tf
from airflow_tony import training

def pause(when):
    if TASK == "worker:1" and (GATE / "slow-input").exists() == when:
        time.sleep(0.3 if when else 0.1)
    return 0.0

def wait_for_rows(features, *rest):
    delay = tf.cast(tf.numpy_function(lambda: pause(True), [], tf.float64), tf.float32)
    return {name: each + tf.reshape(delay, []) for name, each in features.items()}, *rest

strategy = training.strategy()
data = training.dataset(os.environ["DATA"], columns=["a", "b"], label="y", batch_size=4).map(wait_for_rows)
with strategy.scope():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: pause(False))
training.fit(model, data, epochs=3, callbacks=[slow], checkpoint_every=10)
"""


@pytest.mark.slow
def test_fit_tells_its_total_its_epoch_and_which_synchronous_worker_holds_up_the_other_and_why(local):
    data = write_uneven(local.folder / "data", [4000])
    roles = {"worker": {"instances": 2, "memory": "2g"}}
    local.submit(local.job(ONE_WORKER_IS_SLOW, python=sys.executable, roles=roles, env={"DATA": data}))

    def until_slowest(is_input):
        def report():
            found = local.client.run(local.run).details.report()
            assert found["state"] in ("pending", "running"), found["failure"]
            slowest = found["progress"] and found["progress"].slowest
            return slowest and (slowest.task, slowest.is_input) == ("worker:1", is_input) and found

        return eventually(report, 120)

    progress = until_slowest(is_input=False)["progress"]
    assert (progress.total_steps, progress.epoch, progress.epochs) == (3000, 1, 3) and progress.steps_per_second < 15
    local.open("slow-input")
    spent = until_slowest(is_input=True)["time_spent"]
    assert min(spent.queue, spent.start, spent.input, spent.compute, spent.checkpoints) > 0 == spent.steps
