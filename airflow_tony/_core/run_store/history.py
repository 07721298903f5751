"""What a coordinator notes for people to look at: a timeline, metric curves and each task's use of resources.

Times are seconds since the claim, so that no reader needs the coordinator's clock. Nothing is decided by them.
"""

from msgspec import Struct
from msgspec.structs import astuple

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.curves import Point
from airflow_tony._core.run_store.folder import RunFolder, read_record
from airflow_tony._core.run_store.records import Epoch, MarkKind


class TimelineMark(Struct, frozen=True):
    seconds: float
    kind: MarkKind
    text: str


class TaskResources(Struct, frozen=True):
    silent_seconds: float  # since its last heartbeat
    memory_mib: int | None = None
    peak_memory_mib: int | None = None
    cores: float | None = None
    mean_cores: float | None = None
    steps_per_second: float | None = None


class Slowest(Struct, frozen=True):
    task: str
    lag_seconds: float  # in each step, behind the median of the others
    is_input: bool  # it waits that much longer for its rows


class Progress(Struct, frozen=True):
    """Of the latest start."""

    quiet_seconds: float  # since any task took a step, printed or saved
    step_age_seconds: float | None = None
    longest_pause_seconds: float | None = None  # between two reported steps
    is_busy: bool = False  # with work that takes no step, such as validation
    steps_per_second: float | None = None
    total_steps: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    slowest: Slowest | None = None


class TimeSpent(Struct, frozen=True):
    """In seconds."""

    queue: float = 0.0  # from the claim until the last container was granted
    start: float = 0.0  # from there, and from each failure, to the next step
    input: float = 0.0
    compute: float = 0.0
    steps: float = 0.0  # those two together, where the script does not tell them apart
    checkpoints: float = 0.0
    unreported: float = 0.0  # in which the script ran, and reported no step

    @property
    def total(self) -> float:
        return float(sum(astuple(self)))

    def plus(self, other: "TimeSpent") -> "TimeSpent":
        return TimeSpent(*(own + theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))


class History(Struct, frozen=True):
    marks: list[TimelineMark] = []
    curves: dict[str, list[Point]] = {}
    vitals: dict[str, TaskResources] = {}  # by task
    vcore_seconds: float = 0.0  # for which the tasks' containers were held
    gpu_seconds: float = 0.0
    progress: Progress | None = None
    time_spent: TimeSpent = TimeSpent()


def history_file(folder: RunFolder, epoch: Epoch) -> Location:
    return folder.epoch_folder(epoch) / "history.json"


def read_history(folder: RunFolder, epoch: Epoch) -> History:
    return read_record(history_file(folder, epoch), History) or History()
