"""Stratified splits that keep related images together."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

FOLDS = 3  # of a training; a closed form leaves out one family at a time


def first_alike(keys: Iterable[Hashable]) -> np.ndarray:
    """For each key, the position of the first that equals it. An empty key equals no other."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, at) if key else at for at, key in enumerate(keys)], np.int64)


def kinship(*ties: np.ndarray) -> np.ndarray:
    """A number for each image, shared by all that a chain of ties leads to. A tie is what `first_alike` returns."""
    count, ends = len(ties[0]), np.concatenate(ties)
    graph = coo_array((np.ones(len(ends)), (np.tile(np.arange(count), len(ties)), ends)), (count, count))
    return connected_components(graph, directed=False)[1]


def hold_out(
    rows: np.ndarray, labels: np.ndarray, kin: np.ndarray, count: int, keep: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into (kept, held), holding about `count`, in proportion to each class.

    Kin stay on one side, whatever their classes. A class gives a family if it has two, and keeps `keep` if it can.
    """
    families: dict[int, dict[int, int]] = {}  # each one's images by class
    having: dict[int, list[int]] = {}
    for (family, label), size in Counter(zip(kin[rows].tolist(), labels[rows].tolist(), strict=True)).items():
        families.setdefault(family, {})[label] = size
        having.setdefault(label, []).append(family)
    goal = {label: max(1, round(count * size / len(rows))) for label, size in Counter(labels[rows].tolist()).items()}
    spare = {label: max(len(own) - keep, len(own) > 1) for label, own in having.items()}
    held: Counter[int] = Counter()
    taken: set[int] = set()

    def free(family: int) -> bool:
        return family not in taken and all(spare[label] for label in families[family])

    def harm(family: int) -> float:
        """How much further from its goals the held part would be."""
        gaps = ((held[label] - goal[label], size, goal[label]) for label, size in families[family].items())
        return sum((abs(gap + size) - abs(gap)) / scale for gap, size, scale in gaps)

    def take(family: int) -> None:
        taken.add(family)
        held.update(families[family])
        spare.update({label: spare[label] - 1 for label in families[family]})

    for label in sorted(having, key=lambda label: (len(having[label]), label)):  # the scarcest choose first
        order = rng.permutation(having[label]).tolist()
        for family in order:
            if held[label] >= goal[label]:
                break
            if free(family) and harm(family) < 0:
                take(family)
        if not held[label] and (options := list(filter(free, order))):
            take(min(options, key=harm))
    chosen = np.isin(kin[rows], list(taken))
    return rows[~chosen], rows[chosen]


def cut_folds(rows: np.ndarray, labels: np.ndarray, kin: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image's fold, or -1 outside `rows`."""
    folds = np.full(len(labels), -1)
    for fold in range(FOLDS - 1):
        rows, held = hold_out(rows, labels, kin, round(len(rows) / (FOLDS - fold)), FOLDS - fold - 1, rng)
        folds[held] = fold
    folds[rows] = FOLDS - 1
    return folds


def two_of_each_first(rows: np.ndarray, labels: np.ndarray, kin: np.ndarray) -> np.ndarray:
    """Bring two families of each class forward, so that a sample can leave one out and still know the class."""
    firsts = np.unique(labels[rows] * (kin.max() + 1) + kin[rows], return_index=True)[1]
    firsts = firsts[np.lexsort((firsts, labels[rows[firsts]]))]
    classes = labels[rows[firsts]]
    rank = np.full(len(rows), 2)
    rank[firsts] = np.minimum(np.arange(len(firsts)) - np.searchsorted(classes, classes), 2)
    return rows[np.argsort(rank, kind="stable")]


def interleave(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle so that every prefix is a stratified sample, which short trials use."""
    rows = rng.permutation(rows)
    position = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        own = labels[rows] == label
        position[own] = np.arange(own.sum()) / own.sum()
    return rows[np.argsort(position, kind="stable")]
