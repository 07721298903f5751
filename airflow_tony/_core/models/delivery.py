"""Publishes a run's model as its plan says, at the run's end or while it trains."""

from typing import NamedTuple

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.provenance import inputs_of, with_comparison
from airflow_tony._core.models.publishing import publish
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.models.retention import remove_old
from airflow_tony._core.models.versions import read_provenance, verdict_of
from airflow_tony._core.run_store.plan import Plan
from airflow_tony._core.run_store.records import Verdict
from airflow_tony._errors import TonyError


class Delivery(NamedTuple):
    uri: str
    verdict: Verdict
    reason: str

    @property
    def published(self) -> str | None:
        """So that no later task takes up a model that has not passed."""
        return None if self.verdict in ("refused", "held") else self.uri


def deliver(plan: Plan, provenance: Provenance, output: Location, file_systems: FileSystems) -> Delivery:
    assert plan.publish_to
    base, policy = file_systems.locate(plan.publish_to), plan.publishing
    model = publish(output, base, plan.group, with_comparison(provenance, plan, output), policy, inputs_of(plan))
    record = read_provenance(model)
    return Delivery(str(model), verdict_of(model.name), record.action.reason if record and record.action else "")


def apply_retention(plan: Plan, run: str, file_systems: FileSystems) -> str | None:
    """Returns a line for the log. It fails nothing, since the model is published and the next run tries again."""
    if not (plan.publish_to and (keep := plan.publishing.keep_versions)):
        return None
    try:
        removed = remove_old(file_systems.locate(plan.publish_to), keep, f"run {run}", file_systems)
    except TonyError as error:
        return f"keep_versions: the old models could not be removed. {error}"
    return f"Removed {', '.join(removed)} from {plan.publish_to}, because keep_versions is {keep}" if removed else None
