"""Run directories and exports of released formats, kept as they were written. Never regenerate them."""

import shutil

import pytest
from sklearn.datasets import load_digits
from support import ROOT, journal

import gpnas


@pytest.mark.parametrize("name", ["run", "onnx"])
def test_format_1_predicts(name):
    digits = load_digits()
    assert (gpnas.load(ROOT / "tests/released/1" / name).predict(digits.images) == digits.target).mean() > 0.9


def test_format_1_reports_and_resumes(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/1/run", tmp_path / "run")
    before = journal(run)
    assert before[0]["id"] in gpnas.report(run).read_text()
    assert gpnas.resume(run, trials=2, progress=False).trials == 2 and journal(run)[: len(before)] == before
