"""Answers each of the script's requests. Only the executor knows the run folder."""

import os
import secrets
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from airflow_tony._backends.storage.location import Location, file_chunks
from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.run_store.endpoints import ChiefEndpoint, announce, latest_endpoint
from airflow_tony._core.run_store.records import FEED_FAILED, StopRequest
from airflow_tony._core.run_store.scores import ScoresFolder, output_of
from airflow_tony._errors import InputError
from airflow_tony._host import listen_address, reserve_port
from airflow_tony.runtime.executor.checkpoints.evaluator_download import EvaluatorDownloader
from airflow_tony.runtime.executor.checkpoints.watch import CheckpointWatch
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.runtime.executor.script.inputs import ScriptInputs
from airflow_tony.runtime.executor.script.models import ScriptModels
from airflow_tony.runtime.executor.script.progress import Progress
from airflow_tony.training import _protocol as script


class ScriptHandler:
    def __init__(
        self, context: ExecutorContext, start: int, downloader: EvaluatorDownloader, progress: Progress
    ) -> None:
        self.checkpoints: CheckpointWatch | None = None  # set at the launch, unless the task runs alone
        self._context = context
        self._plan, self._claim = context.assignment.plan, context.assignment.address.claim
        self._start_id = "{:06}-{:02}-{:03}-{:06}".format(*context.assignment.epoch, start)
        self._downloader = downloader
        self._progress = progress
        self._inputs = ScriptInputs(context)
        self._models = ScriptModels(context)

    def answer(self, request: script.Request[Any]) -> object:
        folder, progress, inputs = self._context.folder, self._progress, self._inputs
        match request:
            case script.ReportProgress():
                progress.add(request)
                if request.commit and self.checkpoints:
                    self.checkpoints.commit(progress.step)
            case script.ReportActivity():
                progress.pulses += 1
            case script.ReportServing():
                progress.is_serving = True
            case script.ReportSavesWhenStopped(saves):
                progress.saves_when_stopped = saves
            case script.CommitCheckpoint(step) if self.checkpoints:
                self.checkpoints.commit(step)
            case script.UseExplicitCommits() if self.checkpoints:
                self.checkpoints.commit_only_when_asked()
            case script.GetIdentity():
                return self._identity()
            case script.GetNextCheckpoint(after):
                return self._downloader.next_checkpoint(after)
            case script.GetSharedValue(key):
                return inputs.shared_value(key)
            case script.SetSharedValue(key, value):
                return inputs.share_value(key, value)
            case script.ListInput(variable, path):
                return inputs.files(variable, path)
            case script.GetLiveInput(variable):
                return inputs.live_settings(variable)
            case script.ListCommittedFiles(variable, after):
                is_finished = self._is_finish_requested()  # first, so that no file is missed
                readable = msgspec.to_builtins(inputs.committed_files(variable, after))
                return script.CommittedFiles(readable=readable, is_finished=is_finished)
            case script.FailFeed(reason) if not retry_outages(partial(folder.stop_request, self._claim)):
                retry_outages(partial(folder.request_stop, self._claim, StopRequest(reason, kind=FEED_FAILED)))
            case script.ReserveEndpoint():
                return self._reserve_endpoint()
            case script.AnnounceEndpoint():
                retry_outages(partial(announce, folder, self._endpoint))
            case script.FindEndpoint():
                return self._find_endpoint()
            case script.IsFinishRequested():
                return self._is_finish_requested()
            case script.PublishModel(path):
                return self._models.publish(path, progress.step, progress.metrics)
            case script.GetBaseline():
                return self._models.baseline()
            case script.GetOutputTable():
                return msgspec.to_builtins(self._plan.scores and self._plan.scores.table)
            case script.ListScoredParts():
                return [entry.name for entry in retry_outages(self._scored_parts().entries)]
            case script.StoreScoredPart(path):
                part = self._scored_parts() / Path(path).name
                retry_outages(lambda: part.publish(file_chunks(Path(path)), replace=True))
        return None

    def _identity(self) -> script.StartIdentity:
        run = f"{self._context.folder.key}-{self._context.assignment.generation}"
        if has_origin := bool(self._plan.origin and self._plan.origin.checkpoint):
            run = self._inputs.share_value("run id", run)  # the first, since the key changes when the root is moved
        return {"run": run, "has_origin": has_origin, "start": self._start_id}

    def _is_finish_requested(self) -> bool:
        return retry_outages(partial(self._context.folder.is_finish_requested, self._claim))

    def _reserve_endpoint(self) -> script.ReservedEndpoint:
        host, token = os.environ["TONY_HOST"], secrets.token_urlsafe(32)
        certificate, key = (Path(os.environ[name]).read_text() for name in ("TONY_CERTIFICATE", "TONY_KEY"))
        with reserve_port(listen_address(host), within=self._context.assignment.address.ports) as held:
            address, port = held.getsockname()
        self._endpoint = ChiefEndpoint(self._start_id, host, port, certificate, token)
        return {"host": host, "address": f"{address}:{port}", "certificate": certificate, "key": key, "token": token}

    def _find_endpoint(self) -> script.EndpointAddress | None:
        found = retry_outages(partial(latest_endpoint, self._context.folder))
        runs_alone = self._context.assignment.role.runs_alone  # and so has other starts
        if not (found and (runs_alone or found.start == self._start_id)):
            return None
        return {"host": found.host, "port": found.port, "certificate": found.certificate, "token": found.token}

    def _scored_parts(self) -> Location:
        context, scores = self._context, self._plan.scores
        if not scores:
            raise InputError("Only a scoring job can store scored parts.")
        output = context.file_systems.locate(output_of(scores, "any"))  # the parts lie beside it
        return ScoresFolder(output, context.folder, context.assignment.generation).parts
