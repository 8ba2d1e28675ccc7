"""What each backbone gives for its cost: the held-out error of a ridge head on all its branches, over the suite.

    python benchmarks/backbone_gain.py DATA NAME@SIDE... [--images N] [--out FOLDER]

NAME is a built-in backbone or timm/NAME. It reads training images only, and leaves out whole patients.
"""

import os

from gpnas.training.environment import start_keras, worker_environment

os.environ.update(worker_environment("tensorflow", None, 1))

import argparse
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import suite_sets
from joblib import Parallel, delayed

from gpnas.data.dataset import FITTED, prepare, read
from gpnas.data.pretrained import locate
from gpnas.data.settings import DataSettings
from gpnas.registry import built_in
from gpnas.run.named_backbones import from_timm
from gpnas.scoring.ridge import Problem
from gpnas.scoring.unions import Unions
from gpnas.spec.branches import POOLINGS, Pass
from gpnas.spec.candidate import IMAGE
from gpnas.tasks.classification import TASK
from gpnas.training.calibration import read_ridge


def sample(source: Path, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, labels and families."""
    with tempfile.TemporaryDirectory() as folder:
        options = TASK, DataSettings(), 0
        data = prepare({"train": read(str(source), *options)["train"]}, *options, Path(folder))
        return np.array(data.images(FITTED, 0, count)), np.array(data.labels(FITTED)[:count]), data.kin(FITTED)[:count]


def measure(name: str, samples: list[tuple[np.ndarray, ...]]) -> tuple[list[float], float]:
    """The smoothed error on each set, and the milliseconds for an image."""
    start_keras(own_process=True)
    from gpnas.training.builder import Builder
    from gpnas.training.forward import Forward

    source, _, side = name.partition("@")
    entry, errors, seconds = built_in().get(source) or from_timm(source), [], 0.0
    builder = Builder(built_in() | {entry.name: entry}, {entry.name: locate(entry.pretrained)})
    for images, labels, families in samples:
        model = builder.pooled_backbone(Pass(IMAGE, entry.name, int(side)), images.shape[1:])
        (forward := Forward(model, 16))([images[:1]])
        began = time.process_time()
        features = forward([images])
        seconds += (time.process_time() - began) / len(images) / len(samples)
        branches = np.split(features, np.cumsum([part.shape[1] for part in model.layers[-1].input])[:-1], axis=1)
        assert len(branches) == len(POOLINGS) * entry.pretrained.stages
        problem = Problem(
            np.eye(labels.max() + 1, dtype=np.float32)[labels], np.ones(len(labels), np.float32), families
        )
        outputs = Unions().held_out(range(len(branches)), lambda _, all=branches: all, problem, "quadratic", 0.1)
        errors.append(float(read_ridge(outputs, labels)[1].mean()))
    return errors, 1000 * seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("passes", nargs="+")
    parser.add_argument("--images", type=int, default=768)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options, parallel = parser.parse_args(), Parallel(-1, return_as="generator")
    sources = [suite_sets.prepare(name, options.data, options.out / "sets") for name in suite_sets.SETS]
    samples = list(parallel(delayed(sample)(source, options.images) for source in sources))
    print(f"| Backbone | ms | {' | '.join(suite_sets.SETS)} | Geometric mean |\n|---|{'--:|' * (len(sources) + 2)}")
    results = parallel(delayed(measure)(name, samples) for name in options.passes)
    for name, (errors, milliseconds) in zip(options.passes, results, strict=True):
        cells = " | ".join(f"{100 * error:.1f}" for error in [*errors, geometric_mean(errors)])
        print(f"| {name} | {milliseconds:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
