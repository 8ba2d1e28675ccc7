"""Time each preprocessing and feature primitive against a plain loop over its library calls, slowest first.

    python benchmarks/primitives.py [--size 64] [NAME...]

One call of the primitive is recorded: every function of OpenCV, NumPy, SciPy, scikit-image or PyWavelets that it
calls, and every operation on an array, with their arguments. The plain loop replays those calls and nothing else.

ratio: the primitive's time over that loop's. Whatever the recorder misses counts against the primitive.
bare:  the same, with the calls that only adapt the input or output (range check, bytes, channels) left out of
       the loop as well. It is the price of taking any image.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np
from skimage import data
from threadpoolctl import threadpool_limits

from gpnas.registry import Primitive, built_in

LAZY = ("scipy.fft", "scipy.signal", "skimage.feature", "skimage.morphology", "skimage.restoration", "pywt")
ADAPTERS = {"floats", "vector", "plane", "few", "unit", "rgb", "to_bytes", "from_bytes", "each"}
METHODS = (
    "any",
    "argmax",
    "astype",
    "compress",
    "copy",
    "max",
    "mean",
    "min",
    "ravel",
    "reshape",
    "std",
    "sum",
    "take",
)


class Call(NamedTuple):
    replay: Callable[[], Any]
    adapts: bool


calls: list[Call] = []
inside: list[Callable[..., Any]] = []  # the library call in progress, whose own calls are not recorded


def convert(value: Any, kind: type) -> Any:
    if type(value) in (list, tuple):
        return type(value)(convert(item, kind) for item in value)
    return np.ndarray.view(value, kind) if isinstance(value, np.ndarray) else value


def recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        plain = {key: convert(value, np.ndarray) for key, value in keywords.items()}
        replay = partial(function, *convert(arguments, np.ndarray), **plain)
        if inside:
            return replay()
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename == __file__:
            caller = caller.f_back
        inside.append(function)
        try:
            result = replay()
        finally:
            inside.pop()
        calls.append(Call(replay, caller.f_code.co_name in ADAPTERS))
        return Library(result) if isinstance(result, cv2.Algorithm) else convert(result, Traced)

    return wrapper


class Traced(np.ndarray):
    """An array whose arithmetic is recorded."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return recorded(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **keywords)


for _method in (*METHODS, "__getitem__"):
    setattr(Traced, _method, recorded(getattr(np.ndarray, _method)))


class Library:
    """A module or OpenCV object whose functions are recorded."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.real, name)
        if isinstance(member, ModuleType):
            return Library(member)
        return recorded(member) if callable(member) and not isinstance(member, type) else member


@contextmanager
def recording() -> Iterator[None]:
    calls.clear()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("gpnas.primitives."):
                libraries = {key: Library(value) for key, value in vars(module).items() if value is np or value is cv2}
                stack.enter_context(mock.patch.dict(vars(module), libraries))
        for module in map(import_module, LAZY):
            for name in getattr(module, "__all__", dir(module)):
                if callable(member := vars(module).get(name)) and not isinstance(member, type):
                    stack.enter_context(mock.patch.object(module, name, recorded(member)))
        yield


def microseconds(*loops: list[Callable[[], Any]]) -> list[float]:
    """The best of several short rounds, interleaved so that a busy machine slows all the loops alike."""
    best, repeats = [float("inf")] * len(loops), 1
    for _ in range(16):
        for index, loop in enumerate(loops):
            start = time.perf_counter()
            for _ in range(repeats):
                for call in loop:
                    call()
            best[index] = min(best[index], (time.perf_counter() - start) / repeats * 1e6)
        repeats = max(1, int(1000 / best[0]))
    return best


def measure(step: Primitive, examples: np.ndarray) -> tuple[float, float, float]:
    """The time of one call with default genes, and its two ratios."""
    genes: dict[str, Any] = {gene.name: gene.default for gene in step.genes}
    if step.fit:
        genes["state"] = step.fit(examples, np.arange(len(examples)) % 3, **genes)
    inputs = list(examples[: len(step.inputs)])
    call = partial(step.function, *inputs, **genes)
    expected = call()  # also fills caches and makes lazy imports
    with recording():
        traced = step.function(*convert(inputs, Traced), **genes)
    np.testing.assert_allclose(convert(traced, np.ndarray), expected, atol=1e-4)
    everything, essential = [each.replay for each in calls], [each.replay for each in calls if not each.adapts]
    if step.name == "grey":  # here the conversion is the operation
        essential = everything
    own, plain, bare = microseconds([call], everything, essential)
    return own, own / plain, own / bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", type=int, default=64)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    photo = data.immunohistochemistry() / np.float32(255)  # stained tissue, so that no step takes a short cut
    crops = [photo[y : y + 256, x : x + 256] for y in range(0, 256, 64) for x in range(0, 256, 64)]
    images = np.array([cv2.resize(crop, (arguments.size,) * 2, interpolation=cv2.INTER_AREA) for crop in crops])
    examples = {"image": images.clip(0, 1), "vector": np.array([built_in()["hog"].function(image) for image in images])}
    steps = [step for step in built_in().values() if step.kind in ("preprocessing", "feature")]
    with threadpool_limits(1):
        rows = [
            (*measure(step, examples[step.inputs[0]]), step)
            for step in steps
            if step.name in (arguments.names or [step.name])
        ]
    print(f"{'primitive':26}{'us':>9}{'declared':>10}{'ratio':>7}{'bare':>7}")
    for own, ratio, bare, step in sorted(rows, key=lambda row: -row[0]):
        print(f"{step.name:26}{own:9.1f}{step.cost:10g}{ratio:7.2f}{bare:7.2f}")
    times, ratios, bares, _ = zip(*rows, strict=True)
    for label, column in (("ratio", ratios), ("bare", bares)):
        over = [own - own / ratio for own, ratio in zip(times, column, strict=True) if ratio > 1.3]
        median, excess = statistics.median(column), max(over, default=0)
        print(f"{label}: median {median:.2f}; {len(over)} of {len(rows)} above 1.3, by at most {excess:.1f} us a call")


if __name__ == "__main__":
    main()
