"""Time whole searches through the command, and print a Markdown table of what they achieved.

    python benchmarks/search.py steel=DATA fashion=DATA --time 5m --seeds 0 1 2 --out runs/benchmark

Arguments after `--` go to `gpnas run`. Finished runs under --out are read, not run again.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

GPNAS = [sys.executable, "-m", "gpnas"]
HEADER = "data | seed | validation | test | parameters | trials | failed | generations | front | busy | seconds | GiB"


def resident_bytes(process: psutil.Process) -> int:
    """Of the command and its workers. Pages that they share count once for each, so this is an upper bound."""
    with suppress(psutil.Error):
        return sum(one.memory_info().rss for one in [process, *process.children(recursive=True)])
    return 0


def measure(data: str, folder: Path, arguments: list[str]) -> dict:
    record = folder.with_name(f"{folder.name}.json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)  # a run that was stopped would not be a fair timing
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.log").open("w") as log:
            began, peak = time.monotonic(), 0
            run = psutil.Popen(
                [*GPNAS, "run", "--data", data, "--out", str(folder), *arguments], stdout=log, stderr=log
            )
            while run.poll() is None:
                peak = max(peak, resident_bytes(run))
                time.sleep(0.5)
        if run.returncode:
            sys.exit(f"the run failed; see {log.name}")
        result = json.loads((folder / "result.json").read_text())
        record.write_text(json.dumps({**result, "wall": time.monotonic() - began, "peak": peak}))
    return json.loads(record.read_text())


def row(name: str, seed: int, run: dict) -> str:
    best = run["best"]
    cells = [
        name, seed, f"{best['validation']['accuracy']:.1%}", f"{best['test']['accuracy']:.1%}",
        f"{best['parameters']:,}", run["trials"], run["failed"], run["generations"], len(run["front"]),
        f"{run['busy']:.0%}", f"{run['wall']:.0f}", f"{run['peak'] / 2**30:.1f}",
    ]  # fmt: skip
    return f"| {' | '.join(map(str, cells))} |"


def help_seconds() -> float:
    times = []
    for _ in range(5):
        began = time.monotonic()
        subprocess.run([*GPNAS, "--help"], check=True, capture_output=True)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=DATA")
    parser.add_argument("--time", default="5m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    options = parser.parse_args(sys.argv[1:split])
    print(f"`gpnas --help`: {help_seconds():.2f} s\n\n| {HEADER} |\n|{'---|' * (HEADER.count('|') + 1)}", flush=True)
    for name, _, data in (entry.partition("=") for entry in options.data):
        for seed in options.seeds:
            arguments = ["--time", options.time, "--seed", str(seed), *sys.argv[split + 1 :]]
            print(row(name, seed, measure(data, options.out / f"{name}-{seed}", arguments)), flush=True)


if __name__ == "__main__":
    main()
