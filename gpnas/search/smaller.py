"""Which smaller models the last stage makes beside its champions, and with how much work."""

from collections.abc import Iterable, Sequence
from operator import lt

from gpnas.search.hypervolume import Option, share_out
from gpnas.search.scheduler import Scheduler
from gpnas.search.trial import FINAL, PLAYOFF, SCREEN, Trial
from gpnas.spec.branches import Pass
from gpnas.spec.plan import Plan

FRONT, MOST_FRONT = 3, 10  # models
SMALLER_SHARE = 1 / 3  # of the last stage, at most, once the front has its least models


class Smaller:
    """For one decision. `pace` is each scorer's seconds for a unit of work."""

    def __init__(self, scheduler: Scheduler, pace: dict[str, float], champions: Sequence[Trial]) -> None:
        self.scheduler, self.rungs, self.objectives = scheduler, scheduler.rungs, scheduler.objectives
        self.pace, self.champions = pace, champions
        self._passes = {one for champion in champions for one in scheduler.plan_of(champion).passes}
        self._modelled: dict[tuple[str, float], tuple[Plan, float, float]] = {}

    def plan(self, pool: list[Trial], held: list[Option], room: float, price: float, most: int) -> list[Option]:
        """Those that gain more than `price` in a second, the slowest first. `room` is in seconds on one core."""
        pool = [one for one in pool if self._is_smaller(one)]
        names = {one.id for one in self.objectives.useful([*self.champions, *pool])}
        useful, values = [one for one in pool if one.id in names], [one.values for one in held]

        def is_worth(gain: float, seconds: float, count: int) -> bool:
            return count <= most and gain > price and seconds <= SMALLER_SHARE * room

        def is_needed(gain: float, seconds: float, count: int) -> bool:
            return count <= FRONT and (seconds <= room or not self.rungs.timed)

        planned = share_out(self._options(useful, *range(SCREEN, FINAL + 1)), values, self.seconds, is_worth)
        for trials in (useful, pool):  # a front has a few models at any price, if need be some that have barely learnt
            if len(held) + len(planned) < FRONT:
                planned = share_out(self._options(trials, PLAYOFF), values, self.seconds, is_needed)
        return sorted(planned, key=lambda one: -self.seconds([one]))

    def option(self, trial: Trial, work: float) -> Option:
        values = dict(zip(self.objectives.names, self.objectives.values(trial), strict=True))
        if self.objectives.error_name in values:
            values[self.objectives.error_name] = self.scheduler.forecast(trial, work)
        return Option(trial, work, tuple(values.values()))

    def seconds(self, options: Iterable[Option]) -> float:
        """On one core, to make and ship them. Closed forms share their passes."""
        paid, total = set(self._passes), 0.0
        for trial, work, _ in options:
            plan, whole, images = self._model(trial, work)
            total += max(whole - images * shared_work(plan, paid), plan.cost.setup) * self.pace[trial.scorer]
        return total

    def _options(self, trials: list[Trial], *rungs: int) -> list[Option]:
        return [self.option(one, self.rungs.allowance(rung)) for one in trials for rung in rungs]

    def _is_smaller(self, trial: Trial) -> bool:
        """Better than a champion on some objective but the first."""
        own, *others = (self.objectives.values(one)[1:] for one in (trial, *self.champions))
        return any(any(map(lt, own, other, strict=True)) for other in others)

    def _model(self, trial: Trial, work: float) -> tuple[Plan, float, float]:
        """Its plan, its work if it shared nothing, and the images that its passes would run over."""
        if (key := (trial.name, work)) not in self._modelled:
            rungs, plan = self.rungs, self.scheduler.plan_of(trial)
            fidelity = rungs.final(plan, rungs.net(plan, work), cached := self.scheduler.cached(plan))
            images = rungs.tested(plan) + fidelity.validation * (not rungs.folds) + max(0, fidelity.images - cached)
            self._modelled[key] = plan, rungs.modelled(plan, fidelity, cached) + rungs.shipping(plan), images
        return self._modelled[key]


def shared_work(plan: Plan, paid: set[Pass]) -> float:
    """For an image, in the passes that others have paid for. This plan's passes then count as paid."""
    work = sum(own.seconds for one, own in plan.passes.items() if one in paid)
    paid.update(plan.passes)
    return work
