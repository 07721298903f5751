"""The random generators of Python and NumPy: seeding them anew, and keeping their states in a checkpoint."""

import gc
import json
import os
import random
import sys
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np


class PythonGenerators:
    """The global ones, and those that the script has made so far. Each is known by the state that it has now."""

    def __init__(self) -> None:
        self._seeds = launchers_seeds()
        self._made = self._seeds and self._seeds.generators_made
        self._found: dict[str, tuple[Any, str]] = {}
        for generator in dict.fromkeys([vars(random)["_inst"], np.random.mtrand._rand, *_made_by_the_script()]):
            state = _state_of(generator)
            name = str(zlib.crc32(state.encode()))
            while name in self._found:
                name += "+"
            self._found[name] = generator, state

    def changes(self) -> dict[str, str]:
        """The state of each that has drawn since."""
        return {name: now for name, (each, first) in self._found.items() if (now := _state_of(each)) != first}

    def have_drawn(self) -> bool:
        return bool(self.changes() or (self._seeds and self._seeds.generators_made != self._made))

    def restore(self, changes: Mapping[str, str]) -> None:
        for name, (generator, first) in self._found.items():
            state = json.loads(changes.get(name, first))
            if isinstance(generator, random.Random):
                generator.setstate((state[0], tuple(state[1]), state[2]))
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.state = state

    def reseed(self, purpose: str) -> None:
        """Those that the script has not seeded."""
        if not self._seeds:
            return
        self._seeds.reseed(f"{os.environ['TONY_SEED']}/{purpose}")
        for generator, _ in self._found.values():
            if entropy := self._seeds.entropy_of(generator):
                seed = self._seeds.number(str(entropy), 128)
                if isinstance(generator, random.Random):
                    generator.setstate(random.Random(seed).getstate())
                else:
                    generator.state = type(generator)(seed).state


def launchers_seeds() -> Any:
    """None under plain `python`."""
    return getattr(sys.modules.get("_tony_launcher.seeds"), "SEEDS", None)


def _made_by_the_script() -> list[Any]:
    """The launcher marks a `Random` that is not the standard library's own."""
    gc.unfreeze()  # after a warm start, the list would lack those that an import has made
    kinds = (np.random.BitGenerator, np.random.RandomState, random.Random)
    found = (each for each in gc.get_objects() if issubclass(type(each), kinds))
    return [each for each in found if not isinstance(each, random.Random) or hasattr(each, "entropy")]


def _state_of(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return json.dumps(generator.getstate())
    state = generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state
    return json.dumps(state, default=np.ndarray.tolist)
