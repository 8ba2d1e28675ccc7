"""From files or raw arrays to the pixels that a model sees. Training and prediction share this code."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpnas.data.image_files import Skips, Unreadable, decode
from gpnas.errors import UserError
from gpnas.spec.candidate import fit_side

BLOCK_VALUES, BLOCK_FILES = 1 << 22, 256
THREADED_VALUES = 1 << 14  # smaller images are decoded mostly in Python, where threads only hinder each other
WHITES = 2 ** np.arange(8, 17, 2) - 1
Images = np.ndarray | Sequence[Any]  # a stack of images, or a list of paths or of single images


def as_images(images: Any) -> Images:
    if isinstance(images, list | tuple):
        return images
    array = np.asarray(images)
    return list(array) if array.dtype.kind in "OU" else array


def as_stack(array: np.ndarray) -> np.ndarray:
    """View raw images as count x height x width x channels."""
    if array.dtype.kind not in "buif":
        raise UserError(f"images must be numbers, not {array.dtype}")
    stack = array[..., None] if array.ndim == 3 else array
    if stack.ndim == 4 and stack.shape[3] not in (1, 3, 4) and stack.shape[1] in (1, 3):
        stack = stack.transpose(0, 2, 3, 1)
    if stack.ndim != 4 or stack.shape[3] not in (1, 3, 4) or 0 in stack.shape[1:]:
        raise UserError(f"images must have shape (count, height, width[, 1 or 3 channels]), not {array.shape}")
    return stack[..., :3]


def read_blocks(images: Images, max_side: int, skips: Skips | None = None) -> Iterator[np.ndarray]:
    """Stacks of consecutive images, their longer side capped. Without `skips`, an unreadable file is an error."""
    if isinstance(images, np.ndarray):
        stack = as_stack(images)
        count = max(1, BLOCK_VALUES // int(np.prod(stack.shape[1:])))
        yield from (_capped(stack[start : start + count], max_side) for start in range(0, len(stack), count))
        return

    def read(item: Any) -> np.ndarray | Unreadable:
        try:
            image = decode(item, max_side) if isinstance(item, str | Path) else np.asarray(item)
        except Unreadable as error:
            return error
        return _capped(as_stack(image[None]), max_side)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        for start in range(0, len(images), BLOCK_FILES):
            items = images[start : start + BLOCK_FILES]
            first, stacks = read(items[0]), []
            each: Any = threads.map if getattr(first, "size", 0) > THREADED_VALUES else map
            for item, answer in zip(items, [first, *each(read, items[1:])], strict=True):
                if not isinstance(answer, Unreadable):
                    stacks.append(answer)
                elif skips:
                    skips.add(item, answer)
                else:
                    raise answer
            yield from (np.concatenate(list(alike)) for _, alike in groupby(stacks, lambda one: (one.shape, one.dtype)))


def _capped(stack: np.ndarray, side: int) -> np.ndarray:
    if stack.dtype == ">u2":
        stack = stack.astype(np.uint16)
    elif stack.dtype == bool:
        stack = stack * np.uint8(255)
    elif stack.dtype not in (np.uint8, np.uint16):
        stack = stack.astype(np.float32)
        if not np.isfinite(stack).all():
            raise UserError("the images hold values that are not finite (NaN or infinity)")
    return resize(stack, fit_side(stack.shape[1:], side)) if max(stack.shape[1:3]) > side else stack


def resize(stack: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if stack.shape[1:3] == size:
        return stack
    method = cv2.INTER_AREA if size[0] * size[1] < stack.shape[1] * stack.shape[2] else cv2.INTER_LINEAR
    return np.stack([np.atleast_3d(cv2.resize(image, size[::-1], interpolation=method)) for image in stack])


def to_unit(stack: np.ndarray) -> np.ndarray:
    """Stored pixels as float32 in 0..1."""
    return np.multiply(stack, 1 / 255, dtype=np.float32) if stack.dtype == np.uint8 else stack


def white_level(highest: Any) -> np.ndarray:
    """Cameras put 10 to 14 bits in a 16-bit file. This is white at the least depth that holds a value."""
    return WHITES[np.searchsorted(WHITES, highest)]


@dataclass(frozen=True)
class ImageFormat:
    """The working size and scale of a data set, fitted on its training images."""

    shape: tuple[int, int, int]
    max_side: int
    eight_bit: bool  # such pixels are stored as they are; all others as float32 in 0..1
    value_range: tuple[float, float] | None = None  # for numbers that have no bit depth
    deep_range: tuple[float, float] = (0, 65535)  # for 16-bit numbers

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> ImageFormat:
        fields: dict[str, Any] = {key: tuple(own) if isinstance(own, list) else own for key, own in data.items()}
        return cls(**fields)

    def conform(self, stack: np.ndarray, from_files: bool) -> np.ndarray:
        if stack.shape[3] == 3 and self.shape[2] == 1:
            stack = np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in stack])[..., None]
        if not (self.eight_bit and stack.dtype == np.uint8):
            low, high = self._range_of(stack, from_files)
            stack = np.clip((stack.astype(np.float32) - low) / (high - low), 0, 1)
            if self.eight_bit:
                stack = np.rint(stack * 255).astype(np.uint8)
        stack = resize(stack, self.shape[:2])
        return stack if stack.shape[3] == self.shape[2] else np.repeat(stack, self.shape[2], axis=3)

    def _range_of(self, stack: np.ndarray, from_files: bool) -> tuple[float, Any]:
        if self.eight_bit and stack.dtype == np.uint16:  # training saw none, so each goes by its own depth
            return 0, white_level(stack.max(axis=(1, 2, 3), keepdims=True)).astype(np.float32)
        if stack.dtype != np.float32:
            counts = self.value_range and self.value_range[0] >= 0 and self.value_range[1] > 1
            depth = (0, 255) if stack.dtype == np.uint8 else self.deep_range
            return self.value_range if self.value_range and counts and not from_files else depth
        if self.value_range:
            return self.value_range
        if stack.min() < 0 or stack.max() > 255:
            raise UserError(f"pixels must lie in 0..1 or 0..255 for this model, not {stack.min():g}..{stack.max():g}")
        return 0, 1 if stack.max() <= 1 else 255


def are_files(images: Images) -> bool:
    return len(images) > 0 and isinstance(images[0], str | Path)
