"""Grey-level and binary morphology."""

from functools import cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Size = Literal[3, 5, 7, 11]
Element = Literal["rectangle", "ellipse", "cross"]


@cache
def _element(element: str, size: int) -> np.ndarray:
    code = {"rectangle": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE, "cross": cv2.MORPH_CROSS}[element]
    return cv2.getStructuringElement(code, (size, size))


def _morph(image: np.ndarray, operation: int, size: int, element: str) -> np.ndarray:
    return _pixels.shaped(cv2.morphologyEx(image, operation, _element(element, size), borderType=cv2.BORDER_REPLICATE))


@gpnas.primitive(family="morphology", cost=15, weight=0.5)
def erode(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """The local minimum: dark regions grow."""
    return _morph(image, cv2.MORPH_ERODE, size, element)


@gpnas.primitive(family="morphology", cost=15, weight=0.5)
def dilate(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """The local maximum: bright regions grow."""
    return _morph(image, cv2.MORPH_DILATE, size, element)


@gpnas.primitive(family="morphology", cost=26, weight=0.5)
def opening(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """Remove bright details smaller than the element."""
    return _morph(image, cv2.MORPH_OPEN, size, element)


@gpnas.primitive(family="morphology", cost=26, weight=0.5)
def closing(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """Remove dark details smaller than the element."""
    return _morph(image, cv2.MORPH_CLOSE, size, element)


@gpnas.primitive(family="morphology", cost=29)
def morphological_gradient(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """The local maximum minus the local minimum."""
    return _morph(image, cv2.MORPH_GRADIENT, size, element)


@gpnas.primitive(family="morphology", cost=83)
def top_hat(image: gpnas.Image, size: Size = 7, element: Element = "ellipse", dark: bool = False) -> gpnas.Image:
    """Keep only the bright details smaller than the element, or the dark ones (the black hat)."""
    return _morph(image, cv2.MORPH_BLACKHAT if dark else cv2.MORPH_TOPHAT, size, element)


@gpnas.primitive(family="morphology", cost=80, weight=0.5)
def toggle_contrast(image: gpnas.Image, size: Size = 3, element: Element = "ellipse") -> gpnas.Image:
    """Sharpen by moving each value to the nearer of its local minimum and maximum."""
    low, high = erode(image, size, element), dilate(image, size, element)
    return np.where(image - low < high - image, low, high)


@gpnas.primitive(family="morphology", cost=30, weight=0.3)
def local_peaks(image: gpnas.Image, size: Size = 5) -> gpnas.Image:
    """Keep the values that are the largest of their neighbourhood."""
    return image * (image >= dilate(image, size, "rectangle"))


@gpnas.primitive(family="morphology", cost=1500, weight=0.3)
def fill_holes(image: gpnas.Image) -> gpnas.Image:
    """Raise the dark basins of the grey image that do not reach its border."""
    from skimage import morphology

    plane = _pixels.plane(image)
    seed = plane.copy()
    seed[1:-1, 1:-1] = plane.max()
    return _pixels.floats(morphology.reconstruction(seed, plane, "erosion"))


@gpnas.primitive(family="morphology", cost=1600, weight=0.3)
def regional_maxima(
    image: gpnas.Image, height: Annotated[float, gpnas.Range(0.05, 0.5, log=True)] = 0.2
) -> gpnas.Image:
    """The top of each bright dome in the grey image, down to a given height below its peak."""
    from skimage import morphology

    plane = _pixels.plane(image)
    return _pixels.floats((plane - morphology.reconstruction(plane - height, plane)) / height)


@gpnas.primitive(family="morphology", cost=190, weight=0.3)
def skeleton(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """Thin the bright or dark objects to lines one pixel wide."""
    from skimage import morphology

    return _pixels.floats(morphology.skeletonize(_pixels.foreground(image, dark)))


@gpnas.primitive(family="morphology", cost=50, weight=0.3)
def distance_transform(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """How deep each pixel lies inside a bright or dark object, up to a quarter of the longer side."""
    depth = cv2.distanceTransform(_pixels.foreground(image, dark), cv2.DIST_L2, 3)
    limit = max(depth.shape) / 4
    return (np.minimum(depth, limit) / limit)[..., None]
