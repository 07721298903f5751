"""What the integrations read of a run beyond its status."""

from collections import deque
from typing import Any

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.status import Observation, read_status
from airflow_tony._core.client.timeline import Timeline, curves_of
from airflow_tony._core.run_store.endpoints import ChiefEndpoint, endpoints_folder, latest_endpoint
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.history import history_file, read_history
from airflow_tony._core.run_store.logs import EVENTS, LogReader
from airflow_tony._core.run_store.outputs import run_tensorboard
from airflow_tony._core.run_store.plan import Plan
from airflow_tony._core.run_store.records import ENDED, State
from airflow_tony._errors import TonyError

_TAIL_BYTES = 256 * 1024
_TAIL_LINES = 2000


class RunDetails:
    def __init__(self, backends: Backends, folder: RunFolder) -> None:
        self._backends = backends
        self._folder = folder

    def plan(self, seen: Observation) -> Plan:
        return self._folder.plan(seen.claim)

    def report(self) -> dict[str, Any]:
        """All that the Training tab shows, but for the logs."""
        folder, seen = self._folder, read_status(self._backends, self._folder)
        status, plan, timeline = seen.status, self.plan(seen), Timeline(folder, seen)
        tasks = [
            {
                **msgspec.to_builtins(task),
                **msgspec.to_builtins(timeline.latest.vitals.get(task.name, {})),
                "asked_memory_mib": (role := plan.roles[task.name.rpartition(".")[2].rpartition(":")[0]]).memory_mib,
                "asked_cores": role.vcores,
            }
            for task in status.tasks
        ]
        return {
            **status.to_dict(),
            "tasks": tasks,
            # A coordinator that has stopped writing makes every heartbeat older.
            "vitals_age_seconds": _age_seconds(history_file(folder, seen.epoch)) if seen.epoch else 0.0,
            "chief": str(plan.chief),
            "application_page": self.application_page(seen),
            "queued_because": seen.queued_because,
            "now_ms": None if status.has_ended else folder.location.store.now_ms(),
            "applications": timeline.applications,
            "try_records": [replace(each, owner=None) for each in timeline.tries],
            "marks": timeline.marks,
            "curves": timeline.curves,
            "earlier_curves": timeline.earlier_curves,
            "progress": timeline.latest.progress,
            "time_spent": timeline.time_spent,
        }

    def results(self) -> dict[str, Any]:
        """What is compared with other runs. It takes few reads, and does not ask the cluster."""
        folder, claim = self._folder, self._folder.latest_claim()
        if not claim:
            return {}
        found = folder.latest_state(claim.generation, claim.number)
        curves = curves_of(folder, [epoch for epoch in folder.epochs() if epoch.claim >= claim.generation])
        state = found[1] if found else State("pending", [])
        results = {"curves": curves, "step": state.step, "metrics": state.metrics, "is_final": state.state in ENDED}
        return results | ({"parameters": state.study.parameters} if state.study and state.study.parameters else {})

    def log_tail(self, source: str) -> dict[str, Any]:
        claim = self._folder.latest_claim()
        return _tail(LogReader(self._folder, claim.generation if claim else 1, [source]))

    def log_of_start(self, source: str, wanted: str | None) -> dict[str, Any]:
        """The end of a task's output in one start, by default its latest, and a list of its starts in every try."""
        reader = LogReader(self._folder, 1, [source])
        if source == EVENTS:  # which say themselves where a start begins
            return {**_tail(reader), "starts": [], "start": None}
        starts = {f"{epoch}/{number}": (epoch, number) for epoch, number in reader.starts()}
        chosen = wanted if wanted in starts else next(reversed(starts), None)
        reader.only_start = starts.get(chosen or "")
        listed = [{"id": name, "epoch": epoch, "number": number} for name, (epoch, number) in starts.items()]
        return {**_tail(reader), "starts": listed, "start": chosen}

    def packages(self) -> str:
        read_status(self._backends, self._folder)  # raises if there is no such run
        for epoch in reversed(self._folder.epochs()):
            if (file := self._folder.packages(epoch)).stat():
                return file.read().decode(errors="replace")
        raise TonyError(f"Run {self._folder.name} has recorded no packages. They are recorded when its tasks start.")

    def application_page(self, seen: Observation) -> str | None:
        application_id = seen.status.application_id
        return application_id and self._backends.cluster(seen.claim.cluster).page(application_id)

    def logs_page(self, seen: Observation) -> str | None:
        """The folder of the logs in the store's own file browser."""
        logs = seen.epoch and self._folder.epoch_folder(seen.epoch) / "logs"
        return logs.store.browse_url(logs.path) if logs else None

    def queue_wait_seconds(self, seen: Observation) -> float | None:
        """From the submit to the first start of the tasks."""
        marks = read_history(self._folder, seen.epoch).marks if seen.epoch and seen.status.state != "pending" else []
        return next((mark.seconds for mark in marks if mark.kind == "start"), None)

    def checkpoint_age_seconds(self, checkpoint: str) -> float:
        return _age_seconds(self._backends.file_systems.locate(checkpoint))

    def tensorboard_folder(self, seen: Observation) -> Location:
        return run_tensorboard(self._folder, seen.claim.generation)

    def endpoints_folder(self) -> Location:
        return endpoints_folder(self._folder)

    def chief_endpoint(self) -> ChiefEndpoint | None:
        return latest_endpoint(self._folder)


def _age_seconds(file: Location) -> float:
    return max(0.0, file.age_seconds(entry)) if (entry := file.stat()) else 0.0


def _tail(reader: LogReader) -> dict[str, Any]:
    lines = deque((line.text for line in reader.new_lines(final=True, most_bytes=_TAIL_BYTES)), _TAIL_LINES)
    return {"lines": list(lines), "is_cut": bool(reader.skipped_bytes) or len(lines) == _TAIL_LINES}
