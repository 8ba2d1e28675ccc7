"""Scores of a classifier's answers."""

import numpy as np


def cross_entropy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-12)).mean())


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    correct = probabilities.argmax(axis=1) == labels
    return {
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(np.mean([correct[labels == label].mean() for label in np.unique(labels)])),
        "loss": cross_entropy(labels, probabilities),
        "images": len(labels),
    }
