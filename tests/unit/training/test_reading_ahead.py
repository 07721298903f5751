"""A shuffled pass needs all of its rows before its first step, so they are read during the pass before."""

import shutil
import subprocess
import sys
import tempfile
import threading
from itertools import count

import pytest

from airflow_tony.training._data import order as ordering
from airflow_tony.training._data.catalog import Catalog
from airflow_tony.training._data.share import THREADS, Pass, Share
from airflow_tony.training._data.source import Options, Source
from airflow_tony.training._errors import DataError
from tests.support.faults import small_disk
from tests.support.rig import CHECKOUT
from tests.support.tables import read_batches as batches
from tests.support.tables import threads_ending, write_uneven

pytestmark = pytest.mark.usefixtures("as_if_large")
STEPS = PIECES = 40


@pytest.fixture
def options(tmp_path, monkeypatch):
    """The machine's own disk may be too full for reading ahead."""
    monkeypatch.setattr("airflow_tony.training._data.shuffle._FULL_DISK", 1)
    return Options(write_uneven(tmp_path / "input", [10] * PIECES), batch_size=10)


def after_a_first_pass(options, end, share=0, shares=1):
    """With all that it reads ahead for a training that ends at that step."""
    source = Source(options)
    source.shuffler.expect(range(end))
    with threads_ending():
        batches(source, source.order(), 0, share, shares)
    return source


@pytest.mark.parametrize(("share", "shares"), [(0, 1), (2, 3)])
def test_the_next_pass_is_read_ahead_and_has_the_same_batches(options, share, shares):
    source = after_a_first_pass(options, 2 * STEPS, share, shares)
    plain = Source(options)
    expected = batches(plain, plain.order(), 1, share, shares)
    shutil.rmtree(options.source)
    assert batches(source, source.order(), 1, share, shares) == expected
    with pytest.raises(DataError, match="was deleted"):
        batches(source, source.order(), 2, share, shares)


@pytest.mark.parametrize("end", [0, STEPS])
def test_no_pass_is_read_that_is_not_expected(options, end):
    source = after_a_first_pass(options, end)
    shutil.rmtree(options.source)
    with pytest.raises(DataError, match="was deleted"):
        batches(source, source.order(), 1)


def test_the_next_round_of_a_very_large_input_is_read_ahead(options, monkeypatch):
    monkeypatch.setattr(ordering, "_ROUND_BYTES", 1)
    monkeypatch.setattr(ordering, "_ROUND_PIECES", 10)
    source = Source(options)
    first = Share(source.catalog, source.schema, Pass(source.order(), 0, 0, 1), 0, 1000)
    expected = sorted(each for batch in batches(source, source.order())[10:20] for each in batch)
    source.shuffler.expect(range(STEPS))
    with threads_ending():
        source.shuffler.windows(first)
    shutil.rmtree(options.source)
    (window,) = source.shuffler.windows(first.following())
    assert sorted(first.groups.dense([(window, window.slots)])[0]) == expected


def test_a_validation_on_the_same_dataset_leaves_what_was_read_ahead(options):
    source = Source(options)
    source.shuffler.expect(range(STEPS + 1, 3 * STEPS))
    with threads_ending():
        batches(source, source.order(), 1)
        batches(source, source.order(), 0)
    shutil.rmtree(options.source)
    assert len(batches(source, source.order(), 2)) == STEPS


def before_each_piece_of_the_second_pass(monkeypatch, action):
    """`action` is told how many pieces of that pass were begun before. Returns their count."""
    plain, begun = Catalog.read, count(-PIECES)

    def read(*arguments):
        if (number := next(begun)) >= 0:
            action(number)
        return plain(*arguments)

    monkeypatch.setattr(Catalog, "read", read)
    return begun


def test_a_pass_that_could_not_be_read_ahead_is_read_when_it_is_needed(options, monkeypatch):
    def failing_once(number):
        if number == 10:
            raise ConnectionError

    plain = Source(options)
    expected = batches(plain, plain.order(), 1)
    begun = before_each_piece_of_the_second_pass(monkeypatch, failing_once)
    source = after_a_first_pass(options, 2 * STEPS)
    assert batches(source, source.order(), 1) == expected and next(begun) > PIECES + 10


def test_reading_ahead_stops_with_the_training(options, monkeypatch):
    source, has_stopped = Source(options), threading.Event()
    begun = before_each_piece_of_the_second_pass(monkeypatch, lambda _: has_stopped.wait(60))
    source.shuffler.expect(range(2 * STEPS))
    with threads_ending():
        batches(source, source.order())
        source.shuffler.expect(range(0))
        has_stopped.set()
    assert next(begun) <= THREADS


def test_reading_ahead_takes_no_room_on_a_disk_that_is_nearly_full(tmp_path, monkeypatch):
    options = Options(write_uneven(tmp_path / "input", [10] * PIECES), batch_size=10)
    with small_disk(tmp_path / "disk") as disk:
        monkeypatch.setattr(tempfile, "tempdir", str(disk))
        monkeypatch.setattr("airflow_tony.training._data.spill._spare_files", [])
        roomy = after_a_first_pass(options, 2 * STEPS)
        (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).total * 9 // 10))
        crowded = after_a_first_pass(options, 2 * STEPS)
        shutil.rmtree(options.source)
        assert len(batches(roomy, roomy.order(), 1)) == STEPS
        with pytest.raises(DataError, match="was deleted"):
            batches(crowded, crowded.order(), 1)


def test_a_process_that_exits_does_not_finish_reading_ahead(options):
    script = f"""
import atexit, itertools, time
begun = itertools.count(-{PIECES})
atexit.register(lambda: print(next(begun)))
from airflow_tony.training._data.source import Catalog, Options, Source
from tests.support.tables import read_batches
plain = Catalog.read
Catalog.read = lambda *arguments: time.sleep(next(begun) >= 0) or plain(*arguments)
source = Source(Options({options.source!r}, batch_size=10))
source.shuffler.expect(range({2 * STEPS}))
read_batches(source, source.order())
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT)) in range(PIECES)
