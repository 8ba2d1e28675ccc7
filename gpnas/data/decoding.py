"""From an image file or a PIL image to upright pixels at their own bit depth, with one or three channels."""

import io
import os
import re
import warnings
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image

from gpnas.data.image_files import Unreadable, open_file
from gpnas.errors import UserError

# No others: Pillow hands some to outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
MAX_PIXELS = 80_000_000
SMALL_FILE = 1 << 16  # bytes; Pillow spends longer in Python on such a PNG than on decoding it
PNG_EXTRAS = (b"eXIf", b"tRNS", b"acTL", b"TXt", b"tEXt")  # chunks that may turn, mask or animate it
HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1(?!.{0,40}avif))", re.S)
END_OF_JPEG = b"\xff\xd9"
# For each EXIF orientation: whether to transpose, and then the steps along the rows and the columns.
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower


def decode(source: str | Path | Image.Image, side: int | None = None) -> np.ndarray:
    """It may shrink to twice `side`."""
    try:
        if isinstance(source, Image.Image):
            if not _is_unread(source):
                return np.atleast_3d(_upright(_pixels(source), _orientation(source)))
            source = source.filename  # type: ignore[attr-defined]
        with open_file(source) as file:
            return np.atleast_3d(_decode_file(file, side))
    except Image.DecompressionBombError:
        raise Unreadable(f"the image {source} is over the limit of {MAX_PIXELS:,} pixels: cut it into tiles") from None
    except Image.UnidentifiedImageError:
        known = ", ".join([*FORMATS, "HEIC", "DICOM"])
        raise Unreadable(f"cannot read the image {source}: it is damaged, or not {known}") from None
    except Exception as error:  # the decoders have no common kind for a damaged file
        raise Unreadable(f"cannot read the image {source}: {getattr(error, 'strerror', None) or error}") from error


def on_white(pixels: np.ndarray, declared: bool = False, premultiplied: bool = False) -> np.ndarray:
    """Lay an image whose last channel is alpha on white. Unless a file has `declared` it so, some must be opaque."""
    if pixels.dtype == np.uint8:
        return _pixels(Image.fromarray(pixels))
    colour, alpha = pixels[..., :-1].astype(np.float32), pixels[..., -1:].astype(np.float32)
    white = 65535 if declared and pixels.dtype == np.uint16 else round(float(alpha.max()), 3)
    if white not in (1, 255, 65535):
        raise UserError(f"the last of an image's {pixels.shape[2]} channels is not alpha: keep one channel, or three")
    mixed = np.minimum(colour, alpha) if premultiplied else colour * (alpha / white)
    mixed += white - alpha
    return mixed if pixels.dtype.kind == "f" else np.rint(mixed).astype(pixels.dtype)


def _is_unread(image: Any) -> bool:
    """Then it is still what its file holds, which Pillow alone may read at a lower depth or quality."""
    return bool(getattr(image, "tile", None)) and not image.tell() and os.path.isfile(image.filename)


def _decode_file(file: BinaryIO, side: int | None) -> np.ndarray:
    head = file.read(SMALL_FILE)
    file.seek(0)
    if head[128:132] == b"DICM":
        return _dicom(file)
    if head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") and (deep := _deep_tiff(file)) is not None:
        return deep
    if head.startswith(b"\x89PNG") and len(head) < SMALL_FILE and (plain := _plain_png(head)) is not None:
        return plain
    file.seek(0)
    with _heif(file) if HEIF.match(head) else Image.open(file, formats=FORMATS) as image:
        _check_size(*image.size)
        if _is_deep_colour(image, head):
            file.seek(0)
            return _upright(_with_opencv(file.read()), _orientation(image))
        try:
            return _with_pillow(image, side)
        except OSError:
            if image.format not in ("JPEG", "MPO") or (whole := _without_end_marker(file, side)) is None:
                raise
            return whole


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _with_pillow(image: Image.Image, side: int | None) -> np.ndarray:
    if side and min(image.size) >= 4 * side:
        image.draft(None, (2 * side, 2 * side))
    return _upright(_pixels(image), _orientation(image))


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        return _numbers(np.asarray(image))
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _numbers(values: np.ndarray) -> np.ndarray:
    """Other kinds have no bit depth to scale by."""
    if values.dtype in (np.uint8, np.uint16):
        return values
    if not np.isfinite(values := values.astype(np.float32)).all():
        raise ValueError("it holds values that are not finite")
    return values


def _orientation(image: Image.Image) -> Any:
    """Ask once the pixels are read: Pillow has by then turned a TIFF, and dropped its tag."""
    with suppress(SyntaxError, ValueError):  # metadata that cannot be parsed turns nothing
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    if not isinstance(orientation, int) or orientation not in UPRIGHT:
        return pixels
    transposed, down, across = UPRIGHT[orientation]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across])


def _without_end_marker(file: BinaryIO, side: int | None) -> np.ndarray | None:
    """None if more than the marker is missing. The decoder then reads on into the padding, which so shows."""
    file.seek(0)
    content = file.read()
    endings = (io.BytesIO(content + padding + END_OF_JPEG) for padding in (b"", b"\xaa" * 256))
    first, second = (_with_pillow(Image.open(one, formats=["JPEG"]), side) for one in endings)
    return first if np.array_equal(first, second) else None


def _plain_png(content: bytes) -> np.ndarray | None:
    """None unless it is whole, 8-bit grey or RGB, and holds nothing but pixels."""
    if content[24:26] not in (b"\x08\x00", b"\x08\x02") or content[-8:-4] != b"IEND":
        return None
    if any(chunk in content for chunk in PNG_EXTRAS):
        return None
    _check_size(int.from_bytes(content[16:20]), int.from_bytes(content[20:24]))
    return _with_opencv(content)


def _is_deep_colour(image: Image.Image, head: bytes) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data with 16 levels."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "JPEG2000":  # the size segment of its code stream gives the first channel's bits, less one
        return (size := head.find(b"\xff\x4f\xff\x51")) >= 0 and head[size + 42] & 0x7F > 7
    if image.format == "PPM":
        return any(tile.codec_name == "ppm" and tile.args[1] == 65535 for tile in image.tile)  # type: ignore[attr-defined]
    return image.format == "PNG" and head[24] == 16


def _with_opencv(content: bytes) -> np.ndarray:
    if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("it is damaged")
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(on_white(pixels, True) if pixels.shape[2] == 4 else pixels, cv2.COLOR_BGR2RGB)


def _deep_tiff(file: BinaryIO) -> np.ndarray | None:
    """None if it has 8 bits or fewer, which Pillow reads rightly."""
    import imagecodecs  # noqa: F401  (tifffile's decompressors; an export's requirements are read from its imports)
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        # Smaller pages are thumbnails, or the levels of a pyramid.
        if any(other.shape == page.shape and not other.aspage().is_mask for other in islice(tiff.pages, 1, 16)):
            raise ValueError(f"it has {len(tiff.pages)} pages, and gpnas reads one: save each image as its own file")
        grey = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
        alpha = tuple(page.extrasamples) in ((1,), (2,))
        if page.imagedepth > 1 or page.samplesperpixel > 5 or (grey and page.samplesperpixel - alpha not in (1, 3)):
            raise ValueError(f"it is a stack of shape {page.shape}, and gpnas reads one channel, or three")
        if page.bitspersample <= 8 and page.sampleformat == 1 and not (grey and page.samplesperpixel > 2):
            return None
        if not grey and page.photometric != tifffile.PHOTOMETRIC.RGB:
            raise ValueError(f"it has {page.bitspersample} bits and is neither grey nor RGB")
        pixels = np.atleast_3d(page.asarray())
        pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = _inverted(pixels, page.bitspersample)
        pixels = _numbers(pixels)
        if alpha or pixels.shape[2] > 3:
            pixels = on_white(pixels, alpha, premultiplied=tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
        return _upright(pixels, page.tags.valueof("Orientation"))


def _inverted(pixels: np.ndarray, bits: int) -> np.ndarray:
    return {"u": 2**bits - 1, "i": -1, "f": 1}[pixels.dtype.kind] - pixels


def _need(module: str, kind: str) -> None:
    if not find_spec(module):
        raise ValueError(f"{kind} needs the package {module}: install it, or gpnas with its `formats` extra")


def _heif(file: BinaryIO) -> Image.Image:
    _need("pillow_heif", "HEIC")
    import pillow_heif

    return pillow_heif.HeifImageFile(file)


def _dicom(file: BinaryIO) -> np.ndarray:
    """In the modality's own units, such as Hounsfield's. No viewing window is applied."""
    _need("pydicom", "DICOM")
    import pydicom

    record = pydicom.dcmread(file)
    if "PixelData" not in record and "FloatPixelData" not in record:
        raise ValueError("it holds no image")
    _check_size(record.Columns, record.Rows)
    if int(record.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it has {record.NumberOfFrames} frames, and gpnas reads one: save each as its own file")
    pixels = record.pixel_array
    if record.PhotometricInterpretation == "PALETTE COLOR":
        pixels = pydicom.pixels.apply_color_lut(pixels, record)[..., :3]
    elif record.PhotometricInterpretation == "MONOCHROME1":
        pixels = _inverted(pixels, record.BitsStored)
    if record.get("RescaleSlope") not in (None, 1) or record.get("RescaleIntercept") not in (None, 0):
        pixels = pydicom.pixels.apply_rescale(pixels, record)
    return _numbers(pixels)
