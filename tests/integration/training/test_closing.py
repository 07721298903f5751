"""A slow closing of an iterator holds up neither the next pass nor a stop."""

import sys
import threading
import weakref

import pytest

from tests.support.rig import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]

STOPS_WHILE_CLOSING = """
import threading
import tensorflow as tf
from airflow_tony import training
from airflow_tony.training._loaders.maps import MapDraws

class NeverClosed:
    def __del__(self):
        threading.Event().wait()

def iterator(draws, original=MapDraws.iterator):
    opened = original(draws)
    opened.part = NeverClosed()
    return opened

def main():
    for _ in training.Loop(tf.Variable(0.0)).batches(tf.data.Dataset.range(10**6).batch(1).cache()):
        tell("training")
        time.sleep(0.05)

MapDraws.iterator = iterator
main()
"""


class Part:
    """Goes with the iterator that it is set on."""


@pytest.mark.parametrize(("stage", "in_background"), [("shuffle", True), ("cache", False), ("draw", False)])
def test_an_iterator_closes_in_the_background_unless_the_next_shares_its_state(stage, in_background):
    import tensorflow as tf

    from airflow_tony.training._loaders.unsharded import DatasetLoader

    rows = tf.data.Dataset.range(8).batch(2)
    stages = {"shuffle": rows.shuffle(4), "cache": rows.cache(), "draw": rows.map(lambda _: tf.random.uniform([2]))}
    loader, closed_by = DatasetLoader(stages[stage]), []
    loader.take(0)
    loader._iterator.part = Part()
    weakref.finalize(loader._iterator.part, lambda: closed_by.append(threading.current_thread()))
    loader.begin_pass(1)
    assert (eventually(lambda: closed_by)[0] is not threading.current_thread()) == in_background


def test_a_stopped_script_exits_without_waiting_for_its_iterator(local):
    local.submit(local.job(STOPS_WHILE_CLOSING, python=sys.executable, grace_period="6m"))
    local.told("training")
    local.client.kill(local.run, wait=False)
    assert local.until(lambda status: status.state == "killed").checkpoint
