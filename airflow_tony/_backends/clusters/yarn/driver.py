"""skein's driver: a JVM that submits and kills through Hadoop's RPC, where the REST APIs will not do."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from airflow_tony._backends.clusters.interface import STARTUP_FILE
from airflow_tony._backends.clusters.yarn import master
from airflow_tony._backends.hadoop.configuration import site_xml
from airflow_tony._backends.hadoop.resource_manager import ApplicationRefusedError
from airflow_tony._backends.services import Services
from airflow_tony._core.packaging.bundle import scratch_folder
from airflow_tony._errors import InputError, RefusedError
from airflow_tony._host import last_lines

_SUBMIT_SECONDS = 120
_CLASSPATH_SETTING = "TONY_CLASSPATH (classpath in a connection)"
# With these, Hadoop would act as someone other than the connection says.
_OTHER_LOGINS = ("HADOOP_PROXY_USER", "HADOOP_TOKEN_FILE_LOCATION", "KRB5PRINCIPAL", "KRB5KEYTAB")


class Driver:
    def __init__(self, services: Services, why_needed: str) -> None:
        self.why_needed = why_needed
        self._identity = services.identity
        self._configuration = services.configuration
        self._configured_classpath = services.settings.classpath
        self._kerberos = services.kerberos

    def check(self) -> None:
        try:
            find_java("this machine needs Java 8 or later")
            _ = self.classpath
        except InputError as error:
            raise InputError(f"{self.why_needed} To use Hadoop's RPC instead, {error}") from None

    def submit(self, request: Mapping[str, Any], startup: bytes) -> str:
        with tempfile.TemporaryDirectory(prefix="submit-", dir=scratch_folder()) as scratch:
            masters, files = request["master"], dict(request["master"]["files"])
            for name, content in {STARTUP_FILE: startup, **master.added_files()}.items():
                Path(scratch, name).write_bytes(content)
                files[name] = {"source": f"file://{scratch}/{name}", "type": "file"}
            variables = {**masters["env"], **master.java_variables(masters["resources"]["memory"], self._configuration)}
            return self._run({**request, "master": {**masters, "files": files, "env": variables}}, Path(scratch))

    def kill(self, application_id: str) -> None:
        try:
            self.check()
            with tempfile.TemporaryDirectory(prefix="kill-", dir=scratch_folder()) as scratch:
                self._run({"kill": application_id}, Path(scratch))
        except (InputError, ApplicationRefusedError) as error:
            raise RefusedError(f"Cannot kill {application_id}: {error}") from None

    def _run(self, request: Mapping[str, Any], scratch: Path) -> str:
        request = {**request, "user": self._identity.user if self._identity.impersonator else ""}
        log, environment = scratch / "driver.log", self._environment(scratch)
        java_options = [f"-Djava.io.tmpdir={scratch}", *shlex.split(os.environ.get("SKEIN_DRIVER_JAVA_OPTIONS", ""))]
        if self._kerberos and (realms := next(filter(os.path.isfile, os.getenv("KRB5_CONFIG", "").split(":")), None)):
            java_options.insert(0, f"-Djava.security.krb5.conf={os.path.abspath(realms)}")
        with subprocess.Popen(
            [sys.executable, "-m", "airflow_tony._backends.clusters.yarn.submitter", log, *java_options],
            cwd=scratch,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as submitter:
            try:
                output, errors = submitter.communicate(json.dumps(request), timeout=_SUBMIT_SECONDS)
            except subprocess.TimeoutExpired:
                output = ""
                errors = f"no answer in {_SUBMIT_SECONDS} s. Check the addresses in {self._configuration.source}"
            finally:
                _end_with_children(submitter)
        if application_id := re.search(r"^application_\d+_\d+$", output, re.MULTILINE):
            return application_id[0]
        cause = without_java_frames(errors)
        if "Failed to start java" in cause or "no answer" in cause or cause == "DriverError":
            cause += ". Java said:\n" + without_java_frames(last_lines(log, 40))
        raise ApplicationRefusedError(cause)

    @cached_property
    def classpath(self) -> str:
        if self._configured_classpath:
            return checked_classpath(self._configured_classpath)
        homes = [f"{home}/bin" for name in ("HADOOP_YARN_HOME", "HADOOP_HOME") if (home := os.environ.get(name))]
        yarn = shutil.which("yarn", path=os.pathsep.join([*homes, *os.get_exec_path()]))
        answer, folder = "", self._configuration.folder
        if yarn:
            with suppress(OSError, subprocess.SubprocessError):
                answer = subprocess.check_output(
                    [yarn, "classpath"],
                    env={**os.environ, **({"HADOOP_CONF_DIR": str(folder)} if folder else {})},
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    text=True,
                    timeout=60,
                ).strip()
        if not answer:
            problem = f"`{yarn} classpath` failed" if yarn else "there is no `yarn` command to list them"
            raise InputError(f"this machine needs Hadoop's jars, but {problem}. Set {_CLASSPATH_SETTING}.")
        return answer.splitlines()[-1]

    def _environment(self, scratch: Path) -> dict[str, str]:
        if not (conf_dir := self._configuration.folder):
            (conf_dir := scratch / "conf").mkdir()
            (conf_dir / "core-site.xml").write_bytes(site_xml(self._configuration.values))
            for name in ("hdfs-site.xml", "yarn-site.xml"):  # each is read after its own file of defaults
                (conf_dir / name).symlink_to("core-site.xml")
        # skein asks a `yarn` command for the class path, and offers no other way to give it.
        (scratch / "classpath").write_text(f"{conf_dir}:{self.classpath}")
        (scratch / "yarn").write_text(f"#!/bin/sh\ncat {shlex.quote(str(scratch / 'classpath'))}\n")
        (scratch / "yarn").chmod(0o700)
        environment = {name: value for name, value in os.environ.items() if name not in _OTHER_LOGINS}
        if not environment.get("JAVA_HOME"):
            environment.pop("JAVA_HOME", None)
        if self._kerberos:
            self._kerberos.export_ticket(scratch / "ticket")
            environment["KRB5CCNAME"] = str(scratch / "ticket")
        return {
            **environment,
            "PATH": ":".join([str(scratch), *os.get_exec_path()]),
            "HADOOP_USER_NAME": self._identity.impersonator or self._identity.user,
        }


def checked_classpath(classpath: str) -> str:
    entries = [os.path.abspath(entry) for entry in classpath.split(":") if entry]
    if not any(Path(entry).exists() or any(Path(entry).parent.glob("*.jar")) for entry in entries):
        raise InputError(
            f"{_CLASSPATH_SETTING} must be the output of `yarn classpath`, but nothing in {classpath} exists."
        )
    return ":".join(entries)


def find_java(need: str) -> str:
    java_home = os.environ.get("JAVA_HOME")
    if not (java := shutil.which(f"{java_home}/bin/java" if java_home else "java")):
        where = f"JAVA_HOME ({java_home}) has no bin/java" if java_home else "there is no java on PATH"
        raise InputError(f"{need}, but {where}. Install it, or set JAVA_HOME.")
    return java


def without_java_frames(text: str) -> str:
    return re.sub(r"\n\s+(at |\.\.\. ).*", "", text).strip()


def _end_with_children(process: subprocess.Popen[str]) -> None:
    """skein starts its JVM in a session of its own."""
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGSTOP)  # or it might start the JVM just after our look
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
