"""Exports, and that they run where neither gpnas nor TensorFlow can be imported."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from support import FULL, QUICK, ROOT, TINY, command, drifting, handwriting, shapes, write_folders

import gpnas
from gpnas import exporting
from gpnas.exporting import convert
from gpnas.exporting.library import copy_library
from gpnas.registry import built_in
from gpnas.runtime.engines import FILES, open_engine

TREE = "learner(retinex(standardise(clahe(image)), 5.0), global_max_pool(gated_conv(conv_block(data, 8), 8)))"
NAMES = {"across": "=SUM(A1)", "blob": "größe", "down": "a,b"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root, (images, labels) = tmp_path_factory.mktemp("export"), shapes(300)
    write_folders(root / "data", images, [NAMES[label] for label in labels])
    write_folders(root / "new", *shapes(70, side=14, seed=3))
    (root / "new/blob/broken.png").touch()
    plugins = [ROOT / "examples" / name for name in ("custom_filter.py", "custom_layer.py")]
    gpnas.train(TREE, root / "data", plugins=plugins, out=root / "run", progress=False, **QUICK)
    return root / "run"


@pytest.fixture(scope="module")
def expected(run):
    done = command("predict", run, run.parent / "new")
    assert done.returncode == 0 and "broken.png" in done.stderr
    return list(csv.reader(done.stdout.splitlines()))


def agree(printed, expected, tolerance=2e-4):
    rows = list(csv.reader(printed.splitlines()))
    assert [row[:2] for row in rows] == [row[:2] for row in expected] and len(rows) == 71
    assert [float(row[2]) for row in rows[1:]] == pytest.approx([float(row[2]) for row in expected[1:]], abs=tolerance)


def bare_python(export, site):
    """A command for a Python that can import what requirements.txt names, what that needs, and nothing else."""
    site.mkdir()
    wanted = (export / "requirements.txt").read_text().splitlines()
    for line in wanted:
        package = distribution(re.match(r"[\w.-]+", line)[0])
        wanted += [need for need in package.requires or () if ";" not in need and need not in wanted]
        for top in {file.parts[0] for file in package.files} - {"..", *os.listdir(site)}:
            (site / top).symlink_to(package.locate_file(top))
    assert not [name for name in os.listdir(site) if re.match("gpnas|tensorflow|keras|deap|pydantic", name)]
    return ["env", f"PYTHONPATH={site}", sys.executable, "-S"]


@pytest.mark.parametrize("kind", ["onnx", "litert", "keras"])
def test_an_export_prints_what_the_run_does(run, expected, tmp_path, kind):
    done = command("export", run, "--format", kind, "--out", out := tmp_path / "model")
    assert done.returncode == 0 and done.stderr.count("\n") < 2, done.stderr
    known = json.loads((run / "result.json").read_text())["best"]["validation"]
    assert f"accuracy {known['accuracy']:.1%} (" in done.stdout and f"n={known['images']})" in done.stdout
    python = [sys.executable] if kind == "keras" else bare_python(out, tmp_path / "site")
    alone = subprocess.run([*python, out / "predict.py", run.parent / "new"], capture_output=True, text=True)
    assert alone.returncode == 0, alone.stderr
    agree(alone.stdout, expected)
    assert "'=SUM(A1)" in alone.stdout and "größe" in (out / "README.md").read_text()
    assert "never overwritten" in command("export", run, "--out", out).stderr
    if kind == "onnx":
        assert command("predict", out, run.parent / "new").stdout == alone.stdout
        scores = [gpnas.load(model).evaluate(run.parent / "data")["confusion_matrix"] for model in (out, run)]
        assert scores[0] == scores[1]
        stranger = command("predict", out, run.parent / "new", env={**os.environ, "XDG_DATA_HOME": str(tmp_path)})
        assert stranger.returncode == 2 and "--trust" in stranger.stderr


@pytest.mark.parametrize("kind", ["onnx", "litert"] if FULL else ["onnx"])
def test_int8_is_measured(run, tmp_path, kind):
    check = gpnas.export(run, tmp_path / "model", format=kind, int8=True)["check"]
    assert check["difference"] > 1e-4 and check["accuracy"] == pytest.approx(check["original_accuracy"], abs=0.1)
    assert check["original_accuracy"] == json.loads((run / "result.json").read_text())["best"]["validation"]["accuracy"]
    with pytest.raises(gpnas.UserError, match="data has changed"):
        gpnas.export(run, tmp_path / "other", format=kind, int8=True, data=shapes())


@pytest.mark.skipif(not FULL, reason="slow")
@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_every_layer_converts(tmp_path, mobilenet, kind):
    import keras

    from gpnas.training.builder import Builder

    builder, image, outputs = Builder(built_in(), {"mobilenet_v3": mobilenet}), keras.Input((8, 8, 4)), []
    for name, one in built_in().items():
        usual = {gene.name: gene.typical for gene in one.genes}
        choices = [{gene.name: value} for gene in one.genes if not gene.numeric for value in gene.choices]
        for change in [{}, *(choices if name in ("conv", "penalised_conv", "halving_pool") else ())]:
            if one.kind == "layer" and "lstm" not in name:
                layer = builder.single(name, tuple({**usual, **change}.items()), [(8, 8, 4)] * len(one.inputs))
                outputs.append(layer([image] * len(one.inputs)))
    features = image[..., :1]
    for stage in range(4):
        genes = (("stage", stage), ("trainable", stage > 1), *[("resolution", 48)] * (not stage))
        outputs.append(features := builder.single("mobilenet_v3", genes, [features.shape[1:]])([features]))
    network = keras.Model(image, keras.layers.Concatenate()([keras.layers.Flatten()(one) for one in outputs]))
    getattr(convert, f"to_{kind}")(network, [], tmp_path, tmp_path / FILES[kind])
    batch = np.random.default_rng(0).random((3, 8, 8, 4), np.float32)
    assert np.allclose(open_engine(tmp_path)([batch]), network(batch), atol=2e-3, rtol=1e-3)


def test_activations_stay_wide_where_8_bits_cost_too_much(run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("gpnas.exporting.check.NOTABLE_LOSS", -1)
    check = gpnas.export(run, tmp_path / "model", format="onnx", int8=True)["check"]
    assert check["precision"] == "int8 weights" and 1e-5 < check["difference"] < 0.1 and "int8 costs" in caplog.text


def test_no_file_is_deleted_while_it_is_mapped(run, tmp_path, monkeypatch):
    """Windows would refuse."""
    mapped, remove = [], shutil.rmtree

    def checked(path, **options):
        mapped.append(str(path) in Path("/proc/self/maps").read_text())
        remove(path, **options)

    monkeypatch.setattr(shutil, "rmtree", checked)
    gpnas.export(run, tmp_path / "model")
    assert mapped and not any(mapped)


def test_an_export_that_disagrees_is_not_kept(run, tmp_path, monkeypatch):
    calls, outputs = [], exporting._outputs
    monkeypatch.setattr(exporting, "_outputs", lambda *given: calls.append(0) or outputs(*given) + len(calls) / 50)
    with pytest.raises(gpnas.UserError, match="differ"):
        gpnas.export(run, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_model_that_holds_code_is_refused_and_a_run_holds_no_pickle(run, tmp_path):
    import keras

    for path in run.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as archive:
            assert all(value.dtype != object for value in archive.values())
    (saved,) = shutil.copytree(run, tmp_path / "run").glob("models/*/model.keras")
    assert sorted(zipfile.ZipFile(saved).namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x)]).save(saved)
    with pytest.raises(gpnas.UserError, match="ambda"):
        gpnas.load(tmp_path / "run")


def test_every_built_in_step_runs_from_its_copy(tmp_path):
    steps = {name: one for name, one in built_in().items() if one.kind in ("preprocessing", "feature")}
    copy_library({"gpnas.spec.steps", *(one.function.__module__ for one in steps.values())}, (), tmp_path)
    script = f"""
import gpnas, gpnas.registry, gpnas.spec.steps
assert gpnas.__file__.startswith({str(tmp_path)!r})
for one in map(gpnas.registry.built_in().__getitem__, {list(steps)}):
    shapes = [(32, 32, 3) if role == "image" else (32,) for role in one.inputs]
    gpnas.spec.steps.probe_step(one, [(gene.name, gene.typical) for gene in one.genes], shapes)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.skipif(not FULL, reason="slow")
@pytest.mark.parametrize("task", ["generation", "frame-prediction"])
def test_the_card_of_a_generator_or_frame_predictor_runs(tmp_path, task):
    data = handwriting(200, 16) if task == "generation" else drifting(40)
    settings = {**QUICK, "method": "sane", "task": task, "trials": 1, "data.frames": 3, "progress": False}
    gpnas.export(gpnas.search(data, out=tmp_path / "run", **settings).directory, tmp_path / "model")
    code = re.search(r"```python\n(.*?)```", (tmp_path / "model/README.md").read_text(), re.S)[1]
    script = f"import numpy\nclips = numpy.zeros((1, 3, 12, 12, 1))\n{code}"
    subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path / "model", check=True)
    assert gpnas.load(tmp_path / "model").task == task


@pytest.mark.skipif(os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow", reason="needs a second back end")
def test_a_model_loads_on_another_back_end(folders, tmp_path):
    images = shapes(20, seed=2)[0]
    for trained_on, opened_on in [("tensorflow", "auto"), ("auto", "tensorflow")]:
        out = tmp_path / trained_on
        result = gpnas.train(TINY, folders, backend=trained_on, out=out, progress=False, **QUICK)
        environment = {**os.environ, **({"KERAS_BACKEND": opened_on} if opened_on != "auto" else {})}
        scores = json.loads(command("evaluate", out, folders, "--json", env=environment).stdout)
        assert scores["accuracy"] == pytest.approx(result.best.test["accuracy"], abs=0.15) and scores["accuracy"] > 0.8
    assert gpnas.load(out).predict_proba(images).shape == (20, 3)
