"""The entry point that the command line, Airflow, Spark and Flink share."""

import builtins
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

from airflow_tony._backends.settings import Settings
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._core.client import cleaning, doctor
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.handle import LogLine, RunHandle
from airflow_tony._core.client.mlflow import MlflowOutbox
from airflow_tony._core.client.planning import Planner, select_input
from airflow_tony._core.client.secrets import BUILT_IN_SOURCES, Sources
from airflow_tony._core.client.status import Status, UnknownRunError
from airflow_tony._core.client.stopping import KILLED_ON_REQUEST
from airflow_tony._core.client.submitting import JobSubmission, SubmitOptions
from airflow_tony._core.job.model import Job, with_absolute_paths
from airflow_tony._core.job.names import new_run_name
from airflow_tony._core.models.folder import ModelFolder
from airflow_tony._core.packaging.bundle import scratch_folder
from airflow_tony._core.run_store.folder import run_entries
from airflow_tony._errors import InputError, TonyError, UnavailableError

_PARALLEL_READS = 8
_LARGEST_JOB_FILE_BYTES = 16 * 1024 * 1024


class Client:
    """Submits and finds runs. It holds no state of a run, so any other process can take over from it.

    A setting that is left out comes from the environment. `say` gets a line for each thing that the client does; by
    default these go to the `airflow_tony` logger. `secret_sources` reads each kind of secret, such as `env`.
    """

    def __init__(
        self,
        cluster: str | None = None,
        root: str | os.PathLike[str] | None = None,
        *,
        hadoop_conf_dir: str | os.PathLike[str] | None = None,
        classpath: str | None = None,
        webhdfs_url: str | None = None,
        resource_manager_url: str | None = None,
        runtime_python: str | None = None,
        user: str | None = None,
        httpfs_url: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        principal: str | None = None,
        keytab: str | os.PathLike[str] | None = None,
        ticket_cache: str | os.PathLike[str] | None = None,
        proxy_user: str | None = None,
        catalog_url: str | None = None,
        catalog_credential: str | None = None,
        metastore_principal: str | None = None,
        viewers: str | None = None,
        port_range: str | None = None,
        aws_conn_id: str | None = None,
        gcp_conn_id: str | None = None,
        say: Callable[[str], None] | None = None,
        secret_sources: Sources | None = None,
    ) -> None:
        given = locals()
        settings = {each.name: os.fspath(given[each.name]) for each in fields(Settings) if given[each.name]}
        self._secret_sources = {**BUILT_IN_SOURCES, **(secret_sources or {})}
        self._backends = Backends(Settings(**settings), secret_sources=self._secret_sources)
        self.say = say or logging.getLogger("airflow_tony").info

    def check(self, job: Job) -> None:
        """Raise InputError if the job could not be submitted. Installs and uploads nothing."""
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:
            Planner(with_absolute_paths(job, Path.cwd()), self._backends, Path(scratch), self.say).find_origin()

    def submit(
        self,
        job: Job,
        run: str | None = None,
        *,
        fresh: bool = False,
        request: str | None = None,
        owner: str | None = None,
        awaits_result: bool = False,
        replaces: str | None = None,
        lease: timedelta | None = None,
        airflow: tuple[str, str, str, int] | None = None,
    ) -> RunHandle:
        """Start the run, attach to it if it is alive, resume it if it has failed, or report its success.

        The arguments after `fresh` are for schedulers, and SubmitOptions describes them.
        """
        if not isinstance(job, Job):
            raise TypeError(f"submit takes a Job, as from Job(...) or Job.from_yaml(path), not {type(job).__name__}")
        name = new_run_name(job.name) if run is None else run
        options = SubmitOptions(fresh, request, owner, awaits_result, replaces, lease, airflow=airflow)
        job = with_absolute_paths(job, Path.cwd())
        JobSubmission(self._backends, name, job, options, self.say, self._secret_sources).run()
        handle = self.run(name)
        handle.submitted = handle.status()
        return handle

    def run(self, name: str) -> RunHandle:
        """The handle of a run. Nothing is read yet, so the run need not exist."""
        return RunHandle(self._backends, name, self.say, self._secret_sources)

    def list(self, limit: int | None = None) -> builtins.list[Status]:
        """Every run under the root, or the first `limit`, the most recently changed first."""
        if limit is not None and limit < 1:
            raise InputError(f"limit: must be at least 1, not {limit}.")
        entries = sorted(run_entries(self._backends.root), key=lambda entry: -entry.modified_ms)
        if limit and len(entries) > limit:
            self.say(f"These are the latest {limit:,} of {len(entries):,} runs")
            del entries[limit:]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            found = pool.map(self._status_if_readable, [entry.name for entry in entries])
        return [status for status in found if status]

    def models(self, folder: str | os.PathLike[str]) -> ModelFolder:
        """The models in a job's `publish_to`. Nothing is read yet."""
        return ModelFolder(self.file_systems.locate(os.fspath(folder)))

    def _status_if_readable(self, run: str) -> Status | None:
        try:
            return self.status(run)
        except UnavailableError:
            raise
        except UnknownRunError:
            return None
        except TonyError as error:
            self.say(f"Skipping run {run}, which cannot be read: {error}")
            return None

    # Short forms of RunHandle's methods.

    def status(self, run: str) -> Status:
        return self.run(run).status()

    def wait(
        self,
        run: str,
        *,
        on_line: Callable[[LogLine], None] | None = None,
        on_status: Callable[[Status], None] | None = None,
        tail_bytes: int | None = None,
    ) -> Status:
        return self.run(run).wait(on_line=on_line, on_status=on_status, tail_bytes=tail_bytes)

    def logs(
        self, run: str, task: str | None = None, *, follow: bool = False, tail_bytes: int | None = None
    ) -> Iterator[LogLine]:
        return self.run(run).logs(task, follow=follow, tail_bytes=tail_bytes)

    def kill(self, run: str, *, reason: str = KILLED_ON_REQUEST, owner: str | None = None, wait: bool = True) -> Status:
        return self.run(run).stop(reason=reason, owner=owner, wait=wait)

    def finish(self, run: str, *, wait: bool = True) -> Status:
        return self.run(run).finish(wait=wait)

    # The rest serves this package's own integrations, and is not a stable interface.

    @property
    def settings(self) -> Settings:
        return self._backends.settings

    @property
    def root(self) -> str:
        return str(self._backends.root)

    @property
    def file_systems(self) -> FileSystems:
        return self._backends.file_systems

    def check_inputs(self, job: Job) -> None:
        """Raise NotYetError unless all their data is there, and InputError if waiting for it cannot help."""
        for name, given in job.inputs.items():
            if given.mode not in ("feed", "follow"):
                select_input(f"inputs.{name}", given, self._backends, self.say)

    @property
    def mlflow(self) -> MlflowOutbox:
        return MlflowOutbox(self._backends)

    def check_connection(self, queue: str | None = None) -> str:
        """The checks of `diagnose` that start no container. Raises TonyError for the first that fails."""
        texts = []
        for finding in doctor.examine(self._backends, queue or "default", runs_a_container=False):
            if finding.verdict == "FAILED":
                raise TonyError(f"{finding.text} {finding.remedy}")
            texts.append(
                f"{'Warning: ' * (finding.verdict == 'warning')}{finding.subject}: {finding.text.rstrip('.')}."
            )
        return " ".join([f"The {self._backends.cluster_name} cluster answers, and runs go to {self.root}.", *texts])

    def diagnose(self, queue: str) -> Iterator[doctor.Finding]:
        return doctor.examine(self._backends, queue, runs_a_container=True)

    def plan_cleanup(self, older_than: timedelta, retry_window: timedelta) -> cleaning.CleanupPlan:
        return cleaning.plan_cleanup(self._backends, older_than, retry_window)

    def clean_up(self, plan: cleaning.CleanupPlan) -> Iterator[str]:
        return cleaning.clean_up(self._backends, plan)

    def fetch_job_file(self, uri: str, folder: Path) -> Path:
        """A local path of the file, which is copied into `folder` if it lies elsewhere."""
        location = self.file_systems.locate(uri)
        if location.is_local:
            return Path(location.path)
        if not (entry := location.stat()) or entry.is_folder or entry.size > _LARGEST_JOB_FILE_BYTES:
            raise InputError(f"Cannot read {location}: it must be a file of 16 MiB at most.")
        (folder / location.name).write_bytes(location.read())
        return folder / location.name
