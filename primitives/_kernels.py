"""Operators that serve both as images and, once pooled, as features."""

from functools import lru_cache

import cv2
import numpy as np


@lru_cache(128)
def gabor(wavelength: float, degrees: float) -> tuple[np.ndarray, ...]:
    """The even and odd kernels, blind to flat regions."""
    size, kernels = 2 * round(wavelength) + 1, []
    for phase in (0, np.pi / 2):
        kernel = cv2.getGaborKernel((size, size), 0.45 * wavelength, np.radians(degrees), wavelength, 1, phase)
        kernel -= kernel.mean()
        kernels.append((8 * kernel / np.abs(kernel).sum()).astype(np.float32))
    return tuple(kernels)


def gabor_magnitudes(plane: np.ndarray, wavelength: float, directions: int) -> list[np.ndarray]:
    pairs = (gabor(wavelength, 180 * turn / directions) for turn in range(directions))
    return [length(cv2.filter2D(plane, -1, even), cv2.filter2D(plane, -1, odd)) for even, odd in pairs]


def length(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """np.hypot without its slow guard against overflow; unlike cv2.magnitude, it broadcasts."""
    return np.sqrt(x * x + y * y)


def binary_patterns(plane: np.ndarray, radius: int) -> np.ndarray:
    """A byte a pixel: which of eight neighbours on a square are at least as bright as it."""
    height, width = plane.shape
    padded = cv2.copyMakeBorder(plane, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    codes = np.zeros(plane.shape, np.uint8)
    for y, x in ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)):
        codes += codes
        codes += padded[y * radius : y * radius + height, x * radius : x * radius + width] >= plane
    return codes


def _uniform_class(code: int) -> int:
    changes = (code ^ (code >> 1 | (code & 1) << 7)).bit_count()
    return code.bit_count() if changes <= 2 else 9


# Ojala's ten rotation-invariant classes of those bytes.
UNIFORM = np.array([_uniform_class(code) for code in range(256)], np.uint8)
