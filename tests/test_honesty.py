"""Scores that do not flatter, and probabilities that mean what they say."""

import json
import pickle
import shutil

import numpy as np
import pandas
import pytest
from PIL import Image
from scipy.special import softmax
from support import QUICK, TINY, photos, write_folders
from test_released import unpack

import gpnas
from gpnas.cli import main
from gpnas.exporting.check import Judge, compare, is_notably_worse
from gpnas.run.directory import Result
from gpnas.training.calibration import Calibration
from gpnas.training.clinical import report

PHOTOS = photos(150, 48)
LABELS = np.where(PHOTOS[..., 0].mean(axis=(1, 2)) > PHOTOS[..., 2].mean(axis=(1, 2)), "warm", "cold")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("honesty")
    write_folders(root / "data", PHOTOS[:120], LABELS[:120])
    return gpnas.train(TINY, root / "data", out=root / "run", workers=1, progress=False, **QUICK)


def test_evaluate_leaves_out_what_was_learnt_and_its_copies(run, tmp_path, capsys):
    model, data, tested = run.load(), run.directory.parent / "data", run.best.test
    gpnas.export(run.directory, tmp_path / "export")
    for one in (model, gpnas.load(tmp_path / "export"), pickle.loads(pickle.dumps(model))):
        scores = one.evaluate(data)
        assert (scores["images"], scores["seen"]) == (120, 120 - tested["images"])
        assert scores["confusion_matrix"] == tested["confusion_matrix"]
    rows = pandas.read_csv(run.directory / "splits.csv").query("split == 'train'")
    for path, label in zip(rows["path"], rows["label"], strict=True):
        (tmp_path / "again" / label).mkdir(parents=True, exist_ok=True)
        changed = Image.open(path).transpose(Image.Transpose.TRANSPOSE).resize((60, 60))
        changed.save(tmp_path / "again" / label / f"{path[-8:-4]}.jpg", quality=90)
    assert main(["evaluate", str(run.directory), str(tmp_path / "again")]) == 2
    assert f"learnt from all {len(rows)}" in capsys.readouterr().err
    assert model.evaluate((PHOTOS[120:], LABELS[120:]))["seen"] == 0


def test_a_released_run_knows_its_images_by_their_paths(tmp_path):
    unpack("gp", tmp_path)
    table = pandas.read_csv(path := tmp_path / "finished/splits.csv")
    table.assign(path=table["path"].str.replace(r".*/data/", f"{tmp_path}/data/", regex=True)).to_csv(path)
    scores = gpnas.load(tmp_path / "finished", trust=True).evaluate(tmp_path / "data")
    assert scores["seen"] >= (table["split"] != "test").sum() > 0


def test_an_unknown_class_is_named_and_counts_as_wrong(run):
    model, labels = run.load(), LABELS[120:].astype("U9")
    right, labels[:6] = model.predict(PHOTOS[120:]) == labels, "lukewarm"
    scores = model.evaluate((PHOTOS[120:], labels))
    assert scores["unknown_classes"] == ["lukewarm"] and scores["accuracy"] == right[6:].sum() / 30


def test_the_estimate_comes_first_with_its_count_and_interval(run, capsys):
    main(["show", str(run.directory)])
    value, low, high, images = (run.best.estimate[key] for key in ("value", "low", "high", "images"))
    assert low < value == run.best.test["accuracy"] <= high
    assert f"Expect accuracy {value:.1%} ({low:.1%} to {high:.1%}; n={images})" in capsys.readouterr().out


def test_a_released_runs_interval_is_widened(tmp_path):
    unpack("random", tmp_path)
    assert json.loads((tmp_path / "finished/result.json").read_text())["best"]["test"]["intervals"]["accuracy"] == [
        1,
        1,
    ]
    assert Result.read(tmp_path / "finished").best.estimate["low"] < 0.85


def test_no_interval_closes_up_on_a_few_right_answers():
    labels = np.arange(6) % 2
    intervals = report(labels, 0.1 + 0.8 * np.eye(2)[labels], "ab")["intervals"]
    assert [name for name, (low, _) in intervals.items() if low > 0.68] == []


@pytest.mark.parametrize(("images", "size", "accuracy"), [(6, 1, 0.68), (12, 1, 0.95), (200, 20, 0.8)])
def test_intervals_cover_the_truth(images, size, accuracy):
    rng, labels, covered = np.random.default_rng(0), np.arange(images) % 2, []
    for _ in range(100):
        right = rng.random(images) < np.repeat(rng.beta(3 * accuracy, 3 - 3 * accuracy, images // size), size)
        found = report(labels, np.eye(2)[np.where(right, labels, 1 - labels)], "ab", kin=np.arange(images) // size)
        covered.append(
            [low <= accuracy <= high for low, high in map(found["intervals"].get, ("accuracy", "sensitivity"))]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_calibration_undoes_softness_and_rebalancing():
    rng, shares = np.random.default_rng(0), np.array([0.6, 0.3, 0.1])
    labels = rng.choice(3, 4000, p=shares)
    evidence = 1.5 * (rng.normal(size=(4000, 3)) + 1.5 * np.eye(3)[labels])
    truth, raw = softmax(evidence + np.log(shares), axis=1), softmax(evidence / 2, axis=1)
    found = Calibration.fit(raw[:2000], labels[:2000], shares * 1000, 1.0).apply(raw[2000:])
    assert np.abs(found - truth[2000:]).mean() < 0.015 < 0.1 < np.abs(raw - truth).mean()


def test_a_few_right_answers_do_not_make_it_certain():
    labels = np.arange(6) % 2
    raw = 0.2 + 0.6 * np.eye(2)[labels]
    assert 0.8 < Calibration.fit(raw, labels, np.array([9, 9]), 0.5).apply(raw).max() < 0.95


def test_a_rare_class_has_its_true_probability_and_is_still_named(tmp_path):
    def draw(seed):
        rng, rare = np.random.default_rng(seed), np.arange(3000) % 10 == 0
        return np.uint8(rng.normal(100 + 15 * rare, 10)[:, None, None] + rng.normal(0, 2, (3000, 8, 8))), rare

    settings = {"out": tmp_path / "run", "workers": 1, "progress": False, **QUICK}
    model = gpnas.train("learner(image, batch_norm(global_avg_pool(data)))", draw(0), **settings).load()
    images, rare = draw(1)
    assert model.predict_proba(images)[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    assert model.predict(images)[rare].mean() > 0.65 > 0.4 > model.predict_proba(images)[rare].argmax(axis=1).mean()


@pytest.mark.parametrize(("objective", "worse"), [("error", False), ("balanced_error", True), ("mine", True)])
def test_int8_is_judged_by_the_first_objective(run, objective, worse):
    labels = (np.arange(200) < 6).astype(int)
    original, blunt = np.eye(2)[labels], np.eye(2)[np.where(np.arange(200) < 3, 0, labels)]
    own = (lambda outcome: 1 - outcome.probabilities[:6, 1].mean()) if objective == "mine" else None
    assert (
        is_notably_worse(compare(original, blunt, run.load(), Judge(labels, run.best, objective, own), True)) == worse
    )


def test_a_damaged_checkpoint_is_trained_again(run, tmp_path):
    copy = shutil.copytree(run.directory, tmp_path / "run")
    for path in (copy / "checkpoints").iterdir():
        path.write_bytes(path.read_bytes()[:300])
    state = json.loads((copy / "state.json").read_text())
    (copy / "state.json").write_text(json.dumps({**state, "finished": False}))
    shutil.rmtree(copy / "models")
    again = gpnas.resume(copy, progress=False)
    assert again.best.validation["accuracy"] >= run.best.validation["accuracy"] - 0.12 > 0.6
