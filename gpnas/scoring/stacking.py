"""Which classifiers to join, and their weights, from their held-out logits (Wolpert, 1992; Caruana et al., 2004)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_softmax

from gpnas.spec.scores import Z

MOST_MEMBERS = 3
LEAST_GAIN = 0.01  # of the loss; a near twin's gain can be sure, and yet worth nothing
MOST_LOGITS = 1 << 19  # of each member, so that a thousand classes take no longer than a hundred


def choose(
    logits: Sequence[np.ndarray], labels: np.ndarray, weights: np.ndarray, fits: Callable[[list[int]], bool]
) -> dict[int, float]:
    """The first, and then each that lowers the log loss by more than chance would, as long as the whole `fits`.

    `weights` are the images'. Returns each member's factor, by its position.
    """
    count = min(MOST_LOGITS // logits[0].shape[1], *map(len, logits))
    stack, labels, weights = np.stack([own[:count] for own in logits], dtype=float), labels[:count], weights[:count]
    chosen, (factors, losses) = [0], _fit(stack[:1], labels, weights)
    while len(chosen) < MOST_MEMBERS:
        others = [at for at in range(len(stack)) if at not in chosen and fits([*chosen, at])]
        tried = {at: _fit(stack[[*chosen, at]], labels, weights) for at in others}
        gains = {at: losses - own for at, (shares, own) in tried.items() if shares.all()}
        bars = {at: max(Z * own.std() / count**0.5, LEAST_GAIN * losses.mean()) for at, own in gains.items()}
        if not (sure := {at: own.mean() for at, own in gains.items() if own.mean() > bars[at]}):
            break
        chosen.append(best := max(sure, key=sure.__getitem__))
        factors, losses = tried[best]
    return dict(zip(chosen, factors.round(4).tolist(), strict=True))


def _fit(stack: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors, none negative, and each image's loss. A standard normal prior keeps their sum finite."""
    from scipy.optimize import minimize  # slow to import

    rows, weights = np.arange(len(labels)), weights / weights.mean()

    def loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(factors, stack, 1), axis=1)
        slopes = (stack * np.exp(logs)).sum(axis=2) - stack[:, rows, labels]
        return factors.sum() ** 2 / 2 - logs[rows, labels] @ weights, factors.sum() + slopes @ weights

    start = np.full(len(stack), 1 / len(stack))
    factors = minimize(loss, start, jac=True, bounds=[(0, None)] * len(stack)).x
    return factors, -weights * log_softmax(np.tensordot(factors, stack, 1), axis=1)[rows, labels]
