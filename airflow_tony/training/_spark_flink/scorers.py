"""Predictions for a table: from a model that this process loads, or from a running job."""

import json
import logging
import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from .._errors import DataError
from .._live.client import TaskClient
from .folders import SharedFolder

_MODELS_KEPT = 2
_Answer = TypeVar("_Answer")
_scorers: dict[str, "LocalScorer | RemoteScorer"] = {}


def scorer(where: Mapping[str, Any]) -> "LocalScorer | RemoteScorer":
    """The same one for as long as the worker lives."""
    key = json.dumps([where["path"], where["signature"], where["stamp"]])
    _scorers[key] = (
        _scorers.pop(key) if key in _scorers else RemoteScorer(where) if where["is_run"] else LocalScorer(where)
    )
    for old in list(_scorers)[:-_MODELS_KEPT]:
        del _scorers[old]
    return _scorers[key]


class LocalScorer:
    """With `refresh_seconds`, the path is a folder of versions, and each new one is loaded."""

    def __init__(self, where: Mapping[str, Any]) -> None:
        self._folder, self._signature = SharedFolder(where["path"], where["store"]), where["signature"]
        self._refresh_seconds, self._checked_at = where.get("refresh_seconds"), time.monotonic()
        self.version = self._tried = self._newest() if self._refresh_seconds else None
        self._predictor = self._load(self.version)

    def describe(self, names: Sequence[str], columns: list[str] | None) -> dict[str, Any]:
        return dict(self._predictor.describe(names, columns))

    def predict(self, table: pa.Table, columns: list[str] | None, batch_size: int) -> pa.Table:
        if time.monotonic() - self._checked_at > (self._refresh_seconds or math.inf):
            self._refresh(table.column_names, columns)
        return self._predictor.predict(table, columns, batch_size)

    def _refresh(self, names: Sequence[str], columns: list[str] | None) -> None:
        """A stream must not stop for a version that is bad, or for HDFS."""
        try:
            if (newest := self._newest()) not in (None, self._tried):
                before, self._tried = self._tried, newest
                try:
                    predictor = self._load(newest)
                except ConnectionError:
                    self._tried = before
                    raise
                if predictor.describe(names, columns)["outputs"] != self.describe(names, columns)["outputs"]:
                    raise DataError(f"version {newest} has different outputs")
                self._predictor, self.version = predictor, newest
        except Exception as error:
            logging.getLogger("airflow_tony").warning("Keeping version %s of the model: %s", self.version, error)
        self._checked_at = time.monotonic()

    def _newest(self) -> str | None:
        versions = (name for name in self._folder.entries() if name.isascii() and name.isdigit())
        return max(versions, key=int, default=None)

    def _load(self, version: str | None) -> Any:
        from .._export.predictor import Predictor

        with tempfile.TemporaryDirectory() as scratch:
            (self._folder / version if version else self._folder).download(Path(scratch), skipping="model.keras")
            return Predictor.load(Path(scratch), self._signature)


class RemoteScorer:
    """The path is the folder that holds the address of the run's chief. Calls wait through the job's restarts."""

    version = None

    def __init__(self, where: Mapping[str, Any]) -> None:
        self._endpoints = SharedFolder(where["path"], where["store"])
        self._run, self._seconds = where["run"], where["seconds"]
        self._client: TaskClient | None = None

    def describe(self, names: Sequence[str], columns: list[str] | None) -> dict[str, Any]:
        return dict(self._retrying(lambda client: client.ask("describe", names=names, columns=columns)))

    def predict(self, table: pa.Table, columns: list[str] | None, batch_size: int) -> pa.Table:
        details = {"columns": columns, "batch_size": batch_size}
        return self._retrying(lambda client: client.exchange("predict", table, **details)[1])

    def _retrying(self, call: Callable[[TaskClient], _Answer | None]) -> _Answer:
        deadline = time.monotonic() + self._seconds
        while True:
            cause = "Its script has not reached training.serve"
            try:
                self._client = self._client or self._connect()
                if self._client and (answer := call(self._client)) is not None:
                    return answer
            except ConnectionError as error:
                self._client, cause = None, str(error)
            if time.monotonic() > deadline:
                raise ConnectionError(f"Run {self._run} has served nothing for {self._seconds:g} s. {cause}.")
            time.sleep(0.5)

    def _connect(self) -> TaskClient | None:
        files = {name: size for name, size in self._endpoints.entries().items() if size and name[0] != "."}
        with suppress(DataError):  # it was removed for a later one
            if latest := max(files, default=None):
                return TaskClient(json.loads(self._endpoints.file(latest, files[latest]).head(1 << 20)))
        return None
