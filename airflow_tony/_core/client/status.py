"""A run's status, derived from its folder and from the cluster. Every reader goes through `read_status`."""

from dataclasses import dataclass, field, fields
from typing import Any

import msgspec

from airflow_tony._backends.clusters.interface import Application
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.run_store.diagnostics import failure_in
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.records import (
    ENDED,
    ENDING_BY_STOP_KIND,
    EXPIRED,
    Claim,
    Epoch,
    Failure,
    GangSize,
    Peak,
    RunState,
    State,
    StudySummary,
    Submission,
    TaskState,
    TaskStatus,
    Verdict,
)
from airflow_tony._errors import InputError

SUBMITTER_BEAT_SECONDS = 3.0
_SUBMITTER_SILENCE_SECONDS = 20.0
_SAME_ON_EVERY_TRY = ("bad_input", "threshold", "diverged")


class UnknownRunError(InputError):
    pass


@dataclass(frozen=True)
class Status:
    run: str
    state: RunState
    application_id: str | None
    tries: int
    restarts: int
    step: int | None
    metrics: dict[str, float | None]
    checkpoint: str | None
    checkpoint_step: int | None
    resumed_from: str | None
    resumed_from_step: int | None
    output: str | None
    failure: Failure | None
    tasks: list[TaskStatus]
    started_from: str | None = None
    published: str | None = None
    tensorboard: str | None = None
    peaks: dict[str, Peak] = field(default_factory=dict)
    sizes: list[GangSize] = field(default_factory=list)
    study: StudySummary | None = None
    model: str | None = None
    verdict: Verdict | None = None
    verdict_reason: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    def to_dict(self) -> dict[str, Any]:
        return {each.name: msgspec.to_builtins(getattr(self, each.name)) for each in fields(self)}


@dataclass(frozen=True)
class Observation:
    """A status, with what else this package learnt in reading it."""

    status: Status
    claim: Claim
    epoch: Epoch | None  # of this claim's coordinator, once it has written a state
    is_stopping: bool
    queued_because: str | None = None  # while the cluster has not started the application's master
    is_permanent_failure: bool = False  # a retry would fail in the same way
    awaits_containers: bool = False

    @property
    def is_renewable(self) -> bool:
        """Whether the try has ended only because its tokens were expiring, and has committed a checkpoint."""
        is_expired = self.status.failure is not None and self.status.failure.kind == EXPIRED
        return is_expired and f"/epochs/{self.claim.number:06}-" in (self.status.checkpoint or "")


def read_status(backends: Backends, folder: RunFolder) -> Observation:
    claim = folder.latest_claim()
    if claim is None:
        raise UnknownRunError(f"There is no run named {folder.name} under {backends.root}. `tony list` shows the runs.")
    submission = folder.submission(claim.number)
    application_id = submission.application_id
    epoch, state = _recorded_state(folder, claim)
    application = None
    if state.state not in ENDED or not application_id:
        application = _application(backends, folder, claim, application_id)
        application_id = application.id if application else application_id
        if application:
            is_alive = application.state == "alive"
        else:
            is_submitting = not (application_id or submission.error)
            is_alive = is_submitting and folder.seconds_since_submitter_wrote(claim.number) < _SUBMITTER_SILENCE_SECONDS
        if not is_alive:
            epoch, state = _recorded_state(folder, claim)  # the final state may have been written since the first read
            if state.state not in ENDED:
                state = _ended(state, *_ending(backends, folder, claim, application, submission))
    status = Status(
        run=folder.name,
        state=state.state,
        application_id=application_id,
        tries=claim.number,
        restarts=state.restarts,
        step=state.step,
        metrics=state.metrics,
        checkpoint=str(folder.location / state.checkpoint.manifest) if state.checkpoint else None,
        checkpoint_step=state.checkpoint.step if state.checkpoint else None,
        resumed_from=str(folder.location / state.resumed_from.manifest) if state.resumed_from else None,
        resumed_from_step=state.resumed_from.step if state.resumed_from else None,
        output=str(folder.location / state.output) if state.output else None,
        failure=state.failure,
        tasks=state.tasks,
        started_from=state.started_from,
        published=state.published,
        tensorboard=None if state.state in ENDED else state.tensorboard,
        peaks=state.peaks,
        sizes=state.sizes,
        study=state.study,
        model=state.model,
        verdict=state.verdict,
        verdict_reason=state.verdict_reason,
    )
    queued_because = application.diagnostics if application and application.is_queued else None
    is_permanent = state.is_hopeless or (state.failure is not None and state.failure.kind in _SAME_ON_EVERY_TRY)
    return Observation(status, claim, epoch, state.stopping, queued_because, is_permanent, state.awaits_containers)


def _recorded_state(folder: RunFolder, claim: Claim) -> tuple[Epoch | None, State]:
    found = folder.latest_state(claim.generation, claim.number)
    if found and found[0].claim == claim.number:
        return found
    checkpoint = found[1].checkpoint if found else None
    tasks = [TaskStatus(name, "pending") for name in claim.tasks]
    return None, State("pending", tasks, checkpoint=checkpoint, step=checkpoint.step if checkpoint else None)


def _application(backends: Backends, folder: RunFolder, claim: Claim, application_id: str | None) -> Application | None:
    cluster = backends.cluster(claim.cluster)
    if application_id:
        return cluster.application(application_id)
    return next((each for each in cluster.applications(folder) if each.claim_id == claim.id), None)


def _ending(
    backends: Backends, folder: RunFolder, claim: Claim, application: Application | None, submission: Submission
) -> tuple[RunState, Failure]:
    """For a claim whose coordinator recorded no final state."""
    if request := folder.stop_request(claim.number):
        return ENDING_BY_STOP_KIND[request.kind], Failure(None, request.kind, request.reason)
    if submission.error:
        return "failed", Failure(None, "not_submitted", submission.error)
    application_id = application.id if application else submission.application_id
    if not application_id:
        return "lost", Failure(None, "lost", "The submitting process ended before it had started an application.")
    detail = f"\n{application.diagnostics[-4000:]}".rstrip() if application else ""
    if application and (unrecorded := failure_in(application.diagnostics)):
        return "failed", unrecorded
    if application and application.state == "killed":
        return "killed", Failure(None, "killed", f"{application_id} was killed from outside airflow-tony.{detail}")
    has_begun = any(epoch.claim == claim.number for epoch in folder.epochs())
    if application and (log_end := backends.cluster(claim.cluster).coordinator_log_tail(application_id)):
        if not has_begun:
            return "failed", Failure(
                None, "cannot_start", f"The coordinator of {application_id} could not start:\n{log_end}"
            )
        detail += f"\nThe coordinator's log ends with:\n{log_end}"
    return "lost", Failure(None, "lost", f"{application_id} ended before its coordinator recorded a result.{detail}")


def _ended(state: State, ending: RunState, failure: Failure) -> State:
    gone: TaskState = "lost" if ending == "lost" else "stopped"
    tasks = [
        msgspec.structs.replace(task, state=gone) if task.state in ("pending", "starting", "running") else task
        for task in state.tasks
    ]
    return msgspec.structs.replace(state, state=ending, failure=failure, tasks=tasks)
