"""Time each interface at a usual size and at ten times that.

    python benchmarks/interfaces.py loading | predicting | searching | coordinating | crowd | memory

`coordinating` and `crowd` use the tests' fake trainer. The images are synthetic, and are kept under --out.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from unittest.mock import patch

import numpy as np
import psutil

import gpnas

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import GPNAS, FakePool, drifting, fake_training, journal, shapes, write_folders

MODEL = "learner(image, conv_block(residual(conv_block(residual(conv_block(data, 32)), 64)), 128))"
LOAD = """
import sys, tempfile, pathlib
from gpnas.data import dataset, settings
from gpnas.tasks.classification import TASK as CLASSIFICATION
options = CLASSIFICATION, settings.DataSettings(), 0
with tempfile.TemporaryDirectory() as folder:
    dataset.prepare(dataset.read(sys.argv[1], *options), *options, pathlib.Path(folder))
"""


IN_PYTHON = """
import sys, numpy, gpnas
x, y = numpy.load(sys.argv[1]).values()
options = dict(trials=4, backbones=[], evaluation=dict(work=5), out=sys.argv[2])
"""
CALLS = {
    "gpnas.search": "gpnas.search((x, y), **options).load().predict(x)",
    "ImageClassifier": "gpnas.ImageClassifier(**options).fit(x, y).predict(x)",
}


def private_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return sum((m := one.memory_info()).rss - m.shared for one in [process, *process.children(recursive=True)])
    return 0


def timed(name: str, *command: object, watch: Callable[[int], None] = lambda memory: None) -> None:
    began, peak = monotonic(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory := private_bytes(process))
        watch(memory)
        with suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    assert not process.wait(), f"{name} failed"
    print(f"| {name} | {monotonic() - began:.2f} s | {peak / 2**30:.2f} GiB |", flush=True)


def pictures(out: Path, count: int, side: int) -> Path:
    if not (folder := out / f"png-{count}-{side}").exists():
        write_folders(folder, *shapes(count, side))
    return folder


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def loading(out: Path) -> None:
    for count in (10_000, 100_000):
        timed(f"load {count:,} PNGs of 28x28", sys.executable, "-c", LOAD, pictures(out, count, 28))
    timed("inspect the 100,000", *GPNAS, "inspect", pictures(out, 100_000, 28))
    for count in (10_000, 100_000):
        if not (path := out / f"{count}.npz").exists():
            images, labels = shapes(count, 96)
            np.savez(path, x=images, y=labels)
        timed(f"load an .npz of {count:,} images of 96x96", sys.executable, "-c", LOAD, path)


def predicting(out: Path) -> None:
    import onnxruntime

    many, run, export = pictures(out, 10_000, 32), fresh(out / "run"), fresh(out / "onnx")
    gpnas.train(MODEL, shapes(600, 32), out=run, backbones=[], evaluation={"work": 2}, progress=False)
    timed("export to ONNX", *GPNAS, "export", run, "--format", "onnx", "--out", export)
    for name, model in (("a run", run), ("an ONNX export", export)):
        timed(f"predict one image with {name}", *GPNAS, "predict", model, many / "blob/0001.png")
        timed(f"predict 10,000 with {name}", *GPNAS, "predict", model, many)
    session, images = onnxruntime.InferenceSession(export / "model.onnx"), shapes(10_000, 32)[0]
    batches, model = np.array_split(images / np.float32(255), 157), gpnas.load(export)
    for name, function in (
        ("bare ONNX Runtime", lambda: [session.run(None, {"input_0": batch}) for batch in batches]),
        ("the ONNX export in Python", lambda: model.predict(images)),
    ):
        began = monotonic()
        function()
        print(f"| 10,000 arrays, {name} | {monotonic() - began:.2f} s | |", flush=True)


def searching(out: Path) -> None:
    """The same work on both sizes of data, so that what grows is overhead."""
    out.mkdir(parents=True, exist_ok=True)
    flags = ["--trials", 4, "--set", "backbones=[]", "--set", "evaluation.work=5", "--out", run := out / "search"]
    for count in (5_000, 50_000):
        images, labels = shapes(count, 32)
        np.savez(stills := out / "stills.npz", x=images, y=labels)
        np.save(clips := out / "clips.npy", drifting(count // 20, 20, 32))
        runs = {name: ["--data", stills, "--method", name] for name in ("gp", "random", "sane", "eosa", "morphism")}
        for task, data in (("generation", stills), ("frame-prediction", clips)):
            runs[task] = ["--data", data, "--method", "sane", "--set", f"task={task}"]
        commands = {name: [*GPNAS, "run", *own, *flags] for name, own in runs.items()}
        commands |= {name: [sys.executable, "-c", IN_PYTHON + call, stills, run] for name, call in CALLS.items()}
        for name, command in commands.items():
            fresh(run)
            timed(f"{name}, {count:,} images", *command)


def coordinating(out: Path) -> None:
    pool, data = type("Pool", (FakePool,), {"jobs": []}), shapes(3000, 32)
    options = {"backbones": [], "progress": False, "data": data}
    with patch("gpnas.run.session.Pool", pool):
        runs = [
            *((method, 500, None) for method in ("gp", "random", "sane", "eosa")),
            ("gp", 5000, None),
            ("gp", 5000, "2h"),
        ]
        for method, trials, time in runs:
            result = gpnas.search(method=method, trials=trials, time=time, out=fresh(out / "fake"), **options)
            rate, name = len(journal(result.directory)) / result.seconds, f"{method}{', timed' * bool(time)}"
            print(f"| {name}, {result.trials:,} trials | {result.seconds} s | {rate:.0f} trials a second |", flush=True)
            if trials == 5000:
                began, size = monotonic(), (out / "fake/trials.jsonl").stat().st_size / 1e6
                gpnas.resume(out / "fake", trials=5001, time=time, data=data, progress=False)
                print(f"| resume them | {monotonic() - began:.1f} s | a journal of {size:.1f} MB |", flush=True)
        timed("show 5,000 trials", *GPNAS, "show", out / "fake")
        timed("report on 5,000 trials", *GPNAS, "report", out / "fake")
        print(f"| its size | {(out / 'fake/report.html').stat().st_size / 1e6:.1f} MB | |", flush=True)


def crowd(out: Path) -> None:
    class Sleeping(FakePool):
        jobs, pace = [], 1.0

        def train(self, job):
            return super().train(job) if job.checkpoint[-1] in "01" else fake_training(job, self.context)

    with patch("gpnas.run.session.Pool", Sleeping):
        result = gpnas.search(
            shapes(3000, 32), time="10m", trials=800, workers=64, out=fresh(out / "fake"), backbones=[], progress=False
        )
    print(f"| 64 simulated workers, {result.trials} trials | {result.seconds} s | {result.busy:.0%} busy |")


def memory(out: Path) -> None:
    run, samples = fresh(out / "long"), []

    def watch(used: int) -> None:
        with suppress(OSError):
            size = sum(path.stat().st_size for path in run.rglob("*") if path.name != "trials.jsonl")
            samples.append(((run / "trials.jsonl").read_bytes().count(b'"rung":0'), used / 2**30, size / 1e6))
        sleep(1)

    flags = ["--trials", 500, "--set", "backbones=[]", "--set", "evaluation.work=2", "--out", run]
    timed("500 real trials", *GPNAS, "run", "--data", pictures(out, 600, 16), *flags, watch=watch)
    for start in range(50, 500, 90):
        _, used, size = np.max([one for one in samples if start <= one[0] < start + 90], axis=0)
        print(f"| peak in trials {start} to {start + 90} | {size:.0f} MB on disk | {used:.2f} GiB |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loading, predicting, searching, coordinating, crowd, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--out", type=Path, default=Path("runs/interfaces"))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.out)
