"""Find labelled images: class folders, a zip of them, .npz, IDX or .mat files, arrays, or a data set by name."""

import gzip
import re
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpnas import memory
from gpnas.data.folders import Folder, read_classes, split_folders
from gpnas.data.labelled import SPLIT_NAMES, Labelled, Splits, paired, unlabelled
from gpnas.errors import UserError

KERAS_DATASETS = ("cifar10", "cifar100", "fashion_mnist", "mnist")
NAMED_DATASETS = ("digits", *KERAS_DATASETS)
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
# A file of arrays is read whole. One that is over both of these is refused unread.
MAX_INFLATION, MAX_INFLATED = 100, 1 << 30

# Run in a process of its own, so that the coordinator loads no back end.
FETCH_KERAS_DATASET = """
import sys, keras, numpy
(x, y), (x_test, y_test) = getattr(keras.datasets, sys.argv[1]).load_data()
numpy.savez(sys.argv[2], x_train=x, y_train=y, x_test=x_test, y_test=y_test)
"""


def read(source: Any, labelled: bool = True, known: Collection[str] = ()) -> Splits:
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
        return _read_idx(path) or _read_mats(path) or _read_folder(Folder.read(path), labelled, known)
    if path.is_file() and path.suffix.lower() == ".zip":
        return _read_folder(Folder.unzip(path), labelled, known)
    if path.is_file() and path.suffix.lower() == ".mat":
        return {"train": _read_mat(path)}
    if path.is_file() and path.suffix.lower() == ".npz":
        return _read_npz(path, labelled)
    if path.is_file():
        raise UserError(f"{path} is not a data set: give class folders, a .zip, IDX, .mat or .npz files, or a manifest")
    raise UserError(f"no data at {path}: give a folder, an .npz file, or one of {', '.join(NAMED_DATASETS)}")


def _read_folder(root: Folder, labelled: bool, known: Collection[str]) -> Splits:
    if labelled:
        return read_classes(root, known)
    if not root.images:
        raise UserError(f"no images at {root.path}")
    return {split: unlabelled(folder.images) for split, folder in split_folders(root)[0].items()}


def _check_inflation(path: Path, size: int) -> None:
    found = f"{path} unpacks to {size / 2**30:.1f} GiB, which is over the limit"
    if size > max(MAX_INFLATED, MAX_INFLATION * path.stat().st_size):
        raise UserError(f"{found} of {MAX_INFLATION} times its size: save it uncompressed, or as image files")
    if size > memory.available():
        raise UserError(f"{found} of the memory that is free: give the images as files, which are read in turn")


def _read_npz(path: Path, labelled: bool = True) -> Splits:
    """Arrays are named x and y, or images and labels, and groups, each with an optional split: x_train, test_labels."""
    found: dict[str, dict[str, np.ndarray]] = {}
    try:
        with np.load(path, allow_pickle=False) as archive:
            _check_inflation(path, sum(entry.file_size for entry in archive.zip.infolist()))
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
    except UserError:
        raise
    except (OSError, ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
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
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            magic = file.read(4)
            kind, shape = np.dtype(IDX_TYPES[magic[2]]), np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
            _check_inflation(path, size := prod(shape) * kind.itemsize)
            return np.frombuffer(file.read(size + 1), kind).reshape(shape)
    except (OSError, ValueError, LookupError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read the IDX file {path}: {error}") from error


def _read_mats(folder: Path) -> Splits:
    """SVHN's train_32x32.mat and test_32x32.mat. Its extra_32x32.mat names no split, and is left out."""
    files = {SPLIT_NAMES.get(re.split("[-_.]", path.name.lower())[0]): path for path in sorted(folder.glob("*.mat"))}
    return {split: _read_mat(path) for split, path in files.items() if split}


def _read_mat(path: Path) -> Labelled:
    """`X` has the images along its last axis. SVHN writes the digit 0 as 10."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    size = 0
    with suppress(
        MatReadError, OSError, ValueError, TypeError, LookupError, NotImplementedError, zlib.error
    ):  # named below
        size = sum(prod(shape) * np.dtype(kind).itemsize for name, shape, kind in whosmat(path) if name in ("X", "y"))
    _check_inflation(path, size)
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
        command = [sys.executable, "-P", "-c", FETCH_KERAS_DATASET, name, str(path)]
        fetch = subprocess.run(command, capture_output=True, text=True)
        if fetch.returncode:
            cause = fetch.stderr.strip().rpartition("\n")[2]
            raise UserError(f"keras.datasets could not load {name} ({cause}); pass a local copy with --data")
        return _read_npz(path)
