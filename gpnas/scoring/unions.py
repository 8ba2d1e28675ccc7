"""Score a union of branches from their Gram matrices, which many unions share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpnas.scoring.ridge import Problem, dual

QUADRATIC = 1 / 3  # that term's share of the quadratic kernel
VARIANCE_FLOOR = 0.25  # of a branch's median, so that a feature which hardly ever fires is not blown up
GRAM_BYTES = 256 << 20
KEPT_GRAMS = 256  # at least; larger matrices are made afresh

Read = Callable[[Sequence[int]], list[np.ndarray]]  # the features of the branches at these positions


def standardiser(branch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a divisor, after which the rows have a mean squared length of 1."""
    mean, variance = branch.mean(axis=0, dtype=np.float64), branch.var(axis=0, dtype=np.float64)
    varies = variance > np.square(np.finfo(np.float32).eps * mean) + 1e-24
    if not varies.any():
        return mean.astype(np.float32), np.ones(len(mean), np.float32)
    padded = variance + VARIANCE_FLOOR * np.median(variance[varies])
    return mean.astype(np.float32), np.sqrt(padded * (variance / padded).sum()).astype(np.float32)


def kernel_of(gram: np.ndarray, kernel: str) -> np.ndarray:
    """The 1 is the intercept. Without it, centred features would give away the label of the image that is left out."""
    return 1 + (gram if kernel == "linear" else gram * ((1 - QUADRATIC) + QUADRATIC * gram))


class Unions:
    """Keeps the Gram matrices that were used last."""

    def __init__(self) -> None:
        self._grams: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._bytes = 0

    def held_out(
        self, names: Sequence[Hashable], read: Read, problem: Problem, kernel: str, penalty: float
    ) -> np.ndarray:
        """Each image's outputs from a fit without its family. A name stands for a branch."""
        count = problem.size
        gram = np.zeros((count, count), np.float32)
        known = [self._grams.get((name, count)) for name in names]
        missing = [at for at, own in enumerate(known) if own is None]
        fresh = iter(read(missing) if missing else ())
        for name, own in zip(names, known, strict=True):
            gram += self._kept((name, count), _gram(next(fresh)) if own is None else own)
        answers = dual(kernel_of(gram / len(names), kernel), problem.rows(0, count), penalty).held_out
        assert answers is not None
        return answers

    def _kept(self, key: Hashable, gram: np.ndarray) -> np.ndarray:
        if gram.nbytes * KEPT_GRAMS <= GRAM_BYTES:
            self._bytes += gram.nbytes * (self._grams.pop(key, None) is None)
            self._grams[key] = gram
            while self._bytes > GRAM_BYTES:
                self._bytes -= self._grams.popitem(last=False)[1].nbytes
        return gram


def _gram(branch: np.ndarray) -> np.ndarray:
    mean, divisor = standardiser(branch)
    standard = (branch - mean) / divisor
    return standard @ standard.T
