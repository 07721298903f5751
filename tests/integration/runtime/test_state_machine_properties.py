"""Random orders of events, from fixed seeds. The simulation checks the promises at each step, and these tests last."""

from random import Random

import pytest

from airflow_tony._core.run_store.plan import CutoffPlan
from airflow_tony._core.run_store.records import Failure
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from tests.support.simulation import SECONDARY_ERROR, Simulation

CALM = ["deliver"] * 6 + ["settle", "tick", "tick", "save", "step"]
CLUSTERS_FAULTS = ["preempt", "disconnect", "freeze", "shrink"]
OWN_FAULTS = [
    "crash",
    "crash",
    "exit",
    "abort",
    "damage",
    "fail to prepare",
    "stop",
    "refuse commit",
    "fail to upload",
]
SEEDS = range(600)


def script_for(seed, *faults):
    """Each seed has its own mix of faults, so that rare ones meet too."""
    rng, kinds = Random(seed), [kind for each in faults for kind in each]
    kinds = CALM * rng.randint(1, 3) + rng.choices(kinds, k=rng.randint(1, 8))
    print("seed", seed)  # the last one is shown if the test fails
    return [(rng.choice(kinds), rng.randrange(24)) for _ in range(200)]


def replace_pending(simulation, kind, replacement):
    for number, event in enumerate(simulation.pending):
        if isinstance(getattr(event, "report", event), kind):
            simulation.pending[number] = replacement(event)
            return


def act(simulation, action, choice):
    task = str(simulation.plan.tasks[choice % len(simulation.plan.tasks)])
    match action:
        case "deliver" if simulation.pending:
            simulation.deliver(choice)
        case "settle":
            simulation.settle(choice // 6)
        case "tick":
            simulation.tick(choice / 4)
        case "save" if "worker:0" in simulation.running:
            simulation.save(choice)
        case "step" if task in simulation.running:
            simulation.running[task].step = choice
        case "crash" if task in simulation.running:
            simulation.exit(task, 1, SECONDARY_ERROR * (choice > 11))
        case "exit" if task in simulation.running:
            simulation.exit(task)
        case "fail to upload" if task in simulation.running:
            failure = Failure(task, "storage", "no")
            simulation.end(task, lambda start: protocol.Exited(start, 0), lambda start: protocol.Failed(start, failure))
        case "abort" if task in simulation.running:
            simulation.end(task, protocol.WarmStartAborted)
        case "preempt" | "disconnect" if simulation.executor(task):
            simulation.lose(task, "Container preempted by scheduler" if action == "preempt" else None)
        case "freeze" if (executor := simulation.executor(task)) and executor.is_connected:
            executor.is_silent = True
        case "notice" if executor := simulation.executor(task):
            simulation.pending.append(events.PreemptionNotice(executor.container))
        case "train":
            for each in simulation.running.values():
                each.step, each.saves_when_stopped = (each.step or 0) + 1, choice % 4 > 0
            simulation.settle(choice)
        case "shrink":
            simulation.room = 1 + choice % 5
        case "damage" if (
            simulation.checkpoints
            and simulation.sent(protocol.Prepare)
            and simulation.sent(protocol.Prepare)[-1].checkpoint
        ):
            replace_pending(
                simulation,
                protocol.Prepared,
                lambda e: events.Received(e.container, protocol.Damaged(e.report.start, "bad")),
            )
        case "fail to prepare":
            failure = Failure(task, "storage", "no")
            replace_pending(
                simulation,
                protocol.Prepared,
                lambda e: events.Received(e.container, protocol.Failed(e.report.start, failure)),
            )
        case "refuse commit" if choice < 4:
            replace_pending(
                simulation, events.Recorded, lambda e: events.Recorded(e.checkpoints, Failure(None, "storage", "full"))
            )
        case "stop" if choice == 0:
            simulation.pending.append(events.StopRequested("stop"))


def play(script, **policy):
    """After the script the faults cease, and the workers finish whenever they run."""
    simulation = Simulation(workers=2, ps=1, evaluators=1, **policy)
    for action, choice in script:
        act(simulation, action, choice)
    simulation.room = 100
    for _ in range(400):
        simulation.settle(1)
        for task in [task for task in simulation.running if not task.startswith(("ps", "evaluator"))]:
            simulation.exit(task)
        if simulation.is_finished:
            return simulation
    raise AssertionError(f"the run never ends:\n{simulation.said}")


def test_under_any_faults_the_run_ends_with_a_true_verdict_within_its_budget():
    verdicts = set()
    for seed in SEEDS:
        script, restarts = script_for(seed, CLUSTERS_FAULTS, OWN_FAULTS), seed % 4
        simulation = play(script, restarts=restarts, max_restarts=4, cluster_restarts=3, allocation_seconds=10)
        state = simulation.state
        used = state.restarts_used
        assert used.own <= 4 and used.own_in_a_row <= restarts and used.cluster_in_a_row <= 3
        assert state.checkpoint == (simulation.checkpoints or [None])[-1]
        assert (state.failure is None) == (state.state == "succeeded")
        if state.state == "succeeded":
            outputs = {str(task): start for task, start in simulation.commands[-1].outputs.items()}
            assert outputs["worker:0"] == outputs["worker:1"] and outputs.items() <= simulation.succeeded_in.items()
        verdicts.add(state.state)
    assert verdicts == {"succeeded", "failed", "killed"}


def test_the_clusters_faults_alone_never_fail_a_job_that_has_no_restarts_of_its_own():
    for seed in SEEDS:
        state = play(script_for(seed, CLUSTERS_FAULTS), restarts=0, cluster_restarts=1000, allocation_seconds=10).state
        assert (state.state, state.restarts_used.own) == ("succeeded", 0)


def test_nothing_that_happens_to_an_evaluator_restarts_the_training_or_blocks_its_end():
    for seed in SEEDS:
        script = script_for(seed, ["crash", "preempt", "freeze", "abort"])
        state = play([(action, choice if action in CALM else 3) for action, choice in script], restarts=2).state
        assert (state.state, state.restarts) == ("succeeded", 0)


SHAPES = {
    "stages": {"more": {"before": {}, "worker": {"depends_on": ["before"]}, "after": {"depends_on": ["worker"]}}},
    "no gang": {"gang": False},
    "no gang, stages": {"gang": False, "more": {"before": {"instances": 2}, "worker": {"depends_on": ["before"]}}},
    "late evaluator": {"more": {"evaluator": {"depends_on": ["worker"]}}},
    "ignored failures": {"more": {"worker": {"ignores_failure": True, "timeout_seconds": 30}}},
    "cutoff": {"more": {"other": {"ignores_failure": True, "cutoff": CutoffPlan(["worker"], 2, fails=False)}}},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_job_of_any_shape_ends_under_any_faults_and_succeeds_only_with_its_chief(shape):
    verdicts = set()
    for seed in SEEDS[:200]:
        script = script_for(seed, CLUSTERS_FAULTS, OWN_FAULTS)
        simulation = play(script, restarts=seed % 4, cluster_restarts=3, allocation_seconds=10, **SHAPES[shape])
        if simulation.state.state == "succeeded":
            outputs = {str(task): start for task, start in simulation.commands[-1].outputs.items()}
            assert "worker:0" in outputs and outputs.items() <= simulation.succeeded_in.items()
            assert "worker:1" in outputs or "although worker:1 failed" in simulation.said
        verdicts.add(simulation.state.state)
    assert verdicts >= {"succeeded", "failed"}


def test_an_elastic_job_ends_under_any_faults_and_succeeds_only_with_every_task_of_its_last_start():
    verdicts, said = set(), ""
    for seed in SEEDS[:200]:
        script = script_for(seed, CLUSTERS_FAULTS, OWN_FAULTS, ["train", "train", "notice", "shrink"] * 4)
        more = {"worker": {"instances": 5, "min_instances": 2}}
        simulation = play(script, restarts=seed % 4, cluster_restarts=9, allocation_seconds=10, room=4, more=more)
        if (state := simulation.state).state == "succeeded":
            outputs = {str(task): start for task, start in simulation.commands[-1].outputs.items()}
            workers = [f"worker:{number}" for number in range(state.sizes[-1].instances)]
            assert len({outputs[task] for task in workers}) == 1 and outputs.items() <= simulation.succeeded_in.items()
        verdicts.add(state.state)
        said += simulation.said
    assert verdicts >= {"succeeded", "failed"} and all(each in said for each in ("Growing", "Shrinking", "about to"))
