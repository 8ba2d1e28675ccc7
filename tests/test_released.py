"""Run directories and exports of released formats, as released/freeze.py wrote them. Never regenerate them."""

import json
import pickle
import shutil
import tarfile

import numpy as np
import pandas
import pytest
from released.freeze import EXPORTS, RUNS, answer
from sklearn.datasets import load_digits
from support import FULL, ROOT, journal

import gpnas

RELEASED = ROOT / "tests/released/1"


def unpack(name, folder):
    with tarfile.open(RELEASED / f"{name}.tar.xz") as archive:
        archive.extractall(folder)
    with np.load(folder / "answers.npz") as answers:
        return dict(answers)


def data_in(folder):
    return next(folder.glob("data*"))


def same(model, answers, key):
    """Int8 arithmetic may round otherwise on another processor."""
    return np.allclose(answer(model, answers["inputs"]), answers[key], atol=0.03 if "int8" in key else 1e-4)


@pytest.mark.parametrize("name", ["run", "onnx"])
def test_a_model_of_the_digits_predicts(name):
    digits = load_digits()
    assert (gpnas.load(RELEASED / name).predict(digits.images) == digits.target).mean() > 0.9


def test_a_run_on_the_digits_takes_a_larger_budget(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    before = journal(run)
    assert gpnas.resume(run, trials=2, progress=False).trials == 2 and journal(run)[: len(before)] == before


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_predicts_the_same_reports_and_exports(name, tmp_path):
    answers, run = unpack(name, tmp_path), tmp_path / "finished"
    front = [one["id"] for one in json.loads((run / "result.json").read_text())["front"]]
    assert all(same(gpnas.load(run, pick, trust=True), answers, pick) for pick in front)
    (run / "report.html").unlink()
    assert front[-1] in gpnas.report(run).read_text()
    kind = "onnx" if name == "gp" or (FULL and "task" not in RUNS[name]) else "keras"
    gpnas.export(run, tmp_path / "new", format=kind, data=data_in(tmp_path), trust=True)
    assert same(pickle.loads(pickle.dumps(gpnas.load(tmp_path / "new", trust=True))), answers, front[0])
    assert ("non-commercial" in (tmp_path / "new/README.md").read_text()) == (name == "backbone")


@pytest.mark.parametrize(("name", "export"), [(name, one) for name, own in EXPORTS.items() for one in own])
def test_an_export_predicts_the_same(name, export, tmp_path):
    answers = unpack(name, tmp_path)
    assert same(gpnas.load(tmp_path / "exports" / export, trust=True), answers, export)


@pytest.mark.parametrize("name", RUNS if FULL else ["gp", "frame-prediction"])
def test_a_killed_run_resumes_on_the_same_splits(name, tmp_path, request):
    if name == "backbone":
        request.getfixturevalue("mobilenet")
    unpack(name, tmp_path)
    run, finished = tmp_path / "killed", json.loads((tmp_path / "finished/result.json").read_text())
    before = journal(run)
    assert before and not (run / "result.json").exists()
    result = gpnas.resume(run, data=data_in(tmp_path), trust=True, progress=False)
    assert journal(run)[: len(before)] == before and result.trials == finished["trials"]
    assert result.best.test["images"] == finished["best"]["test"]["images"]
    if "task" not in RUNS[name]:
        sides = [pandas.read_csv(one / "splits.csv")["split"].tolist() for one in (run, tmp_path / "finished")]
        assert sides[0] == sides[1] and result.best.test["accuracy"] >= finished["best"]["test"]["accuracy"] - 0.2


def test_a_pickled_estimator_predicts_the_same(tmp_path):
    answers = unpack("estimator", tmp_path)
    fitted = pickle.loads((tmp_path / "estimator.pickle").read_bytes())
    assert np.allclose(fitted.predict_proba(answers["inputs"]), answers["probabilities"], atol=1e-4)
    assert pickle.loads(pickle.dumps(fitted)).predict(answers["inputs"]).tolist() == answers["labels"].tolist()
