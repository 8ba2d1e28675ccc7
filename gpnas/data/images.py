"""From a file or a raw array to the pixels that a model sees. Training and prediction share this code."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from gpnas.errors import UserError
from gpnas.spec.candidate import fit_side

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
BLOCK_VALUES = 1 << 22
Images = np.ndarray | Sequence[Any]  # a stack of images, or a list of paths or of single images


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find_images(folder: str | Path) -> list[str]:
    """Every image below a folder, in sorted order, with the folder spelt as it was given."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [os.path.join(parent, name) for name in names if not is_hidden(name)]
    return sorted((path for path in found if Path(path).suffix.lower() in SUFFIXES), key=lambda path: Path(path).parts)


def list_inputs(paths: Sequence[str | Path]) -> list[str]:
    """Files as they are given, and the images below folders."""
    found = []
    for path in paths:
        own = find_images(path) if os.path.isdir(path) else [str(path)]
        if not own or not os.path.exists(path):
            raise UserError(f"no images at {path}")
        found += own
    return found


def decode(path: str | Path) -> np.ndarray:
    """An upright image at its own bit depth, with one or three channels."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):
                return np.asarray(image).clip(0, 65535).astype(np.uint16)[..., None]
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.atleast_3d(np.asarray(image if image.mode in ("L", "F", "RGB") else image.convert("RGB")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {path}: {error}") from error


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


def read_blocks(images: Images, max_side: int) -> Iterator[np.ndarray]:
    """Stacks of consecutive images, their longer side capped. Files are decoded on several threads."""

    def read(item: Any) -> np.ndarray:
        return _capped(as_stack((decode(item) if isinstance(item, str | Path) else np.asarray(item))[None]), max_side)

    if isinstance(images, np.ndarray):
        stack = as_stack(images)
        count = max(1, BLOCK_VALUES // int(np.prod(stack.shape[1:])))
        yield from (_capped(stack[start : start + count], max_side) for start in range(0, len(stack), count))
        return
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        for start in range(0, len(images), 256):
            yield from threads.map(read, images[start : start + 256])


def _capped(stack: np.ndarray, side: int) -> np.ndarray:
    if stack.dtype == bool:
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


@dataclass(frozen=True)
class ImageFormat:
    """The working size and scale of a data set, fitted on its training images."""

    shape: tuple[int, int, int]
    max_side: int
    eight_bit: bool  # such pixels are stored as they are; all others as float32 in 0..1
    value_range: tuple[float, float] | None = None  # for numbers that have no bit depth

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ImageFormat":
        value_range = data["value_range"] and tuple(data["value_range"])
        return cls(tuple(data["shape"]), data["max_side"], data["eight_bit"], value_range)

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

    def _range_of(self, stack: np.ndarray, from_files: bool) -> tuple[float, float]:
        if stack.dtype != np.float32:
            counts = self.value_range and self.value_range[0] >= 0 and self.value_range[1] > 1
            return (
                self.value_range if self.value_range and counts and not from_files else (0, np.iinfo(stack.dtype).max)
            )
        if self.value_range:
            return self.value_range
        if stack.min() < 0 or stack.max() > 255:
            raise UserError(f"pixels must lie in 0..1 or 0..255 for this model, not {stack.min():g}..{stack.max():g}")
        return 0, 1 if stack.max() <= 1 else 255


def are_files(images: Images) -> bool:
    return len(images) > 0 and isinstance(images[0], str | Path)
