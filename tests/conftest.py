"""One TONY_HOME and one sandbox serve every test, in however many processes the tests run."""

import fcntl
import os
import platform
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from airflow_tony._host import last_lines, locked
from airflow_tony.cli.sandbox.jars import fetch_jars
from airflow_tony.cli.sandbox.sandbox import Sandbox
from demo.services import QUICK_JVM
from tests.support import faults
from tests.support.airflow_rig import ObservedAirflow
from tests.support.buckets import Bucket, running_minio
from tests.support.installing import conda_prefix
from tests.support.rig import CHECKOUT, Rig, require
from tests.support.spark import spark_session

LONG_GROUPS = ("alone", "airflow", "other_sandboxes", "tensorflow", "spark")
AIRFLOW = pytest.StashKey()


def pytest_configure(config):
    """Keeps the tests away from any cluster or Airflow that the developer's shell points at."""
    if hasattr(config, "workerinput"):  # it has inherited all this
        return
    for name in [name for name in os.environ if name.startswith(("TONY_", "HADOOP_", "YARN_", "AIRFLOW", "KRB5"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # every run starts several interpreters
    folder = Path(tempfile.mkdtemp(prefix="tony-tests-")).resolve()
    os.environ["TONY_HOME"] = str(folder)
    os.environ["AIRFLOW_HOME"] = str(folder / "unused-airflow")
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "STORAGE_EMULATOR_"))]:
        del os.environ[name]
    # TensorFlow and the clients of buckets would ask a cloud's metadata address.
    os.environ |= dict.fromkeys(("GCE_METADATA_IP", "GCE_METADATA_HOST"), "127.0.0.1:9")
    os.environ |= dict.fromkeys(("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"), "http://127.0.0.1:9")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.setdefault("MAVEN_OPTS", QUICK_JVM)
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    config.add_cleanup(Sandbox(folder).down)


@pytest.hookimpl(tryfirst=True)  # before tests are selected or grouped by their marks
def pytest_collection_modifyitems(items):
    for item in items:
        if {"sandbox", "another_sandbox"} & set(item.fixturenames):
            item.add_marker(pytest.mark.sandbox)
        if "another_sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("other_sandboxes"))
        if "minio" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("buckets"))
        if "airflow" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("airflow"))
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("spark"))
        if item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))
        fault = getattr(item, "callspec", None) and item.callspec.params.get("fault")
        if fault is faults.frozen and item.get_closest_marker("sandbox"):  # as in the chaos run; it is mostly waiting
            item.add_marker(pytest.mark.full)
    items.sort(key=_place_in_the_order)


def _place_in_the_order(item):
    """Keeps every core busy to the end.

    A group runs in one process, so the long groups start first. The tests that share the sandbox come after the
    others, by when the `alone` tests have finished with it. The unit tests are short, and fill the last gaps.
    """
    mark = item.get_closest_marker("xdist_group")
    group = mark.args[0] if mark else None
    uses_the_sandbox = bool(item.get_closest_marker("sandbox"))
    if group in LONG_GROUPS:
        return LONG_GROUPS.index(group), not item.get_closest_marker("alone"), uses_the_sandbox
    is_unit_test = item.path.is_relative_to(CHECKOUT / "tests/unit")
    return len(LONG_GROUPS), is_unit_test, uses_the_sandbox, not item.get_closest_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = _failed_if_skipped_in_ci((yield))
    if report.failed and "500 Server Error" in report.longreprtext and AIRFLOW in item.config.stash:
        log = item.config.stash[AIRFLOW].home / "api-server.log"  # the answer itself names no cause
        report.sections.append(("Airflow's API server", last_lines(log, 60)))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    """The exception is a test that can run only on x86-64, as skein does, on another processor."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if platform.machine() == "x86_64" or "x86-64" not in reason:
            report.outcome, report.longrepr = "failed", f"No test may be skipped in CI. {reason}"
    return report


def pytest_runtest_teardown(item, nextitem):
    """An idle Airflow takes CPU time from the remaining tests."""
    if AIRFLOW in item.config.stash and not (nextitem and "airflow" in nextitem.fixturenames):
        item.config.stash[AIRFLOW].stop()
        del item.config.stash[AIRFLOW]


@pytest.fixture(scope="session")
def home():
    return Path(os.environ["TONY_HOME"])


def hadoop_jars(home):
    """Those of the shared sandbox, which the others link to."""
    layout = Sandbox(home).layout
    with locked(home / "maven.lock"):
        fetch_jars(layout.jars, layout.mode.hadoop, print)
    return layout.jars


@pytest.fixture
def sandbox(request, home):
    require("java")
    require("mvn")
    with (home / "turnstile.lock").open("w") as turnstile, (home / "sandbox.lock").open("w") as lock:
        fcntl.flock(turnstile, fcntl.LOCK_EX)  # so that those who share do not overtake one who waits to be alone
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(turnstile, fcntl.LOCK_UN)
        sandbox = Sandbox(home)
        hadoop_jars(home)
        sandbox.up(nodes=2)
        yield sandbox


@pytest.fixture(scope="module")
def another_sandbox(home):
    """Makes a sandbox of the module's own, in another mode, which is taken down with the module."""
    require("java")
    require("mvn")
    if platform.machine() != "x86_64":
        pytest.skip("skein's TLS library is for x86-64 only")
    jars = hadoop_jars(home)  # now, since a test may go on to leave the network
    with ExitStack() as made:

        def make(**options):
            sandbox = Sandbox(Path(tempfile.mkdtemp(dir=home, prefix="other-")), **options)
            sandbox.layout.folder.mkdir()
            sandbox.layout.jars.symlink_to(jars)
            made.callback(sandbox.down)
            return sandbox

        yield make


@pytest.fixture
def airflow(request, home):
    """One Airflow for all the tests that need it, which run one after another."""
    stash = request.config.stash
    if AIRFLOW not in stash:
        stash[AIRFLOW] = server = ObservedAirflow(home / "test-airflow")
        request.config.add_cleanup(server.stop)
        server.start()
    return stash[AIRFLOW]


@pytest.fixture(scope="session")
def spark():
    """One JVM for all the tests that need it, which run one after another."""
    with spark_session() as session:
        yield session


@pytest.fixture(scope="session")
def minio(home, tmp_path_factory):
    with locked(home / "minio.lock"):
        if not (home / "minio").exists():
            conda_prefix(home / "minio", "minio-server=2025.01.20.14.49.07")
    with running_minio(home / "minio/bin/minio", tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(request, minio):
    with Bucket(minio, getattr(request, "param", "s3")) as made:
        yield made


@pytest.fixture
def local(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def yarn(tmp_path, sandbox):
    if platform.machine() != "x86_64":
        pytest.skip("skein's TLS library is for x86-64 only")
    with Rig(tmp_path, sandbox) as rig:
        yield rig


@pytest.fixture(params=["local", pytest.param("yarn", marks=pytest.mark.sandbox)])
def rig(request):
    return request.getfixturevalue(request.param)
