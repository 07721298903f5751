"""The coordinator's process."""

import asyncio
import os
import resource
import traceback
from contextlib import suppress

from airflow_tony._backends.clusters.interface import Containers, MasterLostError
from airflow_tony._backends.clusters.table import open_containers
from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.run_store.diagnostics import as_diagnostics
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.records import ENDED, Checkpoint, CheckpointSuspicion, Claim, Epoch, State
from airflow_tony._errors import TonyError
from airflow_tony.runtime.coordinator.policy.state_machine import InheritedState
from airflow_tony.runtime.coordinator.recorder import Recorder
from airflow_tony.runtime.coordinator.service import Service, SupersededError
from airflow_tony.runtime.coordinator.study import StudyService
from airflow_tony.runtime.startup import StartupConfig
from airflow_tony.runtime.supervisor import FAILED_STATUS, MASTER_LOST_STATUS, SupervisorLink

_LEAST_MASTER_PATIENCE_SECONDS = 10.0


def _inherited_state(folder: RunFolder, claim: Claim, checkpoints: list[Checkpoint]) -> InheritedState:
    used = folder.seconds_since_claim(claim.number)
    epoch, state = folder.latest_state(claim.generation, claim.number) or (None, None)
    if epoch is None or state is None:
        return InheritedState(checkpoints, seconds_used=used)
    if epoch.claim == claim.number:
        restarts = state.restarts + (state.state == "running")
        return InheritedState(checkpoints, restarts, state.restarts_used, state.suspicion, used, state.sizes)
    # A person who runs it again may have fixed the cause. An automatic retry has not.
    before = folder.claim(epoch.claim)
    is_retry = before is not None and claim.request is not None and before.request == claim.request
    return InheritedState(
        checkpoints, suspicion=state.suspicion if is_retry else CheckpointSuspicion(), seconds_used=used
    )


def _coordinate(startup: StartupConfig, containers: Containers, supervisor: SupervisorLink) -> State:
    address = startup.address
    _, folder = address.open()
    if supervisor.turn:
        containers.release_all()
    claim = retry_outages(folder.latest_claim)
    if claim is None or claim.number != address.claim:
        raise SupersededError
    # YARN starts another attempt after any ending but success.
    earlier = retry_outages(lambda: folder.latest_state(claim.number, claim.number))
    if earlier and earlier[1].state in ENDED:
        return earlier[1]
    plan = retry_outages(lambda: folder.plan(claim))
    supervisor.timeout_seconds = plan.policy.heartbeat_seconds
    containers.set_timeout(max(plan.policy.heartbeat_seconds, _LEAST_MASTER_PATIENCE_SECONDS))
    epoch = Epoch(claim.number, containers.attempt, supervisor.turn)
    recorder = Recorder(folder, claim.generation, epoch, plan.policy.keep_checkpoints)
    if epoch.takeover:
        recorder.say(epoch.takeover, 0, "restart")
    checkpoints = recorder.open()
    inherited = retry_outages(lambda: _inherited_state(folder, claim, checkpoints))
    service = (StudyService if plan.study else Service)(startup, claim, epoch, plan, containers, recorder, inherited)
    # Not asyncio.run, which would wait for threads that an outage has blocked.
    return asyncio.new_event_loop().run_until_complete(service.run())


def main() -> int:
    with suppress(ValueError, OSError):  # a connection for each task, and the usual limit is 1,024 files
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    supervisor, startup = SupervisorLink(), StartupConfig.receive()
    containers = open_containers(startup.address.cluster)
    try:
        verdict = _coordinate(startup, containers, supervisor)
    except SupersededError:
        containers.finish(False, "A later attempt has taken over this run, or its folder was deleted.")
        return FAILED_STATUS
    except TonyError as error:
        containers.finish(False, as_diagnostics(str(error)), is_recorded=False)
        return FAILED_STATUS
    containers.finish(verdict.state == "succeeded", verdict.failure.message if verdict.failure else "Succeeded.")
    return 0 if verdict.state == "succeeded" else FAILED_STATUS


if __name__ == "__main__":
    status = 1
    try:
        status = main()
    except Exception as error:
        status = MASTER_LOST_STATUS if isinstance(error, MasterLostError) else 1
        traceback.print_exc()
    finally:
        os._exit(status)
