"""Decides whether the sensor succeeds, fails or goes on waiting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from airflow_tony._airflow.identity import reader_of
from airflow_tony._airflow.links import LinkPublisher
from airflow_tony._airflow.results import xcom_result
from airflow_tony._airflow.run_reference import XCOM_KEY, RunReference
from airflow_tony._airflow.task_log import escape_groups
from airflow_tony._airflow.version_compat import Instance
from airflow_tony._core.client.client import Client
from airflow_tony._core.client.status import Observation, Status, UnknownRunError
from airflow_tony._core.client.status_text import ending_text, progress_text
from airflow_tony._errors import UnavailableError

_FINAL_STATES = ("failed", "upstream_failed", "skipped", "success")  # the last, by Mark success too
_STATES_WITHIN_A_TRY = ("running", "deferred", "up_for_retry")
OUTAGE_TEXT = "The sensor cannot read the run just now, and keeps waiting."


@dataclass(frozen=True)
class SensorCondition:
    """Stored in the trigger's arguments, so its fields must not change."""

    until: str
    least_step: int | None
    heartbeat_seconds: float
    wait_through_retries: bool

    def is_met(self, status: Status) -> bool:
        if self.until == "end":
            return status.state == "succeeded"
        if self.least_step is None:
            return status.checkpoint is not None
        return status.checkpoint_step is not None and status.checkpoint_step >= self.least_step


class SensorResult(NamedTuple):
    outcome: Literal["done", "fail", "wait", "unsure"]  # unsure: the heartbeat has neither moved nor gone stale
    text: str
    result: dict[str, Any] | None = None


class SensorCheck:
    """Watches the run at `reference`, or else whichever run `trainer` submits. `sensor` is its own task instance."""

    def __init__(
        self,
        condition: SensorCondition,
        reference: RunReference | None,
        trainer: Instance | None,
        sensor: Instance,
        logger: Any,
        client_for: Callable[[RunReference], Client] = RunReference.client,
    ) -> None:
        self.condition = condition
        self.reference = reference
        self.trainer = trainer
        self.sensor = sensor
        self._logger = logger
        self._last_said = ""
        self._client_for = client_for
        self._watched: RunReference | None = None
        self._is_stale = False

    def poll(self) -> SensorResult:
        trainer = self.trainer
        trainer_state = trainer.state() if trainer else None  # before the run's, which it follows
        try:
            submitted = self._follow(trainer) if trainer else False
        except UnavailableError as error:
            return SensorResult("wait", f"{error} {OUTAGE_TEXT}")
        if not self.reference:
            assert trainer
            problem = f"The task {trainer.task_id} of {trainer.dag_id} ({trainer.run_id}) has not submitted a run."
            return self._wait_or_fail(problem, trainer_state)
        try:
            if self._watched != self.reference:
                self._watch(self.reference)
            if not (seen := self.watcher.poll()):
                return SensorResult("wait", OUTAGE_TEXT)
        except UnknownRunError:
            return self._wait_or_fail(f"Run {self.reference.run} has not been submitted.", trainer_state)
        except UnavailableError as error:  # of the KDC
            return SensorResult("wait", f"{error} {OUTAGE_TEXT}")
        has_submitted = trainer_state in _FINAL_STATES or (submitted and trainer_state in _STATES_WITHIN_A_TRY)
        if trainer and seen.status.has_ended and not has_submitted:
            return SensorResult("wait", f"Waiting for the task {trainer.task_id}, which may start the run again.")
        return self._decide(seen, trainer_state)

    def say_once(self, text: str) -> None:
        if text != self._last_said:
            self._last_said = text
            self._logger.info("%s", escape_groups(text))

    def _follow(self, trainer: Instance) -> bool:
        """Turns to the run that the task's current try has submitted, if it has."""
        if not (named := RunReference.from_xcom(trainer.get_xcom(XCOM_KEY))):
            return False
        if not self.reference or (self.reference.run, self.reference.root) != (named.run, named.root):
            if not named.is_submitted_by(trainer):
                return False
            self.reference = named._replace(owner=None)
        return True

    def _watch(self, reference: RunReference) -> None:
        self._run = run = self._client_for(reference).run(reference.run)
        self.watcher = run.watch(self._on_poll, say=self.say_once, outage_seconds=None)
        self._links = LinkPublisher(self.sensor, run, self.say_once)
        reference.store_in(self.sensor)
        self._watched, self._is_recorded = reference, False

    def _on_poll(self, seen: Observation) -> None:
        if not self._is_recorded:  # only now, since the run may not have existed before
            self._run.add_reader(reader_of(self.sensor, is_sensor=True))
            self._is_recorded = True
        self._links.publish(seen)
        if not self.condition.is_met(seen.status):
            self._is_stale = self.watcher.heartbeat.silence_seconds(seen) > self.condition.heartbeat_seconds

    def _decide(self, seen: Observation, trainer_state: str | None) -> SensorResult:
        status, condition = seen.status, self.condition
        if condition.is_met(status):
            try:
                result = xcom_result(status, self._run.details.plan(seen))
            except UnavailableError:
                return SensorResult("wait", OUTAGE_TEXT)
            return SensorResult("done", f"Done waiting. Run {status.run}: {progress_text(status)}", result)
        if status.state == "succeeded":
            return SensorResult("fail", f"Run {status.run} succeeded without the checkpoint that the sensor waits for.")
        if status.has_ended:
            may_wait = condition.wait_through_retries or seen.is_renewable  # its operator submits it again
            return self._wait_or_fail(ending_text(status), trainer_state, may_wait)
        if self._is_stale:
            problem = (
                f"Run {status.run} ({status.application_id}) has a stale heartbeat: "
                f"its coordinator has sent none for {condition.heartbeat_seconds:g} s."
            )
            return self._wait_or_fail(problem, trainer_state, condition.wait_through_retries)
        is_sure = self.watcher.heartbeat.has_moved or seen.epoch is None or seen.queued_because is not None
        return SensorResult("wait" if is_sure else "unsure", f"Run {status.run} is {progress_text(status)}")

    def _wait_or_fail(self, problem: str, trainer_state: str | None, may_wait: bool = True) -> SensorResult:
        if self.trainer and trainer_state in _FINAL_STATES:
            cause = f"The task {self.trainer.task_id} has ended as {trainer_state}, and will not try again."
            return SensorResult("fail", f"{cause} {problem}")
        return SensorResult("wait", f"Waiting. {problem}") if may_wait else SensorResult("fail", problem)
