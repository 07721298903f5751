"""The metrics of a comparison, against their definitions."""

import numpy as np
import pytest

from airflow_tony.training import DataError
from airflow_tony.training._export.metrics import Scores

OF_CLASSES = ["auc", "accuracy", "log_loss"]


def measured(labels, outputs, metrics):
    scores = Scores(metrics)
    for rows in np.array_split(np.arange(len(labels)), 2):
        scores.add(*(np.array(each, "float64")[rows].reshape(len(rows), -1) for each in (labels, outputs)))
    return scores.measure(slice(None), metrics)


def test_probabilities_and_logits_of_one_or_two_outputs_give_the_same_figures():
    random = np.random.default_rng(0)
    logits = random.normal(size=300).round(1) + 0.05  # with ties
    chances = 1 / (1 + np.exp(-logits))
    labels = random.random(300) < chances
    expected = {
        "auc": (np.sign(logits[labels, None] - logits[~labels]).mean() + 1) / 2,
        "accuracy": ((logits > 0) == labels).mean(),
        "log_loss": -np.log(np.where(labels, chances, 1 - chances)).mean(),
    }
    for outputs in (chances, logits, np.stack([1 - chances, chances], 1), np.stack([logits * 0, logits], 1)):
        assert measured(labels, outputs, OF_CLASSES) == pytest.approx(expected)


def test_a_class_is_a_number_or_a_one_hot_vector():
    outputs, expected = [[0.5, 0.25, 0.25], [0.5, 0.25, 0.25]], {"accuracy": 0.5, "log_loss": np.log(8) / 2}
    for labels in ([0, 2], [[1, 0, 0], [0, 0, 1]]):
        assert measured(labels, outputs, list(expected)) == pytest.approx(expected)


def test_errors_are_means_over_all_values():
    assert measured([[0, 0], [0, 0]], [[1, -1], [3, 5]], ["rmse", "mae"]) == {"rmse": 3, "mae": 2.5}


def test_a_prediction_that_is_not_finite_leaves_no_figure():
    assert measured([0, 1], [0.2, np.nan], OF_CLASSES) == dict.fromkeys(OF_CLASSES)


@pytest.mark.parametrize(
    ("labels", "outputs", "metric", "message"),
    [
        ([0, 7.5], [0.1, 0.2], "auc", "need a label from 0 to 1"),
        ([0, 1], [[1, 0, 0], [1, 0, 0]], "auc", "auc needs two classes"),
        ([0, 1], [[1, 0], [1, 0]], "mae", "The label has 1 values"),
    ],
)
def test_a_metric_that_does_not_fit_the_model_is_refused(labels, outputs, metric, message):
    with pytest.raises(DataError, match=message):
        measured(labels, outputs, [metric])
