"""Edges, corners, ridges and maps of local texture."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _kernels, _pixels


@gpnas.primitive(family="edges", cost=51, weight=1.5)
def sobel(image: gpnas.Image, direction: Literal["magnitude", "x", "y"] = "magnitude") -> gpnas.Image:
    """Sobel's gradient of each channel."""
    if direction == "magnitude":
        return _pixels.shaped(_kernels.length(*_pixels.gradients(image)))
    return _pixels.shaped(cv2.Sobel(image, -1, int(direction == "x"), int(direction == "y"), scale=0.25))


@gpnas.primitive(family="edges", cost=68, weight=0.5)
def canny(image: gpnas.Image, level: Annotated[float, gpnas.Range(0.03, 0.5, log=True)] = 0.15) -> gpnas.Image:
    """Canny's thin binary edges, from steps higher than a level."""
    return _pixels.from_bytes(cv2.Canny(_pixels.to_bytes(_pixels.plane(image)), 510 * level, 1020 * level))


@gpnas.primitive(family="edges", cost=99)
def oriented_gradients(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(0.5, 3, log=True)] = 1.0) -> gpnas.Image:
    """Four channels: the smoothed strength of the gradient at 0, 45, 90 and 135 degrees."""
    x, y = _pixels.gradients(_pixels.plane(image))
    return _pixels.blur(np.abs(cv2.merge([2 * x, 2**0.5 * (x + y), 2 * y, 2**0.5 * (y - x)])), sigma)


@gpnas.primitive(family="edges", cost=57, weight=0.5)
def gradient_direction(
    image: gpnas.Image, floor: Annotated[float, gpnas.Range(0.01, 0.3, log=True)] = 0.05
) -> gpnas.Image:
    """Two channels: the gradient as a unit vector, fading where it is weaker than a floor."""
    x, y = _pixels.gradients(_pixels.plane(image))
    length = _kernels.length(x, y) + floor
    return cv2.merge([x / length, y / length])


@gpnas.primitive(family="edges", cost=86, weight=0.5)
def corners(
    image: gpnas.Image, measure: Literal["harris", "min_eigenvalue"] = "harris", size: Literal[2, 3, 5] = 3
) -> gpnas.Image:
    """Harris's or Shi and Tomasi's corner strength, on the scale of the image's contrast."""
    plane = _pixels.unit(_pixels.plane(image))
    if measure == "harris":
        return 4 * np.sqrt(np.sqrt(np.maximum(cv2.cornerHarris(plane, size, 3, 0.04), 0)))[..., None]
    return 4 * np.sqrt(np.abs(cv2.cornerMinEigenVal(plane, size)))[..., None]


@gpnas.primitive(family="edges", cost=140, weight=0.5)
def coherence(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 5, log=True)] = 2.0) -> gpnas.Image:
    """How far nearby gradients share one direction, from the structure tensor."""
    x, y = _pixels.gradients(_pixels.plane(image))
    xx, yy, xy = (_pixels.blur(product, sigma) for product in (x * x, y * y, x * y))
    return (_kernels.length(xx - yy, 2 * xy) / (xx + yy + 1e-4))[..., None]


def _curvatures(image: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the Hessian's eigenvalues, and half the gap between them."""
    smooth = _pixels.blur(_pixels.plane(image), sigma)
    xx, yy, xy = (cv2.Sobel(smooth, -1, x, y, scale=sigma**2 / 2) for x, y in ((2, 0), (0, 2), (1, 1)))
    return xx + yy, _kernels.length(xx - yy, 2 * xy)


@gpnas.primitive(family="edges", cost=98)
def ridges(
    image: gpnas.Image, sigma: Annotated[float, gpnas.Range(0.7, 4, log=True)] = 1.0, dark: bool = True
) -> gpnas.Image:
    """Dark or bright lines, such as vessels and scratches, from the Hessian's stronger eigenvalue."""
    mean, gap = _curvatures(image, sigma)
    return np.maximum(gap + mean if dark else gap - mean, 0)[..., None]


@gpnas.primitive(family="edges", cost=120, weight=0.5)
def blobs(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 5, log=True)] = 2.0) -> gpnas.Image:
    """Round spots of one size, from the Hessian's determinant: positive if bright, negative if dark."""
    mean, gap = _curvatures(image, sigma)
    return np.copysign(2 * np.sqrt(np.maximum(mean * mean - gap * gap, 0)), -mean)[..., None]


@gpnas.primitive(family="edges", cost=160, weight=0.5)
def shape_index(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(0.7, 4, log=True)] = 1.5) -> gpnas.Image:
    """Koenderink's local shape, from -1 for a pit through saddles to 1 for a peak."""
    mean, gap = _curvatures(image, sigma)
    return (np.arctan(mean / (gap + 1e-3)) * (-2 / np.pi))[..., None]


@gpnas.primitive(family="edges", cost=64)
def local_deviation(image: gpnas.Image, size: Literal[3, 5, 9] = 3) -> gpnas.Image:
    """The standard deviation of a square neighbourhood."""
    mean = cv2.blur(image, (size, size))
    return _pixels.shaped(4 * np.sqrt(np.abs(cv2.blur(image * image, (size, size)) - mean * mean)))


@gpnas.primitive(family="edges", cost=300, weight=0.5)
def local_entropy(image: gpnas.Image, size: Literal[5, 7, 9] = 5) -> gpnas.Image:
    """The entropy of eight grey levels in a square neighbourhood."""
    levels = _pixels.to_bytes(_pixels.plane(image)) >> 5
    shares = np.array([cv2.boxFilter((levels == level).view(np.uint8), cv2.CV_32F, (size, size)) for level in range(8)])
    return ((shares * np.log(shares + _pixels.TINY)).sum(axis=0) / -math.log(8))[..., None]


@gpnas.primitive(family="edges", cost=96, weight=0.5)
def lbp(image: gpnas.Image, radius: Annotated[int, gpnas.Range(1, 3)] = 1) -> gpnas.Image:
    """Each pixel's rotation-invariant local binary pattern, which ignores lighting."""
    return _pixels.floats(cv2.LUT(_kernels.binary_patterns(_pixels.plane(image), radius), _kernels.UNIFORM)) / 9
