"""The Fréchet distance between the features of real and generated images (Heusel et al., 2017)."""

from collections.abc import Callable
from math import prod

import keras
import numpy as np

from gpnas.data.images import to_unit
from gpnas.spec.scores import FID_BACKBONE, FID_SIDE
from gpnas.training.builder import Builder
from gpnas.training.forward import Forward
from gpnas.training.jobs import TrialFailed
from gpnas.training.metrics import student_interval
from gpnas.types import Shape

Extractor = Callable[[np.ndarray], np.ndarray]
JACKKNIFE_GROUPS = 6
RANDOM_WIDTHS, RANDOM_LAYOUT = (16, 32, 48), 32


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between the Gaussians fitted to two sets of rows. Singular values stand in for a matrix square root."""
    means = [rows.mean(axis=0, dtype=np.float64) for rows in (first, second)]
    a, b = (
        np.asarray(np.linalg.qr((rows - mean) / np.sqrt(max(1, len(rows) - 1)), mode="r"))
        for rows, mean in zip((first, second), means, strict=True)
    )
    shared = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return float(np.square(means[0] - means[1]).sum() + np.square(a).sum() + np.square(b).sum() - 2 * shared)


def score(name: str, real: np.ndarray, generated: np.ndarray) -> float:
    """Random features have no scale of their own, so each is measured in the real images' deviations."""
    if not np.isfinite(generated).all():
        raise TrialFailed("the model's outputs are not finite")
    deviations = real.std(axis=0)
    scale = 1.0 if name == "fid" else deviations + 0.1 * deviations.mean() + 1e-6
    return distance(real / scale, generated / scale)


def interval(name: str, real: np.ndarray, generated: np.ndarray, value: float) -> list[float] | None:
    """By a grouped jackknife. It is for this count of images: fewer give a higher distance."""
    if min(len(real), len(generated)) < JACKKNIFE_GROUPS:
        return None
    values = [
        score(name, *(np.delete(rows, np.s_[group::JACKKNIFE_GROUPS], axis=0) for rows in (real, generated)))
        for group in range(JACKKNIFE_GROUPS)
    ]
    return student_interval(value, np.std(values) * np.sqrt(JACKKNIFE_GROUPS - 1), JACKKNIFE_GROUPS)


def extractor(name: str, image: Shape, builder: Builder) -> Extractor:
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        forward = Forward(_inception(image, builder), 8) if name == "fid" else Forward(_random_network(image), 64)
    finally:
        keras.config.set_dtype_policy(policy)
    return lambda images: forward([to_unit(images)])


def _inception(image: Shape, builder: Builder) -> keras.Model:
    """The 2,048 pooled features of Inception-v3."""
    source, pixels = builder.catalogue[FID_BACKBONE].pretrained, keras.Input(image)
    assert source
    x = keras.layers.Resizing(FID_SIDE, FID_SIDE)(pixels)
    for stage in range(source.stages):
        params = (("stage", stage), ("trainable", False), *[("resolution", FID_SIDE)] * (stage == 0))
        x = builder.single(FID_BACKBONE, params, [x.shape[1:]])([x])
    return keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(x))


def _random_network(image: Shape) -> keras.Model:
    """Each layer's mean responses tell texture, and projections of the last tell layout. Fixed on every back end."""
    x = pixels = keras.Input(image)
    features = []
    for width in RANDOM_WIDTHS:
        x = keras.layers.Conv2D(width, 3, 2, "same", activation="relu", use_bias=False)(x)
        features.append(keras.layers.GlobalAveragePooling2D()(x))
    features.append(keras.layers.Dense(RANDOM_LAYOUT, use_bias=False)(keras.layers.Flatten()(x)))
    model, rng = keras.Model(pixels, keras.layers.Concatenate()(features)), np.random.default_rng(0)
    for weight in model.weights:
        kernel = rng.normal(size=weight.shape) * (2 / prod(weight.shape[:-1])) ** 0.5
        weight.assign(kernel - kernel.mean(axis=tuple(range(kernel.ndim - 1))))  # so that edges count, not brightness
    return model
