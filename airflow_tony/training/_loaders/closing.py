"""Closes tf.data's iterators where no step waits for that.

On a busy host, the autotuner's thread often misses the news that its iterator is closing. The closing then lasts until
that thread wakes by itself, which takes up to as long as the iterator has lived, and at most a minute.
"""

import atexit
import sys
import threading
import weakref
from typing import Any, TypeVar

_Iterator = TypeVar("_Iterator")
_closing: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def closing_in_background(iterator: _Iterator, *, may_overlap: bool) -> _Iterator:
    """Unless it may overlap with the next iterator, only at a stop or a crash, where none follows."""
    weakref.finalize(iterator, _close, vars(iterator), may_overlap).atexit = False
    return iterator


def _close(attributes: dict[str, Any], may_overlap: bool) -> None:
    if may_overlap or _exits_quickly():
        _closing.add(thread := threading.Thread(target=attributes.clear, daemon=True))
        thread.start()


def _exits_quickly() -> bool:
    launcher = sys.modules.get("_tony_launcher.launcher")
    return bool(launcher and launcher.exits_quickly())


@atexit.register
def _wait() -> None:
    """TensorFlow must not be torn down beneath an iterator that is still closing."""
    for thread in () if _exits_quickly() else list(_closing):
        thread.join()
