"""What the maps of a dataset draw from, so that all workers, and a resumed pass, get the same numbers."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from .._context import own_share
from .._keras.collectives import add_up
from .._keras.variables import copies
from .._python_generators import PythonGenerators
from .._seeds import restart_counters
from .._strategy import current_strategy
from .closing import closing_in_background
from .pipelines import (
    calls_python,
    deterministically,
    draws_unseeded,
    functions_of,
    may_overlap,
    may_race,
    seed_variables,
)


class MapDraws:
    def __init__(self, batches: "tf.data.Dataset") -> None:
        """All synchronous workers must call it."""
        self._variables = seed_variables(batches)
        if self._variables:  # a look at a first batch has left them wherever its threads happened to be
            restart_counters(self._variables)
            is_first = own_share()[0] == 0
            self.set_seeds([add_up(current_strategy(), np.multiply(each, is_first)) for each in self.seeds()])
        self.python = PythonGenerators() if any(map(calls_python, functions_of(batches))) else None
        self._needs_order = may_race(batches) and not draws_unseeded(batches)
        self._may_overlap = may_overlap(batches)
        # A dataset keeps the plan of its first iterator, so one that the script has looked at would still race.
        self._fresh = batches.with_options(tf.data.Options())

    def iterator(self, open_: Callable[["tf.data.Dataset"], Iterator[Any]] = iter) -> Iterator[Any]:
        """One whose maps draw in the order of the batches."""
        with deterministically() if self._needs_order else nullcontext():
            return closing_in_background(open_(self._fresh), may_overlap=self._may_overlap)

    def seeds(self) -> list[Any]:
        return [copies(each)[0].numpy().tolist() for each in self._variables]

    def set_seeds(self, values: list[Any]) -> None:
        """Unless they are those of other maps."""
        for variable, value in zip(self._variables, values, strict=True) if len(values) == len(self._variables) else ():
            for copy in copies(variable):
                copy.assign(np.array(value, copy.dtype.as_numpy_dtype))
