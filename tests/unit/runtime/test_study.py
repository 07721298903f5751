"""A study's policy with the real Optuna, around executors that answer at once."""

from collections import deque
from random import Random

import pytest

from airflow_tony._core.run_store.curves import Point
from airflow_tony._core.run_store.plan import Plan, Policy, RangePlan, RolePlan, StudyPlan
from airflow_tony._core.run_store.records import Checkpoint
from airflow_tony._core.run_store.trials import Trial, Trials
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.study import InheritedStudy, Study
from airflow_tony.runtime.coordinator.sampler import OptunaSampler
from tests.support.simulation import raised

X = {"x": RangePlan(0.0, 1.0)}


class Cluster:
    def __init__(self, trials=4, parallel=2, workers=1, room=100, inherited=None, policy=None, **study):
        study = StudyPlan(
            **{"parameters": X, "metric": "loss", "maximizes": False, **study}, trials=trials, parallel=parallel
        )
        plan = Plan("job", {"worker": RolePlan(workers, 512, 1, 0, "x", {}, True)}, policy or Policy(), study=study)
        self.core = Study(plan, inherited or InheritedStudy(), OptunaSampler(study, "seed"), "1-1", 0.0, Random(1))
        self.room, self.now, self.has_finished = room, 0.0, False
        self.pending, self.queued, self.held, self.used = deque(), [], set(), set()
        self.prepared, self.running, self.saved, self.said = {}, {}, {}, []
        self.tick(0)

    def tick(self, seconds):
        self.now += seconds
        self.send(*(events.Received(each, protocol.Heartbeat(0)) for each in self.held), events.Tick())

    def send(self, *sent):
        self.pending += sent
        while self.pending:
            for command in self.core.handle(self.pending.popleft(), self.now):
                assert not self.has_finished
                self._carry_out(command)
            while self.queued and len(self.held) < self.room:
                self.held.add(container := self.queued.pop(0))
                assert self.core.task_awaited_in(container)
                self.pending += [events.Granted(container), events.Received(container, protocol.Hello(container, "n"))]

    def _carry_out(self, command):
        match command:
            case events.Allocate(container):
                self.queued.append(container)
            case events.Release(container):
                (self.held if container in self.held else self.queued).remove(container)
                self.running.pop(container, None)
            case events.Send(container, protocol.Prepare(start) as order):
                assert container in self.held and container not in self.running
                self.prepared[container] = order
                self.used.add(container)
                self.pending.append(events.Received(container, protocol.Prepared(start, 1)))
            case events.Send(container, protocol.Launch()):
                self.running[container] = self.prepared[container]
            case events.Send(container, protocol.Stop()) if container in self.running:
                self.pending += self._ending(container, -15, was_stopped=True)
            case events.SaveTrial(trial):
                self.saved[trial.number] = trial
                self.pending.append(events.TrialSaved(trial.number, f"output of {trial.number}"))
            case events.LogEvent(text):
                self.said.append(text)
            case events.Finish():
                assert not (self.running or self.held or self.queued)
                self.has_finished = True

    def _ending(self, container, *exited, **more):
        start = self.running.pop(container).start
        reports = protocol.Exited(start, *exited, **more), protocol.CleanedUp(start)
        return [events.Received(container, each) for each in reports]

    @property
    def trials(self):
        return sorted({order.trial.number for order in self.running.values()})

    def containers_of(self, number):
        return [container for container, order in self.running.items() if order.trial.number == number]

    def report(self, number, *values, every=1, name="loss"):
        for step, value in enumerate(values, 1):
            for container in self.containers_of(number)[:1]:
                points = {name: [Point(step * every, "NaN" if value is None else value)]}
                beat = protocol.Heartbeat(self.running[container].start, step * every, {name: value}, points=points)
                self.send(events.Received(container, beat))

    def end(self, number, *values, status=0, ending=None, **options):
        self.report(number, *values, **options)
        self.send(*(e for each in self.containers_of(number) for e in self._ending(each, status, ending=ending)))

    def play(self, loss=lambda parameters: parameters["x"]):
        while self.trials:
            self.end(number := self.trials[0], loss(self.running[self.containers_of(number)[0]].trial.parameters))
        assert self.has_finished
        return self.core.state()


@pytest.mark.parametrize("maximizes", [False, True])
def test_the_best_trial_is_the_result_and_all_trials_share_the_first_containers(maximizes):
    cluster = Cluster(trials=7, parallel=2, workers=2, maximizes=maximizes)
    assert (cluster.trials, cluster.core.state().state) == ([1, 2], "running")
    state = cluster.play()
    best = (max if maximizes else min)(cluster.saved.values(), key=lambda trial: trial.parameters["x"])
    assert (len(cluster.saved), len(cluster.used)) == (7, 4)
    assert (state.state, state.output, state.metrics) == ("succeeded", f"output of {best.number}", {"loss": best.value})
    assert (state.study.succeeded, state.study.parameters) == (7, best.parameters)


def test_later_trials_close_in_on_the_optimum():
    cluster = Cluster(trials=30, parallel=1)
    cluster.play(lambda parameters: abs(parameters["x"] - 0.8))
    first, last = (sorted(cluster.saved[n].value for n in numbers)[5] for numbers in (range(1, 11), range(21, 31)))
    assert last < first * 2 / 3


def test_a_small_space_is_covered_without_a_repeat():
    cluster = Cluster(trials=12, parallel=3, parameters={"x": RangePlan(0.1, 0.4, step=0.1), "y": ["a", True, 7]})
    cluster.play()
    tried = {tuple(trial.parameters.values()) for trial in cluster.saved.values()}
    assert tried == {(x, y) for x in (0.1, 0.2, 0.3, 0.4) for y in ("a", True, 7)}


def test_a_trial_behind_the_median_is_pruned_whatever_its_steps_are():
    cluster = Cluster(trials=6, parallel=1, prune_after=2)
    for number in (1, 2, 3):
        cluster.end(number, 0.9, 0.5, 0.4, 0.3)
    cluster.report(4, 2.0, every=7)
    assert cluster.trials == [4]
    cluster.report(4, 2.0, 0.6, every=7)
    cluster.end(5, 2.0, 0.45, 0.3, 0.31, every=3)  # behind only before prune_after, and at its last report
    cluster.end(6, 0.9, 0.5, 0.4, 0.35)
    assert [cluster.saved[number].state for number in (4, 5, 6)] == ["pruned", "succeeded", "succeeded"]
    assert cluster.saved[4].curves == {"loss": [(7, 2.0), (14, 0.6)]}
    assert len(cluster.used) == 1


def test_a_late_report_of_an_earlier_trial_is_not_taken_for_the_next_ones():
    cluster = Cluster(trials=2, parallel=1)
    ((container, first),) = cluster.running.items()
    cluster.end(1, 0.5)
    late = protocol.Heartbeat(first.start, 9, {"loss": 0.0}, points={"loss": [Point(9, 0.0)]})
    cluster.send(events.Received(container, late))
    assert [(trial.value, trial.curves) for trial in cluster.core.running_trials()] == [(None, {})]


@pytest.mark.parametrize("room", [2, 3])
def test_a_queue_with_room_for_one_trial_runs_them_all(room):
    cluster = Cluster(trials=5, parallel=3, workers=2, room=room, policy=Policy(cluster_restarts=1))
    for _ in range(100):  # far longer than a trial would wait for its containers
        cluster.tick(10)
        cluster.report(1, 0.5)
    assert cluster.play().study.succeeded == 5


def test_a_trial_that_fails_or_diverges_does_not_fail_the_study():
    cluster = Cluster(trials=4, parallel=1)
    cluster.end(1, 0.01, status=1)
    cluster.end(2, 0.01, None)
    state = cluster.play()
    assert [cluster.saved[number].failure.kind for number in (1, 2)] == ["exit", "diverged"]
    assert (state.state, state.study.failed, state.study.best in (3, 4)) == ("succeeded", 2, True)


def test_a_broken_script_ends_the_study_early_and_its_trials_run_again_in_the_next_try():
    cluster = Cluster(trials=100, parallel=2)
    while cluster.trials:
        cluster.end(cluster.trials[0], status=1, ending=raised("SyntaxError"))
    state = cluster.core.state()
    assert (state.state, state.is_hopeless, state.study.failed, state.output) == ("failed", True, 5, None)
    assert state.failure.message.startswith("No trial has succeeded, and 5 failed. Trial 1 of 100 (x=")
    assert Cluster(trials=100, inherited=InheritedStudy(Trials(list(cluster.saved.values())))).trials == [1, 2]


def test_quick_failures_do_not_end_a_study_while_a_slower_trial_is_doing_well():
    cluster = Cluster(trials=9, parallel=2)
    cluster.report(1, 0.5)
    for number in range(2, 9):
        cluster.end(number, status=1)
    assert cluster.play().study.succeeded == 2


def test_a_metric_that_the_script_does_not_report_ends_the_study_at_once():
    cluster = Cluster(trials=100)
    cluster.end(1, 0.5, name="val_loss")
    state = cluster.core.state()
    assert (state.state, state.is_hopeless) == ("failed", True)
    assert "did not report loss. It reported val_loss." in state.failure.message


def test_a_lost_cluster_or_a_stop_leaves_trials_to_be_resumed():
    cluster = Cluster(policy=Policy(cluster_restarts=0))
    cluster.end(1, 0.001)
    cluster.send(events.ContainerEnded(cluster.containers_of(2)[0], "preempted"))
    state = cluster.core.state()
    assert (state.state, state.failure.kind, state.is_hopeless) == ("failed", "preempted", False)
    assert [cluster.saved[number].state for number in (1, 2, 3)] == ["succeeded", "stopped", "stopped"]

    checkpoint, before = Checkpoint(1, 5, "path"), cluster.saved
    cluster = Cluster(inherited=InheritedStudy(Trials(list(before.values()), state), {3: [checkpoint]}))
    resumed = {order.trial.number: (order.trial.parameters, order.checkpoint) for order in cluster.running.values()}
    assert resumed == {2: (before[2].parameters, None), 3: (before[3].parameters, checkpoint)}
    assert (cluster.play().study.best, sorted(cluster.saved)) == (1, [2, 3, 4])


def test_the_timeout_is_for_the_whole_study():
    cluster = Cluster(parallel=1, policy=Policy(timeout_seconds=15))
    cluster.tick(10)
    cluster.end(1, 0.5)
    cluster.tick(10)
    assert (cluster.core.state().failure.kind, cluster.saved[2].state) == ("timeout", "stopped")


def test_a_script_that_ignores_its_parameters_is_pointed_out():
    cluster = Cluster()
    cluster.play(lambda _: 0.5)
    assert any("Does the script read the parameters?" in line for line in cluster.said)


def test_a_long_trial_keeps_a_bounded_record():
    cluster = Cluster(trials=1, parallel=1)
    ((container, order),) = cluster.running.items()
    points = {f"m{each}": [Point(step, 1 / step) for step in range(1, 5001)] for each in range(20)}
    cluster.send(events.Received(container, protocol.Heartbeat(order.start, points={**points, "loss": points["m0"]})))
    trial: Trial = cluster.core.running_trials()[0]
    assert (len(trial.curves), len(trial.curves["loss"]), trial.curves["loss"][-1].step) == (8, 60, 5000)
    assert len(trial.reports) < 100 and all(place == point.step for place, point in trial.reports.items())
