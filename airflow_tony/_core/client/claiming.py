"""Takes a run's next claim, and starts its application. Of any number who try at once, one does."""

import posixpath
import secrets
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.secrets import Sources, look_up
from airflow_tony._core.client.status import SUBMITTER_BEAT_SECONDS
from airflow_tony._core.client.stopping import end_application
from airflow_tony._core.packaging.bundle import Bundle, ship
from airflow_tony._core.packaging.runtime import RUNTIME_PREFIX, runtime_bundle
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import Plan
from airflow_tony._core.run_store.privacy import check_own, set_readers
from airflow_tony._core.run_store.records import FORMAT, Claim, Owner, Submission
from airflow_tony._errors import TonyError
from airflow_tony.runtime.address import Login, RunAddress
from airflow_tony.runtime.startup import StartupConfig


@dataclass
class Launcher:
    backends: Backends
    folder: RunFolder
    say: Callable[[str], None]
    secret_sources: Sources
    request: str | None
    owner: Owner | None

    def launch(
        self,
        previous: Claim | None,
        plan: Plan,
        *,
        afresh: bool,
        bundles: Collection[Bundle] = (),
        seconds_before: float = 0.0,
        is_renewal: bool = False,
    ) -> bool:
        """False if another process took the claim first."""
        backends, folder, cluster = self.backends, self.folder, self.backends.cluster()
        number = previous.number + 1 if previous else 1
        startup = StartupConfig(self._address(number, plan), look_up(plan.secrets, self.secret_sources))
        check_own(folder.location)
        plan = self._with_usable_runtime(plan)
        claim = Claim(
            format=FORMAT,
            number=number,
            id=secrets.token_hex(4),
            generation=previous.generation if previous and not afresh else number,
            cluster=cluster.name,
            plan=folder.save_plan(plan),
            tasks=[str(task) for task in plan.tasks],
            request=self.request,
            seconds_before=seconds_before,
        )
        set_readers(folder, backends.root, plan.group, previous)
        if not folder.take_claim(claim):
            return False
        try:
            if self.owner:
                folder.set_owner(number, self.owner)
            if previous and is_renewal:  # after the claim, since a requester looks for a new one once it has written
                folder.carry_requests(previous.number, number)
            with self._sending_heartbeats(claim):
                self._end_earlier_applications(claim, previous)
                ship(bundles, backends.bundles, self.say)  # `tony clean` may have removed one before the claim
                check_own(backends.bundles, plan.bundles)
                application_id = cluster.submit(folder, claim, plan, startup.seal())
        except BaseException as error:
            with suppress(TonyError):
                folder.write_submission(number, Submission(error=str(error) or "The submit was interrupted."))
            with suppress(TonyError):  # YARN may have taken it all the same
                for application in cluster.applications(folder):
                    if application.claim_id == claim.id:
                        cluster.kill(application.id)
            raise
        folder.write_submission(number, Submission(application_id))
        if folder.latest_claim_number() != number:  # we were taken for dead, and the new claim missed our application
            end_application(cluster, application_id)
            return False
        self.say(f"Submitted run {folder.name} as {application_id}")
        return True

    def _with_usable_runtime(self, plan: Plan) -> Plan:
        """A retry keeps its run's bundles, except for a runtime from an earlier release that this one cannot start."""
        if not plan.runtime or posixpath.basename(plan.runtime).startswith(RUNTIME_PREFIX):
            return plan
        bundle = runtime_bundle(with_interpreter=not plan.runtime_python, uris=plan.uris)
        ship([bundle], self.backends.bundles, self.say)
        return replace(plan, runtime=str(self.backends.bundles / bundle.name))

    def _address(self, claim: int, plan: Plan) -> RunAddress:
        backends, settings, access = self.backends, self.backends.settings, self.backends.nodes_access
        login = None
        if not backends.cluster().issues_tokens and access and access.is_secured:
            keytab = backends.kerberos and backends.kerberos.keytab
            login = Login(settings.principal, keytab or None, settings.ticket_cache, settings.proxy_user)
        buckets = backends.for_plan(plan).bucket_logins.for_containers(plan.uris)
        return RunAddress(
            backends.cluster_name, str(backends.root), self.folder.name, claim, access, settings.ports(), login, buckets
        )

    def _end_earlier_applications(self, claim: Claim, previous: Claim | None) -> None:
        for name in {claim.cluster, (previous or claim).cluster}:
            cluster = self.backends.cluster(name)
            for application in cluster.applications(self.folder):
                # Without a previous claim, any application is left from a run folder that was deleted.
                if application.claim < claim.number or (not previous and self.folder.latest_claim_number() == 1):
                    end_application(cluster, application.id)

    @contextmanager
    def _sending_heartbeats(self, claim: Claim) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(SUBMITTER_BEAT_SECONDS):
                with suppress(TonyError):
                    self.folder.write_submission(claim.number, Submission())

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def renew(backends: Backends, folder: RunFolder, expired: Claim, say: Callable[[str], None], sources: Sources) -> None:
    """Continue in a new application, with new tokens, for the same owner and within the same `timeout`."""
    say(f"Run {folder.name} continues in a new application, with new delegation tokens")
    owner = folder.owner(expired.number)
    launcher = Launcher(backends, folder, say, sources, owner.request if owner else expired.request, owner)
    used = expired.seconds_before + folder.seconds_since_claim(expired.number)
    launcher.launch(expired, folder.plan(expired), afresh=False, seconds_before=used, is_renewal=True)
