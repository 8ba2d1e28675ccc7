"""What a newcomer meets first: the README's commands, the requirements, and a back end that does not start."""

import os
import re
from configparser import ConfigParser
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support import ROOT, command

from gpnas.exporting.library import requirements

SETUP = ConfigParser()
SETUP.read(ROOT / "setup.cfg")
LISTS = [SETUP["options"]["install_requires"], *SETUP["options.extras_require"].values()]
NEEDS = {one.name: one for text in LISTS for one in map(Requirement, text.split())}
FAULTS = {
    "raise AttributeError('it cannot\\nbe so')": "AttributeError: it cannot be so",
    "import os; os.write(2, b'this build needs AVX\\n'); os.abort()": "this build needs AVX (Aborted)",
}


def test_the_version_is_the_installed_one():
    assert command("--version").stdout == f"gpnas {version('gpnas')}\n"


def test_ci_and_the_readme_use_the_one_python_that_can_work():
    python = (ROOT / ".python-version").read_text().strip()
    first, tests = re.findall(r"^python.*", (ROOT / "README.md").read_text(), re.M)
    assert first.startswith(f"python{python} ") and tests in (ROOT / ".ci/run").read_text()
    allowed = SpecifierSet(SETUP["options"]["python_requires"])
    assert list(allowed.filter(f"3.{minor}" for minor in range(30))) == [python]


def test_each_lower_bound_is_the_locked_version():
    locked = dict(re.findall(r"^([\w.-]+)==(.*)", (ROOT / "constraints.txt").read_text(), re.M))
    bounds = {name: one.version for name, need in NEEDS.items() for one in need.specifier if one.operator == ">="}
    assert bounds.keys() == NEEDS.keys()
    assert {name for name in bounds if locked.get(name) != bounds[name]} == {"jax"}  # for a GPU, which CI lacks


def test_an_export_holds_numpy_back_as_gpnas_does_but_only_for_tensorflow():
    def upper_bounds(line):
        return {one for one in Requirement(line.partition("#")[0].strip()).specifier if one.operator != ">="}

    keras, numpy, _ = requirements(["numpy"], ["keras", "tensorflow"])
    assert keras == f"keras>={version('keras')}" and upper_bounds(numpy) == upper_bounds(str(NEEDS["numpy"]))
    assert not upper_bounds(requirements(["numpy"], ["onnxruntime"])[0])


def broken(folder, code):
    (folder / "tensorflow.py").write_text(code)
    return {**os.environ, "PYTHONPATH": str(folder), "KERAS_BACKEND": "tensorflow"}


@pytest.mark.parametrize(("code", "cause"), FAULTS.items(), ids=["exception", "crash"])
def test_the_last_line_of_a_run_says_why_the_back_end_did_not_start(tmp_path, code, cause):
    done = command("run", "digits", "--out", tmp_path / "run", env=broken(tmp_path, code))
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 2 and last.endswith(cause) and f"numpy {version('numpy')}" in last
    assert not (tmp_path / "run").exists()


def test_so_does_that_of_a_prediction(tmp_path):
    code, cause = next(iter(FAULTS.items()))
    done = command("predict", ROOT / "tests/released/1/run", ROOT / "docs/images", env=broken(tmp_path, code))
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and done.stderr.strip().endswith(cause)
