"""Sends runs to MLflow from their run folders, now or whenever its server is back."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from datetime import timezone
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from airflow_tony._backends import mlflow_upload
from airflow_tony._backends.mlflow_upload import UNREACHABLE_STATUS, TrackedRun, Upload
from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.status import read_status
from airflow_tony._core.models.publishing import data_date_of_run
from airflow_tony._core.packaging.bundle import scratch_folder
from airflow_tony._core.run_store.curves import Point, extend_curve
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.history import read_history
from airflow_tony._core.run_store.outbox import Outbox, Pending, Tracking
from airflow_tony._core.run_store.records import ENDED, Claim, State
from airflow_tony._core.run_store.trials import Trial
from airflow_tony._errors import TonyError, UnavailableError

_STATUSES = {"pending": "RUNNING", "running": "RUNNING", "succeeded": "FINISHED", "failed": "FAILED", "lost": "FAILED"}
_NO_TIME = "The time for sending it ran out."
_LOGIN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_CLIENT_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a request that is sent twice could create two runs
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class MlflowServer(NamedTuple):
    conn_id: str
    url: str
    variables: Mapping[str, str]  # MLflow's own, for the login


class MlflowOutbox:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends

    @property
    def _outbox(self) -> Outbox:
        return Outbox(self._backends.root)

    def add(
        self,
        run: str,
        conn_id: str,
        experiment: str,
        name: str | None,
        parameters: dict[str, str],
        tags: dict[str, str],
    ) -> None:
        claim = self._backends.run_folder(run).latest_claim_number() or 1
        self._outbox.add(run, claim, Tracking(conn_id, experiment, name, parameters, tags))

    def conn_id_of(self, run: str) -> str | None:
        """None unless the run has yet to be sent."""
        own = [each for each in self._outbox.pending() if each.run == run][-1:]
        return next((found.conn_id for found in map(self._outbox.tracking, own) if found), None)

    def send_progress(self, server: MlflowServer, run: str, seconds: float) -> str | None:
        """Returns the run's page, if it is running and no one else is sending it."""
        own = [each for each in self._outbox.pending() if each.run == run]
        return self._send(server, own[-1], time.monotonic() + seconds, has_ended=False) if own else None

    def send_ended(
        self, server: MlflowServer, seconds: float, say: Callable[[str], None], run: str | None = None
    ) -> list[str]:
        """In order, so that the registry's versions are too. Returns what went wrong. It waits its turn for `run`."""
        deadline, problems = time.monotonic() + seconds, []
        for pending in self._outbox.pending():
            try:
                if page := self._send(server, pending, deadline, has_ended=True, waits=pending.run == run):
                    say(f"Run {pending.run} is in MLflow: {page}")
            except TonyError as error:
                problems.append(f"Run {pending.run} has not reached MLflow: {error}")
                if isinstance(error, UnavailableError):
                    break
        return problems

    def _send(
        self, server: MlflowServer, pending: Pending, deadline: float, *, has_ended: bool, waits: bool = False
    ) -> str | None:
        folder = self._backends.run_folder(pending.run)
        while (tracking := self._outbox.tracking(pending)) and tracking.conn_id == server.conn_id:
            if not folder.claim(pending.claim):  # someone has deleted the run
                self._outbox.remove(pending)
                break
            if (self._last_of(folder, pending)[1].state in ENDED) != has_ended:
                break
            with self._outbox.lock(pending.run) as is_ours:
                if is_ours and self._outbox.tracking(pending):
                    return self._upload(server, folder, pending, tracking, deadline)
            if not waits or time.monotonic() > deadline:
                break
            time.sleep(folder.location.store.poll_seconds)
        return None

    def _last_of(self, folder: RunFolder, pending: Pending) -> tuple[Claim, State]:
        """The last claim before the run next started afresh, with its state."""
        seen, claim = read_status(self._backends, folder), folder.claim(pending.claim)
        assert claim
        while (following := folder.claim(claim.number + 1)) and following.generation == claim.generation:
            claim = following
        found = folder.latest_state(claim.number, claim.number)
        state = found[1] if found else State("pending", [])
        if claim == seen.claim:
            return claim, replace(
                state, state="running" if seen.is_renewable else seen.status.state, failure=seen.status.failure
            )
        return claim, state if state.state in ENDED or claim.number > seen.claim.number else replace(
            state, state="lost"
        )

    def _upload(
        self, server: MlflowServer, folder: RunFolder, pending: Pending, tracking: Tracking, deadline: float
    ) -> str:
        _seconds_until(deadline)
        claim, state = self._last_of(folder, pending)
        run = _tracked_run(folder, claim, state, tracking)
        trials = [_tracked_trial(each, run) for each in folder.trials(claim.generation, claim.number).trials]
        is_served = state.state == "succeeded" and state.verdict in (None, "published")
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:
            has_output = state.output and _download(
                folder.location / state.output, self._backends.file_systems.locate(scratch)
            )
            variables = {**server.variables, "MLFLOW_TRACKING_URI": server.url}
            name = tracking.registered_name if is_served else None
            page = _call(
                Upload(tracking.experiment, run, trials, scratch if has_output else None, name, variables), deadline
            )
        for each in self._outbox.pending() if run.ending else []:
            if each.run == pending.run and claim.generation <= each.claim <= claim.number:
                self._outbox.remove(each)
        return f"{server.url}/{page}"


def _tracked_run(folder: RunFolder, claim: Claim, state: State, tracking: Tracking) -> TrackedRun:
    plan, start_ms, has_ended = folder.plan(claim), folder.claimed_ms(claim.generation) or 0, state.state in ENDED
    first, epochs = (
        folder.claim(claim.generation),
        [e for e in folder.epochs() if claim.generation <= e.claim <= claim.number],
    )
    curves: dict[str, list[Point]] = {}
    for epoch in epochs:
        for name, points in read_history(folder, epoch).curves.items():
            extend_curve(curves.setdefault(name, []), points)
    facts = {
        "run": folder.name,
        "folder": folder.location,
        "state": state.state,
        "tries": claim.number - claim.generation + 1,
        "data_date": data_date_of_run(plan, folder, claim.generation).astimezone(timezone.utc).isoformat(),
        "started_from": state.started_from,
        "model": state.model,
        "verdict": state.verdict,
        "failure": state.failure.message if state.failure else "",
        "best_trial": state.study and state.study.best,
        **{f"best.{name}": value for name, value in (state.study.parameters if state.study else {}).items()},
    }
    writes = [entry.modified_ms for epoch in epochs[-1:] for entry in folder.epoch_folder(epoch).entries()]
    return TrackedRun(
        key=f"{folder.key}-{(first or claim).id}",
        name=folder.name,
        status=_STATUSES.get(state.state, "KILLED"),
        ending=f"try {claim.number}" * has_ended,
        start_ms=start_ms,
        end_ms=max([start_ms, *writes]) if has_ended else None,
        parameters=tracking.parameters,
        tags={**tracking.tags, **{f"tony.{name}": str(value) for name, value in facts.items() if value is not None}},
        curves={name: [*points] for name, points in curves.items()},
        metrics=state.metrics if has_ended else {},
        step=state.step,
    )


def _tracked_trial(trial: Trial, study: TrackedRun) -> TrackedRun:
    state = "stopped" if study.ending and not trial.is_finished else trial.state
    start_ms = (study.end_ms or int(time.time() * 1000)) - int(trial.seconds * 1000)
    return TrackedRun(
        key=f"{study.key}-{trial.folder.rpartition('/')[2]}",
        name=f"trial-{trial.number}",
        status=_STATUSES.get(state, "KILLED"),
        ending=state if trial.is_finished else study.ending,
        start_ms=start_ms,
        end_ms=None if state == "running" else start_ms + int(trial.seconds * 1000),
        parameters={name: str(value) for name, value in trial.parameters.items()},
        tags={"tony.state": state, **({"tony.failure": trial.failure.message} if trial.failure else {})},
        curves={name: [*points] for name, points in trial.curves.items()},
        metrics={} if state == "running" else trial.metrics,
        step=trial.step,
    )


def _download(source: Location, target: Location) -> bool:
    files = [name for name, entry in source.tree() if not entry.is_folder]
    transfer_each(lambda name: (target / name).create((source / name).chunks()), files)
    return bool(files)


def _seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise UnavailableError(_NO_TIME)
    return seconds


def _call(upload: Upload, deadline: float) -> str:
    variables = {**_CLIENT_VARIABLES, **{name: value for name, value in os.environ.items() if name not in _LOGIN}}
    try:
        done = subprocess.run(
            [sys.executable, "-m", mlflow_upload.__name__],
            input=msgspec.json.encode(upload),
            env=variables,
            cwd=scratch_folder(),
            capture_output=True,
            timeout=_seconds_until(deadline),
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(_NO_TIME) from None
    last_line = (done.stdout.strip() or done.stderr.strip()).decode(errors="replace").rpartition("\n")[2]
    if done.returncode:
        raise (UnavailableError if done.returncode == UNREACHABLE_STATUS else TonyError)(last_line[:1000])
    return last_line
