"""Publishes a model while the script trains, and fetches the one that it is compared with."""

import shutil
import uuid
from functools import partial

import msgspec

from airflow_tony._backends.storage.retries import retry_outages, transfer_each
from airflow_tony._core.models.delivery import apply_retention, deliver
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.provenance import provenance_of
from airflow_tony._core.models.publishing import KERAS_FILE, data_date_of_run
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.models.sweeps import baseline_of
from airflow_tony._core.models.thresholds import misses
from airflow_tony._core.models.verdicts import verdict_text
from airflow_tony._errors import InputError
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.training._protocol import Baseline, PublishResult


class ScriptModels:
    def __init__(self, context: ExecutorContext) -> None:
        self._context = context
        self._plan = context.assignment.plan
        self._fetched: str | None = None

    def publish(self, path: str, step: int | None, metrics: dict[str, float | None]) -> PublishResult:
        context, folder, file_systems = self._context, self._context.folder, self._context.file_systems
        if not self._plan.publish_to:
            raise InputError("The script calls training.publish(), but the job has no publish_to. Add it to the job.")
        if context.trial:
            return {"uri": None, "text": "Not publishing this model: a study publishes its best trial, at its end."}
        if missed := misses(self._plan.thresholds, metrics):
            return {"uri": None, "text": f"Not publishing this model: {missed}"}
        claim = retry_outages(partial(folder.claim, context.assignment.address.claim))
        assert claim
        plan = retry_outages(partial(folder.plan, claim))  # the assignment lists only the files that this task copies
        key = uuid.uuid4().hex
        provenance = retry_outages(partial(provenance_of, plan, folder, claim.generation, key, step, metrics))
        done = retry_outages(partial(deliver, plan, provenance, file_systems.locate(path), file_systems))
        lines = verdict_text(done.uri, done.reason), apply_retention(plan, folder.name, file_systems)
        return {"uri": done.published, "text": "\n".join(filter(None, lines))}

    def baseline(self) -> Baseline | None:
        context, plan = self._context, self._plan
        if not (plan.publish_to and plan.publishing.compare):
            return None
        base, copy = context.file_systems.locate(plan.publish_to), context.workspace.container / "baseline"
        date = retry_outages(partial(data_date_of_run, plan, context.folder, context.assignment.generation))
        settings = msgspec.to_builtins(plan.publishing.compare)
        like = Provenance("", context.folder.name, None, {}, None, date, sweep=plan.publishing.sweep)
        if not (model := baseline_of(retry_outages(partial(Listing, base)), like)):
            return {"settings": settings, "name": None, "path": None, "is_trial": bool(context.trial)}
        if model.name != self._fetched:
            self._fetched, source, target = None, base / model.name, context.file_systems.locate(str(copy))
            shutil.rmtree(copy, ignore_errors=True)
            files = retry_outages(lambda: [name for name, entry in source.tree() if not entry.is_folder])
            transfer_each(lambda name: (target / name).create((source / name).chunks()), set(files) - {KERAS_FILE})
            self._fetched = model.name
        return {"settings": settings, "name": model.name, "path": str(copy), "is_trial": bool(context.trial)}
