"""The requests that a script sends to its executor, each with the type of its answer.

Both sides import this file. It lies here because `training` travels alone, to an interpreter that may have only the
standard library.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar

SOCKET_VARIABLE = "TONY_SOCKET"
PIPE_SUFFIX = ".reports"  # after the socket's path. The executor reads that pipe before it answers any request
COMPARISON_FILE = "tony-comparison.json"  # beside the model, where its publisher looks for the figures

Answer = TypeVar("Answer")
Infinite = Literal["Infinity", "-Infinity"]  # JSON has no number for these. NaN travels as null


class Request(Generic[Answer]):
    pass


class Response(TypedDict, total=False):
    error: str | None
    is_bad_input: bool  # the script raises the error as a DataError
    answer: Any


class StepValues(TypedDict):
    step: int | None  # None for the last step that was reported
    values: dict[str, float | Infinite | None]


class Pace(TypedDict, total=False):
    """A key is missing where the process cannot tell. The seconds are totals since it began."""

    total_steps: int
    epoch: int  # from 1
    epochs: int
    input_seconds: float
    checkpoint_seconds: float
    exchange_seconds: float  # from a step's loss to its end, which takes in the wait for the other workers' gradients
    remote_step_seconds: dict[str, float]  # of late, by each worker that this chief coordinates


class StartIdentity(TypedDict):
    run: str  # changes when the run starts afresh
    has_origin: bool  # start_from names a checkpoint, which may be in the folder in place of its own
    start: str  # sorts in the order of the starts


class NextCheckpoint(TypedDict, total=False):
    """Either `number` and `step`, or `has_ended` where there is no new checkpoint."""

    number: int
    step: int | None
    has_ended: bool


class LiveInputSettings(TypedDict):
    variable: str
    name: str
    mode: str
    timeout_seconds: float | None  # for a feed to begin
    silence_seconds: float  # after which a feed that has begun counts as dead


class ReservedEndpoint(TypedDict):
    host: str
    address: str  # to listen on
    certificate: str
    key: str
    token: str


class EndpointAddress(TypedDict):
    host: str
    port: int
    certificate: str
    token: str


class CommittedFiles(TypedDict):
    readable: dict[str, Any]  # as the answer to ListInput
    is_finished: bool


class PublishResult(TypedDict):
    uri: str | None  # None where the model missed a threshold, or was refused or held
    text: str  # for the task's log


class Baseline(TypedDict):
    settings: dict[str, Any]  # the job's `compare`
    name: str | None  # None for the first model
    path: str | None
    is_trial: bool


@dataclass(frozen=True)
class ReportProgress(Request[None]):
    time_ns: int  # by the clock that stamps files
    step: int | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)  # for the status
    measurements: list[StepValues] = field(default_factory=list)  # for the curves
    commit: bool = False
    pace: Pace = field(default_factory=Pace)


@dataclass(frozen=True)
class ReportActivity(Request[None]):
    """The script is at work that takes no training step, and does not hang."""


@dataclass(frozen=True)
class ReportServing(Request[None]):
    """This task works for the chief, and never ends by itself."""


@dataclass(frozen=True)
class ReportSavesWhenStopped(Request[None]):
    """Whether SIGTERM makes the script commit a checkpoint before it exits, from now on."""

    saves: bool


@dataclass(frozen=True)
class CommitCheckpoint(Request[None]):
    step: int | None


@dataclass(frozen=True)
class UseExplicitCommits(Request[None]):
    """The chief's folder holds the whole state, and is copied only when the script commits it."""


@dataclass(frozen=True)
class GetIdentity(Request[StartIdentity]):
    pass


@dataclass(frozen=True)
class GetNextCheckpoint(Request[NextCheckpoint]):
    """Brings the next checkpoint into an evaluator's folder."""

    after: int


@dataclass(frozen=True)
class GetSharedValue(Request[Any]):
    key: str


@dataclass(frozen=True)
class SetSharedValue(Request[Any]):
    """The first value for a key holds for every task and start of the run, and is the answer."""

    key: str
    value: Any


@dataclass(frozen=True)
class ListInput(Request[dict[str, Any]]):
    """The answer names the files, and says how to read them."""

    variable: str  # empty for a path that is none of the job's inputs
    path: str


@dataclass(frozen=True)
class GetLiveInput(Request[LiveInputSettings]):
    variable: str


@dataclass(frozen=True)
class ListCommittedFiles(Request[CommittedFiles]):
    variable: str
    after: int  # how many files the script has already


@dataclass(frozen=True)
class FailFeed(Request[None]):
    reason: str


@dataclass(frozen=True)
class ReserveEndpoint(Request[ReservedEndpoint]):
    pass


@dataclass(frozen=True)
class AnnounceEndpoint(Request[None]):
    """The script now listens on the endpoint that it has reserved."""


@dataclass(frozen=True)
class FindEndpoint(Request[EndpointAddress | None]):
    """The chief's, once it is announced."""


@dataclass(frozen=True)
class IsFinishRequested(Request[bool]):
    pass


@dataclass(frozen=True)
class PublishModel(Request[PublishResult]):
    path: str


@dataclass(frozen=True)
class GetBaseline(Request[Baseline | None]):
    """Brings the model that a new one is compared with into the container. None unless the job has `compare`."""


@dataclass(frozen=True)
class GetOutputTable(Request[dict[str, Any] | None]):
    pass


@dataclass(frozen=True)
class ListScoredParts(Request[list[str]]):
    pass


@dataclass(frozen=True)
class StoreScoredPart(Request[None]):
    path: str


REQUESTS: dict[str, type[Request[Any]]] = {each.__name__: each for each in Request.__subclasses__()}


def encode_request(request: Request[Any]) -> bytes:
    """One line of JSON."""
    return json.dumps({"type": type(request).__name__, **vars(request)}).encode() + b"\n"


def wrapped_error(text: str) -> tuple[str, str] | None:
    """The class and message of one of our errors inside TensorFlow's. tf.data passes on only a reader's traceback."""
    found = re.search(r"^(airflow_tony\.training\.\w+Error): (.*)", text, re.MULTILINE)
    return (found[1], found[2]) if found else None
