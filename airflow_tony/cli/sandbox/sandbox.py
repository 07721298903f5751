"""Brings the sandbox up and down."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec
import psutil

from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony._backends.hadoop.kerberos import Kerberos
from airflow_tony._errors import InputError, TonyError, UnavailableError
from airflow_tony._host import last_lines, locked, reserve_port, tony_home
from airflow_tony.cli.sandbox import command_lines, kdc
from airflow_tony.cli.sandbox.daemons import Daemon, await_end, container_processes, end, start
from airflow_tony.cli.sandbox.jars import fetch_jars, find_java_home
from airflow_tony.cli.sandbox.layout import Mode, Network, SandboxLayout
from airflow_tony.cli.sandbox.readiness import ReadinessCheck, check_listening
from airflow_tony.cli.sandbox.site_files import write_site_files

_START_SECONDS = 420  # with every mode, a dozen JVMs start at once
_EXIT_SECONDS = 30  # for which a killed JVM on a busy machine may still hold its ports
_Processes = dict[str, subprocess.Popen[bytes]]


class _State(msgspec.Struct):
    nodes: int = 1
    ready: bool = False
    ports: dict[str, int] = {}
    daemons: list[Daemon] = []
    mode: Mode = Mode()


class Sandbox:
    def __init__(
        self, home: Path | None = None, say: Callable[[str], None] = print, network: Network | None = None
    ) -> None:
        self._folder = (home or tony_home()).resolve() / "sandbox"
        self._say = say
        self._network = network or Network()
        self._state_file = self._folder / "state.json"

    @property
    def layout(self) -> SandboxLayout:
        return SandboxLayout(self._folder, self._load().mode)

    def up(self, nodes: int | None = None, mode: Mode | None = None) -> bool:
        """Start it, or those of its daemons that have died. Its HDFS keeps its files. False if it was up already."""
        if re.search(r"[\s:,%$*\"'`\\]", str(self.layout.folder)):
            raise InputError(
                f"TONY_HOME: Hadoop cannot run from {self.layout.folder}. "
                "Set TONY_HOME to a path without spaces, quotes or any of : , % $ *"
            )
        with locked(self.layout.folder / "lock"):
            state = self._load()
            is_same = nodes in (None, state.nodes) and mode in (None, state.mode)
            if self.is_up():
                if not is_same:
                    flags = f"--nodes {state.nodes} {state.mode}".strip()
                    raise InputError(
                        f"The sandbox is already up with {flags}. To change that, run `tony sandbox down`."
                    )
                return False
            java_home = find_java_home()
            is_partly_up = state.ready and is_same and any(self.daemons().values())
            wanted = SandboxLayout(self._folder, state.mode if is_partly_up else mode or Mode())
            if wanted.mode.kerberos:
                Kerberos(None, None, None)  # says at once if its package is missing
            fetch_jars(wanted.jars, wanted.mode.hadoop, self._say)
            if is_partly_up:  # if this fails, the other daemons and their jobs go on
                self._restart_dead_daemons(state, java_home)
                return True
            try:
                self._stop(state)
                state.nodes, state.mode = nodes or 1, wanted.mode
                self._save(state)
                self._start(state, java_home)
            except BaseException:
                self._stop(state)
                raise
            return True

    def down(self) -> None:
        if self._state_file.exists():
            with locked(self.layout.folder / "lock"):
                self._stop(self._load())

    def is_up(self) -> bool:
        return self._load().ready and all(self.daemons().values())

    def daemons(self) -> dict[str, int | None]:
        """Each daemon's process id, or None where it has ended."""
        return {each.name: each.pid if each.process(self.layout) else None for each in self._load().daemons}

    def urls(self) -> dict[str, str]:
        configuration = HadoopConfiguration(self.layout.conf)
        return {
            "HDFS": configuration.default_file_system,
            "WebHDFS": " ".join(configuration.webhdfs().urls),
            "YARN": " ".join(configuration.resource_manager().urls),
        }

    def variables(self) -> dict[str, str]:
        """What points a process at the sandbox."""
        if not self.is_up():
            raise TonyError("The sandbox is not up. Run `tony sandbox up`.")
        login = {"KRB5_CONFIG": str(self.layout.krb5_conf), "KRB5CCNAME": f"FILE:{self.layout.kerberos / 'ticket'}"}
        others = [each for each in os.environ.get("PATH", os.defpath).split(":") if each != str(self.layout.bin)]
        return {
            "HADOOP_CONF_DIR": str(self.layout.conf),
            "TONY_CLASSPATH": self.layout.classpath,
            "PATH": ":".join([str(self.layout.bin), *others]),
            **(login if self.layout.mode.kerberos else {}),
        }

    def _start(self, state: _State, java_home: Path) -> None:
        layout, host = self.layout, self._network.address("namenode")
        self._say(f"Starting HDFS and YARN with {state.nodes} NodeManager{'s' * (state.nodes > 1)}")
        shutil.rmtree(layout.logs, ignore_errors=True)
        layout.logs.mkdir(exist_ok=True)
        before, state.ports, held = state.ports, {}, dict[str, socket.socket]()

        def port(key: str) -> int:
            if key not in held:
                held[key] = holding.enter_context(reserve_port(host, before.get(key)))
                state.ports[key] = held[key].getsockname()[1]
            return state.ports[key]

        with ExitStack() as holding:
            if layout.mode.kerberos:
                kdc.write_realm(layout, port(command_lines.KDC))
            write_site_files(layout, host, java_home, port)
            first = command_lines.base_services(layout, port)
            commands = command_lines.hadoop_daemons(layout, self._network, state.nodes, port)
            for name in first:
                held[name].close()
            processes = self._launch(state, java_home, first)
            self._wait_until(processes, partial(check_listening, host, {name: state.ports[name] for name in first}))
            command_lines.prepare(layout, partial(self._run, java_home))
        self._serve(state, java_home, commands)

    def _restart_dead_daemons(self, state: _State, java_home: Path) -> None:
        dead = {each.name: each.arguments for each in state.daemons if not each.process(self.layout)}
        self._say(f"Starting {' and '.join(dead)} again")
        for pid in (each.pid for each in state.daemons if each.name in dead):
            with suppress(psutil.Error):
                await_end([psutil.Process(pid)], _EXIT_SECONDS)
        state.daemons = [each for each in state.daemons if each.name not in dead]
        self._serve(state, java_home, dead)

    def _serve(self, state: _State, java_home: Path, commands: command_lines.Commands) -> None:
        new_ports = [state.ports[f"{name}.port"] for name in commands if "nodemanager" in name]
        check = partial(ReadinessCheck(self.layout).check, state.nodes, new_ports, time.time_ns() // 10**6)
        self._wait_until(self._launch(state, java_home, commands), check)
        if self.layout.mode.kerberos:
            self._log_in()
        state.ready = True
        self._save(state)

    def _log_in(self) -> None:
        user = kdc.users()[0]
        with kdc.in_realm(self.layout):
            Kerberos(user, str(self.layout.keytab(user)), None).export_ticket(self.layout.kerberos / "ticket")

    def _launch(self, state: _State, java_home: Path, commands: command_lines.Commands) -> _Processes:
        processes = {}
        for name, arguments in commands.items():
            processes[name] = start(self.layout, self._network, java_home, name, arguments)
            state.daemons.append(Daemon(name, processes[name].pid, arguments))
            self._save(state)
        return processes

    def _run(self, java_home: Path, steps: command_lines.Commands) -> None:
        processes = {name: start(self.layout, self._network, java_home, name, each) for name, each in steps.items()}
        try:
            for name, process in processes.items():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_START_SECONDS)
                if process.returncode != 0:
                    raise self._failure(name, "failed")
        finally:
            for process in processes.values():
                process.kill()

    def _wait_until(self, processes: _Processes, check: Callable[[], None]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            for name, process in processes.items():
                if process.poll() is not None:
                    raise self._failure(name, "stopped")
            try:
                return check()
            except UnavailableError as error:
                if time.monotonic() > deadline:
                    raise TonyError(
                        f"The sandbox did not start in {_START_SECONDS} s. {error} Its logs are in {self.layout.logs}."
                    ) from None
            time.sleep(0.3)

    def _failure(self, name: str, what: str) -> TonyError:
        log = self.layout.logs / f"{name}.log"
        return TonyError(
            f"The sandbox's {name} {what}. Check that Java is version 17. The end of {log}:\n{last_lines(log, 15)}"
        )

    def _stop(self, state: _State) -> None:
        state.ready = False
        self._save(state)
        running = {each.name: process for each in state.daemons if (process := each.process(self.layout))}
        # YARN keeps nothing here that a clean stop would save. It goes first, so that it starts no new container.
        yarn = [process for name, process in running.items() if "manager" in name]
        end([*yarn, *(child for process in yarn for child in process.children(recursive=True))], grace_seconds=0)
        for _ in range(10):
            if not (containers := container_processes(self.layout)):
                break
            end(containers, grace_seconds=0)
        end([each for name, each in running.items() if name not in (command_lines.KDC, "zookeeper")], 15)
        end(running.values(), 15)  # last, those that the others need
        shutil.rmtree(self.layout.nodes, ignore_errors=True)
        state.daemons = []
        self._save(state)

    def _load(self) -> _State:
        try:
            return msgspec.json.decode(self._state_file.read_bytes(), type=_State)
        except FileNotFoundError:
            return _State()

    def _save(self, state: _State) -> None:
        unfinished = self._state_file.with_suffix(".new")
        unfinished.write_bytes(msgspec.json.encode(state))
        unfinished.replace(self._state_file)
