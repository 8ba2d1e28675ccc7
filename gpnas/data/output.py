"""Write what a model makes as image files."""

from pathlib import Path

import numpy as np
from PIL import Image

from gpnas.errors import UserError
from gpnas.files import atomic


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Pixels are in 0..1. The suffix gives the format."""
    image = Image.fromarray(np.rint(255 * (pixels[..., 0] if pixels.shape[2] == 1 else pixels)).astype(np.uint8))
    try:
        with atomic(path) as partial:
            image.save(partial)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the image {path}: {error}") from error
