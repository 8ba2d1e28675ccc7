"""Candidates a minute in a finished run, against a plain DEAP loop that calls `model.fit` on the same candidates.

    python benchmarks/plain_loop.py RUN [--seconds 60]

The loop preprocesses, builds, fits and evaluates one candidate after another, on all the cores. It is timed twice: with
the samples that gpnas gave each one, and with the one whole epoch that such a loop usually gives.
"""

import argparse
import tempfile
from contextlib import suppress
from pathlib import Path
from time import monotonic

import numpy as np
from deap import base

from gpnas import config
from gpnas.data.dataset import Dataset, prepare, read
from gpnas.data.pipeline import preprocess, stages
from gpnas.data.pretrained import locate
from gpnas.execution.journal import read_trials
from gpnas.registry import built_in
from gpnas.search.trial import Trial
from gpnas.spec.candidate import Candidate
from gpnas.spec.plan import Planner
from gpnas.spec.steps import fit_step
from gpnas.tasks.classification import TASK as CLASSIFICATION
from gpnas.training.environment import start_keras


def fit(data: Dataset, whole_epoch: bool, trial: Trial) -> tuple[float]:

    from gpnas.training.builder import Builder

    catalogue, candidate, states = built_in(), Candidate.from_json(trial.candidate), {}
    sources = {layer.op: catalogue[layer.op].pretrained for layer in candidate.layers}
    builder = Builder(catalogue, {name: locate(source) for name, source in sources.items() if source})
    plan = Planner(catalogue, data.format.shape, len(data.classes), builder.probe, CLASSIFICATION).plan(candidate)
    count = data.sizes["train"] if whole_epoch else min(trial.images, data.sizes["train"])
    scored = data.sizes["validation"] if whole_epoch else trial.validation["images"]
    for step in (step for step in candidate.steps if catalogue[step.op].fit):
        before = Candidate(step.inputs, (), candidate.recipe)
        examples = stages(catalogue, before, states, data.images("train", 0, 256))[step.inputs[0]].astype(np.float32)
        states[step] = fit_step(catalogue[step.op], step.params, examples, data.labels("train", 0, 256))
    x, validation = (
        preprocess(catalogue, candidate, states, data.images(split, 0, size))
        for split, size in (("train", count), ("validation", scored))
    )
    x, validation = (own[0] if len(own) == 1 else own for own in (x, validation))
    model = builder.whole(plan, builder.trainable_part(plan).model)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    epochs = 1 if whole_epoch else max(1, round(trial.samples / count))
    model.fit(x, data.labels("train", 0, count), candidate.recipe.batch_size, epochs, verbose=0)
    return (model.evaluate(validation, data.labels("validation", 0, scored), verbose=0)[1],)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    trials = [trial for trial in read_trials(options.run / "trials.jsonl") if not trial.rung and trial.samples]
    span = max(trial.ended for trial in trials) - min(trial.started for trial in trials)
    print(f"gpnas, promotions included: {60 * len(trials) / span:.1f} a minute", flush=True)
    settings = config.load(options.run / "config.yaml", {})
    reading = CLASSIFICATION, settings.data, settings.seed
    start_keras()
    with tempfile.TemporaryDirectory() as folder:
        data = prepare(read(settings.data.path, *reading), *reading, Path(folder))
        for name, whole_epoch in (("the same samples", False), ("one epoch", True)):
            toolbox, began, done = base.Toolbox(), monotonic(), 0
            toolbox.register("evaluate", fit, data, whole_epoch)
            with suppress(TimeoutError):
                for _ in toolbox.map(toolbox.evaluate, np.random.default_rng(0).permutation(trials)):
                    done += 1
                    if monotonic() - began > options.seconds:
                        raise TimeoutError
            print(f"plain loop, {name}: {60 * done / (monotonic() - began):.1f} a minute, over {done}", flush=True)


if __name__ == "__main__":
    main()
