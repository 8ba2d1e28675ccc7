"""Train a finalist on small data: once without each fold, for its scores, and then on every image."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from gpnas.data.dataset import FITTED
from gpnas.training.trainer import Trainer


def cross_validate(
    trainer: Trainer, deadline: float, inherit: Callable[[], int], inherited: int
) -> tuple[str, np.ndarray, int, int]:
    """The split that was scored and its out-of-fold logits; the last training's samples, and those before it.

    Each fold starts afresh, as the search's weights have seen its images. The last training goes on from the last
    fold's weights, or from the `inherited` samples of the search if they are more, which `inherit` then loads.
    """
    data, model = trainer.features.store.data, trainer.network.model
    fresh, folds = model.get_weights(), data.fold_numbers()
    # A step that was fitted on the labels of the training split leaves only the validation split unseen.
    split, held = ("validation", [0]) if trainer.plan.supervised else (FITTED, np.unique(folds).tolist())
    logits = np.zeros((data.size(split), trainer.plan.classes), np.float32)
    samples = trainer.fidelity.samples // (len(held) + 1)
    for done, fold in enumerate(held):
        model.set_weights(fresh)
        trainer.solve_head(fold)
        age = trainer.train(monotonic() + (deadline - monotonic()) / (len(held) + 1 - done), samples, fold)
        rows = folds == fold if split == FITTED else slice(None)
        logits[rows] = trainer.answer(split, len(logits))[rows]
    age = inherit() if inherited > age else age
    return split, logits, trainer.train(deadline, samples), age
