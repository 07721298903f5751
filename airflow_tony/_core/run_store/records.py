"""The files of a run folder. A field may be added with a default; any other change needs a new FORMAT."""

from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

FORMAT = 1

RunState = Literal["pending", "running", "succeeded", "failed", "killed", "lost"]
TaskState = Literal["pending", "starting", "running", "succeeded", "failed", "stopped", "lost"]
MarkKind = Literal["try", "start", "restart", "checkpoint", "note", "end"]
Verdict = Literal["published", "backfill", "refused", "held", "outranked"]
EventKind = Literal["note", "start", "restart", "stop"]
Parameter = bool | int | float | str
Parameters = dict[str, Parameter]
ENDED: tuple[RunState, ...] = ("succeeded", "failed", "killed", "lost")
EXPIRED = "token_expiry"
FEED_FAILED = "feed"
LEASE_EXPIRED = "lease_expired"
ENDING_BY_STOP_KIND: dict[str, RunState] = {
    "killed": "killed",
    "timeout": "failed",
    "bad_input": "failed",
    "lost": "lost",
    EXPIRED: "lost",
    FEED_FAILED: "failed",
    LEASE_EXPIRED: "killed",
}


class Claim(Struct, frozen=True):
    """The right to run one application."""

    format: int
    number: int
    id: str
    generation: int  # the number of the claim that last started afresh
    cluster: str
    plan: str  # the digest that names the plan's file
    tasks: list[str]
    request: str | None = None
    seconds_before: float = 0.0  # that count against `timeout`, where it goes on from a claim whose tokens expired


class Submission(Struct, frozen=True):
    """Rewritten every few seconds while a submit lasts, so that others can tell when its process has died."""

    application_id: str | None = None
    error: str | None = None


class Owner(Struct, frozen=True):
    """Who last submitted the claim or attached to it, among those who give a token."""

    token: str
    request: str | None = None
    awaits_result: bool = False  # until a success has been handed to it
    lease_seconds: float | None = None  # the run is stopped once this record has gone untouched for so long


class StopRequest(Struct, frozen=True):
    reason: str
    owner: str | None = None
    kind: str = "killed"  # a key of ENDING_BY_STOP_KIND


class Epoch(NamedTuple):
    """The life of one coordinator process."""

    claim: int
    attempt: int  # of the application master
    turn: int = 0  # how often this attempt's coordinator has been replaced

    def __str__(self) -> str:
        return f"{self.claim:06}-{self.attempt:02}" + (f".{self.turn}" if self.turn else "")

    @property
    def takeover(self) -> str | None:
        """Why this is not its claim's first epoch."""
        if self.turn:
            return "The coordinator died or froze, and a new one takes over"
        return f"The application master was lost, and attempt {self.attempt} takes over" if self.attempt > 1 else None


class CheckpointFile(Struct, frozen=True):
    name: str
    size: int
    sha256: str
    modified_ns: int
    data: str  # where its bytes lie, relative to the run folder; empty for a link
    link: str | None = None
    writer: str | None = None  # the task that wrote it; None for the chief, and empty if it came with the code
    is_log: bool = False  # it only grows, and is no part of a save


class Manifest(Struct, frozen=True):
    number: int
    step: int | None
    files: list[CheckpointFile]
    explicit: bool = False  # taken by training.commit()
    set_aside: list[int] = []  # earlier checkpoints that are neither used nor pruned


class Checkpoint(Struct, frozen=True):
    number: int
    step: int | None
    manifest: str  # relative to the run folder

    def __str__(self) -> str:
        return f"checkpoint {self.number}" + ("" if self.step is None else f" (step {self.step:,})")


class Failure(Struct, frozen=True):
    task: str | None
    kind: str
    message: str


class TaskStatus(Struct, frozen=True):
    name: str
    state: TaskState
    host: str | None = None
    step: int | None = None


class GangSize(Struct, frozen=True):
    """How many tasks an elastic role has had from a start on."""

    instances: int
    step: int | None  # of the checkpoint that the start began from
    seconds: float  # since the try began


class Peak(Struct, frozen=True):
    """The most that a task was seen to use."""

    memory_mib: int
    cores: float
    gpu_memory_mib: int | None = None
    gpu_percent: int | None = None


class RestartsUsed(Struct, frozen=True):
    """How much of the restart budgets is used."""

    own: int = 0
    own_in_a_row: int = 0
    cluster_in_a_row: int = 0
    unproven: int = 0  # renewals by checkpoints that showed no higher step, since the last one that did


class CheckpointSuspicion(Struct, frozen=True):
    """Whether the latest checkpoint may be what makes starts fail."""

    failed_starts: int = field(default=0, name="fruitless_starts")  # in a row, before any progress
    suspect: Checkpoint | None = None  # the one that the run has fallen back from
    is_avoided: bool = False


class StudySummary(Struct, frozen=True):
    trials: int  # that are planned. The next three have ended
    succeeded: int
    pruned: int
    failed: int
    best: int | None = None  # the number of the best trial so far, whose are the other two
    value: float | None = None
    parameters: Parameters = {}


class State(Struct, frozen=True):
    """What the coordinator last knew. An ended `state` is its verdict."""

    state: RunState
    tasks: list[TaskStatus]
    stopping: bool = False
    restarts: int = 0
    step: int | None = None
    metrics: dict[str, float | None] = {}
    checkpoint: Checkpoint | None = None
    resumed_from: Checkpoint | None = None
    output: str | None = None  # relative to the run folder
    failure: Failure | None = None
    restarts_used: RestartsUsed = field(default=RestartsUsed(), name="spent")
    suspicion: CheckpointSuspicion = field(default=CheckpointSuspicion(), name="doubt")
    started_from: str | None = None  # these two are URIs
    published: str | None = None
    model: str | None = None  # its URI in `publish_to`, whatever the verdict on it
    verdict: Verdict | None = None
    verdict_reason: str | None = None
    tensorboard: str | None = None  # a URL, while the run lasts
    is_hopeless: bool = False  # the same plan would fail in the same way
    peaks: dict[str, Peak] = {}  # by task, in the verdict
    awaits_containers: bool = False  # in the verdict: it did when it failed
    study: StudySummary | None = None
    sizes: list[GangSize] = []

    def failed(self, kind: str, message: str) -> "State":
        return replace(self, state="failed", failure=Failure(None, kind, message))


class Success(Struct, frozen=True):
    epoch: str
    output: str
