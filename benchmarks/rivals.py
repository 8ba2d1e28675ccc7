"""gpnas, its controls and its rivals on the suite, with the same files, machine and wall time.

    python benchmarks/rivals.py DATA --seconds 60 --seeds 0 1 2 [--contenders NAME...] [--python fastai=PYTHON]...

fastai (with timm), AutoGluon (autogluon.multimodal) and AutoKeras (with tensorboard and gpnas) each need an environment
of their own, which --python names. Rows are kept under --out with the suite's, so the command can be given again.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean

import moocore
import numpy as np
import suite
import suite_sets
from checkouts import ROOT, Checkout
from rival_models import RIVALS
from suite import Row

OURS = {"gpnas": [], "random": ["--method", "random"], "seeds": ["--set", "gp.generations=0"]}
CONTENDERS = ("gpnas", "release", "random", "seeds", *RIVALS)
REFERENCE = (1.0, 1e10)  # error and multiply-adds


def measure(rival: str, python: str, source: Path, seconds: int, seed: int) -> Row:
    """The rival never sees the test labels."""
    train, truth = list(suite_sets.labels(source, test=False).items()), suite_sets.labels(source, test=True)
    random.Random(seed).shuffle(train)
    with tempfile.TemporaryDirectory() as folder:
        task, answers = Path(folder, "task.json"), Path(folder, "answers.json")
        task.write_text(json.dumps({"train": dict(train), "test": list(truth)}))
        command = [python, ROOT / "benchmarks/rival_models.py", rival, task, str(seconds), str(seed), answers]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(f"{rival} failed:\n{done.stderr[-3000:]}")
        row = json.loads(answers.read_text())
    wrong = [given != label for given, label in zip(row.pop("labels"), truth.values(), strict=True)]
    return {**row, "images": len(truth), "error": round(mean(wrong), 5)}


def hypervolume(row: Row) -> float:
    """Of a front's test errors against its multiply-adds, both in powers of ten."""
    points = [(max(error, 0.5 / row["images"]), macs) for error, macs, _ in row["front"]]
    return moocore.hypervolume(np.log10(points), ref=np.log10(REFERENCE))


def table(rows: dict[str, list[Row]], sets: list[str], seconds: int) -> Iterator[str]:
    """`rows` are each contender's."""
    yield f"| Test error at {seconds} s, % | {' | '.join(sets)} | Geometric mean | Hypervolume | Longest, s |"
    yield f"|---|{'--:|' * (len(sets) + 3)}"
    for contender, own in rows.items():
        errors = [100 * suite.mean_error(suite.matching(own, {"set": name})) for name in sets]
        volume = f"{mean(map(hypervolume, own)):.2f}" if all("front" in row for row in own) else ""
        cells = " | ".join(f"{error:.1f}" for error in [*errors, geometric_mean(errors)])
        yield f"| {contender} | {cells} | {volume} | {max(row['wall'] for row in own):.0f} |"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--python", action="append", default=[], metavar="RIVAL=PYTHON")
    parser.add_argument("--sets", nargs="+", choices=suite_sets.SETS, default=list(suite_sets.SETS))
    parser.add_argument("--seconds", type=int, nargs="+", default=[60])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args(arguments)
    out, pythons = options.out.absolute(), dict(entry.split("=", 1) for entry in options.python)
    release = suite.read_rows(suite.RELEASE)[0]["commit"]
    find = cache(partial(Checkout.find, home=out / "checkouts"))  # once, so that an edit cannot change it halfway

    def row(contender: str, name: str, seconds: int, seed: int) -> Row:
        if contender not in RIVALS:
            checkout = find(release if contender == "release" else str(ROOT))
            return suite.search_row(options.data, out, checkout, OURS.get(contender, []), name, seconds, seed)
        source, python = suite_sets.prepare(name, options.data, out / "sets"), pythons.get(contender, sys.executable)
        make = partial(measure, contender, python, source, seconds, seed)
        return suite.kept_row(out, (contender, [], name, seconds, seed), make)

    for seconds in options.seconds:
        rows = {contender: list[Row]() for contender in options.contenders}
        for seed, name, contender in product(options.seeds, options.sets, options.contenders):
            rows[contender].append(row(contender, name, seconds, seed))
        print(*table(rows, options.sets, seconds), "", sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
