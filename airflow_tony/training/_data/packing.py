"""tf.data spends microseconds on each tensor of each batch, so a step gets the plain columns of one type as one."""

from collections import defaultdict
from typing import Any

import tensorflow as tf

from .schema import Layout


class Packing:
    def __init__(self, layout: Layout, features: list[str]) -> None:
        """`features` are in the order in which tf.data gives them, on which a script may rely."""
        self._features, self._groups = features, defaultdict[str, list[str]](list)
        for column in layout.columns:
            if column.is_number and column.name in features:
                self._groups[column.dtype].append(column.name)

    def packed(self, features: dict[str, Any], labels: Any, weights: Any) -> Any:
        """Of a chunk, whose columns are shaped [steps, rows]."""
        rest = dict(features)
        stacks = {dtype: tf.stack([rest.pop(name) for name in names], 1) for dtype, names in self._groups.items()}
        return (stacks, rest), labels, weights

    def unpacked(self, batch: Any) -> Any:
        (stacks, rest), labels, weights = batch
        columns = dict(rest)
        for dtype, names in self._groups.items():
            columns.update(zip(names, tf.unstack(stacks[dtype]), strict=True))
        return {name: columns[name] for name in self._features}, labels, weights
