"""What the coordinator and an executor say to each other. Both come from one bundle, so they never differ in version.

`start` numbers the starts within an epoch, so that a late message about an earlier one is told apart.
A script's requests to its executor are in `training/_protocol.py`, which needs only the standard library.
"""

from typing import Literal

from msgspec import Struct, field

from airflow_tony._core.run_store.curves import Point
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Checkpoint, CheckpointFile, Failure, Parameters
from airflow_tony.training._protocol import Pace

_LEAST_BEAT_SECONDS = 0.5
_MOST_BEATS_A_SECOND = 400  # of all executors together
_LEAST_BEATS_A_TIMEOUT = 4


def beat_seconds(tasks: int, timeout_seconds: float) -> float:
    """Between two heartbeats of an executor, and between two pings. A large gang's are rarer."""
    return max(_LEAST_BEAT_SECONDS, min(tasks / _MOST_BEATS_A_SECOND, timeout_seconds / _LEAST_BEATS_A_TIMEOUT))


def shows_full_disk(text: str) -> bool:
    """By the system's own words, which are all that libraries pass on of an errno."""
    return "No space left on device" in text or "Disk quota exceeded" in text


class _Message(Struct, frozen=True, tag=True):
    pass


class TrialOrder(Struct, frozen=True):
    number: int
    folder: str
    parameters: Parameters
    best_value: float | None = None  # of the trials before it


class Placement(Struct, frozen=True):
    """In an elastic job: which task the container runs in this start, and how many the elastic role has."""

    task: Task
    instances: int


class Sharing(Struct, frozen=True):
    """A task's part in passing the checkpoint on. The default is to read it from the run folder, for itself."""

    fetches: bool = False  # from the peer that FetchFrom will name
    serves: bool = False  # and says so with Listening


class Prepare(_Message, frozen=True):
    """Reset the task's folders and reserve a port. Answered by Prepared, by Damaged, or by Failed and CleanedUp."""

    start: int
    checkpoint: Checkpoint | None
    trial: TrialOrder | None = None
    placement: Placement | None = None
    sharing: Sharing = Sharing()


class WarmUp(_Message, frozen=True):
    """To a spare container: do now what would otherwise lengthen the pause in which it joins. Answered by WarmedUp."""

    placement: Placement
    wants_standby: bool


class FetchFrom(_Message, frozen=True):
    start: int
    address: str


class Launch(_Message, frozen=True):
    """Run the command. Always answered by CleanedUp in the end."""

    start: int
    restarts: int
    addresses: dict[str, list[str]]
    may_be_warm: bool = False


class Stop(_Message, frozen=True):
    start: int
    grace_seconds: float
    shows_stacks: bool = False


class Committed(_Message, frozen=True):
    """Answers Uploaded. Until then the executor uploads no other checkpoint, so none queue up."""

    start: int


class Keep(_Message, frozen=True):
    """Answers PartSaved: which of its copies the task keeps, and which one it uploads now."""

    start: int
    heard: int  # the serial of the last copy that this speaks of
    serials: list[int]
    upload: int | None = None
    without: list[str] = []  # files of which the chief's count


class Offer(_Message, frozen=True):
    """To an evaluator: the checkpoints that it has yet to see."""

    start: int
    checkpoints: list[Checkpoint]
    is_last: bool  # the training has succeeded


class Allow(_Message, frozen=True):
    """The addresses that may reach the task's ports from now on. It comes before the first Launch."""

    sources: list[str]


class Ping(_Message, frozen=True):
    pass


class Hello(_Message, frozen=True):
    container: str
    host: str


class WarmedUp(_Message, frozen=True):
    """However that went. What has failed fails again in the start, which reports it."""

    start: int = 0


class Listening(_Message, frozen=True):
    start: int
    port: int


class Prepared(_Message, frozen=True):
    start: int
    port: int
    tensorboard: str | None = None  # where its executor serves TensorBoard
    sources: list[str] = []  # the addresses that its connections may come from


class Damaged(_Message, frozen=True):
    start: int
    cause: str


class Heartbeat(_Message, frozen=True):
    start: int
    step: int | None = None
    metrics: dict[str, float | None] = {}
    activity: int = 0  # changes with each piece of output and each save
    pulses: int = 0  # changes with work that takes no step, such as validation
    is_serving: bool = False  # it works for the chief, and never ends by itself
    evaluated: int = 0  # the number of the last checkpoint that an evaluator is done with
    points: dict[str, list[Point]] = {}  # by metric: what was reported since the heartbeat before
    pace: Pace = field(default_factory=Pace)
    saves_when_stopped: bool = False
    has_standby: bool = False  # or is about to have one


class Usage(_Message, frozen=True):
    """Of the task's processes."""

    start: int
    memory_mib: int
    cores: float  # since the last report
    gpu_memory_mib: int | None = None
    gpu_percent: int | None = None
    has_worked: bool = False  # lately, by its use of the CPU, memory and files


class Writing(_Message, frozen=True):
    """The files that are this task's own in its checkpoint folder, but for logs."""

    start: int
    names: list[str]
    is_saving: bool  # else they were restored


class PartSaved(_Message, frozen=True):
    """The task holds a local copy of its part of a save."""

    start: int
    serial: int
    step: int | None
    explicit: bool
    names: list[str]
    counts: dict[str, int]  # by the shape of a name, how often it was written in this start
    age_seconds: float
    tolerance_seconds: float | None  # if saves came too fast to count: how far apart two parts of one may be


class PartStored(_Message, frozen=True):
    """A copy's files are in the run folder, or None if they cannot be. Serial 0 is what the chief began with."""

    start: int
    serial: int
    files: list[CheckpointFile] | None


class Uploaded(_Message, frozen=True):
    """A checkpoint's files are in the run folder, and wait for a manifest."""

    start: int
    step: int | None
    files: list[CheckpointFile]
    explicit: bool


class Ending(Struct, frozen=True):
    """What ended the script, as the launcher saw it from inside."""

    cause: Literal["exception", "exit", "arguments", "no_script"]  # the third is argparse's refusal
    classes: list[str] = []  # the exception's, each with its module, from the most specific one on
    message: str = ""


class Exited(_Message, frozen=True):
    start: int
    status: int  # negative for a signal
    was_stopped: bool = False
    last_output: str = ""  # after a failure, or a stop that came just after a traceback
    shortage: Literal["memory", "disk"] | None = None
    platform: str = ""  # the node's, after a failure
    ending: Ending | None = None
    has_python_begun: bool = False


class WarmStartAborted(_Message, frozen=True):
    """A warm start would have differed from a cold one, and was aborted. That is no failure."""

    start: int


class Failed(_Message, frozen=True):
    """The executor could not do its own part."""

    start: int
    failure: Failure
    is_permanent: bool = False


class CleanedUp(_Message, frozen=True):
    """The process tree is gone and its files are uploaded."""

    start: int


Order = WarmUp | Prepare | FetchFrom | Launch | Stop | Committed | Keep | Offer | Allow | Ping
CheckpointReport = Writing | PartSaved | PartStored | Uploaded
PreparationReport = WarmedUp | Listening | Prepared | Damaged
EndReport = Exited | WarmStartAborted | Failed | CleanedUp
Report = Hello | PreparationReport | Heartbeat | Usage | CheckpointReport | EndReport
