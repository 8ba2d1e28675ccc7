"""Reading, splitting and caching data."""

import gzip
import struct

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, shapes, write_folders

from gpnas.data import readers
from gpnas.data.cache import ArrayCache
from gpnas.data.dataset import prepare
from gpnas.data.decoding import decode
from gpnas.data.image_files import list_inputs
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError
from gpnas.tasks.classification import TASK as CLASSIFICATION

SPLITS = ("train", "validation", "test")


@pytest.fixture
def load(tmp_path_factory):
    return lambda source, **settings: prepare(
        readers.read(source),
        CLASSIFICATION,
        DataSettings(cross_validate_below=0, **settings),
        0,
        tmp_path_factory.mktemp("data"),
    )


def pixels(data, split):
    return data.images(split, 0, data.sizes[split])


def examples(data, *splits):
    return [
        (image.tobytes(), data.classes[label])
        for split in splits
        for image, label in zip(pixels(data, split), data.labels(split), strict=True)
    ]


def write_idx(path, array):
    raw = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)


@pytest.mark.parametrize("form", ["arrays", "channels first", "folders", "npz"])
def test_every_form_of_input_gives_the_same_examples(load, folders, tmp_path, form):
    x, y = shapes()
    np.savez(tmp_path / "data.npz", x=x, y=y)
    data = load(
        {
            "arrays": (x, y),
            "channels first": (x.transpose(0, 3, 1, 2), y),
            "folders": folders,
            "npz": tmp_path / "data.npz",
        }[form]
    )
    assert data.classes == CLASSES and data.format.shape == (12, 12, 3)
    assert sorted(examples(data, *SPLITS)) == sorted(
        (image.tobytes(), label) for image, label in zip(x, y, strict=True)
    )


def test_idx_files_keep_their_test_split(load, tmp_path):
    x, y = shapes()[0][..., 0], np.arange(180) % 3
    for name, rows in (("train-{}-ubyte.gz", np.s_[:150]), ("t10k-{}-ubyte", np.s_[150:])):
        write_idx(tmp_path / name.format("images-idx3"), x[rows])
        write_idx(tmp_path / name.format("labels-idx1"), y[rows])
    assert sorted(examples(load(tmp_path), "test")) == sorted(
        (image.tobytes(), label) for image, label in zip(x[150:], y[150:], strict=True)
    )


def test_a_standard_data_set_loads_through_keras(load, tmp_path, monkeypatch):
    """Against a stand-in for Keras, which would download the real thing."""
    (tmp_path / "keras.py").write_text(
        "import numpy, types\n"
        "def part(n): return numpy.random.randint(0, 255, (n, 28, 28), 'uint8'), numpy.arange(n) % 3\n"
        "fashion = types.SimpleNamespace(load_data=lambda: (part(60), part(20)))\n"
        "datasets = types.SimpleNamespace(fashion_mnist=fashion)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(UserError, match=r"could not load mnist.*--data"):
        load("mnist")
    data = load("fashion_mnist")
    assert data.format.shape == (28, 28, 1) and data.sizes == {"train": 51, "validation": 9, "test": 20}


def test_svhn_mat_files(load, tmp_path):
    from scipy.io import savemat

    x, y = shapes(120, 32)[0], np.arange(120) % 10 + 1
    for name, rows in (("train", np.s_[:90]), ("test", np.s_[90:]), ("extra", np.s_[:5])):
        savemat(tmp_path / f"{name}_32x32.mat", {"X": x[rows].transpose(1, 2, 3, 0), "y": y[rows, None]})
    data = load(tmp_path)
    assert sum(data.sizes.values()) == 120
    assert sorted(examples(data, "test")) == sorted(zip(map(np.ndarray.tobytes, x[90:]), y[90:] % 10, strict=True))
    (tmp_path / "test_32x32.mat").write_text("torn")
    with pytest.raises(UserError, match="test_32x32"):
        load(tmp_path)


def test_splits_are_stratified_and_so_are_their_prefixes(load):
    y = np.repeat([0, 1, 2], [700, 280, 20])
    data = load((shapes(1000)[0], y))
    for split in ("validation", "test"):
        assert np.bincount(data.labels(split)).tolist() == [105, 42, 3]
    assert np.abs(np.bincount(data.labels("train")[:100]) - [70, 28, 2]).max() <= 1


def test_identical_images_never_straddle_a_cut_even_under_two_labels(load):
    x, y = shapes(90)
    data = load((np.concatenate([x, x, x[:30]]), np.concatenate([y, y, y[1:31]])))
    train, validation, test = ({image for image, _ in examples(data, split)} for split in SPLITS)
    assert len(train) + len(validation) + len(test) == 90


def test_the_users_own_splits_are_kept(load, tmp_path):
    parts = {"Train": shapes(30, seed=1), "val": shapes(9, seed=2), "test": shapes(12, seed=3)}
    for name, part in parts.items():
        write_folders(tmp_path / name, *part)
    data = load(tmp_path)
    for split, (x, _) in zip(SPLITS, parts.values(), strict=True):
        assert {image for image, _ in examples(data, split)} == {image.tobytes() for image in x}


def test_a_class_may_be_called_train(load, tmp_path):
    x, _ = shapes(20)
    assert load(write_folders(tmp_path, x, ["train", "bus"] * 10)).classes == ("bus", "train")


def test_the_range_and_format_are_fitted_on_training_images_alone(load, tmp_path):
    x, y = shapes()
    grey = np.repeat(x[..., :1], 3, axis=3) / 25.0
    np.savez(tmp_path / "data.npz", x_train=grey, y_train=y, x_val=x / 20, y_val=y, x_test=x / 99 - 3, y_test=y)
    data = load(tmp_path / "data.npz")
    assert data.format.shape[2] == 1 and data.format.value_range == pytest.approx((grey.min(), grey.max()))
    assert (pixels(data, "train").min(), pixels(data, "train").max(), pixels(data, "test").max()) == (0, 1, 0)


def test_mixed_files_meet_at_one_capped_size(load, tmp_path):
    for number in range(12):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        image = Image.new("RGB", (200 + 4 * number, 100 + 2 * number), (number, 90, 200))
        image.convert(["RGB", "L", "P", "RGBA"][number % 4]).save(tmp_path / "ab"[number % 2] / f"{number}.PNG")
    (tmp_path / "a/._0.png").write_bytes(b"junk")
    data = load(tmp_path, max_side=64)
    assert data.format.shape == (32, 64, 3) and sum(data.sizes.values()) == 12


def test_sixteen_bit_files_keep_their_depth(tmp_path):
    Image.fromarray(np.array([[0, 1, 40000]], np.uint16)).save(tmp_path / "deep.png")
    assert decode(tmp_path / "deep.png").ravel().tolist() == [0, 1, 40000]


def test_one_hot_labels_are_read_as_classes(load):
    assert load((shapes()[0], np.eye(3)[np.arange(180) % 3])).classes == (0, 1, 2)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((shapes()[0], np.zeros(180)), "one class"),
        ((shapes()[0], np.arange(7)), "one label"),
        ((shapes()[0], np.linspace(0, 1, 180)), "whole numbers"),
        ((np.zeros((180, 64)), shapes()[1]), "must have shape"),
        ((np.full((180, 8, 8), np.nan), shapes()[1]), "not finite"),
        ((shapes()[0][:2], [0, 1]), "too few"),
        ("no/such/folder", "no data at"),
    ],
)
def test_bad_data_is_refused_with_its_cause(load, source, cause):
    with pytest.raises(UserError, match=cause):
        load(source)


def test_inputs_are_walked_in_order_and_spelt_as_given(tmp_path, monkeypatch):
    write_folders(tmp_path / "new", *shapes(4))
    monkeypatch.chdir(tmp_path)
    expected = ["new/down/0002.png", "./new/across/0000.png", "./new/across/0003.png", "./new/blob/0001.png"]
    assert list_inputs(["new/down/0002.png", "./new/"])[:4] == expected


def test_the_cache_stays_under_its_cap_and_keeps_what_is_in_use(tmp_path):
    caches = [ArrayCache(tmp_path, 400_000, writers=2) for _ in range(2)]
    computed = []
    for number in range(200):
        for key in ("hot", f"cold-{number}"):
            value = caches[number % 2].get(
                key, lambda key=key: computed.append(key) or np.full(10_000, len(key), np.uint8)
            )
            assert value[0] == len(key)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 400_000
    assert computed.count("hot") == 1
