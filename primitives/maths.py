"""Element-wise functions. Powers and logarithms are among the tone curves."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


@gpnas.primitive(family="maths", cost=23, weight=0.5)
def absolute(image: gpnas.Image, centre: Literal["zero", "mean"] = "mean") -> gpnas.Image:
    """Each value's distance from zero or from the image's mean."""
    return np.abs(image if centre == "zero" else image - image.mean())


@gpnas.primitive(family="maths", cost=68, weight=0.5)
def exponential(image: gpnas.Image, rate: Annotated[float, gpnas.Range(0.5, 4)] = 2.0) -> gpnas.Image:
    """An exponential curve through 0 and 1, which spreads the highlights."""
    return (np.exp(rate * np.minimum(image, 1.5)) - 1) / math.expm1(rate)


@gpnas.primitive(family="maths", cost=44, weight=0.3)
def sinusoid(
    image: gpnas.Image, cycles: Annotated[float, gpnas.Range(0.25, 3, log=True)] = 1.0, cosine: bool = False
) -> gpnas.Image:
    """The sine or cosine of each value, with some cycles over 0..1."""
    return (np.cos if cosine else np.sin)(image * (2 * math.pi * cycles))


@gpnas.primitive(family="maths", cost=79)
def squash(
    image: gpnas.Image,
    function: Literal["tanh", "arctan", "arcsinh"] = "tanh",
    gain: Annotated[float, gpnas.Range(0.5, 8, log=True)] = 2.0,
) -> gpnas.Image:
    """Amplify small values and compress large ones, of either sign."""
    return getattr(np, function)(image * gain)


@gpnas.primitive(family="maths", cost=8, weight=0.5)
def clip_values(
    image: gpnas.Image,
    low: Annotated[float, gpnas.Range(-1, 0.4)] = 0.2,
    high: Annotated[float, gpnas.Range(0.5, 1.5)] = 0.8,
) -> gpnas.Image:
    """Limit the values to a range."""
    return np.clip(image, low, high)


@gpnas.primitive(family="maths", cost=12, weight=0.5)
def shrink(image: gpnas.Image, amount: Annotated[float, gpnas.Range(0.01, 0.4, log=True)] = 0.1) -> gpnas.Image:
    """Soft thresholding: move each value towards zero, and stop there."""
    return image - np.clip(image, -amount, amount)


@gpnas.primitive(family="maths", cost=56, weight=0.5)
def split_signs(image: gpnas.Image) -> gpnas.Image:
    """Twice the channels: what lies above the image's mean, and what lies below it."""
    image = _pixels.few(image)
    centred = image - image.mean()
    above = np.maximum(centred, 0)
    return cv2.merge([above, above - centred])
