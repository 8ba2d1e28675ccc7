"""What a cross-validated model may be expected to score, given that the same answers chose it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpnas.data.dataset import FITTED, Dataset
from gpnas.scoring.optimism import optimism, unpack
from gpnas.search.trial import SCREEN, Trial
from gpnas.spec.scores import ERRORS


def cross_validated(raw: dict[str, Any], chosen: Trial, trials: Iterable[Trial], data: Dataset) -> dict[str, Any]:
    """`raw` less the optimism of each rung's choice, among the candidates that were no larger than this one."""
    if raw["metric"] not in ERRORS.values():
        return raw
    pools = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: (trial.number, trial.rung)):
        if trial.right and not trial.error:
            pools[trial.rung, trial.validation["images"]].append(trial)
    likely, most, kin = 0.0, 0.0, data.kin(FITTED)
    assert kin is not None
    for (rung, count), pool in sorted(pools.items()):
        labels = data.labels(FITTED, 0, count)
        weights = 1 / np.bincount(labels)[labels] if raw["metric"] == "balanced_accuracy" else np.ones(count)
        rivals = np.array([trial.parameters <= chosen.parameters for trial in pool])
        bred = np.array([trial.origin == "evolved" and rung == SCREEN for trial in pool])  # fitness is the screening's
        found = optimism(unpack([trial.right for trial in pool], count), rivals, bred, weights, kin[:count])
        share = min(1.0, count / raw["images"])  # luck on some of the images is diluted among the rest
        likely, most = likely + share * found.likely, most + share * found.most
    bounds = {"value": raw["value"] - likely, "low": raw["low"] - most, "high": raw["high"]}
    how = "cross-validation, less what the choice among candidates flatters"
    return {**raw, **{name: max(0.0, value) for name, value in bounds.items()}, "how": how}
