"""The scores that a clinical study reports, with bootstrap intervals.

Every score is computed for many weightings of the images at once, as scikit-learn would take seconds to resample.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpnas.errors import UserError
from gpnas.training.metrics import score

RESAMPLES, MOST_DRAWS, COVERAGE = (200, 1000), 2_000_000, 95
HEALTHY = re.compile(r"(normal|benign|healthy|negative|neg|control|no|non|not)([\W_].*)?|non.+", re.I)


def positive_class(classes: Sequence[Any], named: str | None) -> int | None:
    """Of two classes: the named one, or the one that does not sound healthy, or else the second."""
    names = list(map(str, classes))
    if named is not None and (len(names) != 2 or named not in names):
        raise UserError(f"data.positive must name one of exactly two classes, not {named!r} of {names[:10]}")
    if len(names) != 2:
        return None
    if named is not None:
        return names.index(named)
    return 0 if HEALTHY.fullmatch(names[1]) and not HEALTHY.fullmatch(names[0]) else 1


def report(
    labels: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[Any],
    patients: np.ndarray | None = None,
    positive: str | None = None,
) -> dict[str, Any]:
    """With two classes a score is the positive one's, and with more the mean over them. What is undefined is None."""
    units = np.arange(len(labels)) if patients is None else np.unique(patients, return_inverse=True)[1]
    sample, chosen = Sample(labels, probabilities, units), positive_class(classes, positive)
    by_class, overall = sample.scores()
    overall |= {name: _mean(values) if chosen is None else values[chosen] for name, values in by_class.items()}
    if patients is None:
        del overall["patient_accuracy"]
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (labels, sample.predicted), 1)
    return {
        **{name: _number(values[0]) for name, values in overall.items()},
        **score(labels, probabilities),
        **({} if patients is None else {"patients": int(units.max()) + 1}),
        **({} if chosen is None else {"positive": classes[chosen]}),
        "intervals": {name: _interval(values[1:]) if units.any() else None for name, values in overall.items()},
        "classes": list(classes),
        "confusion_matrix": confusion.tolist(),
        "by_class": {name: [_number(value) for value in values[:, 0]] for name, values in by_class.items()},
    }


class Sample:
    """`weights` has a row for each unit. Its first column is the sample as it is, and each other a resample."""

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray) -> None:
        self.labels, self.probabilities, self.units = labels, probabilities, units
        self.predicted, count = probabilities.argmax(axis=1), int(units.max()) + 1
        rng, resamples = np.random.default_rng(0), np.clip(MOST_DRAWS // count, *RESAMPLES)
        self.weights = np.ones((count, 1 + resamples), np.float32)
        for column in self.weights.T[1:]:
            column[:] = np.bincount(rng.integers(count, size=count), minlength=count)

    def scores(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Those of each class against the rest, and those of the whole. The last axis is that of the weights."""
        classes, correct = self.probabilities.shape[1], self.labels == self.predicted
        actual, called = self._tally(self.labels, classes), self._tally(self.predicted, classes)
        hits, total = self._tally(self.labels, classes, correct), actual.sum(axis=0)
        present = np.where(actual > 0, 1.0, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            by_class = {
                "sensitivity": hits / actual,
                "specificity": 1 - (called - hits) / (total - actual),
                "precision": np.where(called > 0, hits / called, 0 * present),
                "f1": 2 * hits / (actual + called),
                "auc": np.array([self._won_pairs(label) for label in range(classes)]) / (actual * (total - actual)),
            }
            accuracy, chance = hits.sum(axis=0) / total, (actual * called).sum(axis=0) / total**2
            kappa = (accuracy - chance) / (1 - chance)
        each = np.bincount(self.units, correct) / np.bincount(self.units)
        return by_class, {
            "accuracy": accuracy,
            "balanced_accuracy": _mean(by_class["sensitivity"]),
            "patient_accuracy": each @ self.weights / len(each),
            "kappa": kappa,
        }

    def _tally(self, bins: np.ndarray, count: int, rows: Any = slice(None)) -> np.ndarray:
        """The weight of these images in each bin."""
        bins, units = bins[rows], self.units[rows]
        members = csr_array((np.ones(len(bins), np.float32), (bins, units)), (count, len(self.weights)))
        return (members @ self.weights).astype(np.float64)

    def _won_pairs(self, label: int) -> np.ndarray:
        """Mann and Whitney's U: the pairs in which this class's image scores higher, with a tie as half."""
        scores, own = self.probabilities[:, label], self.labels == label
        levels = np.unique(scores[own])
        left, right, bins = *(np.searchsorted(levels, scores, side) for side in ("left", "right")), len(levels) + 1
        beaten = np.cumsum(self._tally(left, bins, ~own) + self._tally(right, bins, ~own), axis=0) / 2
        return (self._tally(left, bins, own) * beaten).sum(axis=0)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the classes for which it is defined."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _interval(values: np.ndarray) -> list[float] | None:
    defined = values[np.isfinite(values)]
    return np.percentile(defined, [50 - COVERAGE / 2, 50 + COVERAGE / 2]).tolist() if len(defined) else None
