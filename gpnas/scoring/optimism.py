"""How far the best of many candidates flatters, from their answers on the same images."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 200


class Optimism(NamedTuple):
    likely: float
    most: float  # for the low end of an interval


def pack(right: np.ndarray) -> str:
    """Whether each answer is right, as text."""
    return base64.b64encode(np.packbits(right)).decode()


def unpack(texts: Sequence[str], count: int) -> np.ndarray:
    return np.unpackbits(np.array([bytearray(base64.b64decode(text)) for text in texts], np.uint8), 1, count)


def optimism(
    right: np.ndarray, rivals: np.ndarray, bred: np.ndarray, weights: np.ndarray, families: np.ndarray
) -> Optimism:
    """Of the best of the `rivals`. `right` has a row for each candidate, and a column for each image.

    A bootstrap picks a winner on the families drawn, and scores it on the rest (Tsamardinos et al., 2018). But some
    were `bred` on these very images, so their luck is in every resample. At `most`, all that they gained over the best
    of the others is luck; and of what they gained over their rivals, as much as the luckiest of so many would have.
    """
    units = np.unique(families, return_inverse=True)[1]
    count, right, weights = int(units.max()) + 1, right.astype(np.float32), weights / weights.sum()
    if count < 2 or not rivals.any():
        return Optimism(0.0, 0.0)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    draws = draws[(draws == 0).any(axis=1)][:, units]
    inside, outside = right @ (draws * weights).astype(np.float32).T, (draws == 0) * weights
    scores, outside = right @ weights, outside / outside.sum(axis=1, keepdims=True)

    def honest(among: np.ndarray) -> float:
        """The mean candidate is the control, which cancels most of the resampling noise."""
        if not among.any():
            return 0.0
        winners, mean = np.flatnonzero(among)[inside[among].argmax(axis=0)], right[among].mean(axis=0)
        return float(((right[winners] - mean) * outside).sum(axis=1).mean() + mean @ weights)

    winner = np.flatnonzero(rivals)[scores[rivals].argmax()]
    likely = max(0.0, (best := float(scores[winner])) - honest(rivals))
    if not (bred & rivals).any():
        return Optimism(likely, likely)
    variance = np.square(np.bincount(units, weights * (right[winner] - best))).sum()
    luckiest = float(np.sqrt(2 * np.log(rivals.sum()) * variance))
    return Optimism(likely, max(likely, best - honest(~bred), min(luckiest, best - honest(rivals & ~bred))))
