"""Images with their labels and groups, as every reader returns them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np

from gpnas.data.images import Images, as_images, elements
from gpnas.errors import UserError

SPLITS = ("train", "validation", "test")
UNUSED = "unused"  # in splits.csv, for a held-out copy of an image that another split has
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "validation", "valid": "validation", "validation": "validation",
    "test": "test", "testing": "test", "t10k": "test",
}  # fmt: skip
# What pandas, databases and spreadsheets write for no value. `NA` and `None` are left out, as classes are so called.
MISSING = re.compile(r"\s*(|nan|NaN|NaT|<NA>|NULL|null|[nN]/[aA]|#N/A|#NAME\?|#(DIV/0|NULL|NUM|REF|SPILL|VALUE)!)\s*")


@dataclass(frozen=True)
class Labelled:
    images: Images
    labels: np.ndarray  # integers or text
    groups: np.ndarray | None = None  # a name for each image, or ""; those of one name stay on one side of a cut
    notes: tuple[str, ...] = ()  # what the reader found doubtful

    def only(self, rows: list[int]) -> Labelled:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, images=[self.images[at] for at in rows], labels=self.labels[rows], groups=groups)

    @property
    def group_names(self) -> np.ndarray:
        return np.full(len(self.labels), "") if self.groups is None else self.groups


Splits = dict[str, Labelled]  # data that comes undivided is all under "train"


def plain_name(name: Any) -> str:
    """One spelling for what only programs tell apart: composed and decomposed accents, and `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", normalize("NFC", str(name).strip()))


def one_spelling(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Names that are spelt in several ways get the plain one. The others stay as the user has them."""
    if not any(own.dtype.kind == "U" for own in arrays):
        return arrays
    spellings: dict[str, list[str]] = {}
    for name in {str(name) for own in arrays for name in set(own.tolist())}:
        spellings.setdefault(plain_name(name), []).append(name)
    changes = {name: plain for plain, names in spellings.items() if len(names) > 1 for name in names}
    return [np.array([changes.get(name, name) for name in map(str, own.tolist())], str) for own in arrays]


def with_one_spelling(splits: Splits) -> Splits:
    labels = one_spelling([part.labels for part in splits.values()])
    groups = one_spelling([part.group_names for part in splits.values()])
    return {
        split: replace(part, labels=own, groups=None if part.groups is None else names)
        for (split, part), own, names in zip(splits.items(), labels, groups, strict=True)
    }


def paired(images: Any, labels: Any, groups: Any = None) -> Labelled:
    images, labels = as_images(images), as_labels(labels)
    if labels.ndim != 1 or len(labels) != len(images) or not len(labels):
        raise UserError(f"each image needs one label: got {len(images)} images and labels of shape {labels.shape}")
    return Labelled(images, labels, None if groups is None else _as_groups(groups, len(labels)))


def as_labels(given: Any) -> np.ndarray:
    labels = _complete(given, "label")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.round(labels))).all():
            raise UserError("labels must be whole numbers or text, but some are fractions")
        labels = labels.astype(np.int64)
    return labels if labels.dtype.kind in "biu" else labels.astype(str)


def unzipped(pairs: Iterable[Any]) -> tuple[Images, np.ndarray]:
    """From (image, label) pairs, or batches of them."""
    images, labels = [], []
    for pair, batched in elements(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UserError(f"each element of the data must be an image with its label, not {type(pair).__name__}")
        images += list(np.asarray(pair[0])) if batched else [pair[0]]
        labels += list(np.asarray(pair[1])) if batched else [pair[1]]
    labels = [label.decode() if isinstance(label, bytes) else label for label in labels]
    found, names = as_labels(labels), getattr(pairs, "class_names", None)  # as Keras's own loader has them
    return images, found if names is None else np.array(names)[found]


def unlabelled(images: Any, groups: np.ndarray | None = None) -> Labelled:
    images = as_images(images)
    return Labelled(images, np.zeros(len(images), int), groups)


def _as_groups(groups: Any, count: int) -> np.ndarray:
    names = _complete(groups, "group").astype(str)
    if names.shape not in ((count,), (count, 1)):
        raise UserError(f"each image needs one group: got {count} images and groups of shape {names.shape}")
    if (missing := names.ravel() == "None").any():
        raise UserError(f"each image needs one group, but image {missing.argmax()} has none")
    return names.ravel()


def _complete(given: Any, role: str) -> np.ndarray:
    values = np.asarray(list(given) if isinstance(given, Iterator) else given)
    if values.ndim and (values.dtype.kind not in "biuf" or np.isnan(values).any()):
        for at, value in enumerate(values.ravel().tolist()):
            if value is None or MISSING.fullmatch(str(value)):
                row = at * len(values) // values.size
                raise UserError(f"each image needs one {role}, but image {row} has none ({value!r}): leave it out")
    return values
