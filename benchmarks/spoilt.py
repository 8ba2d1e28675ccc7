"""The search with and without preprocessing, on clean sets and on the same sets spoilt.

    python benchmarks/spoilt.py DATA [SET:FAULT...] [--seconds 60] [--seeds 0 1 2]

Runs are kept under --out, so the command can be stopped and given again.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import spoiling
import suite_sets
from search import measure

from gpnas.data.dataset import FITTED, prepare, read
from gpnas.data.settings import DataSettings
from gpnas.tasks.classification import TASK

CASES = [f"{name}:{fault}" for name, fault in product(("cifar10", "eurosat"), list(spoiling.FAULTS)[1:])]
SPLITS = {"train": (FITTED, 5000, range(6)), "test": ("test", 2000, range(6, 12))}  # images at most, and their sites
ARMS = {"with": [], "without": ["--set", "preprocessing=[]"]}


def write(source: Path, fault: str, path: Path) -> None:
    """The test images come from other sites."""
    options, rng, arrays = (TASK, DataSettings(), 0), np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        data = prepare(read(str(source), *options), *options, Path(folder))
        for name, (split, most, sites) in SPLITS.items():
            images = [spoiling.spoil(one, fault, rng, rng.choice(sites)) for one in data.images(split, 0, most)]
            arrays |= {f"x_{name}": np.stack(images), f"y_{name}": data.labels(split, 0, len(images))}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(partial := path.with_name("partial.npz"), **arrays)
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()

    def errors(name: str, fault: str) -> list[float]:
        if not (path := options.out / "spoilt" / f"{name}-{fault}.npz").exists():
            write(suite_sets.prepare(name, options.data, options.out / "sets"), fault, path)

        def error(arm: str, seed: int) -> float:
            folder = path.with_name(f"{path.stem}-{arm}-{options.seconds}s-{seed}")
            run = measure(str(path), folder, ["--time", str(options.seconds), "--seed", str(seed), *ARMS[arm]])
            return 100 * (1 - run["best"]["test"]["accuracy"])

        return [mean(error(arm, seed) for seed in options.seeds) for arm in ARMS]

    print("| Set | Fault | Error with, % | Without | Share of the added error removed |\n|---|---|--:|--:|--:|")
    cases = [case.split(":") for case in options.cases]
    for name in dict.fromkeys(name for name, _ in cases):
        clean = errors(name, "clean")
        print(f"| {name} | none | {clean[0]:.1f} | {clean[1]:.1f} | |", flush=True)
        for fault in (fault for own, fault in cases if own == name):
            treated, plain = errors(name, fault)
            removed = (plain - treated) / (plain - clean[1])
            print(f"| {name} | {fault.replace('_', ' ')} | {treated:.1f} | {plain:.1f} | {removed:.0%} |", flush=True)


if __name__ == "__main__":
    main()
