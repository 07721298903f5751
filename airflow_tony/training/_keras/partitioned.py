"""Weights that tf-keras has split over parameter servers. Its layers list the shards as if each were a weight."""

from collections.abc import MutableMapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from .patching import Patches, overriding, patches
from .variables import is_keras_3


def partitioned_weights(model: Any) -> list[Any]:
    held = [] if is_keras_3(model) else tf.train.TrackableView(model).descendants()
    weights = {id(each) for each in model.weights}
    return [each for each in held if type(each).__name__ == "ShardedVariable" and id(each.variables[0]) in weights]


def with_whole_weights(variables: Sequence[Any], partitioned: Sequence[Any]) -> list[Any]:
    """Each partitioned weight stands in place of its shards."""
    shards = {id(shard.handle) for each in partitioned for shard in each.variables}  # a shard wraps its variable
    return [*partitioned, *(each for each in variables if id(each.handle) not in shards)]


@patches
def saving_unpartitioned(model: Any, partitioned: Sequence[Any]) -> Patches:
    """So that the Keras file loads anywhere. It goes without the optimizer, whose state is in shards too."""
    whole = {id(shard): each for each in partitioned for shard in each.variables}

    def save(weights: list[Any], store: MutableMapping[str, Any]) -> None:
        joined = {id(whole.get(id(each), each)): whole.get(id(each), each) for each in weights}
        for number, weight in enumerate(joined.values()):
            store[str(number)] = tf.convert_to_tensor(weight).numpy()

    for layer in model._flatten_layers() if whole else ():
        weights = layer._trainable_weights + layer._non_trainable_weights
        if any(id(each) in whole for each in weights):
            yield overriding(layer, save_own_variables=partial(save, weights))
    if whole:
        yield overriding(model, get_compile_config=lambda: None)
