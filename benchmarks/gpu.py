"""All the GPU figures, in under ten minutes.

    python benchmarks/gpu.py --cifar DATA --fashion DATA --mnist DATA [PART...]

First each back end has the card to itself, and trains one network. Then the searches share it for six minutes, so their
figures are lower bounds. Name one part, and give `--time 9m`, for its figure with the whole card.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from search import measure

from gpnas.execution.journal import read_trials

HERE = Path(__file__).parent
NETWORK = "learner(image, conv_block(residual(conv_block(residual(conv_block(data, 32)), 64)), 128), resolution=32)"
PATHS = {  # the back end, and the steps in one call
    "jax-fused": ("jax", 32),
    "jax-stepwise": ("jax", 1),
    "torch": ("torch", 1),
    "tensorflow": ("tensorflow", 1),
}
DCGAN = [
    "--set=sane={seeds: [dcgan], optimizer: adam, learning_rate: 0.0333, batch_size: 128}",
    "--set=training={schedule: constant, layerwise: false, weight_decay: 0}",
]
SEARCHES = {  # the data, and the arguments
    "cifar": ("cifar", ["--set=backbones=[]"]),
    "fashion": ("fashion", ["--set=backbones=[]"]),
    "gan": ("mnist", ["sane-gan"]),
    "dcgan": ("mnist", ["sane-gan", "--trials=1", *DCGAN]),
    "frames": ("mnist", ["sane-frames", "--set=data.max_side=64"]),
}


def script(name: str, *arguments: object) -> None:
    subprocess.run([sys.executable, HERE / name, *map(str, arguments)], check=True)


def paths(data: str, out: Path) -> None:
    for name, (backend, steps) in PATHS.items():
        if find_spec(backend):
            changes = [f"backend={backend}", f'gp.seeds=["{NETWORK}"]', f"training={{epochs: 1, fused_steps: {steps}}}"]
            measure(data, out / name, ["--trials=1", "--workers=1", *(f"--set={change}" for change in changes)])
            (trial,) = read_trials(out / name / "trials.jsonl")
            setup, rate = trial.seconds["build"] + trial.seconds["trace"], trial.samples / trial.seconds["train"]
            print(f"{name}: {setup:.1f} s to set up, then {rate:,.0f} images/s", flush=True)
    if find_spec("torch"):
        script("cuda_graph.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of paths, {', '.join(SEARCHES)}; default: all")
    for name in ("cifar", "fashion", "mnist"):
        parser.add_argument(f"--{name}", required=True, metavar="DATA")
    parser.add_argument("--time", default="6m")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    options = parser.parse_args()
    parts, out = options.parts or ["paths", *SEARCHES], options.out
    if "paths" in parts:
        paths(options.cifar, out)

    def search(name: str) -> dict:
        data, arguments = SEARCHES[name]
        return measure(getattr(options, data), out / name, [*arguments, "--time", options.time])

    names = [name for name in parts if name != "paths"]
    with ThreadPoolExecutor(len(SEARCHES)) as threads:
        for name, run in zip(names, threads.map(search, names), strict=True):
            print(f"{name}: {run['trials']} trials; {run['account']}")
            for member in run["front"]:
                scores = {key: own for key, own in member["test"].items() if key in ("accuracy", "bce", "frechet")}
                print(f"  {member['parameters']:,} parameters: {scores}", flush=True)
    if generators := [out / name for name in names if name.endswith("gan")]:
        script("tasks.py", options.mnist, *generators)
    if "cifar" in names:
        script("plain_loop.py", out / "cifar", "--seconds", 15)


if __name__ == "__main__":
    main()
