"""Recognise the images that a run's models learnt from, without keeping them."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpnas.data.labelled import unlabelled
from gpnas.data.near_copies import NEIGHBOURS, SAME
from gpnas.data.scanning import Scan
from gpnas.data.settings import DataSettings
from gpnas.data.signatures import signatures, squared_distances
from gpnas.files import read_arrays, unescaped

SPLITS = ("train", "validation")  # validation chooses and calibrates the models
FURTHEST = 0.05  # a squared distance
BLOCK_VALUES = 1 << 24


@dataclass(frozen=True)
class Learnt:
    digests: np.ndarray  # of the pixels, for exact copies
    signatures: np.ndarray | None = None  # for near ones; only a run directory has them
    distinct: np.ndarray | None = None  # the digests of its test split, which the run found to be no copies

    @classmethod
    def of(cls, scan: Scan, rows: np.ndarray, test: np.ndarray | None = None) -> Learnt:
        digests, short = _digests(scan), signatures(scan.thumbnails[rows]).astype(np.float16)
        return cls(digests[rows], short, digests[:0] if test is None else digests[test])

    @classmethod
    def read(cls, index: Path, splits: Path, max_side: int) -> Learnt | None:
        """A run of gpnas 0.1 has no index, so its images are read again, if they are still where they were."""
        if index.exists():
            saved = read_arrays(index)
            return cls(saved["digests"], saved.get("signatures"), saved.get("distinct"))
        if not splits.exists():
            return None
        with splits.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            paths = [unescaped(row["path"]) for row in csv.DictReader(file) if row["split"] in SPLITS]
        if not all(map(os.path.isfile, paths)):
            return None
        scan = Scan({"train": unlabelled(paths)}, DataSettings(max_side=max_side))
        return cls.of(scan, np.arange(len(scan.hashes)))

    def recognises(self, scan: Scan) -> np.ndarray:
        """For each image, whether it is one of these, or far closer to one than to that one's like."""
        seen = np.isin(digests := _digests(scan), self.digests)
        if self.signatures is None or self.distinct is None:
            return seen
        known, rest = self.signatures.astype(np.float32), np.flatnonzero(~seen & ~np.isin(digests, self.distinct))
        rank = min(NEIGHBOURS, len(known) * 2 // 3)
        for rows in np.array_split(rest, len(rest) * len(known) // BLOCK_VALUES + 1):
            distances = squared_distances(signatures(scan.thumbnails[rows]), known)
            close = (least := distances.min(axis=1)) < FURTHEST
            seen[rows[close]] = least[close] < SAME * np.partition(distances[close], rank)[:, rank]
        return seen


def _digests(scan: Scan) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8] for digest in scan.hashes), "<u8")
