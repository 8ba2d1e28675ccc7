"""Recognise the images that a run's models learnt from, without keeping them."""

import csv
import os
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from gpnas.data import near_copies
from gpnas.data.labelled import unlabelled
from gpnas.data.scanning import Scan
from gpnas.data.settings import DataSettings
from gpnas.data.signatures import signatures, squared_distances
from gpnas.data.splits import first_alike
from gpnas.files import read_arrays, unescaped

SPLITS = ("train", "validation")  # validation chooses and calibrates the models
FURTHEST, SHARE_OF_NEXT = 0.02, 0.1  # in squared distance
BLOCK_VALUES = 1 << 24


@dataclass(frozen=True)
class Learnt:
    digests: np.ndarray  # of the pixels, for exact copies
    # Only a run directory has the rest.
    signatures: np.ndarray | None = None  # for near copies
    families: np.ndarray | None = None  # a number that copies share
    distinct: np.ndarray | None = None  # the digests of its test split, which the run found to be no copies

    @classmethod
    def of(cls, scan: Scan, copies: np.ndarray, rows: np.ndarray, test: np.ndarray) -> Learnt:
        digests, short = _digests(scan), signatures(scan.thumbnails[rows]).astype(np.float16)
        return cls(digests[rows], short, copies[rows], digests[test])

    @classmethod
    def read(cls, index: Path, splits: Path, max_side: int) -> Learnt | None:
        """A run of gpnas 0.1 has no index, so its images are read again, if they are still where they were."""
        if index.exists():
            saved = read_arrays(index)
            return cls(**{field.name: saved[field.name] for field in fields(cls) if field.name in saved})
        if not splits.exists():
            return None
        with splits.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            paths = [unescaped(row["path"]) for row in csv.DictReader(file) if row["split"] in SPLITS]
        if not all(map(os.path.isfile, paths)):
            return None
        scan = Scan({"train": unlabelled(paths)}, DataSettings(max_side=max_side))
        rows = np.arange(len(scan.hashes))
        return cls.of(scan, near_copies.find(scan.thumbnails, first_alike(scan.hashes), 0 * rows), rows, rows[:0])

    def recognises(self, scan: Scan) -> np.ndarray:
        """For each image, whether it is one of these, or far closer to one than to any other (Lowe, 2004)."""
        seen = np.isin(digests := _digests(scan), self.digests)
        if self.signatures is None or self.families is None or self.distinct is None:
            return seen
        known, rest = self.signatures.astype(np.float32), np.flatnonzero(~seen & ~np.isin(digests, self.distinct))
        for rows in np.array_split(rest, len(rest) * len(known) // BLOCK_VALUES + 1):
            distances = squared_distances(signatures(scan.thumbnails[rows]), known)
            close = (least := distances.min(axis=1)) < FURTHEST
            others = self.families != self.families[distances[close].argmin(axis=1), None]
            seen[rows[close]] = least[close] < SHARE_OF_NEXT * distances[close].min(axis=1, where=others, initial=2)
        return seen


def _digests(scan: Scan) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8] for digest in scan.hashes), "<u8")
