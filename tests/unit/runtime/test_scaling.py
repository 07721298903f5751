"""An elastic gang, in the simulation."""

from random import Random

import pytest

from airflow_tony import InputError, Job, Role
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy import events
from tests.support.simulation import SECONDARY_ERROR, Simulation

PREEMPTED = "Container preempted by scheduler"


class Training(Simulation):
    """Each worker adds one step a second, after a start of 3 s. The chief notes which steps were taken."""

    def __init__(self, room, total=None, saves_when_stopped=True, checkpoint_every=None, **options):
        self.total, self.saves_when_stopped, self.checkpoint_every = total, saves_when_stopped, checkpoint_every
        self.taken, self._began_at = [], {}
        super().__init__(workers=8, room=room, more={"worker": {"min_instances": 2}}, **options)

    @property
    def sizes(self):
        return [each.instances for each in self.state.sizes]

    def train(self, seconds):
        for _ in range(seconds):
            chief = self.running.get("worker:0")
            workers = [task for task in self.running if task.startswith("worker")]
            if chief and len(workers) == chief.instances:
                self._step(chief, workers)
            self.tick(1)
            self.settle()
        return self.state

    def _step(self, chief, workers):
        if self.now - self._began_at.setdefault(chief.running, self.now) < 3:
            chief.saves_when_stopped = False
            return
        origin = self._prepared_from[chief.running]
        before = (origin.step if origin else 0) if chief.step is None else chief.step
        chief.step = min(before + len(workers), self.total or 10**9)
        chief.total_steps, chief.saves_when_stopped = self.total, self.saves_when_stopped
        self.taken += range(before, chief.step)
        if self.checkpoint_every and before // self.checkpoint_every < chief.step // self.checkpoint_every:
            self.save(chief.step)
        for task in workers if chief.step == self.total else ():
            self.exit(task)

    def give_notice(self, *tasks):
        self.pending += [events.PreemptionNotice(self.executor(task).container) for task in tasks]


@pytest.mark.parametrize(("room", "size"), [(2, 2), (5, 5), (100, 8)])
def test_it_starts_once_with_as_many_as_there_is_room_for(room, size):
    job = Training(room)
    state = job.train(60)
    assert job.sizes == [size] and len(job.sent(protocol.Launch)) == size
    assert [task.name for task in state.tasks] == [f"worker:{number}" for number in range(size)]
    assert not state.awaits_containers


def test_a_container_that_connects_after_a_spare_one_is_still_awaited():
    job = Training(room=0, allocation_seconds=1000)
    job.tick(700)
    job.room = 3
    job.tick(1)
    late = job.pending.pop(3)
    assert isinstance(late.report, protocol.Hello) and late.container == "container-2"
    job.settle(1)
    job.pending.append(late)
    job.train(30)
    assert job.sizes == [3] and not any(isinstance(each, events.Release) for each in job.commands)


def test_with_fewer_than_min_it_waits_and_gives_back_what_it_holds():
    job = Training(room=1, allocation_seconds=10)
    assert job.train(8).awaits_containers and not job.running
    while "Gave back" not in job.said:
        job.train(1)
    job.train(3)
    assert not job.executors and not job.queued
    job.room = 3
    job.train(60)
    assert job.sizes == [3]


def test_it_grows_in_one_pause_that_loses_no_step_and_is_no_restart():
    job = Training(room=2, total=2000)
    job.train(30)
    for job.room in (3, 4, 5):
        job.train(1)
    state = job.train(600)
    assert (state.state, state.restarts, job.sizes) == ("succeeded", 0, [2, 5])
    assert job.taken == list(range(2000)) and "Growing worker from 2 to 5 instances" in job.said
    assert state.sizes[1].step == job.checkpoints[0].step > 0 and 33 < state.sizes[1].seconds < 45


@pytest.mark.parametrize("has_standby", [False, True])
def test_it_trains_on_while_a_new_container_warms_up(has_standby):
    job = Training(room=2, total=2000)
    job.train(30)
    job.running["worker:0"].has_standby, job.warm_up_seconds, job.room = has_standby, 40, 3
    job.train(40)
    assert [each.wants_standby for each in job.sent(protocol.WarmUp)] == [has_standby] and not job.sent(protocol.Stop)
    job.train(10)
    assert job.sizes == [2, 3]


@pytest.mark.parametrize(("room", "sizes"), [(3, [3, 2, 3]), (2, [2])])
def test_a_restart_waits_for_a_container_that_is_warming_up_only_if_it_is_needed(room, sizes):
    job = Training(room=room, checkpoint_every=10)
    job.train(30)
    job.warm_up_seconds, job.room = 40, room + 1
    job.train(5)
    job.room = room
    job.lose("worker:1", PREEMPTED)
    job.train(2)
    assert len(job.running) == 2
    job.train(90)
    assert job.sizes == sizes


@pytest.mark.parametrize("lost", ["worker:0", "worker:1", "worker:3"])
def test_it_goes_on_without_any_lost_container_even_the_chiefs(lost):
    job = Training(room=4, checkpoint_every=10)
    job.train(20)
    kept = {each.container for each in job.running.values() if each.task != lost}
    job.room = 3
    job.lose(lost, PREEMPTED)
    job.settle()
    assert {each.container for each in job.running.values()} == kept
    assert sorted(job.running) == ["worker:0", "worker:1", "worker:2"]
    assert "Shrinking worker from 4 to 3 instances" in job.said and job.state.restarts_used.own == 0


def test_a_notice_of_preemption_costs_no_step():
    job = Training(room=5, total=1000)
    job.train(20)
    noticed = {job.executor(task).container for task in ("worker:0", "worker:3")}
    job.room = 3
    job.give_notice("worker:0", "worker:3")
    job.settle()
    assert not noticed & job.executors.keys()
    state = job.train(400)
    assert (state.state, state.restarts, job.sizes, job.taken) == ("succeeded", 0, [5, 3], list(range(1000)))


def test_a_script_that_would_not_save_is_not_stopped_for_a_notice():
    job = Training(room=3, saves_when_stopped=False)
    job.train(20)
    job.give_notice("worker:2")
    job.train(60)
    assert not job.sent(protocol.Stop)


def test_a_script_that_would_not_save_grows_just_after_a_checkpoint_and_never_without_one():
    for checkpoint_every, sizes in [(200, [2, 4]), (None, [2])]:
        job = Training(room=2, saves_when_stopped=False, checkpoint_every=checkpoint_every)
        job.train(95)
        job.room = 4
        job.train(200)
        assert job.sizes == sizes and len(job.taken) - len(set(job.taken)) <= 4


def test_near_its_end_it_does_not_grow_and_holds_no_spare_container():
    job = Training(room=2, total=200)
    job.train(104)
    job.room = 100
    job.train(2)
    assert len(job.executors) == 2 and not job.queued and not job.is_finished
    assert job.train(10).state == "succeeded" and job.sizes == [2]


def test_room_that_comes_and_goes_within_seconds_does_not_make_it_thrash():
    job = Training(room=3, checkpoint_every=10)
    job.train(60)
    for _ in range(20):
        job.room = 2
        job.give_notice(*[each.task for each in job.executors.values()][2:])
        job.train(4)
        job.room = 3
        job.train(6)
    assert job.sizes == [3, 2]
    job.train(60)
    assert job.sizes == [3, 2, 3]


def test_a_task_that_fails_because_its_peer_has_stopped_for_a_resize_fails_nothing():
    job = Training(room=2, restarts=0)
    job.train(60)
    job.room = 4
    while not job.sent(protocol.Stop):
        job.deliver() if job.pending else job.tick(1)
    job.exit("worker:1", 1, SECONDARY_ERROR)
    state = job.train(10)
    assert (state.state, state.restarts, job.sizes) == ("running", 0, [2, 4])


def test_spare_workers_make_room_for_a_lost_parameter_server():
    job = Training(room=6, ps=1, checkpoint_every=10)
    job.train(20)
    job.lose("ps:0", PREEMPTED)
    job.train(20)
    assert "ps:0" in job.running and job.sizes[0] == 5


def test_a_spare_container_that_cannot_start_is_asked_for_again_ever_more_slowly():
    job = Training(room=2)
    job.train(20)
    asked = len([each for each in job.commands if isinstance(each, events.Allocate)])
    for _ in range(120):
        job.pending += [events.ContainerEnded(container, "no") for container in job.queued]
        job.train(1)
    assert len([each for each in job.commands if isinstance(each, events.Allocate)]) - asked <= 6 * 3
    assert job.state.restarts == 0 and not job.sent(protocol.Stop)


@pytest.mark.parametrize("seed", range(20))
def test_through_any_changes_of_room_with_notice_each_step_is_taken_once(seed):
    rng, job = Random(seed), Training(room=4, total=3000)
    job.train(10)
    while not job.is_finished:
        job.room = rng.randint(1, 9)
        tasks = [each.task for each in job.executors.values()]
        job.give_notice(*rng.sample(tasks, max(0, len(tasks) - job.room)))
        job.train(rng.randint(5, 60))
    assert (job.state.state, job.taken) == ("succeeded", list(range(3000))) and len(job.sizes) > 2


def elastic(instances=None, role=None, **fields):
    roles = {"worker": {"instances": instances or {"min": 2, "max": 8}, **(role or {})}, **fields.pop("roles", {})}
    return Job(command="python train.py", roles=roles, **fields)


def test_a_range_may_be_text_as_templates_give_it_and_survives_being_stored():
    job = elastic({"min": "2", "max": "8"})
    assert (job.roles["worker"].min_instances, job.roles["worker"].max_instances) == (2, 8)
    assert Job(**job.model_dump(exclude_defaults=True)) == job
    assert not Role(instances={"min": 3, "max": 3}).is_elastic


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"instances": {"min": 3, "max": 2}}, r"instances.max: must be at least min \(3\), not 2"),
        ({"instances": {"min": 0, "max": 2}}, "instances.min: must be greater than or equal to 1"),
        ({"instances": {"min": 1, "maks": 2}}, "instances.maks: unknown key. Did you mean max"),
        ({"instances": "2-8"}, "instances: must be a whole number"),
        ({"gang": False}, "because gang is false"),
        ({"role": {"on_failure": "ignore"}}, "because the role has on_failure: ignore"),
        ({"roles": {"ps": {"instances": {"min": 1, "max": 2}}}}, "roles.ps.instances: .* the role does not train"),
        ({"roles": {"after": {"depends_on": ["worker"]}}}, "because a role has depends_on"),
        ({"inputs": {"train": {"path": "/data", "mode": "share"}}}, "mode: share, which divides its files once"),
    ],
)
def test_a_range_that_cannot_work_is_refused_with_the_cause(fields, message):
    with pytest.raises(InputError, match=message):
        elastic(**fields)
