"""Hosts in network namespaces of our own, with no way out. Each node has a private disk, and no Python or libcrypt."""

import ctypes
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from airflow_tony.cli.sandbox.layout import Network
from tests.support.rig import CHECKOUT, require

HUB = "10.77.0.1"
_CLONE_NEWNET = 0x40000000


class Hosts(Network):
    """The master daemons and the client are on the hub."""

    def __init__(self, holders):
        self._pids = holders
        self.nodes_folder = self.hidden = None

    def address(self, daemon):
        return f"10.77.0.1{daemon[-1]}" if daemon in self._pids else HUB

    def launcher(self, daemon):
        if daemon not in self._pids:
            return []
        pythons = [Path(path) for path in (sys.prefix, sys.base_prefix, CHECKOUT, *self.hidden) if str(path) != "/usr"]
        pythons += [*Path("/usr/lib").glob("python3*"), *Path("/usr/local/lib").glob("python3*")]
        programs = {each.resolve() for each in Path("/usr/bin").glob("python3*") if each.exists()}
        programs |= {each.resolve() for each in Path("/usr/lib").glob("*/libcrypt.so.1")}  # as on RHEL 9
        mounts = [
            ["mount", "--bind", "-o", "noexec", "/tmp", "/tmp"],  # as on a hardened machine
            *(["mount", "--bind", "/dev/null", str(program)] for program in programs),
            *(
                ["mount", "-t", "tmpfs", "none", str(folder)]
                for folder in (*pythons, self.nodes_folder)
                if folder.is_dir()
            ),
            ["mkdir", str(self.nodes_folder / "tmp")],
        ]
        script = " && ".join([*map(shlex.join, mounts), 'exec "$@"'])
        return ["nsenter", "--net", "--target", str(self._pids[daemon]), "unshare", "--mount", "sh", "-c", script, "sh"]

    @contextmanager
    def cut_off(self, daemon):
        _ip("link", "set", f"to-{daemon[-1]}", "down")
        try:
            yield
        finally:
            _ip("link", "set", f"to-{daemon[-1]}", "up")


@contextmanager
def hosts(count):
    """This thread, and all that it starts, is on the hub meanwhile."""
    require("ip")
    libc = ctypes.CDLL(None, use_errno=True)
    with ExitStack() as made:
        outside = made.enter_context(open("/proc/thread-self/ns/net"))
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"a network namespace cannot be made: {os.strerror(ctypes.get_errno())}")
        made.callback(libc.setns, outside.fileno(), _CLONE_NEWNET)
        _ip("link", "add", "hub", "type", "bridge")
        _configure("hub", HUB)
        holders = {}
        for number in range(1, count + 1):
            command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
            holder = made.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            holder.stdout.readline()
            holders[f"nodemanager-{number}"] = holder.pid
            _ip("link", "add", f"to-{number}", "type", "veth", "peer", "name", "eth0", "netns", str(holder.pid))
            _ip("link", "set", f"to-{number}", "master", "hub", "up")
            _configure("eth0", f"10.77.0.1{number}", holder.pid)
        yield Hosts(holders)


def accepts(host, port, source=None):
    """Whether a connection to the port is taken. Every 127.x address but 127.0.0.1 is outside a local gang."""
    try:
        socket.create_connection((host, int(port)), 1, source and (source, 0)).close()
    except TimeoutError:
        return False
    return True


def listening_ports(pid):
    """psutil sees only the sockets of our own namespace."""
    sockets = subprocess.check_output(["nsenter", "--net", "--target", str(pid), "ss", "-Hltnp"], text=True)
    return [int(line.split()[3].rpartition(":")[2]) for line in sockets.splitlines() if f"pid={pid}," in line]


def _configure(device, address, pid=None):
    for arguments in (
        ["address", "add", f"{address}/24", "dev", device],
        ["link", "set", device, "up"],
        ["link", "set", "lo", "up"],
    ):
        _ip(*arguments, pid=pid)


def _ip(*arguments, pid=None):
    subprocess.run([*(["nsenter", "--net", "--target", str(pid)] if pid else []), "ip", *arguments], check=True)
