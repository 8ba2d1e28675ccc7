"""From files, PIL images or arrays to the pixels that a model sees. Training and prediction share this code."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from gpnas.data.decoding import decode, on_white
from gpnas.data.image_files import Skips, Unreadable
from gpnas.data.scales import Scale
from gpnas.errors import UserError
from gpnas.spec.candidate import fit_side

BLOCK_VALUES, BLOCK_FILES = 1 << 22, 256
THREADED_VALUES = 1 << 14  # smaller images are decoded mostly in Python, where threads only hinder each other
CHANNELS = (1, 3, 4)
Images = np.ndarray | Sequence[Any]  # a stack of images, or a list of paths or of single images
Convert = Callable[[np.ndarray, bool], np.ndarray]  # takes one image, and whether it came from a file


def as_images(images: Any) -> Images:
    """An iterable may hold batches, and may pair them with labels, as a `tf.data` set does."""
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "__array__") or not isinstance(images, Iterable):
        array = np.asarray(images)
        return list(array) if array.dtype.kind in "OU" and array.ndim else array
    found: list[Any] = []
    for item, batched in elements(images):
        found += list(np.asarray(_first(item))) if batched else [_first(item)]
    return found


def elements(iterable: Any) -> Iterator[tuple[Any, bool]]:
    """Each one, and whether it is a batch. Only `tf.data` can say so of grey images, which have an axis less."""
    greys = False
    if hasattr(iterable, "as_numpy_iterator"):
        if iterable.cardinality() == -1:
            raise UserError("the tf.data set never ends: give it without `repeat()`")
        shape = _first(iterable.element_spec).shape
        greys = shape.rank == 3 and shape[2] not in CHANNELS and shape[0] not in (1, 3)
        iterable = iterable.as_numpy_iterator()
    for item in iterable:
        if isinstance(item, list) and len(item) == 2 and hasattr(item[0], "shape"):  # as PyTorch's loader pairs them
            item = tuple(item)
        yield item, greys or len(getattr(_first(item), "shape", ())) == 4


def _first(item: Any) -> Any:
    return item[0] if isinstance(item, tuple) else item


def as_stack(array: np.ndarray) -> np.ndarray:
    """View raw images as count x height x width x channels."""
    if array.dtype.kind not in "buif":
        raise UserError(f"images must be numbers, not {array.dtype}")
    stack = array[..., None] if array.ndim == 3 else array
    if stack.ndim == 4 and stack.shape[3] not in CHANNELS and stack.shape[1] in (1, 3):
        stack = stack.transpose(0, 2, 3, 1)
    if stack.ndim != 4 or stack.shape[3] not in CHANNELS or 0 in stack.shape[1:]:
        raise UserError(f"images must have shape (count, height, width[, 1 or 3 channels]), not {array.shape}")
    return stack


def read_blocks(
    images: Images, max_side: int, skips: Skips | None = None, convert: Convert | None = None
) -> Iterator[np.ndarray]:
    """Stacks of consecutive images, their longer side capped. Without `skips`, an unreadable file is an error."""

    def converted(image: np.ndarray, at: int) -> np.ndarray:
        try:
            return convert(image, is_picture(images[at])) if convert else image
        except UserError as error:
            raise UserError(f"image {images[at] if isinstance(images[at], str | Path) else at}: {error}") from None

    def read(at: int) -> np.ndarray | Unreadable:
        try:
            image = decode(item, max_side) if is_picture(item := images[at]) else np.asarray(item)
        except Unreadable as error:
            return error
        return _capped(converted(_plain(as_stack(image[None])), at), max_side)

    if isinstance(images, np.ndarray):
        stack = as_stack(images)
        count = max(1, BLOCK_VALUES // int(np.prod(stack.shape[1:])))
        for start in range(0, len(stack), count):
            block = _plain(stack[start : start + count])
            if convert:
                block = np.stack([converted(image, at) for at, image in enumerate(block, start)])
            yield _capped(block, max_side)
        return
    with ThreadPoolExecutor(min(8, os.process_cpu_count() or 1)) as threads:
        for start in range(0, len(images), BLOCK_FILES):
            places = range(len(images))[start : start + BLOCK_FILES]
            first, stacks = read(start), []
            each: Any = threads.map if getattr(first, "size", 0) > THREADED_VALUES else map
            for at, answer in zip(places, [first, *each(read, places[1:])], strict=True):
                if not isinstance(answer, Unreadable):
                    stacks.append(answer)
                elif skips and isinstance(images[at], str | Path):
                    skips.add(images[at], answer)
                else:
                    raise answer
            yield from (np.concatenate(list(alike)) for _, alike in groupby(stacks, lambda one: (one.shape, one.dtype)))


def _plain(stack: np.ndarray) -> np.ndarray:
    """As uint8, uint16 or float32, with no alpha."""
    if stack.dtype == ">u2":
        stack = stack.astype(np.uint16)
    elif stack.dtype == bool:
        stack = stack * np.uint8(255)
    elif stack.dtype not in (np.uint8, np.uint16):
        stack = stack.astype(np.float32)
        if not np.isfinite(stack).all():
            raise UserError("the images hold values that are not finite (NaN or infinity)")
    return np.stack(list(map(on_white, stack))) if stack.shape[3] == 4 else stack


def _capped(stack: np.ndarray, side: int) -> np.ndarray:
    return resize(stack, fit_side(stack.shape[1:], side)) if max(stack.shape[1:3]) > side else stack


def resize(stack: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if stack.shape[1:3] == size:
        return stack
    method = cv2.INTER_AREA if size[0] * size[1] < stack.shape[1] * stack.shape[2] else cv2.INTER_LINEAR
    return np.stack([np.atleast_3d(cv2.resize(image, size[::-1], interpolation=method)) for image in stack])


def to_unit(stack: np.ndarray) -> np.ndarray:
    """Stored pixels as float32 in 0..1."""
    return np.multiply(stack, 1 / 255, dtype=np.float32) if stack.dtype == np.uint8 else stack


@dataclass(frozen=True)
class ImageFormat:
    """The working size and scale of a data set, fitted on its training images."""

    shape: tuple[int, int, int]
    max_side: int
    eight_bit: bool  # such pixels are stored as they are; all others as float32 in 0..1
    value_range: tuple[float, float] | None = None  # for numbers that have no bit depth
    deep_range: tuple[float, float] = (0, 65535)  # for 16-bit numbers
    dim: bool = False  # see Scale
    mixed: bool = False  # training had both of those kinds, so each goes by its own range

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> ImageFormat:
        fields: dict[str, Any] = {key: tuple(own) if isinstance(own, list) else own for key, own in data.items()}
        return cls(**fields)

    def convert(self, image: np.ndarray, from_file: bool) -> np.ndarray:
        """For an image that the format was not fitted on. Raises UserError if its scale cannot be told."""
        return image if self.mixed and image.dtype == np.uint16 else self._scale.convert(image, from_file)

    def conform(self, stack: np.ndarray) -> np.ndarray:
        """To the working format, for images that are on the training images' scale."""
        if stack.shape[3] == 3 and self.shape[2] == 1:
            stack = np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in stack])[..., None]
        if not self.eight_bit:
            low, high = self._range_of(stack.dtype)
            stack = np.clip((stack.astype(np.float32) - low) / (high - low), 0, 1)
        stack = resize(stack, self.shape[:2])
        return stack if stack.shape[3] == self.shape[2] else np.repeat(stack, self.shape[2], axis=3)

    @cached_property
    def _scale(self) -> Scale:
        if self.eight_bit:
            return Scale(np.uint8, 0, 255, self.dim)
        return Scale(np.float32 if self.value_range else np.uint16, *(self.value_range or self.deep_range), self.dim)

    def _range_of(self, kind: np.dtype) -> tuple[float, float]:
        if kind == np.uint16:
            return self.deep_range
        if kind == np.float32:
            return self._scale.low, self._scale.high
        if self.value_range and (white := self._scale.white):
            return self.value_range[0] * 255 / white, self.value_range[1] * 255 / white
        return 0, 255


def is_picture(item: Any) -> bool:
    return isinstance(item, str | Path | Image.Image)


def are_files(images: Images) -> bool:
    return len(images) > 0 and isinstance(images[0], str | Path)
