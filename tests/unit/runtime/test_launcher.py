"""What the launcher fixes before a script, and records about its end."""

import json
import os
import socket
import subprocess
import sys

import pytest

from airflow_tony._core.run_store.masking import Mask
from airflow_tony.runtime.executor.process.ending import EndingFile
from airflow_tony.runtime.executor.process.seeds import seed_variables
from airflow_tony.runtime.executor.workspace.libraries import install_libraries
from airflow_tony.runtime.launcher.ending import VARIABLE
from tests.support.rig import PLAIN_PYTHON, closed_url, write_files

OTHER_OP_ERROR = "python.framework.errors_impl.OpError"

WRAPS_A_DATA_ERROR = """
class OpError(Exception):
    __module__ = "tensorflow.python.framework.errors_impl"
raise OpError("in a generator\\nairflow_tony.training.DataError: Cannot read part-1.")
"""

HANDLES_AN_ERROR = "try:\n    import absent\nexcept ImportError:\n    sys.excepthook(*sys.exc_info())\n"


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("$PYTHON train.py", "{}['key']", ("exception", "builtins.KeyError")),
        ("$PYTHON train.py", WRAPS_A_DATA_ERROR, ("exception", "airflow_tony.training.DataError")),
        ("$PYTHON train.py", WRAPS_A_DATA_ERROR.replace("tensorflow.", ""), ("exception", OTHER_OP_ERROR)),
        ("$PYTHON train.py", "if", ("exception", "builtins.SyntaxError")),
        ("$PYTHON train.py", "sys.excepthook = lambda *_: None; 1 / 0", ("exception", "builtins.ZeroDivisionError")),
        ("$PYTHON train.py", HANDLES_AN_ERROR + "os._exit(1)", None),
        ("$PYTHON train.py", HANDLES_AN_ERROR + "sys.exit(1)", ("exit",)),
        ("$PYTHON train.py", "os.system('$PYTHON -c \"import absent\"'); os._exit(1)", None),
        ("$PYTHON train.py", "os.wait() if os.fork() else 1 / 0; os._exit(1)", None),
        ("$PYTHON -c 'import absent' || $PYTHON train.py", "os._exit(1)", None),
        ("$PYTHON train.py; exit 3", "import absent", None),
        ("$PYTHON train.py -x", "import argparse; argparse.ArgumentParser().parse_args()", ("arguments",)),
        ("$PYTHON train.py", "raise SystemExit(2)", None),
        ("$PYTHON -m train", "raise SystemExit(1)", None),
        ("$PYTHON absent.py", "", ("no_script",)),
        ("$PYTHON -m absent", "", ("no_script",)),
    ],
)
def test_only_what_ended_the_command_is_reported(tmp_path, command, script, expected):
    _, launcher = install_libraries(tmp_path)
    (tmp_path / "train.py").write_text(f"import os, sys\n{script}")
    file = EndingFile(tmp_path / "ending", Mask())
    variables = {**os.environ, "PYTHON": PLAIN_PYTHON, "PYTHONPATH": str(launcher), VARIABLE: str(file.path)}
    status = subprocess.run(command, shell=True, cwd=tmp_path, env=variables).returncode
    ending = file.read(status)
    assert status and file.has_python_begun and (ending and (ending.cause, *ending.classes[:1])) == expected


@pytest.mark.parametrize("seed", ["15", "20", "22"])  # with these, two of the words collide
def test_a_set_literal_has_one_order_whatever_was_imported_before_it(tmp_path, seed):
    _, launcher = install_libraries(tmp_path / "libraries")
    code = write_files(tmp_path / "code", {"columns.py": 'print(*{"one", "two", "three", "four", "five", "six"})'})
    variables = {**seed_variables("run", 1, None, code, {"PYTHONHASHSEED": seed}), "PYTHONPATH": str(launcher)}
    cold, warm = (
        subprocess.check_output([PLAIN_PYTHON, "-Bc", f"{before}import columns"], cwd=code, env=variables)
        for before in ("", "six = 6; ")
    )
    assert cold == warm


AWAITS_THE_CHIEF = """
from airflow_tony.runtime.launcher import collectives
collectives.await_the_chief()
import tensorflow as tf
tf.distribute.MultiWorkerMirroredStrategy()
"""


def test_a_worker_finds_the_chief_listening_before_tensorflow_calls_it():
    with socket.create_server(("127.0.0.1", 0)) as chief:
        addresses = [f"127.0.0.1:{chief.getsockname()[1]}", closed_url().removeprefix("http://")]
        settings = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": 1}}
        variables = {**os.environ, "TF_CONFIG": json.dumps(settings)}
        with subprocess.Popen([sys.executable, "-c", AWAITS_THE_CHIEF], env=variables) as worker:
            chief.settimeout(120)
            try:
                with chief.accept()[0] as first, chief.accept()[0] as second:
                    assert (first.recv(3), second.recv(3)) == (b"", b"PRI")  # gRPC begins with HTTP/2's preface
            finally:
                worker.kill()
