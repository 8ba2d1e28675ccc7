"""A trial's weights on disk, with its held-out answers. Importing this loads no back end."""

from pathlib import Path

import numpy as np

from gpnas.data.dataset import FITTED
from gpnas.files import atomic
from gpnas.training.procedure import Answers

ROUGH = "rough"  # validation answers of a network in 16 bits, which the saved model would not repeat exactly


def write(path: Path, weights: list[np.ndarray], answers: Answers | None, exact: bool = True) -> None:
    named = {answers.split if exact else ROUGH: answers.logits} if answers else {}
    with atomic(path, durable=True) as unfinished:
        np.savez(unfinished, *weights, **named)  # type: ignore[arg-type]


def read_weights(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive:
        return [archive[name] for name in archive if name.startswith("arr_")]


def read_answers(path: Path, exact: bool = True) -> Answers | None:
    splits = {"validation": "validation", FITTED: FITTED} | ({} if exact else {ROUGH: "validation"})
    with np.load(path) as archive:
        return next((Answers(split, archive[name]) for name, split in splits.items() if name in archive), None)
