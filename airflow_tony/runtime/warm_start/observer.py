"""Watches a cold start up to the end of TensorFlow's import, and writes down how to repeat that import."""

import marshal
import os
import sys

from . import IMPORT_ONLY_FILE, OBSERVED_FILE, RECIPE_FILE
from .imports import FRAMEWORKS, ImportWatch, circumstances, keras_settings, packages, process_state, read, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_RANDOM_WORDS = 1000


class Observer:
    def __init__(self, folder: str, random_seed: "Callable[[], int]") -> None:
        """`random_seed` gives the number with which the launcher seeds `random`."""
        self._random_seed = random_seed
        self._folder = folder
        self._pid = os.getpid()
        self._is_import_only = os.path.exists(f"{folder}/{IMPORT_ONLY_FILE}")
        self._initial_state = process_state()
        self._imports: dict[str, dict[str, Any]] = {}
        self._watch = ImportWatch(self._around)

    def _around(self, name: str, load: "Callable[[], None]") -> None:
        if name not in FRAMEWORKS:
            self._imports[name] = _record(load, self._random_seed)
            return
        self._watch.close()
        found, memory = circumstances(), _memory()
        is_repeatable = process_state() == self._initial_state
        self._imports[name] = _record(load, self._random_seed)
        if os.getpid() == self._pid:
            self._write_recipe(name, found, memory, is_repeatable)
        if self._is_import_only:
            os.killpg(0, 9)

    def _write_recipe(self, name: str, found: "Any", memory: "tuple[int, int]", is_repeatable: bool) -> None:
        recipe = {"framework": name, "circumstances": found, "imports": self._imports, "packages": packages()}
        recipe["keras_settings"] = [found[0], keras_settings()]  # the import writes them if there are none
        growth = [str(after - before) for before, after in zip(memory, _memory(), strict=True)]
        try:
            self._write(RECIPE_FILE, marshal.dumps(recipe))
            self._write(OBSERVED_FILE, " ".join(growth).encode() if is_repeatable else b"")
        except (OSError, ValueError):
            return  # restarts stay cold

    def _write(self, name: str, content: bytes) -> None:
        with open(f"{self._folder}/unfinished", "wb") as file:
            file.write(content)
        os.rename(f"{self._folder}/unfinished", f"{self._folder}/{name}")


def _record(load: "Callable[[], None]", random_seed: "Callable[[], int]") -> "dict[str, Any]":
    before, known = variables(), set(packages())
    random: Any = sys.modules.get("random")
    state = random.getstate() if random and hasattr(random, "getstate") else None
    load()
    random = sys.modules.get("random")
    if not state and random and hasattr(random, "getstate"):  # the import has brought it
        state = random.Random(random_seed()).getstate()
    return {
        "before": before,
        "after": variables(),
        "brings": [name for name in packages() if name not in known],
        "random_words": _words_drawn(random, state) if state else 0,
    }


def _words_drawn(random: "Any", state: object) -> int | None:
    """An import can draw from `random`, once it is seeded."""
    replay, reached = random.Random(), random.getstate()
    replay.setstate(state)
    for count in range(_MOST_RANDOM_WORDS):
        if replay.getstate() == reached:
            return count
        replay.getrandbits(32)
    return None


def _memory() -> tuple[int, int]:
    virtual, resident, *_ = (read("/proc/self/statm") or b"0 0").split()
    return int(resident) * os.sysconf("SC_PAGE_SIZE"), int(virtual) * os.sysconf("SC_PAGE_SIZE")
