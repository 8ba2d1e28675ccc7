"""Make a classifier's probabilities mean what they say, from its answers on held-out images."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax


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
        logits, shares = _logits(probabilities), np.log(np.maximum(counts, 1) / counts.mean())
        doubt = 1 / (len(labels) + 2)

        def loss(guess: np.ndarray) -> float:
            logs = log_softmax(np.exp(guess[0]) * logits + guess[1] * shares, axis=1)
            fit = (1 - doubt) * logs[np.arange(len(labels)), labels].sum() + doubt * logs.mean(axis=1).sum()
            return (guess[0] ** 2 + (guess[1] - balance) ** 2) / 2 - fit

        log_scale, restored = minimize(loss, [0.0, balance], method="L-BFGS-B").x
        return cls(float(np.exp(log_scale)), restored * shares)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(self.scale * _logits(probabilities) + self.offsets, axis=1)).astype(np.float32)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
