"""Before a run goes on, make again the weights that a crash or a copy has damaged."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.schedule import PLAYOFF
from gpnas.evaluation.trials import Order
from gpnas.training.jobs import Effort


def repair(evaluator: Evaluator) -> Iterator[str]:
    """Yields the name of each training that it repeats. Fitted steps are only deleted, and are fitted when needed."""
    folder, journalled = evaluator.trials.checkpoints, evaluator.trials.journal.trials
    damaged = {path.stem: path for path in folder.glob("[!.]*.np[yz]") if not _is_whole(path)}
    for path in damaged.values():
        path.unlink()
    for trial in sorted(journalled.values(), key=lambda trial: trial.rung):
        # Only the search discards weights, so those of the last stage must be there.
        lost = trial.name in damaged or (trial.rung >= PLAYOFF and not (folder / f"{trial.name}.npz").exists())
        if lost and not trial.error:
            yield trial.name
            earlier = (journalled.get((trial.id, rung)) for rung in reversed(range(trial.rung)))
            start = next((one for one in earlier if one and (folder / f"{one.name}.npz").exists()), None)
            samples = trial.samples + (0 if start else trial.age)
            effort = Effort(trial.images, samples, trial.validation.get("images", 1), cores=trial.cores)
            evaluator.trials.repeat(Order(trial, evaluator.plan_of(trial), trial.rung, effort, start))


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".npy":
            return np.load(path) is not None
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return False
