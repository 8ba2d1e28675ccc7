"""Features that describe an image's gradients, colours and shapes."""

import math
from functools import cache, lru_cache
from typing import Literal

import cv2
import numpy as np

import gpnas

from . import _kernels, _pixels


@gpnas.primitive(family="descriptors", cost=280, weight=3)
def hog(image: gpnas.Image, cells: Literal[2, 4, 6, 8] = 4, bins: Literal[6, 9, 12] = 9) -> gpnas.Vector:
    """Histograms of oriented gradients on a grid of cells, normalised (L2-Hys) in blocks of 2x2."""
    # OpenCV 5 has no HOGDescriptor, and scikit-image's is several times slower than this.
    x, y = _pixels.gradients(_pixels.plane(image))
    position = np.arctan2(y, x) * (bins / np.pi) + bins
    below = np.floor(position)
    strength = _kernels.length(x, y).ravel()
    upper = strength * (position - below).ravel()
    # A cell has slots for a full turn and a little more, folded onto half a turn after counting.
    slots, count = (_cells(*x.shape, cells) * (3 * bins) + below.astype(np.intp)).ravel(), cells * cells * 3 * bins
    votes = np.bincount(slots, strength - upper, count) + np.bincount(slots + 1, upper, count)
    grid = votes.reshape(cells, cells, 3, bins).sum(axis=2)
    blocks = np.concatenate([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]], axis=2)
    blocks = np.minimum(blocks / np.sqrt((blocks * blocks).sum(axis=2, keepdims=True) + 1e-3), 0.2)
    return _pixels.vector(3 * blocks / np.sqrt((blocks * blocks).sum(axis=2, keepdims=True) + 1e-3))


@lru_cache(16)
def _cells(height: int, width: int, cells: int) -> np.ndarray:
    return (np.arange(height) * cells // height)[:, None] * cells + np.arange(width) * cells // width


@gpnas.primitive(family="descriptors", cost=3900, weight=0.5)
def daisy(image: gpnas.Image, grid: Literal[1, 2, 3] = 2) -> gpnas.Vector:
    """DAISY descriptors of the grey image at 32x32, on a grid of points."""
    from skimage import feature

    plane = _pixels.resized(_pixels.plane(image)[..., None], 32, 32)[..., 0]
    radius, step = {1: (15, 32), 2: (9, 13), 3: (6, 9)}[grid]
    return _pixels.vector(4 * feature.daisy(plane, step, radius, rings=2, histograms=6, normalization="l2"))


@gpnas.primitive(family="descriptors", cost=76, weight=2)
def hsv_histogram(image: gpnas.Image, hues: Literal[6, 8, 12, 18] = 8, levels: Literal[2, 3, 4] = 3) -> gpnas.Vector:
    """The joint histogram of hue, saturation and value, as roots of shares."""
    hsv = cv2.cvtColor(_pixels.to_bytes(_pixels.rgb(image)), cv2.COLOR_RGB2HSV)
    counts = cv2.calcHist([hsv], [0, 1, 2], None, [hues, levels, levels], [0, 180, 0, 256, 0, 256])
    return np.sqrt(counts.ravel() * (16 / (hsv.size // 3)))


@gpnas.primitive(family="descriptors", cost=56, weight=1.5)
def histogram(image: gpnas.Image, bins: Literal[8, 16, 32] = 16) -> gpnas.Vector:
    """Each channel's histogram, as roots of shares."""
    parts = cv2.split(_pixels.to_bytes(image))
    counts = np.concatenate([cv2.calcHist([part], [0], None, [bins], [0, 256]) for part in parts])
    return np.sqrt(counts.ravel() * (bins / 4 / parts[0].size))


@gpnas.primitive(family="descriptors", cost=110, weight=1.5)
def channel_moments(image: gpnas.Image) -> gpnas.Vector:
    """Each channel's mean, deviation, and the roots of its third and fourth central moments."""
    rows = np.array(cv2.split(image)).reshape(image.shape[2], -1)
    mean = rows.mean(axis=1)
    offsets = rows - mean[:, None]
    squares = offsets * offsets
    higher = [np.cbrt((squares * offsets).mean(axis=1)), (squares * squares).mean(axis=1) ** 0.25]
    return np.concatenate([mean, np.sqrt(squares.mean(axis=1)), *higher])


@gpnas.primitive(family="descriptors", cost=120)
def channel_quantiles(image: gpnas.Image, count: Literal[3, 5, 9] = 5) -> gpnas.Vector:
    """Evenly spaced quantiles of each channel, from its minimum to its maximum."""
    rows = np.array(cv2.split(image)).reshape(image.shape[2], -1)
    return _pixels.quantiles(rows, *(step / (count - 1) for step in range(count))).ravel()


@gpnas.primitive(family="descriptors", cost=170)
def region_covariance(image: gpnas.Image) -> gpnas.Vector:
    """The covariances among the channels and the strengths of the gradient, as signed roots."""
    parts = [*cv2.split(_pixels.few(image)), *map(np.abs, _pixels.gradients(_pixels.plane(image)))]
    rows = np.array(parts).reshape(len(parts), -1)
    rows -= rows.mean(axis=1, keepdims=True)
    covariance = (rows @ rows.T)[np.tri(len(rows), dtype=bool)] / rows.shape[1]
    return 4 * np.copysign(np.sqrt(np.abs(covariance)), covariance)


@gpnas.primitive(family="descriptors", cost=10)
def thumbnail(image: gpnas.Image, side: Literal[2, 4, 8, 16] = 8) -> gpnas.Vector:
    """The pixels of a small square copy."""
    return _pixels.resized(_pixels.few(image), side, side).ravel()


@gpnas.primitive(family="descriptors", cost=29)
def grid_deviation(image: gpnas.Image, cells: Literal[2, 4, 8] = 4) -> gpnas.Vector:
    """The standard deviation inside each cell of a grid."""
    image = _pixels.few(image)
    mean = _pixels.resized(image, cells, cells)
    return 4 * np.sqrt(np.abs(_pixels.resized(image * image, cells, cells) - mean * mean)).ravel()


@gpnas.primitive(family="descriptors", cost=68)
def line_statistics(
    image: gpnas.Image, statistic: Literal["mean", "std", "max", "min", "rms"] = "mean", points: Literal[8, 16, 32] = 16
) -> gpnas.Vector:
    """A statistic of each row and each column of the grey image, resampled to a fixed length."""
    plane = _pixels.plane(image)
    lines = (
        np.sqrt(np.mean(plane * plane, axis)) if statistic == "rms" else getattr(np, statistic)(plane, axis)
        for axis in (1, 0)
    )
    return np.concatenate([_pixels.resized(line[:, None, None], points, 1) for line in lines]).ravel()


@gpnas.primitive(family="descriptors", cost=43)
def radial_profile(image: gpnas.Image, rings: Literal[4, 8, 16] = 8) -> gpnas.Vector:
    """Each channel's mean in rings about the centre, which ignores rotation."""
    image = _pixels.capped(image, 64)
    return (_rings(*image.shape[:2], rings) @ image.reshape(-1, image.shape[2])).ravel()


@lru_cache(16)
def _rings(height: int, width: int, rings: int) -> np.ndarray:
    members = (_pixels.radii(height, width).ravel() * rings).astype(int) == np.arange(rings)[:, None]
    return (members / np.maximum(members.sum(axis=1, keepdims=True), 1)).astype(np.float32)


@gpnas.primitive(family="descriptors", cost=41)
def hu_moments(image: gpnas.Image) -> gpnas.Vector:
    """Hu's seven invariants to shift, scale and rotation, on a signed log scale."""
    invariants = cv2.HuMoments(cv2.moments(_pixels.unit(_pixels.plane(image))))
    return _pixels.vector(np.arcsinh(invariants * 1e12) / 20)


@gpnas.primitive(family="descriptors", cost=27)
def zernike_moments(image: gpnas.Image, degree: Literal[4, 8, 12] = 8) -> gpnas.Vector:
    """The magnitudes of the Zernike moments of the central disc, which ignore rotation."""
    plane = _pixels.resized(_pixels.plane(image)[..., None], 32, 32)
    parts = _zernike(degree) @ plane.ravel()
    return _kernels.length(parts[0], parts[1])


@cache
def _zernike(degree: int) -> np.ndarray:
    radius, (y, x) = _pixels.radii(32, 32).ravel().astype(float), np.indices((32, 32)).reshape(2, -1) - 15.5
    rows = []
    for n in range(degree + 1):
        for m in range(n % 2, n + 1, 2):
            half = (n - m) // 2
            terms = (
                (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, half - k) * radius ** (n - 2 * k)
                for k in range(half + 1)
            )
            rows.append((n + 1) * sum(terms) * np.exp(-1j * m * np.arctan2(y, x)) * (radius <= 1))
    basis = np.array(rows) / (radius <= 1).sum()
    return np.array([basis.real, basis.imag], np.float32)


@gpnas.primitive(family="descriptors", cost=160)
def object_statistics(image: gpnas.Image, dark: bool = False) -> gpnas.Vector:
    """The number, cover, sizes and shapes of the bright or dark objects."""
    mask = _pixels.foreground(image, dark)
    boxes = cv2.connectedComponentsWithStats(mask)[2][1:]
    if not len(boxes):
        return np.zeros(7, np.float32)
    width, height, area = boxes[:, 2:].T
    size = np.sqrt(area / mask.size)
    shapes = [(area / (width * height)).mean(), (width / (width + height)).mean()]
    return np.array(
        [math.log1p(len(area)) / 4, area.sum() / mask.size, size.mean(), size.std(), size.max(), *shapes], np.float32
    )


@gpnas.primitive(family="descriptors", cost=64)
def dct_coefficients(image: gpnas.Image, side: Literal[4, 8, 12] = 8) -> gpnas.Vector:
    """The lowest frequencies of each channel's cosine transform, on a signed log scale."""
    small = _pixels.resized(_pixels.few(image), 32, 32)
    return np.arcsinh(np.array([cv2.dct(part)[:side, :side] for part in cv2.split(small)])).ravel()
