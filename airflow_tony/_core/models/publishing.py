"""Adds a run's model to a folder of versions."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.placing import Files, mark_highest_version, now_in, place, place_copy
from airflow_tony._core.models.records import Action, Provenance
from airflow_tony._core.models.sweeps import is_same_sweep, members, ranking_of
from airflow_tony._core.models.verdicts import decide, has_passed
from airflow_tony._core.models.versions import date_at
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import InputPlan, Plan, PublishPolicy
from airflow_tony._core.run_store.records import Verdict
from airflow_tony._errors import InputError, TonyError, UnavailableError

SAVED_MODEL = "saved_model"
KERAS_FILE = "model.keras"
COMPARISON_FILE = "tony-comparison.json"  # in a run's output
INPUTS_FILE = "assets.extra/tony-inputs.json"
_SERVER_PATIENCE_SECONDS = 240  # TensorFlow Serving tries a version five more times, a minute apart


def data_date_of_run(plan: Plan, folder: RunFolder, generation: int) -> datetime:
    """With none given, it is when the run began. A stream's data reaches up to now."""
    if plan.data_date:
        return plan.data_date
    follows = any(each.mode == "follow" for each in plan.inputs.values())
    return date_at((not follows and folder.claimed_ms(generation)) or folder.location.store.now_ms())


def check_publishable(base: Location, group: str | None) -> None:
    """Makes the folder, and checks the permissions, before any time is spent on training."""
    is_empty, probe = not base.entries(), base.unfinished()
    try:
        probe.create([b""])
        if not base.store.can_rename and probe.publish([b""], replace=False):
            raise InputError(f"the server of {base} ignores conditional writes, so publishers could mix. Upgrade it.")
        if group:
            probe.share_with(group, is_folder=False)
            if is_empty:
                base.share_with(group, is_folder=True)
        mark_highest_version(base)
    except UnavailableError:
        raise
    except TonyError as error:
        raise InputError(str(error)) from None
    finally:
        with suppress(TonyError):
            probe.delete()


def publish(
    output: Location,
    base: Location,
    group: str | None,
    provenance: Provenance,
    policy: PublishPolicy = PublishPolicy(),  # noqa: B008  (it is frozen)
    inputs: Mapping[str, InputPlan] | None = None,
) -> Location:
    """Safe to repeat, from this try or a later one: it returns the entry that is there, or was."""
    record = replace(provenance, data_date=provenance.data_date or date_at(base.store.now_ms()))

    def files() -> Files:
        listed = {INPUTS_FILE: lambda: [msgspec.json.encode(inputs)]} if inputs else {}
        return {**{name: file.chunks for name, file in _version_files(output).items()}, **listed}

    def verdict_and_action(listing: Listing) -> tuple[Verdict, Action] | str:
        for name, each in {**{n: m.provenance for n, m in listing.models.items()}, **listing.removed}.items():
            if each and each.key == record.key and not (each.action and each.action.source):
                mark_highest_version(base)  # the earlier try may have ended before that
                return name
        verdict, reason = decide(listing, record, policy)
        return verdict, Action("publish", f"run {record.run}", reason, now_in(listing))

    name = place(Listing(base), files, group, record, verdict_and_action)
    # The run that led may have been run again and done worse, or two backfills may have come at once.
    while record.sweep and not policy.require_approval and (best := _overlooked(now := Listing(base), record, policy)):
        place_copy(now, now.models[best], partial(_copy_of_best, name=best, like=record, policy=policy))
    return base / (name if base.store.can_rename else _again_if_late(Listing(base), name, record.run))


def _again_if_late(listing: Listing, name: str, run: str) -> str:
    """In a bucket, a version may be completed long after its number appeared, when a server has given up on it."""
    late = listing.served
    if not (late and late.action and late.action.kind == "publish"):  # a copy would undo what a rollback records
        return name
    if not (graph := (listing.base / late.name / "saved_model.pb").stat()):
        return name
    if graph.modified_ms / 1000 - late.action.time.timestamp() < _SERVER_PATIENCE_SECONDS:
        return name

    def again(now: Listing) -> tuple[Verdict, Action] | str:
        if not (now.served and now.served.name == late.name):
            return late.name
        reason = f"Version {late.name} was completed too late for a model server to try it again."
        return "published", Action("publish", f"run {run}", reason, now_in(now), source=late.name)

    copy = place_copy(listing, late, again)
    return copy if name == late.name else name


def _copy_of_best(listing: Listing, name: str, like: Provenance, policy: PublishPolicy) -> tuple[Verdict, Action] | str:
    if _overlooked(listing, like, policy) != name:
        return name
    action = Action("publish", f"run {like.run}", "It is the best of its sweep.", now_in(listing), source=name)
    return "backfill" if listing.is_backfill(listing.models[name].data_date) else "published", action


def _overlooked(listing: Listing, like: Provenance, policy: PublishPolicy) -> str | None:
    """The sweep's best model, if a worse one of the sweep has its place, and no person has put that there."""
    assert like.data_date
    found = members(listing, like, has_passed)
    holder = listing.newest_until(like.data_date)
    ranking = ranking_of([record for _, record in found], policy.best_by)
    if not (ranking and holder and holder.provenance and holder.action and holder.action.kind == "publish"):
        return None
    best, record = min(found, key=lambda each: ranking.cost(each[1]))
    is_current = any(each.key == holder.provenance.key for _, each in found)
    is_worse = not is_current or ranking.cost(record) < ranking.cost(holder.provenance)
    return best.name if is_worse and is_same_sweep(holder.provenance, like) else None


def _version_files(output: Location) -> dict[str, Location]:
    """An export's SavedModel and its Keras file, or else the whole output."""
    files = {name: output / name for name, entry in output.tree() if not entry.is_folder and name != COMPARISON_FILE}
    if not files:
        raise TonyError("The job wrote no output, so there is nothing to publish. Call training.export(model).")
    if f"{SAVED_MODEL}/saved_model.pb" not in files:
        return files
    prefix = f"{SAVED_MODEL}/"
    return {
        name.removeprefix(prefix): file for name, file in files.items() if name.startswith(prefix) or name == KERAS_FILE
    }
