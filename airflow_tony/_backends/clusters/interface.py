"""A cluster's two interfaces: Cluster for the client, and Containers for the coordinator that runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from airflow_tony._backends.services import Services
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import Plan, RolePlan
from airflow_tony._core.run_store.records import Claim

SUPERVISOR_MODULE = "airflow_tony.runtime.supervisor"
EXECUTOR_MODULE = "airflow_tony.runtime.executor"
JARS_FOLDER = "jars"  # in the root
STARTUP_FILE = "startup.json"


@dataclass(frozen=True)
class StartupFile:
    """A private file named STARTUP_FILE for the coordinator's folder, and the variables with which it can be read."""

    content: bytes
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Application:
    id: str
    claim: int
    claim_id: str
    state: Literal["alive", "killed", "ended"]
    diagnostics: str = ""
    is_queued: bool = False  # alive, but waiting for its master's container


@dataclass(frozen=True)
class ContainerChanges:
    granted: dict[str, str | None]  # each with its node, where there are several
    ended: dict[str, str]  # without being released, each with the cause
    to_be_preempted: list[str] = field(default_factory=list)


class MasterLostError(Exception):
    """The application master does not answer."""


class Cluster(Protocol):
    name: ClassVar[str]
    ships_python: ClassVar[bool]  # False if containers share the submitter's machine, with its disk and its Python
    needs_hadoop: ClassVar[bool]
    issues_tokens: ClassVar[bool]  # for a secured HDFS. If not, containers log in as the submitter does
    retries_failures: ClassVar[bool]  # it starts another attempt of an application that ends without success

    def __init__(self, services: Services, root: Location) -> None: ...

    @staticmethod
    def default_root(services: Services) -> str: ...

    def check(self, roles: Mapping[str, RolePlan]) -> list[str]:
        """Fail quickly if a submit of these roles cannot work. Returns any warnings."""

    def submit(self, folder: RunFolder, claim: Claim, plan: Plan, startup: StartupFile) -> str:
        """Start one application, and return its id."""

    def application(self, application_id: str) -> Application | None: ...

    def applications(self, folder: RunFolder) -> list[Application]:
        """Those of every claim on the run that the cluster still knows."""

    def coordinator_log_tail(self, application_id: str) -> str:
        """The end of the coordinator's own log, or "" if it is not available."""

    def why_waiting(self, application_id: str) -> str:
        """Why a running application does not get the containers that it has asked for, or "" if that is unknown."""

    def page(self, application_id: str) -> str | None:
        """The URL at which people can look at the application."""

    def kill(self, application_id: str) -> None: ...

    def clean_up(self, application_id: str) -> None:
        """Delete the working files of an application that has ended."""


class Containers(Protocol):
    application_id: str
    host: str
    attempt: int
    certificate: Path
    key: Path

    def set_timeout(self, seconds: float) -> None:
        """How long a call waits for the master before it raises MasterLostError."""

    def release_all(self) -> None:
        """Release the containers that an earlier coordinator of this attempt left."""

    def start(self, container: str, role: str, variables: Mapping[str, str]) -> None:
        """Ask for a container that runs an executor. `container` is the coordinator's name for it."""

    def release(self, container: str) -> None: ...

    def changes(self) -> ContainerChanges:
        """Since the last call."""

    def show_tensorboard(self, target: str) -> str | None:
        """Put an executor's TensorBoard where people can reach it, in place of any earlier one. Returns its URL."""

    def finish(self, succeeded: bool, message: str, *, is_recorded: bool = True) -> None:
        """End the application. A message that the run folder lacks must become the application's diagnostics."""
