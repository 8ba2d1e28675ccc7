"""What the search minimises, and the limits it must keep."""

from collections.abc import Sequence
from operator import le
from typing import Any

import numpy as np
from deap import base
from pydantic import Field

from gpnas.search.trial import Trial
from gpnas.spec.scores import ERRORS, SMOOTH_ERROR, loss_of
from gpnas.spec.section import Section
from gpnas.spec.tasks import Task

COSTS = ("parameters", "macs", "latency")
UNASKED = (*ERRORS, "loss", "bce", "parameters", "macs")  # known of every trial of their task
USEFUL, USEFUL_LOSS = 0.5, 3.0  # of the way from guessing to the best accuracy; times the least loss
SKEW = 0.25  # if naming the commonest class scores this far above chance, plain error rewards ignoring the rest
WORST = 1e12  # finite, because NSGA-II's crowding distance breaks on infinity and NaN


class Limits(Section):
    parameters: int = Field(default=30_000_000, ge=1, description="Most learnt weights, frozen ones included.")
    macs: int | None = Field(default=None, ge=1, description="Most multiply-adds for one image.")
    latency: float | None = Field(
        default=None, gt=0, description="Most milliseconds for one image, as measured in a worker."
    )


def default_objectives(labels: np.ndarray) -> list[str]:
    counts = np.bincount(labels)
    return ["balanced_error" if counts.max() / len(labels) - 1 / len(counts) > SKEW else "error", "parameters"]


class Fitness(base.Fitness):
    """A DEAP fitness that minimises `count` objectives."""

    def __init__(self, count: int) -> None:
        self.weights = (-1.0,) * count
        super().__init__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Fitness:
        twin = Fitness(len(self.weights))
        twin.wvalues = self.wvalues
        return twin


class Objectives:
    """The first objective leads: it picks the best model on the front."""

    def __init__(self, names: Sequence[str], task: Task, classes: int) -> None:
        self.names, self.classes = tuple(names), classes
        self.worst = tuple(1.0 if name in ERRORS else WORST for name in names)
        self.error_name = next((name for name in names if name in task.errors), task.errors[0])
        self.led_by_error = names[0] == self.error_name

    def values(self, trial: Trial) -> tuple[float, ...]:
        return self.worst if trial.error else tuple([self._value(trial, name) for name in self.names])

    def error(self, trial: Trial) -> float:
        return self._value(trial, self.error_name)

    def rank(self, trials: Sequence[Trial]) -> list[Trial]:
        """Best first, by the leading objective."""
        return sorted(trials, key=lambda trial: (self.values(trial), loss_of(trial.validation), trial.number))

    def useful(self, trials: Sequence[Trial]) -> list[Trial]:
        """Leave out what has barely learnt: being tiny would otherwise keep it on the front for ever."""
        if not self.classes:
            least = min(map(self.error, trials), default=0.0)
            return [trial for trial in trials if self.error(trial) <= max(least, USEFUL_LOSS * least)]
        chance = 1 / self.classes
        best = max((trial.validation["balanced_accuracy"] for trial in trials), default=chance)
        bar = min(best, chance + USEFUL * (best - chance))
        return [trial for trial in trials if trial.validation["balanced_accuracy"] >= bar]

    def front(self, trials: Sequence[Trial]) -> list[Trial]:
        """The trials that no other beats or equals on every objective, best first."""
        front: dict[tuple[float, ...], Trial] = {}
        for trial in self.rank(trials):
            own = self.values(trial)
            if not any(all(map(le, other, own, strict=True)) for other in reversed(front)):
                front[own] = trial
        return list(front.values())

    def _value(self, trial: Trial, name: str) -> float:
        if name in ERRORS:
            if name == self.error_name and SMOOTH_ERROR in trial.validation:
                return trial.validation[SMOOTH_ERROR]
            return 1 - trial.validation[ERRORS[name]]
        return float(getattr(trial, name) if name in ("parameters", "macs") else trial.validation[name])
