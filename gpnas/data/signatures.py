"""A short description of an image that turning, mirroring, resizing and saving it again leave nearly as it is."""

from functools import cache

import cv2
import numpy as np

SIDE = 32
RADIAL, ANGULAR = 7, 9  # frequencies


def thumbnails(block: np.ndarray) -> np.ndarray:
    """Grey, square, and at full contrast."""
    small = np.empty((len(block), SIDE, SIDE), np.uint8)
    method = cv2.INTER_AREA if min(block.shape[1:3]) > SIDE else cv2.INTER_LINEAR
    for image, thumbnail in zip(block, small, strict=True):
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image
        grey = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=method)
        cv2.normalize(grey, thumbnail, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return small


def moments(small: np.ndarray) -> np.ndarray:
    """Images x ANGULAR x RADIAL. Turning an image turns their phases, and mirroring it conjugates them."""
    flat = small.reshape(len(small), SIDE * SIDE).astype(np.float32) @ _basis()
    return flat.view(np.complex64).reshape(len(small), ANGULAR, RADIAL)


def signatures(small: np.ndarray) -> np.ndarray:
    """The moments less their phases, at unit length. No picture can be drawn from them."""
    parts = [moments(part) for part in np.array_split(small, len(small) // 4096 + 1)]
    values = np.concatenate([np.hstack([one[:, :1].real, np.abs(one[:, 1:])]) for one in parts])
    values = values.reshape(len(small), ANGULAR * RADIAL)
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between signatures. A blank image's is zero, which is far from all."""
    return 2 - 2 * first @ second.T


@cache
def _basis() -> np.ndarray:
    """Polar cosine moments (Yap et al., 2010) of the inscribed disc, which a turn's empty corners do not reach."""
    across = np.linspace(-1, 1, 2 * SIDE + 1)[1::2]
    points = np.add.outer(1j * across, across).reshape(-1, 1, 1)
    radius, angular, radial = np.abs(points), np.arange(ANGULAR)[:, None], np.arange(RADIAL)
    window = np.clip(4 * (1 - radius), 0, 1)
    waves = window * np.cos(np.pi * radial * radius) * (points / radius) ** -angular
    waves -= window * waves.sum(axis=0) / window.sum()  # so that brightness does not count
    waves *= np.sqrt(1 + np.hypot(angular, 2 * radial))  # or the coarsest would drown the rest
    return waves.astype(np.complex64).reshape(SIDE * SIDE, -1).view(np.float32)
