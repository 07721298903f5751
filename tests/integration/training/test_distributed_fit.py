"""`fit` on several tasks of the local cluster. Each job holds several trainings, since TensorFlow is slow to start."""

import importlib
import inspect
import re
import textwrap

import numpy as np
import pytest

from airflow_tony import training
from tests.support import networks
from tests.support.hosts import accepts
from tests.support.tables import job_with_tensorflow, rows, write_uneven

pytestmark = pytest.mark.slow

SIZES = [150, 0, 11]  # ten batches of 16 and one row, so the second worker has only padding in the last step


def train_plain(keras, source):
    """In the job, and for comparison in this process."""
    model, data = networks.plain(keras), training.dataset(source, "y", 16)
    history = training.fit(
        model, data, epochs=2, validation_data=training.dataset(source, "y", 16), class_weight={1: 2.0}
    )
    clipped = networks.plain(keras, optimizer=keras.optimizers.SGD(1.0, global_clipnorm=0.01))
    training.fit(clipped, training.dataset(source, "y", 16), steps_per_epoch=4)
    weights = [each.tolist() for each in model.get_weights() + clipped.get_weights()]
    table = next(iter(training.dataset(source, "y", 200, whole=True)))
    is_keras_3 = keras.__name__ == "keras"  # whose own `evaluate` fails on several workers
    scores = model.evaluate({name: table[0][name][:, None] for name in "ab"}, table[1]) if is_keras_3 else []
    return {"history": history.history, "weights": weights, "scores": scores}


COMPARES = inspect.getsource(train_plain) + textwrap.dedent("""
    import importlib
    strategy = training.strategy()
    columns = training.dataset("train", "y", 16, columns=["a", "b"])
    keras = importlib.import_module(os.environ["PACKAGE"])  # after the dataset, which must still notice `adapt`
    scale = keras.layers.Normalization(axis=None)
    scale.adapt(columns.map(lambda row, *_: row["a"][:, None]))
    tell(f"mean-{TASK}", float(scale.adapt_mean.numpy()))
    tell(f"rows-{TASK}", sum(int(weights.numpy().sum()) for *_, weights in columns))
    with strategy.scope():
        tell(f"plain-{TASK}", train_plain(keras, "train"))

    def crash(batch, logs):
        epochs_done = len(model.history.epoch)
        if (name, TASK, ATTEMPT, epochs_done, batch) == ("broken", "worker:1", 0, 3, 6):
            wait_for("crash")
            os.kill(os.getpid(), signal.SIGKILL)

    for name in ("broken", "unbroken"):  # in this order, the restart has one call less to pass through
        with strategy.scope():
            model = networks.noisy(keras)
        def sign(epoch, logs):
            logs["weights"] = int(networks.digest(model)[:12], 16)
        ends = keras.callbacks.LambdaCallback(on_batch_end=crash, on_epoch_end=sign)
        log = keras.callbacks.CSVLogger(str(OUTPUT / f"{name}.csv"))
        best = keras.callbacks.ModelCheckpoint(str(OUTPUT / f"{name}.weights.h5"), save_weights_only=True)
        options = {"callbacks": [ends, *networks.stateful_callbacks(keras), log, best], "checkpoint_every": 4}
        history = training.fit(model, columns, epochs=9, validation_data=columns, **options)
        history = {key: list(map(float, values)) for key, values in history.history.items()}
        tell(f"{name}-{TASK}", {"history": history, "weights": networks.digest(model)})
    tell(f"evaluated-{TASK}", training.evaluate(model, columns))
    if training.context().is_chief:
        with strategy.scope():
            training.export(model)
""")


@pytest.mark.parametrize("package", ["keras", pytest.param("tf_keras", marks=pytest.mark.full)])
def test_two_workers_match_one_and_a_resumed_training_matches_an_unbroken_one_bit_for_bit(local, package):
    inputs = {"train": {"path": write_uneven(local.folder / "data", SIZES), "mode": "stream"}}
    fields = {"inputs": inputs, "env": {"PACKAGE": package}, "restarts": 1, "warm_start": False}
    local.submit(job_with_tensorflow(local, COMPARES, workers=2, **fields))
    alone = train_plain(importlib.import_module(package), inputs["train"]["path"])
    resumed_at = 26 + 3 * 11 + 5  # the last multiple of 4 before the crash
    local.until(lambda status: status.checkpoint_step == resumed_at and status.metrics.get("loss"))
    local.open("crash")
    status = local.wait()
    assert (status.state, status.restarts, status.resumed_from_step) == ("succeeded", 1, resumed_at), status.failure

    for worker in ("worker:0", "worker:1"):
        together = local.told(f"plain-{worker}")
        assert together["history"] == {key: pytest.approx(each, rel=1e-5) for key, each in alone["history"].items()}
        assert together["scores"] == pytest.approx(alone["scores"], rel=1e-5)
        for ours, theirs in zip(together["weights"], alone["weights"], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)
        assert local.told(f"mean-{worker}") == pytest.approx(rows(0, 161)["a"].to_numpy().mean(), abs=1e-6)
        assert local.told(f"rows-{worker}") == 161
        assert local.told(f"broken-{worker}") == local.told("unbroken-worker:0")
    assert alone["history"]["val_positives"] == [sum(rows(0, 161)["y"].to_pylist())] * 2

    history = local.told("broken-worker:0")["history"]
    assert len(history["loss"]) == 5 and status.step == 26 + 55 + 55
    assert status.metrics["val_loss"] == history["val_loss"][0] == status.metrics["test_loss"]  # of the best epoch
    output = local.locate(status.output)
    assert (output / "broken.csv").read() == (output / "unbroken.csv").read()
    assert (output / "saved_model/saved_model.pb").stat() and (output / "model.keras").stat()


COORDINATED = """
    import importlib, math
    keras = importlib.import_module(os.environ["PACKAGE"])
    from airflow_tony.training._data.source import Source
    chunk = Source.chunk
    def showing(source, pass_, step):
        print("reads share", pass_.share, "of", pass_.shares)
        return chunk(source, pass_, step)
    Source.chunk = showing

    import tensorflow as tf
    halves = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    with training.strategy(variable_partitioner=halves if keras.__name__ == "tf_keras" else None).scope():
        model = networks.plain(keras)
    def hold(batch, logs):
        if (len(model.history.epoch), batch) == (1, 5) and not (GATE / "holding").exists():
            tell("holding")
            wait_for("stopping")
    data = training.dataset("train", "y", 16)
    callbacks = [keras.callbacks.LambdaCallback(on_batch_end=hold)]
    history = training.fit(model, data, epochs=4, validation_data=data, callbacks=callbacks, checkpoint_every=1000)
    tell("trained", {**history.history, "updates": int(model.optimizer.iterations.numpy())})
    saved = keras.models.load_model(training.export(model) / "model.keras", compile=False)
    ones = tf.nest.map_structure(lambda each: tf.ones((1, *each.shape[1:]), each.dtype), model.input)
    stored = tf.train.list_variables(str(OUTPUT / "saved_model/variables/variables"))
    tell("stored", [sum(math.prod(shape) for _, shape in stored if shape), model.count_params()])
    tell("predicted", [float(tf.squeeze(each(ones))) for each in (saved, model)])
"""


# In CI, the example of parameter servers and a test of Flink have Keras 3.
@pytest.mark.parametrize(
    ("package", "chief"), [pytest.param("keras", {"chief": {}}, marks=pytest.mark.full), ("tf_keras", {})]
)
def test_parameter_servers_train_each_row_once_through_a_stop_that_saves(local, package, chief):
    inputs = {"train": write_uneven(local.folder / "data", SIZES)}
    roles = {**chief, "worker": {"instances": 2}, "ps": {}}
    job = job_with_tensorflow(local, COORDINATED, roles=roles, inputs=inputs, env={"PACKAGE": package})
    local.submit(job)
    local.until(lambda _: (local.gate / "holding").exists())
    scripts = [each for each in local.processes() if each.info["cmdline"][-1] == "train.py"]
    ports = {each.laddr.port for script in scripts for each in script.net_connections() if each.status == "LISTEN"}
    assert len(ports) == 4 and all(accepts("127.0.0.1", port) for port in ports)
    assert not any(accepts("127.0.0.1", port, source="127.0.0.2") for port in ports)
    local.client.kill(local.run, wait=False)
    local.until(lambda status: status.has_ended or "Stopping" in "".join(local.log("tony")))
    local.open("stopping")
    stopped = local.wait()
    assert 17 <= stopped.checkpoint_step < 44

    status = local.succeed(job)
    trained, positives = local.told("trained"), sum(rows(0, 161)["y"].to_pylist())
    assert status.resumed_from_step == stopped.checkpoint_step and status.step == trained["updates"] == 44
    assert trained["positives"] == trained["val_positives"] == [positives] * 4
    assert trained["val_auc"][-1] > 0.9
    for number in range(2):
        assert set(re.findall(r"reads share (\d) of 2", str(local.log(f"worker:{number}")))) == {str(number)}
    assert (local.locate(status.output) / "saved_model/variables/variables.index").stat()
    saved, trained = local.told("predicted")
    assert saved == pytest.approx(trained)
    if package == "tf_keras":
        stored, weights = local.told("stored")
        assert stored == weights and "AutoGraph" not in str(local.log())
