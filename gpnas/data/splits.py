"""Stratified splits that keep related images together."""

from collections.abc import Sequence

import numpy as np


def hold_out(
    rows: np.ndarray, labels: np.ndarray, groups: Sequence[bytes], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into (kept, held), holding about `count`, in proportion to each class.

    A group stays on one side. Every class keeps some rows, and gives some if it has two groups or more.
    """
    members: dict[bytes, list[int]] = {}
    for row in rows.tolist():
        members.setdefault(groups[row], []).append(row)
    by_class: dict[int, list[list[int]]] = {}
    for group in members.values():
        by_class.setdefault(labels[group[0]], []).append(group)
    held: list[int] = []
    for _, class_groups in sorted(by_class.items()):
        goal = len(held) + max(1, round(count * sum(map(len, class_groups)) / len(rows)))
        for index in rng.permutation(len(class_groups))[1:]:
            if len(held) >= goal:
                break
            held += class_groups[index]
    return np.setdiff1d(rows, held), np.array(sorted(held), dtype=np.int64)


def interleave(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle so that every prefix is a stratified sample, which short trials use."""
    rows = rng.permutation(rows)
    position = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        own = labels[rows] == label
        position[own] = np.arange(own.sum()) / own.sum()
    return rows[np.argsort(position, kind="stable")]
