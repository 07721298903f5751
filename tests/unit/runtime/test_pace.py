"""Speed, the slowest worker and where the time goes, from heartbeats."""

import pytest

from airflow_tony._core.run_store.history import Slowest, TimeSpent
from airflow_tony._core.run_store.plan import Task
from airflow_tony.runtime.coordinator.pace import PaceMeter
from airflow_tony.runtime.protocol import Heartbeat

WORKERS = [Task("worker", number) for number in range(3)]


def after(seconds, heartbeat):
    """`heartbeat` takes a worker's number and the second."""
    meter = PaceMeter(WORKERS[0], began_at=0)
    meter.note_launch(0)
    for second in range(seconds + 1):
        for task in WORKERS:
            meter.receive(task, heartbeat(task.number, second), second)
    return meter


def test_the_speed_is_that_of_the_last_minute_and_a_hang_shows_in_the_age_of_the_last_step():
    def heartbeat(_, second):
        step = 10 * min(second, 100) + 2 * max(0, min(second, 200) - 100)
        return Heartbeat(1, step, pulses=min(second, 230), pace={"total_steps": 5000, "epoch": 2, "epochs": 8})

    progress = after(200, heartbeat).progress(200)
    assert (progress.steps_per_second, progress.total_steps, progress.epoch, progress.epochs) == (2, 5000, 2, 8)
    validating, hung = after(230, heartbeat).progress(230), after(290, heartbeat).progress(290)
    assert (validating.step_age_seconds, validating.is_busy) == (30, True)
    assert (hung.step_age_seconds, hung.is_busy, hung.quiet_seconds, hung.slowest) == (90, False, 60, None)


def test_a_script_that_reports_every_thousandth_step_has_pauses_that_are_no_hang():
    progress = after(130, lambda _, second: Heartbeat(1, second // 40 * 1000)).progress(130)
    assert (progress.steps_per_second, progress.longest_pause_seconds, progress.step_age_seconds) == (25, 40, 10)


def test_a_script_that_counts_each_epoch_anew_keeps_its_speed():
    assert after(25, lambda _, second: Heartbeat(1, 4 * (second % 10))).progress(25).steps_per_second == 4


@pytest.mark.parametrize(
    ("heartbeat", "slowest"),
    [
        (lambda n, t: Heartbeat(1, t * (2 if n == 1 else 4)), Slowest("worker:1", 0.25, False)),
        (
            lambda n, t: Heartbeat(1, t, pace={"exchange_seconds": t / (8 if n == 2 else 2)}),
            Slowest("worker:2", 0.375, False),
        ),
        (lambda n, t: Heartbeat(1, t, pace={"input_seconds": t / 2 * (n == 0)}), Slowest("worker:0", 0.5, True)),
        (
            lambda n, t: Heartbeat(1, t, pace={"remote_step_seconds": {"worker:1": 1.0, "worker:2": 3.0}}),
            Slowest("worker:2", 2, False),
        ),
        (lambda n, t: Heartbeat(1, t, pace={"exchange_seconds": t * (0.5 + n / 100)}), None),
    ],
)
def test_the_slowest_worker_is_named_only_where_it_holds_up_the_others(heartbeat, slowest):
    assert after(30, heartbeat).progress(30).slowest == slowest


def test_the_parts_of_the_time_add_up_through_a_restart():
    meter = PaceMeter(WORKERS[0], began_at=0)
    assert meter.time_spent(7) == TimeSpent(queue=7)
    meter.note_grant(10)
    meter.note_launch(15)
    assert meter.time_spent(18) == TimeSpent(queue=10, start=5, unreported=3)
    for start, first in [(1, 20), (2, 70)]:
        for step in range(41):
            pace = {"input_seconds": step / 4, "checkpoint_seconds": step / 8}
            meter.receive(WORKERS[0], Heartbeat(start, step, pace=pace), first + step)
        if start == 1:
            meter.note_restarts(1)
            meter.receive(WORKERS[0], Heartbeat(2), 63)
            assert meter.progress(64) is None
            meter.note_launch(66)
    assert meter.time_spent(110) == TimeSpent(queue=10, start=20, input=20, compute=50, checkpoints=10)
