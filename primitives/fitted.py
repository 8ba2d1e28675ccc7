"""Steps on images that learn from the training data."""

from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Arrays = dict[str, np.ndarray]


def _sample(images: np.ndarray, size: int = 1, count: int = 20_000) -> np.ndarray:
    """Square patches from random places, as count x size x size x channels."""
    random = np.random.default_rng(0)
    which, y, x = (random.integers(side, size=(count, 1, 1)) for side in images.shape[:3])
    offsets = np.arange(size) - size // 2
    return images[
        which, np.clip(y + offsets[:, None], 0, images.shape[1] - 1), np.clip(x + offsets, 0, images.shape[2] - 1)
    ]


def _pixel_rows(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(-1, images.shape[3])
    return rows if len(rows) <= 50_000 else _sample(images, count=50_000)[:, 0, 0]


def _fit_standardise(images: np.ndarray, labels: np.ndarray) -> Arrays:
    mean, deviation = _pixels.moments(_pixel_rows(images)[None])
    gain = 1 / np.where(deviation > 1e-4, deviation, 1)
    return {"matrix": np.column_stack([np.diag(gain), -mean * gain])}


@gpnas.primitive(family="fitted", cost=8, weight=3, fit=_fit_standardise)
def standardise(image: gpnas.Image, state: gpnas.State) -> gpnas.Image:
    """Give each channel zero mean and unit variance over the training data."""
    return _pixels.shaped(cv2.transform(image, state["matrix"]))


def _fit_mean_image(images: np.ndarray, labels: np.ndarray) -> Arrays:
    return {"mean": _pixels.capped(images.mean(axis=0), 64)}


@gpnas.primitive(family="fitted", cost=5, fit=_fit_mean_image)
def subtract_mean_image(image: gpnas.Image, state: gpnas.State) -> gpnas.Image:
    """Subtract the average training image, stored at no more than 64x64."""
    return image - _pixels.resized(state["mean"], *image.shape[:2])


def _fit_decorrelate(images: np.ndarray, labels: np.ndarray, floor: float) -> Arrays:
    mean, axes, deviations = _pixels.principal_axes(_pixel_rows(images), images.shape[3])
    matrix = axes / (deviations + floor * deviations[0] + _pixels.TINY)
    return {"matrix": np.column_stack([matrix.T, -mean @ matrix])}


@gpnas.primitive(family="fitted", cost=10, weight=2, fit=_fit_decorrelate)
def decorrelate_channels(
    image: gpnas.Image, state: gpnas.State, floor: Annotated[float, gpnas.Range(0.01, 1, log=True)] = 0.05
) -> gpnas.Image:
    """Turn the channels into their principal components, whitened down to a floor."""
    return _pixels.shaped(cv2.transform(image, state["matrix"]))


def _fit_zca(images: np.ndarray, labels: np.ndarray, size: int, floor: float) -> Arrays:
    kernels, offsets = [], []
    for patches in np.moveaxis(_sample(images, size, 5000), 3, 0):
        rows = patches.reshape(len(patches), -1) - patches.mean(dtype=np.float64)
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        # The middle row of the whitening matrix is the filter that gives a patch's central pixel.
        kernel = (axes / np.sqrt(np.abs(variances) + floor * variances.mean() + 1e-12)) @ axes[size * size // 2]
        deviation = (rows @ kernel).std()
        kernel = (
            kernel / deviation if variances.mean() > 1e-8 and deviation > 0 else np.eye(len(kernel))[len(kernel) // 2]
        )
        kernels.append(kernel.reshape(size, size))
        offsets.append(-patches.mean() * kernel.sum())
    return {"kernels": np.array(kernels, np.float32), "offsets": np.array(offsets, np.float32)}


@gpnas.primitive(family="fitted", cost=74, weight=2, fit=_fit_zca)
def zca(
    image: gpnas.Image,
    state: gpnas.State,
    size: Literal[3, 5, 7] = 5,
    floor: Annotated[float, gpnas.Range(0.001, 1, log=True)] = 0.05,
) -> gpnas.Image:
    """Convolutional ZCA whitening: decorrelate each channel's neighbouring pixels."""
    parts = zip(cv2.split(image), state["kernels"], state["offsets"].tolist(), strict=True)
    return _pixels.shaped(cv2.merge([cv2.filter2D(part, -1, kernel, delta=offset) for part, kernel, offset in parts]))


def _greys(images: np.ndarray) -> np.ndarray:
    return np.array([_pixels.plane(image) for image in images])[..., None]


def _fit_patch_filters(images: np.ndarray, labels: np.ndarray, size: int, count: int) -> Arrays:
    _, axes, deviations = _pixels.principal_axes(_sample(_greys(images), size, 5000).reshape(-1, size * size), count)
    kernels = axes.T / (deviations[:, None] + 0.05 * deviations[0] + _pixels.TINY)
    return {"kernels": kernels.reshape(count, size, size), "offsets": -images.mean() * kernels.sum(axis=1)}


@gpnas.primitive(family="fitted", cost=130, fit=_fit_patch_filters)
def patch_components(
    image: gpnas.Image, state: gpnas.State, size: Literal[3, 5, 7] = 5, count: Literal[4, 6, 8] = 6
) -> gpnas.Image:
    """Filter the grey image with the principal components of training patches, as in PCANet."""
    plane, filters = _pixels.plane(image), zip(state["kernels"], state["offsets"].tolist(), strict=True)
    return cv2.merge([cv2.filter2D(plane, -1, kernel, delta=offset) for kernel, offset in filters])


def _fit_match_histogram(images: np.ndarray, labels: np.ndarray) -> Arrays:
    return {"quantiles": _pixels.quantiles(_pixel_rows(images).T, *np.linspace(0, 1, 256))}


@gpnas.primitive(family="fitted", cost=71, fit=_fit_match_histogram)
def match_histogram(image: gpnas.Image, state: gpnas.State) -> gpnas.Image:
    """Give each channel the distribution that it has over the training data."""
    parts = zip(cv2.split(_pixels.to_bytes(image)), state["quantiles"], strict=True)
    return _pixels.shaped(cv2.merge([cv2.LUT(cv2.equalizeHist(part), table) for part, table in parts]))


def _fit_eigenimages(images: np.ndarray, labels: np.ndarray, count: int) -> Arrays:
    mean, axes, deviations = _pixels.principal_axes(np.array([_small(image) for image in images]), count)
    return {"mean": mean, "axes": axes / (deviations + 0.1 * deviations[0] + _pixels.TINY)}


def _small(image: np.ndarray) -> np.ndarray:
    return _pixels.capped(_pixels.few(image), 16).ravel()


@gpnas.primitive(family="fitted", cost=20, fit=_fit_eigenimages)
def eigenimages(image: gpnas.Image, state: gpnas.State, count: Literal[8, 16, 32, 64] = 32) -> gpnas.Vector:
    """The leading principal components of the image at 16x16."""
    return (_small(image) - state["mean"]) @ state["axes"]


def _words(image: np.ndarray) -> np.ndarray:
    """The 4x4 tiles of the grey image at 64x64, each with its brightness and contrast removed."""
    tiles = (
        _pixels.resized(_pixels.plane(image)[..., None], 64, 64).reshape(16, 4, 16, 4).swapaxes(1, 2).reshape(256, 16)
    )
    tiles = tiles - tiles.mean(axis=1, keepdims=True)
    return tiles / np.sqrt((tiles * tiles).sum(axis=1, keepdims=True) + 0.01)


def _fit_visual_words(images: np.ndarray, labels: np.ndarray, count: int) -> Arrays:
    tiles = np.concatenate([_words(image) for image in images])
    tiles = tiles[np.random.default_rng(0).permutation(len(tiles))[:5000]]
    # Starting from given labels keeps OpenCV's global random state out of it.
    start = (np.arange(len(tiles), dtype=np.int32) % count)[:, None]
    centres = cv2.kmeans(tiles, count, start, (cv2.TERM_CRITERIA_MAX_ITER, 15, 0), 1, cv2.KMEANS_USE_INITIAL_LABELS)[2]
    return {"centres": centres, "halves": (centres * centres).sum(axis=1) / 2}


@gpnas.primitive(family="fitted", cost=110, fit=_fit_visual_words)
def visual_words(image: gpnas.Image, state: gpnas.State, count: Literal[16, 32, 64] = 32) -> gpnas.Vector:
    """A bag of words: how often each k-means cluster of small grey tiles occurs."""
    nearest = (_words(image) @ state["centres"].T - state["halves"]).argmax(axis=1)
    return _pixels.vector(np.sqrt(np.bincount(nearest, minlength=count) * (count / 4 / len(nearest))))
