"""Scores of a model's answers."""

from typing import Any

import numpy as np


def losses(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each image's cross-entropy."""
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-12))


def class_means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the classes that are present."""
    counts = np.bincount(labels)
    return np.bincount(labels, values)[counts > 0] / counts[counts > 0]


def score(labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray | None = None) -> dict[str, float]:
    """By default the likeliest class is the answer."""
    correct = (probabilities.argmax(axis=1) if predicted is None else predicted) == labels
    return {
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(class_means(labels, correct).mean()),
        "loss": float(losses(labels, probabilities).mean()),
        "images": len(labels),
    }


def frame_errors(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each sequence, the binary cross-entropy and the squared error of a pixel."""
    odds = predicted.clip(1e-7, 1 - 1e-7)
    errors = -truth * np.log(odds) - (1 - truth) * np.log1p(-odds), np.square(truth - predicted)
    return np.column_stack([error.reshape(len(truth), -1).mean(axis=1) for error in errors])


def frame_scores(errors: np.ndarray, sequences: np.ndarray | None = None) -> dict[str, Any]:
    """`sequences` numbers each row's, where a long one gives several."""
    means, units = dict(zip(("bce", "mse"), errors.T, strict=True)), np.arange(len(errors))
    intervals = {name: mean_interval(own, units if sequences is None else sequences) for name, own in means.items()}
    return {**{name: float(own.mean()) for name, own in means.items()}, "images": len(errors), "intervals": intervals}


def mean_interval(values: np.ndarray, units: np.ndarray) -> list[float] | None:
    """For the mean of values that are never negative. Those of one unit may go together."""
    mean, sums = float(values.mean()), np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    if len(sums) < 2:
        return None
    return student_interval(mean, np.sqrt(len(sums) * sums.var(ddof=1)) / len(values), len(sums))


def student_interval(value: float, standard_error: float, units: int) -> list[float]:
    half = float(quantile(units) * standard_error)
    return [max(0.0, value - half), value + half]


def quantile(units: int) -> float:
    """Student's, for 95%."""
    from scipy.special import stdtrit

    return float(stdtrit(units - 1, 0.975))
