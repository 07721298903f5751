"""Decides whether a new model is served. It reads nothing but a listing."""

from typing import NamedTuple

from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.records import Model, Provenance
from airflow_tony._core.models.sweeps import is_same_sweep, members, ranking_of
from airflow_tony._core.models.versions import verdict_of
from airflow_tony._core.run_store.plan import PublishPolicy
from airflow_tony._core.run_store.records import Verdict

NOT_SERVED = "The highest version has a later data date, so this model is kept where a model server does not load it."
_MOST_FAILURES_TOLD = 3
_UNRANKED = (
    "Another run of this sweep has published a model, and no reported metric tells which is better. "
    "Report val_loss, or name a reported metric in best_by."
)


class Decision(NamedTuple):
    verdict: Verdict
    reason: str


def decide(listing: Listing, model: Provenance, policy: PublishPolicy) -> Decision:
    assert model.data_date
    is_backfill = listing.is_backfill(model.data_date)
    if model.comparison and (failures := model.comparison.failures):
        more = f" It missed {len(failures)} margins in all." * (len(failures) > _MOST_FAILURES_TOLD)
        return Decision("refused", " ".join(failures[:_MOST_FAILURES_TOLD]) + more)
    if not is_backfill and listing.served and (reason := _why_held(listing, listing.served, model)):
        return Decision("held", reason)
    if beaten := _against_its_sweep(listing, model, policy):
        return beaten
    if is_backfill:
        return Decision("backfill", NOT_SERVED)
    if policy.require_approval:
        return Decision("held", "The job requires a person's approval.")
    if model.comparison and model.comparison.baseline:
        return Decision("published", f"It is within every margin of model {model.comparison.baseline}.")
    return Decision("published", "The run succeeded, and met any thresholds.")


def verdict_text(uri: str, reason: str | None) -> str:
    if (verdict := verdict_of(uri.rpartition("/")[2])) == "published":
        return f"Published: {uri}"
    if verdict == "backfill":
        return f"Published: {uri}\n{NOT_SERVED}"
    return f"The model is {verdict}, and is not served. {reason}\nKept as: {uri}"


def has_passed(model: Model) -> bool:
    return model.state in ("served", "earlier", "backfill", "promoted", "outranked")


def _why_held(listing: Listing, served: Model, model: Provenance) -> str | None:
    if (comparison := model.comparison) and comparison.problem:
        return f"It could not be compared with version {comparison.baseline}. {comparison.problem}"
    if comparison and comparison.baseline != served.name and not is_same_sweep(served.provenance, model):
        return f"Version {served.name} came after this model was compared, so the two have not been compared."
    if served.action and served.action.kind == "rollback":  # work that was under way must not undo it
        runs = {each.provenance.run for each in listing.models.values() if each.provenance}
        for each in (each for each in reversed(listing.versions) if each.state == "rolled_back"):
            if f"{model.started_from}/".startswith(f"{each.uri}/"):
                return f"It started from version {each.name}, which was rolled back."
            if each.provenance and each.provenance.key.startswith(f"{model.training}-"):
                return f"Version {each.name} of the same run was rolled back."
            if is_same_sweep(each.provenance, model) and model.run not in runs:
                return f"Version {each.name} of the same sweep was rolled back."
    return None


def _against_its_sweep(listing: Listing, model: Provenance, policy: PublishPolicy) -> Decision | None:
    found = members(listing, model, lambda each: has_passed(each) or (policy.require_approval and each.state == "held"))
    if not (rivals := [record for _, record in found if record.run != model.run]):
        return None
    if not (ranking := ranking_of([model, *rivals], policy.best_by)):
        return Decision("held", _UNRANKED)
    if ranking.cost(model) < ranking.cost(best := min(rivals, key=ranking.cost)):
        return None
    return Decision(
        "outranked",
        f"It has {ranking.text(model)} for {ranking.metric}, and run {best.run} of the same sweep has "
        f"{ranking.text(best)}.",
    )
