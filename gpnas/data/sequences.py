"""Sequences of frames: arrays, folders of frames, or digits set in motion. A sequence is a group of images."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data.folders import Folder, split_folders
from gpnas.data.images import read_blocks, resize
from gpnas.data.labelled import Labelled, Splits, unlabelled
from gpnas.errors import UserError

MAX_MOVING = 10_000  # sequences in all, as in MovingMNIST
DIGITS, DIGIT_SHARE, SPEED = 2, 28 / 64, 0.1  # in each; of the frame's side; of the free room, each frame


def read(source: Any) -> Splits:
    if not isinstance(source, str | Path):
        return {"train": _from_array(np.asarray(source))}
    path = Path(source)
    if path.is_dir():
        return {split: _from_folders(folder) for split, folder in split_folders(Folder.read(path))[0].items()}
    if path.suffix.lower() != ".npy":
        raise UserError(
            f"no sequences at {source}: give an .npy file or folders of frames, or set data.moving_digits to make some"
        )
    try:
        return {"train": _from_array(np.load(path, mmap_mode="r", allow_pickle=False))}
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"cannot read sequences from {path}: {error}") from error


def spans(part: Labelled, least: int) -> dict[str, range]:
    """The rows of each sequence, by name."""
    assert part.groups is not None
    starts = [0, *np.flatnonzero(part.groups[1:] != part.groups[:-1]) + 1]
    found = {
        str(part.groups[at]): range(at, end) for at, end in zip(starts, [*starts[1:], len(part.groups)], strict=True)
    }
    for name, rows in found.items():
        if len(rows) < least:
            raise UserError(f"the sequence {name} has {len(rows)} frames, and {least} are needed; see data.frames")
    return found


def windows(part: Labelled, frames: int) -> np.ndarray:
    """The rows of each example: `frames` to read and as many to predict. A long sequence gives several."""
    length = 2 * frames
    starts = [at for rows in spans(part, length).values() for at in rows[: len(rows) - length + 1 : frames]]
    return np.add.outer(starts, np.arange(length))


def moving_digits(splits: Splits, frames: int, side: int, shares: dict[str, float], seed: int) -> Splits:
    """Two images bounce about each frame (Srivastava et al., 2015). No image moves in two splits."""
    rng, size = np.random.default_rng(seed), round(DIGIT_SHARE * side)
    digits = {}
    for split, part in splits.items():
        chosen = [part.images[row] for row in rng.permutation(len(part.images))[:MAX_MOVING]]
        stack = np.concatenate([resize(block, (size, size)).mean(axis=3) for block in read_blocks(chosen, side)])
        digits[split] = np.rint(255 * (stack - stack.min()) / max(np.ptp(stack), 1e-12)).astype(np.uint8)
    total = len(digits["train"])
    for split, share in shares.items():
        if split not in digits:
            digits[split], digits["train"] = np.split(digits["train"], [max(1, round(share * total))])
    if not len(digits["train"]):
        raise UserError("too few images to make moving digits from: give three or more")
    most = {"train": MAX_MOVING, **{split: round(share * MAX_MOVING) for split, share in shares.items()}}
    return {
        split: _stacked(_bounce(own, min(len(own), most[split]), 2 * frames, side, rng))
        for split, own in digits.items()
    }


def _bounce(digits: np.ndarray, count: int, length: int, side: int, rng: np.random.Generator) -> np.ndarray:
    size, angles = digits.shape[1], rng.uniform(0, 2 * np.pi, (count, DIGITS, 1))
    velocities = SPEED * np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    travelled = rng.random((count, DIGITS, 1, 2)) + velocities * np.arange(length)[:, None]
    corners = np.rint((1 - np.abs(travelled % 2 - 1)) * (side - size)).astype(int)  # folded back at each wall
    clips, within = np.zeros((count, length, side, side), np.uint8), np.arange(size)
    for clip, paths in zip(clips, corners, strict=True):
        for path in paths:
            down, across = (path[:, axis, None] + within for axis in (0, 1))
            place = np.arange(length)[:, None, None], down[:, :, None], across[:, None, :]
            clip[place] = np.maximum(clip[place], digits[rng.integers(len(digits))])
    return clips


def _from_array(array: np.ndarray) -> Labelled:
    """MovingMNIST puts time first, and most others second. Time is the axis along which neighbours are more alike."""
    if array.ndim not in (4, 5) or not array.size or array.dtype.kind not in "buif":
        raise UserError(
            f"sequences must be numbers of shape (count, frames, height, width[, channels]), not {array.shape}"
        )
    corner = array[:16, :16].astype(np.float32)
    change = [np.abs(np.diff(corner, axis=axis)).mean() if corner.shape[axis] > 1 else np.inf for axis in (0, 1)]
    return _stacked(array.swapaxes(0, 1) if change[0] < 0.95 * change[1] else array)


def _stacked(clips: np.ndarray) -> Labelled:
    count, length = clips.shape[:2]
    names = np.repeat([f"{number:0{len(str(count))}}" for number in range(count)], length)
    return unlabelled(clips.reshape(-1, *clips.shape[2:]), names)


def _from_folders(folder: Folder) -> Labelled:
    """Each folder that holds images is a sequence, in natural order: frame 2 comes before frame 10."""

    def place(path: str) -> tuple[str, list[Any]]:
        pieces = re.split(r"(\d+)", os.path.basename(path))
        return os.path.dirname(path), [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

    root = folder.path
    if not (paths := sorted(folder.images, key=place)):
        raise UserError(f"no images in {root}: put each sequence's frames in a folder of its own")
    return unlabelled(
        paths, np.array([os.path.relpath(Path(path).parent, Path(os.path.abspath(root)).parent) for path in paths])
    )
