"""Adapters between an image of any range and channel count, and what the libraries accept."""

from collections.abc import Callable

import cv2
import numpy as np

TINY = 1e-6
_BITS_OF_ONE = 0x3F800000
Filter = Callable[[np.ndarray], np.ndarray]


def shaped(array: np.ndarray) -> np.ndarray:
    """Put back the channel axis that OpenCV drops."""
    return array if array.ndim == 3 else array[..., None]


def floats(array: np.ndarray) -> np.ndarray:
    return shaped(array.astype(np.float32, copy=False))


def vector(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32, copy=False).ravel()


def plane(image: np.ndarray) -> np.ndarray:
    """Height x width: the luma of three channels, or the mean of any other number."""
    channels = image.shape[2]
    if channels == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return image[..., 0] if channels == 1 else image @ np.full(channels, 1 / channels, np.float32)


def few(image: np.ndarray) -> np.ndarray:
    """At most four channels, so that steps which multiply channels cannot compound."""
    return image if image.shape[2] <= 4 else plane(image)[..., None]


def unit(image: np.ndarray) -> np.ndarray:
    """Squeeze into 0..1 whatever lies outside it; an image already inside is left alone."""
    # Read as unsigned integers, negative floats exceed 1.0 too, so one pass checks both ends.
    if image.view(np.uint32).max() <= _BITS_OF_ONE:
        return image
    low, high = min(image.min(), 0), max(image.max(), 1)
    return (image - low) / (high - low)


def rgb(image: np.ndarray) -> np.ndarray:
    """Three channels in 0..1: the first three, or the last one repeated."""
    channels = image.shape[2]
    if channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    elif channels != 3:
        image = image.take([0, 1, min(2, channels - 1)], axis=2)
    return unit(image)


def to_bytes(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(unit(image), alpha=255)


def from_bytes(array: np.ndarray) -> np.ndarray:
    return shaped(array.astype(np.float32) * (1 / 255))


def each(function: Filter, image: np.ndarray) -> np.ndarray:
    """Apply a one-channel function to every channel."""
    return shaped(cv2.merge([function(channel) for channel in cv2.split(image)]))


def whole(function: Filter, image: np.ndarray) -> np.ndarray:
    """Apply a function that takes only one or three channels."""
    return shaped(function(image)) if image.shape[2] in (1, 3) else each(function, image)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * int(3 * sigma + 0.5) + 1
    return cv2.GaussianBlur(image, (size, size), sigma).reshape(image.shape)


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    rows, columns, channels = image.shape
    if rows == height and columns == width:
        return image
    method = cv2.INTER_AREA if height <= rows and width <= columns else cv2.INTER_LINEAR
    if channels > 4:
        return each(lambda part: cv2.resize(part, (width, height), interpolation=method), image)
    return shaped(cv2.resize(image, (width, height), interpolation=method))


def capped(image: np.ndarray, side: int) -> np.ndarray:
    """Shrink each side that is longer than `side`."""
    return resized(image, min(image.shape[0], side), min(image.shape[1], side))


def moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each channel."""
    mean, deviation = cv2.meanStdDev(image)
    return vector(mean), vector(deviation)


def affine(image: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`image * gain + offset` by channel. NumPy broadcasts slowly over so short a last axis."""
    matrix = np.zeros((len(gain), len(gain) + 1), np.float32)
    matrix.flat[:: len(gain) + 2] = gain
    matrix[:, -1] = offset
    return shaped(cv2.transform(image, matrix))


def mixed(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply each pixel, as a row, by a matrix."""
    return (image.reshape(-1, image.shape[2]) @ matrix).reshape(*image.shape[:2], -1)


def quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """Nearest-rank quantiles along the last axis; several times faster than np.quantile."""
    last = values.shape[-1] - 1
    return np.sort(values)[..., [round(share * last) for share in shares]]


def foreground(image: np.ndarray, dark: bool) -> np.ndarray:
    """The bright or dark side of Otsu's threshold, as bytes of 0 and 1."""
    mode = cv2.THRESH_BINARY_INV if dark else cv2.THRESH_BINARY
    return cv2.threshold(to_bytes(plane(image)), 0, 1, mode | cv2.THRESH_OTSU)[1]


def gradients(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sobel's derivatives along x and y, scaled so that a step from 0 to 1 gives 1."""
    return cv2.Sobel(array, -1, 1, 0, scale=0.25), cv2.Sobel(array, -1, 0, 1, scale=0.25)


def radii(height: int, width: int) -> np.ndarray:
    """Each pixel's distance from the centre, where the middle of an edge is at 1."""
    y, x = ((2 * np.arange(side, dtype=np.float32) + 1) / side - 1 for side in (height, width))
    return np.hypot(y[:, None], x)


def principal_axes(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, `count` axes as columns, and the deviation along each. Axes beyond the data's rank are zero."""
    mean = rows.mean(axis=0, dtype=np.float64)
    _, singular, basis = np.linalg.svd(rows - mean, full_matrices=False)
    spread = singular / len(rows) ** 0.5
    rank = min(count, int((spread > max(TINY, 1e-5 * spread[0])).sum()))
    axes, deviations = np.zeros((rows.shape[1], count), np.float32), np.zeros(count, np.float32)
    # An axis has no sign of its own, and LAPACK builds differ in the one they pick.
    signs = np.sign(basis[np.arange(rank), np.abs(basis[:rank]).argmax(axis=1)])
    axes[:, :rank], deviations[:rank] = basis[:rank].T * signs, spread[:rank]
    return mean.astype(np.float32), axes, deviations
