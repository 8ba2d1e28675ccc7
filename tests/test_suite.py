"""The benchmark suite's bookkeeping, with nothing trained."""

import subprocess
import sys

import pytest
from support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
import rivals
import suite
from checkouts import Checkout


@pytest.fixture
def repository(tmp_path):
    def commit(path, text):
        (root / path).write_text(text)
        for arguments in (["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm", "a"]):
            subprocess.run(["git", *arguments], cwd=root, check=True)

    (root := tmp_path / "repository").joinpath("gpnas").mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    commit("gpnas/a.py", "1")
    return root, commit


def test_a_checkout_is_named_by_its_product_alone(repository, tmp_path):
    root, commit = repository
    names = [Checkout.find(str(root), tmp_path).name]
    for change in (commit, lambda path, text: (root / path).write_text(text * 2)):
        for path in ("README.md", f"gpnas/{len(names)}.py"):
            change(path, "new")
            names.append(Checkout.find(str(root), tmp_path).name)
    assert names[0] == names[1] != names[2] == names[3] and names[4].startswith(f"{names[3]}+")


def test_the_headline_is_a_geometric_mean_and_no_row_is_measured_twice(repository, tmp_path, monkeypatch, capsys):
    errors, calls = {"steel": (0.4, 0.1), "pcam": (0.2, 0.2)}, []

    def measure(checkout, source, arguments, folder):
        if len(calls) == 3 and not calls.append("stop"):
            raise KeyboardInterrupt
        calls.append((source, arguments[-1]))
        return {"error": errors[source]["random" in arguments], "images": 100, "trials": 1, "wall": 60}

    monkeypatch.setattr(suite, "measure", measure)
    monkeypatch.setattr(suite.suite_sets, "prepare", lambda name, *_: name)
    arguments = ["data", "--checkout", repository[0], "--baseline", repository[0], "--sets", *errors, "--out", tmp_path]
    arguments = [*map(str, arguments), "--", "--method", "random"]
    with pytest.raises(KeyboardInterrupt):
        suite.main(arguments)
    suite.main(arguments)
    assert len(calls) == len(set(calls)) == 5 and "**0.500**" in capsys.readouterr().out
    monkeypatch.setattr(suite, "machine", lambda: "another")
    suite.main(arguments)
    assert len(calls) == 9


def test_answers_are_scored_by_path():
    printed = "path,label,confidence\nb,x,1.0000\na,x,0.9500\nc,y,0.5500\nd,y,0.5500\n"
    scores = suite.score(printed, {"a": "x", "b": "y", "c": "y", "d": "y"})
    assert scores == {"error": 0.25, "calibration": pytest.approx((0.95 + 0.9) / 4)}


def test_each_contender_has_a_row_of_mean_errors(tmp_path, monkeypatch, capsys):
    def measure(rival, python, source, seconds, seed):
        return {"error": {"steel": 0.1, "pcam": 0.4}[source] * (0.5 + seed) / len(python), "images": 100, "wall": 61}

    monkeypatch.setattr(rivals, "measure", measure)
    monkeypatch.setattr(suite.suite_sets, "prepare", lambda name, *_: name)
    options = f"--contenders fastai autogluon --python fastai=a --python autogluon=ab --seeds 0 1 --out {tmp_path}"
    rivals.main(["data", *options.split(), "--sets", "steel", "pcam"])
    rows = capsys.readouterr().out.splitlines()[2:4]
    assert rows == ["| fastai | 10.0 | 40.0 | 20.0 |  | 61 |", "| autogluon | 5.0 | 20.0 | 10.0 |  | 61 |"]
