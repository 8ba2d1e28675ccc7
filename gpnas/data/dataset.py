"""Decode a data set once, into files that every worker maps into memory."""

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpnas.data import sequences, sources
from gpnas.data.audit import Audit
from gpnas.data.images import ImageFormat, are_files, read_blocks
from gpnas.data.labelled import SPLITS, Splits
from gpnas.data.sequences import MAX_MOVING
from gpnas.data.settings import READING, DataSettings
from gpnas.data.splits import first_alike, hold_out, interleave, kinship
from gpnas.errors import UserError
from gpnas.files import write_text
from gpnas.spec.tasks import FRAME_PREDICTION, Task


@dataclass(frozen=True)
class Dataset:
    """A light handle on a prepared folder. Each split is ordered so that its prefixes are stratified."""

    folder: Path
    classes: tuple[Any, ...]
    format: ImageFormat
    sizes: dict[str, int]
    fingerprint: str
    frames: int  # for frame prediction, an example is a sequence of twice this many images
    reading: dict[str, Any]  # the settings in READING
    warnings: list[str]

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        saved = json.loads((folder / "dataset.json").read_text(encoding="utf-8"))
        return cls(folder, tuple(saved.pop("classes")), ImageFormat.from_json(saved.pop("format")), **saved)

    def images(self, split: str, start: int, stop: int) -> np.ndarray:
        return np.asarray(self._pixels[self._index[split][start:stop]])

    def labels(self, split: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        rows = self._index[split][start:stop]
        return self._index["labels"][rows if rows.ndim == 1 else rows[:, 0]]

    def patients(self, split: str) -> np.ndarray | None:
        """A number for each image, if any patient is known."""
        return self._index["patients"][self._index[split]] if "patients" in self._index else None

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.load(self.folder / "images.npy", mmap_mode="r")

    @cached_property
    def _index(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "index.npz") as archive:
            return dict(archive)


class Facts(NamedTuple):
    """What the working format is fitted from, an entry an image."""

    height: np.ndarray
    width: np.ndarray
    itemsize: np.ndarray
    colour: np.ndarray
    low: np.ndarray
    high: np.ndarray


def read(source: Any, task: Task, settings: DataSettings, seed: int) -> Splits:
    if task is not FRAME_PREDICTION:
        sources.check_breakhis(splits := sources.read(source, settings, task.labelled), settings)
        return splits
    if not settings.moving_digits or str(source).lower().endswith(".npy"):
        return sequences.read(source)
    shares = {"test": settings.test, "validation": min(settings.validation, settings.max_validation / MAX_MOVING)}
    digits = sources.read(source, settings, False)
    return sequences.moving_digits(digits, settings.frames, settings.max_side, shares, seed)


def prepare(splits: Splits, task: Task, settings: DataSettings, seed: int, folder: Path) -> Dataset:
    if "train" not in splits:
        raise UserError(f"the data has no train split, only {' and '.join(splits)}")
    frames = settings.frames if task is FRAME_PREDICTION else 0
    examples = _examples(splits, frames)
    classes, labels = _number_labels(splits, task.labelled)
    folder.mkdir(parents=True, exist_ok=True)
    # The working size is known only once every image has been seen, so decoded blocks wait in a spool.
    with tempfile.TemporaryFile(dir=folder) as spool:
        blocks, facts, hashes = [], [], []
        for part in splits.values():
            for block in map(np.ascontiguousarray, read_blocks(part.images, settings.max_side)):
                spool.write(block.data)
                blocks.append((block.shape, block.dtype, are_files(part.images)))
                facts.append(_facts(block))
                hashes += [hashlib.sha256(image.data).digest() for image in block]
        audit = Audit(splits, classes, labels, first_alike(hashes))
        kin = first_alike(_sequence_hashes(splits, hashes)) if frames else kinship(audit.copies, audit.patients)
        rows = _divide(examples, labels, kin, settings, np.random.default_rng(seed))
        if task.labelled:
            audit.refuse_shared_patients()
            audit.refuse_unscorable(rows, kin)
            audit.write(rows, folder / "splits.csv")
        elif empty := [split for split, own in rows.items() if not len(own)]:
            raise UserError(f"too few distinct {'sequences' if frames else 'images'} to cut a {empty[0]} split")
        image_format = _fit_format(Facts(*np.concatenate(facts)[rows["train"].ravel()].T), settings.max_side)
        spool.seek(0)
        _write_pixels(spool, blocks, image_format, len(labels), folder / "images.npy")
    index = {"labels": labels, **({"patients": audit.patients} if (audit.groups != "").any() else {})}
    np.savez(folder / "index.npz", **index, **rows)  # type: ignore[arg-type]
    content = [*hashes, *(array.tobytes() for array in index.values()), repr(classes).encode()]
    summary = {
        "classes": classes,
        "format": asdict(image_format),
        "sizes": {split: len(own) for split, own in rows.items()},
        "fingerprint": hashlib.sha256(b"".join(content)).hexdigest(),
        "frames": frames or 1,
        "reading": settings.model_dump(include=READING),
        "warnings": list(audit.warnings(rows)) if task.labelled else [],
    }
    write_text(folder / "dataset.json", json.dumps(summary))
    return Dataset.open(folder)


def _examples(splits: Splits, frames: int) -> dict[str, np.ndarray]:
    """Each split's rows of the pixels: one for each image, or a window of them for each sequence."""
    examples, start = {}, 0
    for split, part in splits.items():
        examples[split] = start + (sequences.windows(part, frames) if frames else np.arange(len(part.labels)))
        start += len(part.labels)
    return examples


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
        raise UserError(f"the data has one class only ({classes[0]}); a classifier needs two or more")
    for split, part in splits.items():
        if unknown := sorted(set(part.labels.tolist()) - set(classes.tolist())):
            raise UserError(f"the {split} split has classes that the train split lacks: {unknown}")
    return classes.tolist(), np.concatenate([np.searchsorted(classes, part.labels) for part in splits.values()])


def _facts(block: np.ndarray) -> np.ndarray:
    count, height, width, channels = block.shape
    colour = np.zeros(count)
    if channels == 3:
        colour = ((block[..., 0] != block[..., 1]) | (block[..., 1] != block[..., 2])).any(axis=(1, 2))
    flat = block.reshape(count, -1)
    return np.column_stack([np.tile([height, width, block.itemsize], (count, 1)), colour, flat.min(1), flat.max(1)])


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
    missing = [split for split in counts if split not in rows]
    for done, split in enumerate(missing):
        keep = len(missing) - done  # one for train, and one for each cut to come
        rows["train"], rows[split] = hold_out(rows["train"], labels, kin, round(counts[split]), keep, rng)
    window = examples["train"][0] - examples["train"].flat[0]
    return {split: np.add.outer(interleave(rows[split], labels, rng), window) for split in SPLITS}


def _fit_format(facts: Facts, max_side: int) -> ImageFormat:
    shape = (int(np.median(facts.height)), int(np.median(facts.width)), 3 if facts.colour.any() else 1)
    value_range = None
    if (floats := facts.itemsize == 4).any():
        low, high = float(facts.low[floats].min()), float(facts.high[floats].max())
        value_range = (low, high if high > low else low + 1)
    return ImageFormat(shape, max_side, bool((facts.itemsize == 1).all()), value_range)


def _write_pixels(spool: Any, blocks: list[Any], image_format: ImageFormat, count: int, path: Path) -> None:
    stored = np.dtype(np.uint8 if image_format.eight_bit else np.float32)
    with path.open("wb") as file:
        header = {"descr": stored.str, "fortran_order": False, "shape": (count, *image_format.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for shape, dtype, from_files in blocks:
            block = np.frombuffer(spool.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
            file.write(image_format.conform(block, from_files).tobytes())
