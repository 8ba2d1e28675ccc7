"""Ridge regression, with what it would answer for each image had it never seen that image's family.

With the hat matrix H, the residuals of a family g under a fit without it are (I - H)[g, g]^-1 (y - H y)[g]. In the
dual, I - H = penalty * C for C = (K + penalty * I)^-1, so they are C[g, g]^-1 (C y)[g]. For a family of one that is
`alpha / diag(C)` (Rifkin and Lippert, 2007).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.sparse import issparse


class Problem(NamedTuple):
    """A row for each image."""

    targets: Any  # may be sparse, as a million rows of a thousand classes must be
    weights: np.ndarray  # of its squared error
    families: np.ndarray | None = None  # a number that one patient's images and copies share; None to hold none out

    @property
    def roots(self) -> np.ndarray:
        return np.sqrt(self.weights)[:, None]

    @property
    def size(self) -> int:
        return len(self.weights)

    def rows(self, start: int, stop: int) -> Problem:
        """With dense targets."""
        targets, families = self.targets[start:stop], None if self.families is None else self.families[start:stop]
        return Problem(targets.toarray() if issparse(targets) else targets, self.weights[start:stop], families)


class Solution(NamedTuple):
    coefficients: np.ndarray  # of the features, or in the dual of the images
    held_out: np.ndarray | None


def dual(kernel: np.ndarray, problem: Problem, penalty: float) -> Solution:
    """`kernel` is overwritten."""
    kernel[np.diag_indices(len(kernel))] += penalty / problem.weights
    factor = _factor(kernel)
    alpha = cho_solve((factor, True), problem.targets, check_finite=False)
    if problem.families is None:
        return Solution(alpha, None)
    (invert,) = lapack.get_lapack_funcs(["trtri"], [factor])
    residuals = np.empty_like(alpha)
    for rows, blocks in _family_blocks(invert(factor, lower=True, overwrite_c=True)[0].T, problem.families):
        residuals[rows] = np.linalg.solve(blocks, alpha[rows])
    return Solution(alpha, problem.targets - residuals)


def primal(features: np.ndarray, problem: Problem, penalty: float) -> Solution:
    scaled, targets = features * problem.roots, problem.targets * problem.roots
    factor, coefficients = normal_equations(scaled.T @ scaled, scaled.T @ targets, penalty)
    if problem.families is None:
        return Solution(coefficients, None)
    residuals = targets - scaled @ coefficients
    whitened = solve_triangular(factor, scaled.T, lower=True, check_finite=False).T
    for rows, blocks in _family_blocks(whitened, problem.families):
        residuals[rows] = np.linalg.solve(np.eye(rows.shape[1]) - blocks, residuals[rows])
    return Solution(coefficients, problem.targets - residuals / problem.roots)


def solve(features: np.ndarray, problem: Problem, penalty: float) -> Solution:
    """Coefficients of the features, by whichever form is the smaller."""
    if features.shape[1] < len(features):
        return primal(features, problem, penalty)
    alpha, held_out = dual(features @ features.T, problem, penalty)
    return Solution(features.T @ alpha, held_out)


def normal_equations(scatter: np.ndarray, moments: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Cholesky's factor, and the coefficients. `scatter` is overwritten."""
    scatter[np.diag_indices(len(scatter))] += penalty
    factor = _factor(scatter)
    return factor, cho_solve((factor, True), moments, check_finite=False)


def _factor(symmetric: np.ndarray) -> np.ndarray:
    return cholesky(symmetric.T, lower=True, overwrite_a=True, check_finite=False)  # LAPACK copies a row-major array


def _family_blocks(root: np.ndarray, families: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For all the families of each size at once: their rows, and their blocks of `root @ root.T`."""
    order = np.argsort(families, kind="stable")
    _, starts, sizes = np.unique(families[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        own = root[rows := order[starts[sizes == size, None] + np.arange(size)]]
        yield rows, own @ own.transpose(0, 2, 1)
