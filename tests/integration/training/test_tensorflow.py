"""Scripts that import nothing of ours, on the local cluster. The demo's test has TensorFlow on YARN."""

import sys

import pytest

pytestmark = pytest.mark.slow

TWO_WORKERS = {"worker": {"instances": 2, "memory": "2g"}}  # with room for a warm start


def test_two_workers_resume_from_a_save_made_just_before_one_crashed(local):
    script = """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(total=total), str(CHECKPOINTS), max_to_keep=2)
        manager.restore_or_initialize()
        tell(f"{TASK}-{ATTEMPT}", float(total.numpy()))
        add = tf.function(lambda: strategy.run(lambda: total.assign_add(1.0)))
        while total.numpy() < 20:
            add()
            manager.save()
            if (TASK, ATTEMPT, total.numpy()) == ("worker:0", 0, 10):
                os.kill(os.getpid(), signal.SIGKILL)
        (OUTPUT / TASK[-1]).write_text(str(total.numpy()))
    """
    status = local.succeed(local.job(script, python=sys.executable, roles=TWO_WORKERS, restarts=1))
    assert local.told("worker:0-1") == local.told("worker:1-1") == 10
    assert local.files(status.output) == {"0": "20.0", "1": "20.0"}
    assert any(line.startswith("Restart 1: worker:0") for line in local.log("tony"))


@pytest.mark.parametrize("package", ["keras", pytest.param("tf_keras", marks=pytest.mark.full)])
def test_backup_and_restore_resumes_at_its_epoch(local, package):
    script = f"""
        import {package} as keras, numpy as np
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        def begin(epoch, logs):
            print("epoch", epoch)
            if (ATTEMPT, epoch) == (0, 1):
                wait_for("crash")
                os._exit(1)
        callbacks = [keras.callbacks.BackupAndRestore(str(CHECKPOINTS)), keras.callbacks.LambdaCallback(begin)]
        model.fit(np.ones((4, 1)), np.ones((4, 1)), epochs=3, verbose=0, callbacks=callbacks)
    """
    local.submit(local.job(script, python=sys.executable, restarts=1, warm_start=False))
    local.until(lambda status: status.checkpoint)
    local.open("crash")
    assert local.wait().state == "succeeded"
    assert [line[-1] for line in local.log("worker:0") if line.startswith("epoch")] == ["0", "1", "1", "2"]


def test_a_keras_file_is_restored(local):
    script = """
        import keras
        file = CHECKPOINTS / "model.keras"
        layers = [keras.Input((1,)), keras.layers.Dense(1)]
        model = keras.saving.load_model(file) if ATTEMPT else keras.Sequential(layers)
        tell(f"weight-{ATTEMPT}", float(model.get_weights()[0][0, 0]))
        if not ATTEMPT:
            model.save(file)
            wait_for("crash")
            os._exit(1)
    """
    local.submit(local.job(script, python=sys.executable, restarts=1, warm_start=False))
    local.until(lambda status: status.checkpoint)
    local.open("crash")
    assert local.wait().state == "succeeded" and local.told("weight-0") == local.told("weight-1")


def test_parameter_servers_train_and_are_stopped_at_the_end(local):
    script = """
        import tensorflow as tf
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        if resolver.task_type != "chief":
            tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc").join()
        strategy = tf.distribute.ParameterServerStrategy(resolver)
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        with strategy.scope():
            total = tf.Variable(0.0)
        add = tf.function(lambda: total.assign_add(1.0))
        for _ in range(5):
            coordinator.schedule(add)
        coordinator.join()
        (OUTPUT / "total").write_text(f"{total.numpy()} on {total.device}")
    """
    roles = {"chief": {}, "worker": {"tracked": False}, "ps": {}}
    status = local.succeed(local.job(script, python=sys.executable, roles=roles, warm_start=False))
    assert local.files(status.output)["total"].startswith("5.0 on /job:ps")
    assert [task.state for task in status.tasks] == ["succeeded", "stopped", "stopped"]


@pytest.mark.full
@pytest.mark.parametrize("roles", [TWO_WORKERS, {"chief": {}, "worker": {}, "ps": {}}], ids=["mirrored", "servers"])
def test_tensorflows_own_heartbeats_do_not_hide_a_hang(local, roles):
    script = """
        import threading, tensorflow as tf
        from airflow_tony import training
        strategy = training.strategy()
        with strategy.scope():
            total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
        if "chief" in TASK:
            coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
            coordinator.schedule(tf.function(lambda: total.assign_add(1.0))).fetch()
        if TASK == "worker:0":
            strategy.run(lambda: total.assign_add(1.0))  # waits for worker:1
        tell("hangs")
        threading.Event().wait()
    """
    job = local.job(script, python=sys.executable, roles=roles, warm_start=False, idle_timeout="30s")
    failure = local.finish(job).failure
    assert "for 30 s (idle_timeout)" in failure.message and (local.gate / "hangs").exists()
    assert "most recent call first" in "".join(local.log("worker:0"))
