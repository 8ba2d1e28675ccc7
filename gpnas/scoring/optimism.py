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


def optimism(right: np.ndarray, evolved: np.ndarray, weights: np.ndarray, families: np.ndarray) -> Optimism:
    """`right` has a row for each candidate, and a column for each image, whose `weights` add up to 1.

    A bootstrap picks a winner on the families drawn, and scores it on the rest (Tsamardinos et al., 2018). But evolved
    candidates were bred on all the images, so their luck is in every resample. At `most`, all that they gained over the
    others is luck, up to what the luckiest of so many could have by Hoeffding's bound.
    """
    units = np.unique(families, return_inverse=True)[1]
    count, right = int(units.max()) + 1, right.astype(np.float32)
    if len(right) < 2 or count < 2:
        return Optimism(0.0, 0.0)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    draws = draws[(draws == 0).any(axis=1)][:, units]
    inside, outside = right @ (draws * weights).astype(np.float32).T, (draws == 0) * weights
    scores = right @ weights

    def honest(among: np.ndarray) -> float:
        """As a winner's loss between all the images and those left out, which cancels most of the resampling noise."""
        winners = np.flatnonzero(among)[inside[among].argmax(axis=0)]
        noise = (outside @ right[among].mean(axis=0) / outside.sum(axis=1)).mean() - scores[among].mean()
        return float(((right[winners] * outside).sum(axis=1) / outside.sum(axis=1)).mean() - noise)

    best = float(scores.max())
    likely = max(0.0, best - honest(np.ones(len(right), bool)))
    if not evolved.any():
        return Optimism(likely, likely)
    deviations = np.bincount(units, weights * (right[scores.argmax()] - best))
    luckiest = float(np.sqrt(2 * np.log(len(right)) * np.square(deviations).sum()))
    gained = luckiest if evolved.all() else best - honest(~evolved)
    return Optimism(likely, max(likely, min(gained, luckiest)))
