"""A cluster as companies have it: Kerberos, HTTPS, high availability, two name services, GPUs and labels."""

import getpass
import json
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests

from airflow_tony import Client, InputError, TonyError
from airflow_tony._backends.hadoop.http import HttpClient
from airflow_tony._backends.hadoop.tokens import parse_tokens
from airflow_tony._core.run_store.plan import RolePlan
from airflow_tony._errors import RefusedError, UnavailableError
from airflow_tony.cli.sandbox import kdc
from airflow_tony.cli.sandbox.layout import Mode
from demo.airflow_server import AirflowServer
from tests.support import faults
from tests.support.airflow_rig import DagRun
from tests.support.leaks import files_with
from tests.support.no_java import urls_of, without_java
from tests.support.rig import HOLDS_AT_STEP_5, Rig, eventually, require, write_files
from tests.support.secured_servers import httpfs, login
from tests.support.site_files import site_file

PASSWORD = uuid.uuid4().hex
LABELS = {
    "yarn.node-labels.enabled": "true",
    "yarn.node-labels.fs-store.root-dir": "file:${hadoop.tmp.dir}/labels",
    "yarn.scheduler.capacity.root.accessible-node-labels.fast.capacity": 100,
    "yarn.scheduler.capacity.root.other.accessible-node-labels.fast.capacity": 100,
    "hadoop.user.group.static.mapping.overrides": "alice=ml;bob=ml;short=;hadoop=",
    "hadoop.security.auth_to_local": "RULE:[1:$1](B-1234)s/.*/bob/ DEFAULT",
}

# Reads a line of its input for each step, so that it needs HDFS throughout.
READS_AND_SAVES = """
from airflow_tony import training
from airflow_tony.training._data.files import find_files
from airflow_tony._backends.hadoop.tokens import container_tokens
print("from step", load(), "with", os.environ["PASSWORD"], "and", *[token.text for token in container_tokens()])
tell(TASK, dict(os.environ, PASSWORD=os.environ["PASSWORD"][::-1], container=os.readlink(f"/proc/{os.getppid()}/cwd")))
(file,) = find_files("old")
for step in range(load() + 1, 4):
    assert file.head(3) == find_files("new")[0].head(3) == b"row"
    training.report(step=step)
    save(step)
    wait_for(f"after-{step}")
(OUTPUT / "model").write_text("trained")
"""


@pytest.fixture(scope="module")
def secured(another_sandbox):
    require("kinit")
    try:
        import gssapi  # noqa: F401
    except ImportError:
        pytest.skip("gssapi is not installed: it needs Kerberos's headers")
    sandbox = another_sandbox()
    sandbox.layout.overrides.write_text(site_file(LABELS))
    sandbox.up(nodes=2, mode=Mode(kerberos=True, ha=True, https=True, federated=True, gpus=2))
    with kdc.in_realm(sandbox.layout):
        yield sandbox


def client_of(rig, user, **settings):
    return Client(**{**rig.settings, **login(rig.sandbox, user), **settings})


@pytest.fixture
def alice(secured, tmp_path):
    """Her client has URLs alone. The `tony` command of her rig has the site files."""
    remote = {"hadoop_conf_dir": None, "classpath": None, "ca_file": str(secured.layout.tls / "ca.pem")}
    with Rig(tmp_path, secured, **login(secured, "alice"), **remote, **urls_of(secured)) as rig:
        yield rig
    secured.up()  # whatever the test has killed, even if it failed


def daemon_at(rig, kind, url, urls):
    return faults.daemon(rig, f"{kind}-{urls.index(url) + 1}")


DAG = """
from datetime import timedelta
from airflow.sdk import DAG
from airflow_tony.operators import TonyTrainOperator

with DAG("secured"):
    TonyTrainOperator(
        task_id="train", tony_conn_id=RUN, run_name=RUN, retries=1, retry_delay=timedelta(0), **FIELDS
    )
"""


@pytest.fixture
def bare_airflow(alice):
    """It has no Java and no Hadoop file. All that it knows of the cluster is the realm, and the connection."""
    inputs = {"old": "viewfs://company/archive/tmp/rows", "new": "hdfs:///tmp/rows"}
    for uri in inputs.values():
        alice.locate(uri).create([b"rows"])
    fields = alice.fields(
        READS_AND_SAVES,
        python=sys.executable,
        secrets=["PASSWORD"],
        inputs={name: {"path": path, "mode": "stream"} for name, path in inputs.items()},
        roles={"worker": {"instances": 2}},
        heartbeat_timeout="60s",
    )
    dags = write_files(alice.folder / "dags", {"secured.py": f"RUN, FIELDS = {alice.run!r}, {fields!r}{DAG}"})
    variables = {
        **without_java(alice.folder),
        "PASSWORD": PASSWORD,
        "SPT_NOENV": "1",  # or a worker's new title overwrites what /proc shows of its variables
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__OPENLINEAGE__DISABLED": "true",
    }
    server = AirflowServer(alice.folder / "airflow", dags, variables)
    try:
        server.start(without=["triggerer"])
        yield server
    finally:
        server.stop()


def test_a_bare_airflow_trains_through_both_failovers_is_killed_and_resumes_and_shows_no_secret(alice, bare_airflow):
    before = live_tokens(alice)
    dag_run = DagRun(bare_airflow, "secured", alice, READS_AND_SAVES)
    dag_run.until_logged("train", "[worker:0] from step 0")
    bare_airflow.stop("dag-processor")
    worker = psutil.Process(dag_run.until("train", "running")["pid"])
    assert not shutil.which("java", path=worker.environ()["PATH"])
    assert not [name for name, value in worker.environ().items() if value and name.startswith(("HADOOP", "JAVA"))]

    application = alice.until(lambda status: status.checkpoint_step == 1).application_id
    seen = alice.told("worker:0")
    assert seen["PASSWORD"] == PASSWORD[::-1] and not [name for name in seen if name.startswith("KRB5")]
    tokens = parse_tokens(Path(seen["HADOOP_TOKEN_FILE_LOCATION"]).read_bytes())
    # On this one of the two name services: the application's, and the worker's.
    assert len(tokens) == 2 and live_tokens(alice) == before + 2
    keytab = alice.sandbox.layout.keytab("alice").read_bytes()
    assert keytab not in [each.read_bytes() for each in Path(seen["container"]).iterdir() if each.is_file()]
    secrets = [PASSWORD, *(token.text for token in tokens)]
    assert files_with(secrets, alice.sandbox.layout.folder) == [
        each for each in files_with(secrets, alice.sandbox.layout.nodes) if each.endswith("/task-1.log")
    ]  # what the script itself has printed, in its container's private folder
    assert read_as_a_worker_whose_driver_has_ended(alice, seen["HADOOP_TOKEN_FILE_LOCATION"]) == "b'rows'\n"

    configuration = alice.backends.configuration
    faults.kill(daemon_at(alice, "namenode", alice.backends.root.store.url, configuration.webhdfs().urls))
    alice.open("after-1")
    until_despite_outages(alice, 2)
    manager = alice.backends.resource_manager.url
    faults.kill(daemon_at(alice, "resourcemanager", manager, configuration.resource_manager().urls))
    alice.open("after-2")
    until_despite_outages(alice, 3)
    assert alice.backends.resource_manager.url != manager
    assert (alice.live_applications(), alice.status().restarts) == ([application], 0)
    assert dag_run.until("train", "running")["pid"] == worker.pid

    before_the_kill = live_tokens(alice)
    worker.suspend()  # so that both are gone when the next try looks
    alice.backends.cluster().kill(application)
    eventually(lambda: not alice.live_applications() and not alice.processes())
    worker.kill()
    alice.open("after-3")
    dag_run.until("train", "success", 2)

    result = dag_run.result("train")
    assert (result["tries"], result["resumed_from_step"]) == (2, 3) and result["application_id"] != application
    first, second = alice.log("worker:0")
    assert first == "from step 0 with " + " ".join(["*" * 32, "and", *("*" * len(t.text) for t in tokens)])
    assert second.startswith("from step 3") and alice.locate(f"{result['output']}/model").stat().owner == "alice"
    eventually(lambda: not files_with(secrets, alice.sandbox.layout.folder, alice.folder))
    eventually(lambda: live_tokens(alice) == before_the_kill - 1, 120)  # the killed worker's is left to expire


def read_as_a_worker_whose_driver_has_ended(rig, containers_tokens):
    """As one of Flink's does on YARN, with a token that was first renewed and is now gone."""
    store = rig.backends.root.store
    token = store.new_token()
    assert store.renew_token(token) > store.now_ms()
    store.cancel_token(token)
    description = store.describe()
    description["arguments"]["identity"]["token"] = token
    script = (
        "import json, sys; from airflow_tony._backends.storage.store import open_store\n"
        "print(*open_store(json.load(sys.stdin)).read('/tmp/rows', 0, None))"
    )
    variables = {"HADOOP_TOKEN_FILE_LOCATION": containers_tokens}
    return subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(description), env=variables, text=True
    )


def until_despite_outages(rig, step):
    def look():
        try:
            return rig.status().checkpoint_step == step
        except UnavailableError:
            return False

    eventually(look, 240)


def test_each_connection_is_its_own_principal_and_a_run_is_its_owners_or_its_groups(alice):
    users = ["alice", "bob"] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda user: client_of(alice, user)._backends.root.store.whoami(), users)) == users

    kdc.administer(alice.sandbox.layout, "add_principal", "-randkey", "B-1234")
    kdc.administer(alice.sandbox.layout, "ktadd", "-k", str(alice.sandbox.layout.keytab("B-1234")), "B-1234")
    assert client_of(alice, "B-1234").root == "hdfs:///user/bob/.tony"

    def read_as_bob():
        bob = client_of(alice, "bob", root=str(alice.backends.root))
        return bob.status(alice.run).state, bob._backends.file_systems.locate(f"{status.output}/model").read()

    # The local cluster has no token, and logs in as the submitter does.
    local = client_of(alice, "alice", cluster="local", root=str(alice.backends.root))
    alice.open("go")
    local.submit(alice.job(HOLDS_AT_STEP_5), alice.run)
    status = local.wait(alice.run)
    with pytest.raises(RefusedError, match="Permission denied: user=bob"):
        read_as_bob()
    local.submit(alice.job(HOLDS_AT_STEP_5, group="ml"), alice.run)
    status = local.wait(alice.run)
    assert read_as_bob() == ("succeeded", b"trained")
    with pytest.raises(RefusedError):
        client_of(alice, "bob")._backends.file_systems.locate(str(alice.backends.bundles)).entries()
    with pytest.raises(RefusedError, match="not allowed to impersonate"):
        client_of(alice, "alice", proxy_user="bob").list()


def test_a_proxy_users_roles_get_their_gpus_and_labels_through_viewfs_and_a_gateway(secured, tmp_path):
    conf = shutil.copytree(secured.layout.conf, tmp_path / "conf")
    core = conf / "core-site.xml"
    core.write_text(core.read_text().replace("<value>hdfs://sandbox</value>", "<value>viewfs://company</value>"))
    (tmp_path / "gateway").mkdir()
    settings = {**login(secured, getpass.getuser()), "proxy_user": "bob", "hadoop_conf_dir": str(conf)}
    with httpfs(secured.layout, tmp_path / "gateway") as url, Rig(tmp_path, secured, httpfs_url=url, **settings) as bob:
        labelled = label_a_node(bob)
        script = 'tell(TASK, [os.environ[name] for name in ("NM_PORT", "CUDA_VISIBLE_DEVICES")]); wait_for("go")'
        roles = {"worker": {"instances": 2, "gpus": 1, "node_label": "fast"}, "ps": {}}
        bob.submit(bob.job(script, roles=roles, queue="other"), owner="me")
        told = [bob.told(task) for task in ("worker:0", "worker:1", "ps:0")]
        assert sorted(told[:2]) == [[labelled, "0"], [labelled, "1"]] and told[2][1] == ""
        report = bob.backends.resource_manager.application(bob.status().application_id)
        assert (report["user"], report["queue"]) == ("bob", "root.other")
        assert bob.backends.root.store.url == url and bob.record.location.stat().owner == "bob"

        board = bob.until(lambda status: status.tensorboard).tensorboard
        assert [fetch(bob, user, board + "yarn-proxy.js").status for user in ("bob", "alice")] == [200, 403]
        with pytest.raises(TonyError, match="refused PUT"):
            client_of(bob, "alice", proxy_user=None)._backends.resource_manager.kill(report["id"])
        bob.client.submit(bob.job(script, roles=roles, queue="other"), bob.run, request="retry", owner="next")
        assert bob.client.kill(bob.run, owner="next").state == "killed" and not bob.live_applications()


def fetch(rig, user, url, method="GET", body=None):
    backends, headers = client_of(rig, user, proxy_user=None)._backends, {"Content-Type": "application/json"}
    options = {} if body is None else {"body": json.dumps(body).encode(), "headers": headers}
    return HttpClient(backends.configuration.resource_manager(), backends.identity).send(method, url, **options)


def label_a_node(rig):
    node = rig.backends.resource_manager.nodes("RUNNING")[0]["id"]
    api = f"{rig.backends.resource_manager.url}/ws/v1/cluster"
    label = {"nodeLabelInfo": [{"name": "fast", "exclusivity": "false"}]}
    assert fetch(rig, kdc.DAEMONS_USER, f"{api}/add-node-labels", "POST", label).ok
    roles = {"worker": RolePlan(1, 512, 1, 0, "true", {}, True, "fast")}
    assert "no running node with the label fast" in rig.backends.cluster().check(roles)[0]  # as if scaled to zero
    assert fetch(rig, kdc.DAEMONS_USER, f"{api}/nodes/{node}/replace-labels?labels=fast", "POST", {}).ok
    return node.rpartition(":")[2]


def live_tokens(rig):
    store = rig.backends.root.store
    store.stat("/")  # finds the active NameNode
    beans = fetch(rig, "alice", f"{store.url}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystem").json()["beans"]
    return beans[0]["CurrentTokensCount"]


def test_the_doctor_passes_with_a_ticket_cache_and_names_each_remedy_without(alice):
    before = live_tokens(alice)
    well = alice.tony("doctor")
    assert well.returncode == 0 and well.stdout.count("ok  ") == 8, well
    assert f"{getpass.getuser()}@{kdc.REALM}, from a ticket cache" in well.stdout
    eventually(lambda: live_tokens(alice) <= before, 120)  # the client's and the application's are cancelled

    no_ticket = alice.tony("doctor", variables={"KRB5CCNAME": str(alice.folder / "none")})
    assert no_ticket.returncode == 1 and "Run kinit" in no_ticket.stdout and "skipped  container" in no_ticket.stdout
    assert "It has root.default, root.other" in alice.tony("doctor", "--queue", "nowhere").stdout
    stranger = alice.tony("doctor", variables={"TONY_CA_FILE": requests.certs.where()})
    assert stranger.stdout.count("is not trusted") == 2 and "TONY_CA_FILE" in stranger.stdout


def test_a_watcher_outlives_its_ticket(alice):
    layout, cache = alice.sandbox.layout, alice.folder / "ticket"
    kdc.administer(layout, "add_principal", "-randkey", "-maxlife", "8s", "short")
    kdc.administer(layout, "ktadd", "-k", str(layout.keytab("short")), "short")

    def kinit():
        subprocess.run(["kinit", "-kt", layout.keytab("short"), "-c", cache, "short"], check=True)

    def ask(**settings):  # as a new client, which has no cookie
        try:
            return client_of(alice, "short", **settings).list()
        except UnavailableError as error:
            return str(error)

    by_cache = {"keytab": None, "ticket_cache": str(cache)}
    assert ask() == []
    kinit()
    assert ask(**by_cache) == []
    # An outage, which a watcher sits out. The call during which the ticket ends may tell of the standby NameNode.
    assert eventually(lambda: "Run kinit" in ask(**by_cache), 60)
    assert ask() == []
    kinit()
    assert ask(**by_cache) == []


def test_a_run_outlives_its_token_in_a_new_application(alice):
    alice.sandbox.layout.overrides.write_text(
        site_file({**LABELS, "dfs.namenode.delegation.token.max-lifetime": 100_000})
    )
    faults.kill(faults.daemon(alice, "namenode-archive"))
    alice.sandbox.up()
    alice.locate("hdfs://archive/tmp/file").create([b"rows"])
    script = HOLDS_AT_STEP_5.replace('wait_for("go")', 'os.environ["STARTED_FROM"] == "5" or wait_for("go")')
    script = 'os.environ["STARTED_FROM"] = str(load())' + script
    status = alice.succeed(alice.job(script, inputs={"old": "hdfs://archive/tmp/file"}))
    assert (status.tries, status.resumed_from_step) == (2, 5)
    assert "near the end of their lifetime" in "\n".join(alice.log("tony"))
    assert json.loads((alice.record.location / "claims/000002.json").read())["seconds_before"] >= 75


def test_open_consoles_are_named_and_skeins_driver_submits_and_kills_in_their_place(alice, monkeypatch):
    """Last, because it leaves the ResourceManagers' consoles open."""
    consoles = {"hadoop.http.filter.initializers": "org.apache.hadoop.http.lib.StaticUserWebFilter"}
    alice.sandbox.layout.overrides.write_text(site_file({**LABELS, **consoles}))
    faults.kill(*(faults.daemon(alice, f"resourcemanager-{number}") for number in (1, 2)))
    alice.sandbox.up()
    job = alice.job('tell("started"); wait_for("never")')
    with monkeypatch.context() as patch:
        for name, value in without_java(alice.folder).items():
            patch.setenv(name, value)
        with pytest.raises(InputError, match=r"default static user.*needs Java 8 or later, but there is no java"):
            alice.submit(job)
    monkeypatch.setenv("PATH", alice.variables["PATH"])  # with a `yarn` command that lists the jars
    assert "Warning: submit, kill: YARN at" in alice.client.check_connection()

    application = alice.submit(job).application_id
    alice.told("started")
    assert alice.client.kill(alice.run).state == "killed"
    assert alice.backends.resource_manager.application(application)["state"] == "KILLED"
