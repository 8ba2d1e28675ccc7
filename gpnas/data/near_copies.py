"""Find images that are the same picture: saved again, resized, mirrored, turned, cropped or otherwise augmented.

Signatures propose pairs, and aligning their thumbnails decides. A pair must match far better than either does its
more distant neighbours, so that the images of a uniform set, which all look alike, stay distinct.
benchmarks/near_copies.py measures both kinds of mistake.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gpnas.data.signatures import ANGULAR, SIDE, moments, signatures, squared_distances

TREES, LEAF = 3, 512  # of random projections, within whose leaves neighbours are sought
PROPOSED, NEIGHBOURS, CONTROLS = 4, 24, 3  # the nearest few may be copies; the last few are taken not to be
CLOSE = 0.2  # of the controls' squared distance: such a pair is always aligned
PROBES, LEAST_HITS = 150, 2  # the others are, if this many of so many images turn out to have a copy among them
MOST_MISMATCH, SHARE_OF_CONTROLS, NOISE = 0.3, 0.35, 0.02
TURNS = np.linspace(0, 2 * np.pi, 48, endpoint=False)
STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)


def find(small: np.ndarray, identical: np.ndarray) -> np.ndarray:
    """For each thumbnail, the position of the first of its copies. `identical` says the same of exact copies."""
    distinct, places = np.unique(identical, return_inverse=True)
    if len(distinct) <= 2 * CONTROLS:
        return identical
    small, families = small[distinct], DisjointSet(range(len(distinct)))
    nearest, distances = neighbours(signatures(small))

    @cache
    def usual(one: int) -> float:
        return min(mismatch(small[one], small[other]) for other in nearest[one, -CONTROLS:])

    def join(one: int, other: int) -> bool:
        if families.connected(one, other) or (own := mismatch(small[one], small[other])) > MOST_MISMATCH:
            return False
        alike = all(own + NOISE < SHARE_OF_CONTROLS * usual(each) for each in (one, other))
        return alike and families.merge(one, other)

    proposed = nearest[:, : min(PROPOSED, nearest.shape[1] - CONTROLS)]
    for one, rank in np.argwhere(distances[:, : proposed.shape[1]] < CLOSE * distances[:, -1:]).tolist():
        join(one, int(proposed[one, rank]))
    order = np.random.default_rng(0).permutation(len(small)).tolist()
    if sum(join(one, int(proposed[one, 0])) for one in order[:PROBES]) >= LEAST_HITS:
        for one, other in sorted({(min(a, b), max(a, b)) for a in order for b in proposed[a].tolist()}):
            join(one, other)
    first: dict[int, int] = {}
    return distinct[[first.setdefault(families[one], one) for one in range(len(small))]][places]


def neighbours(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Roughly each point's nearest, with their squared distances, nearest first."""
    count, rng = min(NEIGHBOURS, len(points) * 2 // 3), np.random.default_rng(0)
    trees = TREES if len(points) > LEAF else 1
    found, distances = (np.empty((len(points), trees, count), kind) for kind in (np.int32, np.float32))
    for tree in range(trees):
        for leaf in _leaves(points, np.arange(len(points)), rng):
            within = squared_distances(points[leaf], points[leaf])
            np.fill_diagonal(within, np.inf)
            best = np.argpartition(within, count, axis=1)[:, :count]
            found[leaf, tree], distances[leaf, tree] = leaf[best], np.take_along_axis(within, best, axis=1)
    found, distances = _sorted_by(*(one.reshape(len(points), -1) for one in (found, distances)))
    distances[:, 1:][found[:, 1:] == found[:, :-1]] = np.inf  # what several trees found
    distances, found = _sorted_by(distances, found)
    return found[:, :count], distances[:, :count]


def mismatch(first: np.ndarray, second: np.ndarray) -> float:
    """One less the correlation of two thumbnails' fine detail, once the second is laid over the first."""
    own, other = moments(np.stack([first, second]))
    overlaps = np.stack([own.conj() * other, own.conj() * other.conj()]).sum(axis=2) @ _phases()
    mirrored, turn = divmod(int(overlaps.real.argmax()), len(TURNS))
    fixed, moving = first.astype(np.float32), (second[::-1] if mirrored else second).astype(np.float32)
    warp = cv2.getRotationMatrix2D(((SIDE - 1) / 2,) * 2, -np.degrees(TURNS[turn]), 1).astype(np.float32)
    try:
        warp = cv2.findTransformECC(fixed, moving, warp, cv2.MOTION_AFFINE, STEPS, _disc(), 3)[1]
    except cv2.error:  # they have too little in common to be aligned
        return 1.0
    laid, covered = (
        cv2.warpAffine(one, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border)
        for one, border in ((moving, cv2.BORDER_REPLICATE), (_disc(), cv2.BORDER_CONSTANT))
    )
    shared = (covered & _disc()) > 0
    a, b = (_detail(one)[shared] for one in (fixed, laid))
    return 1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 + 1) if shared.mean() > 1 / 3 else 1.0


def _detail(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (3, 3), 0.6) - cv2.GaussianBlur(image, (7, 7), 1.5)


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= LEAF:
        yield rows
        return
    ends = points[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (ends[0] - ends[1]))], 2):
        yield from _leaves(points, half, rng)


def _sorted_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(keys, axis=1)
    return np.take_along_axis(keys, order, axis=1), np.take_along_axis(values, order, axis=1)


@cache
def _phases() -> np.ndarray:
    return np.exp(1j * np.outer(np.arange(ANGULAR), TURNS))


@cache
def _disc() -> np.ndarray:
    across = np.arange(SIDE) - (SIDE - 1) / 2
    return (np.hypot(*np.meshgrid(across, across)) < SIDE / 2 - 1).astype(np.uint8)
