"""Search on 15 images a class, and score the best model on the set's other training images.

python benchmarks/small_data.py FOLDER --draws 20 --seconds 20 [--checkout FOLDER_OR_COMMIT]
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import mean

from checkouts import Checkout
from suite import score, warm_up

EACH, MOST_OTHERS = 15, 600


def draw(checkout: Checkout, source: Path, seconds: int, seed: int, folder: Path) -> tuple[float, dict]:
    rng, others = random.Random(seed), []
    for own in sorted(path for path in source.iterdir() if path.is_dir()):
        paths = rng.sample(files := sorted(own.iterdir()), len(files))
        (folder / "data" / own.name).mkdir(parents=True)
        for path in paths[:EACH]:
            shutil.copyfile(path, folder / "data" / own.name / path.name)
        others += paths[EACH:]
    truth = {str(path): path.parent.name for path in rng.sample(others, min(len(others), MOST_OTHERS))}
    flags = ["--data", folder / "data", "--out", folder / "run", "--time", f"{seconds}s", "--seed", str(seed)]
    subprocess.run([*checkout.command, "run", *flags], check=True, capture_output=True)
    printed = subprocess.check_output([*checkout.command, "predict", folder / "run", *truth], text=True)
    return score(printed, truth)["error"], json.loads((folder / "run/result.json").read_text())["best"].get(
        "estimate", {}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder for each class")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--checkout", default=str(Path(__file__).parent.parent))
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    warm_up(checkout := Checkout.find(options.checkout, options.out.absolute() / "checkouts"))
    errors, covered = [], 0
    for seed in range(options.draws):
        with tempfile.TemporaryDirectory() as folder:
            error, expected = draw(checkout, options.source.absolute(), options.seconds, seed, Path(folder))
        errors.append(error)
        covered += bool(expected) and expected["low"] <= 1 - error <= expected["high"]
        bounds = " ".join(f"{expected[key]:.1%}" for key in ("low", "value", "high") if key in expected)
        print(f"draw {seed}: accuracy {1 - error:.1%}; estimate {bounds or 'none'}", flush=True)
    print(f"{checkout.name}: mean error {mean(errors):.1%}; the interval covers {covered} of {options.draws}")


if __name__ == "__main__":
    main()
