"""Fit the head that is shipped. It keeps no training image's features, and its size is the same for any number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.linalg import blas

from gpnas.scoring.ridge import Problem, normal_equations, solve
from gpnas.scoring.unions import QUADRATIC, standardiser

EXACT_IMAGES = 3072  # more are streamed
SKETCH = 2048  # a stream's features are folded to this many (Charikar et al., 2002), so that each image costs the same
BLOCK = 512  # images


@dataclass
class Head:
    """`[z, |z @ components @ random|] @ coefficients + bias`, where z is the standardised union."""

    mean: np.ndarray
    divisor: np.ndarray
    components: np.ndarray  # for a linear kernel, this and the next are empty
    random: np.ndarray
    coefficients: np.ndarray
    bias: np.ndarray

    def __call__(self, union: np.ndarray) -> np.ndarray:
        standard = (union - self.mean) / self.divisor
        return np.hstack([standard, self.hidden(standard)]) @ self.coefficients + self.bias

    def hidden(self, standard: np.ndarray) -> np.ndarray:
        return np.abs(standard @ self.components @ self.random)

    def weights(self, scale: float) -> list[np.ndarray]:
        """Of its Keras layers, with the outputs times `scale`."""
        middle = [self.components, self.random] if self.random.size else []
        return [self.mean, np.square(self.divisor), *middle, scale * self.coefficients, scale * self.bias]

    @classmethod
    def from_weights(cls, weights: Sequence[np.ndarray]) -> Head:
        mean, variance, *middle, coefficients, bias = weights
        components, random = middle or (np.zeros((len(mean), 0), np.float32), np.zeros((0, 0), np.float32))
        return cls(mean, np.sqrt(variance), components, random, coefficients, bias)


def fit_head(
    unions: Iterable[np.ndarray], widths: Sequence[int], hidden: tuple[int, int], problem: Problem, penalty: float
) -> tuple[Head, int, np.ndarray | None]:
    """The head, the images that it learnt from, and their held-out outputs if the problem has families.

    `unions` yields rows of the branches side by side, and may stop early. `hidden` counts the components and the
    random features.
    """
    stream = iter(unions)
    first = _take(stream, problem.size if problem.families is not None else EXACT_IMAGES)
    head, rest = _unsolved(first, widths, hidden), _take(stream, BLOCK)
    centre = head.hidden((first[:BLOCK] - head.mean) / head.divisor).mean(axis=0)
    width, rng = sum(widths), np.random.default_rng(0)
    folded = min(width, SKETCH) if len(rest) else width
    signs = rng.choice(np.array([-1, 1], np.float32), width)

    def design(union: np.ndarray) -> np.ndarray:
        standard = (union - head.mean) / head.divisor
        columns = np.zeros((len(union), folded + len(centre) + 1), np.float32)
        columns[:, folded:-1], columns[:, -1] = head.hidden(standard) - centre, 1
        standard *= signs
        for start in range(0, width, folded):
            columns[:, : min(folded, width - start)] += standard[:, start : start + folded]
        return columns

    # Most of a quadratic kernel lies off the components, where it acts as a penalty.
    penalty += QUADRATIC * bool(hidden[0])
    if len(rest):
        blocks = chain(np.array_split(first, len(first) // BLOCK), [rest], _blocks(stream))
        (solved, count), held_out = _streamed(map(design, blocks), problem, penalty), None
    else:
        (solved, held_out), count = solve(design(first), problem.rows(0, len(first)), penalty), len(first)
    head.coefficients = np.vstack([signs[:, None] * solved[np.arange(width) % folded], solved[folded:-1]])
    head.bias = solved[-1] - centre @ solved[folded:-1]
    return head, count, held_out


def _unsolved(union: np.ndarray, widths: Sequence[int], hidden: tuple[int, int]) -> Head:
    """All that is fitted without the labels."""
    means, divisors = zip(*map(standardiser, np.split(union, np.cumsum(widths)[:-1], axis=1)), strict=True)
    share = (1 - QUADRATIC * bool(hidden[0])) / len(widths)
    mean, divisor, rng = np.concatenate(means), np.concatenate(divisors) / share**0.5, np.random.default_rng(0)
    components, random = (rng.standard_normal(shape, np.float32) for shape in ((len(mean), hidden[0]), hidden))
    head = Head(mean, divisor, components, random, np.zeros(0), np.zeros(0))
    if hidden[0]:
        standard = (union - mean) / divisor
        for _ in range(2):  # a randomised range finder (Halko et al., 2011)
            head.components = np.linalg.qr(standard.T @ (standard @ head.components))[0]
        head.random *= (QUADRATIC / max(head.hidden(standard[:BLOCK]).var(axis=0).sum(), 1e-12)) ** 0.5
    return head


def _streamed(designs: Iterator[np.ndarray], problem: Problem, penalty: float) -> tuple[np.ndarray, int]:
    """Sums in float64, since float32 would lose the penalty among a million images."""
    count, scatter, moments = 0, None, 0.0
    for design in designs:
        own, count = problem.rows(count, count + len(design)), count + len(design)
        design *= own.roots
        product = blas.ssyrk(1.0, design.T, lower=True).T
        scatter = product.astype(np.float64) if scatter is None else np.add(scatter, product, out=scatter)
        moments = moments + (design.T @ (own.targets * own.roots)).astype(np.float64)
    assert scatter is not None
    return normal_equations(scatter, np.asarray(moments), penalty)[1].astype(np.float32), count


def _take(stream: Iterator[np.ndarray], count: int) -> np.ndarray:
    """The next parts, until they hold that many rows or there are no more."""
    parts = []
    while count > 0 and (part := next(stream, None)) is not None:
        parts.append(part)
        count -= len(part)
    return np.concatenate(parts) if parts else np.zeros((0, 0), np.float32)


def _blocks(stream: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    while len(block := _take(stream, 2 * BLOCK)):
        yield block
