"""Near copies stay on one side of every split, and distinct images stay distinct."""

import io

import numpy as np
import pandas
import pytest
from PIL import Image, ImageEnhance
from sklearn.datasets import load_digits
from support import photos, shapes, write_folders

from gpnas.data import near_copies
from gpnas.data.dataset import prepare, read
from gpnas.data.settings import DataSettings
from gpnas.data.survey import Survey
from gpnas.tasks.classification import TASK as CLASSIFICATION

OPTIONS = CLASSIFICATION, DataSettings(cross_validate_below=0), 0
PHOTOS = photos(60, 96)


def saved(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


CHANGES = {
    "saved": lambda image: image,
    "resized": lambda image: image.resize((60, 70)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "tilted": lambda image: ImageEnhance.Brightness(image.rotate(12, Image.Resampling.BILINEAR)).enhance(0.8),
    "cropped": lambda image: image.crop((4, 7, 92, 95)),
}


def copies_of(images, change):
    return [saved(CHANGES[change](Image.fromarray(image))) for image in images]


def survey(images, **settings):
    options = CLASSIFICATION, DataSettings(cross_validate_below=0, **settings), 0
    return Survey(read((images, np.arange(len(images)) % 2), *options), *options)


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_is_tied_to_its_original_and_to_no_other(change):
    found = survey([*PHOTOS, *copies_of(PHOTOS, change)]).audit.copies
    assert found[:60].tolist() == list(range(60)) and np.mean(found[60:] == np.arange(60)) >= 0.95


def test_families_of_four_lie_on_one_side_unless_that_is_turned_off():
    images = [*PHOTOS, *(one for change in ("resized", "mirrored", "turned") for one in copies_of(PHOTOS, change))]
    for wanted in (True, False):
        rows = survey(images, near_copies=wanted).rows.values()
        assert (sum(len(set(own % 60)) for own in rows) == 60) == wanted


@pytest.mark.parametrize("images", [load_digits().images, shapes(600)[0]], ids=["digits", "shapes"])
def test_the_images_of_a_uniform_set_stay_distinct(images):
    assert len(set(survey(images).kin.tolist())) > 0.99 * len(images)


@pytest.mark.parametrize("count", [30, 60, 180])
def test_noisy_drawings_of_a_few_shapes_are_no_copies(count):
    assert len(set(survey(shapes(count)[0]).kin.tolist())) == count


def test_small_classes_that_are_each_uniform_are_no_families():
    noise = np.random.default_rng(0).integers(0, 6, (24, 96, 96, 3), np.uint8)
    assert len(set(survey(PHOTOS[np.arange(24) % 2] // 2 + noise).kin.tolist())) == 24


def test_the_work_grows_linearly(monkeypatch):
    compared, distances = [], near_copies.squared_distances
    monkeypatch.setattr(near_copies, "squared_distances", lambda a, b: compared.append(len(a) ** 2) or distances(a, b))
    totals = []
    for count in (2048, 16384):
        near_copies.neighbours(np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32), 24)
        totals.append(sum(compared) - sum(totals))
    assert totals[1] == 8 * totals[0]


def test_roboflows_siblings_are_known_by_name(tmp_path):
    for number, image in enumerate(shapes(60)[0]):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "ab"[number % 2] / f"{number % 20}_jpg.rf.{number:032x}.png")
    assert len(set(Survey(read(tmp_path, *OPTIONS), *OPTIONS).kin.tolist())) == 20


@pytest.mark.parametrize(("leaked", "sizes"), [(6, {"test": 14}), (20, {"test": 6})])
def test_copies_in_the_users_test_split_are_not_scored(tmp_path, leaked, sizes):
    labels = np.resize(["a", "b"], 40)
    write_folders(tmp_path / "data/train", PHOTOS[:40], labels)
    write_folders(
        tmp_path / "data/test", [*copies_of(PHOTOS[:leaked], "mirrored"), *PHOTOS[40 + leaked :]], labels[:20]
    )
    data = prepare(read(tmp_path / "data", *OPTIONS), *OPTIONS, tmp_path / "out")
    assert sizes.items() <= data.sizes.items() and f"so {leaked} held-out images are not used" in data.warnings[0]
    table = pandas.read_csv(tmp_path / "out/splits.csv")
    unused = table[table["split"] == "unused"]["path"]
    assert len(unused) == leaked and set(unused) == set(table["copy_of"].dropna())
    assert sum(len(part.labels) for part in read(tmp_path / "out/splits.csv", *OPTIONS).values()) == 60 - leaked
