"""Faults of real equipment. Each takes an image in 0..1, a random generator, and the number of the image's site."""

from collections.abc import Callable

import numpy as np

FRAME = 3  # times the object's side


def uneven_light(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    """A lamp somewhere near the frame, whose light falls off with distance."""
    rows, columns = np.ogrid[0 : 1 : 1j * image.shape[0], 0 : 1 : 1j * image.shape[1]]
    down, across = rng.uniform(-0.25, 1.25, 2)
    light = 1 / (1 + ((rows - down) ** 2 + (columns - across) ** 2) / 0.5) ** 2
    return image * (light / light.max())[..., None]


def low_contrast(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    """Haze or a poor exposure leaves a tenth to a quarter of the range."""
    gain = rng.uniform(0.1, 0.25)
    return rng.uniform(0, 1 - gain) + gain * image


def colour_cast(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    """Each site has its own gain and flare in each channel."""
    own = np.random.default_rng(site)
    return image * own.uniform(0.4, 0.85, image.shape[2]) + own.uniform(0, 0.15, image.shape[2])


def speckle(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    """Of coherent imaging, averaged over 16 looks."""
    return image * rng.gamma(16, 1 / 16, (*image.shape[:2], 1))


def small_object(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    """Anywhere on a dark, grainy background."""
    height, width, channels = image.shape
    frame = rng.normal(0.08, 0.02, (FRAME * height, FRAME * width, channels))
    top, left = (rng.integers((FRAME - 1) * side + 1) for side in (height, width))
    frame[top : top + height, left : left + width] = image
    return frame


def clean(image: np.ndarray, rng: np.random.Generator, site: int) -> np.ndarray:
    return image


Fault = Callable[[np.ndarray, np.random.Generator, int], np.ndarray]
FAULTS: dict[str, Fault] = {
    fault.__name__: fault for fault in (clean, uneven_light, low_contrast, colour_cast, speckle, small_object)
}


def spoil(pixels: np.ndarray, fault: str, rng: np.random.Generator, site: int) -> np.ndarray:
    """From and to 8 bits."""
    return np.rint(255 * FAULTS[fault](pixels / 255, rng, site).clip(0, 1)).astype(np.uint8)
