"""The GPU figures. Each part takes under ten minutes.

    python benchmarks/gpu.py paths CIFAR        # the back ends side by side, and the plain loop
    python benchmarks/gpu.py search DATA        # nine minutes without pretrained weights
    python benchmarks/gpu.py generation MNIST   # SANE's GAN, then its DCGAN baseline
    python benchmarks/gpu.py frames MNIST       # 64x64 moving digits

`paths` also times a step in plain PyTorch with and without a CUDA graph, as a bound on what that design could give.
"""

import argparse
import subprocess
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from time import monotonic

from search import measure

from gpnas.evaluation.journal import read_trials

HERE, SCRATCH = Path(__file__).parent, ["--set", "backbones=[]"]
PATHS = {
    "jax-fused": ("jax", "training.fused_steps=32"),
    "jax-stepwise": ("jax", "training.fused_steps=1"),
    "torch": ("torch", "training.fused_steps=1"),
    "tensorflow": ("tensorflow", "training.fused_steps=1"),
}
DCGAN = [
    "sane={seeds: [dcgan], optimizer: adam, learning_rate: 0.0333, batch_size: 128}",
    "training={schedule: constant, layerwise: false, weight_decay: 0}",
]


def paths(data: str, out: Path) -> None:
    for name, (backend, change) in PATHS.items():
        if find_spec(backend):
            run = measure(data, out / name, ["--time", "90s", *SCRATCH, "--set", f"backend={backend}", "--set", change])
            last = read_trials(out / name / "trials.jsonl")[-1]
            rate = last.samples / last.seconds["train"] if last.samples else 0
            print(f"{name}: {run['trials']} trials, {run['best']['test']['accuracy']:.1%}, {rate:,.0f} images/s")
            print(f"  {run['account']}", flush=True)
    if find_spec("torch"):
        cuda_graph()
    best = next(out / name for name in PATHS if (out / name).exists())
    subprocess.run([sys.executable, HERE / "plain_loop.py", best, "--seconds", "40"], check=True)


def cuda_graph() -> None:
    import torch
    from torch import nn

    if not torch.cuda.is_available():
        print("CUDA graphs: PyTorch sees no GPU")
        return
    widths = [3, 32, 64, 128]
    blocks = [
        nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU())
        for before, after in pairwise(widths)
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(2048, 10)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    x, y = torch.rand(64, 3, 32, 32).cuda(), torch.randint(10, (64,)).cuda()

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()

    def rate(function) -> str:
        began = monotonic()
        for _ in range(500):
            function()
        torch.cuda.synchronize()
        return f"{500 * len(x) / (monotonic() - began):,.0f} images/s"

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # capture needs its warm-up on another stream
        rate(step)
    print(f"plain PyTorch: {rate(step)}")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    print(f"as a CUDA graph: {rate(graph.replay)}", flush=True)


def search(data: str, out: Path) -> None:
    for member in measure(data, out / Path(data).stem, ["--time", "9m", *SCRATCH])["front"]:
        print(f"{member['parameters']:,} parameters: {member['test']['accuracy']:.1%}")


def generation(data: str, out: Path) -> None:
    measure(data, out / "gan", ["sane-gan", "--time", "4m"])
    measure(data, out / "dcgan", ["sane-gan", "--time", "4m", "--trials", "1", *(f"--set={one}" for one in DCGAN)])
    subprocess.run([sys.executable, HERE / "tasks.py", data, out / "gan", out / "dcgan"], check=True)


def frames(data: str, out: Path) -> None:
    run = measure(data, out / "frames", ["sane-frames", "--time", "9m", "--set", "data.max_side=64"])
    print(f"test BCE {run['best']['test']['bce']:.4f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paths, search, generation, frames)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    options = parser.parse_args()
    parts[options.part](options.data, options.out)
