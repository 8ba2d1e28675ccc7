"""Tone curves, equalisation and normalisation of one image by its own statistics."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


@gpnas.primitive(family="tone", cost=180, weight=2)
def clahe(
    image: gpnas.Image, clip: Annotated[float, gpnas.Range(1, 8, log=True)] = 2.0, tiles: Literal[2, 4, 8] = 4
) -> gpnas.Image:
    """Contrast-limited adaptive histogram equalisation of each channel."""
    equaliser = cv2.createCLAHE(clip, (min(tiles, image.shape[1]), min(tiles, image.shape[0])))
    return _pixels.from_bytes(_pixels.each(equaliser.apply, _pixels.to_bytes(image)))


@gpnas.primitive(family="tone", cost=58, weight=1.5)
def equalise(image: gpnas.Image) -> gpnas.Image:
    """Flatten each channel's histogram."""
    return _pixels.from_bytes(_pixels.each(cv2.equalizeHist, _pixels.to_bytes(image)))


@gpnas.primitive(family="tone", cost=140, weight=1.5)
def gamma(image: gpnas.Image, exponent: Annotated[float, gpnas.Range(0.3, 3, log=True)] = 0.6) -> gpnas.Image:
    """Raise to a power, keeping the sign: below 1 brightens the shadows."""
    return np.copysign(np.power(np.minimum(np.abs(image), 16), exponent), image)


@gpnas.primitive(family="tone", cost=79)
def log_tone(image: gpnas.Image, gain: Annotated[float, gpnas.Range(1, 100, log=True)] = 10.0) -> gpnas.Image:
    """A logarithmic curve through 0 and 1, keeping the sign."""
    return np.copysign(np.log(1 + gain * np.abs(image)) / math.log1p(gain), image)


@gpnas.primitive(family="tone", cost=89)
def sigmoid_tone(
    image: gpnas.Image,
    midpoint: Annotated[float, gpnas.Range(0.2, 0.8)] = 0.5,
    gain: Annotated[float, gpnas.Range(2, 20, log=True)] = 8.0,
) -> gpnas.Image:
    """An S-shaped curve that spreads the tones near a midpoint."""
    return 0.5 + 0.5 * np.tanh((image - midpoint) * (gain / 2))


@gpnas.primitive(family="tone", cost=8)
def brightness_contrast(
    image: gpnas.Image,
    brightness: Annotated[float, gpnas.Range(-0.5, 0.5)] = 0.0,
    contrast: Annotated[float, gpnas.Range(0.5, 4, log=True)] = 2.0,
) -> gpnas.Image:
    """Scale about mid-grey, then shift."""
    return image * contrast + (0.5 - 0.5 * contrast + brightness)


@gpnas.primitive(family="tone", cost=130, weight=1.5)
def stretch_contrast(image: gpnas.Image, tail: Annotated[float, gpnas.Range(0, 0.1)] = 0.02) -> gpnas.Image:
    """Stretch to fill 0..1, saturating a share of the values at each end."""
    low, high = _pixels.quantiles(image.ravel(), tail, 1 - tail)
    return np.clip((image - low) / max(high - low, 1e-3), 0, 1)


@gpnas.primitive(family="tone", cost=31, weight=2)
def standardise_image(image: gpnas.Image, by_channel: bool = True) -> gpnas.Image:
    """Zero mean and unit variance, from this image's own pixels."""
    if by_channel:
        mean, deviation = _pixels.moments(image)
        gain = 1 / np.maximum(deviation, 0.01)
        return _pixels.affine(image, gain, -mean * gain)
    mean, deviation = _pixels.moments(image.reshape(len(image), -1))
    return (image - mean[0]) / max(deviation[0], 0.01)


@gpnas.primitive(family="tone", cost=140, weight=1.5)
def local_contrast(
    image: gpnas.Image,
    sigma: Annotated[float, gpnas.Range(1, 8, log=True)] = 3.0,
    floor: Annotated[float, gpnas.Range(0.01, 0.3, log=True)] = 0.05,
) -> gpnas.Image:
    """Subtract the local mean and divide by the local deviation."""
    detail = image - _pixels.blur(image, sigma)
    return detail / np.sqrt(_pixels.blur(detail * detail, sigma) + floor**2)


@gpnas.primitive(family="tone", cost=190)
def even_lighting(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(2, 16, log=True)] = 6.0) -> gpnas.Image:
    """Single-scale retinex: the log of the image over its blurred self."""
    lifted = _pixels.unit(image) + 0.03
    return np.log(lifted / _pixels.blur(lifted, sigma))


@gpnas.primitive(family="tone", cost=4, weight=0.5)
def invert(image: gpnas.Image) -> gpnas.Image:
    """The negative: one minus each value."""
    return 1 - image


@gpnas.primitive(family="tone", cost=14, weight=0.3)
def posterise(image: gpnas.Image, levels: Annotated[int, gpnas.Range(2, 16)] = 4) -> gpnas.Image:
    """Round to a few evenly spaced levels."""
    return np.rint(image * (levels - 1)) / (levels - 1)


@gpnas.primitive(family="tone", cost=10, weight=0.3)
def solarise(image: gpnas.Image, level: Annotated[float, gpnas.Range(0.3, 0.9)] = 0.5) -> gpnas.Image:
    """Fold the tones above a level back down."""
    return level - np.abs(image - level)
