"""Cropping, resampling and warping."""

import math
from functools import lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


def _warped(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    size = image.shape[1::-1]
    return _pixels.whole(lambda part: cv2.warpAffine(part, matrix, size, borderMode=cv2.BORDER_REPLICATE), image)


@gpnas.primitive(family="geometry", cost=14, weight=2)
def downscale(image: gpnas.Image, factor: Annotated[float, gpnas.Range(0.25, 0.9)] = 0.5) -> gpnas.Image:
    """Shrink by averaging, which makes every later step cheaper."""
    return _pixels.resized(image, math.ceil(image.shape[0] * factor), math.ceil(image.shape[1] * factor))


@gpnas.primitive(family="geometry", cost=14)
def resize(image: gpnas.Image, side: Literal[16, 24, 32, 48, 64, 96] = 32) -> gpnas.Image:
    """Resample to a square of a fixed size."""
    return _pixels.resized(image, side, side)


@gpnas.primitive(family="geometry", cost=4, weight=2)
def centre_crop(image: gpnas.Image, share: Annotated[float, gpnas.Range(0.3, 0.95)] = 0.7) -> gpnas.Image:
    """Keep the middle share of each side."""
    height, width = image.shape[:2]
    top, left = int(height * (1 - share) / 2), int(width * (1 - share) / 2)
    return image[top : height - top, left : width - left].copy()


@gpnas.primitive(family="geometry", cost=6, weight=0.3)
def pad(image: gpnas.Image, border: Annotated[int, gpnas.Range(1, 8)] = 4, reflect: bool = True) -> gpnas.Image:
    """Add a border of zeros, or of the image's reflection."""
    mode = cv2.BORDER_REFLECT if reflect else cv2.BORDER_CONSTANT
    return _pixels.shaped(cv2.copyMakeBorder(image, border, border, border, border, mode))


@gpnas.primitive(family="geometry", cost=4, weight=0.3)
def flip(image: gpnas.Image, axis: Literal["x", "y", "diagonal"] = "x") -> gpnas.Image:
    """Mirror left to right, top to bottom, or about the diagonal."""
    if axis == "diagonal":
        return _pixels.whole(cv2.transpose, image)
    return _pixels.shaped(cv2.flip(image, int(axis == "x")))


@gpnas.primitive(family="geometry", cost=33, weight=0.3)
def rotate(image: gpnas.Image, degrees: Annotated[float, gpnas.Range(-180, 180)] = 45.0) -> gpnas.Image:
    """Turn anticlockwise about the centre."""
    return _warped(image, cv2.getRotationMatrix2D(((image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2), degrees, 1))


@gpnas.primitive(family="geometry", cost=36, weight=0.5)
def polar(image: gpnas.Image, log: bool = False) -> gpnas.Image:
    """Unwrap about the centre, so that a rotation becomes a shift down the rows."""
    height, width = image.shape[:2]
    x, y = _polar_grid(height, width, log)
    return _pixels.whole(lambda part: cv2.remap(part, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), image)


@lru_cache(16)
def _polar_grid(height: int, width: int, log: bool) -> tuple[np.ndarray, np.ndarray]:
    angle = np.linspace(0, 2 * np.pi, height, endpoint=False)[:, None]
    radius = np.geomspace(0.05, 1, width) if log else np.linspace(0, 1, width)
    x, y = (1 + radius * np.cos(angle)) * (width - 1) / 2, (1 + radius * np.sin(angle)) * (height - 1) / 2
    return x.astype(np.float32), y.astype(np.float32)


@gpnas.primitive(family="geometry", cost=49, weight=0.5)
def centre_mass(image: gpnas.Image) -> gpnas.Image:
    """Shift the centre of brightness to the middle."""
    moments = cv2.moments(_pixels.unit(_pixels.plane(image)))
    if moments["m00"] < _pixels.TINY:
        return image
    x = (image.shape[1] - 1) / 2 - moments["m10"] / moments["m00"]
    y = (image.shape[0] - 1) / 2 - moments["m01"] / moments["m00"]
    return _warped(image, np.array([[1, 0, x], [0, 1, y]]))


@gpnas.primitive(family="geometry", cost=62, weight=0.5)
def deskew(image: gpnas.Image) -> gpnas.Image:
    """Shear away the slant of a bright figure, such as a handwritten digit."""
    moments = cv2.moments(_pixels.unit(_pixels.plane(image)))
    slant = min(max(moments["mu11"] / (moments["mu02"] + _pixels.TINY), -1), 1)
    return _warped(image, np.array([[1, -slant, slant * (image.shape[0] - 1) / 2], [0, 1, 0]]))


@gpnas.primitive(family="geometry", cost=74, weight=0.5)
def align_axis(image: gpnas.Image) -> gpnas.Image:
    """Turn about the centre until the long axis of a bright figure is level."""
    moments = cv2.moments(_pixels.unit(_pixels.plane(image)))
    return rotate(image, math.degrees(math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])) / 2)


@gpnas.primitive(family="geometry", cost=27)
def block_extreme(image: gpnas.Image, size: Literal[2, 3, 4] = 2, dark: bool = False) -> gpnas.Image:
    """Shrink to each block's maximum or minimum, so that small bright or dark marks survive."""
    spread = cv2.erode if dark else cv2.dilate
    extremes = spread(image, np.ones((size, size), np.uint8), anchor=(0, 0), borderType=cv2.BORDER_REPLICATE)
    return _pixels.shaped(extremes[::size, ::size].copy())


@gpnas.primitive(family="geometry", cost=24)
def space_to_depth(image: gpnas.Image) -> gpnas.Image:
    """Halve each side by moving the pixels of each 2x2 block into channels."""
    image = _pixels.few(image)
    height, width, channels = image.shape
    even = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    blocks = even.reshape(len(even) // 2, 2, -1, 2 * channels)
    return np.concatenate([blocks[:, 0], blocks[:, 1]], axis=2)


@gpnas.primitive(family="geometry", cost=15)
def add_coordinates(image: gpnas.Image, radial: bool = False) -> gpnas.Image:
    """Append each pixel's x and y, or its distance from the centre, so that convolutions know where they are."""
    return cv2.merge([image, _coordinates(*image.shape[:2], radial)])


@lru_cache(16)
def _coordinates(height: int, width: int, radial: bool) -> np.ndarray:
    if radial:
        return _pixels.radii(height, width)
    return _pixels.floats(np.dstack(np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))))
