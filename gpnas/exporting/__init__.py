"""Write a model of a run's front as a folder that works without gpnas."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpnas import config, plugins
from gpnas.data.dataset import RUN_INDEX, Dataset, prepare, read
from gpnas.data.images import resize
from gpnas.errors import UserError, logger
from gpnas.exporting import convert
from gpnas.exporting.card import card
from gpnas.exporting.check import Judge, compare, describe, is_notably_worse
from gpnas.exporting.library import copy_library, requirements
from gpnas.files import FORMAT, atomic, read_arrays, read_versioned
from gpnas.run.directory import EXPORT, Member, Result, RunDirectory
from gpnas.runtime.engines import FILES, PACKAGES
from gpnas.runtime.predictor import PIPELINE, STATE, needs_plugins
from gpnas.search.objectives import COSTS
from gpnas.tasks import open_model
from gpnas.tasks.classification import TASK as CLASSIFICATION
from gpnas.training.model import INDEX, Model

log = logger(__name__)
CONVERTERS = {"keras": (), "onnx": ("tensorflow", "tf2onnx", "onnxruntime"), "litert": ("tensorflow", "ai_edge_litert")}
CHECKED, CHECKED_INT8, CALIBRATED, SYNTHETIC = 256, 2000, 256, 16  # images


def write_export(
    result: Result, out: Path, pick: str | None, kind: str, int8: bool, data: Any, trust: bool
) -> dict[str, Any]:
    """Returns what `export.json` holds. The folder appears whole and checked, or not at all."""
    _refuse(result, out, kind, int8)
    member, run = result.member(pick), RunDirectory(result.directory)
    source = result.directory / member.path
    saved = read_versioned(source / PIPELINE)
    sources = plugins.read(run.plugins, trust) if needs_plugins(saved, True) else ()
    with tempfile.TemporaryDirectory() as temporary, atomic(out.absolute()) as folder:
        scratch = Path(temporary)
        folder.mkdir()
        for name in (PIPELINE, STATE, *[FILES[kind]] * (kind == "keras")):
            shutil.copyfile(source / name, folder / name)
        if not needs_plugins(saved, kind == "keras"):
            sources = ()
        elif sources:
            shutil.copytree(run.plugins, folder / "plugins")
        dataset = _dataset(run, data, int8, scratch / "data") if result.task == CLASSIFICATION.name else None
        count = CHECKED_INT8 if int8 else CHECKED
        stack = dataset.images("validation", 0, count) if dataset else _synthetic(source)
        np.save(scratch / convert.CHECK, stack)
        if dataset and int8:
            np.save(scratch / convert.CALIBRATION, dataset.images("train", 0, CALIBRATED))
        judge = _judge(result, member, dataset.labels("validation", 0, count), trust) if dataset else None
        if dataset:
            dataset.close()
        if result.task == CLASSIFICATION.name:
            _keep_digests(run.index if run.index.exists() else scratch / "data" / RUN_INDEX, folder / INDEX)
        # Some networks, MobileNetV3 among them, cannot bear 8-bit activations.
        for precision in (convert.INT8, convert.INT8_WEIGHTS) if int8 else (convert.FLOAT,):
            if kind == "keras":
                expected = _outputs(open_model(source, run.plugins, trust), stack)
            else:
                expected = _convert(source, run.plugins, kind, scratch, folder, precision)
            model = open_model(folder, folder / "plugins", True)
            check = {"precision": precision, **compare(expected, _outputs(model, stack), model, judge, int8)}
            check |= {"source": "training"} if dataset and dataset.folds else {}
            if not is_notably_worse(check):
                break
        else:
            log.warning("int8 costs this model much: %s", describe(check))
        record = {"format": FORMAT, "method": result.method, "export": kind, "int8": int8, "check": check}
        _furnish(folder, member, model, sources, record)
    return {**record, "model": asdict(member)}


def _refuse(result: Result, out: Path, kind: str, int8: bool) -> None:
    if kind not in FILES:
        raise UserError(f"the format must be one of {', '.join(FILES)}, not {kind!r}")
    if kind != "keras" and result.task != CLASSIFICATION.name:
        raise UserError(f"a model for {result.task} is exported as keras only")
    if int8 and kind == "keras":
        raise UserError("--int8 needs --format onnx or litert")
    if missing := [name for name in CONVERTERS[kind] if not find_spec(name)]:
        raise UserError(f"{kind} needs {', '.join(missing)}: install gpnas with its `export` extra")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists and is never overwritten: choose another --out")


def _dataset(run: RunDirectory, data: Any, needed: bool, folder: Path) -> Dataset | None:
    """The run's own splits, if its data can still be had."""
    settings = config.load(run.config, {"data.cache_gib": 0})
    source, options = settings.data.path if data is None else data, (CLASSIFICATION, settings.data, settings.seed)
    try:
        if source is None:
            raise UserError("the run was given arrays, which it does not keep")
        dataset = prepare(read(source, *options), *options, folder, run.index)
        if dataset.fingerprint != read_versioned(run.decisions)["fingerprint"]:
            raise UserError("the data has changed since the run")
    except UserError as error:
        (folder / RUN_INDEX).unlink(missing_ok=True)
        if needed or data is not None:
            raise UserError(f"to measure the export, give the run's data with --data: {error}") from error
        return None
    return dataset


def _judge(result: Result, member: Member, labels: np.ndarray, trust: bool) -> Judge:
    name = next((name for name in result.objectives if name not in COSTS), "error")
    if name in CLASSIFICATION.errors:
        return Judge(labels, member, name, None)
    catalogue = plugins.load(plugins.read(RunDirectory(result.directory).plugins, trust))
    return Judge(labels, member, name, catalogue[name].function)


def _keep_digests(index: Path, target: Path) -> None:
    """So that `evaluate` can leave out the very images that it learnt from. A digest tells nothing else of one."""
    if index.exists():
        np.savez(target, digests=np.unique(read_arrays(index)["digests"]))


def _synthetic(source: Path) -> np.ndarray:
    """Smooth random images, in the working format."""
    height, width, channels = read_versioned(source / PIPELINE)["image"]["shape"]
    return resize(np.random.default_rng(0).random((SYNTHETIC, 6, 6, channels), np.float32), (height, width))


def _outputs(model: Model, stack: np.ndarray) -> np.ndarray:
    if frames := getattr(model, "frames", 0):
        stack = np.repeat(stack[:, None], frames, axis=1)
    return np.concatenate([model.forward(model.inputs(batch)) for batch in convert.batches(stack)])


def _convert(source: Path, plugin_folder: Path, kind: str, scratch: Path, out: Path, precision: str) -> np.ndarray:
    """Returns the original's outputs."""
    command = [sys.executable, "-P", "-m", convert.__name__, source, plugin_folder, kind, scratch, out, precision]
    environment = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env={**os.environ, **environment})
    if done.returncode:
        raise UserError(f"the model cannot be converted to {kind}; try keras:\n{done.stderr.strip()[-1500:]}")
    return np.load(scratch / convert.EXPECTED)


def _furnish(
    folder: Path, member: Member, model: Model, sources: tuple[plugins.Source, ...], record: dict[str, Any]
) -> None:
    """The code that runs it, what that needs, and what it is."""
    modules = [*model.layer_modules, *(model.catalogue[step.op].function.__module__ for step in model.candidate.steps)]
    if model.classes:
        modules.append("gpnas.runtime.labeller")
        shutil.copyfile(Path(__file__).with_name("predict.py"), folder / "predict.py")
    imports = copy_library(modules, sources, folder / "lib")
    packages = [
        PACKAGES[record["export"]],
        *["tensorflow"] * (record["export"] == "keras" and bool(find_spec("tensorflow"))),
    ]
    texts = {
        "requirements.txt": requirements(imports, packages),
        "README.md": card(member, model, record, read_versioned(folder / PIPELINE).get("backbones")),
        EXPORT: [json.dumps({**record, "model": asdict(member)}, indent=1)],
    }
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
