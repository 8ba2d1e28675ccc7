"""Images with their labels and groups, as every reader returns them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpnas.data.images import Images, as_images
from gpnas.errors import UserError

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "validation", "valid": "validation", "validation": "validation",
    "test": "test", "testing": "test", "t10k": "test",
}  # fmt: skip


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


def paired(images: Any, labels: Any, groups: Any = None) -> Labelled:
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or len(labels) != len(images) or not len(labels):
        raise UserError(f"each image needs one label: got {len(images)} images and labels of shape {labels.shape}")
    if labels.dtype.kind == "f":
        if not (labels == np.round(labels)).all():
            raise UserError("labels must be whole numbers or text, but some are fractions or NaN")
        labels = labels.astype(np.int64)
    labels = labels if labels.dtype.kind in "biu" else labels.astype(str)
    return Labelled(as_images(images), labels, None if groups is None else _as_groups(groups, len(labels)))


def unlabelled(images: Any, groups: np.ndarray | None = None) -> Labelled:
    return Labelled(as_images(images), np.zeros(len(images), int), groups)


def _as_groups(groups: Any, count: int) -> np.ndarray:
    names = np.asarray(groups).astype(str)
    if names.shape not in ((count,), (count, 1)):
        raise UserError(f"each image needs one group: got {count} images and groups of shape {names.shape}")
    if (missing := np.isin(names, ("", "nan", "None", "<NA>"))).any():
        raise UserError(f"each image needs one group, but image {missing.argmax()} has none")
    return names.ravel()
