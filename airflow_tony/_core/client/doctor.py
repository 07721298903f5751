"""Tries each thing that a job needs, in the order in which it needs them."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from airflow_tony._backends.clusters.yarn.cluster import YarnCluster
from airflow_tony._backends.clusters.yarn.driver import checked_classpath
from airflow_tony._backends.hadoop.node_manager import configured_virtual_memory_ratio
from airflow_tony._backends.hadoop.queues import describe_queue
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.stopping import release_application, stop_run
from airflow_tony._core.client.submitting import JobSubmission, SubmitOptions
from airflow_tony._core.job.model import Job, Role
from airflow_tony._core.job.names import new_run_name
from airflow_tony._core.job.units import format_size
from airflow_tony._core.run_store.privacy import check_own, replaceable_above
from airflow_tony._core.run_store.records import StopRequest
from airflow_tony._errors import TonyError

_ADMINISTRATOR = "Show this to the administrator. The requirements are in docs/how-to/administer-a-cluster.md."
_CONTAINER_SECONDS = 180
_LEAST_VIRTUAL_RATIO = 10


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "FAILED", "skipped"]
    subject: str
    text: str
    remedy: str = ""


class _Check(NamedTuple):
    subject: str
    run: Callable[[Backends], str]
    needs: tuple[str, ...]
    remedy: str


class _CheckWarningError(Exception):
    """The check has passed, with a warning."""


def examine(backends: Backends, queue: str, *, runs_a_container: bool) -> Iterator[Finding]:
    checks = [
        _Check("root", _root, (), "Choose a folder that you may write to, with TONY_ROOT (root in a connection).")
    ]
    if backends.cluster_name == YarnCluster.name:
        network = "Check the address and the firewall."
        checks = [
            _Check("configuration", _configuration, (), "docs/reference/settings.md explains each setting."),
            _Check("credentials", _credentials, ("configuration",), "Ask the administrator for a keytab."),
            _Check("HDFS", _root, ("credentials",), f"{network} Ask for a home folder of your own, or set TONY_ROOT."),
            _Check("YARN", _yarn, ("credentials",), network),
            _Check("memory", _virtual_memory, ("configuration",), _ADMINISTRATOR),
            _Check("submit, kill", _submit_and_kill, ("HDFS", "YARN"), _ADMINISTRATOR),
            _Check(
                "queue", partial(_queue, queue), ("YARN",), "Choose a running queue, and set the job's `queue` to it."
            ),
        ]
        if runs_a_container:
            checks.append(_Check("container", partial(_container, queue), ("submit, kill", "queue"), _ADMINISTRATOR))
    failed: set[str] = set()
    for check in checks:
        if unmet := [name for name in check.needs if name in failed]:
            failed.add(check.subject)
            yield Finding("skipped", check.subject, f"needs {' and '.join(unmet)}")
            continue
        try:
            yield Finding("ok", check.subject, check.run(backends))
        except _CheckWarningError as warning:
            yield Finding("warning", check.subject, str(warning))
        except (TonyError, OSError) as error:
            failed.add(check.subject)
            yield Finding("FAILED", check.subject, str(error), check.remedy)


def _configuration(backends: Backends) -> str:
    configuration = backends.configuration
    backends.settings.ports()
    if backends.settings.classpath:
        checked_classpath(backends.settings.classpath)
    servers = [f"{name} ({len(configuration.webhdfs(name).urls)})" for name in configuration.name_services()]
    return (
        f"{configuration.source}: {configuration.default_file_system}; NameNodes of {', '.join(servers)}; "
        f"ResourceManagers: {len(configuration.resource_manager().urls)}"
    )


def _credentials(backends: Backends) -> str:
    identity, kerberos = backends.identity, backends.kerberos
    acting = f", acting as {identity.user}" if identity.impersonator else ""
    if not kerberos:
        return f"simple authentication as {identity.impersonator or identity.user}{acting}"
    with tempfile.TemporaryDirectory() as scratch:  # an API server's home is often read-only
        kerberos.export_ticket(Path(scratch, "ticket"))
    return f"{kerberos.principal}, from {'a keytab' if kerberos.keytab else 'a ticket cache'}{acting}"


def _root(backends: Backends) -> str:
    backends.settings.ports()
    backends.bundles.make_folder()
    check_own(backends.bundles)
    _write_and_read(backends.bundles)
    if shared := replaceable_above(backends.bundles):
        raise _CheckWarningError(
            f"The group of {shared[0]} may write to it, so its members could change the code that your jobs run."
        )
    return f"{backends.root} can be written and read"


def _write_and_read(folder: Location) -> None:
    probe = folder.unfinished()
    try:
        probe.create([b"probe"])
        if probe.read() != b"probe":
            raise TonyError(f"{probe} was written, but reading it gave different bytes.")
    finally:
        with suppress(TonyError):
            probe.delete()


def _submit_and_kill(backends: Backends) -> str:
    if not (driver := YarnCluster(backends, backends.root).driver):
        return "through the ResourceManager's REST API, with no Java"
    driver.check()
    _write_and_read(backends.file_systems.locate(f"hdfs:///user/{backends.user_name}/.skein"))  # the driver's
    entries = [Path(entry) for entry in driver.classpath.split(":")]
    jars = [jar.name for each in entries for jar in (each.parent.glob("*.jar") if each.name == "*" else [each])]
    needed = ["hadoop-common", "hadoop-yarn-client", *["hadoop-mapreduce-client-core"] * bool(backends.kerberos)]
    missing = [name for name in needed if not any(jar.startswith((name, "hadoop-client-api")) for jar in jars)]
    raise _CheckWarningError(
        f"{driver.why_needed} So Java and Hadoop's jars are used instead, and every machine that submits or kills a "
        "run needs them, Airflow's triggerer and API server too."
        + f" The class path has no {' and no '.join(missing)}, which skein needs."
        * bool(missing)
    )


def _virtual_memory(backends: Backends) -> str:
    if (ratio := configured_virtual_memory_ratio(backends.configuration)) is None:
        return "YARN does not limit virtual memory"
    text = f"YARN kills a container that maps more than {ratio:g} times its memory"
    if ratio < _LEAST_VIRTUAL_RATIO:
        raise _CheckWarningError(
            f"{text}, and TensorFlow maps several GiB more than it uses. Give each role ample memory, or ask the "
            "administrator to set yarn.nodemanager.vmem-check-enabled to false."
        )
    return text


def _queue(queue: str, backends: Backends) -> str:
    return describe_queue(backends.resource_manager.scheduler(), queue)


def _yarn(backends: Backends) -> str:
    manager = backends.resource_manager
    manager.check()
    if not (nodes := manager.nodes("RUNNING")):
        raise _CheckWarningError(f"{manager.url} has no running node, so a job waits until one joins.")
    text, most = f"{manager.url} has {len(nodes)} running node{'s' * (len(nodes) > 1)}", manager.largest_container()
    if not most:
        return text
    size = f"{format_size(most['memory-mb'])}, {most['vcores']} vcores and {most.get('yarn.io/gpu', 0)} GPUs"
    return f"{text}; a container may have {size}"


def _container(queue: str, backends: Backends) -> str:
    folder, began = backends.run_folder(new_run_name("doctor")), time.monotonic()
    roles = {"worker": Role(memory="256m")}
    job = Job(name="doctor", command="true", python="bash", roles=roles, queue=queue, restarts=0)
    try:
        JobSubmission(backends, folder.name, job, SubmitOptions(), lambda _: None, {}).run()
        watcher = RunHandle(backends, folder.name, lambda _: None, {}).watch(outage_seconds=_CONTAINER_SECONDS)
        for _ in watcher:
            if time.monotonic() - began > _CONTAINER_SECONDS:
                reason = watcher.latest.queued_because if watcher.latest else None
                raise TonyError(f"No container ran within {_CONTAINER_SECONDS} s. {reason or ''}".strip())
        seen = watcher.latest
        assert seen
    finally:
        with suppress(TonyError):
            release_application(backends, stop_run(backends, folder, StopRequest("The check is over."), wait=True))
            folder.location.delete()
    if seen.status.failure:
        raise TonyError(seen.status.failure.message)
    return f"{seen.status.application_id} ran on {seen.status.tasks[0].host} in {time.monotonic() - began:.0f} s"
