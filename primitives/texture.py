"""Features that describe texture."""

import math
from functools import cache, lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _kernels, _pixels


@gpnas.primitive(family="texture", cost=280, weight=2)
def haralick(
    image: gpnas.Image, distance: Annotated[int, gpnas.Range(1, 4)] = 1, levels: Literal[8, 16, 32] = 16
) -> gpnas.Vector:
    """Haralick's 13 co-occurrence statistics, averaged over four directions and scaled to about 0..1."""
    plane = _pixels.to_bytes(_pixels.plane(image))
    if min(plane.shape) <= distance:
        plane = cv2.copyMakeBorder(plane, 0, distance, 0, distance, cv2.BORDER_REPLICATE)
    head, tail = slice(-distance), slice(distance, None)
    pairs = [
        [plane[:, head], plane[:, tail]],
        [plane[head], plane[tail]],
        [plane[head, head], plane[tail, tail]],
        [plane[head, tail], plane[tail, head]],
    ]
    counts = np.array([cv2.calcHist(pair, [0, 1], None, [levels, levels], [0, 256, 0, 256]) for pair in pairs], float)
    counts = counts + counts.swapaxes(1, 2)
    statistics = _haralick(counts / counts.sum(axis=(1, 2), keepdims=True)).mean(axis=1)
    square, bits = levels**2 / 16, math.log2(levels)
    return _pixels.vector(
        statistics / [1, square / 4, 1, square, 1, levels, 4 * square, bits, 2 * bits, square / 4, bits, 1, 1]
    )


def _entropy(shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log2(np.maximum(shares, 1e-30))).sum(axis=1)


@cache
def _diagonals(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that turn a flat co-occurrence matrix into the distributions of i + j and |i - j|."""
    i, j = np.indices((levels, levels)).reshape(2, -1)
    return np.eye(2 * levels - 1)[i + j], np.eye(levels)[np.abs(i - j)]


def _haralick(matrices: np.ndarray) -> np.ndarray:
    """Statistics f1 to f13 of Haralick, Shanmugam and Dinstein (1973), for a stack of symmetric matrices."""
    levels = matrices.shape[1]
    joint, marginal = matrices.reshape(len(matrices), -1), matrices.sum(axis=1)
    sums, gaps = (joint @ diagonals for diagonals in _diagonals(levels))
    level, total = np.arange(levels, dtype=float), np.arange(2 * levels - 1, dtype=float)
    mean, contrast = marginal @ level, gaps @ level**2
    variance = marginal @ level**2 - mean**2
    entropy, marginal_entropy = _entropy(joint), _entropy(marginal)
    information = np.maximum(2 * marginal_entropy - entropy, 0)
    return np.array(
        [
            (joint * joint).sum(axis=1),
            contrast,
            1 - contrast / np.maximum(2 * variance, 1e-12),
            variance,
            gaps @ (1 / (1 + level**2)),
            2 * mean,
            sums @ total**2 - 4 * mean**2,
            _entropy(sums),
            entropy,
            contrast - (gaps @ level) ** 2,
            _entropy(gaps),
            -information / np.maximum(marginal_entropy, 1e-12),
            np.sqrt(1 - np.exp(-2 * information)),
        ]
    )


@gpnas.primitive(family="texture", cost=110, weight=2)
def lbp_histogram(
    image: gpnas.Image, radius: Annotated[int, gpnas.Range(1, 4)] = 1, invariant: bool = True
) -> gpnas.Vector:
    """How often each local binary pattern occurs: all 256, or ten classes that ignore rotation."""
    codes = _kernels.binary_patterns(_pixels.plane(image), radius)
    counts = cv2.calcHist([codes], [0], None, [256], [0, 256]).ravel()
    if invariant:
        counts = np.bincount(_kernels.UNIFORM, counts)
    return _pixels.vector(np.sqrt(counts * (len(counts) / 4 / codes.size)))


@gpnas.primitive(family="texture", cost=660, weight=1.5)
def gabor_energy(
    image: gpnas.Image, scales: Annotated[int, gpnas.Range(1, 4)] = 3, directions: Literal[2, 4, 6] = 4
) -> gpnas.Vector:
    """The mean and deviation of the Gabor magnitude in each direction, at wavelengths of 4, 8, 16... pixels."""
    plane, statistics = _pixels.plane(image), []
    for _ in range(scales):
        statistics += [cv2.meanStdDev(response) for response in _kernels.gabor_magnitudes(plane, 4, directions)]
        plane = cv2.pyrDown(plane)
    return _pixels.vector(4 * np.array(statistics))


@gpnas.primitive(family="texture", cost=300)
def wavelet_energy(
    image: gpnas.Image, wavelet: Literal["haar", "db2", "sym4"] = "haar", levels: Annotated[int, gpnas.Range(1, 4)] = 3
) -> gpnas.Vector:
    """The root mean square of each detail band of the grey image's wavelet transform."""
    import pywt

    coarse, energies = _pixels.plane(image), []
    for level in range(levels):
        coarse, details = pywt.dwt2(coarse, wavelet, "periodization")
        energies += [8 / 2**level * cv2.norm(band) / band.size**0.5 for band in details]
    return np.array(energies, np.float32)


@gpnas.primitive(family="texture", cost=93)
def power_spectrum(
    image: gpnas.Image, by: Literal["frequency", "direction"] = "frequency", bins: Literal[8, 16] = 8
) -> gpnas.Vector:
    """The grey image's log Fourier power, averaged in rings or in wedges."""
    from scipy import fft

    plane = _pixels.plane(image)
    power = np.square(np.abs(fft.rfft2(plane, norm="ortho")))
    power[0, 0] = 0
    members, sizes = _spectrum_bins(*plane.shape, by, bins)
    return _pixels.vector(np.log1p(1e4 * np.bincount(members, power.ravel(), bins) / sizes) / 5)


@lru_cache(16)
def _spectrum_bins(height: int, width: int, by: str, bins: int) -> tuple[np.ndarray, np.ndarray]:
    y, x = np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)
    position = 2 * np.hypot(y, x) if by == "frequency" else np.arctan2(y, x) / np.pi % 1
    members = np.minimum((position * bins).astype(np.intp), bins - 1).ravel()
    return members, np.maximum(np.bincount(members, minlength=bins), 1)


@gpnas.primitive(family="texture", cost=230)
def granulometry(image: gpnas.Image, steps: Annotated[int, gpnas.Range(2, 6)] = 4) -> gpnas.Vector:
    """How much brightness each larger opening removes and each larger closing adds: the sizes of grains."""
    plane = _pixels.plane(image)
    squares = [np.ones((2 * step + 1,) * 2, np.uint8) for step in range(steps + 1)]
    means = [
        [cv2.mean(cv2.morphologyEx(plane, operation, square))[0] for square in squares]
        for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
    ]
    return _pixels.vector(20 * np.abs(np.diff(means)))


@gpnas.primitive(family="texture", cost=110, weight=0.5)
def box_counts(image: gpnas.Image, dark: bool = False) -> gpnas.Vector:
    """The fractal dimension of the objects' borders, at each of four scales."""
    square = np.ones((2, 2), np.uint8)
    boxes = cv2.morphologyEx(_pixels.foreground(image, dark), cv2.MORPH_GRADIENT, square)
    counts = [cv2.countNonZero(boxes)]
    for _ in range(4):
        boxes = cv2.dilate(boxes, square, anchor=(0, 0))[::2, ::2]
        counts.append(cv2.countNonZero(boxes))
    return _pixels.vector(-np.diff(np.log2(np.maximum(counts, 1))))


@gpnas.primitive(family="texture", cost=61)
def variogram(image: gpnas.Image, lags: Annotated[int, gpnas.Range(2, 5)] = 4) -> gpnas.Vector:
    """The root mean square difference between grey pixels 1, 2, 4... apart, across and down."""
    plane, spreads = _pixels.plane(image), []
    for lag in (2**power for power in range(lags)):
        for near, far in ((plane[:, lag:], plane[:, :-lag]), (plane[lag:], plane[:-lag])):
            spreads.append(4 * cv2.norm(near, far) / near.size**0.5 if near.size else 0)
    return np.array(spreads, np.float32)
