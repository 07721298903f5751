"""A node's file system with another glibc: conda-forge's root of that version, and its builds of a few programs."""

import os
import platform
import shlex
import subprocess
from pathlib import Path

import pytest

from airflow_tony.cli.sandbox.jars import find_java_home
from airflow_tony.cli.sandbox.layout import Network
from tests.support.installing import conda_prefix
from tests.support.rig import require, write_files

PROGRAMS = ("bash", "coreutils", "tar", "gzip", "grep")
_FOR_YARN = ("openjdk=17", "findutils", "util-linux")
# Stands for a GPU's driver, and for SSSD's module, which knows a user who is not in /etc/passwd.
_LIBRARY = """
#include <nss.h>
#include <pwd.h>
#include <string.h>
#include <math.h>
int cube_root(int number) { return lround(cbrt(number)); }
enum nss_status _nss_company_getpwnam_r(const char *name, struct passwd *found, char *room, size_t size, int *error) {
    *found = (struct passwd){"ada", "x", 4242, 4242, "", "/home/ada", "/bin/sh"};
    return strcmp(name, "ada") ? NSS_STATUS_NOTFOUND : NSS_STATUS_SUCCESS;
}
"""
_ETC = {
    "etc/passwd": f"root:x:0:0::/root:/bin/bash\nuser:x:{os.getuid() or 1}:0::/:/bin/bash\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": f"127.0.0.1 localhost {platform.node()}\n127.0.0.7 gateway.test\n",
    "etc/nsswitch.conf": "passwd: files company\ngroup: files\nhosts: files\n",
    "etc/ld.so.conf": "/opt/driver\n",
}


class OldNode(Network):
    """Only `shared`, and the programs' own folder, are the same inside as outside."""

    def __init__(self, folder, version, shared, with_java=False):
        require("gcc")
        if platform.machine() != "x86_64":
            pytest.skip("these roots are for x86-64")
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            pytest.skip("a mount namespace cannot be made")
        self._tools, self._shared = folder / "tools", [Path("/proc"), Path("/dev"), Path("/sys"), *shared]
        packages = [f"sysroot_linux-64={version}", *PROGRAMS, *_FOR_YARN * with_java]
        conda_prefix(self._tools, *packages, CONDA_OVERRIDE_GLIBC=version)
        self.root = write_files(self._tools / "x86_64-conda-linux-gnu/sysroot", _ETC)
        (self.root / "opt/driver").mkdir(parents=True)
        for name in ("libdriver.so.1", "libnss_company.so.2"):
            self.compile(_LIBRARY, self.root / "opt/driver" / name, "-shared", "-fPIC", f"-Wl,-soname,{name}", "-lm")
        if not (self.root / "bin").exists():
            (self.root / "bin").symlink_to("usr/bin")
        for program in (self._tools / "bin").iterdir():
            if not os.path.lexists(self.root / "bin" / program.name):
                (self.root / "bin" / program.name).symlink_to(program)
        if with_java:
            (java_home := self._inside(find_java_home())).parent.mkdir(parents=True, exist_ok=True)
            java_home.symlink_to(self._tools / "lib/jvm")
        for place in (Path("/tmp"), self._tools, *self._shared):
            self._inside(place).mkdir(parents=True, exist_ok=True)
        subprocess.run([*self.command(), "/sbin/ldconfig"], check=True)

    def compile(self, source, target, *options):
        """For this node's glibc."""
        libraries = [f"-L{self.root}/lib64", f"-L{self.root}/usr/lib64", f"-B{self.root}/usr/lib64"]
        command = ["gcc", f"--sysroot={self.root}", *libraries, "-xc", "-", "-o", target, *options]
        subprocess.run(command, input=source, text=True, check=True)

    def command(self):
        """Runs its arguments on the node, in the same working directory if that is shared."""
        mounts = [["mount", "--rbind", str(each), str(self._inside(each))] for each in (self._tools, *self._shared)]
        enter = (
            f"""exec chroot {shlex.quote(str(self.root))} /bin/bash -c 'cd "$0" 2>/dev/null; exec "$@"' "$PWD" "$@\""""
        )
        return ["unshare", "--mount", "sh", "-c", " && ".join([*map(shlex.join, mounts), enter]), "sh"]

    def launcher(self, daemon):
        return self.command() if daemon.startswith("nodemanager") else []

    def _inside(self, path):
        return self.root / path.relative_to("/")
