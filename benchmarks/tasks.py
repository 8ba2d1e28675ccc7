"""Score the best models of finished generation or frame-prediction runs on the digits that they were grown on.

    python benchmarks/tasks.py DIGITS.npz RUN...

A generator gets its FID, and the digits that a support-vector classifier sees in 1,000 samples. A frame predictor is
set beside the mean frame of its training sequences.
"""

import argparse
from functools import cache

import numpy as np
from sklearn.svm import SVC

from gpnas import config
from gpnas.data import dataset, readers, sequences
from gpnas.data.images import as_stack, to_unit
from gpnas.data.pretrained import locate
from gpnas.registry import built_in
from gpnas.run.directory import Result
from gpnas.spec.scores import FID_BACKBONE
from gpnas.tasks.frame_prediction import TASK as FRAME_PREDICTION
from gpnas.training.environment import start_keras
from gpnas.training.metrics import frame_errors, frame_scores


@cache
def judges(data: str) -> tuple:
    start_keras()
    from gpnas.training import frechet
    from gpnas.training.builder import Builder

    splits = readers.read(data)
    train, test = (to_unit(as_stack(splits[split].images)) for split in ("train", "test"))
    builder = Builder(built_in(), {FID_BACKBONE: locate(built_in()[FID_BACKBONE].pretrained)})
    extract = frechet.extractor("fid", train.shape[1:], builder)
    real = extract(test[np.arange(frechet.SAMPLES) * len(test) // frechet.SAMPLES])
    classifier = SVC().fit(train[:4000].reshape(4000, -1), splits["train"].labels[:4000])
    return lambda made: frechet.score("fid", real, extract(made)), classifier


def generator(result: Result, data: str) -> str:
    made, (fid, classifier) = result.load().generate(1000), judges(data)
    counts = np.unique(classifier.predict(made.reshape(len(made), -1)), return_counts=True)[1]
    return f"FID {fid(made):.1f}; {len(counts)} classes, of {counts.min()} to {counts.max()} samples"


def predictor(result: Result, data: str) -> str:
    settings = config.load(result.directory / "config.yaml", {})
    splits, frames = dataset.read(data, FRAME_PREDICTION, settings.data, settings.seed), settings.data.frames
    mean = as_stack(splits["train"].images).mean(axis=0) / 255
    truth = to_unit(as_stack(splits["test"].images))[sequences.windows(splits["test"], frames)[:, frames:]]
    baseline = frame_scores(frame_errors(truth, np.broadcast_to(mean, truth.shape)))
    return f"test BCE {result.best.test['bce']:.4f}; the mean frame's {baseline['bce']:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("runs", nargs="+")
    options = parser.parse_args()
    for result in map(Result.read, options.runs):
        scores = (generator if result.task == "generation" else predictor)(result, options.data)
        print(f"{result.directory}: {result.best.parameters:,} parameters; {scores}", flush=True)


if __name__ == "__main__":
    main()
