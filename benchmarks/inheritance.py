"""Do inherited scores still favour the better architecture?

    python benchmarks/inheritance.py DATA --out runs/inheritance

Each network is scored from scratch, as the truth, and again after a random walk through the others and through
neutral changes, which gives it weights of some age. Prints rank correlations with the truth.
"""

import argparse
import json
import random
from pathlib import Path

from scipy.stats import spearmanr

import gpnas

STEM = "conv_block(conv_block(data, {0}), {1})"
TOPS = ("{}", "conv_block({}, 64)", "conv_block(residual({}), 64)", "global_max_pool({})", "dense({}, 32)")
NETWORKS = [top.format(STEM.format(width, 2 * width)) for width in (4, 16) for top in TOPS]


def tree(layers: str, variant: int) -> str:
    return f"learner(image, {layers}, 'muon', {1 + variant / 1e4}, resolution=32)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/inheritance"))
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    with gpnas.toolbox(
        data=options.data, backbones=[], out=options.out, evaluation={"work": 400, "promote": 0, "inherit": True}
    ) as toolbox:
        people = [toolbox.parse(tree(layers, variant)) for layers in NETWORKS for variant in (0, 1)]
        errors = [fitness[0] for fitness in toolbox.map(toolbox.evaluate, people)]
        truth = {layers: (errors[2 * at] + errors[2 * at + 1]) / 2 for at, layers in enumerate(NETWORKS)}
        walkers, visited = list(zip(people[::2], NETWORKS, strict=True)), []
        for step in range(options.steps):
            walkers = [(one, layers if random.random() < 0.6 else random.choice(NETWORKS)) for one, layers in walkers]
            for number, (one, layers) in enumerate(walkers):
                one[0 : len(one)] = toolbox.parse(tree(layers, 2 + step * len(walkers) + number))
            toolbox.map(toolbox.evaluate, [one for one, _ in walkers])
            visited += [layers for _, layers in walkers]
    trials = sorted(map(json.loads, (options.out / "trials.jsonl").open()), key=lambda trial: trial["number"])
    true = [truth[layers] for layers in [*(layers for layers in NETWORKS for _ in (0, 1)), *visited]]
    ages = [trial["age"] for trial in trials]
    measured = [1 - trial["validation"]["accuracy"] for trial in trials]
    corrected = [error * trial["head_start"] for error, trial in zip(measured, trials, strict=True)]
    print("| error | with the error from scratch | its ratio to that, with age |\n|---|--:|--:|")
    for name, values in (("as measured", measured), ("as the search sees it", corrected)):
        ratios = [value / own for value, own in zip(values, true, strict=True)]
        print(f"| {name} | {spearmanr(values, true).statistic:.2f} | {spearmanr(ratios, ages).statistic:.2f} |")


if __name__ == "__main__":
    main()
