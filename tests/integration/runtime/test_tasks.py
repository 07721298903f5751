"""What a task finds, and what becomes of what it leaves."""

import json
import os
import socket
import ssl
import subprocess
import sys

import psutil
import pytest

from airflow_tony import training
from airflow_tony._backends.clusters.certificate import new_certificate
from tests.support.rig import HOLDS_AT_STEP_5, eventually, is_running, write_files

ODD = ["a b", "it's", '"quoted"', "$HOME `id` $(id)", "naïve 日本語", "{{x}} %PATH% <CPS>", "back\\slash", "", "a\nb"]


def test_a_gang_gets_its_variables_and_inputs_and_its_outputs_are_merged(rig):
    parts = {"ds=1/part-0": "aaaa", "ds=1/part 1+%": "bb", "ds=2/part-0": "cc"}
    data = rig.put({**parts, "_SUCCESS": "", "ds=1/.part-0.crc": "x"})
    write_files(rig.folder, {"extra/vocabulary.txt": "words", "local.csv": "1,2"})
    script = """
        import socket
        from airflow_tony import training
        def files(variable):
            folder = pathlib.Path(os.environ[variable])
            return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
        address = json.loads(os.environ["CLUSTER_SPEC"])[os.environ["JOB_NAME"]][int(os.environ["TASK_INDEX"])]
        server = socket.create_server(("127.0.0.1", int(address.split(":")[1])))
        tell(TASK, dict(
            env=dict(os.environ), argv=sys.argv[1:], cwd=sorted(os.listdir()), pid=os.getpid(),
            whole=files("TONY_INPUT_WHOLE"), share=files("TONY_INPUT_MY_SHARE"), glob=files("TONY_INPUT_GLOB"),
            local=open(os.environ["TONY_INPUT_LOCAL"]).read(),
        ))
        wait_for("never" if TASK == "ps:0" else "ps:0")
        (OUTPUT / "model").mkdir()
        (OUTPUT / "model" / "same").write_text(TASK)
        (OUTPUT / "model" / TASK).write_text("own")
        pathlib.Path(os.environ["TONY_TENSORBOARD_DIR"], "events.out.tfevents.1").write_text(TASK)
        training.report(step=7, loss=float("nan"), who=0 if TASK == "chief:0" else 1)
    """
    image = {"image": "team/tensorflow:2.22"} if rig.sandbox else {}
    job = rig.job(
        script,
        command=["python", "train.py", *ODD],
        env={f"ODD_{number}": text for number, text in enumerate(ODD)},
        roles={
            "worker": {"files": [str(rig.folder / "extra")], "env": {"ODD_0": "the role's"}, **image},
            "chief": {},
            "evaluator": {},
            "ps": {"command": "python train.py 'a b' \"$ODD_3\""},
        },
        inputs={
            "whole": data,
            "my-share": {"path": data, "mode": "share"},
            "glob": f"{data}/ds={{1,2}}/p*-0",
            "streamed": {"path": data, "mode": "stream"},
            "local": str(rig.folder / "local.csv"),
        },
    )
    status = rig.succeed(job)

    chief, worker, evaluator, ps = (rig.told(f"{role}:0") for role in ("chief", "worker", "evaluator", "ps"))
    assert (chief["argv"], ps["argv"]) == (ODD, ["a b", ODD[3]])
    assert [chief["env"][f"ODD_{number}"] for number in range(len(ODD))] == ODD
    assert (worker["env"]["ODD_0"], worker["cwd"], chief["cwd"]) == ("the role's", ["extra", "train.py"], ["train.py"])
    if image:  # it is asked of YARN for its role alone
        assert [task["env"].get("YARN_CONTAINER_RUNTIME_DOCKER_IMAGE") for task in (worker, chief)] == [
            image["image"],
            None,
        ]
        assert worker["env"]["YARN_CONTAINER_RUNTIME_TYPE"] == "docker"

    cluster = json.loads(chief["env"]["CLUSTER_SPEC"])
    assert json.loads(evaluator["env"]["TF_CONFIG"])["cluster"] == cluster
    del cluster["evaluator"]
    assert json.loads(worker["env"]["TF_CONFIG"]) == {"cluster": cluster, "task": {"type": "worker", "index": 0}}
    assert (chief["env"]["IS_CHIEF"], chief["env"]["TASK_NUM"]) == ("true", "3")
    assert chief["env"]["JOB_ID"] == status.application_id and chief["env"]["TB_PORT"].isdigit()
    assert not {"IS_CHIEF", "TB_PORT"} & set(worker["env"])
    assert len({task["env"][name] for task in (chief, worker) for name in ("HOME", "TMPDIR")}) == 4

    assert chief["whole"] == worker["whole"] == evaluator["share"] == parts
    assert (worker["share"], chief["share"]) == ({"ds=1/part-0": "aaaa"}, {"ds=1/part 1+%": "bb", "ds=2/part-0": "cc"})
    assert chief["glob"] == {"ds=1/part-0": "aaaa", "ds=2/part-0": "cc"}
    assert (chief["local"], chief["env"]["TONY_INPUT_STREAMED"]) == ("1,2", data)

    own = {f"model/{role}%3A0": "own" for role in ("chief", "worker", "evaluator")}
    assert rig.files(status.output) == {"model/same": "chief:0", **own}
    assert (rig.record.location / "tensorboard/000001/worker-0/events.out.tfevents.1").read() == b"worker:0"
    assert (status.step, status.metrics) == (7, {"loss": None, "who": 0})
    assert [task.state for task in status.tasks] == ["succeeded"] * 3 + ["stopped"]
    assert not is_running(ps["pid"]) and not rig.live_applications()


def test_a_failure_names_the_task_and_shows_its_traceback(rig):
    status = rig.finish(rig.job('wait_for("never") if TASK == "worker:0" else int("forty")', workers=2))
    assert (status.state, status.failure.task, status.failure.kind) == ("failed", "worker:1", "exception")
    assert "Traceback" in status.failure.message and "invalid literal for int()" in status.failure.message
    assert ([task.state for task in status.tasks], status.output) == (["stopped", "failed"], None)
    assert not rig.live_applications()
    if rig.sandbox:
        assert rig.yarn_report(status.application_id)["finalStatus"] == "FAILED"


@pytest.mark.slow
def test_an_error_that_the_script_handled_is_restarted_and_one_that_ended_it_is_not(local):
    script = """
        import traceback
        from airflow_tony import training
        try:
            raise training.DataError("part-1 is damaged.")
        except training.DataError:
            if ATTEMPT:
                raise
            traceback.print_exc()
        os._exit(1)
    """
    status = local.finish(local.job(script, restarts=5))
    assert (status.failure.kind, status.restarts) == ("bad_input", 1)
    assert "stopped: part-1 is damaged." in status.failure.message


@pytest.mark.parametrize("command", ["no-such-program", ["no-such-program"]])
def test_a_command_that_cannot_start_says_so(local, command):
    failure = local.finish(local.job("", command=command)).failure
    assert failure.kind == "cannot_start" and "no-such-program" in failure.message


def test_a_socket_fits_into_tmpdir_however_long_the_containers_path_is(local):
    script = """
        import multiprocessing, tempfile
        with multiprocessing.Manager() as manager:
            tell("shared", list(manager.list([1, 2])))
        tell("folder", [tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir())])
    """
    local.succeed(local.job(script))
    short, real = local.told("folder")
    assert local.told("shared") == [1, 2] and len(short) < 40 and real.startswith(str(local.folder))


def test_a_process_that_detaches_itself_does_not_outlive_its_task(local):
    local.succeed(local.job('tell("pid", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)'))
    assert not is_running(local.told("pid"))
    assert not list((local.folder / "root/applications").glob("local_*"))


def test_a_growing_event_file_is_mirrored_while_the_task_runs(local):
    script = """
        with open(os.environ["TONY_TENSORBOARD_DIR"] + "/events.out.tfevents.1", "w", buffering=1) as file:
            print("one", file=file)
            wait_for("go")
            print("two", file=file)
    """
    local.submit(local.job(script))
    mirrored = local.record.location / "tensorboard/000001/worker-0/events.out.tfevents.1"
    eventually(mirrored.stat)
    local.open("go")
    assert (local.wait().state, mirrored.read()) == ("succeeded", b"one\ntwo\n")


def test_another_release_in_the_environment_gives_all_but_training(local):
    theirs = {"__init__.py": "", "client.py": "OWNER = 'user'", "training/__init__.py": "raise SystemExit(3)"}
    write_files(local.folder / "theirs/airflow_tony", theirs)
    script = f"""
        sys.path.append({str(local.folder / "theirs")!r})
        from airflow_tony import client, training
        print(client.OWNER)
        training.report(step=4, loss=0.5)
    """
    assert local.succeed(local.job(script)).step == 4
    assert local.log("worker:0") == ["user"]


def test_the_coordinator_talks_only_to_holders_of_the_runs_certificate(local):
    local.submit(local.job(HOLDS_AT_STEP_5))
    port = int(psutil.Process(local.told("pids-worker:0")[1]).environ()["TONY_COORDINATOR"].split(":")[1])
    (local.folder / "other.pem").write_bytes(b"".join(new_certificate()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode, tls.maximum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_2
    tls.load_cert_chain(local.folder / "other.pem")
    with (
        socket.create_connection(("127.0.0.1", port), timeout=30) as plain,
        pytest.raises((ssl.SSLError, ConnectionError)),
    ):
        tls.wrap_socket(plain)
    local.open("go")
    assert local.wait().state == "succeeded"


def test_training_calls_do_nothing_outside_a_run_but_check_their_arguments():
    assert "TONY_SOCKET" not in os.environ
    training.report(step=1, loss=0.5)
    training.commit()
    with pytest.raises(TypeError, match="The metric loss must be one number"):
        training.report(loss=[1, 2])


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import sys; from airflow_tony import Client, Job; print({'airflow', 'skein', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_script_that_prints_without_end_fills_neither_the_run_folder_nor_its_disk(local):
    script = """
        print("the start")
        for _ in range(40):
            sys.stdout.write(("x" * 999 + "\\n") * 1000)
        while os.fstat(1).st_blocks * 512 > 3_000_000:
            time.sleep(0.05)
        raise ValueError("the end")
    """
    assert "ValueError: the end" in local.finish(local.job(script, max_log_size="1m")).failure.message
    log = local.log("worker:0")
    assert (log[0], log[-1]) == ("the start", "ValueError: the end") and len("".join(log)) < 2**20
    assert sum("bytes are left out here" in line for line in log) == 1


@pytest.mark.parametrize("open_ports", [False, True])
def test_a_server_that_cannot_share_its_port_is_told_of_open_ports(local, open_ports):
    script = """
        import _socket  # as a program in another language would
        (address,) = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
        _socket.socket().bind(("", int(address.split(":")[1])))
    """
    failure = local.finish(local.job(script, open_ports=open_ports)).failure
    assert not failure if open_ports else failure.message.endswith("set open_ports: true.")
