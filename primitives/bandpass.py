"""Filters tuned to a scale or an orientation."""

from functools import lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _kernels, _pixels

_LAWS = {
    "level": np.array([1, 4, 6, 4, 1]) / 16,
    "edge": np.array([-1, -2, 0, 2, 1]) / 2,
    "spot": np.array([-1, 0, 2, 0, -1]) / 2,
    "ripple": np.array([1, -4, 6, -4, 1]) / 4,
}


@gpnas.primitive(family="bandpass", cost=76)
def difference_of_gaussians(
    image: gpnas.Image,
    sigma: Annotated[float, gpnas.Range(0.5, 4, log=True)] = 1.0,
    ratio: Annotated[float, gpnas.Range(1.4, 4)] = 2.0,
) -> gpnas.Image:
    """A narrow blur minus a wide one."""
    return _pixels.shaped(cv2.addWeighted(_pixels.blur(image, sigma), 5, _pixels.blur(image, sigma * ratio), -5, 0))


@gpnas.primitive(family="bandpass", cost=91, weight=0.5)
def gabor(
    image: gpnas.Image,
    wavelength: Annotated[float, gpnas.Range(3, 12, log=True)] = 4.0,
    degrees: Annotated[float, gpnas.Range(0, 180)] = 0.0,
    odd: bool = False,
) -> gpnas.Image:
    """The response to stripes of one wavelength and direction."""
    return _pixels.shaped(cv2.filter2D(image, -1, _kernels.gabor(wavelength, degrees)[odd]))


@gpnas.primitive(family="bandpass", cost=350)
def gabor_bank(
    image: gpnas.Image,
    wavelength: Annotated[float, gpnas.Range(3, 12, log=True)] = 4.0,
    directions: Literal[2, 4, 6] = 4,
) -> gpnas.Image:
    """The Gabor magnitude of the grey image, one channel for each direction."""
    return cv2.merge(_kernels.gabor_magnitudes(_pixels.plane(image), wavelength, directions))


@gpnas.primitive(family="bandpass", cost=52, weight=0.5)
def laws_energy(
    image: gpnas.Image,
    across: Literal["edge", "spot", "ripple"] = "edge",
    down: Literal["level", "edge", "spot", "ripple"] = "level",
) -> gpnas.Image:
    """The local strength of one of Laws' texture masks."""
    return _pixels.shaped(cv2.blur(np.abs(cv2.sepFilter2D(image, -1, _LAWS[across], _LAWS[down])), (5, 5)))


@gpnas.primitive(family="bandpass", cost=180)
def butterworth(
    image: gpnas.Image,
    keep: Literal["low", "high", "band", "stop"] = "band",
    cutoff: Annotated[float, gpnas.Range(0.02, 0.4, log=True)] = 0.1,
    order: Annotated[int, gpnas.Range(1, 4)] = 2,
) -> gpnas.Image:
    """A low-pass, high-pass, band-pass or band-stop filter in the Fourier domain; the cutoff is in cycles a pixel."""
    from scipy import fft

    size = image.shape[:2]
    spectrum = fft.rfft2(image.transpose(2, 0, 1)) * _response(*size, keep, cutoff, order)
    return _pixels.shaped(cv2.merge(list(fft.irfft2(spectrum, size))))


@lru_cache(16)
def _response(height: int, width: int, keep: str, cutoff: float, order: int) -> np.ndarray:
    ratio = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) / cutoff
    low = 1 / (1 + ratio ** (2 * order))
    band = 4 * low * (1 - low)
    return {"low": low, "high": 1 - low, "band": band, "stop": 1 - band}[keep].astype(np.float32)
