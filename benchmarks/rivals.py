"""gpnas and its rivals on the same splits, machine and wall time. Writes table.md and accuracy.png under --out.

    pip install autokeras tensorboard matplotlib
    python benchmarks/rivals.py fashion=DATA cifar=DATA steel=DATA pcam=DATA

Every result is kept, so the command can be stopped and given again, or given more budgets, seeds and contenders.
The default is the core set for tuning, about an hour for four data sets. The table shows all that --out holds.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean, median

import moocore
import numpy as np
from matplotlib.figure import Figure
from search import measure

from gpnas.data.dataset import prepare, read
from gpnas.data.settings import DataSettings
from gpnas.execution.journal import read_trials
from gpnas.tasks.classification import TASK as CLASSIFICATION

SCRATCH, ALONE = ["--set", "backbones=[]"], ["--set", "gp={generations: 0, newcomers: 0}"]
OURS = {"gpnas": [], "random": ["--method", "random"], "seeds": ALONE}
OURS |= {f"{name}-scratch": [*flags, *SCRATCH] for name, flags in OURS.items()}
SIMPLE = ("hand-made", "frozen-mobilenet", "frozen-efficientnet")
CONTENDERS = (*OURS, "autokeras", *SIMPLE)
SEEDED = ("gpnas", "random")  # the others get the first seed only
CORE = ("gpnas", "gpnas-scratch", "random", "seeds", "autokeras", "hand-made", "frozen-mobilenet")
RECORD = re.compile(r"(?P<name>.+)_(?P<seconds>\d+)s_\d+\.json")
Runs = dict[tuple[str, int, str], list[dict]]  # by data, budget and contender


def write_splits(source: str, path: Path) -> None:
    """As gpnas cuts them with seed 0, at its working size."""
    options = CLASSIFICATION, DataSettings(), 0
    with tempfile.TemporaryDirectory() as folder:
        data, arrays = prepare(read(source, *options), *options, Path(folder)), {}
        for name, (split, size) in zip(("train", "val", "test"), data.sizes.items(), strict=True):
            arrays |= {f"x_{name}": data.images(split, 0, size), f"y_{name}": data.labels(split)}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path.with_name("partial.npz"), **arrays)
    path.with_name("partial.npz").rename(path)


def contend(name: str, splits: Path, seconds: int, seed: int) -> None:
    folder = splits.with_name(f"{name}_{seconds}s_{seed}")
    if name in OURS:
        measure(str(splits), folder, ["--time", str(seconds), "--seed", str(seed), *OURS[name]])
    elif not (record := folder.with_suffix(".json")).exists():
        command = [sys.executable, Path(__file__).with_name("rival_models.py"), name, splits, str(seconds), record]
        with folder.with_suffix(".log").open("w") as log:
            if subprocess.run(command, stdout=log, stderr=log).returncode:
                sys.exit(f"{name} failed; see {log.name}")


def collect(out: Path) -> Runs:
    runs = defaultdict(list)
    for path in sorted(out.glob("*/*.json")):
        if match := RECORD.fullmatch(path.name):
            record = {**json.loads(path.read_text()), "folder": path.with_suffix("")}
            runs[path.parent.name, int(match["seconds"]), match["name"]].append(record)
    return dict(sorted(runs.items(), key=lambda item: (*item[0][:2], CONTENDERS.index(item[0][2]))))


def accuracy(runs: list[dict]) -> float:
    return 100 * mean(run["best"]["test"]["accuracy"] for run in runs)


def hypervolume(points: list[tuple[float, int]], run: dict) -> float:
    """Of error and log parameters, as a share of the box up to the error of guessing and ten million parameters."""
    guessing = 1 - 1 / len(run["best"]["test"]["classes"])
    return moocore.hypervolume(
        [(1, 1), *((error / guessing, np.log10(size) / 7) for error, size in points)], ref=[1, 1]
    )


def screened_volumes(run: dict) -> list[float]:
    """Of the seeds, of half the search's time and of all of it; by screening scores, with head starts taken out."""
    trials = [one for one in read_trials(run["folder"] / "trials.jsonl") if not one.rung and not one.error]
    half = max(one.ended for one in trials) / 2
    parts = [one for one in trials if one.origin == "seed"], [one for one in trials if one.ended <= half], trials
    return [
        hypervolume([(one.head_start * (1 - one.validation["accuracy"]), one.parameters) for one in part], run)
        for part in parts
    ]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def accuracies(runs: Runs) -> str:
    """With the range over seeds, and the time of any that overran."""

    def cell(own: list[dict], seconds: int) -> str:
        each, wall = [accuracy([run]) for run in own], max(run["wall"] for run in own)
        spread = f" ({min(each):.1f} to {max(each):.1f})" * (len(own) > 1)
        return f"{accuracy(own):.1f}{spread}" + f", in {wall:.0f} s" * (wall > seconds + 1)

    sets = list(dict.fromkeys(key[0] for key in runs))
    entries = sorted({key[1:] for key in runs}, key=lambda entry: (entry[0], CONTENDERS.index(entry[1])))
    rows = [
        [
            f"{seconds} s",
            name,
            *(cell(own, seconds) if (own := runs.get((data, seconds, name))) else "" for data in sets),
        ]
        for seconds, name in entries
    ]
    return markdown(["Budget", "Test accuracy, in %", *sets], rows)


def fronts(runs: Runs) -> str:
    def row(data: str, seconds: int, name: str) -> list[str]:
        own = runs[data, seconds, name]
        rival = max(
            (runs[key] for other in SIMPLE if (key := (data, seconds, other)) in runs), key=accuracy, default=[]
        )
        bar = 1.01 - accuracy(rival) / 100 if rival else 0
        points = [[(1 - one["test"]["accuracy"], one["parameters"]) for one in run["front"]] for run in own]
        near = median(min((size for error, size in front if error <= bar), default=np.inf) for front in points)
        return [
            data, f"{seconds} s", name, f"{mean(run['trials'] for run in own):.0f}",
            f"{median(run['best']['parameters'] for run in own):,.0f}",
            f"{mean(map(hypervolume, points, own, strict=True)):.3f}",
            ", ".join(f"{volume:.3f}" for volume in np.mean(list(map(screened_volumes, own)), axis=0)),
            f"{near / rival[0]['best']['parameters']:.2f}" if np.isfinite(near) else "none",
        ]  # fmt: skip

    header = ["Data", "Budget", "Contender", "Trials", "Winner's parameters", "Front's hypervolume"]
    header += [
        "Screening's: seeds, half-way, end",
        "Smallest within a point of the best simple rival, as a share of it",
    ]
    return markdown(header, [row(*key) for key in runs if key[2] in OURS])


def plot(runs: Runs, path: Path) -> None:
    sets, handles = list(dict.fromkeys(key[0] for key in runs)), {}
    figure = Figure(figsize=(max(7, 3 * len(sets)), 3.8), layout="constrained")
    for axes, data in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True):
        for at, name in enumerate(CONTENDERS):
            if points := [(key[1], accuracy(own)) for key, own in runs.items() if key[::2] == (data, name)]:
                style = "o-" if name in OURS else "s--"
                (handles[name],) = axes.plot(
                    *zip(*points, strict=True), style, color=f"C{at}", markersize=5, alpha=0.85
                )
        budgets = sorted({key[1] for key in runs})
        axes.set(title=data, xscale="log", xlabel="budget, in seconds", ylabel="test accuracy, in %")
        axes.set_xticks(budgets, map(str, budgets))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", metavar="NAME=DATA")
    parser.add_argument("--seconds", type=int, nargs="+", default=[120])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help=f"for {' and '.join(SEEDED)}")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CORE)
    parser.add_argument("--out", type=Path, default=Path("runs/rivals"))
    options = parser.parse_args()
    for seconds, seed, entry, name in product(options.seconds, options.seeds, options.data, options.contenders):
        data, _, source = entry.partition("=")
        if not (splits := options.out / data / "splits.npz").exists():
            write_splits(source, splits)
        if name in SEEDED or seed == options.seeds[0]:
            contend(name, splits, seconds, seed)
    runs = collect(options.out)
    (options.out / "table.md").write_text(text := f"{accuracies(runs)}\n{fronts(runs)}")
    plot(runs, options.out / "accuracy.png")
    print(text)


if __name__ == "__main__":
    main()
