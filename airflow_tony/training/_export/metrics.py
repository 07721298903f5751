"""The metrics of a comparison, from a model's raw outputs. They do not depend on how either model was compiled."""

import math
from collections.abc import Collection

import numpy as np

from .._errors import DataError

HIGHER_IS_BETTER = ("auc", "accuracy")
_OF_CLASSES = {"auc", "accuracy", "log_loss"}
_LEAST_PROBABILITY = 1e-7  # as in Keras


class Scores:
    """Keeps a few numbers for each row, however wide the model's output is."""

    def __init__(self, metrics: Collection[str]) -> None:
        self._metrics = metrics
        self._blocks: list[dict[str, np.ndarray]] = []
        self._rows: dict[str, np.ndarray] = {}

    def add(self, labels: np.ndarray, outputs: np.ndarray) -> None:
        """Both have the shape [rows, width]."""
        block = {"is_broken": ~np.isfinite(outputs).all(axis=1)}
        if {"rmse", "mae"} & {*self._metrics}:
            if labels.shape != outputs.shape:
                raise DataError(f"The label has {labels.shape[1]} values, and the prediction {outputs.shape[1]}.")
            block |= {"rmse": np.square(outputs - labels).mean(axis=1), "mae": np.abs(outputs - labels).mean(axis=1)}
        if _OF_CLASSES & {*self._metrics}:
            classes = _classes(labels, outputs.shape[1])
            if "auc" in self._metrics and outputs.shape[1] > 2:
                raise DataError(f"auc needs two classes, and the model predicts {outputs.shape[1]}. Use log_loss.")
            if outputs.shape[1] == 1:
                block |= {"score": outputs[:, 0], "is_positive": classes == 1}
            else:
                block |= _of_several_classes(classes, outputs)
        self._blocks.append(block)

    def measure(self, rows: "np.ndarray | slice", metrics: Collection[str]) -> dict[str, float | None]:
        """None stands for NaN."""
        if not self._rows:
            self._rows = {name: np.concatenate([each[name] for each in self._blocks]) for name in self._blocks[0]}
            self._blocks = []
            if "score" in self._rows and "log_loss" not in self._rows:
                self._rows |= _of_two_classes(self._rows["is_positive"], self._rows["score"])
        if self._rows["is_broken"][rows].any():
            return dict.fromkeys(metrics)
        values = {name: self._value(name, rows) for name in metrics}
        return {name: value if math.isfinite(value) else None for name, value in values.items()}

    def is_defined(self, metric: str, rows: "np.ndarray | slice") -> bool:
        return metric != "auc" or len(np.unique(self._rows["is_positive"][rows])) == 2

    def _value(self, metric: str, rows: "np.ndarray | slice") -> float:
        if metric == "auc":
            return _auc(self._rows["is_positive"][rows], self._rows["score"][rows])
        mean = float(self._rows[metric][rows].mean())
        return math.sqrt(mean) if metric == "rmse" else mean


def _classes(labels: np.ndarray, width: int) -> np.ndarray:
    if labels.shape[1] == width > 1 and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    if labels.shape[1] != 1 or not np.isin(labels, range(max(width, 2))).all():
        raise DataError(
            f"auc, accuracy and log_loss need a label from 0 to {max(width, 2) - 1}, or a one-hot vector. "
            "For other labels, use rmse or mae."
        )
    return labels[:, 0].astype("int64")


def _of_two_classes(is_positive: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    are_logits = ((scores < 0) | (scores > 1)).any()
    chances = (1 + np.tanh(scores / 2)) / 2 if are_logits else scores
    return {"accuracy": (chances > 0.5) == is_positive, "log_loss": _loss(np.where(is_positive, chances, 1 - chances))}


def _of_several_classes(classes: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    if (outputs < 0).any() or (np.abs(outputs.sum(axis=1) - 1) > 0.01).any():  # they are logits
        outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        outputs /= outputs.sum(axis=1, keepdims=True)
    return {
        "accuracy": outputs.argmax(axis=1) == classes,
        "log_loss": _loss(outputs[np.arange(len(classes)), classes]),
        "score": outputs[:, 1].copy(),
        "is_positive": classes == 1,
    }


def _loss(chances: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log(np.maximum(chances, _LEAST_PROBABILITY)))


def _auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs of a positive and a negative row that are in the right order. A tie counts half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    below, up_to = np.searchsorted(negatives, positives, "left"), np.searchsorted(negatives, positives, "right")
    pairs = len(positives) * len(negatives)
    return float((below + up_to).sum()) / 2 / pairs if pairs else math.nan
