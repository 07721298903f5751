"""A real Airflow on loopback: API servers, scheduler, DAG processor and triggerer, in a folder of its own."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from airflow_tony._host import last_lines, reserve_port
from airflow_tony.cli.sandbox.daemons import end
from demo.airflow_api import AirflowApi

_BIN = Path(sys.executable).parent
_NO_LOG_SERVER = "--skip-serve-logs"  # it would listen on every interface


class AirflowServer(AirflowApi):
    def __init__(
        self,
        home: Path,
        dags: Path,
        variables: Mapping[str, str],
        scripts: Path = _BIN,
        prefix: str = "",
        task_apps: str = "execution",
    ) -> None:
        """`scripts` is the bin folder of Airflow's environment. `prefix` is the path of its URL, as behind a proxy.

        `task_apps` are those of the API server that tasks call.
        """
        self._scripts = scripts
        with reserve_port("127.0.0.1") as held, reserve_port("127.0.0.1") as held_for_tasks:
            port, tasks_port = held.getsockname()[1], held_for_tasks.getsockname()[1]
        self._tasks_url = f"http://127.0.0.1:{tasks_port}{prefix}/execution/"
        # Airflow writes its audit log on the API server's event loop. If a task's request in the same process holds
        # SQLite's write lock just then, each waits for the other, until the user's request fails with 500.
        self._services = {
            "api-server": ["api-server", "--apps", "core"],
            "execution-api": ["api-server", "--apps", task_apps, "--port", str(tasks_port)],
            "scheduler": ["scheduler", _NO_LOG_SERVER],
            "dag-processor": ["dag-processor"],
            "triggerer": ["triggerer", _NO_LOG_SERVER],
        }
        super().__init__(f"http://127.0.0.1:{port}{prefix}", secrets.token_urlsafe(12), home)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        no_proxy = ",".join(
            filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])
        )
        self._variables = {
            **inherited,
            "PATH": f"{scripts}:{variables.get('PATH', os.environ['PATH'])}",
            "no_proxy": no_proxy,
            "NO_PROXY": no_proxy,
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": self._tasks_url,
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API__WORKERS": "1",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",  # on a busy machine, the first call takes over 5 s
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",
            "AIRFLOW__CORE__TEST_CONNECTION": "Enabled",
            **{name: value for name, value in variables.items() if name != "PATH"},
        }
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, without: Collection[str] = ()) -> None:
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(mode=0o700, parents=True)
        users = self._variables.get("AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS", "admin").split(",")
        passwords = {user.partition(":")[0]: self.password for user in users}
        (self.home / "passwords.json").write_text(json.dumps(passwords))
        migration = self._spawn("db", ["db", "migrate"])
        self.wait_for("its database", lambda: migration.poll() == 0)
        del self._processes["db"]
        for name, arguments in self._services.items():
            if name not in without:
                self._spawn(name, arguments)
        self.log_in()
        self.wait_for("its API for tasks", lambda: self._session.get(f"{self._tasks_url}health", timeout=60).ok)

    def start_again(self, name: str, variables: Mapping[str, str] | None = None) -> None:
        """One service, which `stop` has ended."""
        self._spawn(name, self._services[name], variables)

    def stop(self, *names: str) -> None:
        """The named services, or all."""
        processes = [self._processes.pop(name) for name in names or list(self._processes)]
        running = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    running += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        end(running, grace_seconds=5)
        for process in processes:
            process.wait()

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll():
                raise RuntimeError(f"airflow {name} has failed:\n{last_lines(self.home / f'{name}.log', 30)}")

    def _spawn(
        self, name: str, arguments: list[str], variables: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with (self.home / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [self._scripts / "airflow", *arguments],
                cwd=self.home,
                env={**self._variables, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._processes[name]
