"""A step in plain PyTorch with and without a CUDA graph: a bound on what that design could give. gpu.py starts it."""

from itertools import pairwise
from time import monotonic

import torch
from torch import nn


def main() -> None:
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


if __name__ == "__main__":
    main()
