"""Finds a run's processes, and breaks what they depend on. All of it is done from outside."""

import errno
import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.rig import eventually, is_running

_DISK_MIB = 512
_NODE_HEARTBEAT_SECONDS = 0.2  # in the sandbox


def task(rig, name):
    return psutil.Process(rig.told(f"pids-{name}")[0])


def executor(rig, name):
    return psutil.Process(rig.told(f"pids-{name}")[1])


def coordinator(rig):
    (found,) = [each for each in rig.processes() if "airflow_tony.runtime.coordinator" in each.info["cmdline"]]
    return found


def supervisor(rig):
    return coordinator(rig).parent()


def master(rig):
    return supervisor(rig).parent()


def daemon(rig, name):
    return psutil.Process(rig.sandbox.daemons()[name])


def node_of(process):
    return process.environ()["LOCAL_DIRS"].split("/usercache/")[0].rpartition("/")[2]


def node_without_the_master(rig):
    return "nodemanager-1" if node_of(coordinator(rig)) == "nodemanager-2" else "nodemanager-2"


def node_with_its_containers(rig, name):
    """Also those that an earlier NodeManager of this name left."""
    containers = []
    for process in rig.processes():
        with suppress(psutil.Error, KeyError):
            if node_of(process) == name:
                containers += [process, *process.children(recursive=True)]
    return [daemon(rig, name), *containers]


def kill(*processes):
    _each(processes, psutil.Process.suspend)  # so that none sees another go
    _each(processes, psutil.Process.kill)
    eventually(lambda: not any(is_running(each.pid) for each in processes))


@contextmanager
def killed(*processes):
    kill(*processes)
    yield


@contextmanager
def frozen(*processes):
    _each(processes, psutil.Process.suspend)
    try:
        yield
    finally:
        _each(processes, psutil.Process.resume)


@contextmanager
def unscheduled(rig, node):
    """YARN places containers on a frozen node until it has missed two heartbeats, and does not show when that is."""
    with frozen(daemon(rig, node)):
        time.sleep(5 * _NODE_HEARTBEAT_SECONDS)
        yield


def truncate_checkpoint(rig, manifest):
    largest = max(json.loads(rig.locate(manifest).read())["files"], key=lambda file: file["size"])
    data = rig.record.location / largest["data"]
    data.create([data.read()[:-1]])


def dfsadmin(rig, *arguments):
    subprocess.run([rig.sandbox.layout.bin / "hdfs", "dfsadmin", *map(str, arguments)], check=True, timeout=120)


@contextmanager
def safe_mode(rig):
    dfsadmin(rig, "-safemode", "enter")
    try:
        yield
    finally:
        dfsadmin(rig, "-safemode", "leave")


@contextmanager
def space_quota(rig, size):
    dfsadmin(rig, "-setSpaceQuota", size, rig.record.location.path)
    try:
        yield
    finally:
        dfsadmin(rig, "-clrSpaceQuota", rig.record.location.path)


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True, exist_ok=True)
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={_DISK_MIB}m", "tmpfs", folder], capture_output=True, text=True
    )
    if mount.returncode:
        pytest.skip(f"a small disk cannot be mounted: {mount.stderr}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def disk_of(rig, process):
    return rig.sandbox.layout.nodes / node_of(process)


@contextmanager
def small_node_disks(rig):
    """A NodeManager must start anew whenever its folder changes under it."""
    names, nodes = ("nodemanager-1", "nodemanager-2"), rig.sandbox.layout.nodes
    with small_disk(nodes / names[0]), small_disk(nodes / names[1]):
        kill(*(daemon(rig, name) for name in names))
        rig.sandbox.up()
        try:
            yield
        finally:
            rig.client.kill(rig.run)
            kill(*(psutil.Process(pid) for name, pid in rig.sandbox.daemons().items() if pid and name in names))


@contextmanager
def filled(disk):
    """Takes up any room that others free, too."""
    assert os.path.ismount(disk), "only a test's own disk may be filled"
    script = f"""
import time
with open("filler", "wb", buffering=0) as file:
    while file.tell() <= {_DISK_MIB} * 2**20:
        try:
            file.write(bytes(2**20))
        except OSError as error:
            assert error.errno == {errno.ENOSPC}
            print(flush=True)
            time.sleep(0.2)
"""
    with subprocess.Popen([psutil.Process().exe(), "-c", script], cwd=disk, stdout=subprocess.PIPE) as filler:
        try:
            assert filler.stdout.readline()
            yield
        finally:
            filler.kill()
    (disk / "filler").unlink()


def _each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)
