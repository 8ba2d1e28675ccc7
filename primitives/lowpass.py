"""Smoothing and denoising."""

from functools import lru_cache
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


@gpnas.primitive(family="lowpass", cost=28)
def gaussian_blur(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(0.4, 4, log=True)] = 1.0) -> gpnas.Image:
    """Blur with a Gaussian."""
    return _pixels.blur(image, sigma)


@gpnas.primitive(family="lowpass", cost=21, weight=0.5)
def box_blur(image: gpnas.Image, size: Literal[3, 5, 7, 9] = 3) -> gpnas.Image:
    """The mean of a square neighbourhood."""
    return _pixels.shaped(cv2.blur(image, (size, size)))


@gpnas.primitive(family="lowpass", cost=20)
def median_blur(image: gpnas.Image, size: Literal[3, 5] = 3) -> gpnas.Image:
    """The median of a square neighbourhood, which removes specks."""
    return _pixels.whole(lambda part: cv2.medianBlur(part, size), image)


@gpnas.primitive(family="lowpass", cost=15, weight=0.3)
def motion_blur(
    image: gpnas.Image, length: Literal[3, 5, 7, 9] = 5, degrees: Annotated[float, gpnas.Range(0, 180)] = 0.0
) -> gpnas.Image:
    """Blur along one direction."""
    return _pixels.shaped(cv2.filter2D(image, -1, _streak(length, degrees)))


@lru_cache(64)
def _streak(length: int, degrees: float) -> np.ndarray:
    kernel, middle = np.zeros((length, length), np.float32), length // 2
    kernel[middle] = 1
    kernel = cv2.warpAffine(kernel, cv2.getRotationMatrix2D((middle, middle), degrees, 1), kernel.shape)
    return kernel / kernel.sum()


@gpnas.primitive(family="lowpass", cost=140)
def bilateral(
    image: gpnas.Image, size: Literal[3, 5, 7] = 5, tolerance: Annotated[float, gpnas.Range(0.03, 0.5, log=True)] = 0.15
) -> gpnas.Image:
    """Blur among neighbours of similar colour, which keeps edges."""
    pixels = _pixels.to_bytes(image)
    return _pixels.from_bytes(
        _pixels.whole(lambda part: cv2.bilateralFilter(part, size, 255 * tolerance, size / 2), _pixels.shaped(pixels))
    )


@gpnas.primitive(family="lowpass", cost=150)
def guided_filter(
    image: gpnas.Image, size: Literal[3, 5, 9] = 5, tolerance: Annotated[float, gpnas.Range(0.02, 0.4, log=True)] = 0.1
) -> gpnas.Image:
    """He's edge-preserving filter, with each channel as its own guide."""
    box = (size, size)
    mean = _pixels.shaped(cv2.blur(image, box))
    variance = np.abs(_pixels.shaped(cv2.blur(image * image, box)) - mean * mean)
    slope = variance / (variance + tolerance**2)
    return _pixels.shaped(cv2.blur(slope, box)) * image + _pixels.shaped(cv2.blur(mean - slope * mean, box))


@gpnas.primitive(family="lowpass", cost=3000, weight=0.5)
def non_local_means(image: gpnas.Image, strength: Annotated[float, gpnas.Range(3, 30, log=True)] = 10.0) -> gpnas.Image:
    """Average the pixels nearby whose surroundings look alike."""
    pixels = _pixels.shaped(_pixels.to_bytes(image))
    return _pixels.from_bytes(_pixels.whole(lambda part: cv2.fastNlMeansDenoising(part, None, strength, 3, 7), pixels))


@gpnas.primitive(family="lowpass", cost=2800, weight=0.5)
def total_variation(
    image: gpnas.Image, strength: Annotated[float, gpnas.Range(0.02, 0.5, log=True)] = 0.1
) -> gpnas.Image:
    """Chambolle's denoising, which leaves flat regions with sharp borders."""
    from skimage import restoration

    return _pixels.each(lambda part: restoration.denoise_tv_chambolle(part, strength, max_num_iter=10), image)


@gpnas.primitive(family="lowpass", cost=2800, weight=0.3)
def mean_shift(
    image: gpnas.Image,
    radius: Annotated[int, gpnas.Range(2, 5)] = 3,
    tolerance: Annotated[float, gpnas.Range(10, 60)] = 30.0,
) -> gpnas.Image:
    """Move each colour to the nearest mode of its neighbourhood."""
    return _pixels.from_bytes(
        cv2.pyrMeanShiftFiltering(_pixels.to_bytes(_pixels.rgb(image)), radius, tolerance, maxLevel=0)
    )


@gpnas.primitive(family="lowpass", cost=390, weight=0.5)
def anisotropic_diffusion(
    image: gpnas.Image,
    steps: Annotated[int, gpnas.Range(2, 10)] = 4,
    tolerance: Annotated[float, gpnas.Range(0.03, 0.3, log=True)] = 0.1,
) -> gpnas.Image:
    """Perona and Malik's diffusion, which stops at edges."""
    result = image.copy()
    for _ in range(steps):
        for view in (result, result.swapaxes(0, 1)):
            step = view[1:] - view[:-1]
            flow = 0.2 * step / (1 + np.square(step / tolerance))
            view[:-1] += flow
            view[1:] -= flow
    return result
