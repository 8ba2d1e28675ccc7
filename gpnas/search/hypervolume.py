"""Share out seconds among trainings, each to where it adds most to the front's hypervolume (Zitzler, 1999)."""

from collections.abc import Callable, Iterable, Sequence
from math import log
from typing import NamedTuple

import numpy as np
from moocore import hypervolume, is_nondominated

from gpnas.search.trial import Trial

MARGIN = log(1.5)  # from the worst value to the reference point


class Option(NamedTuple):
    """A candidate after that much more work."""

    trial: Trial
    work: float
    values: tuple[float, ...]  # of the objectives, as forecast


Seconds = Callable[[Iterable[Option]], float]  # that these take together


def share_out(
    options: Sequence[Option],
    held: Sequence[tuple[float, ...]],
    seconds: Seconds,
    is_worth: Callable[[float, float, int], bool],
) -> list[Option]:
    """Greedily, by gain for each second. A later choice of the same candidate takes the place of the earlier.

    `held` are on the front already. `is_worth(gain a second, seconds in all, models in all)` judges each step.
    """
    points = _on_one_scale(np.array([*(one.values for one in options), *held]))
    reference, fixed = points.max(axis=0) + MARGIN, list(range(len(options), len(points)))
    alone = np.array([seconds([one]) for one in options])
    left = np.flatnonzero(is_nondominated(np.c_[points[: len(options)], alone])).tolist() if options else []
    chosen: dict[str, int] = {}

    def outcome(plan: dict[str, int]) -> tuple[float, float]:
        return hypervolume(points[[*fixed, *plan.values()]], ref=reference), seconds(
            options[at] for at in plan.values()
        )

    while True:
        (volume, spent), steps = outcome(chosen), {}
        for at in left:
            more, total = outcome(plan := chosen | {options[at].trial.id: at})
            rate = (more - volume) / max(total - spent, 1e-3)
            if rate > 1e-9 and is_worth(rate, total, len(held) + len(plan)):
                steps[at] = rate
        if not (left := list(steps)):
            kept = is_nondominated(points[[*fixed, *chosen.values()]])[len(fixed) :]
            return [options[at] for at, keep in zip(chosen.values(), kept, strict=True) if keep]
        best = max(steps, key=steps.__getitem__)
        chosen[options[best].trial.id] = best


def _on_one_scale(values: np.ndarray) -> np.ndarray:
    """Logarithms, so that a halving counts alike anywhere. An objective that can be negative spans 0 to 1 instead."""
    scaled = [np.log(own) if own.min() > 0 else (own - own.min()) / (np.ptp(own) or 1) for own in values.T]
    return np.array(scaled).T
