"""All that a caller can do with one run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from airflow_tony._backends.storage.retries import OUTAGE_SECONDS
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.bookmarks import Bookmark, add_reader, has_reader
from airflow_tony._core.client.claiming import renew
from airflow_tony._core.client.details import RunDetails
from airflow_tony._core.client.mlflow import MlflowOutbox
from airflow_tony._core.client.output_tables import commit_output_table
from airflow_tony._core.client.secrets import Sources
from airflow_tony._core.client.status import Observation, Status, read_status
from airflow_tony._core.client.status_text import require_success
from airflow_tony._core.client.stopping import KILLED_ON_REQUEST, release_application, stop_run
from airflow_tony._core.client.watching import Watcher
from airflow_tony._core.job.problems import unknown
from airflow_tony._core.models.folder import ModelFolder
from airflow_tony._core.models.records import Model
from airflow_tony._core.run_store.logs import EVENTS, EventLine, LogLine, LogReader
from airflow_tony._core.run_store.records import FEED_FAILED, Owner, StopRequest
from airflow_tony._core.run_store.trials import Trial
from airflow_tony._core.run_store.tries import TryRecord, read_tries, record_try
from airflow_tony._errors import InputError, TonyError

__all__ = ["EVENTS", "EventLine", "LogLine", "RunHandle", "Trial", "TryRecord"]


class RunHandle:
    """One run, through all its tries, from `Client.submit` or `Client.run`. Each call reads the run as it is now.

    `run` is its name. A handle from `submit` has the status of that moment as `submitted`, and that status's
    attributes as its own.
    """

    def __init__(self, backends: Backends, name: str, say: Callable[[str], None], secret_sources: Sources) -> None:
        self.run = name
        self.submitted: Status | None = None
        self._backends = backends
        self._folder = backends.run_folder(name)
        self._say = say
        self._secret_sources = secret_sources
        self.details = RunDetails(backends, self._folder)
        self.mlflow = MlflowOutbox(backends)

    def __repr__(self) -> str:
        return f"RunHandle({self.run!r})"

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt method

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(submitted := vars(self).get("submitted"), name):
                raise AttributeError(f"RunHandle has no attribute {name!r}. For the run's state, call status().")
            return getattr(submitted, name)

    def status(self) -> Status:
        return self.observe().status

    def wait(
        self,
        *,
        on_line: Callable[[LogLine], None] | None = None,
        on_status: Callable[[Status], None] | None = None,
        tail_bytes: int | None = None,
    ) -> Status:
        """Return when the run has ended and its application is gone. `on_line` gets the latest try's output.

        With `tail_bytes`, it gets no more than that of what was printed before this call.
        """
        claim = self.observe().claim
        logs = self._log_reader(claim.number, None, tail_bytes) if on_line else None
        watcher = self.watch(on_status and (lambda seen: on_status(seen.status)), logs=logs, supervise=True)
        while self.release_or_renew(seen := watcher.wait(on_line)):
            pass
        return seen.status

    def result(self) -> Status:
        """Wait, and return the status of the run's success. Any other ending raises TonyError with its cause."""
        return require_success(self.wait())

    def logs(
        self, task: str | None = None, *, follow: bool = False, tail_bytes: int | None = None
    ) -> Iterator[LogLine]:
        """The lines of every try since the run last started afresh. `task` is a task, a role, or `tony` for events."""
        claim = self.observe().claim
        sources = {EVENTS, *claim.tasks, *(name.partition(":")[0] for name in claim.tasks)}
        if task is not None and (re.sub(r"^trial-\d+(\.|$)", "", task) or EVENTS) not in sources:
            raise InputError(f"task: {task} is an {unknown(task, sources, 'task')}")
        logs = self._log_reader(claim.generation, task, tail_bytes)
        return filter(None, self.watch(logs=logs)) if follow else logs.new_lines(final=True)

    def events(self, *, follow: bool = False) -> Iterator[LogLine]:
        """What the coordinator has logged, such as each start and the cause of each restart."""
        return self.logs(EVENTS, follow=follow)

    def trials(self) -> list[Trial]:
        """Those of the run's study since it last started afresh, by number. `folder` and `output` are URIs."""
        seen, home = self.observe(), self._folder.location
        return [
            replace(
                trial,
                state="stopped" if seen.status.has_ended and not trial.is_finished else trial.state,
                folder=str(home / trial.folder),
                output=trial.output and str(home / trial.output),
            )
            for trial in self._folder.trials(seen.claim.generation, seen.claim.number).trials
        ]

    def stop(self, *, reason: str = KILLED_ON_REQUEST, owner: str | None = None, wait: bool = True) -> Status:
        """Kill the run. With `owner`, only if no later `submit` has passed another. Without `wait`, within 3 s."""
        return stop_run(self._backends, self._folder, StopRequest(reason, owner), wait=wait).status

    def finish(self, *, wait: bool = True) -> Status:
        """Let a run that follows a stream train on what is committed by now, or stop serving, and end as a success."""
        seen, asked = self.observe(), None
        while seen.claim != asked and (not seen.status.has_ended or seen.is_renewable):
            self._folder.request_finish((asked := seen.claim).number)
            seen = self.observe()  # a renewal that has claimed by now may have missed the request
        return self.wait() if wait else seen.status

    def _log_reader(self, first_claim: int, source: str | None, tail_bytes: int | None) -> LogReader:
        logs = LogReader(self._folder, first_claim, [source] if source else [])
        if tail_bytes is not None:
            if tail_bytes < 0:
                raise InputError(f"tail_bytes: must be at least 0, not {tail_bytes}.")
            logs.skip_all_but(tail_bytes)
            if logs.skipped_bytes:
                self._say(f"{logs.skipped_bytes:,} bytes of earlier output are left out. `tony logs` shows all of it.")
        return logs

    # The rest, `details` and `mlflow` serve this package's own integrations, and are not a stable interface.

    def observe(self) -> Observation:
        return read_status(self._backends, self._folder)

    def watch(
        self,
        on_poll: Callable[[Observation], None] | None = None,
        *,
        logs: LogReader | None = None,
        supervise: bool = False,
        renews_lease: bool = False,
        say: Callable[[str], None] | None = None,
        outage_seconds: float | None = OUTAGE_SECONDS,
    ) -> Watcher:
        say = say or self._say
        return Watcher(self._backends, self._folder, on_poll, logs, say, supervise, renews_lease, outage_seconds)

    def bookmark(self, reader: str, seen: Observation) -> Bookmark:
        return Bookmark(self._folder, reader, seen.claim)

    def add_reader(self, reader: str) -> None:
        """Record in the run folder, as a bookmark does too, that `reader` follows this run."""
        add_reader(self._folder, reader)

    def has_reader(self, reader: str) -> bool:
        return has_reader(self._folder, reader)

    def record_try(self, record: TryRecord) -> None:
        record_try(self._folder, record)

    def try_records(self, reader: str) -> list[TryRecord]:
        return read_tries(self._folder, reader)

    def release_or_renew(self, ended: Observation) -> bool:
        """Wait until the application is gone. If only its tokens' age ended it, start the next and return True."""
        release_application(self._backends, ended)
        if ended.is_renewable:
            renew(self._backends, self._folder, ended.claim, self._say, self._secret_sources)
        return ended.is_renewable

    def add_to_table(self, succeeded: Observation) -> dict[str, Any]:
        """Commit the scores of a job with an output table. However often this is called, they are added once."""
        return commit_output_table(self.details.plan(succeeded), succeeded.status, self._backends)

    def published_models(self) -> list[Model]:
        """All in the job's `publish_to`, which is read with the job's own credentials."""
        plan = self.details.plan(self.observe())
        file_systems = self._backends.for_plan(plan).file_systems
        return ModelFolder(file_systems.locate(plan.publish_to)).list() if plan.publish_to else []

    def acknowledge(self, ended: Observation, owner: str, request: str) -> None:
        """Record that a submit with `awaits_result` has got its result, so that a new request trains again."""
        with suppress(TonyError):
            if self._folder.may_stop(ended.claim.number, owner):
                self._folder.set_owner(ended.claim.number, Owner(owner, request))

    def fail_feed(self, reason: str, claim: int | None = None) -> None:
        """Fail the run's latest try, or the given one. It never raises, since the feed's own error matters more."""
        with suppress(TonyError):
            number = claim or self._folder.latest_claim_number() or 0
            self._folder.request_stop(number, StopRequest(reason, kind=FEED_FAILED))
