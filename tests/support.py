"""Small data sets, a fake trainer, and a way to run the command."""

import json
import math
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from gpnas import plugins
from gpnas.execution.hardware import Hardware
from gpnas.execution.pool import Done
from gpnas.files import atomic
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.steps import probe_step, reads_labels
from gpnas.training.jobs import Device, Trained, TrainJob, TrialFailed

ROOT = Path(__file__).parent.parent
GPNAS = [sys.executable, "-m", "gpnas"]
FULL = bool(os.environ.get("GPNAS_FULL_TESTS"))
CLASSES = ("across", "blob", "down")
# Short trainings of a few layers, scored on held-out splits, so that a real search takes seconds.
QUICK = {"backbones": [], "evaluation.work": 2, "data.cross_validate_below": 0}
QUICK_FLAGS = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]
TINY = "learner(image, global_max_pool(conv_block(data, 8)), 'muon', 1.0, 32)"


def shapes(count=180, side=12, seed=0):
    """Noisy RGB images of a horizontal bar, a square or a vertical bar, with text labels."""
    rng = np.random.default_rng(seed)
    images, kinds = rng.integers(0, 80, (count, side, side, 3), np.uint8), np.arange(count) % 3
    for image, kind, at in zip(images, kinds, rng.integers(1, side - 5, count), strict=True):
        image[[np.s_[at], np.s_[at : at + 4, at : at + 4], np.s_[:, at]][kind]] += 170
    return images, np.array(CLASSES)[kinds]


def photos(count, side):
    """Random colours with a natural image's spectrum, each unlike the others."""
    rng, frequencies = np.random.default_rng(0), np.fft.fftfreq(side, 1 / side)
    falling = (2 + np.hypot(*np.meshgrid(frequencies, frequencies))) ** -2
    fields = np.fft.ifft2(np.fft.fft2(rng.normal(size=(count, 3, side, side))) * falling).real
    return np.ascontiguousarray(np.uint8(np.clip(128 + 45 * fields / fields.std(), 0, 255)).transpose(0, 2, 3, 1))


def handwriting(count, side=28):
    """scikit-learn's digits, enlarged."""
    from sklearn.datasets import load_digits

    images = (Image.fromarray(np.uint8(15 * image)) for image in load_digits().images[:count])
    return np.stack([image.resize((side, side)) for image in images])


def drifting(count, frames=6, side=12):
    """Grey sequences of a bar that moves one pixel a frame, up or down."""
    rng = np.random.default_rng(0)
    clips = rng.integers(0, 4, (count, frames, side, side), np.uint8)
    for clip in clips:
        rows = rng.integers(side - frames) + np.arange(frames)[:: rng.choice([-1, 1])]
        clip[np.arange(frames), rows] = clip[np.arange(frames), rows + 1] = 255
    return clips


def write_folders(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / label / f"{number:04}.png")
    return root


def command(*arguments, **options):
    return subprocess.run([*GPNAS, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def start(arguments, out, trials, program=GPNAS, **options):
    """Start a run, and return once it has finished that many trainings."""
    process = psutil.Popen([*program, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options)
    while not (out / "trials.jsonl").exists() or len(journal(out)) < trials:
        assert process.poll() is None
        time.sleep(0.05)
    return process


def ended(processes):
    psutil.wait_procs(processes, 10)
    with suppress(psutil.NoSuchProcess):
        return all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in processes)
    return True


def journal(run):
    return [json.loads(line) for line in (Path(run) / "trials.jsonl").read_text().split("\n")[:-1]]


def screenings(fake):
    return [job for job in fake.jobs if isinstance(job, TrainJob) and job.checkpoint.endswith("-0")]


def outcome(run):
    """What must repeat between two runs of one seed."""
    trials = sorted((one["number"], one["rung"], one["expression"], one["validation"]) for one in journal(run))
    return trials, json.loads((Path(run) / "result.json").read_text())["front"]


def fake_training(job, context):
    """Accuracy grows with convolution blocks, size and training."""
    plan, fidelity = job.plan, job.fidelity
    if plan.branches:
        return fake_solving(job, context)
    blocks = sum(
        layer.op in ("conv_block", "residual", "convolution", "penalised_conv") for layer in plan.candidate.layers
    )
    merit = (blocks + math.log10(plan.parameters) + job.seed % 100 / 1000) * (fidelity.samples + job.age) ** 0.15
    scores = {"accuracy": 1 - 2 / merit, "balanced_accuracy": 1 - 2 / merit, "loss": 1 / merit}
    scores |= dict.fromkeys(context.measures, plan.macs / 100000.0)
    if context.task != "classification":
        scores = dict.fromkeys(context.measures or ["bce"], 1 / merit)
    with atomic(context.checkpoints / f"{job.checkpoint}.npz") as partial:
        np.savez(partial, **scores)
    return Trained(scores, fidelity.images, fidelity.samples, {"train": 0.001}, job.age)


def fake_solving(job, context):
    """Accuracy grows with branches and images."""
    merit = (2 + math.log(len(job.plan.branches)) + int(job.plan.id, 16) % 100 / 300) * job.fidelity.images**0.2
    scores = {"accuracy": 1 - 2 / merit, "balanced_accuracy": 1 - 2 / merit, "loss": 1 / merit}
    scores |= dict.fromkeys(context.measures, job.plan.macs / 100000.0)
    if job.fidelity.final:
        with atomic(context.checkpoints / f"{job.checkpoint}.npz") as partial:
            np.savez(partial, **scores)
    return Trained(scores, job.fidelity.images, 0, {"solve": 0.001})


def fake_shipping(job, context):
    job.folder.mkdir(parents=True, exist_ok=True)
    (job.folder / "pipeline.json").write_text(json.dumps({"format": 1, "candidate": job.plan.candidate.to_json()}))
    splits = ["validation", *["test"] * bool(job.tested)]
    if not job.checkpoint:
        return dict.fromkeys(
            splits, fake_solving(TrainJob(job.plan, Fidelity(job.images, 0, 0), 0, ""), context).validation
        )
    with np.load(context.checkpoints / f"{job.checkpoint}.npz") as scores:
        return {split: {name: float(value) for name, value in scores.items()} for split in splits}


class FakePool:
    """Stands in for the workers. Jobs end in any order."""

    jobs: list
    fails = staticmethod(lambda job: False)
    before_job = staticmethod(lambda job: None)
    gpu, speed = False, 1.0
    pace = 0.0  # seconds slept for each modelled second

    def __init__(self, backend, size, use_gpus=True):
        self.hardware = Hardware.find() if use_gpus else replace(Hardware.find(), gpus=())
        self.size = size or self.hardware.default_workers()
        self.slots = range(self.size)
        self.threads, self.jitter = ThreadPoolExecutor(self.size), random.Random()

    def open(self, context):
        self.context = context
        context.checkpoints.mkdir(exist_ok=True)

    def submit(self, name, *arguments, **limits):
        return self.threads.submit(self._run, name, arguments)

    def abandon(self, jobs):
        wait([job for job in jobs if not job.cancel()])

    def close(self):
        self.threads.shutdown(cancel_futures=True)

    def _run(self, name, arguments):
        started = time.monotonic()
        time.sleep(self.jitter.random() / 500)
        return Done(getattr(self, name)(*arguments), started, time.monotonic())

    def measure(self):
        return Device(self.speed, self.gpu, "tensorflow")

    def train(self, job):
        self.before_job(job)
        self.jobs.append(job)
        if self.fails(job):
            return TrialFailed("the loss is not finite")
        plan, fidelity = job.plan, job.fidelity
        modelled = (
            plan.cost.setup + fidelity.samples * plan.cost.per_sample(plan.candidate.recipe.batch_size) / fidelity.cores
        )
        time.sleep(self.pace * min(modelled, fidelity.seconds or modelled))
        assert not job.start_from or (self.context.checkpoints / f"{job.start_from}.npz").exists()
        return fake_training(job, self.context)

    def ship(self, job):
        self.jobs.append(job)
        return fake_shipping(job, self.context)

    def probe_labels(self, op, params, shapes):
        return reads_labels(plugins.load(self.context.plugins)[op], params, shapes)

    def probe_step(self, op, params, shapes):
        return probe_step(plugins.load(self.context.plugins)[op], params, shapes)
