"""Write the files by which tests/test_released.py holds later releases to a format. Run it once, with that release:

PYTHONPATH=CHECKOUT python tests/released/freeze.py tests/released/FORMAT [NAME]...

Each NAME.tar.xz holds a `finished` run, the same run as it stood when `killed`, its `data`, its exports,
and in `answers.npz` what each of those models made of the `inputs` there.
"""

import json
import pickle
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import gpnas

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import ROOT, TINY, drifting, handwriting, shapes, start

WITH_PLUGINS = "learner(retinex(standardise(image), 5.0), global_max_pool(gated_conv(conv_block(data, 8), 8)))"
WITH_BACKBONE = "learner(image, global_max_pool(mobilenet_v3(data, 2, 64, 0)), 'adam')"
SMALL = {"trials": 4, "backbones": [], "evaluation.work": 2, "limits.parameters": 2500}
PLUGINS = ["custom_filter.py", "custom_layer.py"]
RUNS = {
    "gp": {**SMALL, "gp.seeds": [WITH_PLUGINS], "plugins": PLUGINS, "data.group": r"patient(\d+)"},
    "backbone": {**SMALL, "trials": 1, "gp.seeds": [WITH_BACKBONE], "backbones": ["mobilenet_v3"]}
    | {"limits.parameters": 20_000},
    "random": {**SMALL, "method": "random", "gp.seeds": [TINY]},
    "sane": {**SMALL, "method": "sane", "trials": 3, "limits.parameters": 6000},
    "eosa": {**SMALL, "method": "eosa", "trials": 3},
    "morphism": {**SMALL, "method": "morphism", "trials": 2, "limits.parameters": 8000},
    "generation": {**SMALL, "method": "sane", "task": "generation", "trials": 1, "limits.parameters": 40_000}
    | {"sane.seeds": ["body(image, 'none', generator(projection(8) + relu), discriminator(conv(8) + relu))"]},
    "frame-prediction": {**SMALL, "method": "sane", "task": "frame-prediction", "trials": 1, "data.frames": 3}
    | {"limits.parameters": 40_000},
}
EXPORTS = {
    "gp": ["keras", "onnx", "litert", "onnx-int8", "litert-int8"],
    "generation": ["keras"],
    "frame-prediction": ["keras"],
}


def write_data(name):
    """Returns its path, and inputs for the model."""
    if name == "frame-prediction":
        np.save("data.npy", drifting(30))
        return "data.npy", drifting(2, 3)
    if name == "generation":
        np.savez("data.npz", x=handwriting(120, 8))
        return "data.npz", np.array(4)
    images, labels = shapes(90)
    images[60:] = images[:30, ::-1, ::-1]  # a later release may split these otherwise, but not in a run that exists
    inputs = shapes(12, seed=1)[0]
    if name != "gp":
        np.savez("data.npz", x=np.uint16(images) * 16 if name == "random" else images, y=labels)
        return "data.npz", np.uint16(inputs) * 16 if name == "random" else inputs
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("data", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"data/{label}/patient{number // 3}-{number}.png")
    return "data", inputs


def answer(model, inputs):
    if model.task == "generation":
        return model.generate(int(inputs))
    return model.predict_proba(inputs) if model.task == "classification" else model.predict(inputs)


def freeze_run(name):
    data, inputs = write_data(name)
    for plugin in RUNS[name].get("plugins", ()):
        shutil.copy(ROOT / "examples" / plugin, plugin)
    flags = [f"--set={key}={json.dumps(value)}" for key, value in RUNS[name].items()]
    process = start(["run", "--data", data, "--out", "finished", "--workers", 1, *flags], Path("finished"), 1)
    family = [process, *process.children()]
    for one in family:
        one.suspend()
    # What a kill at this moment would leave, less the features, which are large and may vanish at any time.
    shutil.copytree("finished", "killed", ignore=shutil.ignore_patterns("features"))
    for one in family:
        one.resume()
    print(process.communicate()[0])
    assert process.returncode == 0
    front = json.loads(Path("finished/result.json").read_text())["front"]
    answers = {one["id"]: answer(gpnas.load("finished", one["id"]), inputs) for one in front}
    for export in EXPORTS.get(name, ()):
        gpnas.export("finished", f"exports/{export}", format=export.removesuffix("-int8"), int8="int8" in export)
        answers[export] = answer(gpnas.load(f"exports/{export}"), inputs)
    np.savez("answers.npz", inputs=inputs, **answers)


def freeze_estimator():
    settings = {"backbones": [], "evaluation": {"work": 2}, "gp": {"seeds": [TINY]}}
    fitted, inputs = gpnas.ImageClassifier(trials=1, workers=1, **settings).fit(*shapes(90)), shapes(12, seed=1)[0]
    Path("estimator.pickle").write_bytes(pickle.dumps(fitted))
    np.savez("answers.npz", inputs=inputs, probabilities=fitted.predict_proba(inputs), labels=fitted.predict(inputs))


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    for name in sys.argv[2:] or [*RUNS, "estimator"]:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            freeze_estimator() if name == "estimator" else freeze_run(name)
            with tarfile.open(out / f"{name}.tar.xz", "x:xz") as archive:
                archive.add(".", filter=lambda entry: None if "__pycache__" in entry.name else entry)
