"""The package as a user installs it, away from the checkout."""

import os
import shutil
import subprocess

import pytest

from tests.support.installing import conda_prefix, install
from tests.support.rig import CHECKOUT, PLAIN_PYTHON, require, write_files

pytestmark = pytest.mark.slow

DAG = """
from datetime import datetime, timedelta
from airflow import DAG
from airflow.decorators import task
from airflow_tony.operators import TonyTrainOperator
from airflow_tony.sensors import TonyJobSensor

with DAG("installed", schedule=None, start_date=datetime(2013, 1, 1)) as dag:
    commit = "python -c 'from airflow_tony import training; training.commit()'"
    command = f'cd "$TONY_CHECKPOINT_DIR"; cat saved && exit; echo resumed > saved; {commit}; exit 1'
    tries = dict(restarts=0, retries=1, retry_delay=timedelta(0))
    train = TonyTrainOperator(task_id="train", command=command, deferrable=True, run_name="trained", **tries)

    @task.tony
    def double(number, ds=None):
        return [number * 2, ds]

    train >> TonyJobSensor(task_id="watch", train_task_id="train") >> double(21)
"""


def run_on_both_clusters(yarn, tony):
    write_files(yarn.folder, {"requirements.txt": "six"})
    script = "import six; from airflow_tony import training; training.report(step=3)"
    job = yarn.job_file(script, environment="requirements.txt")
    for cluster in ("local", "yarn"):
        command = [tony, "run", job, "--cluster", cluster]
        done = subprocess.run(
            command, cwd=yarn.folder, env={**os.environ, **yarn.variables}, capture_output=True, text=True
        )
        assert done.returncode == 0 and "succeeded; step 3" in done.stdout, done


def test_installed_from_a_wheel_it_runs_a_job(yarn, wheel):
    scripts = install(yarn.folder / "venv", PLAIN_PYTHON, "--constraint", CHECKOUT / "requirements/dev.txt", wheel)
    run_on_both_clusters(yarn, scripts / "tony")


def test_installed_from_a_git_url_it_runs_a_job(local):
    require("git")
    repository = local.folder / "repository"
    shutil.copytree(CHECKOUT / "airflow_tony", repository / "airflow_tony")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, repository)
    git = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
    subprocess.run(git, shell=True, cwd=repository, check=True)
    pins = CHECKOUT / "requirements/dev.txt"
    scripts = install(local.folder / "venv", PLAIN_PYTHON, "--constraint", pins, f"git+file://{repository}")
    output = subprocess.check_output(
        [scripts / "tony", "run", local.job_file("print(6 * 7)")], cwd=local.folder, text=True
    )
    assert "[worker:0] 42" in output


@pytest.mark.full
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13"])
def test_other_versions_of_python_run_a_job(yarn, wheel, version):
    python = conda_prefix(yarn.folder / "python", f"python={version}") / "bin/python"
    scripts = install(yarn.folder / "venv", python, wheel)
    run_on_both_clusters(yarn, scripts / "tony")


@pytest.mark.full
def test_airflow_2_retries_and_resumes(local, wheel):
    # Airflow 2 sets an attribute of a Fernet, which the newest cryptography forbids.
    scripts = install(local.folder / "venv", PLAIN_PYTHON, wheel, "apache-airflow~=2.11.0", "cryptography<46")
    airflow_home = write_files(local.folder / "airflow", {"dags/installed.py": DAG})
    variables = {
        **os.environ,
        **local.variables,
        "AIRFLOW_HOME": str(airflow_home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "0",
    }
    for arguments in (["db", "migrate"], ["dags", "test", "installed", "2013-01-02"]):
        done = subprocess.run([scripts / "airflow", *arguments], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    doubled, status = local.client.list()
    assert local.files(doubled.output) == {"return_value.json": '[42, "2013-01-02"]'}
    assert (status.state, status.tries) == ("succeeded", 2) and status.resumed_from
    assert "Done waiting" in done.stdout and "cannot read run" not in done.stdout


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_training_works_on_the_oldest_tensorflow_keras_and_pyarrow(tmp_path, wheel):
    oldest = ["tensorflow~=2.18.0", "tf-keras~=2.18.0", "keras~=3.10.0", "pyarrow~=16.0.0", "numpy<2"]
    oldest += ["fastavro~=1.9.0", "sqlglot~=26.0.0"]
    tools = ["pytest", "pytest-xdist", "pytest-timeout", "hypothesis", "pandas<3"]
    scripts = install(tmp_path / "venv", PLAIN_PYTHON, "--compile-bytecode", wheel, *oldest, *tools)
    names = ("dataset", "fit", "closing", "distributed_fit", "scoring", "small_examples")
    files = [next((CHECKOUT / "tests").rglob(f"test_{name}.py")) for name in names]
    chosen = ["-k", "not a_table_in_a_bucket"]  # a submitter that plans a table needs a newer pyarrow
    subprocess.run([scripts / "pytest", "-q", "--numprocesses", "2", *chosen, *files], cwd=CHECKOUT, check=True)
