"""The scores that a clinical study reports, with 95% intervals.

Every score is computed for many weightings of the images at once, as scikit-learn would take seconds to resample.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpnas.errors import UserError
from gpnas.spec.scores import Z, wilson
from gpnas.training.metrics import losses, mean_interval, quantile, score

RESAMPLES, MOST_DRAWS = (200, 1000), 2_000_000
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
    *,
    predicted: np.ndarray | None = None,
    kin: np.ndarray | None = None,
    unknown: Sequence[str] = (),
) -> dict[str, Any]:
    """With two classes a score is the positive one's, and with more the mean over them. What is undefined is None.

    Images of one `kin` are no independent evidence. Labels past the model's classes are the `unknown` ones.
    """
    chosen, classes = positive_class(classes, positive), [*classes, *unknown]
    predicted = probabilities.argmax(axis=1) if predicted is None else predicted
    probabilities = np.pad(probabilities, [(0, 0), (0, len(unknown))])
    groups = next(one for one in (kin, patients, np.arange(len(labels))) if one is not None)
    sample = Sample(labels, probabilities, np.unique(groups, return_inverse=True)[1], predicted)
    (by_class, overall), (class_counts, counts) = sample.scores(), sample.counts()
    for name, values in by_class.items():
        overall[name] = _mean(values) if chosen is None else values[chosen]
        counts[name] = _count_of_mean(class_counts[name]) if chosen is None else class_counts[name][chosen]
    if patients is not None:
        overall["patient_accuracy"], counts["patient_accuracy"] = sample.patient_accuracy(patients), len(labels)
    intervals = {name: sample.interval(values, counts[name]) for name, values in overall.items()}
    halved = sample.interval((1 + overall["kappa"]) / 2, counts["kappa"])  # as it runs from -1 to 1
    intervals["kappa"] = halved and [2 * bound - 1 for bound in halved]
    intervals["loss"] = mean_interval(losses(labels, probabilities), groups)
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (labels, predicted), 1)
    return {
        **{name: _number(values[0]) for name, values in overall.items()},
        **score(labels, probabilities, predicted),
        **({} if patients is None else {"patients": len(np.unique(patients))}),
        **({} if chosen is None else {"positive": classes[chosen]}),
        "intervals": intervals,
        "classes": classes,
        "confusion_matrix": confusion.tolist(),
        "by_class": {name: [_number(value) for value in values[:, 0]] for name, values in by_class.items()},
        "intervals_by_class": {
            name: list(map(sample.interval, values, class_counts[name], strict=True))
            for name, values in by_class.items()
        },
    }


class Sample:
    """`weights` has a row for each unit. Its first column is the sample as it is, and each other a resample."""

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray, predicted: np.ndarray) -> None:
        self.labels, self.probabilities, self.units, self.predicted = labels, probabilities, units, predicted
        count = int(units.max()) + 1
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
        return by_class, {"accuracy": accuracy, "balanced_accuracy": _mean(by_class["sensitivity"]), "kappa": kappa}

    def patient_accuracy(self, patients: np.ndarray) -> np.ndarray:
        _, first, own = np.unique(patients, return_index=True, return_inverse=True)
        each, weights = (
            np.bincount(own, self.labels == self.predicted) / np.bincount(own),
            self.weights[self.units[first]],
        )
        return each @ weights / weights.sum(axis=0)

    def counts(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        """How many images each of those scores rests on."""
        total, classes = len(self.labels), self.probabilities.shape[1]
        actual, called = (np.bincount(one, minlength=classes) for one in (self.labels, self.predicted))
        by_class = {"sensitivity": actual, "specificity": total - actual, "precision": called, "f1": actual + called}
        by_class["auc"] = 4 * actual * (total - actual) / total
        return by_class, {"accuracy": total, "balanced_accuracy": _count_of_mean(actual), "kappa": total}

    def interval(self, values: np.ndarray, count: float) -> list[float] | None:
        """Wilson's, for as many independent images as would vary like the resamples (Korn and Graubard, 1998)."""
        share, units = float(values[0]), len(self.weights)
        if not np.isfinite(share):
            return None
        if units < 2:
            return [0.0, 1.0]
        variance = np.nanvar(values[1:]) * units / (units - 1)
        if variance > 1e-12 and 0 < share < 1:
            worth = share * (1 - share) / variance * (Z / quantile(units)) ** 2
        else:  # nothing shows how far a unit's images go together, so they count as one
            worth = count * units / len(self.labels)
        return wilson(share, float(min(count, worth)))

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


def _count_of_mean(counts: np.ndarray) -> float:
    """A mean over classes is about as uncertain as their rarest make it."""
    present = counts[counts > 0]
    return len(present) ** 2 / float((1 / present).sum()) if len(present) else 0.0
