"""Fine-tuning from a solved output layer, and from a random one: validation error over the suite, at equal samples.

python benchmarks/solved_head.py DATA [--samples N...] [--seeds N] [--tree TEXT] [--out FOLDER]
"""

import os

from gpnas.training.environment import start_keras, worker_environment

os.environ.update(worker_environment("tensorflow", None, 1))

import argparse
import tempfile
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean
from threading import Event

import suite_sets
from joblib import Parallel, delayed

from gpnas.data.dataset import prepare, read
from gpnas.data.pretrained import locate
from gpnas.data.settings import DataSettings
from gpnas.registry import built_in
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import Planner
from gpnas.tasks.classification import TASK
from gpnas.training.jobs import RunContext, TrainingSettings, TrainJob
from gpnas.trees.parser import parse
from gpnas.trees.space import Space

TREE = "learner(image, global_avg_pool(mobilenet_v3(data, 6, 96, 2)), 'adam', resolution=96)"
VALIDATION = 1024


def measure(source: Path, options: argparse.Namespace) -> dict[tuple[int, bool], tuple[float, float]]:
    """The error and the seconds, by samples and by whether the head is solved."""
    start_keras(own_process=True)
    from gpnas.execution.job_runner import JobRunner

    space, found, reading = Space(built_in()), {}, (TASK, DataSettings(cross_validate_below=0), 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = prepare(read(str(source), *reading), *reading, folder / "data")
        planner = Planner(built_in(), data.format.shape, len(data.classes), print, TASK)
        plan = planner.plan(space.interpret(parse(space, options.tree)))
        weights = {one.op: locate(own) for one in plan.candidate.layers if (own := built_in()[one.op].pretrained)}
        for solved, samples in product((False, True), options.samples):
            training = TrainingSettings(solve_head=solved, balance=0.5)
            context = RunContext(data.folder, folder / "cache", folder, 1 << 31, 1, training, weights=weights)
            fidelity = Fidelity(min(samples, data.sizes["train"]), samples, min(VALIDATION, data.sizes["validation"]))
            runner = JobRunner(context, Event(), "float32")
            trials = [runner.train(TrainJob(plan, fidelity, seed, "last")) for seed in range(options.seeds)]
            seconds = mean(sum(one.seconds.values()) - one.seconds["prepare"] for one in trials)
            found[samples, solved] = mean(1 - one.validation["accuracy"] for one in trials), seconds
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", default=[768, 6144])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tree", default=TREE)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    sources = [suite_sets.prepare(name, options.data, options.out / "sets") for name in suite_sets.SETS]
    results = Parallel(-1)(delayed(measure)(source, options) for source in sources)
    print(f"| Samples | Head | {' | '.join(suite_sets.SETS)} | Geometric mean | Seconds |")
    for samples, solved in sorted(results[0]):
        errors, seconds = zip(*(one[samples, solved] for one in results), strict=True)
        cells = " | ".join(f"{100 * error:.1f}" for error in [*errors, geometric_mean(errors)])
        print(f"| {samples} | {'solved' if solved else 'random'} | {cells} | {mean(seconds):.1f} |")


if __name__ == "__main__":
    main()
