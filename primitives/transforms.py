"""Fourier, cosine and wavelet transforms."""

from functools import cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Wavelet = Literal["haar", "db2", "sym4", "bior2.2"]


def _compressed(coefficients: np.ndarray) -> np.ndarray:
    """Spectra span orders of magnitude, which a network cannot take as they are."""
    return np.arcsinh(20 * coefficients) / 3


@gpnas.primitive(family="transforms", cost=480, weight=0.5)
def fourier_magnitude(image: gpnas.Image) -> gpnas.Image:
    """The centred log spectrum of each channel, which ignores shifts."""
    from scipy import fft

    return _compressed(fft.fftshift(np.abs(fft.fft2(image, axes=(0, 1), norm="ortho")), axes=(0, 1)))


@gpnas.primitive(family="transforms", cost=250, weight=0.5)
def whiten_spectrum(image: gpnas.Image, strength: Annotated[float, gpnas.Range(0.2, 1)] = 0.5) -> gpnas.Image:
    """Flatten the Fourier magnitudes; at full strength only the phase is left."""
    from scipy import fft

    spectrum = fft.rfft2(image, axes=(0, 1), norm="ortho")
    spectrum[0, 0] = 0
    gain = 0.5 * (np.abs(spectrum) + 1e-3) ** -strength
    return fft.irfft2(spectrum * gain, image.shape[:2], axes=(0, 1), norm="ortho")


@gpnas.primitive(family="transforms", cost=210, weight=0.3)
def autocorrelation(image: gpnas.Image) -> gpnas.Image:
    """The grey image's correlation with every circular shift of itself, which shows repeating patterns."""
    from scipy import fft

    plane = _pixels.plane(image)
    power = np.square(np.abs(fft.rfft2(plane - plane.mean(), norm="ortho")))
    correlation = fft.irfft2(power, plane.shape)
    return fft.fftshift(correlation / (correlation[0, 0] + _pixels.TINY))[..., None]


@gpnas.primitive(family="transforms", cost=260, weight=0.3)
def saliency(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 4)] = 2.0) -> gpnas.Image:
    """Hou and Zhang's spectral residual: what stands out from the rest of the grey image."""
    from scipy import fft

    spectrum = fft.fft2(_pixels.plane(image), norm="ortho")
    trend = np.exp(cv2.blur(np.log(np.abs(spectrum) + 1e-3), (3, 3)))
    spectrum[0, 0] = 0
    return np.sqrt(_pixels.blur(np.square(np.abs(fft.ifft2(spectrum / trend, norm="ortho"))), sigma))[..., None] / 2


@gpnas.primitive(family="transforms", cost=420, weight=0.3)
def dct(image: gpnas.Image) -> gpnas.Image:
    """The discrete cosine transform of each channel, on a signed log scale."""
    from scipy import fft

    return _compressed(fft.dctn(image, axes=(0, 1), norm="ortho"))


@gpnas.primitive(family="transforms", cost=31)
def block_dct(image: gpnas.Image, size: Literal[4, 8] = 4) -> gpnas.Image:
    """Shrink the grey image to one pixel a block, with the block's nine lowest frequencies as channels."""
    plane = _pixels.plane(image)
    padded = cv2.copyMakeBorder(plane, 0, -plane.shape[0] % size, 0, -plane.shape[1] % size, cv2.BORDER_REPLICATE)
    blocks = padded.reshape(len(padded) // size, size, -1, size).swapaxes(1, 2)
    return _pixels.mixed(blocks.reshape(*blocks.shape[:2], -1), _cosines(size))


@cache
def _cosines(size: int) -> np.ndarray:
    waves = np.cos(np.pi * np.outer(np.arange(size) + 0.5, np.arange(3)) / size) * [1, 3, 3] / size
    return np.kron(waves, waves).astype(np.float32)


@gpnas.primitive(family="transforms", cost=230, weight=1.5)
def wavelet_bands(
    image: gpnas.Image, wavelet: Wavelet = "haar", keep: Literal["all", "details", "approximation"] = "all"
) -> gpnas.Image:
    """One level of the wavelet transform: half of each side, with the sub-bands as channels."""
    import pywt

    coarse, details = pywt.dwt2(_pixels.few(image), wavelet, "periodization", axes=(0, 1))
    bands = {"all": [coarse, *details], "details": details, "approximation": [coarse]}[keep]
    return _pixels.shaped(cv2.merge(bands))


@gpnas.primitive(family="transforms", cost=410, weight=0.5)
def wavelet_denoise(
    image: gpnas.Image, wavelet: Wavelet = "db2", amount: Annotated[float, gpnas.Range(0.01, 0.3, log=True)] = 0.05
) -> gpnas.Image:
    """Shrink the finest wavelet details towards zero."""
    import pywt

    coarse, details = pywt.dwt2(image, wavelet, axes=(0, 1))
    shrunk = [band - np.clip(band, -amount, amount) for band in details]
    return pywt.idwt2((coarse, shrunk), wavelet, axes=(0, 1))[: image.shape[0], : image.shape[1]]


@gpnas.primitive(family="transforms", cost=290, weight=0.3)
def radon(image: gpnas.Image, angles: Literal[16, 32] = 16) -> gpnas.Image:
    """The grey image's mean along parallel lines, a row for each direction: straight lines become points."""
    plane = _pixels.resized(_pixels.plane(image)[..., None], 32, 32)
    turns = (cv2.getRotationMatrix2D((15.5, 15.5), 180 * turn / angles, 1) for turn in range(angles))
    views = [cv2.warpAffine(plane, turn, (32, 32), borderMode=cv2.BORDER_REFLECT) for turn in turns]
    return np.mean(views, axis=1)[..., None]
