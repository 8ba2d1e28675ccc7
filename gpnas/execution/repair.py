"""Before a run goes on, make again the weights that a crash or a copy has damaged."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from gpnas.execution.executor import Executor
from gpnas.search.trial import PLAYOFF, Entry, Order
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import Plan


def repair(executor: Executor, plan_of: Callable[[Entry], Plan], folds: int) -> Iterator[str]:
    """Yields the name of each trial that it repeats. Fitted steps are only deleted, and are fitted when needed."""
    journalled = executor.journal.trials
    damaged = {path.stem: path for path in executor.checkpoints.glob("[!.]*.np[yz]") if not _is_whole(path)}
    for path in damaged.values():
        path.unlink()
    for trial in sorted((one for one in journalled.values() if one.has_weights), key=lambda trial: trial.rung):
        # Only the search discards weights, so those of the last stage must be there.
        if trial.name in damaged or (trial.rung >= PLAYOFF and not executor.weights(trial).exists()):
            yield trial.name
            final, earlier = trial.rung >= PLAYOFF, (journalled.get(f"{trial.id}-{rung}") for rung in range(trial.rung))
            start = next((one for one in reversed(list(earlier)) if one and executor.weights(one).exists()), None)
            samples = trial.samples * (folds + 1) if final and folds else trial.samples + (0 if start else trial.age)
            fidelity = Fidelity(trial.images, samples, trial.validation.get("images", 1), None, trial.cores, final)
            executor.repeat(Order(trial, plan_of(trial), trial.rung, fidelity, start, work=trial.ended - trial.started))


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".npy":
            return np.load(path) is not None
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return False
