"""Labels as people keep them: in folders, archives, manifests and data frames."""

import shutil
from pathlib import Path
from unicodedata import normalize

import numpy as np
import openpyxl
import pandas
import pytest
from PIL import Image
from support import CLASSES, shapes, write_folders

from gpnas.data import sheets, sources
from gpnas.data.dataset import prepare, read
from gpnas.data.image_files import find_images
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError
from gpnas.tasks.classification import TASK as CLASSIFICATION

OPTIONS = CLASSIFICATION, DataSettings(cross_validate_below=0), 0
IMAGES, LABELS = shapes(12)


def labelled(source):
    """Each split's labels by file name."""
    return {
        split: {Path(path).name: label for path, label in zip(part.images, part.labels.tolist(), strict=True)}
        for split, part in read(source, *OPTIONS).items()
    }


def notes(source):
    return " ".join(note for part in read(source, *OPTIONS).values() for note in part.notes)


def write_flat(folder, name="{:04}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(folder / name.format(number))


TRUTH = {f"{number:04}.png": label for number, label in enumerate(LABELS.tolist())}


@pytest.mark.parametrize(
    "folders",
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_set", "test_set"),
        ("archive/data/Training Data", "archive/data/TestImages"),
        ("train2017", "test/test"),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_splits_by_other_names_and_in_wrappers(tmp_path, folders, zipped):
    for folder in folders:
        write_folders(tmp_path / "data" / folder, IMAGES, LABELS)
    source = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data") if zipped else tmp_path / "data"
    assert labelled(source) == {"train": TRUTH, "test": TRUTH}


def test_a_zip_with_one_wrapper_gives_the_folders_pixels(tmp_path):
    write_folders(tmp_path / "data/photos", *shapes(30))
    given = [tmp_path / "data/photos", tmp_path / "data", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "data")]
    assert len({prepare(read(one, *OPTIONS), *OPTIONS, tmp_path / "out").fingerprint for one in given}) == 1


@pytest.mark.parametrize(
    ("classes", "loose"),
    [(".", "test"), (".", "Test_Images"), (".", "test/test"), ("train", "test"), ("train", "test/unknown")],
)
def test_a_folder_of_unlabelled_images_is_no_class(tmp_path, classes, loose):
    write_folders(tmp_path / classes, IMAGES, LABELS)
    write_flat(tmp_path / loose, "new{}.png")
    assert labelled(tmp_path) == {"train": TRUTH} and "12 images in" in notes(tmp_path)


def test_images_to_predict_beside_two_splits_are_left_out(tmp_path):
    for name in ("seg_train", "seg_test"):
        write_folders(tmp_path / name / name, IMAGES, LABELS)
    write_flat(tmp_path / "seg_pred/seg_pred")
    assert labelled(tmp_path) == {"train": TRUTH, "test": TRUTH} and "seg_pred" in notes(tmp_path)


@pytest.mark.parametrize("names", [("bullet_train", "test_tube", "cat"), ("valid", "invalid"), ("test", "control")])
def test_classes_that_only_sound_like_splits(tmp_path, names):
    write_folders(tmp_path, IMAGES, np.resize(names, 12))
    assert set(labelled(tmp_path)["train"].values()) == set(names)


@pytest.mark.parametrize("link", ["blob/up", "all"])
@pytest.mark.parametrize("target", ["data", ".", "data/down"])
def test_a_link_gives_no_image_another_class(tmp_path, link, target):
    root = write_folders(tmp_path / "data", IMAGES, LABELS)
    (root / link).symlink_to(tmp_path / target)
    assert labelled(root) == {"train": TRUTH} and len(find_images(root)) == 12


def test_a_class_may_be_a_link_to_elsewhere(tmp_path):
    root = write_folders(tmp_path / "data", IMAGES, LABELS)
    (root / "blob").symlink_to((root / "blob").rename(tmp_path / "store"))
    assert labelled(root) == {"train": TRUTH}


@pytest.mark.parametrize("missing", [None, np.nan, "", pandas.NA, "#N/A"])
@pytest.mark.parametrize("kind", [object, "string"])
def test_a_missing_label_in_a_data_frame_is_named(missing, kind):
    with pytest.raises(UserError, match="image 7 has none"):
        read((IMAGES, pandas.Series([*LABELS[:7], missing, *LABELS[8:]], dtype=kind)), *OPTIONS)


def test_pairs_from_a_generator_or_tf_data():
    import tensorflow as tf

    pairs = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS))
    for given in (zip(IMAGES, LABELS, strict=True), pairs, pairs.batch(5), (iter(IMAGES), iter(LABELS))):
        (part,) = read(sources.gathered(given), *OPTIONS).values()
        assert np.array_equal(part.images, IMAGES) and part.labels.tolist() == LABELS.tolist()


def manifest(folder, header, row, name="list.csv"):
    rows = [row.format(n=number, label=label) for number, label in enumerate(LABELS)]
    (folder / name).write_text("\n".join([header, *rows]), encoding="utf-8")
    return folder / name


def test_one_name_in_two_spellings_is_one_class_patient_and_file(tmp_path):
    write_flat(tmp_path / normalize("NFD", "é"), normalize("NFD", "ö{}.png"))
    labels, groups = ["é", normalize("NFD", "é"), "1", "1.0"] * 3, ["7", "7.0", "1.10", "1.1"] * 3
    rows = [f"é/ö{number}.png,{labels[number]},{groups[number]}" for number in range(12)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,patient", *rows]), encoding="utf-8")
    for source in (tmp_path / "list.csv", (IMAGES, labels, groups)):
        (part,) = read(source, *OPTIONS).values()
        assert set(part.labels) == {"é", "1"} and set(part.groups) == {"7", "1.10", "1.1"}
    assert all(Path(path).exists() for path in read(tmp_path / "list.csv", *OPTIONS)["train"].images)


@pytest.mark.parametrize(
    ("header", "row", "folder"),
    [
        ("id,label", "{n:04},{label}", "."),
        ("image_id,label", "{n:04}.png,{label}", "train_images"),
        ("id,label", "{n:04},{label}", "data/images"),
        ("id,path,label,notes", 'x,a/{n:04}.png,{label},"two lines,\nof notes"', "a"),
    ],
)
def test_manifests_that_name_their_images_loosely(tmp_path, header, row, folder):
    write_flat(tmp_path / folder)
    source = manifest(tmp_path, header, row)
    assert labelled(source) == {"train": TRUTH}
    assert Path(read(source, *OPTIONS)["train"].images[0]).parent == tmp_path / folder


def test_namesakes_are_told_apart_by_the_manifests_name_or_refused(tmp_path):
    for name in ("train", "test"):
        write_flat(tmp_path / name)
    (part,) = read(manifest(tmp_path, "id,label", "{n:04},{label}", "train.csv"), *OPTIONS).values()
    assert {Path(path).parent.name for path in part.images} == {"train"}
    with pytest.raises(UserError, match=r"0000 in .* could be .* or "):
        read(manifest(tmp_path, "id,label", "{n:04},{label}"), *OPTIONS)


def test_a_mask_does_not_stand_in_for_a_missing_image(tmp_path):
    write_flat(tmp_path / "masks"), write_flat(tmp_path)
    (tmp_path / "0003.png").unlink()
    (part,) = read(manifest(tmp_path, "path,label", "{n:04}.png,{label}"), *OPTIONS).values()
    assert part.images[3] == str(tmp_path / "0003.png")


def test_a_workbook(tmp_path):
    write_flat(tmp_path / "images", "{}.png")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Our slides"], [], ["Image ID", "Label"], *enumerate([1, 2.0] * 6)]:
        sheet.append(row)
    book.save(tmp_path / "list.xlsx")
    assert labelled(tmp_path / "list.xlsx") == {"train": {f"{at}.png": "12"[at % 2] for at in range(12)}}


def test_roboflows_table_by_itself_and_in_split_folders(tmp_path):
    for split in ("train", "valid"):
        write_flat(tmp_path / split)
        rows = [f"{name}, {', '.join(str(int(label == one)) for one in CLASSES)}" for name, label in TRUTH.items()]
        (tmp_path / split / "_classes.csv").write_text("\n".join([f"filename, {', '.join(CLASSES)}", *rows]))
    assert labelled(tmp_path) == {"train": TRUTH, "validation": TRUTH}
    assert labelled(tmp_path / "train/_classes.csv") == {"train": TRUTH}


def test_our_own_table_reads_back(tmp_path):
    write_folders(tmp_path / "data", shapes(30)[0], ["=1+1", "-x", "@y"] * 10)
    prepare(read(tmp_path / "data", *OPTIONS), *OPTIONS, tmp_path / "out")
    found = labelled(tmp_path / "out/splits.csv")
    assert {name: label for own in found.values() for name, label in own.items()} == labelled(tmp_path / "data")[
        "train"
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'path,label,notes\na.png,x,\nb.png,y,"5 mm\nc.png,x,\nd.png,y,', "line 3 .* quote"),
        (b'path,label,notes\na.png,x,"odd\nb.png,y,\nc.png,x,6"\nd.png,y,', "line 2 .* quote"),
        (b'path,label,notes\na,x,"odd\n' + b"b,y,\n" * 50_000, "line 2 .* quote"),
        (b"path,label\na.png,x\nb.png,#N/A", r"line 3 .* no label \(#N/A\)"),
        (b"picture;kind\na.png;x", "its columns are 'picture', 'kind'"),
        ("path,label\na.png,x".encode("utf-16"), 'save it as "CSV UTF-8"'),
        ("path,label\na.png,x".encode("utf-16-le"), 'save it as "CSV UTF-8"'),
        (b"," * sheets.MAX_LINE, "line that is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_manifest_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "list.csv", *OPTIONS)
