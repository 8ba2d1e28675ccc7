"""Two images into one. The second is resampled to the size of the first."""

from typing import Annotated

import cv2
import numpy as np

import gpnas

from . import _kernels, _pixels

_MOST_CHANNELS = 64  # OpenCV 5 takes at most 128


def _matched(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes that broadcast: of two unequal channel counts, the smaller is reduced to grey."""
    if first.shape == second.shape:
        return first, second
    second = _pixels.resized(second, *first.shape[:2])
    if first.shape[2] < second.shape[2]:
        return _pixels.plane(first)[..., None], second
    return first, second if first.shape == second.shape else _pixels.plane(second)[..., None]


@gpnas.primitive(family="combining", cost=15, weight=6)
def stack_channels(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """Put two views side by side as channels, keeping at most 64."""
    return cv2.merge([first, _pixels.resized(second, *first.shape[:2])])[..., :_MOST_CHANNELS]


@gpnas.primitive(family="combining", cost=10, weight=1.5)
def blend(first: gpnas.Image, second: gpnas.Image, share: Annotated[float, gpnas.Range(0.1, 0.9)] = 0.5) -> gpnas.Image:
    """A weighted sum, with a share of the second image."""
    first, second = _matched(first, second)
    return first + share * (second - first)


@gpnas.primitive(family="combining", cost=4)
def subtract_images(first: gpnas.Image, second: gpnas.Image, signed: bool = True) -> gpnas.Image:
    """The first image minus the second, or the size of that difference."""
    first, second = _matched(first, second)
    return first - second if signed else np.abs(first - second)


@gpnas.primitive(family="combining", cost=13, weight=0.5)
def multiply_images(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """The product of two images, limited to -16..16."""
    return np.clip(np.multiply(*_matched(first, second)), -16, 16)


@gpnas.primitive(family="combining", cost=21, weight=0.5)
def normalised_difference(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """The difference over the sum: a ratio that stays in -1..1."""
    first, second = _matched(first, second)
    return (first - second) / (np.abs(first) + np.abs(second) + 0.02)


@gpnas.primitive(family="combining", cost=4, weight=0.5)
def extreme_of(first: gpnas.Image, second: gpnas.Image, larger: bool = True) -> gpnas.Image:
    """The larger or smaller of each pair of values: on masks, their union or intersection."""
    return (np.maximum if larger else np.minimum)(*_matched(first, second))


@gpnas.primitive(family="combining", cost=7, weight=0.3)
def compare_images(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """Mark where the first image exceeds the second."""
    return _pixels.floats(np.greater(*_matched(first, second)))


@gpnas.primitive(family="combining", cost=16, weight=0.5)
def hypotenuse(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """The root of the sum of squares, as for two derivatives."""
    return _kernels.length(*_matched(first, second))


@gpnas.primitive(family="combining", cost=33, weight=0.5)
def apply_mask(first: gpnas.Image, second: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """Keep the first image where the second is bright, or dark, by Otsu's threshold."""
    return _pixels.shaped(cv2.copyTo(first, _pixels.foreground(_pixels.resized(second, *first.shape[:2]), dark)))


@gpnas.primitive(family="combining", cost=270, weight=0.3)
def cross_correlate(first: gpnas.Image, second: gpnas.Image) -> gpnas.Image:
    """The correlation of the two grey images at every circular shift."""
    from scipy import fft

    one, other = (_pixels.plane(image) for image in (first, _pixels.resized(second, *first.shape[:2])))
    one, other = one - one.mean(), other - other.mean()
    correlation = fft.irfft2(fft.rfft2(one) * fft.rfft2(other).conj(), one.shape)
    return fft.fftshift(correlation / (cv2.norm(one) * cv2.norm(other) + 1e-3))[..., None]


@gpnas.primitive(family="combining", cost=260, weight=0.3)
def local_correlation(
    first: gpnas.Image, second: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 5, log=True)] = 2.0
) -> gpnas.Image:
    """How closely the fine detail of the two images agrees around each pixel."""
    one, other = (image - _pixels.blur(image, sigma) for image in _matched(first, second))
    return _pixels.blur(one * other, sigma) / (
        np.sqrt(_pixels.blur(one * one, sigma) * _pixels.blur(other * other, sigma)) + 1e-4
    )
