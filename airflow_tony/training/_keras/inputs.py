"""From columns to what a model takes."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import tensorflow as tf

from .._errors import DataError
from .columns import column_order, in_order
from .variables import keras_of

_TAKES_COLUMNS = ("FeatureSpace", "DenseFeatures")
_TAKES_INTEGERS = ("Embedding", "IntegerLookup", "Hashing", "CategoryEncoding")


def declared_inputs(model: Any) -> Any:
    """The structure of its Inputs, or None if it has none."""
    try:
        return model.inputs[0] if isinstance(model, keras_of(model).Sequential) else model.input
    except (AttributeError, ValueError, TypeError):
        return None


def used_columns(model: Any, features: Mapping[str, Any]) -> list[str]:
    if takes_columns_side_by_side(model, features):
        return list(in_order(features, column_order(model).features))
    return _input_names(declared_inputs(model)) or list(features)


def takes_columns_side_by_side(model: Any, features: Mapping[str, Any]) -> bool:
    if (declared := declared_inputs(model)) is None:
        return isinstance(model, keras_of(model).Sequential) and type(model.layers[0]).__name__ not in _TAKES_COLUMNS
    names = _input_names(declared)
    return len(names) == 1 and names[0] not in features and not isinstance(declared, Mapping)


def model_inputs(model: Any, features: Any) -> Any:
    """Each Input gets the column of its name. A lone Input of another name gets all of them, side by side."""
    if not isinstance(features, Mapping):
        return features
    declared = declared_inputs(model)
    names, inputs = _input_names(declared), tf.nest.flatten(declared)
    if takes_columns_side_by_side(model, features):
        features = in_order(features, column_order(model).features)
        joined = side_by_side(features)
        if declared is not None:
            what = f"the columns {', '.join(features)} together"
            return tf.nest.pack_sequence_as(declared, [conformed(joined, inputs[0], what)])
        is_exact = len(features) == 1 or type(model.layers[0]).__name__ in _TAKES_INTEGERS
        return joined if is_exact else tf.cast(joined, tf.float32)
    if declared is None:
        return features
    if missing := [name for name in names if name not in features]:
        raise DataError(
            f"The model's input {missing[0]} has no column. The features are {', '.join(features)}. "
            "Give each Input the name of its column."
        )
    values = [conformed(features[name], each, f"the column {name}") for name, each in zip(names, inputs, strict=True)]
    return tf.nest.pack_sequence_as(declared, values)


def step_data(model: Any, batch: Any, has_weights: bool, class_weight: Mapping[int, float] | None) -> tuple[Any, Any]:
    """What the model's step takes for a batch, and the specs of the batch's features."""
    features, labels, weights = (*batch, None, None)[:3] if isinstance(batch, tuple) else (batch, None, None)
    if isinstance(labels, Mapping) and (names := column_order(model).labels) and _has_one_plain_output(model):
        labels = side_by_side(in_order(labels, names))
        labels = tf.cast(labels, tf.float32) if len(names) > 1 else labels
    labels = tf.nest.map_structure(
        lambda each: tf.cast(each, tf.float32) if getattr(each, "dtype", 0) is tf.bool else each, labels
    )
    weights = weights if has_weights else None
    if class_weight:
        by_class = _class_weights(labels, class_weight)
        weights = by_class if weights is None else by_class * tf.reshape(tf.cast(weights, tf.float32), [-1])
    data = model_inputs(model, features), labels, weights
    specs = tf.nest.map_structure(tf.type_spec_from_value, features)
    return data if weights is not None else data[:2] if labels is not None else data[0], specs


def side_by_side(columns: Mapping[str, Any]) -> Any:
    """In a type that keeps integers exact."""
    if len(columns) == 1:
        (only,) = columns.values()
        return only[:, None] if only.shape.rank == 1 else only
    if text := next((name for name, each in columns.items() if each.dtype == tf.string), None):
        raise DataError(
            f"The model has one input, so the columns go side by side, but {text} is text. "
            "Choose `columns`, or name the model's inputs after them."
        )
    dtypes = {each.dtype for each in columns.values()} - {tf.bool}
    is_whole = all(each.is_integer for each in dtypes)
    dtype = tf.float32 if dtypes <= {tf.float32, tf.float16} else tf.int64 if is_whole else tf.float64
    parts: list[Any] = []
    for is_plain, run in groupby((tf.cast(each, dtype) for each in columns.values()), lambda v: v.shape.rank == 1):
        values = list(run)
        parts += [tf.transpose(tf.stack(values))] if is_plain else values  # much quicker than joining them singly
    return tf.concat(parts, 1)


def conformed(values: Any, wanted: Any, what: str) -> Any:
    """With the type and the shape of an Input or a TensorSpec."""
    if not isinstance(values, tf.Tensor):
        return values
    dtype, shape = tf.as_dtype(wanted.dtype), tf.TensorShape(wanted.shape)
    if (values.dtype == tf.string) != (dtype == tf.string):
        raise DataError(
            f"The model takes {dtype.name} for {what}, which is {values.dtype.name}. Change the Input's dtype."
        )
    if values.shape.rank is not None and shape.rank is not None and not shape[1:].is_compatible_with(values.shape[1:]):
        size = values.shape[1:].num_elements()
        if shape[1:].is_compatible_with([*values.shape[1:], 1]):
            values = values[..., None]
        elif size is not None and size == shape[1:].num_elements():
            values = tf.reshape(values, [-1, *shape[1:]])
        else:
            raise DataError(
                f"The model takes rows of shape {shape[1:]} for {what}, which has {values.shape[1:]}. "
                "Change the Input's shape, or choose other `columns`."
            )
    return values if values.dtype == dtype else tf.cast(values, dtype)


def any_batch_size(value: Any) -> Any:
    """The spec of a tensor, or of a spec, with any number of rows."""
    spec = value if isinstance(value, tf.TypeSpec) else tf.type_spec_from_value(value)
    if not getattr(spec, "shape", None):
        return spec if hasattr(spec, "shape") else None
    shape = [None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


def _input_names(declared: Any) -> list[str]:
    if isinstance(declared, Mapping) and not any(map(tf.nest.is_nested, declared.values())):
        return sorted(declared)  # the order of tf.nest
    return [] if declared is None else [each.name for each in tf.nest.flatten(declared)]


def _class_weights(labels: Any, by_class: Mapping[int, float]) -> Any:
    if not isinstance(labels, tf.Tensor) or labels.shape.rank > 2:
        raise ValueError("class_weight needs one label in each row: a class, or a one-hot vector.")
    is_one_hot = labels.shape.rank == 2 and labels.shape[1] != 1
    classes = tf.argmax(labels, 1) if is_one_hot else tf.cast(tf.round(tf.reshape(labels, [-1])), tf.int64)
    table = [float(by_class.get(number, 1)) for number in range(int(max(by_class)) + 2)]
    return tf.gather(table, tf.minimum(classes, len(table) - 1))


def _has_one_plain_output(model: Any) -> bool:
    try:
        return isinstance(model, keras_of(model).Sequential) or not tf.nest.is_nested(model.output)
    except (AttributeError, ValueError):
        return False
