"""Find image files and decode them. Training and prediction share this code."""

import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from gpnas.errors import UserError

log = logging.getLogger(__name__)
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")  # no others: Pillow hands some to outside programs
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pbm", ".pgm", ".ppm")
UNSUPPORTED = (".avif", ".dcm", ".heic", ".heif", ".jp2")  # found too, so that they are named and not passed over
MAX_PIXELS = 80_000_000
MAX_UNREADABLE = 0.1

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower


class Unreadable(UserError):
    """A file that is missing, damaged, too large or of another format."""


class Skips:
    """Names the files that cannot be read, and refuses more than a share of them."""

    def __init__(self, total: int, share: float = MAX_UNREADABLE) -> None:
        self.total, self.share = total, share
        self.found: list[tuple[str, str]] = []  # path and message

    def add(self, path: str | Path, error: Unreadable) -> None:
        self.found.append((str(path), str(error)))
        log.warning("skipped: %s", error)
        self.check(self.share)

    def check(self, share: float) -> None:
        if len(self.found) > share * self.total:
            raise UserError(
                f"more than {share:.0%} of the {self.total:,} files cannot be read, the limit"
                f" (data.max_unreadable): {self.found[0][1]}"
            )

    def kept(self, images: Sequence[object] | np.ndarray) -> list[int]:
        """The positions of those that were read."""
        bad = {path for path, _ in self.found}
        return [
            at
            for at in range(len(images))
            if not (bad and isinstance(one := images[at], str | Path) and str(one) in bad)
        ]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + UNSUPPORTED) and not is_hidden(name)


def find_images(folder: str | Path) -> list[str]:
    """Every image below a folder, in sorted order, with the folder spelt as it was given."""

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list the folder {error.filename}: {error.strerror}")

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        prefix = os.path.join(parent, "")
        found += [prefix + name for name in names if is_image_name(name)]
    return sorted(found, key=lambda path: path.split(os.sep))


def list_inputs(paths: Sequence[str | Path]) -> list[str]:
    """Files as they are given, and the images below folders."""
    found = []
    for path in paths:
        own = find_images(path) if os.path.isdir(path) else [str(path)]
        if not own or not os.path.exists(path):
            raise UserError(f"no images at {path}")
        found += own
    return found


def decode(path: str | Path, side: int | None = None) -> np.ndarray:
    """An upright image at its own bit depth, with one or three channels. It may shrink to twice `side`."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if side and min(image.size) >= 4 * side:
                image.draft(None, (2 * side, 2 * side))
            return np.atleast_3d(_deep_colour(path) if _is_deep_colour(image) else _pixels(image))
    except Image.DecompressionBombError:
        raise Unreadable(f"the image {path} is over the limit of {MAX_PIXELS:,} pixels: cut it into tiles") from None
    except Image.UnidentifiedImageError:
        raise Unreadable(f"cannot read the image {path}: it is damaged, or not {', '.join(FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error) as error:
        raise Unreadable(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error


def _pixels(image: Image.Image) -> np.ndarray:
    signed = image.mode == "I" and image.format == "TIFF"
    ImageOps.exif_transpose(image, in_place=True)
    if signed or image.mode == "F":  # these have no bit depth to scale by
        if not np.isfinite(values := np.asarray(image, np.float32)).all():
            raise ValueError("it holds values that are not finite")
        return values
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data with 16 levels."""
    return image.mode == "RGB" and any("RGB;16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _deep_colour(path: str | Path) -> np.ndarray:
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
