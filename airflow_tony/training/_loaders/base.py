"""The interface of a loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

# Where steps run: a lone None for this process, or the device of each worker that the chief coordinates.
Slots = list[str | None]
Log = Callable[[str], None]
FROM_THE_START = "so this pass over the data starts again from its first row."


class Batch(NamedTuple):
    load: Callable[[], Any]  # returns tensors, or an iterator whose next element they are
    size: int  # its rows, of which this process takes those from `begin` to `end`
    begin: int
    end: int
    total: int  # the rows that all workers take in this step
    rows_before: int = 0  # those that the workers before this one take
    is_last: bool = False


class Loader(ABC):
    spec: Any  # of what a batch loads
    fixed_spec: Any = None  # the same with its number of rows, where all batches have as many
    steps: int | None = None  # in one pass
    passes = 0  # how many are finished
    is_sharded = False  # it comes from training.dataset, so a worker can read just its share
    is_compared = False  # each of several workers reads all of it, and they must get the same rows
    is_live = False  # it is a feed or a stream
    is_stream = False  # it has one pass, which a later try may continue
    reads_whole = True  # a batch loads the rows of every synchronous worker
    has_weights = True  # false where the batches' weights only mark padding
    _is_idle = False

    @abstractmethod
    def take(self, slot: int) -> Batch | None:
        """None once the slot has nothing left in this pass, or when no rows have come for a while."""

    def expect(self, steps: int | None) -> None:  # noqa: B027
        """So many more batches will be taken, in this pass and later ones, so they may be read ahead."""

    def stop_reading_ahead(self) -> None:  # noqa: B027
        """For a training that ends sooner than it expected."""

    def unpacked(self, element: Any) -> Any:
        """The batch that an element of its iterator stands for."""
        return element

    def read_whole_batches(self) -> None:  # noqa: B027  (an unsharded loader does so anyway)
        """From the next step on."""

    def take_again(self, batch: Batch) -> Batch | None:
        """The batch that was just taken, after `read_whole_batches`."""
        return batch

    def has_idled(self) -> bool:
        """Whether `take` has waited for rows in vain since this was last asked. The same on every worker."""
        was_idle, self._is_idle = self._is_idle, False
        return was_idle

    @property
    @abstractmethod
    def is_exhausted(self) -> bool:
        """Whether this pass has no batch left."""

    @abstractmethod
    def begin_pass(self, number: int) -> None: ...

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The position, as JSON for a checkpoint."""

    @abstractmethod
    def restore(self, state: dict[str, Any], log: Log) -> None: ...
