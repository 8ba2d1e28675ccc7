"""Read splits and classes from the names of folders, on disk or in a zip archive."""

import os
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from gpnas.data.image_files import Zipped, is_hidden, is_image_name, walk
from gpnas.data.labelled import SPLIT_NAMES, Labelled, Splits, plain_name
from gpnas.errors import UserError

WORD = re.compile(r"t10k|train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?(?![a-z])|[a-z]+")
FILLER = {"set", "data", "dataset", "images", "imgs", "files", "public", "private"}
NO_CLASS = ({"test"}, {"testing"}, {"unlabelled"}, {"unlabeled"})


@dataclass(eq=False)
class Folder:
    path: Path
    files: list[str] = field(default_factory=list)  # the images directly in it
    children: dict[str, Folder] = field(default_factory=dict)

    @classmethod
    def read(cls, root: Path) -> Folder:
        top = cls(root)
        for parent, _, names in walk(root):
            prefix = os.path.join(parent, "")
            top._at(Path(parent).relative_to(root).parts).files = [prefix + one for one in names if is_image_name(one)]
        return top

    @classmethod
    def unzip(cls, path: Path) -> Folder:
        try:
            archive, top = zipfile.ZipFile(path, metadata_encoding="utf-8"), cls(path)
        except UnicodeError:
            raise UserError(f"the names in {path} are not in UTF-8: unpack it, and give the folder") from None
        except (OSError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot read {path}: {error}") from error
        for entry in archive.infolist():
            *parents, name = entry.filename.replace("\\", "/").split("/")
            if not any(map(is_hidden, parents := [one for one in parents if one not in ("", ".")])):
                folder = top._at(parents)
                if is_image_name(name):
                    folder.files.append(file := Zipped(folder.path / name))
                    file.archive, file.entry = archive, entry
        return top

    @cached_property
    def images(self) -> list[str]:
        """At any depth, in sorted order."""
        below = (path for child in self.children.values() for path in child.images)
        return sorted([*self.files, *below], key=lambda path: path.split(os.sep))

    @cached_property
    def filled(self) -> dict[str, Folder]:
        """The children that hold images, in sorted order."""
        return {name: child for name, child in sorted(self.children.items()) if child.files or child.filled}

    def unwrapped(self, classes: Collection[str] = ()) -> Folder:
        """Pass through folders whose only content is another that is no class, as unpacking leaves them."""
        if len(self.filled) != 1:
            return self
        ((name, child),) = self.filled.items()
        return self if plain_name(name) in classes or not child.filled else child.unwrapped(classes)

    def _at(self, parts: Collection[str]) -> Folder:
        folder = self
        for name in parts:
            folder = folder.children.setdefault(name, Folder(folder.path / name))
        return folder


def split_named(name: str) -> str | None:
    """Of a name such as `Train`, `seg_test` or `valSet`."""
    found = {SPLIT_NAMES[word] for word in _words(name) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def split_folders(root: Folder) -> tuple[dict[str, Folder], list[Folder]]:
    """Each split's folder, and any beside them that hold only loose images."""
    named = {name: split for name in root.filled if (split := split_named(name))}
    if len(root.filled) == 1 and next(iter(root.filled)).lower() not in SPLIT_NAMES:
        inner = split_folders(child := next(iter(root.filled.values())))
        return ({"train": root}, []) if inner[0].get("train") is child else inner
    if not _are_splits(root, named):
        return {"train": root}, []
    others = [child for name, child in root.filled.items() if name not in named]
    splits = {split: root.filled[name] for name, split in named.items()}
    strays = [one for one in others if one.unwrapped().filled.keys() - {one.path.name} or len(splits) < 2]
    strays += [root.filled[name] for name, split in named.items() if splits[split] is not root.filled[name]]
    if strays:
        names = ", ".join(one.path.name for one in strays)
        raise UserError(f"{root.path} has split folders and also {names}: keep one each of train, val and test")
    return splits, others


def read_classes(root: Folder, known: Collection[str] = ()) -> Splits:
    """`known` has the plain names of the classes to expect, if a model is to be scored."""
    if len(root.filled) == 1 and plain_name(next(iter(root.filled))) in known:
        return {"train": _classes(root)}
    folders, loose = split_folders(root)
    splits = {}
    if "train" in folders:
        splits["train"] = _classes(folders.pop("train").unwrapped(known))
        known = {*known, *map(plain_name, set(splits["train"].labels.tolist()))}
    for split, folder in folders.items():
        inner = folder.unwrapped(known)
        if splits and len(inner.filled) < 2 and not any(plain_name(name) in known for name in inner.filled):
            loose.append(folder)
        else:
            splits[split] = _classes(inner)
    first = next(iter(splits))
    splits[first] = replace(splits[first], notes=(*splits[first].notes, *map(_left_out, loose)))
    return dict(sorted(splits.items()))


def _words(name: str) -> list[str]:
    return WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _are_splits(root: Folder, named: dict[str, str]) -> bool:
    """A class may be called `train` or `test_tube`. Splits have folders inside, or only other splits beside them."""
    inside = [set(root.filled[name].unwrapped().filled) for name in named]
    stems = {frozenset(_words(name)).difference(FILLER, SPLIT_NAMES) for name in named}
    if len(set(named.values())) == len(root.filled) > 1 and len(stems) == 1:
        return True
    exact = any(own for name, own in zip(named, inside, strict=True) if name.lower() in SPLIT_NAMES)
    if exact and len(named) == 1 and len(root.filled) > 2 and _is_no_class(next(iter(named))) and len(inside[0]) == 1:
        return inside[0] <= root.filled.keys() - named.keys()  # or it is unlabelled, in a wrapper
    return exact or (len(inside) > 1 and bool(inside[0] & inside[-1]))


def _is_no_class(name: str) -> bool:
    return set(_words(name)) - FILLER in NO_CLASS


def _classes(root: Folder) -> Labelled:
    if not root.filled:
        raise _no_classes(root)
    # Beside one other folder, `test` is taken for a class, as in control and test.
    loose = [one for name, one in root.filled.items() if len(root.filled) > 2 and _is_no_class(name)]
    files = {name: child.images for name, child in root.filled.items() if child not in loose}
    labels = np.array([name for name, paths in files.items() for _ in paths])
    notes = (*_notes(root), *map(_left_out, loose))
    return Labelled([path for paths in files.values() for path in paths], labels, notes=notes)


def _no_classes(root: Folder) -> UserError:
    return UserError(f"no labelled images in {root.path}: put each class in a folder of its own, or give a manifest")


def _notes(root: Folder) -> Iterator[str]:
    for name in sorted(root.children.keys() - root.filled.keys()):
        yield f"the class {name} is empty, and is left out: {root.path / name}"
    if loose := sorted(map(os.path.basename, root.files)):
        yield f"{len(loose)} images in {root.path} are in no class's folder, and are left out, such as {loose[0]}"


def _left_out(folder: Folder) -> str:
    return f"the {len(folder.images):,} images in {folder.path} have no labels, and are left out"
