"""Sharpening, and filters that keep only fine detail."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


@gpnas.primitive(family="highpass", cost=15)
def laplacian(image: gpnas.Image, diagonal: bool = False) -> gpnas.Image:
    """The sum of the second derivatives, along the axes or along the diagonals."""
    return _pixels.shaped(cv2.Laplacian(image, -1, ksize=3 if diagonal else 1))


@gpnas.primitive(family="highpass", cost=44, weight=2)
def unsharp_mask(
    image: gpnas.Image,
    sigma: Annotated[float, gpnas.Range(0.5, 5, log=True)] = 1.5,
    amount: Annotated[float, gpnas.Range(0.3, 3, log=True)] = 1.0,
) -> gpnas.Image:
    """Sharpen by adding back what a blur removes."""
    return _pixels.shaped(cv2.addWeighted(image, 1 + amount, _pixels.blur(image, sigma), -amount, 0))


@gpnas.primitive(family="highpass", cost=65, weight=1.5)
def subtract_blur(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 10, log=True)] = 3.0) -> gpnas.Image:
    """Keep only what a Gaussian blur removes."""
    return _pixels.shaped(cv2.addWeighted(image, 3, _pixels.blur(image, sigma), -3, 0))


@gpnas.primitive(family="highpass", cost=140, weight=0.5)
def median_residual(image: gpnas.Image, size: Literal[3, 5] = 5) -> gpnas.Image:
    """Keep only what a median removes: specks and thin lines, but not edges."""
    return 4 * (image - _pixels.whole(lambda part: cv2.medianBlur(part, size), image))


@gpnas.primitive(family="highpass", cost=21, weight=0.5)
def emboss(image: gpnas.Image, degrees: Annotated[float, gpnas.Range(0, 360)] = 45.0) -> gpnas.Image:
    """Add the derivative along one direction, as if lit from the side."""
    x, y = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    kernel = np.array([[-x - y, -y, x - y], [-x, 1, x], [y - x, y, x + y]], np.float32)
    return _pixels.shaped(cv2.filter2D(image, -1, kernel))
