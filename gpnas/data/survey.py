"""All that is known of a data set before any training: what `run` checks, and `inspect` shows."""

import hashlib
import re
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data import near_copies, sequences
from gpnas.data.audit import SHOWN, Audit
from gpnas.data.labelled import SPLITS, Splits
from gpnas.data.scanning import Facts, Scan, Sink
from gpnas.data.settings import DataSettings
from gpnas.data.splits import cut_folds, first_alike, hold_out, interleave, kinship
from gpnas.errors import UserError
from gpnas.files import read_arrays
from gpnas.spec.tasks import Task

SIBLING = re.compile(r"([^/\\]+)\.rf\.[0-9a-f]{16,}\.\w+$")  # Roboflow names each augmented copy after its original


class Survey:
    """`index` is that of a run that has begun, whose splits stand whatever this release would make of the data."""

    def __init__(
        self,
        splits: Splits,
        task: Task,
        settings: DataSettings,
        seed: int,
        sink: Sink | None = None,
        index: Path | None = None,
    ) -> None:
        if "train" not in splits:
            raise UserError(f"the data has no train split, only {' and '.join(splits)}")
        self.task, self.frames = task, settings.frames if task.sequences else 0
        # These two raise for what the names alone give away, before the slow part.
        _examples(splits, self.frames), _number_labels(splits, task.labelled)
        self.scan = Scan(splits, settings, bool(self.frames), sink)
        self.splits, hashes = self.scan.splits, self.scan.hashes
        kept = read_arrays(index) if index and index.exists() else None
        if kept and len(kept["copies"]) != len(hashes):
            raise UserError("the data has changed since the run began")
        exact = bool(self.frames or index)  # gpnas 0.1 wrote no index, and knew only exact copies
        self.classes, self.labels = _number_labels(self.splits, task.labelled)
        copies = kept["copies"] if kept else first_alike(hashes)
        self.audit = audit = Audit(self.splits, self.classes, self.labels, copies)
        if settings.near_copies and not exact:
            siblings = first_alike(map(_original, audit.names, self.labels.tolist(), strict=True))
            alike = near_copies.find(self.scan.thumbnails, copies, self.labels)
            audit.copies = first_alike((1 + kinship(alike, siblings)).tolist())
        self.kin = (
            first_alike(_sequence_hashes(splits, hashes)) if self.frames else kinship(audit.copies, audit.patients)
        )
        examples = _examples(self.splits, self.frames)
        examples = examples if exact else _without_copies(examples, audit.copies, self.labels)
        rng = np.random.default_rng(seed)
        self.folds: np.ndarray | None = None  # each image's, if cross-validation takes the place of the splits
        if kept:
            self.rows, self.folds = {split: kept[split] for split in SPLITS}, kept.get("folds")
        elif task.labelled and _is_small(examples, settings):
            self.rows, self.folds = _fold(examples, self.labels, self.kin, rng)
        else:
            self.rows = _divide(examples, self.labels, self.kin, settings, rng)
        self.given = [split for split in examples if self.folds is None or split != "validation"]
        wanted = SPLITS if self.folds is None and settings.test else SPLITS[:2]
        self.cut = [split for split in wanted if split not in self.given]
        self.sizes = {split: len(own) for split, own in self.rows.items()}
        self.format = self.scan.fit_format(self.rows["train"].ravel())

    def check(self) -> None:
        """Raises UserError if no run could be trusted on these splits."""
        if self.task.labelled:
            self.audit.refuse_shared_patients()
            self.audit.refuse_unscorable(self.rows, self.cut, self.kin)
        elif empty := [split for split, size in self.sizes.items() if not size and split in self.cut]:
            raise UserError(f"too few distinct {'sequences' if self.frames else 'images'} to cut a {empty[0]} split")

    def warnings(self) -> list[str]:
        found = [note for part in self.splits.values() for note in part.notes]
        if skipped := [path for path, _ in self.scan.skips.found]:
            found.append(f"{len(skipped)} files cannot be read, and are skipped: {', '.join(skipped[: 4 * SHOWN])}")
        return [*found, *(self.audit.warnings(self.rows) if self.task.labelled else ())]

    def to_json(self) -> dict[str, Any]:
        audit, facts, refusal = self.audit, Facts(*self.scan.facts.T), None
        try:
            self.check()
        except UserError as error:
            refusal = str(error)
        copies: dict[int, list[str]] = {}
        for at in np.flatnonzero(audit.copies != np.arange(len(audit.copies))).tolist():
            copies.setdefault(int(audit.copies[at]), [audit.names[audit.copies[at]]]).append(audit.names[at])
        sizes = Counter(zip(facts.height.astype(int).tolist(), facts.width.astype(int).tolist(), strict=True))
        return {
            "images": len(self.labels),
            "classes": self._counts(self.labels),
            "sizes": {f"{height}x{width}": count for (height, width), count in sizes.most_common()},
            "shape": self.format.shape,
            "splits": {
                split: {"images": len(own), "given": split in self.given, "classes": self._counts(self.labels[own])}
                for split, own in self.rows.items()
            },
            "cross_validated": self.folds is not None,
            "groups": len(set(audit.groups.tolist()) - {""}),
            "duplicates": list(copies.values()),
            "unreadable": dict(self.scan.skips.found),
            "warnings": self.warnings(),
            "refusal": refusal,
        }

    def _counts(self, labels: np.ndarray) -> dict[str, int]:
        counts = np.bincount(labels.ravel(), minlength=len(self.classes)).tolist()
        return dict(zip(map(str, self.classes), counts, strict=False))


def _examples(splits: Splits, frames: int) -> dict[str, np.ndarray]:
    """Each split's rows of the pixels: one for each image, or a window of them for each sequence."""
    examples, start = {}, 0
    for split, part in splits.items():
        examples[split] = start + (sequences.windows(part, frames) if frames else np.arange(len(part.labels)))
        start += len(part.labels)
    return examples


def _original(name: str, label: int) -> tuple[str, int] | None:
    return (match[1], label) if ".rf." in name and (match := SIBLING.search(name)) else None


def _without_copies(given: dict[str, np.ndarray], copies: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The user's splits, less each held-out image that an earlier split has. One with too little left is cut anew."""
    kept = {"train": given["train"]}
    for split in filter(given.__contains__, ("test", "validation")):
        rest = (own := given[split])[~np.isin(copies[own], copies[np.concatenate(list(kept.values()))])]
        if len(np.unique(labels[rest])) >= min(2, len(np.unique(labels[own]))):
            kept[split] = rest
    return kept


def _sequence_hashes(splits: Splits, hashes: list[bytes]) -> list[bytes]:
    """For each frame, that of its whole sequence."""
    keys = list(hashes)
    for part, start in zip(
        splits.values(), accumulate((len(one.labels) for one in splits.values()), initial=0), strict=False
    ):
        for rows in sequences.spans(part, 1).values():
            own = slice(start + rows.start, start + rows.stop)
            keys[own] = [hashlib.sha256(b"".join(hashes[own])).digest()] * len(rows)
    return keys


def _number_labels(splits: Splits, labelled: bool) -> tuple[list[Any], np.ndarray]:
    if not labelled:  # what labels there are still stratify the splits
        return [], np.concatenate([np.unique(part.labels, return_inverse=True)[1] for part in splits.values()])
    classes = np.unique(splits["train"].labels)
    if len(classes) < 2:
        raise UserError(
            f"the data has one class only ({classes[0]}); a classifier needs two or more."
            " Give the folder that holds a folder of images for each class"
        )
    for split, part in splits.items():
        if unknown := sorted(set(part.labels.tolist()) - set(classes.tolist())):
            raise UserError(f"the {split} split has classes that the train split lacks: {unknown}")
    return classes.tolist(), np.concatenate([np.searchsorted(classes, part.labels) for part in splits.values()])


def _is_small(examples: dict[str, np.ndarray], settings: DataSettings) -> bool:
    """Three splits of the user's are kept as they are."""
    count = sum(len(own) for split, own in examples.items() if split != "test")
    return len(examples) < len(SPLITS) and count < settings.cross_validate_below


def _fold(
    examples: dict[str, np.ndarray], labels: np.ndarray, kin: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The splits and each image's fold. The first fold is the validation split of the search's short trainings."""
    rows = np.concatenate([own for split, own in examples.items() if split != "test"])
    folds = cut_folds(rows, labels, kin, rng)
    parts = np.flatnonzero(folds > 0), np.flatnonzero(folds == 0), examples.get("test", rows[:0])
    return {split: interleave(own, labels, rng) for split, own in zip(SPLITS, parts, strict=True)}, folds


def _divide(
    examples: dict[str, np.ndarray],
    labels: np.ndarray,
    kin: np.ndarray,
    settings: DataSettings,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Keep the user's splits and cut the missing ones from train. An example goes by its first image."""
    rows = {split: own.reshape(len(own), -1)[:, 0] for split, own in examples.items()}
    total = len(rows["train"])
    counts = {"test": settings.test * total, "validation": min(settings.validation * total, settings.max_validation)}
    rows |= {} if settings.test or "test" in rows else {"test": rows["train"][:0]}
    missing = [split for split in counts if split not in rows]
    for done, split in enumerate(missing):
        keep = len(missing) - done  # one for train, and one for each cut to come
        rows["train"], rows[split] = hold_out(rows["train"], labels, kin, round(counts[split]), keep, rng)
    window = examples["train"][0] - examples["train"].flat[0]
    return {split: np.add.outer(interleave(rows[split], labels, rng), window) for split in SPLITS}
