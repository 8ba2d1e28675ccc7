"""Colour spaces and channel mixing. Steps that need RGB read the first three channels."""

from functools import lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

# OpenCV's conversion, then the matrix that brings each channel to about 0..1.
_SPACES = {
    "hsv": (cv2.COLOR_RGB2HSV, np.diag([1 / 360, 1, 1])),
    "hls": (cv2.COLOR_RGB2HLS, np.diag([1 / 360, 1, 1])),
    "lab": (cv2.COLOR_RGB2Lab, np.array([[0.01, 0, 0, 0], [0, 0.01, 0, 0.5], [0, 0, 0.01, 0.5]])),
    "luv": (cv2.COLOR_RGB2Luv, np.array([[0.01, 0, 0, 0], [0, 0.005, 0, 0.5], [0, 0, 0.005, 0.5]])),
    "ycrcb": (cv2.COLOR_RGB2YCrCb, None),
    "xyz": (cv2.COLOR_RGB2XYZ, None),
}
_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]])


@gpnas.primitive(family="colour", cost=5)
def grey(image: gpnas.Image) -> gpnas.Image:
    """One channel: the luma of RGB, or the mean of any other channels."""
    return _pixels.plane(image)[..., None]


@gpnas.primitive(family="colour", cost=54, weight=2)
def colour_space(image: gpnas.Image, space: Literal["hsv", "hls", "lab", "luv", "ycrcb", "xyz"] = "lab") -> gpnas.Image:
    """Convert RGB to another colour space, scaled to about 0..1."""
    code, scaling = _SPACES[space]
    converted = cv2.cvtColor(_pixels.rgb(image), code)
    return converted if scaling is None else cv2.transform(converted, scaling)


@gpnas.primitive(family="colour", cost=16, weight=1.5)
def opponent_colours(image: gpnas.Image) -> gpnas.Image:
    """Intensity, red minus green, and yellow minus blue."""
    return cv2.transform(_pixels.rgb(image), _OPPONENT)


@gpnas.primitive(family="colour", cost=5, weight=0.5)
def select_channel(image: gpnas.Image, index: Literal[0, 1, 2] = 1) -> gpnas.Image:
    """Keep one channel, counting round again if there are too few."""
    return cv2.extractChannel(image, index % image.shape[2])[..., None]


@gpnas.primitive(family="colour", cost=18, weight=0.5)
def mix_channels(
    image: gpnas.Image,
    red: Annotated[float, gpnas.Range(-1, 1)] = 1.0,
    green: Annotated[float, gpnas.Range(-1, 1)] = -0.5,
    blue: Annotated[float, gpnas.Range(-1, 1)] = 0.5,
) -> gpnas.Image:
    """One channel: a weighted sum of red, green and blue."""
    return cv2.transform(_pixels.rgb(image), np.array([[red, green, blue]]))[..., None]


@gpnas.primitive(family="colour", cost=30, weight=0.5)
def reduce_channels(image: gpnas.Image, statistic: Literal["max", "min", "range"] = "max") -> gpnas.Image:
    """One channel: each pixel's largest or smallest value, or the gap between them."""
    reduce = np.ptp if statistic == "range" else getattr(np, statistic)
    return reduce(np.array(cv2.split(image)), axis=0)[..., None]


@gpnas.primitive(family="colour", cost=33, weight=0.5)
def chromaticity(image: gpnas.Image) -> gpnas.Image:
    """Divide each colour by the sum of the three, which removes shading."""
    colours = _pixels.rgb(image) + 0.01
    return colours / cv2.transform(colours, np.ones((3, 3)))


@gpnas.primitive(family="colour", cost=63)
def white_balance(image: gpnas.Image, assume: Literal["grey_world", "white_patch"] = "grey_world") -> gpnas.Image:
    """Scale the channels so that their means, or their maxima, agree."""
    image = _pixels.unit(image)
    light = _pixels.moments(image)[0] if assume == "grey_world" else np.array([part.max() for part in cv2.split(image)])
    light = light + 0.01
    return _pixels.affine(image, light.mean() / light, np.zeros_like(light))


@gpnas.primitive(family="colour", cost=17)
def saturation(image: gpnas.Image, factor: Annotated[float, gpnas.Range(0.25, 4, log=True)] = 2.0) -> gpnas.Image:
    """Move colours away from grey, or towards it."""
    return cv2.transform(_pixels.rgb(image), _saturating(factor))


@lru_cache(16)
def _saturating(factor: float) -> np.ndarray:
    luma = np.tile([0.299, 0.587, 0.114], (3, 1))
    return luma + factor * (np.eye(3) - luma)


@gpnas.primitive(family="colour", cost=26, weight=0.3)
def rotate_hue(image: gpnas.Image, degrees: Annotated[float, gpnas.Range(-180, 180)] = 60.0) -> gpnas.Image:
    """Turn colours about the grey axis."""
    return cv2.transform(_pixels.rgb(image), cv2.Rodrigues(np.full(3, np.radians(degrees) / 3**0.5))[0])


@gpnas.primitive(family="colour", cost=57, weight=0.5)
def colour_distance(image: gpnas.Image) -> gpnas.Image:
    """One channel: how far each pixel lies from the image's mean colour."""
    mean = _pixels.moments(image)[0]
    offsets = _pixels.affine(image, np.ones_like(mean), -mean)
    return np.sqrt(_pixels.mixed(offsets * offsets, np.ones((len(mean), 1), np.float32)))
