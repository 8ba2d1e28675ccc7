"""Global, local and automatic thresholds."""

from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

_MODES = {
    "binary": cv2.THRESH_BINARY,
    "inverse": cv2.THRESH_BINARY_INV,
    "truncate": cv2.THRESH_TRUNC,
    "to_zero": cv2.THRESH_TOZERO,
    "to_zero_inverse": cv2.THRESH_TOZERO_INV,
}


@gpnas.primitive(family="thresholds", cost=5, weight=0.3)
def threshold(
    image: gpnas.Image,
    level: Annotated[float, gpnas.Range(0.1, 0.9)] = 0.5,
    mode: Literal["binary", "inverse", "truncate", "to_zero", "to_zero_inverse"] = "binary",
) -> gpnas.Image:
    """Compare each value with a fixed level."""
    return _pixels.shaped(cv2.threshold(image, level, 1, _MODES[mode])[1])


@gpnas.primitive(family="thresholds", cost=28, weight=0.5)
def auto_threshold(image: gpnas.Image, method: Literal["otsu", "triangle"] = "otsu") -> gpnas.Image:
    """Binarise the grey image at a level read off its histogram."""
    flag = cv2.THRESH_OTSU if method == "otsu" else cv2.THRESH_TRIANGLE
    return _pixels.floats(cv2.threshold(_pixels.to_bytes(_pixels.plane(image)), 0, 1, flag)[1])


@gpnas.primitive(family="thresholds", cost=36, weight=0.5)
def adaptive_threshold(
    image: gpnas.Image,
    size: Literal[5, 9, 15, 25] = 9,
    offset: Annotated[int, gpnas.Range(-10, 10)] = 3,
    gaussian: bool = False,
) -> gpnas.Image:
    """Binarise the grey image against its local mean, less an offset in 255ths."""
    method = cv2.ADAPTIVE_THRESH_GAUSSIAN_C if gaussian else cv2.ADAPTIVE_THRESH_MEAN_C
    return _pixels.floats(
        cv2.adaptiveThreshold(_pixels.to_bytes(_pixels.plane(image)), 1, method, cv2.THRESH_BINARY, size, offset)
    )


@gpnas.primitive(family="thresholds", cost=69, weight=0.3)
def sauvola(
    image: gpnas.Image, size: Literal[7, 15, 25] = 15, strength: Annotated[float, gpnas.Range(0.05, 0.5)] = 0.2
) -> gpnas.Image:
    """Binarise dark marks on a bright ground, by the local mean and deviation."""
    plane = _pixels.unit(_pixels.plane(image))
    mean = cv2.blur(plane, (size, size))
    deviation = np.sqrt(np.abs(cv2.blur(plane * plane, (size, size)) - mean * mean))
    return _pixels.floats(plane > mean * (1 - strength + 2 * strength * deviation))


@gpnas.primitive(family="thresholds", cost=62, weight=0.3)
def hysteresis(
    image: gpnas.Image,
    low: Annotated[float, gpnas.Range(0.1, 0.6)] = 0.4,
    gap: Annotated[float, gpnas.Range(0.05, 0.35)] = 0.2,
) -> gpnas.Image:
    """Mark the regions above a low level that somewhere exceed it by a gap."""
    plane = _pixels.plane(image)
    count, regions = cv2.connectedComponents((plane > low).view(np.uint8), connectivity=4)
    kept = np.zeros(count, np.float32)
    kept[regions[plane > low + gap]] = 1
    return kept.take(regions)[..., None]


@gpnas.primitive(family="thresholds", cost=14, weight=0.3)
def in_range(
    image: gpnas.Image,
    centre: Annotated[float, gpnas.Range(0.1, 0.9)] = 0.5,
    width: Annotated[float, gpnas.Range(0.1, 0.6)] = 0.3,
) -> gpnas.Image:
    """Mark the values inside a band."""
    return _pixels.floats(np.abs(image - centre) <= width / 2)


@gpnas.primitive(family="thresholds", cost=120, weight=0.3)
def keep_brightest(image: gpnas.Image, share: Annotated[float, gpnas.Range(0.02, 0.7, log=True)] = 0.3) -> gpnas.Image:
    """Zero all but a share of the largest values."""
    return image * (image >= _pixels.quantiles(image.ravel(), 1 - share)[0])
