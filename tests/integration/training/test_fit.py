"""`fit`, `Loop` and `export` in one process. Setting TONY_CHECKPOINT_DIR is all that resuming needs."""

import importlib
import json
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from airflow_tony import training
from airflow_tony.runtime.executor.checkpoints.snapshots import scan, take_snapshot
from airflow_tony.runtime.executor.checkpoints.upload import Uploader
from tests.support import networks
from tests.support.rig import CHECKOUT
from tests.support.tables import as_worker, rows, write, write_uneven

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]

TABLE = rows(0, 50)
X, Y = np.stack([TABLE["a"], TABLE["b"]], axis=1), TABLE["y"].to_numpy()
NAMED = {"a": X[:, :1], "b": X[:, 1:]}


class CrashError(Exception):
    pass


@pytest.fixture(params=["keras", pytest.param("tf_keras", marks=pytest.mark.full)])
def keras(request):
    return importlib.import_module(request.param)


@pytest.fixture
def keras3():
    return importlib.import_module("keras")


@pytest.fixture(autouse=True)
def restart(tmp_path, monkeypatch):
    """Call it to begin the script again."""
    from airflow_tony.training._checkpoints.checkpointer import Checkpointer

    def restart(checkpoints="checkpoints"):
        monkeypatch.setenv("TONY_CHECKPOINT_DIR", str(tmp_path / checkpoints))
        Checkpointer._calls = Checkpointer._steps_of_earlier_calls = 0

    monkeypatch.chdir(tmp_path)
    restart()
    return restart


def crash_at(keras, step):
    def check(batch, logs):
        if int(callback.model.optimizer.iterations.numpy()) == step:
            raise CrashError

    callback = keras.callbacks.LambdaCallback(on_batch_end=check)
    return callback


def small_model(keras):
    """Quick to trace, for a test about the data. Its momentum and its dropout must resume too."""
    keras.utils.set_random_seed(2)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.3, seed=5), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mse")
    return model


def saved_step(tmp_path):
    (state,) = tmp_path.glob("checkpoints/tony/1/*/state.json")
    return json.loads(state.read_text())["step"]


def assert_same_weights(one, other):
    for ours, theirs in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("weights", ["class", "sample"])
def test_it_gives_what_keras_own_fit_gives_from_arrays_and_from_files(keras, tmp_path, weights):
    given = {"class_weight": {0: 0.5, 1: 3.0}} if weights == "class" else {"sample_weight": np.arange(50.0)}
    theirs, ours, streamed = (networks.plain(keras, weighted_metrics=["mae"]) for _ in range(3))
    options = {"epochs": 2, "verbose": 0, "validation_data": (NAMED, Y)}
    expected = theirs.fit(NAMED, Y, 16, shuffle=False, **given, **options).history
    found = training.fit(ours, NAMED, Y, 16, shuffle=False, **given, **options).history
    assert found == {name: pytest.approx(values, rel=1e-5) for name, values in expected.items()}
    write(tmp_path / "part", TABLE)
    data = training.dataset(tmp_path / "part", "y", 16, shuffle=False, weight="id" if weights == "sample" else None)
    training.fit(streamed, data, epochs=2, class_weight=given.get("class_weight"))
    assert_same_weights(ours, theirs)
    assert_same_weights(streamed, theirs)


def test_a_dataset_of_unknown_length_trains_as_its_batches_do_from_arrays():
    """tf-keras's own `fit` finds the end of such a dataset by a step that fails after it has decayed the momentum."""
    import tensorflow as tf
    import tf_keras

    from tests.support import one_machine

    x, y = one_machine.arrays(33)
    theirs, ours = (one_machine.build(tf_keras, "masked_sequences") for _ in range(2))
    theirs.fit(x, y, 11, epochs=2, shuffle=False, verbose=0)
    training.fit(ours, tf.data.Dataset.from_tensor_slices((x, y)).filter(lambda *_: True).batch(11), epochs=2)
    assert_same_weights(ours, theirs)


MAPS = ["a layer's map of files", "a seeded map of files", "a Python map of files"]
RARE_MAPS = [pytest.param(each, marks=pytest.mark.full) for each in MAPS[1:]]


@pytest.mark.parametrize(
    "kind", ["arrays", "tf.data", "steps_per_epoch", "augmented", "generator", MAPS[0], *RARE_MAPS]
)
def test_it_resumes_mid_epoch_from_any_data(keras3, tmp_path, restart, kind):
    import tensorflow as tf

    def train(*callbacks):
        model = networks.noisy(keras3) if kind == "arrays" else small_model(keras3)
        if kind == "arrays":
            data = {"x": X, "y": Y, "batch_size": 8, "validation_split": 0.2}
        elif kind == "tf.data":
            data = {"x": tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda x, y: x[0] > -0.9).batch(8)}
        elif kind == "augmented":
            noise = keras3.layers.GaussianNoise(0.1, seed=1)
            batches = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(50).repeat(2).batch(20)
            data = {"x": batches.map(lambda x, y: (noise(x, training=True), y), tf.data.AUTOTUNE).prefetch(2)}
            validation = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(50).batch(8).take(1)
            data |= {"validation_data": validation.map(lambda x, y: (noise(x, training=True), y))}
        elif kind in MAPS:
            layer = keras3.layers.GaussianNoise(0.1, seed=1)
            noisy = [
                lambda x: layer(x, training=True),
                lambda x: x + tf.random.normal(tf.shape(x)),
                lambda x: tf.reshape(tf.numpy_function(np.random.normal, [x], tf.float64), [-1, 2]),
            ][MAPS.index(kind)]
            files = training.dataset(tmp_path / "part", "y", 11)
            files = files.map(lambda x, y, _: (noisy(tf.stack([x["a"], x["b"]], 1)), y), tf.data.AUTOTUNE)
            data = {"x": files, "validation_data": files}
        elif kind == "generator":
            order, specs = np.arange(50), (tf.TensorSpec([2]), tf.TensorSpec([]))

            def shuffled():
                np.random.shuffle(order)
                return zip(X[order], Y[order], strict=True)

            data = {"x": tf.data.Dataset.from_generator(shuffled, output_signature=specs).batch(10)}
        else:
            files = training.dataset(tmp_path / "part", "y", 8)
            data = {"x": files.map(lambda x, y, w: (tf.stack([x["a"], x["b"]], 1), y)), "steps_per_epoch": 5}
        history = training.fit(model, epochs=3, callbacks=list(callbacks), checkpoint_every=4, **data)
        return networks.digest(model), history.history

    write(tmp_path / "part", TABLE)
    unbroken = train()
    restart("other")
    with pytest.raises(CrashError):
        train(crash_at(keras3, 11))
    restart("other")
    assert train(crash_at(keras3, 8)) == unbroken  # so it took no step again that the checkpoint holds


@pytest.mark.parametrize("crash", [5, 6])  # the last checkpoint is at the end of an epoch, or within the next
def test_what_callbacks_do_as_the_training_and_an_epoch_begin_is_not_done_again(keras3, restart, crash):
    def train(*callbacks):
        model = small_model(keras3)
        changes = keras3.callbacks.LambdaCallback(
            on_train_begin=lambda _: model.optimizer.learning_rate.assign(0.2),
            on_epoch_begin=lambda *_: model.weights[0].assign(model.weights[0] / 2),
            on_epoch_end=lambda *_: model.optimizer.learning_rate.assign(model.optimizer.learning_rate / 2),
        )
        training.fit(model, X, Y, 13, 2, callbacks=[changes, *callbacks], checkpoint_every=1 if crash == 6 else None)
        return networks.digest(model)

    unbroken = train()
    restart("other")
    with pytest.raises(CrashError):
        train(crash_at(keras3, crash))
    restart("other")
    assert train() == unbroken


def test_a_map_that_links_the_rows_of_a_batch_gets_the_whole_batch(tmp_path):
    import tensorflow as tf

    from airflow_tony.training._loaders.pipelines import needs_whole_batches

    data = training.dataset(write(tmp_path / "part", TABLE)).map(lambda x, *_: tf.stack([x["a"], x["b"]], 1))
    linking = [
        lambda x: x[::-1],
        lambda x: tf.concat([x[1:], x[:1]], 0),
        lambda x: tf.gather(x, tf.argsort(x[:, 0])),
        lambda x: (x, tf.range(tf.shape(x)[0])),
        lambda x: tf.reshape(tf.numpy_function(lambda x: x - x.mean(), [x], tf.float32), [-1, 2]),
    ]
    by_row = [
        lambda x: x[:, ::-1] + x[..., :1] + x[:, 0][:, None] + tf.gather(x, [1], axis=1),
        lambda x: tf.gather([1.0, 2.0], tf.cast(x > 0, tf.int32)),
    ]
    assert [needs_whole_batches(data.map(each)) for each in linking + by_row] == [True] * 5 + [False] * 2


def test_a_random_map_takes_one_batch_at_a_time_though_the_script_has_looked_at_it(keras3):
    import tensorflow as tf

    from airflow_tony.training._loaders.unsharded import DatasetLoader

    noise = keras3.layers.GaussianNoise(1.0, seed=1)
    data = tf.data.Dataset.from_tensor_slices(X).batch(1).map(lambda x: noise(x, training=True), 8)
    next(iter(data))
    loader, draws = DatasetLoader(data), []
    while loader.take(0):
        draws.append(int(noise.seed_generator.state[1]))
    assert np.diff(draws).tolist() == [1] * 48 + [0]  # in parallel, two batches could get each other's noise


def test_draws_outside_kerass_own_layers_resume_too_and_other_data_starts_its_pass_again(keras3, restart, capsys):
    import tensorflow as tf

    def train(x, *callbacks):
        keras3.backend.clear_session()
        keras3.utils.set_random_seed(3)
        noise = keras3.layers.Lambda(
            lambda x: x + tf.random.normal(tf.shape(x)) + keras3.random.normal(tf.shape(x)), (2,)
        )
        model = keras3.Sequential([keras3.Input((2,)), noise, keras3.layers.Dense(1)])
        model.compile("sgd", "mse")
        training.fit(model, x, Y, 10, checkpoint_every=2, callbacks=callbacks)
        return networks.digest(model), int(model.optimizer.iterations.numpy())

    unbroken = train(X)
    for folder, resumed_on in (("same", X), ("changed", X + 1)):
        restart(folder)
        with pytest.raises(CrashError):
            train(X, crash_at(keras3, 3))
        restart(folder)
        resumed = train(resumed_on)
        assert resumed == unbroken if folder == "same" else resumed[1] == 2 + 5
    assert capsys.readouterr().out.count("The data is not what it was at the checkpoint") == 1


@pytest.mark.parametrize(
    ("every", "seconds"), [("1h30m", 5400), ("2 days", 172800), ("1 hr 5 mins", 3900), ("90S", 90)]
)
def test_checkpoint_every_takes_a_time_as_a_job_does(monkeypatch, every, seconds):
    from airflow_tony.training._checkpoints import schedule

    now = [0]
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: now[0]))
    due = schedule.Schedule(every)
    now[0] = seconds - 1
    assert due.steps_left(1)
    now[0] = seconds + 1
    assert not due.steps_left(1)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (4, 1), (3, 7)])
def test_with_other_workers_a_pass_continues_where_it_stopped_and_logs_that(tmp_path, before, after):
    from airflow_tony.training._loaders.selection import dataset_loader

    def take(workers, state, most):
        ids, logged = [], []
        for index in range(workers):
            with as_worker(index, workers):
                loader = dataset_loader(training.dataset(tmp_path / "data", "y", 12, shuffle_window=100), [None])
                if state:
                    loader.restore(json.loads(state), logged.append)
                for _ in range(most):
                    if batch := loader.take(0):
                        ids += loader.unpacked(next(batch.load()))[0]["id"].numpy()[: batch.end].tolist()
                reached = json.dumps(loader.state())
        return ids, reached, logged

    write_uneven(tmp_path / "data", [100, 7, 94])
    first, state, _ = take(before, None, 5)
    rest, _, logged = take(after, state, 100)
    assert len(first) == 60 and sorted(first + rest) == list(range(201))
    assert (
        f"workers has changed from {before} to {after}. This pass over the data continues where it stopped" in logged[0]
    )


def test_a_nan_loss_or_weight_fails_and_leaves_the_good_checkpoint(keras3, tmp_path, restart):
    poisoned = X.copy()
    poisoned[41] = np.nan
    with pytest.raises(training.DivergedError, match="loss is nan at step 6"):
        training.fit(
            networks.plain(keras3), {"a": poisoned[:, 0], "b": X[:, 1]}, Y, 8, shuffle=False, checkpoint_every=1
        )
    assert saved_step(tmp_path) == 5

    restart()
    model = networks.plain(keras3)
    spoil = keras3.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: model.weights[1].assign([np.inf] * 4))
    with pytest.raises(training.DivergedError, match="bias is no longer finite at step 6"):
        training.fit(model, NAMED, Y, 8, shuffle=False, checkpoint_every=1, callbacks=[spoil])
    assert saved_step(tmp_path) == 5


@pytest.mark.parametrize(("every", "step"), [("0.000001s", 8), (3, 6), (None, 7)])
def test_checkpoints_come_by_time_by_steps_or_after_an_epoch(keras3, tmp_path, every, step):
    with pytest.raises(CrashError):
        training.fit(small_model(keras3), X, Y, 8, 2, checkpoint_every=every, callbacks=[crash_at(keras3, 9)])
    assert saved_step(tmp_path) == step


def test_a_subclass_with_its_own_step_and_a_model_of_two_outputs_train_and_export(keras, tmp_path):
    import tensorflow as tf

    class Own(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = keras.layers.Dense(1)

        def call(self, columns):
            return self.dense(tf.stack([columns["a"], columns["b"]], 1))

        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                error = tf.reduce_mean((self(x)[:, 0] - tf.cast(y, tf.float32)) ** 2)
            self.optimizer.apply_gradients(zip(tape.gradient(error, self.weights), self.weights, strict=True))
            return {"error": error}

    own, file = Own(), write(tmp_path / "part", TABLE)
    own.compile(keras.optimizers.SGD(0.3))
    errors = training.fit(own, training.dataset(file, "y", 50, columns=["a", "b"]), epochs=5).history["error"]
    assert errors == sorted(errors, reverse=True) and errors[-1] < errors[0]
    serve = tf.saved_model.load(str(training.export(own) / "saved_model")).signatures["serving_default"]
    columns = {"a": tf.constant(X[:, 0]), "b": tf.constant(X[:, 1])}
    np.testing.assert_allclose(serve(**columns)["prediction"], own(columns), atol=1e-6)

    given = keras.Input((1,), name="a")
    both = keras.Model(given, {name: keras.layers.Dense(1, name=name)(given) for name in ("y", "b")})
    both.compile("sgd", {"y": "mse", "b": "mse"})
    history = training.fit(both, training.dataset(file, ["y", "b"], 25)).history
    assert history["loss"][0] == pytest.approx(history["y_loss"][0] + history["b_loss"][0], rel=1e-5)
    loaded = keras.models.load_model(training.export(both, tmp_path / "both") / "model.keras")
    assert_same_weights(loaded, both)
    assert sorted(tf.saved_model.load(str(tmp_path / "both/saved_model")).serve({"a": X[:, 0]})) == ["b", "y"]


def adapted_model(keras, file):
    data, layers = training.dataset(file, "y", 16), keras.layers
    scale, lookup = layers.Normalization(axis=None), layers.IntegerLookup(output_mode="one_hot")
    scale.adapt(data.map(lambda row, *_: row["a"][:, None]))
    lookup.adapt(data.map(lambda row, *_: row["id"]))
    inputs = {"a": keras.Input((1,), name="a"), "id": keras.Input((1,), name="id", dtype="int64")}
    joined = layers.Concatenate()([layers.Dense(1)(scale(inputs["a"])), layers.Dense(1)(lookup(inputs["id"]))])
    model = keras.Model(inputs, layers.Dense(1)(joined))
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model, data, float(scale.adapt_mean.numpy()), lookup.vocabulary_size()


def test_adapt_and_a_whole_dataset_see_every_row_once_on_any_worker(keras, tmp_path):
    with as_worker(1, 3):
        *_, mean, words = adapted_model(keras, write(tmp_path / "part", TABLE))
        whole = training.dataset(tmp_path / "part", "y", 16, whole=True)
        assert sorted(each for row, *_ in whole for each in row["id"].numpy()) == list(range(50))
    assert (mean, words) == (pytest.approx(X[:, 0].mean(), abs=1e-6), 51)


@pytest.mark.parametrize("origin", ["checkpoint", "model"])
def test_restored_weights_bring_their_normalization_and_refuse_another_vocabulary(
    keras, tmp_path, restart, monkeypatch, origin
):
    first, data, *_ = adapted_model(keras, write(tmp_path / "part", TABLE))
    loss = training.fit(first, data, validation_data=data).history["val_loss"][-1]
    if origin == "model":
        monkeypatch.setenv("TONY_START_FROM", str(training.export(first) / "model.keras"))

    restart("checkpoints" if origin == "checkpoint" else "second")
    second, *_ = adapted_model(keras, write(tmp_path / "shifted", TABLE.set_column(1, "a", [X[:, 0] + 9])))
    assert training.fit(second, data, epochs=2, validation_data=data).history["val_loss"][-1] == pytest.approx(loss)

    restart("checkpoints" if origin == "checkpoint" else "third")
    with pytest.raises(training.DataError, match="trained with another vocabulary"):
        training.fit(adapted_model(keras, write(tmp_path / "other", rows(1, 50)))[0], data)


def test_a_loop_resumes_its_variables_and_its_batches_and_refuses_nan(tmp_path, restart):
    import tensorflow as tf

    def count(crash_step):
        seen = tf.Variable(tf.zeros(50))
        loop = training.Loop(seen, checkpoint_every=3)
        for features, _, weights in loop.batches(training.dataset(tmp_path / "part", batch_size=8), epochs=2):
            seen.assign(tf.tensor_scatter_nd_add(seen, features["id"][:, None], weights))
            loop.report(loss=np.nan if loop.step == crash_step else 1.0, best_loss=np.inf, val_loss=np.nan)
        return seen.numpy().tolist(), loop.step

    write(tmp_path / "part", TABLE)
    with pytest.raises(training.DivergedError):
        count(10)
    restart()
    assert count(8) == ([2] * 50, 14)
    restart("steps")
    assert next(step for step in training.Loop(tf.Variable(0), checkpoint_every=2).steps(9) if step == 5)
    restart("steps")
    assert list(training.Loop(tf.Variable(0)).steps(6)) == [4, 5]


def test_a_loop_resumes_with_a_call_for_each_epoch_and_generators_that_the_script_has_seeded(restart):
    import tensorflow as tf

    def train(crash_step):
        random.seed(1)
        np.random.seed(2)
        generator, total = np.random.default_rng(3), tf.Variable(0.0, dtype=tf.float64)
        data, loop = tf.data.Dataset.range(5).shuffle(5, seed=4).batch(1), training.Loop(total, checkpoint_every=1)
        for _ in range(3):
            for batch in loop.batches(data):
                if loop.step == crash_step:
                    raise CrashError
                total.assign(total * 0.9 + int(batch[0]) + random.random() + np.random.normal() + generator.random())
        return float(total), loop.step

    unbroken = train(None)
    restart("other")
    with pytest.raises(CrashError):
        train(7)
    restart("other")
    assert train(6) == unbroken


def test_a_loop_with_a_call_for_each_epoch_shuffles_files_anew_and_resumes(tmp_path, restart):
    import tensorflow as tf

    def train(calls, epochs, crash_step=None):
        data, seen = training.dataset(tmp_path / "part", batch_size=10), tf.Variable(tf.zeros([15, 10], tf.int64))
        loop, numbers = training.Loop(seen, checkpoint_every=1), []
        for _ in range(calls):
            for features, _, _ in loop.batches(data, epochs):
                if loop.step == crash_step:
                    raise CrashError
                seen[loop.step].assign(features["id"])
                numbers.append(loop.epoch)
        return seen.numpy().reshape(3, 50).tolist(), set(numbers)

    write(tmp_path / "part", TABLE)
    passes, numbers = train(1, 3)
    assert len(set(map(tuple, passes))) == 3 and numbers == {0, 1, 2}
    restart("other")
    with pytest.raises(CrashError):
        train(3, 1, 7)
    restart("other")
    assert train(3, 1) == (passes, {0})


@pytest.mark.parametrize("way", ["fit", "fit with steps_per_epoch", "Loop"])
def test_a_training_reads_the_next_pass_ahead_and_no_pass_after_its_last(keras3, tmp_path, monkeypatch, way):
    from airflow_tony.training._data.shuffle import _Shuffle

    begun, plain, seen = [], _Shuffle.__init__, []
    monkeypatch.setattr(_Shuffle, "__init__", lambda *a: begun.append(a[1].pass_.number) or plain(*a))
    write(tmp_path / "part", TABLE)
    data = training.dataset(tmp_path / "part", "y", 25, columns=["a", "b"])
    if way == "Loop":
        seen += [list(begun) for _ in training.Loop(small_model(keras3)).batches(data, 3)]
    else:
        watch = keras3.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append(list(begun)))
        steps = {"epochs": 3} if way == "fit" else {"epochs": 2, "steps_per_epoch": 3}
        training.fit(small_model(keras3), data, callbacks=[watch], **steps)
    assert seen == [[0, 1]] * 2 + [[0, 1, 2]] * 4


def test_a_checkpoint_of_format_1_resumes(keras3, tmp_path, capsys):
    shutil.copytree(CHECKOUT / "tests/data/fit-format-1", tmp_path / "checkpoints")
    resumed, unbroken = networks.plain(keras3), networks.plain(keras3)
    histories = [
        training.fit(model, NAMED, Y, 8, 3, validation_split=0.2, callbacks=networks.stateful_callbacks(keras3)).history
        for model in (resumed, unbroken)
    ]
    assert "Resuming at step 8." in capsys.readouterr().out
    assert histories[0] == {name: pytest.approx(values, rel=1e-4) for name, values in histories[1].items()}


def test_a_large_frozen_embedding_is_uploaded_once_and_restored(keras3, local, restart):
    def train():
        embedding = keras3.layers.Embedding(2**20, 4, trainable=False)
        model = keras3.Sequential([keras3.Input((), dtype="int32"), embedding, keras3.layers.Dense(1)])
        model.compile("sgd", "mse")
        training.fit(model, np.arange(50), Y, epochs=3, callbacks=[uploading], checkpoint_every=2)
        return model

    def upload(*_):
        folder = local.folder / "checkpoints"
        uploader.upload(take_snapshot(folder, scan(folder), {}, local.folder, lambda: True), without=())

    (local.folder / "checkpoints").mkdir()
    run, uploading = local.locate(local.put({})), keras3.callbacks.LambdaCallback(on_epoch_end=upload)
    uploader = Uploader(local.folder / "checkpoints", [], None, run, map(str, range(9)).__next__)
    trained = train()
    assert len(run.entries()) > 1 and [entry.size for _, entry in run.tree() if entry.size > 2**20] == [2**24]
    restart()
    assert_same_weights(train(), trained)


def test_each_mistake_of_a_script_gets_a_message_that_names_it(keras3, tmp_path, restart):
    model, data = networks.plain(keras3), training.dataset(write(tmp_path / "part", TABLE), "y")
    with pytest.raises(ValueError, match="Only map and prefetch may follow"):
        training.fit(model, data.repeat())
    with pytest.raises(training.DataError, match=r"input b has no column\. The features are a"):
        training.fit(model, training.dataset(tmp_path / "part", "y", columns=["a"]))
    with pytest.raises(ValueError, match="checkpoint_every must be"):
        training.fit(model, data, checkpoint_every="5")
    with as_worker(0, 2), pytest.raises(ValueError, match="outside their strategy"):
        training.fit(model, data)
    restart()
    training.fit(model, data)
    restart()
    with pytest.raises(training.DataError, match="checkpoint of step 2 does not fit"):
        training.fit(networks.noisy(keras3), X, Y)


@pytest.mark.parametrize("kind", ["arrays", "files"])
def test_each_call_shuffles_anew_and_a_restart_repeats_those_shuffles(keras3, restart, tmp_path, kind):
    ids = {"id": np.arange(40), "y": np.zeros(40, "float32")}
    write(tmp_path / "ids/part.parquet", pa.table(ids))

    def train(*crash):
        model = networks.counter(keras3, 40)
        files = training.dataset(str(tmp_path / "ids"), "y", 5) if kind == "files" else None
        for _ in range(2):
            data = [files] if kind == "files" else [{"id": ids["id"]}, ids["y"], 5]
            training.fit(model, *data, steps_per_epoch=3, checkpoint_every=1, callbacks=list(crash))
        return model

    unbroken = train()
    assert networks.counts(unbroken).get("1")  # with one shuffle, both calls would take the same 15 rows
    restart("others")
    with pytest.raises(CrashError):
        train(crash_at(keras3, 5))
    restart("others")
    assert_same_weights(train(), unbroken)
