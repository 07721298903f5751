"""The command lines that run one job: ours, TonY's, and plain skein's."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import yaml

from benchmarks.environment import zip_up

_MEMORY = "3g"


class Side(Protocol):
    name: str
    executor: str | None  # a word of its command line, if a process stays beside each task

    def pack(self) -> None:
        """What a new environment needs before the client is called."""

    def command(self, code: Path, variables: Mapping[str, str]) -> list[str]:
        """Runs two workers, with retries, and returns at their end."""


class Ours:
    name = "airflow-tony"
    executor: str | None = "airflow_tony.runtime.executor"

    def __init__(self, venv: Path, scratch: Path) -> None:
        self._venv, self._file = venv, scratch / "job.yaml"

    def pack(self) -> None:
        """The client does it."""

    def command(self, code: Path, variables: Mapping[str, str]) -> list[str]:
        job = {"code": str(code), "command": "python train.py", "environment": str(self._venv), "env": dict(variables)}
        self._file.write_text(yaml.safe_dump({**job, "roles": {"worker": {"instances": 2, "memory": _MEMORY}}}))
        return [str(Path(sys.executable).with_name("tony")), "run", str(self._file)]


class _Zipping:
    def __init__(self, venv: Path, scratch: Path) -> None:
        self._venv, self._zip = venv, scratch / "venv.zip"

    def pack(self) -> None:
        zip_up(self._venv, self._zip)


class TonY(_Zipping):
    name = "TonY"
    executor: str | None = "com.linkedin.tony.TaskExecutor"

    def __init__(self, venv: Path, scratch: Path, classpath: str) -> None:
        super().__init__(venv, scratch)
        self._classpath = classpath

    def command(self, code: Path, variables: Mapping[str, str]) -> list[str]:
        settings = {"tony.worker.instances": 2, "tony.worker.memory": _MEMORY, "tony.am.retry-count": 3}
        python = ["--python_venv", str(self._zip), "--python_binary_path", "bin/python"]
        return tony_command(self._classpath, code, python, settings, variables)


def tony_command(
    jars: str, code: Path, python: list[str], settings: Mapping[str, object], variables: Mapping[str, str]
) -> list[str]:
    classpath = ":".join([os.environ["HADOOP_CONF_DIR"], *map(os.path.abspath, jars.split(":"))])
    settings = {
        **settings,
        "tony.application.fail-on-worker-failure-enabled": "true",
        "tony.application.security.enabled": "false",
        "tony.application.hadoop.classpath": classpath,
        "tony.history.location": "/tony-history",
    }
    return [
        *("java", "-cp", classpath, "com.linkedin.tony.cli.ClusterSubmitter"),
        *("--src_dir", str(code), "--executes", "train.py", *python),
        *(word for name, value in settings.items() for word in ("--conf", f"{name}={value}")),
        *(word for name, value in variables.items() for word in ("--shell_env", f"{name}={value}")),
    ]


class PlainSkein(_Zipping):
    name = "plain skein"
    executor: str | None = None

    def command(self, code: Path, variables: Mapping[str, str]) -> list[str]:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        script = str(Path(__file__).with_name("plain_skein.py"))
        return [sys.executable, "-P", script, str(self._zip), str(code / "train.py"), *assignments]
