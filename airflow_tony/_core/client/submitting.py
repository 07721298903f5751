"""A job's way to its application: attach to the live run, report its success, or plan, ship, claim and start."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.changes import Decision, changes, decide, has_other_settings
from airflow_tony._core.client.claiming import Launcher
from airflow_tony._core.client.planning import Planner, ResolvedOrigin
from airflow_tony._core.client.secrets import Sources, look_up
from airflow_tony._core.client.status import Observation, UnknownRunError, read_status
from airflow_tony._core.client.stopping import stop_run
from airflow_tony._core.inputs.unchanged import advice_for, check_unchanged
from airflow_tony._core.job.model import Job
from airflow_tony._core.models.publishing import data_date_of_run
from airflow_tony._core.models.retention import mark_in_use
from airflow_tony._core.packaging.bundle import scratch_folder, ship
from airflow_tony._core.run_store.plan import AirflowRun, Plan
from airflow_tony._core.run_store.privacy import check_own
from airflow_tony._core.run_store.records import Claim, Owner, StopRequest
from airflow_tony._errors import InputError, NotYetError, TonyError, UnavailableError


@dataclass(frozen=True)
class SubmitOptions:
    fresh: bool = False
    request: str | None = None  # stays the same across a scheduler's automatic retries
    owner: str | None = None  # a token for `stop`
    awaits_result: bool = False  # until `acknowledge`, a new request gets this success and does not train again
    replaces: str | None = None  # a changed job stops a live run whose request begins with this
    lease: timedelta | None = None  # the owner's. The run is stopped if no watcher renews it for so long
    airflow: tuple[str, str, str, int] | None = None  # the task instance, for the model's provenance


class JobSubmission:
    """One call of `Client.submit`."""

    def __init__(
        self,
        backends: Backends,
        name: str,
        job: Job,
        options: SubmitOptions,
        say: Callable[[str], None],
        secret_sources: Sources,
    ) -> None:
        self._backends = backends
        self._folder = backends.run_folder(name)
        self._job = job
        self._options = options
        self._say = say
        self._secret_sources = secret_sources
        lease = options.lease.total_seconds() if options.lease else None
        self._owner = Owner(options.owner, options.request, options.awaits_result, lease) if options.owner else None
        self._wants_fresh = options.fresh
        self._judge = partial(decide, on_change=job.on_change, is_study=job.study is not None)

    def run(self) -> None:
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:
            self._scratch = Path(scratch)
            if self._options.request is None:
                _ = self._planner  # checks the job: a person learns of a bad one whatever state the run is in
            while not self._submit_once():
                time.sleep(self._folder.location.store.poll_seconds)

    def _submit_once(self) -> bool:
        """False if the run is changing under us, so that we must look again."""
        try:
            seen = read_status(self._backends, self._folder)
        except UnknownRunError:
            return self._start(None, self._planner.find_origin(), afresh=True)
        owner = self._folder.owner(seen.claim.number)
        earlier_request = owner.request if owner else seen.claim.request
        is_retry = self._options.request is not None and self._options.request == earlier_request
        if not seen.status.has_ended:
            return self._attach(seen, earlier_request, is_retry)

        name, decision = self._folder.name, self._decide(seen, owner, is_retry)
        if decision.action == "report":
            self._say(f"Run {name} has already succeeded" + ("" if is_retry else f", and {decision.why}"))
            self._take_ownership(seen.claim)
            return True
        verb = "starts afresh" if decision.action == "fresh" else "resumes"
        self._say(f"Run {name} {verb} after try {seen.claim.number} ({seen.status.state}): {decision.why}")
        if decision.action == "fresh":
            return self._start(seen.claim, self._planner.find_origin(), afresh=True)
        before = self._folder.plan(seen.claim)
        if is_retry and seen.claim.cluster == self._backends.cluster_name:
            return self._retry(seen.claim, before)
        origin = self._origin_after(seen, before) if seen.status.checkpoint else self._find_origin(seen, before)
        return self._start(seen.claim, origin, afresh=False, data_date=before.data_date)

    def _attach(self, seen: Observation, earlier_request: str | None, is_retry: bool) -> bool:
        name, application_id, replaces = self._folder.name, seen.status.application_id, self._options.replaces
        if not application_id or seen.is_stopping or self._folder.stop_request(seen.claim.number):
            return False  # another process is submitting it, or it is about to end
        may_replace = not is_retry and replaces and (earlier_request or "").startswith(replaces)
        if may_replace and (why := self._why_replace(seen)):
            self._say(f"Stopping run {name}, which is running as {application_id}: {why}")
            request = StopRequest("The run was submitted again with a changed job.")
            stop_run(self._backends, self._folder, request, wait=True)
            return False
        if self._wants_fresh and not is_retry:
            raise InputError(f"Run {name} is alive, so it cannot start afresh. Stop it first with `tony kill {name}`.")
        if self._options.request is not None:  # a scheduler's next try takes over, but a person only watches
            self._take_ownership(seen.claim)
        self._say(f"Attaching to run {name}, which is running as {application_id}")
        return True

    def _why_replace(self, alive: Observation) -> str | None:
        if changed := self._changes(alive):
            return self._judge(changed, succeeded=False, wants_new_result=False).why
        before = self._folder.plan(alive.claim)
        after = self._planner.complete(self._origin_after(alive, before))
        return "its queue, its limits or other settings changed" if has_other_settings(before, after) else None

    def _decide(self, ended: Observation, owner: Owner | None, is_retry: bool) -> Decision:
        succeeded = ended.status.state == "succeeded"
        if is_retry:
            return Decision("report" if succeeded else "resume", "a retry keeps the bundle and the inputs")
        if self._wants_fresh:
            return Decision("fresh", "a fresh start was requested")
        wants_new = self._options.request is not None and not (owner and owner.awaits_result)
        return self._judge(self._changes(ended), succeeded=succeeded, wants_new_result=wants_new)

    def _start(
        self, previous: Claim | None, origin: ResolvedOrigin | None, *, afresh: bool, data_date: datetime | None = None
    ) -> bool:
        """Pack and upload the job, then claim the run and start it. `data_date` counts where the job names none."""
        backends, planner = self._backends, self._planner
        self._check_cluster(planner.checked)
        airflow = AirflowRun(*self._options.airflow) if self._options.airflow else None
        plan = replace(planner.complete(origin), data_date=self._job.data_date or data_date, airflow=airflow)
        self._mark_model_in_use(plan)
        look_up(plan.secrets, self._secret_sources)  # fail before the upload
        check_own(backends.bundles, plan.bundles)
        ship(planner.bundles, backends.bundles, self._say)
        is_ours = self._launcher.launch(previous, plan, afresh=afresh, bundles=planner.bundles)
        self._wants_fresh = False  # if another submit won, its run is as new as ours would have been
        return is_ours

    def _retry(self, previous: Claim, plan: Plan) -> bool:
        """Start the last try's plan again. Its claim has kept its bundles from being cleaned up."""
        self._check_cluster(plan)
        for each in (each for each in plan.inputs.values() if each.table):
            check_unchanged(each, self._backends.for_plan(plan).file_systems, advice_for(each.table))
        self._mark_model_in_use(plan)
        is_ours = self._launcher.launch(previous, plan, afresh=False)
        self._wants_fresh = False
        return is_ours

    def _mark_model_in_use(self, plan: Plan) -> None:
        try:
            mark_in_use(plan, self._folder, self._backends.for_plan(plan).file_systems)
        except UnavailableError:
            raise
        except TonyError as error:
            self._say(f"Warning: keep_versions may remove the model that this run reads. It cannot be marked: {error}")

    def _check_cluster(self, plan: Plan) -> None:
        for warning in self._backends.cluster().check(plan.roles):
            self._say(warning)

    def _changes(self, seen: Observation) -> list[str]:
        before = self._folder.plan(seen.claim)
        changed = changes(before, self._planner.complete(self._origin_after(seen, before)))
        # Every DAG run has a date of its own, which is no change to a run that several of them share.
        has_new_date = self._options.request is None and self._job.data_date not in (None, before.data_date)
        return changed + ["data_date"] * has_new_date

    def _origin_after(self, seen: Observation, before: Plan) -> ResolvedOrigin | None:
        """A run that resumes no longer needs what it started from, which may be gone."""
        earlier = ResolvedOrigin.of(before)
        if not (earlier and self._job.start_from and before.start_from in (None, self._job.start_from)):
            return self._find_origin(seen, before)
        if self._planner.file_systems.locate(earlier.origin.uri).stat():
            with suppress(NotYetError):
                return self._find_origin(seen, before)
        return earlier

    def _find_origin(self, seen: Observation, before: Plan) -> ResolvedOrigin | None:
        """By the run's own date, so that what was published since it began does not make it start afresh."""
        if seen.status.state == "succeeded" and not before.data_date:
            return self._planner.find_origin()
        return self._planner.find_origin(data_date_of_run(before, self._folder, seen.claim.generation))

    def _take_ownership(self, claim: Claim) -> None:
        if self._owner:
            self._folder.set_owner(claim.number, self._owner)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._job, self._backends, self._scratch, self._say)

    @property
    def _launcher(self) -> Launcher:
        request = self._options.request
        return Launcher(self._backends, self._folder, self._say, self._secret_sources, request, self._owner)
