"""Write what a model makes or sees as image files, and as thumbnails for the report."""

import base64
import io
from math import ceil, sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpnas.data.images import to_unit
from gpnas.errors import UserError
from gpnas.files import atomic

THUMBNAIL, MOST_LOSSLESS = 112, 64  # sides


class Figure(NamedTuple):
    section: str
    row: int
    caption: str
    picture: str  # a data URL
    source: int | None = None  # the image's place in splits.csv


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Pixels are in 0..1. The suffix gives the format."""
    try:
        with atomic(path) as partial:
            _image(pixels).save(partial)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the image {path}: {error}") from error


def thumbnail(values: np.ndarray) -> str:
    """Of an image with any range and any number of channels, or of a vector."""
    values = to_unit(values)
    low, high = min(values.min(), 0), max(values.max(), 1)
    if values.ndim == 1:
        side = ceil(sqrt(len(values)))
        values = np.pad(values, (0, side * side - len(values))).reshape(side, side, 1)
    image, file = _image((values[..., : 3 if values.shape[2] > 2 else 1] - low) / (high - low)), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, kind := "png" if max(image.size) <= MOST_LOSSLESS else "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(255 * (pixels[..., 0] if pixels.shape[2] == 1 else pixels)).astype(np.uint8))
