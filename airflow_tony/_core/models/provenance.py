"""Gathers from a run's folder what its model was made from."""

import hashlib
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.publishing import COMPARISON_FILE, data_date_of_run
from airflow_tony._core.models.records import Comparison, Provenance
from airflow_tony._core.models.thresholds import misses
from airflow_tony._core.run_store.folder import RunFolder, read_record
from airflow_tony._core.run_store.history import read_history
from airflow_tony._core.run_store.plan import START_FROM_VARIABLE, ComparePlan, InputPlan, Plan
from airflow_tony._errors import InputError


class CompareError(InputError):
    pass


class _ComparisonFile(msgspec.Struct):
    settings: ComparePlan
    comparison: Comparison | None = None
    error: str | None = None


def provenance_of(
    plan: Plan, folder: RunFolder, generation: int, key: str, step: int | None, metrics: dict[str, float | None]
) -> Provenance:
    """`key` tells this model from the others of the run."""
    training = f"{folder.key}-{generation}"
    epochs = [each for each in folder.epochs() if each.claim >= generation]
    histories = [read_history(folder, each) for each in epochs]
    packages = None
    for epoch in epochs:
        with suppress(FileNotFoundError):
            packages = hashlib.sha256(folder.packages(epoch).read()).hexdigest()[:32]
    return Provenance(
        key=f"{training}-{key}",
        run=folder.name,
        step=step,
        metrics=metrics,
        started_from=plan.origin.uri if plan.origin else None,
        data_date=data_date_of_run(plan, folder, generation),
        training=training,
        sweep=plan.publishing.sweep,
        inputs={name: _summary(each) for name, each in inputs_of(plan).items()},
        code=plan.code and _digest(plan.code, plan),
        environment=_digest(plan.environment, plan) if plan.environment else plan.python,
        packages=packages,
        vcore_hours=round(sum(each.vcore_seconds for each in histories) / 3600, 6),
        gpu_hours=round(sum(each.gpu_seconds for each in histories) / 3600, 6),
        airflow=plan.airflow,
    )


def with_comparison(provenance: Provenance, plan: Plan, output: Location) -> Provenance:
    """A job that compares its models gets a verdict on each, so there a missed threshold is one more failure."""
    if not plan.publishing.compare:
        return provenance
    found = read_record(output / COMPARISON_FILE, _ComparisonFile)
    if not found or found.settings != plan.publishing.compare:  # as when a study is resumed after its best trial
        raise CompareError("compare: the model was not compared as the job now says. Start the run afresh.")
    if not (comparison := found.comparison):
        raise CompareError(f"compare: {found.error}")
    failures = filter(None, [misses(plan.thresholds, provenance.metrics), *comparison.failures])
    return replace(provenance, comparison=replace(comparison, failures=list(failures)))


def inputs_of(plan: Plan) -> Mapping[str, InputPlan]:
    given = {name: each for name, each in plan.inputs.items() if name != START_FROM_VARIABLE}
    return {name.removeprefix("TONY_INPUT_").lower(): each for name, each in given.items()}


def _summary(given: InputPlan) -> dict[str, Any]:
    """The list of files may be long, so it has a file of its own."""
    fields = msgspec.to_builtins(replace(given, files=[]))
    told = {name: value for name, value in fields.items() if value and name not in ("is_file", "row_filter")}
    if table := given.table:
        told["table"] = {name: getattr(table, name) for name in ("name", "kind", "snapshot", "committed_ms")}
    return {**told, "files": len(given.files), "bytes": sum(file.size for file in given.files)}


def _digest(uri: str, plan: Plan) -> str:
    """A bundle is named after its content. An archive that the user has put on HDFS is known only by its URI."""
    name = posixpath.basename(uri)
    is_bundle = posixpath.basename(posixpath.dirname(uri)) == "bundles" and name in plan.bundles
    return name.partition(".")[0].rpartition("-")[2] if is_bundle else uri
