"""Scores of a model's answers."""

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


def frame_errors(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each sequence, the binary cross-entropy and the squared error of a pixel."""
    odds = predicted.clip(1e-7, 1 - 1e-7)
    errors = -truth * np.log(odds) - (1 - truth) * np.log1p(-odds), np.square(truth - predicted)
    return np.column_stack([error.reshape(len(truth), -1).mean(axis=1) for error in errors])


def frame_scores(errors: np.ndarray) -> dict[str, float]:
    bce, mse = errors.mean(axis=0).tolist()
    return {"bce": bce, "mse": mse, "images": len(errors)}
