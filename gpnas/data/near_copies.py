"""Find images that are the same picture: saved again, resized, mirrored, turned, cropped or otherwise augmented.

Signatures propose pairs, and their thumbnails' fine detail decides. A pair must match far better than either does its
more distant neighbours, the controls, so that the images of a uniform set, which all look alike, stay distinct. Only
an image that is unlike its controls may be stretched and tilted to fit: one digit can be bent into another.
benchmarks/near_copies.py measures both kinds of mistake.
"""

from collections.abc import Callable, Iterator
from functools import cache

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gpnas.data.signatures import ANGULAR, SIDE, moments, signatures, squared_distances

TREES, LEAF = 3, 512  # of random projections, within whose leaves neighbours are sought
PROPOSED, NEIGHBOURS, CONTROLS = 4, 24, 3  # the nearest few may be copies; the last few are taken not to be
CLOSE = 0.2  # of the controls' squared distance: such a pair is always compared
PROBES, LEAST_HITS = 200, 10  # the others are, if this many of so many images turn out to have a copy among them
SHARE_AS_POSED, SHARE_ALIGNED = 0.04, 0.3  # of the controls' mismatch
UNLIKE = 0.7  # a mismatch
MOST_IN_TEXTURE = 0.25  # likewise: copies share their faint detail, and two noisy drawings of one shape do not
TURNS = np.linspace(0, 2 * np.pi, 48, endpoint=False)
STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)
BLOCK = 256


def find(small: np.ndarray, identical: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each thumbnail, the position of the first of its copies. `identical` says the same of exact copies."""
    distinct, places = np.unique(identical, return_inverse=True)
    if len(distinct) <= 2 * CONTROLS:
        return identical
    # Controls lie within a class's reach, or small classes that are each uniform would pass for families of copies.
    reach = max(int(np.bincount(labels[distinct]).max()) - 1, CONTROLS + 1)
    families = _Families(small[distinct], min(NEIGHBOURS, len(distinct) * 2 // 3, reach))
    proposed = min(PROPOSED, families.nearest.shape[1] - CONTROLS)
    close = families.distances[:, :proposed] < CLOSE * families.distances[:, -1:]
    families.join(*np.nonzero(close))
    probes = np.random.default_rng(0).permutation(len(distinct))[:PROBES]
    if families.join(probes, np.zeros_like(probes)) >= LEAST_HITS * len(probes) / PROBES:
        families.join(*np.nonzero(~close))
    first: dict[int, int] = {}
    return distinct[[first.setdefault(families.sets[one], one) for one in range(len(distinct))]][places]


class _Families:
    def __init__(self, small: np.ndarray, count: int) -> None:
        self.small, self.sets = small, DisjointSet(range(len(small)))
        self.nearest, self.distances = neighbours(signatures(small), count)
        self._usual = np.full(len(small), np.nan)

    def join(self, images: np.ndarray, ranks: np.ndarray) -> int:
        """Tie each image to its neighbour of that rank, if it is a copy. Returns how many ties are new."""
        pairs, before = np.unique(np.sort([images, self.nearest[images, ranks]], axis=0).T, axis=0), self.sets.n_subsets
        for block in np.array_split(pairs, len(pairs) // BLOCK + 1):
            small = self.small[block]
            own, texture = (posed_mismatch(small[:, :1], small[:, 1:], detail) for detail in (_detail, _texture))
            usual = self.usual(block).min(axis=1)
            most = usual * np.where(usual > UNLIKE, SHARE_ALIGNED, SHARE_AS_POSED)
            for one, other in block[(own < most) & (texture < MOST_IN_TEXTURE)].tolist():
                self.sets.merge(one, other)
            for one, other in block[usual > UNLIKE].tolist():
                if not self.sets.connected(one, other) and self._fit_when_aligned(one, other):
                    self.sets.merge(one, other)
        return before - self.sets.n_subsets

    def usual(self, images: np.ndarray) -> np.ndarray:
        """Each one's mismatch with the best of its controls."""
        new = np.unique(images[np.isnan(self._usual[images])])
        self._usual[new] = posed_mismatch(self.small[new, None], self.small[self.nearest[new, -CONTROLS:]], _detail)
        return self._usual[images]

    def _fit_when_aligned(self, *pair: int) -> bool:
        own, texture = aligned_mismatch(*self.small[list(pair)])
        return texture < MOST_IN_TEXTURE and all(
            own < SHARE_ALIGNED * aligned_mismatch(self.small[one], control)[0]
            for one in pair
            for control in self.small[self.nearest[one, -CONTROLS:]]
        )


def neighbours(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Roughly each point's nearest, with their squared distances, nearest first."""
    trees, rng = TREES if len(points) > LEAF else 1, np.random.default_rng(0)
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


def posed_mismatch(small: np.ndarray, others: np.ndarray, detail: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """One less the correlation of each thumbnail's detail with its best other's, mirrored or in quarter turns."""
    own, theirs = (detail(one) * _disc() for one in (small, others))
    poses = np.hstack([np.rot90(side, turns, (2, 3)) for side in (own, own.mT) for turns in range(4)])
    poses, theirs = (one.reshape(*one.shape[:2], SIDE * SIDE) for one in (poses, theirs))
    lengths = np.sqrt(np.vecdot(poses[:, :1], poses[:, :1]) * np.vecdot(theirs, theirs))
    return 1 - ((poses @ theirs.mT).max(axis=1) / (lengths + 1e-3)).max(axis=1)


def aligned_mismatch(first: np.ndarray, second: np.ndarray) -> list[float]:
    """The same of two thumbnails' detail and texture, once an affine map has laid the second over the first."""
    own, other = moments(np.stack([first, second]))
    overlaps = np.stack([own.conj() * other, own.conj() * other.conj()]).sum(axis=2) @ _phases()
    mirrored, turn = divmod(int(overlaps.real.argmax()), len(TURNS))
    fixed, moving = first.astype(np.float32), (second[::-1] if mirrored else second).astype(np.float32)
    warp = cv2.getRotationMatrix2D(((SIDE - 1) / 2,) * 2, -np.degrees(TURNS[turn]), 1).astype(np.float32)
    try:
        warp = cv2.findTransformECC(fixed, moving, warp, cv2.MOTION_AFFINE, STEPS, _disc(), 3)[1]
    except cv2.error:  # they have too little in common to be aligned
        return [1, 1]
    laid, covered = (
        cv2.warpAffine(one, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border)
        for one, border in ((moving, cv2.BORDER_REPLICATE), (_disc(), cv2.BORDER_CONSTANT))
    )
    if (shared := (covered & _disc()) > 0).mean() < 1 / 3:
        return [1, 1]
    pairs = (detail(np.stack([fixed, laid]))[:, shared] for detail in (_detail, _texture))
    return [1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 + 1e-3) for a, b in pairs]


def _detail(images: np.ndarray) -> np.ndarray:
    """A difference of Gaussians."""
    fine, coarse, images = _blur(0.6), _blur(1.5), images.astype(np.float32)
    return fine @ images @ fine.T - coarse @ images @ coarse.T


def _texture(images: np.ndarray) -> np.ndarray:
    """Detail at an even contrast, so that strong edges do not drown the rest."""
    detail, blur = _detail(images), _blur(1.5)
    return detail / (blur @ np.abs(detail) @ blur.T + 2)


@cache
def _blur(sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(np.eye(SIDE, dtype=np.float32), (1, 7), sigmaX=0, sigmaY=sigma)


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
