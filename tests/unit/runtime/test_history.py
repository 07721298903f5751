"""The curves, the timeline and the use of resources that a coordinator keeps."""

import random
from itertools import pairwise

import pytest

from airflow_tony._core.run_store.curves import Point, thinned
from airflow_tony._core.run_store.plan import Task
from airflow_tony.runtime.coordinator.history import HistoryBuilder
from airflow_tony.runtime.protocol import Heartbeat, Usage

CHIEF = Task("worker", 0)


def curve_of(values, reports_a_beat=7):
    """What the coordinator keeps of a value for each step, from step 1."""
    history_builder, points = HistoryBuilder(CHIEF, claimed_at=0), [Point(*each) for each in enumerate(values, 1)]
    for first in range(0, len(points), reports_a_beat):
        batch = points[first : first + reports_a_beat]
        history_builder.receive(CHIEF, Heartbeat(1, batch[-1].step, points={"loss": thinned(batch)}), 0)
    return history_builder.history(0).curves["loss"]


def test_a_long_run_keeps_an_even_curve_and_its_latest_marks_in_a_bounded_size():
    history_builder = HistoryBuilder(CHIEF, claimed_at=0)
    for step in range(1, 50_001):
        points = {"loss": [Point(step, 1 / step)], f"named-{step}": [Point(step, 1.0)]}
        history_builder.receive(CHIEF, Heartbeat(1, step, points=points), step)
        history_builder.mark("checkpoint", str(step), step)
    history = history_builder.history(50_000)
    steps = [point.step for point in history.curves["loss"]]
    assert (steps[0], steps[-1]) == (1, 50_000) and 150 <= len(steps) <= 300
    assert max(later - earlier for earlier, later in pairwise(steps)) < 1000
    assert len(history.curves) == 24 and len(history.marks) <= 200
    assert [mark.text for mark in (history.marks[0], history.marks[-1])] == ["1", "50000"]


@pytest.mark.parametrize("reports_a_beat", [7, 5000])
def test_thinning_keeps_the_corners_of_steps_and_every_spike_and_value_that_is_not_finite(reports_a_beat):
    rates = curve_of([0.1] * 7001 + [0.01] * 8002 + [0.001] * 5000, reports_a_beat)
    corners = [(1, 0.1), (7001, 0.1), (7002, 0.01), (15003, 0.01), (15004, 0.001), (20003, 0.001)]
    assert set(corners) <= set(rates) and all(a.value == b.value or b.step == a.step + 1 for a, b in pairwise(rates))

    noise, odd = random.Random(0), {1234: 50.0, 4321: -50.0, 7777: "NaN", 9999: "Infinity", 12_345: "-Infinity"}
    values = [odd.get(step, noise.random()) for step in range(1, 17_001)] + ["NaN"] * 3000
    curve = curve_of(values, reports_a_beat)
    assert {*odd.items(), (17_000, values[16_999]), (17_001, "NaN"), (20_000, "NaN")} <= set(curve)
    assert len(curve) <= 300 and all(values[step - 1] == value for step, value in curve)


def test_a_curve_is_the_chiefs_and_drops_the_steps_that_a_restart_lost():
    history_builder = HistoryBuilder(CHIEF, claimed_at=0)
    for start, step, loss in [(1, 1, 9.0), (1, 2, 8.0), (1, 3, "NaN"), (2, 2, 6.0), (2, 3, 6.0)]:
        history_builder.receive(CHIEF, Heartbeat(start, step, points={"loss": [Point(step, loss)]}), 0)
        history_builder.receive(Task("worker", 1), Heartbeat(start, step, points={"loss": [Point(step, -1.0)]}), 0)
    history_builder.receive(Task("evaluator", 0), Heartbeat(1, 2, points={"loss": [Point(2, 3.0)]}), 0)
    assert history_builder.history(0).curves == {"loss": [(1, 9), (2, 6), (3, 6)], "loss (evaluator:0)": [(2, 3)]}


def test_a_curve_with_no_steps_goes_on_after_a_restart():
    history_builder = HistoryBuilder(CHIEF, claimed_at=0)
    for start, number, loss in [(1, 1, 9.0), (1, 2, 8.0), (2, 1, 7.0), (2, 2, 6.0)]:
        history_builder.receive(CHIEF, Heartbeat(start, points={"loss": [Point(number, loss)]}), 0)
    assert history_builder.history(0).curves == {"loss": [(1, 9), (2, 8), (3, 7), (4, 6)]}


def test_vitals_have_the_latest_use_the_peak_and_the_mean():
    history_builder = HistoryBuilder(CHIEF, claimed_at=0)
    history_builder.receive(CHIEF, Usage(1, 900, 2.0), 10)
    history_builder.receive(CHIEF, Usage(1, 400, 1.0), 12)
    vitals = history_builder.history(15).vitals["worker:0"]
    assert (vitals.silent_seconds, vitals.memory_mib, vitals.peak_memory_mib) == (3, 400, 900)
    assert (vitals.cores, vitals.mean_cores) == (1, 1.5)


def test_a_metric_that_the_chief_lacks_has_the_curve_of_the_first_task_with_it():
    history_builder = HistoryBuilder(CHIEF, claimed_at=0)
    for task, metrics in [(("evaluator", 0), "a"), (("worker", 2), "bc"), (("worker", 1), "bc"), (CHIEF, "ab")] * 2:
        points = {name: [Point(1, task[1] + 10 * (task[0] == "evaluator"))] for name in metrics}
        history_builder.receive(Task(*task), Heartbeat(1, 1, points=points), 0)
    curves = history_builder.history(0).curves
    assert curves == {"a": [(1, 0)], "a (evaluator:0)": [(1, 10)], "b": [(1, 0)], "c": [(1, 1)]}
