"""The last stage: a short training for each of the smaller models, and the rest of the time for the most promising."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, inf

from gpnas.search.forecast import kind_of
from gpnas.search.scheduler import Scheduler
from gpnas.search.trial import FINAL, PLAYOFF, SCORERS, SCREEN, Order, Trial

FINAL_SHARE = 0.6  # of a time budget, at most
MAX_LANES = 4  # cores that one training can keep busy
CLOSE_CALL = 1.25  # times the leader's forecast
FRONT, STEP_DOWN = 3, 0.25  # models, at least; each about this much of the size of the last
MARGIN = 0.02  # of the time, against a machine that slows down


def timed_work(seconds: float, cores: int, speed: float) -> float:
    return FINAL_SHARE * seconds * min(cores, MAX_LANES) * speed


class Finals:
    """`ask` it, and `tell` the scheduler. Without a clock, `seconds` is infinite and the final gets `rungs.work`."""

    def __init__(self, scheduler: Scheduler, cores: int, workers: int, round: int = 0) -> None:
        """`cores` is 1 on a GPU. Each `round` of budget has a play-off and a final rung of its own."""
        self.scheduler, self.rungs, self.objectives = scheduler, scheduler.rungs, scheduler.objectives
        self.cores, self.workers, self.lanes = cores, workers, min(cores, MAX_LANES)
        self.playoff, self.final = PLAYOFF + 2 * round, FINAL + 2 * round
        self.among: set[str] | None = None  # a user's own loop names its last population
        self.rank: Callable[[Sequence[Trial]], list[Trial]] = self.objectives.rank  # for `training.completed`
        self.pace = dict.fromkeys(SCORERS, 1.0)  # seconds for a unit of work
        self._champions: list[Trial] = []
        self._smaller: list[Trial] = []

    def reserve(self, seconds: float) -> float:
        """How many of these seconds it needs, for the present finalists."""
        most, scheduler = FINAL_SHARE * seconds, self.scheduler
        if not (champions := self.champions(most)):
            return 0.0
        if self.rungs.epochs:
            plan = scheduler.plan_of(champions[0])
            rest = (
                self.rungs.modelled(plan, own) * self.pace[champions[0].scorer]
                if (own := self.rungs.completion(plan))
                else 0
            )
            needed = champions[0].ended - champions[0].started + rest * ceil(self.rungs.completed / self.workers)
            return min(most, needed + self._shipping(champions, seconds))
        smaller = self._planned(champions, most)
        work = [(one, self._work(one, most)) for one in champions] + [(one, self._playoff_work) for one in smaller]
        needed = sum(self._seconds(*own) for own in work) / (self.lanes * self._teams)
        return min(most, needed + self._shipping([*champions, *smaller], seconds) + MARGIN * seconds)

    def champions(self, seconds: float) -> list[Trial]:
        """As many as there are cores for, and beside a lone one the best of another kind, if that is close."""
        pool, forecast, work = self._pool(), self.scheduler.forecast, self.rungs.work
        fitting = [one for one in pool if self._seconds(one, 0) <= seconds * self.lanes]
        ranked = self.scheduler.ranked(fitting) or sorted(pool, key=lambda one: self._seconds(one, 0))[:1]
        if (teams := self._teams if seconds < inf else 1) > 1 or (self.workers < 2 and seconds < inf):
            return ranked[:teams]
        rivals = (one for one in ranked if kind_of(one) != kind_of(ranked[0]) and self.objectives.led_by_error)
        if (rival := next(rivals, None)) and forecast(rival, work) <= CLOSE_CALL * forecast(ranked[0], work):
            return [ranked[0], rival][
                : 1 + (self._seconds(ranked[0], 0) + self._seconds(rival, 0) <= seconds * self.lanes)
            ]
        return ranked[:1]

    def ask(self, seconds: float) -> Order | None:
        """The small ones go first, as the champions take whatever time is left."""
        if self.rungs.epochs:
            best = self.rank([one for one in self._screened() if not one.error])[: self.rungs.completed]
            return next(filter(None, (self.completion(one, seconds, len(best)) for one in best)), None)
        if not any(self._has(one, self.final) for one in self._champions):
            self._champions = self.champions(seconds)
        champions, scheduler = self._champions, self.scheduler
        held, finished = self._held(), self._finished()
        spare = seconds - self._shipping([*{one.id: one for one in [*champions, *held]}.values()], seconds)
        if champions and len(held) < FRONT and len(self._smaller) <= FRONT and (one := self._below(held, spare)):
            self._smaller.append(one)
            return self._order(one, self.playoff, self._playoff_work, min(spare, spare * self.lanes / FRONT), 1)
        for one in (one for one in champions if not self._has(one, self.final)):
            if seconds == inf:
                return self._order(one, self.final, self.rungs.work, inf, self.lanes)
            if spare * self.lanes >= self._seconds(one, 0) / 2 or (self.rungs.folds and not finished):
                return self._order(one, self.final, self._work(one, spare), spare, self.lanes)
        return scheduler.ask() if not champions else None

    def completion(self, trial: Trial, seconds: float, count: int = 1) -> Order | None:
        """To train a screened candidate to its end, as one of `count` in these seconds."""
        if self._has(trial, FINAL) or not (fidelity := self.rungs.completion(self.scheduler.plan_of(trial))):
            return None
        share = max(1.0, seconds - self._shipping([trial] * count, seconds)) / ceil(count / self.workers)
        return self.scheduler.order(trial, FINAL, replace(fidelity, seconds=share if seconds < inf else None))

    def contenders(self) -> list[Trial]:
        """The models worth saving: those of this stage, and any finalist that it did not get to."""
        finished = [one for rung, own in self.scheduler.trials.items() if rung >= PLAYOFF for one in own.values()]
        finished = [one for one in finished if not one.error and (self.among is None or one.id in self.among)]
        if self.rungs.epochs:
            return self.objectives.front([*finished, *self._pool()])
        finished = finished if self.objectives.classes else self.objectives.useful(finished)  # no collapsed GANs
        best = {trial.id: trial for trial in reversed(self.objectives.rank(finished))}
        champions = self._champions or self.champions(inf)
        waiting = champions[:1] if finished else [*champions, *self._planned(champions, inf)]
        return [*self.objectives.front(list(best.values())), *(one for one in waiting if one.id not in best)]

    @property
    def _teams(self) -> int:
        return max(1, min(self.workers, self.cores // MAX_LANES) if self.cores > 1 else self.workers)

    @property
    def _playoff_work(self) -> float:
        return self.rungs.allowance(PLAYOFF)

    def _pool(self) -> list[Trial]:
        latest = self.scheduler.latest
        return (
            self.scheduler.shortlist()
            if self.among is None
            else [latest[one] for one in sorted(self.among & latest.keys())]
        )

    def _screened(self) -> list[Trial]:
        return [one for one in self.scheduler.trials[SCREEN].values() if self.among is None or one.id in self.among]

    def _has(self, trial: Trial, rung: int) -> bool:
        return trial.id in self.scheduler.trials[rung] or f"{trial.id}-{rung}" in self.scheduler.running

    def _finished(self) -> list[Trial]:
        trials = self.scheduler.trials
        return [one for rung in (self.playoff, self.final) for one in trials[rung].values() if not one.error]

    def _held(self) -> list[Trial]:
        """Those that have a place on the front, or may yet get one."""
        trials = self.scheduler.trials
        first = self._champions[:1] if not trials[self.final] else []
        pending = [one for one in self._smaller if one.id not in trials[self.playoff]]
        return [*first, *self.objectives.front(self._finished()), *pending] or self._champions[:1]

    def _planned(self, champions: list[Trial], seconds: float) -> list[Trial]:
        held = champions[:1]
        while 0 < len(held) < FRONT and (one := self._below(held, seconds)):
            held.append(one)
        return held[1:]

    def _below(self, held: list[Trial], seconds: float) -> Trial | None:
        """The most promising that is cheaper than all of these: by a full step and of some use, if there is one."""
        least = [min(own) for own in zip(*map(self.objectives.values, held), strict=True)][1:]
        taken = {one.id for one in [*held, *self._champions]}
        pool = [one for one in self._pool() if one.id not in taken and not self._has(one, self.playoff)]
        pool = [one for one in pool if self._seconds(one, 0) <= seconds * self.lanes / FRONT]
        useful = {one.id for one in self.objectives.useful([*held, *pool])}
        for step, only_useful in ((STEP_DOWN, True), (1.0, True), (1.0, False)):
            for one in self.scheduler.ranked(pool, self._playoff_work):
                pairs = zip(self.objectives.values(one)[1:], least, strict=True)
                if (one.id in useful or not only_useful) and any(
                    own < bar - (1 - step) * abs(bar) for own, bar in pairs
                ):
                    return one
        return None

    def _order(self, trial: Trial, rung: int, work: float, seconds: float, cores: int) -> Order:
        plan = self.scheduler.plan_of(trial)
        fidelity = self.rungs.final(plan, work, cached := self.scheduler.cached(plan))
        if seconds < inf and rung == self.final:  # ask for more than should fit, and let the clock end it
            more = self.rungs.final(plan, 2 * work, cached)
            fidelity = more if plan.branches else replace(fidelity, samples=more.samples)
        fidelity = replace(fidelity, seconds=max(1.0, seconds) if seconds < inf else None, cores=cores)
        return self.scheduler.order(trial, rung, fidelity)

    def _work(self, trial: Trial, seconds: float) -> float:
        return max(1.0, seconds) * self.lanes / self.pace[trial.scorer]

    def _seconds(self, trial: Trial, work: float) -> float:
        """On one core. With no work, the least that it can be done in."""
        plan = self.scheduler.plan_of(trial)
        cached = self.scheduler.cached(plan)
        return self.rungs.modelled(plan, self.rungs.final(plan, work, cached), cached) * self.pace[trial.scorer]

    def _shipping(self, trials: Sequence[Trial], seconds: float) -> float:
        """Saving these models, and testing them."""
        plans = [(self.scheduler.plan_of(trial), self.pace[trial.scorer]) for trial in trials]
        tested = min((self.rungs.tested(plan) for plan, _ in plans), default=0)
        building = [pace * plan.cost.setup for plan, pace in plans]
        testing = sum(pace * tested * plan.cost.per_prediction for plan, pace in plans) / self.lanes
        return (
            1 + max(*building, 0, sum(building) / self.workers) + testing + (MARGIN * seconds if seconds < inf else 0)
        )
