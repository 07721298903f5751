"""A task's folders, and the environment that its command sees."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from airflow_tony._backends.plugins import EXTENSIONS_VARIABLE
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._core.run_store.plan import LIVE_MODES, NO_PYTHON, START_FROM_VARIABLE, LinkedFile, Plan, RolePlan
from airflow_tony._errors import InputError
from airflow_tony.runtime.executor.checkpoints.snapshots import FileStamp, scan
from airflow_tony.runtime.executor.process.gpus import VARIABLE as GPUS_VARIABLE
from airflow_tony.runtime.executor.process.gpus import Gpus
from airflow_tony.runtime.executor.workspace import environment
from airflow_tony.runtime.executor.workspace.inputs import fetch_input
from airflow_tony.runtime.executor.workspace.libraries import install_libraries
from airflow_tony.runtime.node_files import NodeFiles

_NOT_INHERITED = {"PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CLASSPATH", "TF_CONFIG", "IS_CHIEF", "TB_PORT"}
# On the local cluster, Airflow's hold the worker's connections, variables and keys.
_PREFIXES_NOT_INHERITED = ("TONY_", "SKEIN_", "AIRFLOW_CONN_", "AIRFLOW_VAR_", "AIRFLOW__")
_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    "TF_NUM_INTRAOP_THREADS",
)
_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{(\w+)\}|\{\{(\w+)\}\}")
_LEAST_INTEROP_THREADS = 2  # with one, an op that waits for input or for a peer would hold up all others


class Workspace:
    def __init__(self, plan: Plan, role: RolePlan, file_systems: FileSystems, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self.gpus = Gpus(role.gpus)
        self._plan = plan
        self._role = role
        self._file_systems = file_systems
        file_systems.variables.update({**role.env, **secrets})
        self._extensions: str | None = None
        self.container = Path.cwd()
        # YARN shows and keeps what is in its log folder, where nothing could mask a secret.
        self.logs = self.container if secrets else Path(os.environ.get("TONY_LOG_DIR") or self.container)
        self._per_start = self.container / "task"
        self.work = self._per_start / "work"
        # A checkpoint_path is left for the script to make: it may be a file, and its presence may mean "resume".
        self.checkpoints = self.work / plan.checkpoint_path if plan.checkpoint_path else self._per_start / "checkpoints"
        self.tensorboard = self._per_start / "tensorboard"
        self.output = self._per_start / "output"
        self.staging = self._per_start / "staging"
        self.ending = self._per_start / "ending"
        self._node = NodeFiles(self.container, file_systems, plan.reservations)
        self._sources: list[Path] = []
        self._links: dict[str, Path] = {}
        self._shipped: dict[str, FileStamp] = {}
        self._python: Path | None = None
        self.variables: dict[str, str] = {}

    def reset(self) -> None:
        """Leave nothing that an earlier start wrote."""
        if not self.variables:
            self._sources = [self._node.unpacked(uri) for uri in (self._plan.code, self._role.files) if uri]
            self._links = {link.name: self._fetch(link) for link in self._role.links}
            if self._plan.extensions:
                self._extensions = str(self._node.unpacked(self._plan.extensions))
                sys.path.append(self._extensions)
            self.variables = self._fetch_and_describe()
        _delete(self._per_start)
        for name in ("work", "checkpoints", "tensorboard", "output", "staging", "home", "tmp"):
            (self._per_start / name).mkdir(parents=True)
        for source in self._sources:
            shutil.copytree(source, self.work, dirs_exist_ok=True)
        for name, target in self._links.items():
            _replace_with_link(self.work / name, target)
        command = self._role.command
        self._allow_running(self.work / (command.split()[0] if isinstance(command, str) else command[0]))
        self.checkpoints.parent.mkdir(parents=True, exist_ok=True)
        self._shipped = scan(self.work)

    def clear_checkpoint_path(self) -> None:
        """Before a restore: what the code has brought there is in the checkpoint too, unless the script removed it."""
        if self.checkpoints.is_symlink() or self.checkpoints.is_file():
            self.checkpoints.unlink()
        elif self._plan.checkpoint_path:
            _delete(self.checkpoints)

    def is_as_shipped(self, path: Path) -> bool:
        found, stamp = path.stat(), self._shipped.get(os.path.relpath(path.resolve(), self.work.resolve()))
        return stamp is not None and (stamp.size, stamp.modified_ns) == (found.st_size, found.st_mtime_ns)

    def fetch_start_from(self, *, is_needed: bool) -> None:
        """A run that has a checkpoint of its own goes on without a model that was removed meanwhile."""
        name = START_FROM_VARIABLE
        if (model := self._plan.inputs.get(name)) and name not in self.variables:
            with suppress(*([] if is_needed else [InputError])):
                self.variables[name] = fetch_input(model, self.input_folder(name), self._file_systems)

    def is_intact(self) -> bool:
        """A NodeManager that restarts deletes the folders of the containers that outlived it."""
        return all(folder.is_dir() for folder in (self.container, self.logs, *self._sources))

    def empty_private_folders(self) -> None:
        for folder in (self._per_start / "home", self._per_start / "tmp"):
            _delete(folder)
            folder.mkdir()

    def input_folder(self, variable: str) -> Path:
        return self.container / "inputs" / variable.lower()

    def socket_path(self) -> Path:
        """Short enough for a Unix socket."""
        if sys.platform != "linux":
            return Path(tempfile.mkdtemp(prefix="tony-", dir="/tmp"), "training.socket")
        return _short_name(self.container / "training.socket", self.container)

    def packages(self) -> bytes:
        return environment.list_packages(self._python, self.variables) if self._python else b""

    def _fetch(self, link: LinkedFile) -> Path:
        return (self._node.unpacked if link.is_archive else self._node.file)(link.uri, link.local_name)

    def _allow_running(self, program: Path) -> None:
        """A zip often keeps no modes. Only what the job has brought is touched."""
        with suppress(OSError):
            is_ours = any(
                program.resolve().is_relative_to(each.resolve()) for each in (self.work, *self._links.values())
            )
            if is_ours and program.is_file() and not os.access(program, os.X_OK):
                program.chmod(0o755)

    def _fetch_and_describe(self) -> dict[str, str]:
        sources = {source.removeprefix("env:") for source in self._plan.secrets.values()}  # on the local cluster
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in _NOT_INHERITED | sources and not name.startswith(_PREFIXES_NOT_INHERITED)
        }
        known = {**os.environ, "PWD": str(self.work)}
        inherited |= {name: _expanded(value, known) for name, value in self._plan.container_env.items()}
        self.gpus.take()
        python_folders = self._python_folders()
        inherited["PATH"] = os.pathsep.join([*python_folders, inherited.get("PATH", os.defpath)])
        variables = {
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            **thread_counts(self._role.vcores),
            **(environment.activated(self._python, inherited) if self._python else inherited),
            **(environment.hadoop_classpath() if self._plan.libhdfs else {}),
            **({} if self.gpus.names is None else {GPUS_VARIABLE: ",".join(self.gpus.names)}),
            "HOME": str(self._per_start / "home"),
            "TMPDIR": str(_short_name(self._per_start / "tmp", self.container)),
            "PWD": str(self.work),
            **self._role.env,
            **self._secrets,
            "TONY_SECRETS": " ".join(self._secrets),
            "TONY_LIVE_INPUTS": " ".join(name for name, each in self._plan.inputs.items() if each.mode in LIVE_MODES),
            **({EXTENSIONS_VARIABLE: self._extensions} if self._extensions else {}),
            "TONY_CHECKPOINT_DIR": str(self.checkpoints),
            "TONY_TENSORBOARD_DIR": str(self.tensorboard),
            "TONY_OUTPUT_DIR": str(self.output),
        }
        if self._plan.python == sys.executable:  # the private HOME would hide what `pip install --user` put there
            variables.setdefault("PYTHONUSERBASE", os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local"))
        others = [each for each in variables.get("PATH", os.defpath).split(os.pathsep) if each not in python_folders]
        variables["PATH"] = os.pathsep.join([*python_folders, *others])
        ours = install_libraries(self.container)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), *map(str, ours)]))
        for variable, each in self._plan.inputs.items():
            if variable != START_FROM_VARIABLE:
                variables[variable] = fetch_input(each, self.input_folder(variable), self._file_systems)
        return variables

    def _python_folders(self) -> list[str]:
        """Make `python` and `python3` mean the job's interpreter."""
        archive, _, within = (self._plan.python or "").partition("/")
        if self._plan.environment:
            python = str(environment.python_in(self._node.unpacked(self._plan.environment, finish=environment.finish)))
        elif within and archive in self._links:
            self._allow_running(found := self._links[archive] / within)
            if not found.exists():
                why = f"is a link to {os.path.realpath(found)}, which this node lacks" if found.is_symlink() else ""
                raise InputError(f"python: {within} {why or 'does not exist'} in the archive {archive}.")
            python = str(found)
        elif self._plan.python == NO_PYTHON or (within and archive):  # the latter: in another role's archive
            return []
        elif not (python := shutil.which(self._plan.python or "") or ""):
            raise InputError(f"python: {self._plan.python} does not exist on this node, or is not executable.")
        self._python = Path(python)
        wrappers = self.container / "bin"
        wrappers.mkdir(exist_ok=True)
        for name in ("python", "python3"):  # not links: through one, a venv's interpreter would not find its venv
            (wrappers / name).write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
            (wrappers / name).chmod(0o755)
        folder = os.path.dirname(python)
        is_plain = all(_is_same_file(os.path.join(folder, name), python) for name in ("python", "python3"))
        return [folder] if is_plain else [str(wrappers), folder]


def thread_counts(vcores: int) -> dict[str, str]:
    between_ops = max(vcores, _LEAST_INTEROP_THREADS)
    return {**dict.fromkeys(_THREAD_COUNTS, str(vcores)), "TF_NUM_INTEROP_THREADS": str(between_ops)}


def _expanded(value: str, variables: Mapping[str, str]) -> str:
    """As YARN's launch script would, but that it runs nothing."""
    return _REFERENCE.sub(lambda found: variables.get(found[1] or found[2] or found[3], ""), value)


def _short_name(folder: Path, container: Path) -> Path:
    """Programs make sockets in TMPDIR. A socket's path may have about 100 bytes, and a container's folder has more."""
    return Path(f"/proc/{os.getpid()}/cwd") / folder.relative_to(container) if sys.platform == "linux" else folder


def _replace_with_link(path: Path, target: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    if path.is_dir():
        _delete(path)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def _is_same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.samefile(one, other)


def _delete(folder: Path) -> None:
    for parent, subfolders, _ in os.walk(folder):
        for name in subfolders:
            if not os.path.islink(path := os.path.join(parent, name)):
                os.chmod(path, 0o700)  # a script may have made it read-only
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
