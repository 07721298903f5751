"""What follows the tasks' success, before the verdict: thresholds, publishing, and the scores of a scoring job."""

from collections.abc import Callable

from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.models.delivery import apply_retention, deliver
from airflow_tony._core.models.provenance import CompareError, provenance_of
from airflow_tony._core.models.retention import release
from airflow_tony._core.models.thresholds import misses
from airflow_tony._core.run_store.plan import Plan
from airflow_tony._core.run_store.records import Claim, State
from airflow_tony._core.run_store.scores import ScoresFolder, output_of
from airflow_tony._errors import TonyError
from airflow_tony.runtime.address import RunAddress


class Publisher:
    def __init__(self, address: RunAddress, claim: Claim, plan: Plan, say: Callable[[str], None]) -> None:
        self._file_systems, self._folder = address.open()
        self._claim = claim
        self._plan = plan
        self._say = say

    def deliver(self, state: State, output: Location) -> State:
        if not self._plan.publishing.compare and (missed := misses(self._plan.thresholds, state.metrics)):
            return state.failed("threshold", missed + " Nothing was published." * bool(self._plan.publish_to))
        try:
            delivered = retry_outages(lambda: self._publish(state, output))
        except CompareError as error:
            return replace(state.failed("bad_input", f"{error} Nothing was published."), is_hopeless=True)
        except TonyError as error:
            return state.failed("storage", f"Cannot publish the result. {error}")
        release(self._plan, self._folder, self._file_systems)
        if text := apply_retention(self._plan, self._folder.name, self._file_systems):
            self._say(text)
        return delivered

    def _publish(self, state: State, output: Location) -> State:
        plan, claim = self._plan, self._claim
        if plan.scores:
            uri = output_of(plan.scores, f"{self._folder.key}-{claim.id}")
            scores = ScoresFolder(self._file_systems.locate(uri), self._folder, claim.generation)
            scores.deliver(overwrite=plan.scores.overwrite)
            return replace(state, published=uri)
        if not plan.publish_to:
            return state
        key = claim.plan[:12]
        if any(each.mode == "follow" for each in plan.inputs.values()):  # a later try may have trained further
            key += f"-{state.step}"
        provenance = provenance_of(plan, self._folder, claim.generation, key, state.step, state.metrics)
        if state.study:
            provenance = replace(provenance, parameters=dict(state.study.parameters or {}))
        done = deliver(plan, provenance, output, self._file_systems)
        return replace(
            state, published=done.published, model=done.uri, verdict=done.verdict, verdict_reason=done.reason
        )
