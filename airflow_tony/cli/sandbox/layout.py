"""Which kind of cluster the sandbox is, and where its files and daemons are."""

from pathlib import Path

import msgspec

from airflow_tony._backends.clusters.yarn.master import QUICK_START

HADOOP_VERSION = "3.5.0"
LOOPBACK = "127.0.0.1"
_JAVA_OPTIONS = ("--add-opens=java.base/java.lang=ALL-UNNAMED", *QUICK_START)


class Mode(msgspec.Struct, frozen=True):
    kerberos: bool = False
    ha: bool = False
    https: bool = False
    federated: bool = False
    gpus: int = 0
    hadoop: str = HADOOP_VERSION

    def __str__(self) -> str:
        flags = [f"--{name}" for name in ("kerberos", "ha", "https", "federated") if getattr(self, name)]
        flags += [f"--gpus {self.gpus}"] * bool(self.gpus)
        return " ".join(flags + [f"--hadoop {self.hadoop}"] * (self.hadoop != HADOOP_VERSION))

    @property
    def name_nodes(self) -> dict[str, tuple[str, str]]:
        """By daemon: its name service and its id there, each empty where there is no other."""
        first = {f"namenode-{n}": ("sandbox", f"nn{n}") for n in (1, 2)} if self.ha else {}
        archive = {"namenode-archive": ("archive", "")} if self.federated else {}
        return {**(first or {"namenode": ("sandbox" * self.federated, "")}), **archive}


class Network:
    """Where the daemons run: here, all on loopback."""

    def address(self, daemon: str) -> str:
        return LOOPBACK

    def launcher(self, daemon: str) -> list[str]:
        """A command that runs its arguments on the daemon's host, in the same process."""
        return []


class SandboxLayout:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.folder = folder
        self.mode = mode
        self.conf = folder / "conf"
        self.overrides = folder / "extra-site.xml"
        self.jars = folder / f"hadoop-{mode.hadoop}"
        self.bin = folder / "bin"
        self.logs = folder / "logs"
        self.nodes = folder / "nodes"
        self.tls = folder / "tls"
        self.kerberos = folder / "kerberos"
        self.krb5_conf = self.kerberos / "krb5.conf"
        # One for each mode whose NameNodes could not use another's files.
        parts = [name for name in ("kerberos", "ha", "federated") if getattr(mode, name)]
        self.hdfs = folder / "-".join(["hdfs", *parts, *[mode.hadoop] * (mode.hadoop != HADOOP_VERSION)])
        self.classpath = f"{self.conf}:{self.jars}/*"
        self.java_options = [*_JAVA_OPTIONS, *[f"-Djava.security.krb5.conf={self.krb5_conf}"] * mode.kerberos]

    def keytab(self, user: str) -> Path:
        return self.kerberos / f"{user}.keytab"
