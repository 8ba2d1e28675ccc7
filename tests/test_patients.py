"""Groups, manifests, BreakHis and BACH: nothing on both sides of a split."""

import csv
import json
import logging
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from support import ROOT, shapes, write_folders

import gpnas
from gpnas.data.dataset import prepare, read
from gpnas.data.patients import LABELS
from gpnas.data.settings import DataSettings
from gpnas.data.splits import hold_out
from gpnas.errors import UserError
from gpnas.methods import METHODS
from gpnas.tasks.classification import TASK as CLASSIFICATION

SHARED = ROOT.parent / "shared/data"
RNG = np.random.default_rng(0)


def table(folder):
    with (folder / "splits.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def load(tmp_path_factory):
    def run(source, seed=0, **settings):
        options = CLASSIFICATION, DataSettings(cross_validate_below=0, **settings), seed
        data = prepare(read(source, *options), *options, tmp_path_factory.mktemp("data"))
        return data, table(data.folder)

    return run


def sides(rows, key):
    found = defaultdict(set)
    for row in rows:
        found[key(row)].add(row["split"])
    assert set().union(*found.values()) == {"train", "validation", "test"}
    return max(map(len, found.values()))


def save(path, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RNG.integers(0, 255, (*size, 3), np.uint8)).save(path)


@pytest.fixture(scope="module")
def breakhis(tmp_path_factory):
    """As distributed. Each case has two slides."""
    root = tmp_path_factory.mktemp("BreaKHis_v1")
    for number, (code, subtype) in enumerate(LABELS["subtype"].items()):
        kind = "B" if number < 4 else "M"
        for slide in (f"{number}{case}{letters}" for case in range(100, 104) for letters in ("AB", "CD")):
            for zoom in (40, 400):
                folder = f"{LABELS['binary'][kind]}/SOB/{subtype}/SOB_{kind}_{code}_14-{slide}/{zoom}X"
                save(root / "histology_slides/breast" / folder / f"SOB_{kind}_{code}-14-{slide}-{zoom}-001.png")
    return root


@pytest.mark.parametrize("method", METHODS)
def test_no_method_sees_a_patient_on_both_sides(search, method):
    groups = [f"=patient {number // 9}" for number in range(180)]
    rows = table(search(method=method, trials=2, groups=groups, **{"data.test": 0.15}).directory)
    assert sides(rows, lambda row: row["group"]) == 1 and rows[0]["group"] == "'=patient 0"


def test_changed_groups_are_refused_on_resume(search):
    directory = search(trials=2, groups=np.arange(180) // 9).directory
    with pytest.raises(UserError, match="data has changed"):
        gpnas.resume(directory, trials=3, data=shapes(side=32), progress=False)


@pytest.mark.parametrize("seed", range(25))
def test_cuts_keep_mixed_uneven_groups_whole_and_every_class_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    kin = np.repeat(np.arange(40), rng.integers(1, 60, 40))
    labels = np.where(rng.random(len(kin)) < 0.7, kin % 4, 0)
    kept, held = hold_out(np.arange(len(kin)), labels, kin, len(kin) // 5, 2, rng)
    assert not set(kin[kept]) & set(kin[held]) and len(kept) + len(held) == len(kin)
    assert set(labels[kept]) == set(labels[held]) == {0, 1, 2, 3} and 0.1 < len(held) / len(kin) < 0.3


def test_a_copy_ties_two_patients_together(load):
    x, y = shapes()
    x[9::18] = x[::18]
    for seed in range(3):
        _, rows = load((x, y, np.arange(180) // 9), seed)
        assert sides(rows, lambda row: int(row["group"]) // 2) == 1


@pytest.mark.parametrize(("labels", "classes"), [(None, 2), ("binary", 2), ("subtype", 8)])
def test_breakhis_as_distributed(load, breakhis, labels, classes):
    data, rows = load(breakhis, labels=labels)
    assert len(data.classes) == classes and len(rows) == 128 and not data.warnings
    assert all(f"/{row['label']}/" in row["path"] for row in rows)
    assert sides(rows, lambda row: row["path"].split("-14-")[1][:4]) == 1


def test_breakhis_at_one_magnification_joined_with_bach(load, breakhis, tmp_path):
    for name in ("Benign", "InSitu", "Invasive", "Normal"):
        for number in range(4):
            save(tmp_path / name / f"{number}.tif", (384, 512))
    data, rows = load([tmp_path, breakhis], labels="subtype", magnification="400X")
    assert len(data.classes) == 12 and len(rows) == 16 + 64 and not any("/40X/" in row["path"] for row in rows)
    assert len(set(data.patients("test"))) == 12
    assert load([breakhis, tmp_path])[0].classes == ("InSitu", "Invasive", "Normal", "benign", "malignant")


def test_the_command_joins_roots(search, breakhis, folders):
    from gpnas.cli import main

    out = search(data=[breakhis, folders], trials=1).directory
    arguments = ["--trials", "1", "--set", "backbones=[]", "--out", f"{out}-2"]
    assert main(["run", "--data", str(breakhis), "--data", str(folders), *arguments]) == 0
    assert table(out) == table(out.with_name("run-2")) and len(table(out)) == 128 + 180


@pytest.mark.parametrize("pattern", [r"^p(\d+)_", r"^p\d+", r"(p)(?P<patient>\d+)", r"/(\d+)/"])
def test_a_pattern_finds_patients(load, tmp_path, pattern):
    for number in range(60):
        save(tmp_path / "ab"[number % 2] / str(number // 6) / f"p{number // 6}_{number}.png")
    _, rows = load(tmp_path, group=pattern)
    assert sides(rows, lambda row: row["path"].split("/")[-2]) == 1 and len({row["group"] for row in rows}) == 10


MANIFESTS = {
    "plain": lambda rows: "\n".join(["path,label,group", *map(",".join, rows)]),
    "tabs": lambda rows: "\n".join(["File Name\tClass\tPatient ID", *map("\t".join, rows)]),
    "spreadsheet": lambda rows: "\r\n".join(
        [
            "\ufeffBiopsies, 2024;;",
            ";;",
            "PATH;Label;Patient;",
            *(";".join(row).replace("/", "\\") for row in rows),
            ";;",
        ]
    ),
}


@pytest.fixture
def listed(tmp_path):
    rows = [(f"images/{number}.png", ("007", "NA")[number % 2], f"é{number // 4}") for number in range(40)]
    for path, _, _ in rows:
        save(tmp_path / path)
    return rows


@pytest.mark.parametrize("form", MANIFESTS)
def test_manifests_as_people_save_them(load, tmp_path, listed, form):
    (tmp_path / "list.csv").write_bytes(MANIFESTS[form](listed).encode())
    data, rows = load(tmp_path / "list.csv")
    assert [(row["path"], row["label"], row["group"]) for row in rows] == [
        (str(tmp_path / a), b, c) for a, b, c in listed
    ]
    assert data.classes == ("007", "NA") and sides(rows, lambda row: row["group"]) == 1
    assert sorted(load(data.folder / "splits.csv", seed=5)[1], key=str) == sorted(rows, key=str)


def test_a_manifests_column_by_name(load, tmp_path, listed):
    (tmp_path / "list.csv").write_text("\n".join(["path,label,Donor", *map(",".join, listed)]), encoding="utf-8")
    assert load(tmp_path / "list.csv")[0].patients("test") is None
    assert sides(load(tmp_path / "list.csv", group="donor")[1], lambda row: row["group"]) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a.png,cat", "header row"),
        (b"path,label\n", "no images"),
        (b"path,label\na.png,", "line 2 .* no label"),
        (b"path,label\na.png,cat,dog", "more cells"),
        (b"path,class,target\na.png,cat,1", "class, target"),
        (b"path,label,group,patient\na.png,cat,1,2", "data.group"),
        (b"path,label,split\na.png,cat,holdout", "holdout"),
        (b"path,label\n\xe9.png,cat", "UTF-8"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(load, tmp_path, text, cause):
    (tmp_path / "list.csv").write_bytes(text)
    with pytest.raises(UserError, match=cause):
        load(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (np.arange(180) % 3, "too few patients.* across has 1"),
        (np.arange(180) // 90, "too few patients.* validation"),
        (np.where(np.arange(180) % 3, np.arange(180), 0), "across has 1"),
        (np.arange(7), "one group"),
        ([None, *range(179)], "image 0 has none"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(load, groups, cause):
    with pytest.raises(UserError, match=cause):
        load((*shapes(), groups))


def test_a_class_of_two_patients_is_tested_and_its_gap_reported(load):
    numbers = np.arange(180)
    data, _ = load((*shapes(), np.where(numbers % 3, numbers, -1 - numbers % 2)))
    assert 0 in data.labels("test") and "validation split lacks 1 of the classes" in data.warnings[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"group": "^p"}, "finds no group in across/0000.png"),
        ({"group": "("}, "not a regular expression"),
    ],
)
def test_settings_that_do_not_suit_the_files(load, folders, settings, cause):
    with pytest.raises(UserError, match=cause):
        load(folders, **settings)


def test_a_breakhis_setting_on_other_files_is_reported(load, folders, caplog):
    assert len(load(folders, labels="subtype")[0].classes) == 3 and "data.labels has no effect" in caplog.text


def test_a_patient_on_both_sides_of_the_users_split_is_refused(load, tmp_path):
    for number in range(24):
        split = "train" if number < 20 else "test"
        save(tmp_path / split / "ab"[number % 2] / f"SOB_B_A-14-{number % 10}-40-{number:03}.png")
    with pytest.raises(UserError, match=r"14-0 is in (train and test|test and train)"):
        load(tmp_path)
    assert load(tmp_path, group=False)[0].sizes["test"] == 4


def test_copies_across_the_users_split_or_under_two_labels_are_reported(search, tmp_path, caplog):
    x, y = shapes(30)
    write_folders(tmp_path / "data/train", x, y)
    write_folders(tmp_path / "data/test", [x[0], *shapes(5, seed=1)[0]], y[:6])
    Image.fromarray(x[1]).save(tmp_path / "data/train/down/again.png")
    with caplog.at_level(logging.WARNING):
        result = search(data=tmp_path / "data", trials=1)
    straddling, conflicting = json.loads((result.directory / "result.json").read_text())["warnings"]
    assert "two sides" in straddling and "test/across/0000.png" in straddling and straddling in caplog.text
    assert "conflicting labels" in conflicting and "again.png" in conflicting
    assert sum(bool(row["copy_of"]) for row in table(result.directory)) == 2


@pytest.mark.skipif(not (SHARED / "steel-defects").exists(), reason="needs GC10-DET in ../shared/data/steel-defects")
def test_the_steel_manifest_loads_as_it_is():
    (part,) = read(SHARED / "steel-defects/defect_ten_log.csv", CLASSIFICATION, DataSettings(), 0).values()
    assert len(part.images) == 2306 and len(set(part.labels)) == 10
