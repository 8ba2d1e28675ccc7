"""Make a classifier's probabilities mean what they say, from its answers on held-out images."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax


class Calibration(NamedTuple):
    """New logits are `scale * logits + offsets`."""

    scale: float
    offsets: np.ndarray

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray, counts: np.ndarray, balance: float) -> Calibration:
        """A temperature (Guo et al., 2017), and how far to restore the classes' shares (Saerens et al., 2002).

        `counts` are the training images by class, which were evened out by `balance`. Standard normal priors and
        Platt's softened targets keep both numbers near their defaults where there are few answers, or no mistakes.
        """
        from scipy.optimize import minimize  # slow to import, and only a worker needs it

        logits, shares = logits_of(probabilities), np.log(np.maximum(counts, 1) / counts.mean())
        doubt = 1 / (len(labels) + 2)

        def loss(guess: np.ndarray) -> float:
            logs = log_softmax(np.exp(guess[0]) * logits + guess[1] * shares, axis=1)
            fit = (1 - doubt) * logs[np.arange(len(labels)), labels].sum() + doubt * logs.mean(axis=1).sum()
            return (guess[0] ** 2 + (guess[1] - balance) ** 2) / 2 - fit

        log_scale, restored = minimize(loss, [0.0, balance], method="L-BFGS-B").x
        return cls(float(np.exp(log_scale)), restored * shares)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(self.scale * logits_of(probabilities) + self.offsets, axis=1)).astype(np.float32)


def read_ridge(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The factor that makes logits of a ridge head's held-out outputs, and each image's smoothed error.

    A mistake counts for less the nearer it was to being right, and so ranks more steadily than a count of mistakes.
    Its scale is that of a discriminant analysis, doubled; a few Newton steps then fit the likelihood's.
    """
    outputs, own = outputs - outputs.mean(axis=1, keepdims=True, dtype=np.float64), (np.arange(len(labels)), labels)
    classes = outputs.shape[1]
    margin = outputs[own].mean() * classes / (classes - 1)
    variance = np.square(outputs).sum(axis=1).mean() / (classes - 1) - margin**2 / classes
    scale = max(margin / max(variance, margin**2 / 50, 1e-12), 1e-3)
    errors = 1 - softmax(2 * scale * outputs, axis=1)[own]
    for _ in range(4):
        weighted = softmax(scale * outputs, axis=1) * outputs
        expected = weighted.sum(axis=1)
        curvature = (weighted * outputs).sum() - np.square(expected).sum()
        scale = np.clip(scale + (outputs[own] - expected).sum() / max(curvature, 1e-12), scale / 1.5, scale * 1.1)
    return float(scale), errors


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
