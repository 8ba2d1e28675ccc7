"""What the search minimises, and the limits it must keep."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from deap import base
from pydantic import Field

from gpnas.evaluation.journal import Trial
from gpnas.spec.section import Section

ERRORS = {"error": "accuracy", "balanced_error": "balanced_accuracy"}
BUILT_IN = (*ERRORS, "loss", "parameters", "macs", "latency")
WORST = 1e12  # finite, because NSGA-II's crowding distance breaks on infinity and NaN


class Limits(Section):
    parameters: int = Field(default=30_000_000, ge=1, description="Most learnt weights, frozen ones included.")
    macs: int | None = Field(default=None, ge=1, description="Most multiply-adds for one image.")
    latency: float | None = Field(
        default=None, gt=0, description="Most milliseconds for one image, as measured in a worker."
    )


class Fitness(base.Fitness):
    """A DEAP fitness that minimises `count` objectives."""

    def __init__(self, count: int) -> None:
        self.weights = (-1.0,) * count
        super().__init__()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fitness":
        twin = Fitness(len(self.weights))
        twin.wvalues = self.wvalues
        return twin


class Objectives:
    """The first objective leads: it picks the best model on the front."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.worst = tuple(1.0 if name in ERRORS else WORST for name in names)
        self._error = next((name for name in names if name in ERRORS), "error")

    def values(self, trial: Trial) -> tuple[float, ...]:
        return self.worst if trial.error else tuple(self._value(trial, name) for name in self.names)

    def error(self, trial: Trial) -> float:
        return self._value(trial, self._error)

    def rank(self, trials: Sequence[Trial]) -> list[Trial]:
        """Best first, by the leading objective."""
        return sorted(trials, key=lambda trial: (self.values(trial), trial.validation["loss"], trial.number))

    def front(self, trials: Sequence[Trial]) -> list[Trial]:
        """The trials that no other beats or equals on every objective, best first."""
        front: list[Trial] = []
        points = np.empty((0, len(self.names)))
        for trial in self.rank(trials):
            if not (points <= self.values(trial)).all(axis=1).any():
                front.append(trial)
                points = np.vstack([points, self.values(trial)])
        return front

    @staticmethod
    def _value(trial: Trial, name: str) -> float:
        if name in ERRORS:
            return 1 - trial.validation[ERRORS[name]]
        return float(getattr(trial, name) if name in ("parameters", "macs") else trial.validation[name])
