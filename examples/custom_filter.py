"""A preprocessing step of your own: gpnas run --data photos/ --set 'plugins=[examples/custom_filter.py]'"""

from typing import Annotated

import cv2
import numpy as np

import gpnas


@gpnas.primitive
def retinex(image: gpnas.Image, sigma: Annotated[float, gpnas.Range(1, 30)]) -> gpnas.Image:
    """Remove uneven lighting: each pixel's logarithm, less that of its surroundings."""
    light = np.abs(image) + 0.05
    return np.log(light) - np.log(cv2.GaussianBlur(light, (0, 0), sigma)).reshape(image.shape)
