"""Windows that fade an image towards its borders."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np

import gpnas

from . import _pixels

Axis = Literal["both", "x", "y"]


def _curve(kind: str, length: int, shape: float) -> np.ndarray:
    if length < 3:  # nothing would be left between the two ends
        return np.ones(length)
    position = np.linspace(0, 1, length)
    if kind == "cosine":  # the paper's; SciPy's is offset by half a sample
        return np.sin(np.pi * position)
    if kind == "planck":
        rise = np.clip(np.minimum(position, 1 - position) / (shape / 2), 1e-9, 1 - 1e-9)
        return 0.5 - 0.5 * np.tanh((1 / rise - 1 / (1 - rise)) / 2)
    from scipy import signal

    if not shape:
        return signal.get_window(kind, length, fftbins=False)
    parameter = {"tukey": shape, "kaiser": 10 * shape, "gaussian": length / (6 * shape)}[kind]
    return signal.get_window((kind, parameter), length, fftbins=False)


@lru_cache(16)
def _weights(size: tuple[int, ...], kind: str, axis: str, shape: float = 0.0) -> np.ndarray:
    height, width, channels = size
    if kind == "radial":
        weights = np.clip((shape - _pixels.radii(height, width)) / 0.2 + 1, 0, 1)
    else:
        down = np.ones(height) if axis == "x" else _curve(kind, height, shape)
        weights = np.outer(down, np.ones(width) if axis == "y" else _curve(kind, width, shape))
    return _pixels.floats(weights).repeat(channels, axis=2)


@gpnas.primitive(family="windows", cost=4)
def cosine_window(image: gpnas.Image, axis: Axis = "x") -> gpnas.Image:
    """Multiply by sin(pi n / (N - 1)), which is 1 in the middle and 0 at the ends."""
    return image * _weights(image.shape, "cosine", axis)


@gpnas.primitive(family="windows", cost=4, weight=0.5)
def fixed_window(
    image: gpnas.Image,
    kind: Literal[
        "hann",
        "hamming",
        "lanczos",
        "triang",
        "bartlett",
        "barthann",
        "blackman",
        "nuttall",
        "blackmanharris",
        "flattop",
    ] = "hann",
    axis: Axis = "both",
) -> gpnas.Image:
    """Multiply by one of the classic windows, under SciPy's name for it."""
    return image * _weights(image.shape, kind, axis)


@gpnas.primitive(family="windows", cost=4)
def tapered_window(
    image: gpnas.Image,
    kind: Literal["tukey", "planck", "kaiser", "gaussian"] = "tukey",
    taper: Annotated[float, gpnas.Range(0.1, 1)] = 0.5,
    axis: Axis = "both",
) -> gpnas.Image:
    """Multiply by a window with an adjustable taper: the larger it is, the more is faded."""
    return image * _weights(image.shape, kind, axis, taper)


@gpnas.primitive(family="windows", cost=4)
def disc_window(image: gpnas.Image, radius: Annotated[float, gpnas.Range(0.3, 1)] = 0.8) -> gpnas.Image:
    """Keep a soft-edged central disc."""
    return image * _weights(image.shape, "radial", "both", radius)
