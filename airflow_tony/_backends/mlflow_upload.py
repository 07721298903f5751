"""Brings one run up to date in MLflow. It sends only what the server lacks, so it is safe to repeat.

It is a process of its own, with an `Upload` on its standard input: MLflow's client takes its login from the
environment, which all tasks of a triggerer share, and a process can be given a deadline. Only `main` imports MLflow.
"""

import logging
import math
import os
import posixpath
import re
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

UNREACHABLE_STATUS = 75
_KEY_TAG, _SENT_TAG, _DATE_TAG, _PARENT_TAG = "tony.key", "tony.sent", "tony.data_date", "mlflow.parentRunId"
_ARTIFACT = "model"
_LONGEST_VALUE, _BATCH = 5000, 100


class TrackedRun(msgspec.Struct, frozen=True):
    key: str  # by which it is found again. Letters, digits and hyphens
    name: str
    status: str  # RUNNING, FINISHED, FAILED or KILLED
    ending: str  # differs for each time that it has ended, and is empty while it runs
    start_ms: int
    end_ms: int | None
    parameters: dict[str, str]
    tags: dict[str, str]
    curves: dict[str, list[tuple[int, float | str]]]
    metrics: dict[str, float | None]  # the last values
    step: int | None


class Upload(msgspec.Struct, frozen=True):
    experiment: str
    run: TrackedRun
    trials: list[TrackedRun]
    output: str | None = None  # a local folder
    registered_name: str | None = None
    variables: dict[str, str] = {}  # MLflow's own, with the server and the login


class _Uploader:
    def __init__(self, client: Any, entities: Any, experiment: str) -> None:
        self._client, self._entities = client, entities
        found = client.get_experiment_by_name(experiment)
        self._experiment = found.experiment_id if found else client.create_experiment(experiment)

    def send(self, upload: Upload) -> str:
        run = upload.run
        stored = self._search(_KEY_TAG, run.key).get(run.key) or self._create(run, {})
        run_id = stored.info.run_id
        if not _is_complete(stored, run):
            self._log(stored, run)
            children = self._search(_PARENT_TAG, run_id) if upload.trials else {}
            for trial in upload.trials:
                child = children.get(trial.key) or self._create(trial, {_PARENT_TAG: run_id})
                if not _is_complete(child, trial):
                    self._log(child, trial)
                    self._conclude(child, trial)
            if upload.output:
                self._log_model(stored, upload, Path(upload.output))
            self._conclude(stored, run)
        return f"#/experiments/{self._experiment}/runs/{run_id}"

    def _search(self, tag: str, value: str) -> dict[str, Any]:
        found = self._client.search_runs([self._experiment], f"tags.`{tag}` = '{value}'", max_results=1000)
        return {each.data.tags.get(_KEY_TAG): each for each in found}

    def _create(self, run: TrackedRun, tags: dict[str, str]) -> Any:
        return self._client.create_run(self._experiment, run.start_ms, {_KEY_TAG: run.key, **tags}, run.name)

    def _log(self, stored: Any, run: TrackedRun) -> None:
        known, tags, parameters = stored.data, dict(run.tags), []
        for name, value in {_name(name): value[:_LONGEST_VALUE] for name, value in run.parameters.items()}.items():
            if name not in known.params:
                parameters.append(self._entities.Param(name, value))
            elif known.params[name] != value:  # MLflow lets no parameter change
                tags[f"tony.changed.{name}"] = value
        wanted = {_name(name): value[:_LONGEST_VALUE] for name, value in tags.items()}
        batches = {
            "params": parameters,
            "tags": [self._entities.RunTag(*each) for each in wanted.items() if each not in known.tags.items()],
            "metrics": [each for name in {*run.curves, *run.metrics} for each in self._new_points(stored, run, name)],
        }
        for kind, entities in batches.items():
            size = _BATCH * 10 if kind == "metrics" else _BATCH
            for first in range(0, len(entities), size):
                self._client.log_batch(stored.info.run_id, **{kind: entities[first : first + size]})

    def _new_points(self, stored: Any, run: TrackedRun, metric: str) -> list[Any]:
        name, now_ms = _name(metric), int(time.time() * 1000)
        history = self._client.get_metric_history(stored.info.run_id, name) if name in stored.data.metrics else []
        sent = {each.step: each.value for each in sorted(history, key=lambda each: each.timestamp)}
        points = {step: float(value) for step, value in run.curves.get(metric, [])}
        last = run.metrics.get(metric)
        if metric in run.metrics and (run.ending or not points):
            # MLflow shows the value at the highest step, which must be that of the final model.
            highest = max([*sent, *points], default=0)
            if not _is_same(points.get(highest, math.nan), math.nan if last is None else last) or not points:
                step = max(highest, run.step or 0)
                points[step + (step in points)] = math.nan if last is None else last
        return [
            self._entities.Metric(name, value, now_ms, step)
            for step, value in points.items()
            if step not in sent or not _is_same(sent[step], value)
        ]

    def _log_model(self, stored: Any, upload: Upload, output: Path) -> None:
        run_id, name = stored.info.run_id, upload.registered_name
        _describe_saved_model(output, run_id)
        self._client.log_artifacts(run_id, str(output), _ARTIFACT)
        if not name:
            return
        named = f"name = '{name}'"
        if not self._client.search_registered_models(named):
            self._client.create_registered_model(name)
        tags = {**upload.run.tags, _SENT_TAG: upload.run.ending}
        own = self._client.search_model_versions(f"run_id = '{run_id}'")
        if any(each.name == name and each.tags.get(_SENT_TAG) == upload.run.ending for each in own):
            return
        latest = self._client.search_model_versions(named, 1, ["version_number DESC"])
        if not any(each.tags.get(_DATE_TAG, "") > tags[_DATE_TAG] for each in latest):  # as in a folder of versions
            tags = {_name(key): value[:_LONGEST_VALUE] for key, value in tags.items()}
            self._client.create_model_version(name, f"{stored.info.artifact_uri}/{_ARTIFACT}", run_id, tags)

    def _conclude(self, stored: Any, run: TrackedRun) -> None:
        if run.ending:
            self._client.set_terminated(stored.info.run_id, run.status, run.end_ms)
            self._client.set_tag(stored.info.run_id, _SENT_TAG, run.ending)
        elif stored.info.status != run.status:
            self._client.update_run(stored.info.run_id, run.status)


def _is_complete(stored: Any, run: TrackedRun) -> bool:
    return bool(run.ending) and stored.data.tags.get(_SENT_TAG) == run.ending


def _is_same(one: float, other: float) -> bool:
    """MLflow's database keeps the largest number in place of infinity."""
    return one == other or not any(abs(each) < sys.float_info.max for each in (one, other))


def _name(text: str) -> str:
    """MLflow takes only these characters, and only what is a plain relative path."""
    name = re.sub(r"[^\w.\-/ ]", "_", text)[:230]
    is_plain = posixpath.normpath(name) == name and not name.startswith((".", "/"))
    return name if is_plain else re.sub(r"[./]", "_", name) or "_"


def _describe_saved_model(output: Path, run_id: str) -> None:
    """So that MLflow can load it. Of its TensorFlow flavor's kinds, only this one calls a serving signature."""
    from mlflow.models import Model

    found = sorted(output.glob("**/saved_model.pb"), key=lambda path: len(path.parts))
    if found and not (output / "MLmodel").exists():
        model = Model(_ARTIFACT, run_id).add_flavor("python_function", loader_module="mlflow.tensorflow")
        model.add_flavor(
            "tensorflow",
            saved_model_dir=str(found[0].parent.relative_to(output)),
            meta_graph_tags=["serve"],
            signature_def_key="serving_default",
            model_type="tf1-estimator",
        ).save(str(output / "MLmodel"))


def main() -> int:
    """The last line of its output is the run's place in the server's pages, or else the error."""
    upload = msgspec.json.decode(sys.stdin.buffer.read(), type=Upload)
    os.environ.update(upload.variables)
    logging.disable(logging.WARNING)
    from mlflow import MlflowClient, entities
    from mlflow.exceptions import MlflowException, RestException

    uploader = None
    try:
        uri = os.environ["MLFLOW_TRACKING_URI"]
        uploader = _Uploader(MlflowClient(uri, uri), entities, upload.experiment)
        print(uploader.send(upload))
    except MlflowException as error:
        print(" ".join(str(error).split()))
        return 1 if uploader or isinstance(error, RestException) else UNREACHABLE_STATUS
    return 0


if __name__ == "__main__":
    sys.exit(main())
