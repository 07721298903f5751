"""Removes old models, but none that is served, comes next in a rollback, awaits approval or is used by a run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.listing import Listing, write_shared
from airflow_tony._core.models.placing import now_in
from airflow_tony._core.models.records import Action, Model
from airflow_tony._core.models.versions import IN_USE, PROVENANCE, REJECTED, REMOVED, is_model_name, verdict_of
from airflow_tony._core.run_store.folder import RunFolder, read_record, write_record
from airflow_tony._core.run_store.plan import START_FROM_VARIABLE, Plan
from airflow_tony._errors import TonyError, UnavailableError

_IN_USE_SECONDS = 30 * 24 * 3600  # after a run's last sign of life, since a run that has failed may be retried
_MOST_RECORDS_OF_RUNS = 1000  # of removed models. What a person did is kept for good
_SCORING_MODEL_VARIABLE = "TONY_INPUT_MODEL"


def mark_in_use(plan: Plan, run: RunFolder, file_systems: FileSystems) -> None:
    for model, marker in _markers(plan, run, file_systems):
        if (model / PROVENANCE).stat():  # no other is ever removed
            write_record(marker, str(run.location))


def release(plan: Plan, run: RunFolder, file_systems: FileSystems) -> None:
    """It fails nothing, since a mark expires. The coordinator lacks the plug-ins for file systems, for one."""
    with suppress(TonyError):
        for _, marker in _markers(plan, run, file_systems):
            if marker.stat():
                marker.delete()


def remove_old(base: Location, keep: int, by: str, file_systems: FileSystems) -> list[str]:
    """Keeps the latest `keep` versions, and as many of each other verdict. Returns the names that it has removed."""
    listing, removed = Listing(base), []
    for model in _old(listing, keep):
        assert model.provenance
        if _is_in_use(base, model.name, file_systems):
            continue
        action = Action("remove", by, f"keep_versions is {keep}.", now_in(listing))
        # The record comes first: from then on no reader counts on the model, though its files go one by one.
        record = replace(model.provenance, data_date=model.data_date, removal=action)
        write_shared(base / f"{REMOVED}{model.name}", record, listing.group_of(model.name))
        (base / model.name).delete()
        removed.append(model.name)
    for name in listing.removed.keys() & listing.entries.keys():  # where a removal was cut short
        (base / name).delete()
    of_runs = [
        (each.removal.time, name)
        for name, each in listing.removed.items()
        if each.removal and not (each.action and each.action.source) and f"{REJECTED}{name}" not in listing.entries
    ]
    for _, name in sorted(of_runs)[:-_MOST_RECORDS_OF_RUNS]:
        (base / f"{REMOVED}{name}").delete()
    return removed


def _old(listing: Listing, keep: int) -> Iterator[Model]:
    """What another tool has written is never ours to remove."""
    by_verdict = defaultdict(list, {"published": listing.versions})
    for model in listing.models.values():
        if not model.is_version:
            by_verdict[verdict_of(model.name)].append(model)
    needed = [*listing.versions[-2:], listing.rollback_target]
    for model in (model for models in by_verdict.values() for model in models[:-keep]):
        awaits_approval = model.state == "held" and not listing.is_backfill(model.data_date)
        if model.provenance and model not in needed and not awaits_approval:
            yield model


def _markers(plan: Plan, run: RunFolder, file_systems: FileSystems) -> Iterator[tuple[Location, Location]]:
    for variable in (START_FROM_VARIABLE, _SCORING_MODEL_VARIABLE):
        if variable in plan.inputs and plan.inputs[variable].mode == "copy":
            model = file_systems.locate(plan.inputs[variable].uri)
            model = model if is_model_name(model.name) else model.parent
            if is_model_name(model.name):
                yield model, model.parent / f"{IN_USE}{run.key}-{model.name}"


def _is_in_use(base: Location, name: str, file_systems: FileSystems) -> bool:
    for entry in base.entries():
        if entry.name.startswith(IN_USE) and entry.name.removeprefix(IN_USE).partition("-")[2] == name:
            if base.age_seconds(entry) < _IN_USE_SECONDS or _was_written_lately(base / entry.name, file_systems):
                return True
            (base / entry.name).delete()
    return False


def _was_written_lately(marker: Location, file_systems: FileSystems) -> bool:
    try:
        location = file_systems.locate(read_record(marker, str) or "/")
        written_ms = RunFolder(location.parent.parent, location.name).last_written_ms()
        return location.store.now_ms() - written_ms < _IN_USE_SECONDS * 1000
    except UnavailableError:
        raise
    except TonyError:  # another user's run, or one on another cluster
        return False
