"""Test error on seven data sets, as a ratio to a baseline's. docs/performance.md gives the method.

    python benchmarks/suite.py DATA --seconds 60 300 --seeds 0 1 2 [--checkout FOLDER_OR_COMMIT] [-- RUN_OPTIONS]

Both sides run on this machine, in turn. Rows are kept under --out, so the command can be stopped and given again.
"""

import argparse
import csv
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
import suite_sets
from checkouts import Checkout
from huggingface_hub.constants import HF_HOME

RELEASE = Path(__file__).with_name("release.jsonl")  # the baseline's recorded rows
KEY = ("machine", "commit", "options", "set", "seconds", "seed")
CALIBRATION_BINS = 10
Row = dict[str, Any]


def machine() -> str:
    """Rows from different machines do not compare."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    host = sha256(platform.node().encode()).hexdigest()[:6]
    return f"{os.process_cpu_count()} cores of {processor}{' and a GPU' * bool(shutil.which('nvidia-smi'))}, {host}"


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def matching(rows: list[Row], wanted: Row) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


@cache
def warm_up(checkout: Checkout) -> None:
    """Installs it and fetches its default backbones, off the clock. A broken install stops the suite here."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = ["run", "--data", "digits", "--trials", "1", "--set", "evaluation.work=1", "--out", scratch]
        subprocess.run([*checkout.command, *arguments], check=True, stdout=subprocess.DEVNULL)


def measure(checkout: Checkout, source: Path, arguments: list[str], folder: Path) -> Row:
    """One run with no decoded images cached. Its best model is then scored here, by `gpnas predict`, off the clock."""
    warm_up(checkout)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    truth, run = suite_sets.labels(source, test=True), folder / "run"
    with tempfile.TemporaryDirectory() as empty, (folder / "log").open("w") as log:
        environment, began = os.environ | {"XDG_CACHE_HOME": empty, "HF_HOME": HF_HOME}, time.monotonic()
        command = [*checkout.command, "run", "--data", source, "--out", run, *arguments]
        status = subprocess.run(command, stdout=log, stderr=log, env=environment).returncode
        row = {"wall": round(time.monotonic() - began, 1), "images": len(truth)}
    if status == 2 and "no model was trained" in (folder / "log").read_text():
        return {**row, "error": 1 - max(Counter(truth.values()).values()) / len(truth), "trials": 0}  # a guess
    if status:
        sys.exit(f"the run failed; see {log.name}")
    inputs = [source / "test"] if source.is_dir() else truth
    printed = subprocess.check_output([*checkout.command, "predict", run, *inputs], text=True)
    result = json.loads((run / "result.json").read_text())
    best = {key: result["best"][key] for key in ("parameters", "origin")}
    front = [[round(1 - one["test"]["accuracy"], 5), one["macs"], one["parameters"]] for one in result["front"]]
    return {**row, **score(printed, truth), "trials": result["trials"], **best, "front": front}


def kept_row(out: Path, values: tuple[Any, ...], make: Callable[[], Row]) -> Row:
    """Measured only if `out` does not hold it. `values` are those of KEY, after the machine."""
    key = dict(zip(KEY, (machine(), *values), strict=True))
    if found := matching(read_rows(out / "rows.jsonl"), key):
        return found[0]
    print(*values, file=sys.stderr)
    row = key | make()
    with (out / "rows.jsonl").open("a") as file:
        file.write(json.dumps(row) + "\n")
    return row


def search_row(data: Path, out: Path, checkout: Checkout, extra: list[str], name: str, seconds: int, seed: int) -> Row:
    variant = f"-{sha256(repr(extra).encode()).hexdigest()[:4]}" * bool(extra)
    folder = out / "runs" / f"{checkout.name}{variant}-{name}-{seconds}s-{seed}"
    arguments = ["--time", f"{seconds}s", "--seed", str(seed), *extra]
    return kept_row(
        out,
        (checkout.name, extra, name, seconds, seed),
        lambda: measure(checkout, suite_sets.prepare(name, data, out / "sets"), arguments, folder),
    )


def score(printed: str, truth: dict[str, str]) -> Row:
    """`calibration` is the expected calibration error of the confidences, over bins of equal width."""
    answers = {row["path"]: row for row in csv.DictReader(printed.splitlines())}
    right = np.array([answers[path]["label"] == label for path, label in truth.items()])
    confidence = np.array([float(answers[path]["confidence"]) for path in truth])
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gap = np.abs(np.bincount(bins, right - confidence)).sum() / len(truth)
    return {"error": round(1 - float(right.mean()), 5), "calibration": round(float(gap), 4)}


def mean_error(rows: list[Row]) -> float:
    """No error at all counts as half an image, which keeps ratios finite."""
    return max(mean(row["error"] for row in rows), 0.5 / rows[0]["images"])


def table(ours: list[Row], theirs: list[Row]) -> Iterator[str]:
    """Of one budget. Both sides have the same sets and seeds."""
    yield "| Set | Error, % | By seed | Baseline's | Ratio | Calibration error | Trials | Parameters | Longest, s |"
    yield "|---|--:|---|--:|--:|--:|--:|--:|--:|"
    errors, bases = [], []
    for name in dict.fromkeys(row["set"] for row in ours):
        own = matching(ours, {"set": name})
        errors.append(error := mean_error(own))
        bases.append(base := mean_error(matching(theirs, {"set": name})))
        calibration, trials, size = (
            mean([row[key] for row in own if key in row] or [np.nan]) for key in ("calibration", "trials", "parameters")
        )
        each = ", ".join(f"{100 * row['error']:.1f}{' (no model)' * (not row['trials'])}" for row in own)
        yield (
            f"| {name} | {100 * error:.1f} | {each} | {100 * base:.1f} | {error / base:.2f} | {calibration:.3f}"
            f" | {trials:.0f} | {size:,.0f} | {max(row['wall'] for row in own):.0f} |"
        )
    error, base = geometric_mean(errors), geometric_mean(bases)
    yield f"| Geometric mean | {100 * error:.1f} | | {100 * base:.1f} | **{error / base:.3f}** | | | | |"


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--checkout", default=str(RELEASE.parent.parent), help="a folder or a commit (default: this)")
    parser.add_argument("--baseline", help="likewise (default: the commit in release.jsonl)")
    parser.add_argument("--recorded", action="store_true", help="take the baseline's rows from release.jsonl")
    parser.add_argument("--sets", nargs="+", choices=suite_sets.SETS, default=list(suite_sets.SETS))
    parser.add_argument("--seconds", type=int, nargs="+", default=[60])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, extra = parse(arguments[:split]), arguments[split + 1 :]
    out, recorded = options.out.absolute(), read_rows(RELEASE)
    subject = Checkout.find(options.checkout, out / "checkouts")
    baseline = Checkout.find(options.baseline or recorded[0]["commit"], out / "checkouts")

    row = partial(search_row, options.data, out)

    def baseline_row(name: str, seconds: int, seed: int) -> Row:
        if not options.recorded:
            return row(baseline, [], name, seconds, seed)
        found = matching(recorded, {"commit": baseline.name, "set": name, "seconds": seconds, "seed": seed})
        return found[0] if found else sys.exit(f"{RELEASE.name} has no row for {name} at {seconds} s with seed {seed}")

    for seconds in options.seconds:
        ours, theirs = [], []
        for seed, name in product(options.seeds, options.sets):
            theirs.append(baseline_row(name, seconds, seed))
            ours.append(row(subject, extra, name, seconds, seed))
        print(f"\n{' '.join([subject.name, *extra])} against {baseline.name}, {seconds} s, on {machine()}\n")
        print(*table(ours, theirs), sep="\n", flush=True)
        if elsewhere := {one["machine"] for one in theirs} - {machine()}:
            print(f"\nThe baseline ran on {elsewhere.pop()}, so these ratios are no evidence of a gain.")


if __name__ == "__main__":
    main(sys.argv[1:])
