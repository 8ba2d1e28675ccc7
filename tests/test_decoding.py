"""One reader for files, PIL images and arrays, and the scale of what a model is given."""

import io
import struct

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from support import ROOT, photos, shapes

import gpnas
from gpnas.data import decoding
from gpnas.data.dataset import prepare, read
from gpnas.data.decoding import decode
from gpnas.data.images import as_images, read_blocks, to_unit
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError
from gpnas.tasks.classification import TASK as CLASSIFICATION

PHOTO = photos(1, 64)[0][:48]
DEEP = PHOTO * np.uint16(16) + 3
RGBA = np.dstack([PHOTO, np.tile(np.linspace(0, 255, 64).astype(np.uint8), (48, 1))])


def one(source):
    return next(read_blocks(as_images([source]), 224))[0]


@pytest.mark.parametrize("case", ["P.png", "CMYK.tif", "RGBA.png", "LA.png", "1.png", "RGB.jpg", "L.png", "RGB.png"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_pil_image_gives_what_its_file_does_and_is_left_alone(tmp_path, case, orientation):
    exif, path = Image.Exif(), tmp_path / case
    exif[0x0112] = orientation
    Image.fromarray(RGBA).convert(path.stem).save(path, **{"exif": exif} if orientation > 1 else {})
    loaded = Image.open(path)
    loaded.load()
    before, upright = loaded.tobytes(), ImageOps.exif_transpose(Image.open(path))
    for image in (Image.open(path), loaded, upright, Image.open(io.BytesIO(path.read_bytes()))):
        assert np.array_equal(one(image), one(path))
    assert loaded.tobytes() == before


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_does(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PHOTO).save(path := tmp_path / "a.png", exif=exif)
    assert np.array_equal(decode(path), ImageOps.exif_transpose(Image.open(path)))


def test_alpha_in_an_array_is_laid_on_white_as_a_files_is(tmp_path):
    Image.fromarray(RGBA).save(path := tmp_path / "a.png")
    assert np.array_equal(one(RGBA), one(path)) and np.allclose(one(RGBA / 255), one(path) / 255, atol=0.005)
    with pytest.raises(UserError, match="not alpha"):
        one(RGBA * np.uint16(9))


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("planar", [False, True])
def test_a_deep_tiff_keeps_every_bit(tmp_path, compression, planar):
    pixels, layout = (DEEP.transpose(2, 0, 1), "separate") if planar else (DEEP, "contig")
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", planarconfig=layout, compression=compression)
    assert np.array_equal(decode(tmp_path / "a.tif"), DEEP) and np.array_equal(
        one(Image.open(tmp_path / "a.tif")), DEEP
    )


@pytest.mark.parametrize("grey", [PHOTO[..., :1], DEEP[..., :1]], ids=["8", "16"])
def test_a_tiff_whose_zero_is_white(tmp_path, grey):
    tifffile.imwrite(tmp_path / "a.tif", ~grey[..., 0], photometric="miniswhite")
    assert np.array_equal(decode(tmp_path / "a.tif"), grey)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int32"])
def test_a_tiff_of_other_numbers(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", PHOTO.astype(kind) - 9, photometric="rgb")
    assert np.array_equal(decode(tmp_path / "a.tif"), PHOTO - 9.0)


def test_a_stack_is_refused_by_name_but_a_thumbnail_is_no_page(tmp_path):
    pages = [Image.fromarray(PHOTO[..., 0])] * 5
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    tifffile.imwrite(tmp_path / "bands.tif", np.stack(pages), photometric="minisblack", planarconfig="separate")
    for name, cause in (("pages.tif", "5 pages"), ("bands.tif", "stack")):
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            decode(tmp_path / name)
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=[pages[0].resize((8, 6))])
    assert np.array_equal(decode(tmp_path / "a.tif"), PHOTO[..., :1])


def write_dicom(path, pixels, photometric, **tags):
    record = pydicom.Dataset()
    record.set_pixel_data(pixels, photometric, 8 if pixels.dtype == np.uint8 else 12)
    record.update({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, **tags})
    record.save_as(path, enforce_file_format=True)


WRITERS = {
    "a.heic": lambda path: pillow_heif.from_pillow(Image.fromarray(PHOTO)).save(path, quality=95),
    "a.avif": lambda path: Image.fromarray(PHOTO).save(path, quality=95),
    "a.jp2": lambda path: Image.fromarray(PHOTO).save(path),
    "a.dcm": lambda path: write_dicom(path, PHOTO, "RGB"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_of_phones_and_hospitals(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert np.abs(decode(tmp_path / name).astype(int) - PHOTO).mean() < 8


@pytest.mark.parametrize("name", ["a.heic", "a.dcm"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=f"{name}.*`formats` extra"):
        decode(tmp_path / name)


def test_dicom_is_read_in_its_own_units(tmp_path):
    grey = np.ascontiguousarray(DEEP[..., 0])
    write_dicom(tmp_path / "x-ray.dcm", 4095 - grey, "MONOCHROME1")
    write_dicom(tmp_path / "ct.dcm", grey, "MONOCHROME2", RescaleSlope=2, RescaleIntercept=-1000)
    write_dicom(tmp_path / "film.dcm", np.stack([grey] * 2), "MONOCHROME2")
    assert np.array_equal(decode(tmp_path / "x-ray.dcm")[..., 0], grey)
    assert np.array_equal(decode(tmp_path / "ct.dcm")[..., 0], 2.0 * grey - 1000)
    with pytest.raises(UserError, match="2 frames"):
        decode(tmp_path / "film.dcm")


def test_deep_colour_in_other_formats(tmp_path):
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(DEEP, reversible=True))
    cv2.imwrite(tmp_path / "a.ppm", DEEP[..., ::-1])
    cv2.imwrite(tmp_path / "a.png", np.dstack([DEEP[..., ::-1], np.full((48, 64), 65535, np.uint16)]))
    assert [path.name for path in tmp_path.iterdir() if not np.array_equal(decode(path), DEEP)] == []


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(tmp_path, progressive):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole, content = decode(path), path.read_bytes()
    path.write_bytes(content[:-2])
    assert np.array_equal(decode(path), whole)
    path.write_bytes(content[:-40])
    with pytest.raises(UserError, match=r"a\.jpg"):
        decode(path)


def test_an_exif_tag_of_the_wrong_type_does_no_harm(tmp_path):
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "a.jpg", exif=exif, quality=98)
    assert np.abs(decode(tmp_path / "a.jpg").astype(int) - PHOTO).mean() < 8


BYTES = shapes(30)[0]
BYTES[:, 0, :2] = [[0], [255]]
FORMS = {
    "8 bits": BYTES,
    "0..1": BYTES / 255,
    "0..255": BYTES * 1.0,
    "integers": BYTES.astype(np.int64),
    "16 bits": BYTES * np.uint16(257),
}


def format_for(images, folder):
    options = CLASSIFICATION, DataSettings(), 0
    return prepare(read((images, shapes(30)[1]), *options), *options, folder).format


def seen_by(image_format, images):
    return to_unit(image_format.conform(next(read_blocks(images, 224, None, image_format.convert))))


@pytest.mark.parametrize("trained", ["8 bits", "0..1", "0..255"])
@pytest.mark.parametrize("given", FORMS)
def test_the_usual_scales_all_give_the_same_picture(tmp_path, trained, given):
    assert np.allclose(seen_by(format_for(FORMS[trained], tmp_path), FORMS[given]), BYTES / 255, atol=1e-5)


def test_an_image_is_read_alike_whatever_its_neighbours(tmp_path):
    image_format, batch = format_for(BYTES, tmp_path), BYTES[:4] / 255
    batch[0, 0, 1], batch[1] = 1.0000001, BYTES[1]
    assert np.allclose(seen_by(image_format, batch), BYTES[:4] / 255)
    assert np.allclose(seen_by(image_format, BYTES // 32 * np.uint16(257)), BYTES // 32 / 255)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (BYTES, BYTES * np.uint16(16)),
        (BYTES, BYTES / 64 - 2),
        (BYTES, BYTES / 100),
        (BYTES, (BYTES > 99) * 1.0),
        (BYTES / 16, BYTES),
        (BYTES / 16, BYTES / 255),
        (BYTES * np.uint16(16), BYTES * np.uint16(257)),
        (BYTES * np.uint16(16), BYTES * 1.0),
    ],
)
def test_an_unclear_scale_stops_with_both_ranges(tmp_path, trained, given):
    with pytest.raises(UserError, match=r"image 0: its values run from .* learnt from .* unclear"):
        seen_by(format_for(trained, tmp_path), given)


def test_a_dark_image_like_some_in_training_is_not_brightened(tmp_path):
    trained = BYTES * 1.0
    trained[::3] /= 255
    assert np.allclose(seen_by(format_for(trained, tmp_path), trained), trained / 255)


def test_a_model_takes_one_image_or_any_iterable(tmp_path):
    import tensorflow as tf

    model, digits = gpnas.load(ROOT / "tests/released/1/onnx"), load_digits().images[:9].astype(np.float32)
    for number, image in enumerate(digits):
        Image.fromarray(image).save(tmp_path / f"{number}.tif")
    expected, pairs = model.predict(digits).tolist(), tf.data.Dataset.from_tensor_slices((digits, range(9)))
    assert model.predict(Image.fromarray(digits[3])).tolist() == expected[3:4]
    assert sorted(model.predict(tmp_path.glob("*.tif"))) == sorted(expected)
    for given in (iter(digits), map(Image.fromarray, digits), pairs, pairs.batch(4)):
        assert model.predict(given).tolist() == expected
    with pytest.raises(UserError, match="never ends"):
        model.predict(pairs.repeat())


@pytest.mark.parametrize("kind", ["png", "unassalpha", "assocalpha"])
def test_a_deep_file_that_is_nowhere_opaque_is_laid_on_white(tmp_path, kind):
    colour = np.full((8, 8, 3), 10_000 if kind == "assocalpha" else 50_000, np.uint16)
    pixels, path = np.dstack([colour, np.full((8, 8), 65535 // 5, np.uint16)]), tmp_path / "a.png"
    if kind == "png":
        cv2.imwrite(str(path), pixels)
    else:
        tifffile.imwrite(path := tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[kind])
    assert (decode(path) == 10_000 + 65535 * 4 // 5).all()
