import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support import faults
from tests.support.rig import HOLDS_AT_STEP_5, eventually, is_running


def listening_at(address):
    with suppress(OSError):
        return socket.create_server(tuple(address))


def test_up_twice_is_harmless_and_every_daemon_listens_on_loopback_only(yarn):
    before = yarn.sandbox.daemons()
    assert "was up already" in yarn.tony("sandbox", "up").stdout
    assert yarn.tony("sandbox", "up", "--nodes", "3").returncode == 2
    assert yarn.sandbox.daemons() == before and len(before) == 5
    for pid in before.values():
        listening = [each.laddr.ip for each in psutil.Process(pid).net_connections() if not each.raddr]
        assert set(listening) == {"127.0.0.1"}


def test_env_gives_a_shell_hadoops_commands(yarn):
    exports = yarn.tony("sandbox", "env").stdout
    script = f"{exports}hdfs dfs -cat {yarn.put({'file': 'content'})}/file && yarn node -list"
    output = subprocess.check_output(["sh", "-c", script], text=True)
    assert output.startswith("content") and "Total Nodes:2" in output


@pytest.mark.alone
def test_a_failed_restart_spares_the_rest_down_leaves_no_process_and_up_finds_the_files_again(yarn):
    data = yarn.put({"file": "content"})
    yarn.submit(yarn.job(HOLDS_AT_STEP_5, workers=2))
    yarn.until_step_5_is_committed()
    daemons = yarn.sandbox.daemons()
    pids = [
        *daemons.values(),
        *(c.pid for pid in daemons.values() for c in psutil.Process(pid).children(recursive=True)),
    ]
    assert yarn.told("pids-worker:1")[0] in pids
    node = psutil.Process(daemons["nodemanager-1"])
    address = next(each.laddr for each in node.net_connections() if not each.raddr)
    faults.kill(node)
    with eventually(lambda: listening_at(address)):
        refused = yarn.tony("sandbox", "up")
    assert refused.returncode == 1 and "nodemanager-1 stopped" in refused.stderr
    assert yarn.sandbox.daemons() == {**daemons, "nodemanager-1": None}
    psutil.Process(daemons["nodemanager-2"]).kill()

    assert yarn.tony("sandbox", "down").returncode == 0
    assert not any(map(is_running, pids))
    assert yarn.tony("sandbox", "status").returncode == 1
    assert yarn.tony("sandbox", "up", "--nodes", "2").returncode == 0
    assert yarn.files(data) == {"file": "content"}
    assert (yarn.status().state, yarn.status().checkpoint_step) == ("lost", 5)
