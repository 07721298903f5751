"""Finds old runs and unused bundles, and removes them without a lock: a submit may come at any moment."""

import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from airflow_tony._backends.clusters.interface import JARS_FOLDER
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.status import Status, UnknownRunError, read_status
from airflow_tony._core.run_store.folder import RunFolder, run_entries, runs_folder
from airflow_tony._core.run_store.outbox import Outbox
from airflow_tony._core.run_store.plan import START_FROM_VARIABLE, Plan
from airflow_tony._errors import TonyError, UnavailableError

_HIDDEN_PREFIX = ".removing-"
_IN_PROGRESS_SECONDS = 3600  # for what a submit or another clean may be in the middle of
_PARALLEL_READS = 8


@dataclass(frozen=True)
class RunInfo:
    name: str
    state: str
    age: timedelta
    kept_because: str | None = None
    claim: int | None = None
    application: tuple[str, str] | None = None  # its cluster and its id
    job: str | None = None
    succeeded_ms: int | None = None
    data_date_ms: float | None = None
    bundles: frozenset[str] | None = frozenset()  # None if its plan cannot be read
    needed_runs: frozenset[str] = frozenset()  # whose files it has yet to read


@dataclass(frozen=True)
class CleanupPlan:
    runs: list[RunInfo]
    unused_bundles: dict[str, int] = field(default_factory=dict)  # with their sizes
    leftovers: list[Location] = field(default_factory=list)  # of an upload or a clean that was interrupted

    @property
    def old_runs(self) -> list[RunInfo]:
        return [run for run in self.runs if not run.kept_because]


def plan_cleanup(backends: Backends, older_than: timedelta, retry_window: timedelta) -> CleanupPlan:
    bundles = [entry for entry in backends.bundles.entries() if not entry.name.startswith(".")]
    now_ms = backends.root.store.now_ms()
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        runs = list(pool.map(lambda entry: _examine(backends, entry.name, now_ms), run_entries(backends.root)))
    successes = sorted((run for run in runs if run.succeeded_ms), key=lambda run: run.succeeded_ms or 0)
    latest = {run.job: run.name for run in successes}
    by_data_date = sorted(successes, key=lambda run: run.data_date_ms or run.succeeded_ms or 0)
    newest = {run.job: run.name for run in by_data_date}  # another one after a backfill

    unsent = {each.run for each in Outbox(backends.root).pending()}

    def reason_to_keep(run: RunInfo) -> str | None:
        if run.kept_because:
            return run.kept_because
        if run.name in (latest.get(run.job), newest.get(run.job)):
            return "the latest success"
        if run.name in unsent:
            return "not yet in MLflow"
        if run.claim is not None and run.state != "succeeded" and run.age < retry_window:
            return "may be retried"
        is_being_submitted = run.claim is None and run.age.total_seconds() < _IN_PROGRESS_SECONDS
        return "recent" if run.age < older_than or is_being_submitted else None

    runs = [replace(run, kept_because=reason_to_keep(run)) for run in runs]
    needed = {name for run in runs if run.kept_because for name in run.needed_runs}
    runs = [
        replace(run, kept_because=run.kept_because or "needed by another run") if run.name in needed else run
        for run in runs
    ]
    leftovers = list(_leftovers(backends, now_ms))
    needs = [run.bundles for run in runs if run.kept_because]
    if None in needs:
        return CleanupPlan(runs, leftovers=leftovers)
    used = {name for need in needs for name in need or ()}
    before_ms = now_ms - older_than.total_seconds() * 1000
    is_old = [not older_than or entry.modified_ms < before_ms for entry in bundles]
    unused = {each.name: each.size for each, old in zip(bundles, is_old, strict=True) if old and each.name not in used}
    return CleanupPlan(runs, unused, leftovers)


def clean_up(backends: Backends, found: CleanupPlan) -> Iterator[str]:
    """Yields the name of each thing that is gone. One that came into use since the plan was made stays."""
    for leftover in found.leftovers:
        leftover.delete()
        yield leftover.name
    yield from _remove_runs(backends, found)
    candidates = found.unused_bundles.keys() - _bundles_in_use(backends, found)
    for name in _remove_unused(backends.bundles, candidates, lambda: _bundles_in_use(backends, found)):
        _remove_unpacked(backends, name)
        yield name
    if not run_entries(backends.root):  # every run on YARN needs the application master's jars
        folder = backends.root / JARS_FOLDER
        jars = {entry.name for entry in folder.entries() if not entry.name.startswith(".")}
        _remove_unused(folder, jars, lambda: jars if run_entries(backends.root) else set())


def _remove_unused(folder: Location, names: set[str], find_in_use: Callable[[], set[str]]) -> list[str]:
    # Hide them first. A submit that claims after this uploads its own; one that has claimed is seen below.
    hidden = {name: moved for name in sorted(names) if (moved := _hide(folder / name))}
    in_use = set(hidden)
    try:
        in_use = find_in_use()
    finally:
        for name in in_use & hidden.keys():
            hidden[name].store.rename(hidden[name].path, (folder / name).path, False)
    for moved in hidden.values():
        moved.delete()
    return [name for name in hidden if name not in in_use]


def _leftovers(backends: Backends, now_ms: int) -> Iterator[Location]:
    for folder in (runs_folder(backends.root), backends.bundles, backends.root / JARS_FOLDER):
        for entry in folder.entries():
            hidden = re.match(rf"{re.escape(_HIDDEN_PREFIX)}(\d+)-", entry.name)
            left_ms = int(hidden[1]) if hidden else entry.modified_ms
            if (hidden or entry.name.startswith(".unfinished-")) and now_ms - left_ms > _IN_PROGRESS_SECONDS * 1000:
                yield folder / entry.name


def _needed_runs(backends: Backends, plan: Plan, status: Status) -> frozenset[str]:
    """A live run may yet lose its checkpoints. One that has ended goes on from its own, if it has one."""
    if status.state == "succeeded":
        return frozenset()
    needs_origin = not (status.has_ended and status.checkpoint)
    inputs = [each for name, each in plan.inputs.items() if needs_origin or name != START_FROM_VARIABLE]
    uris = [
        *(file.uri for each in inputs for file in each.files),
        *(each.uri for each in inputs),
        *(link.uri for role in plan.roles.values() for link in role.links),
        plan.origin.uri if plan.origin and needs_origin else "",
        plan.environment or "",
    ]
    prefix = f"{runs_folder(backends.root)}/"
    return frozenset(uri.removeprefix(prefix).partition("/")[0] for uri in uris if uri.startswith(prefix))


def _examine(backends: Backends, name: str, now_ms: int) -> RunInfo:
    folder = RunFolder(backends.root, name)
    age = timedelta(milliseconds=max(0, now_ms - folder.last_written_ms()))
    try:
        seen = read_status(backends, folder)
        plan, success = folder.plan(seen.claim), folder.last_success()
    except UnknownRunError:
        return RunInfo(name, "never submitted", age)
    except UnavailableError:
        raise
    except TonyError as error:
        return RunInfo(name, "unknown", age, f"cannot be read, so no bundle is removed: {error}", bundles=None)
    status = seen.status
    return RunInfo(
        name=name,
        state=status.state,
        age=age,
        kept_because=None if status.has_ended else "alive",
        claim=seen.claim.number,
        application=(seen.claim.cluster, status.application_id) if status.application_id else None,
        job=plan.name,
        succeeded_ms=success.modified_ms if success else None,
        data_date_ms=plan.data_date.timestamp() * 1000 if plan.data_date else None,
        bundles=plan.bundles,
        needed_runs=_needed_runs(backends, plan, status),
    )


def _bundles_in_use(backends: Backends, found: CleanupPlan) -> set[str]:
    if not found.unused_bundles:
        return set()
    planned, used = {run.name: run for run in found.runs}, set[str]()
    for entry in run_entries(backends.root):
        folder, run = RunFolder(backends.root, entry.name), planned.get(entry.name)
        if run and run.kept_because and run.claim == folder.latest_claim_number():
            used |= run.bundles or set()
        elif claim := folder.latest_claim():
            used |= folder.plan(claim).bundles
    return used


def _remove_runs(backends: Backends, found: CleanupPlan) -> Iterator[str]:
    needed = _runs_needed_since(backends, found) if found.old_runs else set()
    # Hide them first. A submit that looks after this is refused; one that has claimed is seen below.
    hidden = {run: moved for run in found.old_runs if run.name not in needed and (moved := _hide_run(backends, run))}
    needed = {run.name for run in hidden}
    try:
        needed = _runs_needed_since(backends, found) if hidden else needed
    finally:
        for run in [run for run in hidden if run.name in needed]:
            hidden.pop(run).move_to(runs_folder(backends.root) / run.name)
    for run, moved in hidden.items():
        moved.delete()
        if run.application:
            backends.cluster(run.application[0]).clean_up(run.application[1])
        yield run.name


def _runs_needed_since(backends: Backends, found: CleanupPlan) -> set[str]:
    """By the runs that have been submitted since the plan was made."""
    claims, needed = {run.name: run.claim for run in found.runs}, set[str]()
    for entry in run_entries(backends.root):
        if RunFolder(backends.root, entry.name).latest_claim_number() != claims.get(entry.name):
            needed |= _examine(backends, entry.name, 0).needed_runs
    return needed


def _hide_run(backends: Backends, run: RunInfo) -> Location | None:
    folder = RunFolder(backends.root, run.name)
    if folder.latest_claim_number() != run.claim or not (moved := _hide(folder.location)):
        return None
    if RunFolder(backends.root, moved.name).latest_claim_number() != run.claim:
        moved.move_to(folder.location)
        return None
    return moved


def _hide(location: Location) -> Location | None:
    """A rename within the folder is atomic, keeps a file's time, and works under a full quota."""
    moved = location.parent / f"{_HIDDEN_PREFIX}{location.store.now_ms()}-{uuid.uuid4().hex}"
    with suppress(FileNotFoundError):
        return moved if location.store.rename(location.path, moved.path, False) else None
    return None


def _remove_unpacked(backends: Backends, bundle: str) -> None:
    """The local cluster's copy. YARN trims its own."""
    if backends.root.is_local:
        for path in Path(backends.root.path, "applications/unpacked").glob(f"{bundle}-*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
