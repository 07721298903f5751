"""A warm start must not differ from a cold one. The rules are tested with a small package named tensorflow, which
records what its import saw; the first tests use the real one."""

import sys
import textwrap

import pytest

from tests.support.rig import write_files
from tests.support.small_tensorflow import with_small_tensorflow

pytestmark = pytest.mark.slow

DESCRIBES_ITSELF = """
import __main__
tell(f"start-{ATTEMPT}", dict(
    is_warm=is_warm, differs=differs, same=same,
    process=[__name__, os.path.basename(__main__.__file__), getattr(__spec__, "name", None), sys.argv, sys.path,
        os.getcwd(), sorted(os.listdir()), os.getsid(0) == os.getpid(), os.getppid(), list(sys.flags),
        [str(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)]],
    variables={k: v for k, v in os.environ.items() if k not in
        ("TF_CONFIG", "CLUSTER_SPEC", "ATTEMPT_NUMBER", "SESSION_ID", "TB_PORT", "TONY_FENCED_PORT")},
))
print("output of start", ATTEMPT)
open("stale", "w").close()
save(ATTEMPT)
if ATTEMPT < LAST:
    training.commit()
    raise ValueError("crash")
"""

WITH_THE_SMALL_ONE = """
import tensorflow
is_warm, differs, same = tensorflow.imported_by != os.getpid(), None, [tensorflow.flavour]
"""


def starts(rig, *parts, last=1, **fields):
    """Runs a script that crashes in every start but the last, and returns what each start found."""
    script = f"from airflow_tony import training\nLAST = {last}\n" + "\n".join(map(textwrap.dedent, parts))
    if "python" not in fields:
        fields["env"] = {**with_small_tensorflow(rig), **fields.get("env", {})}
    fields.setdefault("roles", {"worker": {"memory": "2g"}})
    assert rig.succeed(rig.job(script + DESCRIBES_ITSELF, restarts=1, **fields)).restarts == last
    return [rig.told(f"start-{number}") for number in range(last + 1)]


def assert_alike(found):
    assert [start["is_warm"] for start in found] == [False] + [True] * (len(found) - 1)
    for key in ("same", "process", "variables"):
        assert all(start[key] == found[0][key] for start in found)


def test_tensorflow_starts_warm_with_the_scripts_own_settings_and_the_first_starts_draws(yarn):
    script = """
        is_warm = "libtensorflow" in open("/proc/self/maps").read()
        import random
        random.seed(7)
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        import numpy as np
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        same = [tf.keras.Model.__module__, random.random(), (pathlib.Path.home() / ".keras/keras.json").read_text()]
        same += [np.random.rand(), np.random.default_rng().random(), float(tf.random.uniform([]))]
        differs = os.environ["TF_CONFIG"]
    """
    found = starts(yarn, script, last=2, python=sys.executable)
    assert_alike(found)
    assert found[0]["same"][0].startswith("tf_keras.")
    assert len({start["differs"] for start in found}) == 3


@pytest.mark.parametrize("command", ["python -u train.py 'a b' $TONY_OUTPUT_DIR", ["python", "-m", "train", "a b"]])
def test_a_file_or_a_module_starts_warm_and_finds_all_as_a_cold_start_does(local, command):
    script = """
        was_loaded = "tensorflow" in sys.modules
        os.environ["FLAVOUR"] = "the script's"
        import random, tensorflow
        is_warm, differs = tensorflow.imported_by != os.getpid(), None
        same = [was_loaded, tensorflow.flavour, os.environ["SET_BY_IMPORT"], random.random()]
    """
    found = starts(local, script, last=2, command=command)
    assert_alike(found)
    assert found[0]["same"][:3] == [False, "the script's", "yes"]
    assert [line for line in local.log("worker:0") if "output of" in line] == [f"output of start {n}" for n in range(3)]


def test_a_script_that_changes_its_settings_between_starts_is_run_again_cold_at_no_cost(local):
    found = starts(local, 'os.environ["FLAVOUR"] = str(ATTEMPT)', WITH_THE_SMALL_ONE)
    assert [(start["is_warm"], start["same"]) for start in found] == [(False, ["0"]), (False, ["1"])]
    assert local.event("a warm start would have differed")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"warm_start": False}, None),
        ({"command": "true && python train.py"}, "its command is more than"),
        ({"roles": {"worker": {"gpus": 1}}}, "a task with GPUs is never forked"),
        ({"roles": {"worker": {"memory": "600m"}}, "env": {"BALLAST_MIB": 200}}, "has no room"),
    ],
)
def test_a_start_is_cold_where_that_is_asked_for_or_safer(local, fields, why):
    waits_for_the_standby = "ATTEMPT or time.sleep(1)"  # it is weighed while the task runs
    assert not starts(local, WITH_THE_SMALL_ONE, waits_for_the_standby, **fields)[1]["is_warm"]
    assert why is None or any("This start is cold" in line and why in line for line in local.log("worker:0"))


def test_a_script_that_sets_up_logging_before_the_import_starts_cold(local):
    assert not starts(local, "import logging; logging.basicConfig()", WITH_THE_SMALL_ONE)[1]["is_warm"]
    assert any("sets up logging" in line for line in local.log("worker:0"))
    assert local.event("Restart 1").endswith("exited with status 1. ValueError: crash")


def test_a_module_of_the_scripts_own_is_never_replaced_by_a_preloaded_one(local):
    write_files(local.folder / "code", {"tensorflow.py": "import os; imported_by, flavour = os.getpid(), 'own'"})
    assert [(start["is_warm"], start["same"]) for start in starts(local, WITH_THE_SMALL_ONE)] == [(False, ["own"])] * 2


def test_the_standby_yields_to_a_task_that_needs_the_containers_memory(yarn):
    grows = """
        if ATTEMPT == 0:
            def standbys():
                find = ["find", "/proc", "-maxdepth", "2", "-lname", f"{CHECKPOINTS.parents[1]}/standby"]
                return subprocess.run(find, capture_output=True).stdout
            while not standbys():
                time.sleep(0.05)
            held = []
            for _ in range(60):
                held.append(b"x" * 10 * 2**20)
                time.sleep(0.02)
            while standbys():
                time.sleep(0.05)
            time.sleep(7)  # two of YARN's looks at the container
    """
    roles = {"worker": {"memory": "1g"}}
    found = starts(yarn, WITH_THE_SMALL_ONE, grows, roles=roles, env={"BALLAST_MIB": 250})
    assert not found[1]["is_warm"] and "exited with status 1" in yarn.event("Restart 1")
