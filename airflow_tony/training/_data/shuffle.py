"""Shuffles a share, which takes reading all of it. So the next one is read while this one is trained on."""

import atexit
import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from .rows import RowBlock
from .share import THREADS, WINDOW_BYTES, Share
from .spill import Spill

_MEMORY_BYTES = 128 * 1024 * 1024
_WRITE_BYTES = 64 * 1024
_FULL_DISK = 0.9  # at which YARN takes a node out of service
_DISK_MARGIN = 4  # since the node's other workers see the same free space
_shuffles: "weakref.WeakSet[_Shuffle]" = weakref.WeakSet()


class Shuffler:
    """Reads ahead only what a training is known to need, and one share at the most."""

    def __init__(self) -> None:
        self._expected = range(0)
        self._ahead: _Shuffle | None = None
        self._lock = threading.Lock()

    def expect(self, steps: range) -> None:
        """The steps that a training has yet to begin, counted through all passes. With none, reading ahead stops."""
        with self._lock:
            self._expected = steps
            if not steps:
                self._replace(None)

    def windows(self, share: Share) -> Iterator[RowBlock | None]:
        spill = self._read_ahead(share) or _Shuffle(share, _MEMORY_BYTES).result()
        following = share.following()
        # Memory may hold two shares only if it is enough for both.
        memory = _MEMORY_BYTES // 2 if share.size <= _MEMORY_BYTES // 2 else 0
        with self._lock:
            step = following.pass_.number * following.pass_.order.steps + following.steps.start
            is_wanted = step in self._expected and not self._is_ahead(following)
            if is_wanted and (following.size <= memory or _fits_on_disk(following.size)):
                self._replace(_Shuffle(following, memory))
        return map(spill.pop, range(share.windows))

    def _read_ahead(self, share: Share) -> Spill | None:
        with self._lock:
            if not self._is_ahead(share):
                return None
            ahead, self._ahead = self._ahead, None
        with suppress(Exception):  # the share is then read again: the disk may have room by now, or HDFS be back
            return ahead.result() if ahead else None
        return None

    def _is_ahead(self, share: Share) -> bool:
        return bool(self._ahead and (self._ahead.share.pass_, self._ahead.share.steps) == (share.pass_, share.steps))

    def _replace(self, ahead: "_Shuffle | None") -> None:
        if self._ahead:
            self._ahead.cancel()
        self._ahead = ahead


class _Shuffle:
    """Begins at once, on threads of its own."""

    def __init__(self, share: Share, memory_bytes: int) -> None:
        self.share, self._is_cancelled = share, False
        self._spill = Spill(share.window_steps * share.width, memory_bytes if share.size <= memory_bytes else 0)
        self._unread = deque(share.pieces())
        self._errors: list[BaseException] = []
        self._threads = [threading.Thread(target=self._fill, name="shuffle", daemon=True) for _ in range(THREADS)]
        for thread in self._threads:
            thread.start()
        _shuffles.add(self)

    def result(self) -> Spill:
        self.join()
        if self._errors:
            del self._errors[1:]
            raise self._errors.pop()  # its traceback leads back here, and a cycle would keep the spill's file in use
        return self._spill

    def cancel(self) -> None:
        self._is_cancelled = True

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _fill(self) -> None:
        least_bytes = min(self.share.windows * _WRITE_BYTES, WINDOW_BYTES // 2)
        held, held_bytes = [], 0
        try:
            while piece := self._next_piece():
                for block in piece:
                    if self._is_cancelled:
                        return
                    held.append(block)
                    if (held_bytes := held_bytes + block.size) >= least_bytes:
                        self._spill.add(held)
                        held, held_bytes = [], 0
            if held:
                self._spill.add(held)
        except BaseException as error:
            self._errors.append(error)
            self.cancel()  # so that the other threads stop too

    def _next_piece(self) -> Iterator[RowBlock] | None:
        with suppress(IndexError):
            return None if self._is_cancelled else self._unread.popleft()
        return None


@atexit.register
def _stop() -> None:
    """A script may leave a loop that it still refers to. pyarrow must not be torn down beneath a thread, either."""
    for each in list(_shuffles):
        each.cancel()
        each.join()


def _fits_on_disk(size: int) -> bool:
    disk = shutil.disk_usage(tempfile.gettempdir())
    return disk.free - size * _DISK_MARGIN >= disk.total * (1 - _FULL_DISK)
