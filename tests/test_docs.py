"""The generated pages are current, and the docs' trees and links hold."""

import random
import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
from deap import algorithms, base, benchmarks, creator, tools
from support import ROOT, journal, shapes, write_folders

import gpnas
from gpnas import config
from gpnas.cli import build_parser
from gpnas.methods.gp import RATES
from gpnas.registry import built_in
from gpnas.trees.parser import parse
from gpnas.trees.space import Space

DOCS = ROOT / "docs"


def test_the_configuration_page_is_current():
    assert runpy.run_path(DOCS / "make_configuration.py")["page"]() == (DOCS / "configuration.md").read_text()


def test_the_primitives_page_is_current():
    assert "\n".join(runpy.run_path(DOCS / "make_primitives.py")["reference"]()) in (DOCS / "primitives.md").read_text()


def test_the_method_page_has_a_valid_tree_and_the_real_rates():
    page = (DOCS / "gp.md").read_text()
    assert parse(Space(built_in()), re.search(r"```python\n(.*?)```", page, re.S)[1])
    rows = re.findall(r"^\| (`.*?`) \| ([\d.]+) \|", page, re.M)
    assert {name: float(rate) for names, rate in rows for name in re.findall(r"\w+", names)} == RATES


def test_the_closed_form_page_has_a_valid_tree():
    assert parse(Space(built_in()), re.search(r"```python\n(.*?)```", (DOCS / "closed-form.md").read_text(), re.S)[1])


def test_the_examples_of_cells_and_organs_run(search, tmp_path):
    text, settings = re.findall(r"```(?:python|yaml)\n(.*?)```", (DOCS / "sane.md").read_text(), re.S)
    (tmp_path / "cells.yaml").write_text(settings)
    assert search("text", method="sane", sane={"seeds": [text]}, trials=1).best.expression.startswith("body(clahe(")
    assert any(
        "light(" in one["expression"] for one in journal(search(config=tmp_path / "cells.yaml", trials=9).directory)
    )


def test_the_examples_of_eosa_run(search):
    text, loop = re.findall(r"```python\n(.*?)```", (DOCS / "eosa.md").read_text(), re.S)
    assert "prelu" in search(method="eosa", eosa={"seeds": [text]}, trials=1).best.expression
    creator.create("Least", base.Fitness, weights=(-1.0,))
    creator.create("Individual", list, fitness=creator.Least)
    toolbox, best = base.Toolbox(), tools.HallOfFame(1)
    toolbox.register("evaluate", benchmarks.sphere)
    random.seed(0)
    exec(loop, {**globals(), "toolbox": toolbox, "best": best, "algorithms": algorithms, "gpnas": gpnas})
    assert best[0].fitness.values[0] < 0.1


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_page_runs_as_a_script_without_a_guard(tmp_path):
    write_folders(tmp_path / "photos", *shapes())
    write_folders(tmp_path / "new-photos", *shapes(6, seed=1))
    np.savez(tmp_path / "arrays.npz", *shapes(), np.arange(180) // 9, *shapes(30, seed=2))
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S))
    code = code.replace('time="5m"', "trials=2, backbones=[], evaluation={'work': 2}")
    (tmp_path / "script.py").write_text(
        f"import numpy\nx, y, patients, x_new, y_new = numpy.load('arrays.npz').values()\n{code}"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "model/predict.py").exists() and (tmp_path / "classifier.joblib").exists()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_the_commands_shown_are_valid(page):
    for line in re.findall(r"^gpnas ([a-z]+ (?:--|[\w/]).*)$", "\n".join(page.read_text().split("```")[1::2]), re.M):
        arguments = build_parser().parse_args(shlex.split(line, comments=True))
        name = getattr(arguments, "config", None)
        changes = dict(map(config.parse_assignment, getattr(arguments, "set", ())))
        assert config.load(None if name is None or name.endswith(".yaml") else name, {"method": "sane", **changes})
