"""Decode a data set once, into files that every worker maps into memory."""

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data import learnt, sequences, sources
from gpnas.data.images import ImageFormat, is_picture
from gpnas.data.labelled import Splits
from gpnas.data.scanning import Facts
from gpnas.data.sequences import MAX_MOVING
from gpnas.data.settings import READING, DataSettings
from gpnas.data.splits import FOLDS, interleave, two_of_each_first
from gpnas.data.survey import Survey
from gpnas.errors import UserError
from gpnas.files import write_text
from gpnas.spec.tasks import Task

SPLITS_TABLE, RUN_INDEX = "splits.csv", "run-index.npz"  # written here, for the run to keep
FITTED = "fitted"  # like a split: the images that a final model learns from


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
    folds: int = 0  # if cross-validation takes the place of the splits

    @classmethod
    def open(cls, folder: Path) -> Dataset:
        saved = json.loads((folder / "dataset.json").read_text(encoding="utf-8"))
        return cls(folder, tuple(saved.pop("classes")), ImageFormat.from_json(saved.pop("format")), **saved)

    def size(self, split: str) -> int:
        return len(self._index[split])

    def fold_numbers(self) -> np.ndarray:
        """Of the FITTED images."""
        return self._index["folds"][self._index[FITTED]]

    def images(self, split: str, start: int, stop: int) -> np.ndarray:
        return np.asarray(self._pixels[self._index[split][start:stop]])

    def labels(self, split: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        rows = self._index[split][start:stop]
        return self._index["labels"][rows if rows.ndim == 1 else rows[:, 0]]

    def source(self, split: str, at: int) -> int:
        """An image's place among all that were read."""
        return int(self._index[split][at])

    def patients(self, split: str) -> np.ndarray | None:
        """A number for each image, if any patient is known."""
        return self._index["patients"][self._index[split]] if "patients" in self._index else None

    def kin(self, split: str) -> np.ndarray | None:
        """A number for each image, shared by one patient's and by copies."""
        return self._index["kin"][self._index[split]] if "kin" in self._index else None

    def close(self) -> None:
        """Windows cannot delete a file while it is mapped."""
        vars(self).pop("_pixels", None)

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.load(self.folder / "images.npy", mmap_mode="r")

    @cached_property
    def _index(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "index.npz") as archive:
            return dict(archive)


def read(source: Any, task: Task, settings: DataSettings, seed: int) -> Splits:
    if not task.sequences:
        sources.check_breakhis(splits := sources.read(source, settings, task.labelled), settings)
        return splits
    if not settings.moving_digits or str(source).lower().endswith(".npy"):
        return sequences.read(source)
    shares = {"test": settings.test, "validation": min(settings.validation, settings.max_validation / MAX_MOVING)}
    digits = sources.read(source, settings, False)
    return sequences.moving_digits(digits, settings.frames, settings.max_side, shares, seed)


def prepare(
    splits: Splits, task: Task, settings: DataSettings, seed: int, folder: Path, run_index: Path | None = None
) -> Dataset:
    """`run_index` is given for a run that has begun."""
    folder.mkdir(parents=True, exist_ok=True)
    # The working size is known only once every image has been seen, so decoded blocks wait in a spool.
    with tempfile.TemporaryFile(dir=folder) as spool:
        blocks = []

        def hold(block: np.ndarray, split: str) -> None:
            spool.write(block.data)
            blocks.append((block.shape, block.dtype, split))

        survey = Survey(splits, task, settings, seed, hold, run_index)
        survey.check()
        spool.seek(0)
        _write_pixels(spool, blocks, survey, folder / "images.npy")
    audit = survey.audit
    if task.labelled:
        audit.write(survey.rows, folder / SPLITS_TABLE)
    index = {"labels": survey.labels, **({"patients": audit.patients} if (audit.groups != "").any() else {})}
    rows = np.concatenate([survey.rows[split].ravel() for split in learnt.SPLITS])
    folds = {} if survey.folds is None else {"folds": survey.folds}
    fitted = interleave(rows, survey.labels, np.random.default_rng(seed)) if folds else survey.rows["train"]
    fitted = two_of_each_first(fitted, survey.labels, survey.kin) if task.labelled else fitted
    np.savez(folder / "index.npz", kin=survey.kin, fitted=fitted, **index, **folds, **survey.rows)  # type: ignore[arg-type]
    known = vars(learnt.Learnt.of(survey.scan, audit.copies, rows, survey.rows["test"])) if task.labelled else {}
    np.savez(folder / RUN_INDEX, copies=audit.copies, **survey.rows, **folds, **known)  # type: ignore[arg-type]
    content = [*survey.scan.hashes, *(array.tobytes() for array in index.values()), repr(survey.classes).encode()]
    summary = {
        "classes": survey.classes,
        "format": asdict(survey.format),
        "sizes": survey.sizes,
        "fingerprint": hashlib.sha256(b"".join(content)).hexdigest(),
        "frames": survey.frames or 1,
        "reading": settings.model_dump(include=READING),
        "warnings": survey.warnings(),
        "folds": FOLDS * bool(folds),
    }
    write_text(folder / "dataset.json", json.dumps(summary))
    return Dataset.open(folder)


def _write_pixels(spool: Any, blocks: list[Any], survey: Survey, path: Path) -> None:
    image_format, count = survey.format, len(survey.labels)
    fitted = set(Facts(*survey.scan.facts[survey.rows["train"].ravel()].T).itemsize.tolist())
    stored = np.dtype(np.uint8 if image_format.eight_bit else np.float32)
    with path.open("wb") as file:
        header = {"descr": stored.str, "fortran_order": False, "shape": (count, *image_format.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for shape, dtype, split in blocks:
            block = np.frombuffer(spool.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
            if split != "train" or dtype.itemsize not in fitted:
                from_files = is_picture(survey.splits[split].images[0])
                try:
                    block = np.stack([image_format.convert(image, from_files) for image in block])
                except UserError as error:
                    raise UserError(f"an image of the {split} split: {error}") from None
            file.write(image_format.conform(block).tobytes())
