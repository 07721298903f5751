"""Tells the script which files an input has, and keeps the values that all tasks share."""

import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.inputs.commits import CommitTracker
from airflow_tony._core.inputs.listing import ReadableInput, list_input
from airflow_tony._core.inputs.unchanged import advice_for, check_unchanged
from airflow_tony._core.run_store.folder import read_record, write_record
from airflow_tony._core.run_store.plan import FEED_SCHEME, InputPlan
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.training._protocol import LiveInputSettings

_LISTING = "listing of "
_START_AFRESH = "Start the run afresh, or add the path to the job's inputs, so that a new try notices such a change."
_KEEP_FILES = "Keep a stream's files until the training has read them."
_HEARTBEAT_TIMEOUTS_OF_SILENCE = 2


class ScriptInputs:
    def __init__(self, context: ExecutorContext) -> None:
        self._context = context
        self._plan = context.assignment.plan
        self._commits: dict[str, CommitTracker] = {}
        self._lock = threading.Lock()

    def files(self, variable: str, path: str) -> ReadableInput:
        context, plan = self._context, self._plan
        if variable in plan.inputs and plan.inputs[variable].mode == "copy":
            copies = str(context.workspace.input_folder(variable))
            return ReadableInput.of(plan.inputs[variable].files, context.file_systems, copies)
        if variable in plan.inputs:  # the assignment lists only what this task had to copy
            claim = retry_outages(lambda: context.folder.claim(context.assignment.address.claim))
            assert claim
            listed = retry_outages(lambda: context.folder.plan(claim)).inputs[variable]
            advice = advice_for(listed.table)
        elif Path(path).is_absolute() and Path(path).resolve().is_relative_to(context.workspace.container):
            # Each task has its own copy, with its own modification time.
            files = list_input(path, "stream", context.file_systems).files
            return ReadableInput.of([replace(file, modified_ms=None) for file in files], context.file_systems)
        else:
            listed, advice = self._listed_once(path), _START_AFRESH
        if context.assignment.is_chief and not listed.table:  # the submitter has checked a table
            retry_outages(lambda: check_unchanged(listed, context.file_systems, advice))
        readable = ReadableInput.of(listed.files, context.file_systems, advice=advice)
        return replace(readable, table=listed.table, row_filter=listed.row_filter)

    def committed_files(self, variable: str, after: int) -> ReadableInput:
        file_systems = self._context.file_systems
        with self._lock:
            commits = self._commits.setdefault(
                variable, CommitTracker(file_systems.locate(self._plan.inputs[variable].uri))
            )
            retry_outages(commits.look)
        return ReadableInput.of(commits.files[after:], file_systems, advice=_KEEP_FILES)

    def live_settings(self, variable: str) -> LiveInputSettings:
        given = self._plan.inputs[variable]
        return {
            "variable": variable,
            "name": given.uri.removeprefix(FEED_SCHEME),
            "mode": given.mode,
            "timeout_seconds": given.timeout_seconds,
            "silence_seconds": self._plan.policy.heartbeat_seconds * _HEARTBEAT_TIMEOUTS_OF_SILENCE,
        }

    def shared_value(self, key: str) -> Any:
        return retry_outages(lambda: read_record(self._note(key), object))

    def share_value(self, key: str, value: object) -> Any:
        """Returns the first value that any task gave for the key."""
        retry_outages(lambda: write_record(self._note(key), value, replace=False))
        return self.shared_value(key)

    def _note(self, key: str) -> Location:
        """A study's trials read the same files. All else may depend on their parameters."""
        folder = self._context.folder
        return (folder.whole if key.startswith(_LISTING) else folder).note(self._context.assignment.generation, key)

    def _listed_once(self, path: str) -> InputPlan:
        """So that every task and every start has the same files."""
        key = _LISTING + path
        found = self.shared_value(key) or self.share_value(
            key, retry_outages(lambda: list_input(path, "stream", self._context.file_systems))
        )
        return msgspec.convert(found, InputPlan)
