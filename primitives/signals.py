"""Filters from signal processing, and operations along rows or columns."""

from functools import cache, lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Axis = Literal["x", "y"]
_AXES = {"y": 0, "x": 1}


@gpnas.primitive(family="signals", cost=110)
def wiener(image: gpnas.Image, size: Literal[3, 5, 7] = 3) -> gpnas.Image:
    """Smooth most where the local variance is no more than the channel's average."""
    # scipy.signal.wiener divides by zero on flat regions.
    mean = _pixels.shaped(cv2.blur(image, (size, size)))
    variance = np.abs(_pixels.shaped(cv2.blur(image * image, (size, size))) - mean * mean)
    noise = np.tile(_pixels.moments(variance)[0] + 1e-9, (image.shape[1], 1))
    return image - (image - mean) * (noise / np.maximum(variance, noise))


@gpnas.primitive(family="signals", cost=32)
def savitzky_golay(image: gpnas.Image, size: Literal[5, 7, 9, 13] = 7, order: Literal[2, 4] = 2) -> gpnas.Image:
    """Smooth rows and columns by local polynomials, which keeps the height of peaks."""
    taps = _polynomial_taps(size, order)
    return _pixels.shaped(cv2.sepFilter2D(image, -1, taps, taps))


@cache
def _polynomial_taps(size: int, order: int) -> np.ndarray:
    return np.linalg.pinv(np.vander(np.arange(size) - size // 2, order + 1))[-1].copy()


@gpnas.primitive(family="signals", cost=290, weight=0.5)
def richardson_lucy(
    image: gpnas.Image,
    sigma: Annotated[float, gpnas.Range(0.6, 2.5)] = 1.0,
    steps: Annotated[int, gpnas.Range(2, 8)] = 4,
) -> gpnas.Image:
    """Undo a Gaussian blur by iterative deconvolution."""
    observed = estimate = _pixels.unit(image) + 0.01
    for _ in range(steps):
        estimate = estimate * _pixels.blur(observed / _pixels.blur(estimate, sigma), sigma)
    return estimate - 0.01


@gpnas.primitive(family="signals", cost=130, weight=0.3)
def kalman(image: gpnas.Image, gain: Annotated[float, gpnas.Range(0.1, 0.8)] = 0.4, axis: Axis = "x") -> gpnas.Image:
    """Track each row or column with the steady-state Kalman filter of a random walk."""
    from scipy import signal

    start = (1 - gain) * image.take([0], _AXES[axis])
    return _pixels.floats(signal.lfilter([gain], [1, gain - 1], image, _AXES[axis], start)[0])


@gpnas.primitive(family="signals", cost=350, weight=0.3)
def envelope(image: gpnas.Image, axis: Axis = "x") -> gpnas.Image:
    """The amplitude of the oscillation along each row or column, by the Hilbert transform."""
    from scipy import signal

    return _pixels.floats(np.abs(signal.hilbert(image - image.mean(_AXES[axis], keepdims=True), axis=_AXES[axis])))


@gpnas.primitive(family="signals", cost=64)
def detrend(image: gpnas.Image, order: Literal[1, 2, 3] = 1) -> gpnas.Image:
    """Subtract the best-fitting plane or polynomial surface, such as uneven lighting."""
    basis = _surfaces(*image.shape[:2], order)
    return image - (basis @ (basis.T @ image.reshape(len(basis), -1))).reshape(image.shape)


@lru_cache(16)
def _surfaces(height: int, width: int, order: int) -> np.ndarray:
    y, x = np.linspace(-1, 1, height), np.linspace(-1, 1, width)
    powers = [(i, j) for i in range(min(order + 1, height)) for j in range(min(order + 1 - i, width))]
    return np.linalg.qr(np.transpose([np.outer(y**i, x**j).ravel() for i, j in powers]))[0].astype(np.float32)


@gpnas.primitive(family="signals", cost=26)
def destripe(image: gpnas.Image, axis: Axis = "y", statistic: Literal["mean", "median"] = "mean") -> gpnas.Image:
    """Subtract each row's or column's own level, which removes stripes along it."""
    level = np.mean if statistic == "mean" else np.median
    return image - level(image, axis=_AXES[axis], keepdims=True)


@gpnas.primitive(family="signals", cost=27, weight=0.5)
def lagged_difference(image: gpnas.Image, lag: Annotated[int, gpnas.Range(1, 8)] = 2, axis: Axis = "x") -> gpnas.Image:
    """Subtract the pixel some steps earlier in the row or column, wrapping round."""
    return image - np.roll(image, lag, _AXES[axis])


@gpnas.primitive(family="signals", cost=64, weight=0.3)
def cumulative_sum(image: gpnas.Image, axis: Axis = "x") -> gpnas.Image:
    """The running total along each row or column, over its length."""
    return np.cumsum(image, _AXES[axis]) / image.shape[_AXES[axis]]


@gpnas.primitive(family="signals", cost=54, weight=0.3)
def sort_lines(image: gpnas.Image, axis: Axis = "x") -> gpnas.Image:
    """Sort each row or column, which leaves its distribution and forgets positions."""
    return np.sort(image, _AXES[axis])
