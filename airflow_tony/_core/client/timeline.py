"""Joins the histories of a run's applications into one timeline, one set of curves and one account of the time."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from airflow_tony._core.client.status import Observation
from airflow_tony._core.run_store.curves import Point, extend_curve
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.history import History, TimeSpent, read_history
from airflow_tony._core.run_store.records import ENDED, Claim, Epoch, Failure, MarkKind, State
from airflow_tony._core.run_store.tries import read_tries

Curves = dict[str, list[Point]]
_PARALLEL_READS = 8
_MOST_EARLIER_CURVES = 5
_TRACEBACK = "Traceback (most recent call last):"


class _Application(NamedTuple):
    claim: Claim
    claimed_ms: int
    id: str | None
    submit_error: str | None
    histories: list[History]
    state: State | None
    last_written_ms: int


class Timeline:
    """A try has the scheduler's number where that is recorded, and otherwise its claim's."""

    def __init__(self, folder: RunFolder, seen: Observation) -> None:
        self._folder = folder
        self._seen = seen
        self._epochs = folder.epochs()
        self.tries = read_tries(folder)
        self.marks: list[dict[str, Any]] = []
        self.applications: list[dict[str, Any]] = []
        self.curves: Curves = {}
        self.earlier_curves: list[tuple[int, Curves]] = []  # from before each fresh start, with their last try
        self.time_spent = TimeSpent()  # since the last fresh start
        self.latest = History()
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            for application in filter(None, pool.map(self._read, range(1, seen.claim.number + 1))):
                self._add(application)

    def _read(self, number: int) -> _Application | None:
        folder, epochs = self._folder, [epoch for epoch in self._epochs if epoch.claim == number]
        claim, claimed_ms = folder.claim(number), folder.claimed_ms(number)
        if not claim or claimed_ms is None:
            return None
        sent, found = folder.submission(number), folder.latest_state(number, number)
        files = folder.epoch_folder(epochs[-1]).entries() if epochs else []
        written_ms = max((file.modified_ms for file in files if file.name.endswith(".json")), default=0)
        histories, state = [read_history(folder, epoch) for epoch in epochs], found[1] if found else None
        return _Application(claim, claimed_ms, sent.application_id, sent.error, histories, state, written_ms)

    def _add(self, application: _Application) -> None:
        claim, before = application.claim, self.applications[-1]["try"] if self.applications else 0
        unrecorded = before if claim.seconds_before else max(before + 1, claim.number)  # new tokens make no new try
        number = next((each.number for each in self.tries if each.claim == claim.number), unrecorded)
        restarts = application.state.restarts if application.state else 0
        self.applications.append({"claim": claim.number, "try": number, "id": application.id, "restarts": restarts})

        def mark(time_ms: float, kind: MarkKind, text: str) -> None:
            """`time_ms` is by the store's clock."""
            self.marks.append({"claim": claim.number, "time_ms": round(time_ms), "kind": kind, "text": text})

        is_afresh = claim.generation == claim.number > 1
        if is_afresh:
            self.earlier_curves = [*self.earlier_curves, (before, self.curves)][-_MOST_EARLIER_CURVES:]
            self.curves, self.time_spent = {}, TimeSpent()
        named = f": {application.id}" if application.id else ""
        mark(application.claimed_ms, "try", f"Try {number}{' starts afresh' * is_afresh}{named}")
        self.latest = History()
        for history in application.histories:
            self.latest, self.time_spent = history, self.time_spent.plus(history.time_spent)
            for each in history.marks:
                mark(application.claimed_ms + each.seconds * 1000, each.kind, each.text)
            _extend(self.curves, history)
        if application.state and (sizes := _size_curve(application.state)):
            extend_curve(self.curves.setdefault("number of instances", []), sizes)
        if ending := self._ending(application):
            mark(max(self.marks[-1]["time_ms"], application.last_written_ms), "end", f"Try {number} {ending}")

    def _ending(self, application: _Application) -> str | None:
        if application.claim.number == self._seen.claim.number:
            state, failure = self._seen.status.state, self._seen.status.failure
            if state not in ENDED:
                return None
        elif application.state and application.state.state in ENDED:
            state, failure = application.state.state, application.state.failure
        elif application.submit_error:
            state, failure = "failed", Failure(None, "not_submitted", application.submit_error)
        elif request := self._folder.stop_request(application.claim.number):
            return f"was stopped: {request.reason}"
        else:
            return "was killed or lost"
        return f"{'was ' * (state in ('killed', 'lost'))}{state}" + (f": {_cause(failure)}" if failure else "")


def curves_of(folder: RunFolder, epochs: list[Epoch]) -> Curves:
    curves: Curves = {}
    for epoch in epochs:
        _extend(curves, read_history(folder, epoch))
    return curves


def _extend(curves: Curves, history: History) -> None:
    for name, points in history.curves.items():
        extend_curve(curves.setdefault(name, []), points)


def _size_curve(state: State) -> list[Point]:
    """Of an elastic job: level from each size's first step to its last."""
    sizes = [Point(each.step, each.instances) for each in state.sizes if each.step is not None]
    ends = [*(each.step - 1 for each in sizes[1:]), state.step or 0]
    spans = [(size, end) for size, end in zip(sizes, ends, strict=False) if end > size.step]
    return [point for size, end in spans for point in (size, Point(end, size.value))]


def _cause(failure: Failure) -> str:
    """The first line, and the line of its traceback that names the exception."""
    first = failure.message.partition("\n")[0]
    frames = failure.message.partition(_TRACEBACK)[2].splitlines()
    exception = next((line[:300] for line in frames if line[:1].strip()), "")
    return first if exception.partition(": ")[2] in first and ": " in exception else f"{first} {exception}".strip()
