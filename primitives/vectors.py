"""Steps from features to features."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Arrays = dict[str, np.ndarray]
_LIMIT = 8  # deviations: a feature that barely varied in training must not explode later


@gpnas.primitive(family="vectors", cost=2, weight=3)
def join_vectors(first: gpnas.Vector, second: gpnas.Vector) -> gpnas.Vector:
    """One vector after the other."""
    return np.concatenate((first, second))


@gpnas.primitive(family="vectors", cost=5)
def normalise_vector(vector: gpnas.Vector, norm: Literal["l1", "l2", "max"] = "l2") -> gpnas.Vector:
    """Scale so that the mean size, root mean square or largest size is 1."""
    code, size = {"l1": (cv2.NORM_L1, len(vector)), "l2": (cv2.NORM_L2, len(vector) ** 0.5), "max": (cv2.NORM_INF, 1)}[
        norm
    ]
    return vector * (size / (cv2.norm(vector, code) + _pixels.TINY))


@gpnas.primitive(family="vectors", cost=4)
def signed_root(vector: gpnas.Vector) -> gpnas.Vector:
    """The square root of each value's size, with its sign, which evens out peaky histograms."""
    return np.copysign(np.sqrt(np.abs(vector)), vector)


def _fit_scale(vectors: np.ndarray, labels: np.ndarray) -> Arrays:
    deviation = vectors.std(axis=0, dtype=np.float64)
    return {"mean": vectors.mean(axis=0), "gain": _pixels.vector(1 / np.where(deviation > 1e-5, deviation, 1))}


def _scaled(vectors: np.ndarray, state: gpnas.State) -> np.ndarray:
    return np.minimum(np.maximum((vectors - state["mean"]) * state["gain"], -_LIMIT), _LIMIT)


@gpnas.primitive(family="vectors", cost=8, weight=3, fit=_fit_scale)
def standardise_vector(vector: gpnas.Vector, state: gpnas.State) -> gpnas.Vector:
    """Give each feature zero mean and unit variance over the training data."""
    return _scaled(vector, state)


def _fit_pca(vectors: np.ndarray, labels: np.ndarray, count: int, whiten: bool) -> Arrays:
    mean, axes, deviations = _pixels.principal_axes(vectors, min(count, vectors.shape[1]))
    scale = deviations + 0.05 * deviations[0] if whiten else deviations[0]
    return {"mean": mean, "axes": axes / (scale + _pixels.TINY)}


@gpnas.primitive(family="vectors", cost=4, weight=1.5, fit=_fit_pca)
def pca(
    vector: gpnas.Vector, state: gpnas.State, count: Literal[4, 8, 16, 32, 64] = 16, whiten: bool = True
) -> gpnas.Vector:
    """The leading principal components."""
    return (vector - state["mean"]) @ state["axes"]


def _fit_selection(vectors: np.ndarray, labels: np.ndarray, share: float, score: str) -> Arrays:
    values = vectors - vectors.mean(axis=0, dtype=np.float64)
    merit = values.var(axis=0)
    if score == "anova":
        # The share of variance between classes ranks as the F statistic does, and exists for constant features.
        groups = (values[labels == label] for label in np.unique(labels))
        merit = sum(len(group) * group.mean(axis=0) ** 2 for group in groups) / (merit + 1e-12)
    return {"kept": np.sort(np.argsort(-merit, kind="stable")[: math.ceil(share * len(merit))])}


@gpnas.primitive(family="vectors", cost=2, fit=_fit_selection)
def select_features(
    vector: gpnas.Vector,
    state: gpnas.State,
    share: Annotated[float, gpnas.Range(0.05, 0.8, log=True)] = 0.25,
    score: Literal["anova", "variance"] = "anova",
) -> gpnas.Vector:
    """Keep the share of features that best separate the classes, or that vary most."""
    return vector.take(state["kept"])


def _fit_discriminants(vectors: np.ndarray, labels: np.ndarray, count: int, shrinkage: float) -> Arrays:
    state = _fit_scale(vectors, labels)
    # Few components for the examples at hand, or the training classes would separate by chance.
    _, basis, _ = _pixels.principal_axes(_scaled(vectors, state), min(vectors.shape[1], len(vectors) // 4 + 1))
    rows, members = _scaled(vectors, state) @ basis, np.unique(labels, return_inverse=True)[1]
    centres = np.array([rows[members == member].mean(axis=0) for member in range(members.max() + 1)])[members]
    within = (rows - centres).astype(np.float64)
    variances, axes = np.linalg.eigh(within.T @ within / len(rows))
    whitening = axes / np.sqrt((1 - shrinkage) * np.abs(variances) + shrinkage * variances.mean() + 1e-3)
    projection = whitening @ _pixels.principal_axes(centres @ whitening, count)[1]
    return {**state, "axes": (basis @ projection / max((rows @ projection).std(axis=0).max(), 1)).astype(np.float32)}


@gpnas.primitive(family="vectors", cost=11, fit=_fit_discriminants)
def discriminants(
    vector: gpnas.Vector,
    state: gpnas.State,
    count: Literal[2, 4, 8, 16] = 8,
    shrinkage: Annotated[float, gpnas.Range(0.05, 0.9)] = 0.3,
) -> gpnas.Vector:
    """Fisher's linear discriminants; those beyond one less than the number of classes are zero."""
    return _scaled(vector, state) @ state["axes"]


def _fit_fourier_features(vectors: np.ndarray, labels: np.ndarray, count: int, width: float) -> Arrays:
    random, length = np.random.default_rng(0), vectors.shape[1]
    waves = random.standard_normal((length, count), np.float32) / (width * length**0.5)
    return {
        **_fit_scale(vectors, labels),
        "waves": waves,
        "phases": _pixels.vector(random.uniform(0, 2 * np.pi, count)),
    }


@gpnas.primitive(family="vectors", cost=14, weight=0.5, fit=_fit_fourier_features)
def random_fourier_features(
    vector: gpnas.Vector,
    state: gpnas.State,
    count: Literal[32, 64, 128] = 64,
    width: Annotated[float, gpnas.Range(0.5, 4, log=True)] = 1.0,
) -> gpnas.Vector:
    """Rahimi and Recht's random cosines, whose dot products approximate a Gaussian kernel."""
    return np.cos(_scaled(vector, state) @ state["waves"] + state["phases"])
