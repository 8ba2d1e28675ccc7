"""Users' own primitives: gathered, stored, trusted, and run again from text."""

import inspect
import json
import os
import pickle
import shutil
import subprocess
import sys
import traceback
from importlib import import_module
from textwrap import dedent

import numpy as np
import pytest

import gpnas
from gpnas import registry
from gpnas.errors import UserError
from gpnas.plugins import classes, gather, load, loader, read, store

IMAGE = np.ones((2, 2, 1), np.float32)
STORE = (
    "\nfrom pathlib import Path\nfrom gpnas import plugins\nplugins.store(plugins.gather([]), Path('run/plugins'))\n"
)
# As IPython does it: each cell is kept in linecache and run in a `__main__` that has no file.
NOTEBOOK = """
import json, linecache, sys, types
cells, main = json.loads(sys.argv[1]), types.ModuleType("__main__")
for number, cell in enumerate(cells):
    file = f"<cell-{number}>"
    linecache.cache[file] = (len(cell), None, cell.splitlines(True), file)
    exec(compile(cell, file, "exec"), vars(main))
"""


def step(name, result="image * 2", head=""):
    return (
        f"import gpnas\n{head}\n@gpnas.primitive\ndef {name}(image: gpnas.Image) -> gpnas.Image:\n    return {result}\n"
    )


def own(sources):
    return {name: entry for name, entry in load(sources).items() if name not in registry.built_in()}


def output(sources, name, **genes):
    return load(sources)[name].function(IMAGE, **genes).mean()


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Gives each test its own folder, trust and declarations, and a function that writes a file there."""
    registry.built_in()
    before, modules = dict(registry.declared), set(sys.modules)
    for key in before:
        if not key[0].startswith("gpnas.primitives."):
            del registry.declared[key]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "path").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "path")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(dedent(text), encoding="utf-8")
        return str(tmp_path / name)

    yield write
    registry.declared.clear()
    registry.declared.update(before)
    loader.seen_declaring.clear()
    for name in set(sys.modules) - modules:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run" / "plugins"


def test_a_file_joins_the_built_ins_in_name_order_and_does_not_leak(write):
    sources = gather([write("my-steps.py", step("zz_mine") + step("aa_mine"))])
    assert list(load(sources)) == sorted([*registry.built_in(), "aa_mine", "zz_mine"])
    assert load(pickle.loads(pickle.dumps(sources)))["aa_mine"].function is load(sources)["aa_mine"].function
    assert gather([]) == ()
    assert load(()) == registry.built_in()


def test_an_edit_gives_new_source_and_the_old_still_runs_and_shows(write):
    old = gather([write("steps.py", step("mine", "image.missing", "class Old: ..."))])
    new = gather([write("steps.py", step("mine", "image * 3"))])
    assert output(new, "mine") == 3
    with pytest.raises(AttributeError) as caught:
        output(old, "mine")
    assert "return image.missing" in "".join(traceback.format_exception(caught.value))
    assert "image.missing" in inspect.getsource(load(old)["mine"].function)
    assert inspect.getsource(classes(old)["Old"]) == "class Old: ...\n"


def test_a_plugin_named_twice_and_imported_counts_once(write):
    file = write("path/steps.py", step("mine"))
    assert len(gather(["steps", file])) == 1
    assert gather([]) == ()
    import_module("steps")
    assert gather([]) == gather([file, "steps"])
    assert list(own(gather([]))) == ["mine"]
    write("path/steps.py", step("renamed", head="# was: mine"))
    assert list(own(gather([]))) == ["renamed"]


def test_files_may_share_a_name_with_each_other_or_a_library(write):
    files = [write("a/steps.py", step("one")), write("b/steps.py", step("two"))]
    files.append(write("math.py", step("three", "image * math.sqrt(9)", "import math")))
    assert [output(gather(files), name) for name in ("one", "two", "three")] == [2, 2, 3]


def test_helpers_travel_to_a_fresh_process_after_their_files_are_gone(write, folder):
    write("code/numbers_of_mine.py", "FACTOR = 5")
    write("code/blocks.py", "class Block:\n    factor = 7")
    lazy = "from numbers_of_mine import FACTOR\ndef lazy():\n    import blocks\n    return blocks.Block.factor"
    store(gather([write("code/steps.py", step("mine", "image * FACTOR * lazy()", lazy))]), folder)
    shutil.rmtree("code")
    worker = """
        import numpy, pathlib, sys
        from gpnas import plugins
        sources = plugins.read(pathlib.Path("run/plugins"))
        mine = plugins.load(sources)["mine"].function
        print("gpnas_plugin_blocks" in sys.modules, plugins.classes(sources)["Block"].__module__, mine(1))
    """
    assert python(write("worker.py", worker)).stdout.split() == ["False", "gpnas_plugin_blocks", "35"]


def test_a_package_with_relative_imports_works_until_it_is_removed(write, folder):
    write("path/kit/__init__.py", "from . import steps")
    write("path/kit/util.py", "class Block: factor = 4")
    write("path/kit/steps.py", step("mine", "image * Block.factor", "from .util import Block"))
    for named in ("kit", "kit.steps", "kit", "path/kit/steps.py"):
        assert output(gather([named]), "mine") == 4
        assert gather([]) == ()
    assert list(classes(gather(["kit"]))) == ["Block"]
    store(gather(["kit"]), folder)
    shutil.rmtree("path/kit")
    done = python("-c", "import pathlib, gpnas.plugins as p; p.load(p.read(pathlib.Path('run/plugins')))")
    assert "UserError" in done.stderr and "No module named 'kit' (it must be installed here)" in done.stderr


def test_entry_points_are_found(write):
    write("path/kit/__init__.py", step("mine"))
    write("path/kit-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: kit\nVersion: 1.0\n")
    write("path/kit-1.0.dist-info/entry_points.txt", "[gpnas.plugins]\nkit = kit:mine\n")
    assert list(own(gather([]))) == list(own(gather(["kit"]))) == ["mine"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def broken(:", "SyntaxError.*line 1"),
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import not_installed_at_all", "not_installed_at_all"),
        ("import gpnas\n@gpnas.primitive\ndef untyped(x): ...", "untyped"),
        ("from gpnas.plugins import gather\ngather(['bad.py'])", "__main__"),
    ],
)
def test_a_faulty_plugin_is_named_with_the_cause(write, text, cause):
    with pytest.raises(UserError, match=rf"bad\.py.*{cause}"):
        gather([write("bad.py", f"{text}\n" if "Syntax" in cause else step("mine") + text)])
    assert gather([]) == ()


@pytest.mark.parametrize("name", ["absent.py", "absent", "absent.inner", ""])
def test_a_missing_plugin_is_named(name):
    with pytest.raises(UserError, match=f"plug-in {name}:"):
        gather([name])


def test_collisions_name_both_sides(write):
    with pytest.raises(UserError, match=r"'mine'.*a\.py.*b\.py"):
        gather([write("a.py", step("mine")), write("b.py", step("mine"))])
    taken = next(iter(registry.built_in()))
    with pytest.raises(UserError, match=rf"'{taken}'.*built in.*a\.py"):
        gather([write("a.py", step(taken))])
    layer = "class Block:\n    def get_config(self): ..."
    with pytest.raises(UserError, match="a and b both define a class 'Block'"):
        gather([write("a.py", layer), write("b.py", layer)])


def test_a_closure_in_an_imported_module_is_refused():
    @gpnas.primitive
    def enclosed(image: gpnas.Image) -> gpnas.Image:
        return image

    with pytest.raises(UserError, match=r"'enclosed'.*closure"):
        gather([])


SCRIPT = """
import functools, xml.dom.minidom
from dataclasses import dataclass
from typing import Annotated, Literal
import numpy as np
from numpy import sqrt as root
import gpnas
from gpnas import Image, State
from nearby import triple

print("ran")
Sigma = Annotated[float, gpnas.Range(1, 3)]
Mode = Literal["a", "b"]
KERNEL = np.array([[1, np.nan], [3, 4]], np.float32)
GAIN, log = 1, open(__file__)

@dataclass
class Base:
    offset: float = 0.0
    def child(self): return Child()

class Child(Base): ...

@functools.cache
def factorial(n): return n * factorial(n - 1) if n else 1

TABLE = {"f": factorial, "base": Base(0.5), "tags": {"x", "y"}, "one": (np.float32(1),)}

def learn(inputs, labels, **genes): return {"mean": inputs.mean()}

@gpnas.primitive(fit=learn)
def fitted(image: Image, state: State, mode: "Mode") -> Image:
    return image - state["mean"]

@gpnas.primitive(shape=lambda shape: gpnas.Footprint(shape, GAIN))
def layer(x: gpnas.Tensor) -> gpnas.Tensor: return x

@gpnas.objective
def size(outcome): return outcome.macs

if __name__ == "__main__":
    @gpnas.primitive
    def mine(image: Image, sigma: Sigma = 2.0) -> Image:
        log = xml.dom.minidom.parseString("<a/>").firstChild.tagName
        return image * root(KERNEL[1, 1]) * triple(GAIN) * TABLE["f"](3) + TABLE["base"].offset + len(log)
GAIN = 10
"""


@pytest.mark.parametrize("head", ["", "from __future__ import annotations"])
def test_a_script_gives_its_primitives_without_running_again(write, folder, capsys, head):
    nearby = write("nearby.py", "def triple(x): return 3 * x")
    done = python(write("script.py", head + SCRIPT + STORE))
    assert (done.stdout, done.stderr) == ("ran\n", "")
    os.remove(nearby)
    sources = read(folder)
    entries = own(sources)
    assert list(entries) == ["fitted", "layer", "mine", "size"]
    assert output(sources, "mine") == 2 * 30 * 6 + 0.5 + 1
    assert entries["mine"].genes[0].bounds == gpnas.Range(1, 3)
    assert entries["fitted"].genes[0].choices == ("a", "b")
    assert entries["fitted"].fit(IMAGE, None) == {"mean": 1}
    assert entries["layer"].shape((4,)).parameters == 10
    assert sorted(classes(sources)) == ["Base", "Child"]
    assert capsys.readouterr().out == ""


def test_a_module_that_gathers_while_it_is_imported_is_treated_as_a_script(write, folder):
    write("path/experiment.py", step("mine") + STORE)
    import_module("experiment")
    assert output(read(folder), "mine") == 2


def test_a_notebook_gives_the_latest_of_each_cell(folder):
    cells = [
        step("mine") + step("dropped"),
        "class Plain: factor = 2\nclass Block:\n    def size(self): return 1",
        "class Plain: factor = 3\nclass Block:\n    def size(self): return 5",
        "import enum\nclass E(enum.Enum): ONE = 1\nCHOICE = E.ONE",
        step("mine", "image * Plain.factor * Block().size() * CHOICE.value"),
        "del dropped" + STORE,
    ]
    assert python("-c", NOTEBOOK, json.dumps(cells)).stderr == ""
    assert list(own(read(folder))) == ["mine"]
    assert output(read(folder), "mine") == 15


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (step("mine", "rng.random()", "import numpy\nrng = numpy.random.default_rng()"), "'rng'.*live object"),
        (step("mine", "twice(image)", "twice = lambda x: 2 * x"), "'twice'.*lambda"),
        (step("mine", "big", "import numpy\nbig = numpy.zeros((200, 200))"), "'big'.*40,000 items"),
        (step("mine", "loop", "loop = []\nloop.append(loop)"), "'loop'.*itself"),
        ("def make():\n    " + step("mine").replace("\n", "\n    ") + "\nmake()", "closure"),
        (step("mine").replace("@gpnas.primitive", "") + "gpnas.primitive(mine)", "declared by a call"),
        (step("mine") + "mine = 3", "lost its name"),
        (f"exec({step('mine')!r})", "no source"),
    ],
)
def test_what_cannot_be_stored_is_refused_with_the_reason(write, text, reason):
    file = write("script.py", text)
    exec(compile(text, file, "exec"), {"__name__": "__main__", "__file__": file})
    with pytest.raises(UserError, match=f"primitive 'mine' cannot be stored.*{reason}"):
        gather([])


def test_no_sources_store_nothing(folder, tmp_path):
    store((), folder)
    assert read(folder) == ()
    assert [path.name for path in tmp_path.iterdir()] == ["path"]


def test_trust_follows_the_user_and_the_content_not_the_folder(write, folder, tmp_path, monkeypatch, capsys):
    store(gather([write("earlier.py", step("earlier"))]), folder)
    sources = gather([write("steps.py", step("mine", head="print('é ran')"))])
    store(sources, folder)
    capsys.readouterr()
    moved = folder.rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.iterdir()) == ["index.json", "steps.py"]
    assert read(moved) == sources
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "someone-else"))
    for _ in range(2):  # passing it once is not remembered
        with pytest.raises(UserError, match=r"steps\.py.*--trust.*trust=True"):
            read(moved)
        assert read(moved, trust=True) == sources
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("steps.py", "* 2", "* 3", "--trust"),
        ("index.json", '"package": ""', '"package": "other"', "--trust"),
        ("index.json", '"name": "steps"', '"name": "../../steps"', "malformed"),
        ("index.json", '"name": "steps"', '"name": "absent"', r"absent\.py"),
        ("index.json", '"format": 1', '"format": 2', "newer"),
        ("index.json", "{", "[", "cannot read"),
    ],
)
def test_changed_files_are_refused(write, folder, file, old, new, message):
    store(gather([write("steps.py", step("mine"))]), folder)
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        read(folder)


def test_store_leaves_a_folder_of_other_files_alone(write, folder):
    sources = gather([write("run/plugins/steps.py", step("mine"))])
    with pytest.raises(UserError, match="holds other files"):
        store(sources, folder)
    assert [path.name for path in folder.iterdir()] == ["steps.py"]


def test_an_unwritable_data_directory_costs_only_the_trust(write, folder):
    sources = gather([write("steps.py", step("mine"))])
    write("home", "a file, not a folder")
    with pytest.warns(UserWarning, match="XDG_DATA_HOME"):
        store(sources, folder)
    assert read(folder, trust=True) == sources
