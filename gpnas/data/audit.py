"""Check a classifier's splits: refuse those that leak or cannot be scored, and report what is doubtful."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data.labelled import UNUSED, Splits
from gpnas.data.splits import first_alike
from gpnas.errors import UserError
from gpnas.files import atomic, write_rows

SHOWN = 3  # examples in a message


class Audit:
    """Its arrays have an entry for each image, in the order of the user's splits."""

    def __init__(self, splits: Splits, classes: Sequence[Any], labels: np.ndarray, copies: np.ndarray) -> None:
        self.classes, self.labels, self.copies = classes, labels, copies
        self.groups = np.concatenate([part.group_names for part in splits.values()])
        self.patients = first_alike(self.groups.tolist())
        self.given = np.repeat(list(splits), [len(part.labels) for part in splits.values()])
        self.names = [name for split, part in splits.items() for name in _names(split, part.images)]
        self.unit = "patients (groups)" if (self.groups != "").any() else "distinct images"

    def refuse_shared_patients(self) -> None:
        if shared := _disagreeing(self.patients, self.given):
            examples = "; ".join(
                f"{self.groups[a]} is in {self.given[a]} and {self.given[b]}" for a, b in shared[:SHOWN]
            )
            raise UserError(
                f"{len(shared)} patients (groups) are on two sides of your split, which would inflate its scores:"
                f" {examples}. Give the images undivided, or set data.group=false if these are not patients"
            )

    def refuse_unscorable(self, rows: dict[str, np.ndarray], cut: list[str], kin: np.ndarray) -> None:
        """Of the splits that gpnas has cut."""
        if not cut:
            return
        counts = [len(np.unique(kin[self.labels == label])) for label in range(len(self.classes))]
        unscored = sorted(set(range(len(counts))) - set(self.labels[[*rows["validation"], *rows["test"]]].tolist()))
        poor = [split for split in cut if len(np.unique(self.labels[rows[split]])) < 2]
        if unscored or poor:
            scarce = (unscored or np.argsort(counts, kind="stable").tolist())[:SHOWN]
            raise UserError(
                f"too few {self.unit} to cut a {' and a '.join(poor or cut)} split:"
                f" {', '.join(f'the class {self.classes[label]} has {counts[label]}' for label in scarce)}."
                f" Give each class three or more{'; copies count as one, see `gpnas inspect`' * self._has_copies()}"
            )

    def warnings(self, rows: dict[str, np.ndarray]) -> Iterator[str]:
        unused = len(self.labels) - sum(map(len, rows.values()))
        outcome = f"so {unused:,} held-out images are not used" if unused else "which inflates its scores"
        for values, what in (
            (self.given, f"on two sides of your split, {outcome}"),
            (self.labels, "under conflicting labels"),
        ):
            if pairs := _disagreeing(self.copies, values):
                examples = "; ".join(f"{self.names[a]} = {self.names[b]}" for a, b in pairs[:SHOWN])
                found = f"{len(pairs)} sets of copies (duplicates) lie {what}"
                yield f"{found}: {examples}. A run's splits.csv lists all"
        for label in np.flatnonzero(np.bincount(self.labels) == 1)[: 4 * SHOWN].tolist():
            yield f"the class {self.classes[label]} has one image only, too few to learn from and to score"
        for split, own in rows.items():
            if len(own) and (absent := np.setdiff1d(self.labels, self.labels[own]).tolist()):
                names = ", ".join(str(self.classes[label]) for label in absent[: 4 * SHOWN])
                yield f"the {split} split lacks {len(absent)} of the classes, so its scores say nothing of: {names}"

    def write(self, rows: dict[str, np.ndarray], path: Path) -> None:
        """Where each image went. The table is also a manifest."""
        sides = np.full(len(self.names), UNUSED, object)
        for split, own in rows.items():
            sides[own] = split
        columns: dict[str, Any] = {
            "path": self.names,
            "label": [self.classes[label] for label in self.labels.tolist()],
            **({"group": self.groups.tolist()} if (self.groups != "").any() else {}),
            "split": sides,
            "copy_of": [self.names[first] * (first != at) for at, first in enumerate(self.copies.tolist())],
        }
        with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            write_rows(file, [list(columns), *zip(*columns.values(), strict=True)])

    def _has_copies(self) -> bool:
        return len(np.unique(self.copies)) < len(self.copies)


def _names(split: str, images: Any) -> list[str]:
    if isinstance(images, np.ndarray):
        images = range(len(images))
    return [str(one) if isinstance(one, str | Path) else f"{split}[{at}]" for at, one in enumerate(images)]


def _disagreeing(ties: np.ndarray, values: np.ndarray) -> list[tuple[int, int]]:
    """For each set of tied images whose values differ, two of them that do."""
    odd = np.flatnonzero(values != values[ties])
    return sorted(dict(zip(ties[odd].tolist(), odd.tolist(), strict=True)).items())
