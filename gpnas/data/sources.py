"""From what the user names as data to labelled splits: one source or several joined, with their groups."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data import manifests, readers, sheets
from gpnas.data.folders import split_named
from gpnas.data.labelled import Labelled, Splits, plain_name, unzipped, with_one_spelling
from gpnas.data.patients import from_names, is_breakhis
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError, logger

log = logger(__name__)


def are_roots(source: Any) -> bool:
    return isinstance(source, list | tuple) and bool(source) and all(isinstance(one, str | Path) for one in source)


def gathered(source: Any) -> Any:
    """What can be read only once, or comes an example at a time, as paths or as an (images, labels) pair."""
    if not isinstance(source, Iterable) or isinstance(source, str | dict | tuple) or hasattr(source, "__array__"):
        return source
    if hasattr(source, "as_numpy_iterator"):
        return unzipped(source)
    items = list(source)
    return unzipped(items) if len(items) > 3 and not are_roots(items) else items


def read(source: Any, settings: DataSettings, labelled: bool = True, known: Collection[str] = ()) -> Splits:
    """`source` is what `readers.read` takes, a manifest, or a list of paths. `known` are a model's classes."""
    roots = list(source) if are_roots(source) else [source]
    found = [_read_root(root, settings, labelled, known) for root in roots]
    if len({frozenset(splits) for splits in found}) > 1:
        listing = "; ".join(f"{root} has {', '.join(splits)}" for root, splits in zip(roots, found, strict=True))
        raise UserError(f"data can be joined only if all of it has the same splits, or none: {listing}")
    return with_one_spelling(found[0] if len(found) == 1 else _joined(found))


def check_breakhis(splits: Splits, settings: DataSettings) -> None:
    for key in ("labels", "magnification"):
        if getattr(settings, key) and not any(map(is_breakhis, splits.values())):
            log.warning(
                "data.%s has no effect: no file is named as BreakHis's are, such as SOB_B_A-14-22549AB-40-001", key
            )


def _read_root(root: Any, settings: DataSettings, labelled: bool, known: Collection[str]) -> Splits:
    pattern, folder = settings.group or None, str(root) if isinstance(root, str | Path) else os.curdir
    if folder.lower().endswith(sheets.SUFFIXES) and not os.path.isdir(folder):
        manifest, folder = manifests.Manifest(Path(folder)), os.path.dirname(folder) or os.curdir
        if pattern and manifest.has(pattern):
            splits, pattern = manifest.splits(pattern), None
        else:
            splits = manifest.splits(settings.group is None)
    elif labelled and isinstance(root, str | Path) and (tables := _one_hot_tables(Path(folder))):
        splits = {split: manifests.Manifest(path).splits(False)["train"] for split, path in tables.items()}
    else:
        splits = readers.read(root, labelled, known)
    return {split: from_names(part, folder, settings, pattern) for split, part in splits.items()}


def _one_hot_tables(root: Path) -> dict[str, Path]:
    """By split. Roboflow writes one into each split's folder."""
    if (root / manifests.ONE_HOT).is_file():
        return {"train": root / manifests.ONE_HOT}
    found = sorted(root.glob(f"*/{manifests.ONE_HOT}"))
    return {split: path for path in found if (split := split_named(path.parent.name))}


def _joined(found: list[Splits]) -> Splits:
    """BACH's `Benign` and BreakHis's `benign` are one class."""
    spellings: dict[str, str] = {}
    renamed = []
    for splits in found:
        names = sorted({str(label) for part in splits.values() for label in np.unique(part.labels).tolist()})
        folded = Counter(map(str.casefold, set(map(plain_name, names))))  # both `a` and `A` in a root are two classes
        renamed.append(
            {one: spellings.setdefault(key, one) for one in names if folded[key := plain_name(one).casefold()] == 1}
        )
    joined = {}
    for split in found[0]:
        parts = [splits[split] for splits in found]
        labels = [part.labels for part in parts]
        if any(own.dtype.kind == "U" for own in labels):
            pairs = zip(labels, renamed, strict=True)
            labels = [np.array([names.get(one, one) for one in own.astype(str).tolist()]) for own, names in pairs]
        images = [image for part in parts for image in part.images]
        groups, notes = np.concatenate([part.group_names for part in parts]), sum((part.notes for part in parts), ())
        joined[split] = Labelled(images, np.concatenate(labels), groups, notes)
    return joined
