"""Find labelled images: class folders, .npz, IDX or .mat files, arrays, or a data set by name."""

import gzip
import re
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data.image_files import find_images, is_hidden, is_image_name, list_inputs
from gpnas.data.labelled import SPLIT_NAMES, Labelled, Splits, paired, unlabelled
from gpnas.errors import UserError

KERAS_DATASETS = ("cifar10", "cifar100", "fashion_mnist", "mnist")
NAMED_DATASETS = ("digits", *KERAS_DATASETS)
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

# Run in a process of its own, so that the coordinator loads no back end.
FETCH_KERAS_DATASET = """
import sys, keras, numpy
(x, y), (x_test, y_test) = getattr(keras.datasets, sys.argv[1]).load_data()
numpy.savez(sys.argv[2], x_train=x, y_train=y, x_test=x_test, y_test=y_test)
"""


def read(source: Any, labelled: bool = True) -> Splits:
    """`source` is a path, a name in NAMED_DATASETS, or (images, labels[, groups]). Unlabelled, it may be an array."""
    if not labelled and isinstance(source, np.ndarray):
        return {"train": unlabelled(source)}
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        return {"train": paired(*source)}
    if not isinstance(source, str | Path):
        raise UserError(f"data must be a path, a data set's name or an (images, labels) pair, not {type(source)}")
    path = Path(source)
    if source in NAMED_DATASETS:
        return _read_named(str(source))
    if path.is_dir():
        reader = _read_classes if labelled else _read_images
        return _read_idx(path) or _read_mats(path) or {name: reader(one) for name, one in split_folders(path).items()}
    if path.is_file() and path.suffix.lower() == ".mat":
        return {"train": _read_mat(path)}
    if path.is_file() and path.suffix.lower() == ".npz":
        return _read_npz(path, labelled)
    if path.is_file():
        raise UserError(f"{path} is not a data set: give class folders, IDX or .mat files, an .npz file or a manifest")
    raise UserError(f"no data at {path}: give a folder, an .npz file, or one of {', '.join(NAMED_DATASETS)}")


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def split_folders(root: Path) -> dict[str, Path]:
    folders = _subfolders(root)
    splits = {SPLIT_NAMES[path.name.lower()]: path for path in folders if path.name.lower() in SPLIT_NAMES}
    # A class may be called "train". A split has folders inside, or only other splits beside it.
    if not any(_subfolders(path) for path in splits.values()) and not 1 < len(splits) == len(folders):
        return {"train": root}
    if strays := [path.name for path in folders if path not in splits.values() and find_images(path)]:
        raise UserError(f"{root} has split folders and also {', '.join(strays)}: keep one each of train, val and test")
    return splits


def _read_images(root: Path) -> Labelled:
    return unlabelled(list_inputs([root]))


def _read_classes(root: Path) -> Labelled:
    files = {folder.name: find_images(folder) for folder in _subfolders(root)}
    if not any(files.values()):
        raise UserError(
            f"no labelled images in {root}: put each class's images in a folder named after it, or give a manifest"
        )
    labels = [name for name, paths in files.items() for _ in paths]
    notes = [f"the class {name} is empty, and is left out: {root / name}" for name, paths in files.items() if not paths]
    if loose := sorted(path.name for path in root.iterdir() if is_image_name(path.name)):
        notes.append(f"{len(loose)} images in {root} are in no class's folder, and are left out, such as {loose[0]}")
    return Labelled([path for paths in files.values() for path in paths], np.array(labels), notes=tuple(notes))


def _read_npz(path: Path, labelled: bool = True) -> Splits:
    """Arrays are named x and y, or images and labels, and groups, each with an optional split: x_train, test_labels."""
    found: dict[str, dict[str, np.ndarray]] = {}
    try:
        with np.load(path, allow_pickle=False) as archive:
            names = list(archive)
            for name in names:
                words = name.lower().split("_")
                role = {"x": "images", "y": "labels", "images": "images", "labels": "labels", "groups": "groups"}
                roles, splits = (
                    [role[w] for w in words if w in role],
                    [SPLIT_NAMES.get(w) for w in words if w not in role],
                )
                if len(roles) == 1 and len(splits) <= 1 and all(splits):
                    found.setdefault(str(splits[0]) if splits else "train", {})[roles[0]] = archive[name]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if found and not labelled and all("images" in pair for pair in found.values()):
        return {
            split: paired(**pair) if "labels" in pair else unlabelled(pair["images"]) for split, pair in found.items()
        }
    if not found or any(not {"images", "labels"} <= pair.keys() for pair in found.values()):
        raise UserError(f"{path} must hold x and y, or x_train, y_train, x_test, ...; it holds {', '.join(names)}")
    return {split: paired(**pair) for split, pair in found.items()}


def _read_idx(folder: Path) -> Splits:
    splits = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and (match := re.fullmatch(r"(.*?)[-_]?images[-.]idx\d-ubyte(\.gz)?", path.name)):
            labels = sorted(folder.glob(path.name.split("images")[0] + "labels[-.]idx1-ubyte*"))
            if not labels:
                raise UserError(f"{path} has no labels file beside it")
            split = SPLIT_NAMES.get(re.split("[-_]", match[1])[-1].lower(), "train")
            splits[split] = paired(_idx_array(path), _idx_array(labels[0]))
    return splits


def _idx_array(path: Path) -> np.ndarray:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, IDX_TYPES[raw[2]], offset=4 + 4 * raw[3]).reshape(shape)
    except (OSError, ValueError, LookupError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read the IDX file {path}: {error}") from error


def _read_mats(folder: Path) -> Splits:
    """SVHN's train_32x32.mat and test_32x32.mat. Its extra_32x32.mat names no split, and is left out."""
    files = {SPLIT_NAMES.get(re.split("[-_.]", path.name.lower())[0]): path for path in sorted(folder.glob("*.mat"))}
    return {split: _read_mat(path) for split, path in files.items() if split}


def _read_mat(path: Path) -> Labelled:
    """`X` has the images along its last axis. SVHN writes the digit 0 as 10."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        arrays = loadmat(path, variable_names=["X", "y"])
        images, labels = np.moveaxis(arrays["X"], -1, 0), arrays["y"].ravel()
    except (OSError, ValueError, LookupError, NotImplementedError, MatReadError, zlib.error) as error:
        raise UserError(f"cannot read the arrays X and y from {path}: {error!r}") from error
    digits = images.shape[1:] == (32, 32, 3) and np.isin(labels, range(1, 11)).all()
    return paired(images, labels % 10 if digits else labels)


def _read_named(name: str) -> Splits:
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return {"train": paired(digits.images, digits.target)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.npz")
        fetch = subprocess.run([sys.executable, "-c", FETCH_KERAS_DATASET, name, path], capture_output=True, text=True)
        if fetch.returncode:
            cause = fetch.stderr.strip().rpartition("\n")[2]
            raise UserError(f"keras.datasets could not load {name} ({cause}); pass a local copy with --data")
        return _read_npz(path)
