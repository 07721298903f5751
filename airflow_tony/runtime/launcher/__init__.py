"""Runs in the user's interpreter before the script, as `_tony_launcher.launcher`.

The script's own folder is not on sys.path yet, so any import here would pre-empt a module of the user's with the same
name. That leaves the built-in modules and `os`.
"""

import atexit
import faulthandler
import os
import sys

from ..warm_start import OBSERVE_VARIABLE, STANDBY_VARIABLE
from . import collectives, ending, ports, seeds
from .library import LibraryFinder

STACKS_SIGNAL = 23 if sys.platform == "linux" else 16  # SIGURG, which other processes ignore
WORDS_VARIABLE = "TONY_LAUNCHER_WORDS"
_interned: "list[str]" = []
_quick_exits: "dict[int, int]" = {}  # by process, since a fork inherits this
_may_exit_quickly = False


def begin() -> None:
    _interned.extend(map(sys.intern, os.environ.get(WORDS_VARIABLE, "").split()))  # fixes the order of set literals
    sys.meta_path.insert(0, LibraryFinder())
    if sys.stderr is not None:
        faulthandler.register(STACKS_SIGNAL, file=2, all_threads=True)
    if "TF_GRPC_REUSE_PORT" in os.environ:
        ports.share_the_fenced_port()
    collectives.await_the_chief()
    if "TONY_SEED" in os.environ:
        sys.modules["_tony_launcher.seeds"] = seeds  # where `training` looks for it
        seeds.SEEDS.install(os.environ.pop(seeds.VARIABLE, "") or os.urandom(16).hex())  # subprocesses must differ
    observe, standby = os.environ.pop(OBSERVE_VARIABLE, None), os.environ.pop(STANDBY_VARIABLE, None)
    is_forkable = bool(observe or standby) and os.getsid(0) == os.getpid()
    if is_forkable:
        _allow_quick_exits()
    # Without the variable, a Python that the script starts does not speak for it.
    if recorder := ending.EndingRecorder(path) if (path := os.environ.pop(ending.VARIABLE, None)) else None:
        recorder.install()
    if is_forkable and standby:
        from ..warm_start.standby import serve

        serve(standby, on_fork=lambda: seeds.SEEDS.reseed(os.environ.pop(seeds.VARIABLE, seeds.SEEDS.seed)))
    elif is_forkable and observe:
        from ..warm_start.observer import Observer

        Observer(observe, lambda: seeds.SEEDS.number("random"))
    if recorder:
        recorder.begin()


def exit_quickly(status: int) -> None:
    """TensorFlow takes seconds to tear itself down, while the whole gang waits. Threads and atexit come first."""
    _quick_exits[os.getpid()] = status


def exits_quickly() -> bool:
    return _may_exit_quickly and os.getpid() in _quick_exits


def _allow_quick_exits() -> None:
    global _may_exit_quickly
    _may_exit_quickly, original = True, sys.excepthook

    def hook(*details: object) -> None:
        original(*details)  # type: ignore[arg-type]
        if details[1] is getattr(sys, "last_value", None) and details[0] is not KeyboardInterrupt:
            exit_quickly(1)

    def leave() -> None:
        if status := _quick_exits.get(os.getpid()):
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(status)

    sys.excepthook = hook
    atexit.register(leave)
