"""The coordinator's policy, by simulation."""

import pytest

from airflow_tony._core.run_store.diagnostics import CANNOT_START_TAG
from airflow_tony._core.run_store.records import Checkpoint, Failure
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.context import PolicyContext
from airflow_tony.runtime.coordinator.policy.distribution import Distribution
from tests.support.simulation import SECONDARY_ERROR, TRACEBACK, Simulation, raised

TWO_CHECKPOINTS = [Checkpoint(1, 10, "a"), Checkpoint(2, 20, "b")]


def started(**options):
    simulation = Simulation(**options)
    assert simulation.settle().state == "running"
    return simulation


def containers(simulation):
    return {each.task: each.container for each in simulation.executors.values()}


def crash(simulation, task="worker:0"):
    """Returns the seconds until the next start or the end."""
    began = simulation.now
    simulation.exit(task, 1)
    simulation.settle()
    while task not in simulation.running and not simulation.is_finished:
        simulation.tick(0.5)
        simulation.settle()
    return simulation.now - began


def test_no_task_starts_until_the_gang_is_whole():
    simulation = Simulation(workers=3, room=2)
    assert simulation.settle(70).state == "pending" and not simulation.sent(protocol.Prepare)
    assert "Waiting for 1 of 3 containers from queue default: 1 for worker (512 MiB, 1 vcore)" in simulation.said
    simulation.room = 3
    simulation.settle(1)
    assert [len(set(order.addresses["worker"])) for order in simulation.sent(protocol.Launch)] == [3, 3, 3]


def test_a_gang_that_stays_incomplete_gives_its_containers_back_and_in_the_end_fails():
    simulation = Simulation(workers=3, room=2, allocation_seconds=10, cluster_restarts=2)
    while "Gave back the 2" not in simulation.said:
        simulation.settle(1)
    assert not simulation.settle(3).restarts and not simulation.executors and not simulation.queued
    failure = simulation.settle(300).failure
    assert failure.kind == "never_allocated" and "cluster_restarts: 2" in failure.message


def test_a_ps_is_stopped_once_the_workers_have_succeeded():
    simulation = started(ps=1)
    simulation.exit("worker:1")
    assert simulation.settle().state == "running"
    simulation.exit("worker:0")
    assert simulation.settle().state == "succeeded"
    assert [task.state for task in simulation.state.tasks] == ["succeeded", "succeeded", "stopped"]
    assert list(map(str, simulation.commands[-1].outputs)) == ["worker:0", "worker:1"]


def test_the_job_does_not_wait_for_a_worker_that_serves():
    simulation = started(ps=1)
    simulation.executor("worker:1").is_serving = True
    simulation.tick(1)
    simulation.exit("worker:0")
    assert simulation.settle().state == "succeeded"
    assert [task.state for task in simulation.state.tasks] == ["succeeded", "stopped", "stopped"]


def test_a_crashed_ps_fails_the_gang():
    simulation = started(ps=1)
    simulation.exit("ps:0", 1)
    assert simulation.settle().failure.task == "ps:0"


def test_success_waits_for_the_files():
    simulation = started(workers=1)
    simulation.exit("worker:0")
    simulation.pending[-1:-1] = [
        events.Received("container-1", protocol.Failed(1, Failure("worker:0", "storage", "quota")))
    ]
    assert simulation.settle().failure.kind == "storage"


def test_restarts_count_in_a_row_and_a_checkpoint_resets_the_count():
    simulation = started(restarts=1)
    first = containers(simulation)
    for step in (1, 2, 3):
        simulation.save(step)
        assert (crash(simulation, "worker:1"), simulation.state.resumed_from.step) == (0, step)
    assert containers(simulation) == first
    crash(simulation, "worker:1")
    assert (simulation.state.state, simulation.state.restarts) == ("failed", 3)


def test_saving_the_step_that_was_restored_is_no_progress():
    simulation = started(restarts=2, checkpoints=TWO_CHECKPOINTS[:1])
    for _ in range(3):
        simulation.save(10)
        crash(simulation)
    assert simulation.state.state == "failed"


def test_restarts_in_a_row_back_off():
    simulation = started(restarts=10)
    assert [crash(simulation, f"worker:{number % 2}") for number in range(7)] == [0, 1, 3, 7, 15, 30, 30]


def test_max_restarts_caps_the_total():
    simulation = started(restarts=5, max_restarts=1)
    for step in (1, 2):
        simulation.save(step)
        crash(simulation)
    assert (simulation.state.state, simulation.state.restarts) == ("failed", 1)


def test_a_failure_that_a_restart_would_repeat_ends_the_run():
    simulation = started(restarts=5)
    simulation.report("worker:0", protocol.Failed(1, Failure("worker:0", "bad_input", "gone"), is_permanent=True))
    assert (simulation.settle().state, simulation.state.restarts) == ("failed", 0)


def test_a_container_that_keeps_failing_first_is_replaced():
    simulation = started(restarts=5)
    crash(simulation, "worker:1")
    assert containers(simulation) == {"worker:0": "container-1", "worker:1": "container-2"}
    crash(simulation, "worker:1")
    assert containers(simulation) == {"worker:0": "container-1", "worker:1": "container-3"}


DATA_ERROR = "airflow_tony.training.DataError"
OLD_LIBC = "python: /lib/libc.so.6: version `GLIBC_2.38' not found (required by python)"


def verdict_on(status, output="", **more):
    simulation = started(workers=1, restarts=1, fatal_exit_codes=[42])
    while not simulation.is_finished:
        simulation.exit("worker:0", status, output, **more)
        simulation.settle(2)
    return simulation.state.failure.kind, simulation.state.restarts


@pytest.mark.parametrize(
    ("status", "ending", "kind", "restarts"),
    [
        (1, raised("ValueError", "bad row"), "exception", 1),
        (3, None, "exit", 1),
        (-11, None, "signal", 1),
        (1, raised("numpy._ArrayMemoryError", "", "MemoryError"), "out_of_memory", 1),
        (1, raised("OSError", "[Errno 28] No space left on device"), "disk_full", 1),
        (1, raised("ImportError", OLD_LIBC), "cannot_start", 0),
        (1, raised("ValueError", OLD_LIBC), "exception", 1),
        (1, raised("ModuleNotFoundError", "No module named 'x'"), "exception", 0),
        (1, raised("IndentationError", "", "SyntaxError"), "exception", 0),
        (2, protocol.Ending("arguments"), "exit", 0),
        (2, protocol.Ending("no_script"), "exit", 0),
        (127, None, "cannot_start", 0),
        (127, protocol.Ending("exit"), "exit", 1),
        (42, None, "exit", 0),
        (1, raised(DATA_ERROR, "Cannot read part-1."), "bad_input", 0),
        (1, raised("RuntimeError", f"a child said\n{DATA_ERROR}: Cannot read part-1."), "exception", 1),
        (1, raised("airflow_tony.training.DivergedError", "The loss is nan."), "diverged", 0),
    ],
)
def test_an_exit_has_a_kind_and_no_restart_follows_one_that_a_restart_would_repeat(status, ending, kind, restarts):
    assert verdict_on(status, ending=ending, has_python_begun=True) == (kind, restarts)


@pytest.mark.parametrize("status", [1, 2])
@pytest.mark.parametrize(
    "output",
    [
        OLD_LIBC,
        f"{TRACEBACK}{DATA_ERROR}: Cannot read part-1.",
        f"{TRACEBACK}ModuleNotFoundError: No module named 'optional'",
        f"{TRACEBACK}MemoryError",
        "cp: No space left on device",
        "usage: tool [-h]\ntool: error: unrecognized arguments: -x",
    ],
)
def test_text_in_the_log_decides_nothing(status, output):
    assert verdict_on(status, output, has_python_begun=True) == ("exit", 1)


def test_a_program_that_the_loader_refuses_is_not_tried_again():
    assert verdict_on(1, OLD_LIBC) == ("cannot_start", 0)
    assert verdict_on(1, f"{OLD_LIBC}\ngoing on without it") == ("exit", 1)


@pytest.mark.parametrize("steps", [[None], [None, None], [1, 2, 3]], ids=["one save", "two saves", "never restores"])
def test_saves_that_show_no_higher_step_renew_the_restarts_only_ten_times(steps):
    simulation = started(restarts=3)
    for _ in range(30):
        for step in steps if not simulation.is_finished else []:
            simulation.save(step)
            simulation.settle()
        if not simulation.is_finished:
            crash(simulation)
    assert (simulation.state.state, simulation.state.restarts) == ("failed", 13)
    assert "training.report" in simulation.state.failure.message


@pytest.mark.parametrize("role", ["chief", "master", "trainer"])
def test_the_chiefs_crash_is_never_ignored_whatever_its_role_is_called(role):
    more = {role: {"instances": 2 if role == "trainer" else 1, "ignores_failure": True}}
    simulation = started(workers=1, more=more | {"worker": {"tracked": role != "trainer"}})
    simulation.exit(f"{role}:0", 1)
    assert simulation.settle().failure.task == f"{role}:0"


@pytest.mark.parametrize(
    ("cause", "kind", "restarts"),
    [
        ("Container preempted by scheduler", "preempted", 2),
        ("Container released on a *lost* node", "node_lost", 2),
        (None, "node_lost", 2),
        ("Container exited with 137", "container_lost", 2),
        ("Current usage: 4.3 GB of 4 GB physical memory used", "out_of_memory", 1),
    ],
)
def test_a_loss_is_the_cause_of_its_secondary_errors_and_the_clusters_faults_have_their_own_budget(
    cause, kind, restarts
):
    simulation = started(restarts=1, cluster_restarts=2)
    while not simulation.is_finished:
        simulation.exit("worker:0", 1, SECONDARY_ERROR)
        simulation.settle(1)
        simulation.lose("worker:1", cause)
        simulation.settle(20)
    assert (simulation.state.failure.task, simulation.state.failure.kind, simulation.state.restarts) == (
        "worker:1",
        kind,
        restarts,
    )


@pytest.mark.parametrize("cause", ["exec: /opt/python: not found", f"{CANNOT_START_TAG} in any words"])
def test_an_executor_that_cannot_start_is_not_tried_again(cause):
    simulation = Simulation(workers=1)
    simulation.pending[:] = [events.ContainerEnded("container-1", cause)]
    assert (simulation.settle(20).failure.kind, simulation.state.restarts) == ("cannot_start", 0)


def test_the_cause_is_named_though_a_secondary_error_came_first():
    simulation = started()
    simulation.exit("worker:0", 1, SECONDARY_ERROR)
    simulation.settle(1)
    simulation.exit("worker:1", 1, f"noise\n{TRACEBACK}ValueError: bad row", ending=raised("ValueError", "bad row"))
    failure = simulation.settle().failure
    assert (failure.task, failure.kind) == ("worker:1", "exception")
    assert failure.message.endswith(f"status 1. No restart is left (restarts: 0).\n{TRACEBACK}ValueError: bad row")


@pytest.mark.parametrize(
    ("status", "output"),
    [(-9, "E0000 00:00:1.2 coordination service"), (3, "I0000 00:00:1.2 agent.cc:3] Coordination service is up")],
)
def test_tensorflows_routine_lines_do_not_make_a_cause_look_like_a_secondary_error(status, output):
    simulation = started()
    simulation.exit("worker:1", 1, SECONDARY_ERROR)
    simulation.exit("worker:0", status, output)
    assert simulation.settle().failure.task == "worker:0"


def test_a_silent_executor_loses_its_container_and_only_that_is_replaced():
    simulation = started()
    simulation.executor("worker:1").is_silent = True
    assert simulation.settle(14).restarts == 0
    assert (simulation.settle(4).state, simulation.state.restarts) == ("running", 1)
    assert containers(simulation) == {"worker:0": "container-1", "worker:1": "container-3"}


def test_a_container_that_is_granted_on_the_node_that_fell_silent_is_soon_given_back():
    simulation = started(workers=1)
    simulation.core.handle(events.Granted("container-1", "dead"), simulation.now)
    simulation.executor("worker:0").is_silent, simulation.room = True, 0
    simulation.settle(20)
    simulation.core.handle(events.Granted("container-2", "dead"), simulation.now)
    simulation.settle(55)
    assert list(simulation.queued) == ["container-2"]
    simulation.settle(10)
    assert list(simulation.queued) == ["container-3"]
    simulation.room = 1
    assert (simulation.settle(2).state, simulation.state.restarts, simulation.running != []) == ("running", 1, True)


def test_only_a_new_step_holds_off_the_stall_timeout_once_steps_are_reported():
    simulation = started(workers=1, stall_seconds=10)
    worker = simulation.executor("worker:0")
    for second in range(27):
        worker.step, worker.activity = min(second, 15), second
        simulation.tick(1)
        assert simulation.settle().state == ("running" if second <= 25 else "failed")
    assert simulation.state.failure.kind == "stalled" and simulation.sent(protocol.Stop)[0].shows_stacks


def test_a_long_validation_holds_off_the_stall_timeout():
    simulation = started(workers=1, stall_seconds=10)
    worker = simulation.executor("worker:0")
    for second in range(27):
        worker.step, worker.pulses = 7, min(second, 15)
        simulation.tick(1)
        assert simulation.settle().state == ("running" if second <= 25 else "failed")


def test_without_steps_a_workers_output_holds_off_the_stall_timeout_and_a_ps_output_does_not():
    simulation = started(workers=1, ps=1, stall_seconds=10)
    worker, ps = simulation.executor("worker:0"), simulation.executor("ps:0")
    for second in range(27):
        worker.activity, ps.activity = min(second, 15), second
        simulation.tick(1)
        assert simulation.settle().state == ("running" if second <= 25 else "failed")


@pytest.mark.parametrize("sign", ["step", "pulses", "activity", "has_worked", "gpu_percent"])
def test_a_gang_is_restarted_only_once_no_task_has_shown_any_sign_of_work_for_long(sign):
    simulation = started(workers=2, ps=1, evaluators=1, idle_seconds=10, restarts=1)
    simulation.executor("worker:0").step = 1
    for second in range(1, 30):
        if sign in ("has_worked", "gpu_percent"):
            simulation.report("ps:0", protocol.Usage(simulation.running["ps:0"].running, 100, 0.0, **{sign: 1}))
        else:
            setattr(simulation.executor("worker:1"), sign, second)
        simulation.settle(1)
    assert simulation.settle(6).restarts == 0 and not simulation.sent(protocol.Stop)
    assert simulation.settle(6).restarts == 1 and "for 10 s (idle_timeout)" in simulation.said
    assert [order.shows_stacks for order in simulation.sent(protocol.Stop)] == [True] * 3


def test_a_task_is_not_idle_while_a_peer_waits_for_room_or_a_longer_stall_timeout_allows_it():
    for simulation in (started(gang=False, room=1, idle_seconds=10), started(idle_seconds=10, stall_seconds=100)):
        assert simulation.settle(50).state == "running" and not simulation.sent(protocol.Stop)


def test_the_timeout_counts_from_the_claim_and_ends_a_run_that_never_got_its_containers():
    simulation = Simulation(room=0, timeout_seconds=100, seconds_used=95)
    assert simulation.settle(3).state == "pending"
    state = simulation.settle(3)
    assert state.failure.kind == "timeout" and state.awaits_containers
    assert "while it waited for 2 of 2 containers from queue default: 2 for worker (512 MiB" in state.failure.message


def test_a_damaged_checkpoint_costs_no_restart():
    simulation = Simulation(workers=1, checkpoints=TWO_CHECKPOINTS)
    simulation.deliver(), simulation.deliver()
    simulation.pending[:] = [events.Received("container-1", protocol.Damaged(1, "bad checksum"))]
    assert (simulation.settle().resumed_from.step, simulation.state.restarts) == (10, 0)
    simulation.save(30)
    assert simulation.settle().checkpoint.number == 3


def test_two_failed_starts_fall_back_once():
    simulation, origins = started(restarts=10, checkpoints=TWO_CHECKPOINTS), []
    for _ in range(6):
        origins.append(simulation.state.resumed_from.step)
        crash(simulation)
    assert origins == [20, 20, 10, 20, 20, 20] and simulation.checkpoints == TWO_CHECKPOINTS


def test_starts_that_made_a_step_or_that_the_cluster_ended_do_not_fall_back():
    simulation = started(restarts=10, checkpoints=TWO_CHECKPOINTS)
    for _ in range(3):
        simulation.executor("worker:0").step = 21
        simulation.tick(1)
        crash(simulation)
    for _ in range(3):
        simulation.lose("worker:1", "Container preempted by scheduler")
        simulation.settle(10)
    assert {order.checkpoint.step for order in simulation.sent(protocol.Prepare)} == {20}


def test_containers_that_are_preempted_while_the_gang_waits_for_the_rest_cost_no_restart():
    simulation = Simulation(workers=3, room=2, cluster_restarts=1, allocation_seconds=1000)
    for _ in range(5):
        simulation.settle(2)
        simulation.lose(next(iter(simulation.executors.values())).task, "Container preempted by scheduler")
    simulation.room = 3
    state = simulation.settle(3)
    assert (state.state, state.restarts, state.restarts_used.cluster_in_a_row) == ("running", 0, 0)
    assert len(simulation.running) == 3 and simulation.said.count("was preempted") == 5


def test_a_lost_node_is_the_cause_even_if_the_replacement_fails_on_it_before_the_cluster_has_said_anything():
    simulation = started(workers=1)
    simulation.lose("worker:0")
    simulation.settle()
    (replacement,) = simulation.queued
    simulation.pending.append(events.ContainerEnded(replacement, "Failed to start, exception raised: refused"))
    state = simulation.settle(20)
    assert (state.state, state.restarts) == ("running", 1)
    assert "lost its executor" in simulation.said.partition("Restart 1: ")[2].splitlines()[0]


def test_a_hung_evaluator_restarts_alone_and_is_stopped_after_the_training():
    simulation = started(workers=1, evaluators=1, restarts=5, stall_seconds=10, evaluator_seconds=5)
    for second in range(12):
        simulation.executor("worker:0").step = second
        simulation.tick(1)
    simulation.settle(1)
    assert "Restart 1 of evaluator:0 alone" in simulation.said and len(simulation.sent(protocol.Launch)) == 3
    simulation.exit("worker:0")
    assert simulation.settle(2).state == "running"
    assert (simulation.settle(4).state, simulation.state.restarts) == ("succeeded", 0)


@pytest.mark.parametrize(("finished", "metrics"), [(3, {"eval_auc": 0.9}), (2, {})])
def test_an_evaluator_has_its_time_for_each_checkpoint_and_only_the_last_ones_metrics_count(finished, metrics):
    simulation = started(workers=1, evaluators=1, evaluator_seconds=5)
    for step in (10, 20, 30):
        simulation.save(step)
        simulation.settle()
    simulation.exit("worker:0")
    simulation.settle()
    offer, evaluator = simulation.sent(protocol.Offer)[-1], simulation.executor("evaluator:0")
    assert [each.step for each in offer.checkpoints] == [10, 20, 30] and offer.is_last
    for number in range(1, finished + 1):
        evaluator.evaluated, evaluator.metrics = number, {"eval_auc": 0.9}
        assert simulation.settle(4).state == "running"
    assert (simulation.settle(4).state, simulation.state.metrics) == ("succeeded", metrics)


def test_a_checkpoint_goes_from_the_chief_once_to_each_node_in_a_few_hops():
    context = PolicyContext(Simulation(workers=1000).plan, 0.0, iter([]))
    for number, member in enumerate(context.members):
        member.container, member.host = f"node-{(number + 7) % 250}/{number}", f"node-{(number + 7) % 250}"
    distribution, source_of = Distribution(context, 1, context.members[::-1]), {}
    for member in (member for member in context.members if distribution.role_of(member).serves):
        context.commands = []
        distribution.note_listening(member, 1)
        source_of |= {command.container: member.container for command in context.commands}

    def hops(container):
        return 1 + hops(source_of[container]) if container in source_of else 0

    assert [each for each in context.members if not distribution.role_of(each).fetches] == [context.chief]
    assert len(source_of) == 999 and max(map(hops, source_of)) == 8
    assert sum(to.partition("/")[0] != source.partition("/")[0] for to, source in source_of.items()) == 249
