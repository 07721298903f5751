"""A cluster with other settings than the sandbox's: an older Hadoop and Java, and YARN's default memory check."""

import subprocess

import pytest

from airflow_tony import Client
from airflow_tony._errors import RefusedError
from airflow_tony.cli.sandbox.jars import find_java_home
from airflow_tony.cli.sandbox.layout import Mode
from tests.support import faults
from tests.support.installing import conda_prefix
from tests.support.no_java import urls_of
from tests.support.rig import HOLDS_AT_STEP_5, Rig, eventually
from tests.support.site_files import site_file

pytestmark = pytest.mark.full
FAIR = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"


@pytest.fixture(scope="module")
def older(another_sandbox):
    sandbox = another_sandbox()
    folder = sandbox.layout.folder
    (folder / "java").symlink_to(find_java_home())
    settings = {
        "yarn.resourcemanager.scheduler.class": FAIR,
        "yarn.resourcemanager.scheduler.monitor.enable": "false",
        "yarn.scheduler.fair.user-as-default-queue": "false",  # the user root would get the root queue
        "yarn.resource-types.memory-mb.increment-allocation": 128,
        "yarn.nodemanager.vmem-pmem-ratio": 2.1,
        "yarn.log-aggregation-enable": "true",
        "yarn.nodemanager.admin-env": f"MALLOC_ARENA_MAX=4,JAVA_HOME={folder}/java",
        "hadoop.security.key.provider.path": f"jceks://file{folder}/keys.jceks",
    }
    sandbox.layout.overrides.write_text(site_file(settings))
    sandbox.up(mode=Mode(hadoop="3.3.6"))
    return sandbox


@pytest.fixture
def rig(older, tmp_path):
    with Rig(tmp_path, older, hadoop_conf_dir=None, classpath=None, **urls_of(older)) as rig:
        yield rig


def use_java(sandbox, home):
    (sandbox.layout.folder / "java").unlink()
    (sandbox.layout.folder / "java").symlink_to(home)


def test_the_doctor_reads_the_fair_scheduler_and_warns_of_the_memory_check(rig):
    findings = {each.subject: each for each in rig.client.diagnose("default")}
    assert {name for name, each in findings.items() if each.verdict != "ok"} == {"memory"}, findings
    assert "2.1 times" in findings["memory"].text
    assert "GiB" in rig.client.check_connection("default").partition("queue: ")[2]


@pytest.mark.parametrize("version", [8, 11])
def test_the_master_runs_on_an_older_java(rig, version):
    prefix = conda_prefix(rig.folder / "jdk", f"openjdk={version}")
    use_java(rig.sandbox, (prefix / "bin/java").resolve().parent.parent)
    try:
        rig.submit(rig.job(HOLDS_AT_STEP_5))
        rig.until_step_5_is_committed()
        (master,) = [each for each in rig.processes() if "com.anaconda.skein.ApplicationMaster" in each.info["cmdline"]]
        assert master.exe().startswith(str(prefix))
        rig.open("go")
        assert (rig.wait().state, rig.status().restarts) == ("succeeded", 0)
    finally:
        use_java(rig.sandbox, find_java_home())


@pytest.mark.parametrize(("python", "java", "cause"), [("/no/python", None, "/no/python"), (None, "/no", "bin/java")])
def test_the_cause_of_a_failed_start_outlasts_the_aggregation_of_the_logs(rig, python, java, cause):
    use_java(rig.sandbox, java or find_java_home())
    try:
        application = Client(**rig.settings, runtime_python=python).submit(rig.job(""), rig.run).application_id
        assert rig.wait().state == "failed"
    finally:
        use_java(rig.sandbox, find_java_home())
    eventually(lambda: not list(rig.sandbox.layout.logs.glob(f"containers/*/{application}")))
    assert rig.status().failure.kind == "cannot_start" and cause in rig.status().failure.message


def test_an_encryption_zone_that_the_data_nodes_cannot_open_is_named(rig):
    def hadoop(*arguments):
        layout = rig.sandbox.layout
        subprocess.run(["java", *layout.java_options, "-cp", layout.classpath, *arguments], check=True)

    hadoop("org.apache.hadoop.crypto.key.KeyShell", "create", "key")
    faults.kill(faults.daemon(rig, "namenode"))  # it reads the keys only at its start
    rig.sandbox.up()
    (zone := rig.locate("hdfs:///zone")).make_folder()
    hadoop("org.apache.hadoop.hdfs.tools.CryptoAdmin", "-createZone", "-keyName", "key", "-path", "/zone")
    assert zone.store.is_encrypted("/zone") and not zone.store.is_encrypted("/")
    (rig.sandbox.layout.folder / "keys.jceks").unlink()
    with pytest.raises(RefusedError, match=r"in an encryption zone.*HttpFS"):
        (zone / "file").create([b"rows"])
