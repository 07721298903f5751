"""The state machine's events and commands."""

from msgspec import Struct

from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Checkpoint, EventKind, Failure, Manifest, State
from airflow_tony._core.run_store.trials import Trial
from airflow_tony.runtime.protocol import Order, Report


class Tick(Struct, frozen=True):
    pass


class Received(Struct, frozen=True):
    container: str
    report: Report


class Disconnected(Struct, frozen=True):
    container: str


class Granted(Struct, frozen=True):
    container: str
    node: str | None = None


class ContainerEnded(Struct, frozen=True):
    container: str
    cause: str


class PreemptionNotice(Struct, frozen=True):
    """The cluster will soon take the container."""

    container: str


class Recorded(Struct, frozen=True):
    """Answers a Commit or a Discard with the checkpoints that are kept now."""

    checkpoints: list[Checkpoint]
    failure: Failure | None = None


class StopRequested(Struct, frozen=True):
    reason: str
    kind: str = "killed"
    grace_seconds: float | None = None  # by default the job's


class Allocate(Struct, frozen=True):
    container: str
    task: Task


class Release(Struct, frozen=True):
    container: str


class Send(Struct, frozen=True):
    container: str
    order: Order


class Commit(Struct, frozen=True):
    manifest: Manifest
    evaluated: int | None = None  # later checkpoints are kept for the slowest evaluator


class Discard(Struct, frozen=True):
    checkpoint: Checkpoint


class LogEvent(Struct, frozen=True):
    text: str
    after_start: int  # where it stands among the tasks' logs
    kind: EventKind = "note"
    origin: str = ""  # of a start


class Finish(Struct, frozen=True):
    """The last command. `outputs` are the tasks whose output counts, each with its start, the chief first."""

    outputs: dict[Task, int]


class RecordForTrial(Struct, frozen=True):
    trial: Trial
    command: Commit | Discard


class TrialRecorded(Struct, frozen=True):
    """Answers RecordForTrial."""

    number: int
    recorded: Recorded


class SaveTrial(Struct, frozen=True):
    """At a trial's end."""

    trial: Trial
    outputs: dict[Task, int]
    best: State | None  # its final state, if it is the best so far
    outdone: Trial | None  # whose checkpoints can go


class TrialSaved(Struct, frozen=True):
    """Answers SaveTrial."""

    number: int
    output: str | None
    failure: Failure | None = None


ContainerEvent = Received | Disconnected | Granted | ContainerEnded | PreemptionNotice
Event = Tick | ContainerEvent | Recorded | StopRequested | TrialRecorded | TrialSaved
Command = Allocate | Release | Send | Commit | Discard | LogEvent | Finish | RecordForTrial | SaveTrial
