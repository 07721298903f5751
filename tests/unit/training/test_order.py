"""The order of rows, read without TensorFlow."""

import os

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_tony.training._data import order as ordering
from airflow_tony.training._data.order import Order
from airflow_tony.training._data.source import Options, Source
from airflow_tony.training._data.stored_order import restored_order
from tests.support.tables import read_batches as batches
from tests.support.tables import rows, write, write_uneven


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20_000), st.integers(1, 300), st.integers(1, 20), st.integers(1, 3), st.integers(1, 9))
def test_every_row_has_one_turn_and_a_share_knows_where_its_rows_lie(rows, size, lanes, rounds, shares):
    order = Order(rows, size, min(lanes, size), -(-rows // (size * rounds)), 3)
    spans = [order.positions(step, 0, 1) for step in range(0, order.steps, order.round_steps)]
    turns = np.concatenate([order.shuffled(span, 0) for span in spans])
    assert np.sort(turns).tolist() == list(range(rows))
    for step in {0, order.steps - 1}:
        places = [order.places(step, share, shares) for share in range(shares)]
        assert [place for each in places for place in each] == list(range(min(size, rows - step * size)))
        assert 0 < len(places[0]) == max(map(len, places)) <= order.width(shares)
        for share, own in enumerate(places):
            positions = np.flatnonzero(np.isin(turns, step * size + np.array(own)))
            assert all(each in order.positions(step, share, shares) for each in positions.tolist())


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("size", [2, 37])
def test_the_shares_of_any_workers_make_up_the_batches_of_one_from_any_step(tmp_path, as_if_large, shuffle, size):
    folder = write_uneven(tmp_path, [300, 0, 41, 1, 159])
    source = Source(Options(folder, batch_size=size, shuffle=shuffle))
    whole = batches(source, source.order())
    ids = [each for batch in whole for each in batch]
    assert sorted(ids) == list(range(501)) and (ids != sorted(ids)) == shuffle
    for shares, step in ((2, 0), (3, 5), (7, len(whole) - 1)):
        source = Source(Options(folder, batch_size=size, shuffle=shuffle, shuffle_window=20 * shares, columns=["id"]))
        parts = [batches(source, source.order(), 0, share, shares, step) for share in range(shares)]
        assert [[each for part in step for each in part] for step in zip(*parts, strict=True)] == whole[step:]


LABELS = {
    "sorted": np.arange(20_000) >= 18_000,
    "periodic": np.arange(20_000) % 1250 < 125,
    "alternating": np.arange(20_000) % 10 == 0,
}


@pytest.mark.parametrize("layout", LABELS)
@pytest.mark.parametrize(("size", "files"), [(1, 1), (3, 10), (500, 1), (500, 10)])
def test_each_stretch_of_a_pass_has_its_part_of_the_positives(tmp_path, as_if_large, layout, size, files):
    for number, labels in enumerate(np.split(LABELS[layout], files)):
        write(tmp_path / f"part-{number}", pa.table({"y": labels}))
    source = Source(Options(str(tmp_path), batch_size=size, shuffle_window=100))
    means = np.concatenate(batches(source, source.order())).reshape(-1, 1000).mean(1)
    assert means.min() > 0.06 and means.max() < 0.14


def test_each_worker_of_a_parameter_server_gets_mixed_batches(tmp_path, as_if_large):
    for label in (0, 1):
        write(tmp_path / f"part-{label}", pa.table({"y": [label] * 2000}))
    source = Source(Options(str(tmp_path), batch_size=200))
    means = [np.mean(each) for share in (0, 1) for each in batches(source, source.order(2), 0, share, 2)]
    assert len(means) == 20 and min(means) > 0.35 and max(means) < 0.65


def test_each_pass_composes_its_batches_anew_and_neighbours_meet_in_them(tmp_path, as_if_large):
    source = Source(Options(write_uneven(tmp_path, [20_000]), batch_size=200))
    steps = [np.argsort(np.concatenate(batches(source, source.order(), number))) // 200 for number in (0, 1)]
    assert np.bincount(steps[0] * 100 + steps[1]).max() < 13  # two batches share 2 rows on average
    assert 0.006 < np.mean(steps[0][1:] == steps[0][:-1]) < 0.014  # one in 100, by chance


def test_a_very_large_input_is_shuffled_in_rounds_that_each_have_all_sorts(tmp_path, as_if_large, monkeypatch):
    monkeypatch.setattr(ordering, "_ROUND_BYTES", 1)
    monkeypatch.setattr(ordering, "_ROUND_PIECES", 10)
    for number in range(40):
        write(tmp_path / f"part-{number:02}", rows(number * 10, 10))
    source = Source(Options(str(tmp_path), batch_size=10))
    whole = batches(source, source.order())
    ids = np.concatenate(whole)
    assert source.order().round_steps == 10 and sorted(ids) == list(range(400))
    assert (ids.reshape(4, 100) < 80).sum(1).tolist() == [20] * 4
    assert batches(source, source.order(), step=17) == whole[17:]


# What the first release stored, and the batches that it gave from step 2 of pass 1, for each batch of a step.
STORED = [
    (
        [41, 7, 6, 3, 5],
        [
            [
                [6, 12, 17, 23, 26, 34, 40],
                [2, 9, 16, 21, 31, 33, 39],
                [4, 8, 14, 20, 30, 32, 37],
                [3, 10, 15, 22, 29, 38],
            ]
        ],
    ),
    (
        [41, 7, 2, 1, None],
        [
            [
                [8, 9, 10, 11, 29, 30, 31],
                [12, 13, 14, 15, 32, 33, 34],
                [16, 17, 18, 19, 35, 36, 37],
                [20, 21, 22, 38, 39, 40],
            ]
        ],
    ),
    ([41, 14, 4, 1, 5], [[[11, 12, 13, 31, 32, 33, 34]], [[2, 3, 4, 20, 21, 22]]]),
]


@pytest.mark.parametrize(("stored", "expected"), STORED, ids=["shuffled", "in order", "parameter servers"])
def test_a_pass_that_the_first_release_began_ends_with_the_batches_that_it_would_have_given(tmp_path, stored, expected):
    source = Source(Options(write_uneven(tmp_path, [20, 3, 18])))
    order = restored_order(vars(restored_order(stored, len(expected))))
    for share, own in enumerate(expected):
        assert list(map(sorted, batches(source, order, 1, share, len(expected), 2))) == own
    thirds = [batches(source, order, 1, share, 3, 2) for share in range(3)]
    assert [a + b + c for a, b, c in zip(*thirds, strict=True)] == batches(source, order, 1, step=2)


def test_an_input_has_the_fingerprint_that_the_first_release_stored_for_it(tmp_path):
    (tmp_path / "part").write_text("x\n1\n")
    os.utime(tmp_path / "part", (1, 1))
    assert Source(Options(str(tmp_path))).catalog.fingerprint == "9fb5cdf2cff966e31f916f1f73d843f8"
