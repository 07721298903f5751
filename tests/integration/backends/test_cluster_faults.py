"""Faults of Hadoop's own daemons, its queues and its disks."""

import getpass

import pytest

from airflow_tony._core.client import watchdog
from demo.capacity import changing_capacity
from tests.support import faults
from tests.support.rig import HOLDS_AT_STEP_5, Rig, eventually

pytestmark = pytest.mark.slow

BOTH_FAULTS = pytest.mark.parametrize("fault", [faults.killed, faults.frozen])

SAVES_ON_CUE = """
from airflow_tony import training
tell("pids-" + TASK, [os.getpid(), os.getppid()])
for step in range(load() + 1, 4):
    wait_for(f"step-{step}")
    training.report(step=step)
    (CHECKPOINTS / "weights").write_bytes(os.urandom(int(os.environ.get("BYTES", 10))))
    save(step)
    training.commit()
    print("saved", step)
    tell(f"saved-{step}-{TASK}")
wait_for("go")
"""


def commit_step(rig, step):
    rig.open(f"step-{step}")
    rig.until(lambda status: status.checkpoint_step == step and status.state == "running")


def finish(rig):
    for name in ("step-1", "step-2", "step-3", "go"):
        rig.open(name)
    status = rig.wait()
    assert (status.state, status.checkpoint_step) == ("succeeded", 3), status.failure
    return status


@pytest.fixture
def other(yarn):
    (yarn.folder / "other").mkdir()
    with Rig(yarn.folder / "other", yarn.sandbox) as rig:
        yield rig


def hold_a_worker_on_each_node(rig):
    rig.submit(rig.job(SAVES_ON_CUE, roles={"worker": {"instances": 3, "memory": "6g"}}, heartbeat_timeout="6s"))
    commit_step(rig, 1)


@pytest.mark.alone
@BOTH_FAULTS
def test_training_goes_on_when_only_a_nodemanager_is_lost(yarn, fault):
    hold_a_worker_on_each_node(yarn)
    with fault(faults.daemon(yarn, faults.node_without_the_master(yarn))):
        commit_step(yarn, 2)
        assert finish(yarn).restarts == 0
        eventually(lambda: not yarn.processes())  # though no NodeManager ends them


@pytest.mark.alone
@BOTH_FAULTS
def test_a_lost_node_is_noticed_by_its_heartbeats_and_its_container_goes_to_another(yarn, fault):
    with faults.unscheduled(yarn, "nodemanager-2"):
        yarn.submit(yarn.job(SAVES_ON_CUE, heartbeat_timeout="6s"))
        eventually(lambda: any("com.anaconda.skein.ApplicationMaster" in p.info["cmdline"] for p in yarn.processes()))
        faults.daemon(yarn, "nodemanager-1").suspend()
    try:
        commit_step(yarn, 1)
    finally:
        faults.daemon(yarn, "nodemanager-1").resume()
    with fault(*faults.node_with_its_containers(yarn, "nodemanager-2")):
        assert "Its node may be down, unreachable or frozen" in yarn.event("Restart 1")
        commit_step(yarn, 2)
        assert faults.node_of(faults.executor(yarn, "worker:0")) == "nodemanager-1"
        status = finish(yarn)
    assert (status.tries, status.restarts, status.resumed_from_step) == (1, 1, 1)


@pytest.mark.alone
def test_a_container_on_a_dead_node_is_soon_given_up_since_it_holds_up_all_others(yarn):
    with changing_capacity(yarn.sandbox) as capacity:
        capacity.limit(1024)  # for the master alone
        application = yarn.submit(yarn.job(SAVES_ON_CUE, heartbeat_timeout="5m")).application_id
        eventually(lambda: yarn.yarn_report(application)["state"] == "RUNNING")
        eventually(
            lambda: any(ask["numContainers"] for ask in yarn.yarn_report(application).get("resourceRequests", []))
        )
        with faults.frozen(faults.master(yarn)):
            capacity.limit(1024, 1024)
            eventually(lambda: yarn.yarn_report(application)["runningContainers"] == 2)
            capacity.limit(1024)
            faults.kill(faults.daemon(yarn, faults.node_without_the_master(yarn)))
            capacity.limit(4096)
        assert "lost its node: YARN says: Failed to start" in yarn.event("Trying again")
        commit_step(yarn, 1)
        (log,) = yarn.sandbox.layout.logs.glob(f"containers/*/{application}/*/application.master.log")
        assert 0 < log.read_text().count("INFO RetryInvocationHandler") < 3  # Hadoop's own default is 17
        assert finish(yarn).restarts == 0


@pytest.mark.alone
def test_the_loss_of_the_masters_node_ends_the_try_and_the_next_resumes(yarn, monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_SILENCE_SECONDS", 3)
    monkeypatch.setattr(watchdog, "_HEARTBEAT_TIMEOUTS", 0)
    job = yarn.job(HOLDS_AT_STEP_5, workers=2)
    yarn.submit(job)
    yarn.until_step_5_is_committed()
    faults.kill(*faults.node_with_its_containers(yarn, faults.node_of(faults.coordinator(yarn))))
    assert "Its node may be down" in yarn.wait().failure.message
    monkeypatch.undo()
    yarn.open("go")
    assert yarn.succeed(job).resumed_from_step == 5


@pytest.mark.alone
@pytest.mark.parametrize("name", ["namenode", "resourcemanager"])
def test_training_and_its_watcher_outlast_a_pause_and_a_restart_of_a_master_daemon(yarn, name):
    watcher = yarn.start_tony("run", yarn.job_file(SAVES_ON_CUE, heartbeat_timeout="6s"), "--run", yarn.run)
    assert any("Submitted" in line for line in watcher.stdout)
    commit_step(yarn, 1)
    for step, fault in ((2, faults.frozen), (3, faults.killed)):
        with fault(faults.daemon(yarn, name)):
            yarn.open(f"step-{step}")
            yarn.told(f"saved-{step}-worker:0")
            if fault is faults.frozen:  # for longer than a call's deadline
                assert any("Waiting up to" in line for line in watcher.stdout)
        yarn.sandbox.up()
        commit_step(yarn, step)
        assert any(f"saved {step}" in line for line in watcher.stdout)
    status = finish(yarn)
    assert (watcher.wait(120), status.tries, status.restarts) == (0, 1, 0)
    assert yarn.log("worker:0") == ["saved 1", "saved 2", "saved 3"]


@pytest.mark.alone
def test_a_preempted_task_waits_for_room_and_spends_none_of_the_jobs_restarts(yarn, other):
    halves = {"worker": {"instances": 2, "memory": "14g"}}
    yarn.submit(yarn.job(SAVES_ON_CUE, roles=halves))
    commit_step(yarn, 1)
    other.succeed(other.job("", roles={"worker": {"memory": "8g"}}, queue="other"))
    assert "was preempted" in yarn.event("Restart 1")
    assert finish(yarn).resumed_from_step == 1


@pytest.mark.alone
def test_two_half_started_jobs_give_their_containers_back_and_both_finish(yarn, other):
    halves = {"worker": {"instances": 2, "memory": "14g"}}
    with faults.unscheduled(yarn, "nodemanager-2"):
        yarn.submit(yarn.job('wait_for("go")', roles=halves, allocation_timeout="10s"))
        assert "1 of 2 containers from queue default: 1 for worker (14,336 MiB" in yarn.event("1 of 2 containers")
        other.submit(other.job("", roles=halves, allocation_timeout="10s"))
        yarn.event("Gave back the 1 that it held")
        other.event("1 of 2 containers")  # it has taken what was given back
    yarn.open("go")
    assert [(status.state, status.restarts) for status in (yarn.wait(), other.wait())] == [("succeeded", 0)] * 2


@pytest.mark.alone
def test_a_job_that_starves_in_the_queue_says_so_with_yarns_reason(yarn, other):
    with changing_capacity(yarn.sandbox) as capacity:
        capacity.limit(1024)  # which the other job's master takes
        first = other.submit(other.job("")).application_id
        eventually(lambda: other.yarn_report(first)["runningContainers"] == 1)
        message = yarn.finish(yarn.job("", queue_timeout="2s")).failure.message
    assert "until its queue_timeout of 2 s ran out. YARN says: Application is added to the scheduler" in message
    assert "AM resource limit exceeded" in message


@pytest.mark.full
@pytest.mark.alone
def test_a_job_whose_tasks_starve_says_so_with_yarns_reason(yarn):
    too_many = {"worker": {"instances": 3, "memory": "10g"}}
    failure = yarn.finish(yarn.job("", roles=too_many, allocation_timeout="15s", cluster_restarts=0)).failure
    assert failure.kind == "never_allocated" and "1 of 3 containers" in failure.message
    assert all(each in failure.message for each in ("YARN says: ", "free on one node", "in use"))


@pytest.mark.alone
def test_a_full_disk_is_named_and_its_container_replaced(yarn):
    with faults.small_node_disks(yarn):
        yarn.submit(yarn.job(SAVES_ON_CUE, restarts=3, env={"BYTES": 100_000}))
        commit_step(yarn, 1)
        with faults.filled(faults.disk_of(yarn, faults.executor(yarn, "worker:0"))):
            yarn.open("step-2")
            yarn.event("Replacing the container of worker:0: its disk is full")
        assert finish(yarn).resumed_from_step == 1


def test_a_full_disk_under_the_local_cluster_fails_clearly_and_loses_no_checkpoint(local):
    with faults.small_disk(local.folder / "root") as disk:
        job = local.job(SAVES_ON_CUE, env={"BYTES": 100_000})
        local.submit(job)
        commit_step(local, 1)
        with faults.filled(disk):
            local.open("step-2")
            status = local.wait()
        assert status.state == "failed" and "No space left on device" in status.failure.message, status.failure
        local.submit(job)
        assert finish(local).resumed_from_step == 1


@pytest.fixture
def on_hdfs(tmp_path, sandbox):
    """Local containers, with the run folder on the sandbox's HDFS."""
    with Rig(tmp_path, sandbox, cluster="local", root=f"hdfs:///user/{getpass.getuser()}/.tony") as rig:
        yield rig


@pytest.mark.parametrize(("quota", "size"), [(1, 10), ("200m", 150 * 2**20)], ids=["at once", "in mid-file"])
def test_a_full_hdfs_quota_fails_clearly_and_loses_no_checkpoint(on_hdfs, quota, size):
    script = SAVES_ON_CUE.replace('int(os.environ.get("BYTES", 10))', f"{size} * (step == 2)")
    job = on_hdfs.job(script, restarts=3, roles={"worker": {"memory": "1g"}})
    on_hdfs.submit(job)
    commit_step(on_hdfs, 1)
    with faults.space_quota(on_hdfs, quota):
        on_hdfs.open("step-2")
        status = on_hdfs.wait()
    assert (status.state, status.failure.kind, status.restarts) == ("failed", "storage", 0)
    assert "quota" in status.failure.message and "tony clean" in status.failure.message
    on_hdfs.submit(job)
    assert finish(on_hdfs).resumed_from_step == 1
