"""The last stage: the time goes to the most promising model, and to the smaller ones that add most to the front."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import ceil, inf, log

from gpnas.search.forecast import kind_of
from gpnas.search.hypervolume import Option
from gpnas.search.scheduler import Scheduler
from gpnas.search.smaller import FRONT, MOST_FRONT, Smaller, shared_work
from gpnas.search.trial import FINAL, PLAYOFF, SCORERS, Order, Trial
from gpnas.spec.branches import Pass

FINAL_SHARE = 0.6  # of a time budget, at most
MAX_LANES = 4  # cores that one training can keep busy
CLOSE_CALL, USEFUL_MEMBER = 1.25, 2.0  # times the leader's forecast: to win, and to be worth joining
CHEAP_MEMBER = 0.1  # of the last stage
BEST_WEIGHT = 12  # the best model's error counts as if it held for this much more log size
MARGIN = 0.02  # of the time, against a machine that slows down
EFFICIENCY = 0.8  # of the cores, where a few jobs must all end


def timed_work(seconds: float, cores: int, speed: float) -> float:
    return FINAL_SHARE * seconds * min(cores, MAX_LANES) * speed


class Finals:
    """`ask` it, and `tell` the scheduler. Without a clock, `seconds` is infinite and the final gets `rungs.work`."""

    def __init__(self, scheduler: Scheduler, cores: int, workers: int, round: int = 0) -> None:
        """`cores` is 1 on a GPU. Each `round` of budget has a play-off and a final rung of its own."""
        self.scheduler, self.rungs, self.objectives = scheduler, scheduler.rungs, scheduler.objectives
        self.workers, self.lanes, self.plan_of = workers, min(cores, MAX_LANES), scheduler.plan_of
        self.teams = max(1, min(workers, cores // MAX_LANES) if cores > 1 else workers) if self.rungs.timed else 1
        self.playoff, self.final = PLAYOFF + 2 * round, FINAL + 2 * round
        self.among: set[str] | None = None  # a user's own loop names its last population
        self.rank: Callable[[Sequence[Trial]], list[Trial]] = self.objectives.rank  # for `training.completed`
        self.count: int | None = None  # of the champions, if the user gave it
        self.joins = False  # whether the best finalists may be shipped as one model too
        self.pace = dict.fromkeys(SCORERS, 1.0)  # seconds for a unit of work
        self._champions: list[Trial] = []
        self._smaller: list[Trial] = []  # ordered so far
        self._queue: list[Option] | None = None

    def reserve(self, seconds: float) -> float:
        """How many of these seconds the present finalists need."""
        most = FINAL_SHARE * max(0.0, seconds)
        champions = self.champions(most)
        if champions and self.rungs.epochs:
            rest, pace = self.rungs.completion(plan := self.plan_of(best := champions[0])), self.pace[best.scorer]
            each = best.ended - best.started + (self.rungs.modelled(plan, rest) * pace if rest else 0)
            return min(most, each * ceil(self.rungs.completed / self.workers) + self._shipping(champions, seconds))
        smaller = self._planned(champions, most)
        needed = sum(self._seconds(one, self._work(one, most)) for one in champions)
        needed += Smaller(self.scheduler, self.pace, champions).seconds(smaller)
        return min(most, needed / (EFFICIENCY * self.lanes * self.teams) + self._shipping(champions, seconds))

    def champions(self, seconds: float) -> list[Trial]:
        """One for each team of cores. A lone one shares with another kind: that which leads so far, or a close one."""
        pool, forecast, room = self._pool(), self.scheduler.forecast, seconds * self.lanes
        work = max(1, round(room / self.pace[SCORERS[0]])) if seconds < inf else self.rungs.work
        fitting = [one for one in pool if self._least(one) <= room] or sorted(pool, key=self._least)[:1]
        ranked = self.scheduler.ranked(fitting, work)
        if self.count:
            return ranked[: self.count]
        others = [one for one in ranked if kind_of(one) != kind_of(ranked[0])]
        if self.teams > 1 or not others or not self.objectives.led_by_error or (self.rungs.timed and self.workers < 2):
            return ranked[: self.teams]
        proven = kind_of(min(ranked, key=lambda one: forecast(one, 0)))
        rivals = [one for one in others if kind_of(one) == proven]
        rivals += [one for one in others[:1] if forecast(one, work) <= CLOSE_CALL * forecast(ranked[0], work)]
        kinds = {kind_of(one): one for one in reversed(others) if self.joins}
        members = [one for one in kinds.values() if forecast(one, work) <= USEFUL_MEMBER * forecast(ranked[0], work)]
        cheap = [one for one in members if self._seconds(one, work) <= CHEAP_MEMBER * room < inf]
        if self._seconds(ranked[0], work) <= room / 2:  # the leader has no use for the other half
            rivals += sorted(members, key=ranked.index)
        rivals = [one for one in rivals[:1] if self._least(ranked[0]) + self._least(one) <= room / 2]
        return list({one.id: one for one in (ranked[0], *cheap, *rivals)}.values())

    def ask(self, seconds: float) -> Order | None:
        """The small ones go first, as the champions take whatever time is left."""
        if self.rungs.epochs:
            best = self.rank(self._pool(everyone=True))[: self.rungs.completed]
            return next(filter(None, (self.completion(one, seconds, len(best)) for one in best)), None)
        if not any(self._has(one, self.final) for one in self._champions):
            self._champions = self.champions(seconds)
        held = self._held()
        spare = seconds - self._shipping([*self._champions, *held], seconds)
        if self._queue is None or (not self._queue and len(held) < FRONT >= len(self._smaller)):
            self._queue = self._planned(self._champions, spare, FRONT if self._smaller else MOST_FRONT)
        elif not self._queue and self._is_over() and len(self._smaller) < 2 * MOST_FRONT:
            self._queue = self._planned(self._champions, spare)
        while self._queue:
            one, work, _ = self._queue.pop(0)
            if self._least(one) <= spare * self.lanes:
                work = self.rungs.net(self.plan_of(one), work)
                self._smaller.append(one)
                limit = min(spare / FRONT, self._seconds(one, work) + 1) if spare < inf else inf
                return self._order(one, self.playoff, work, limit, 1)
        for one in (one for one in self._champions if not self._has(one, self.final)):
            # On small data there is no other way to a model of all the images.
            if spare * self.lanes >= self._seconds(one, 0) / 2 or (self.rungs.folds and one is self._champions[0]):
                return self._order(one, self.final, self._work(one, self._share(one, spare)), spare, self.lanes)
        return None

    def completion(self, trial: Trial, seconds: float, count: int = 1) -> Order | None:
        """To train a screened candidate to its end, as one of `count` in these seconds."""
        if self._has(trial, FINAL) or not (fidelity := self.rungs.completion(self.plan_of(trial))):
            return None
        share = max(1.0, seconds - count * self._shipping([trial], seconds)) / ceil(count / self.workers)
        return self.scheduler.order(trial, FINAL, replace(fidelity, seconds=share if seconds < inf else None))

    def contenders(self) -> list[Trial]:
        """The models worth saving: those of this stage, and a champion that it did not get to."""
        finished = self._finished(rung for rung in self.scheduler.trials if rung >= PLAYOFF)
        if self.rungs.epochs:
            return self.objectives.front([*finished, *self._pool()])
        finished = finished if self.objectives.classes else self.objectives.useful(finished)  # no collapsed GANs
        best = {trial.id: trial for trial in reversed(self.objectives.rank(finished))}
        champions = self._champions or self.champions(inf)
        smaller = [] if finished else [*champions[1:], *(one.trial for one in self._planned(champions, inf, FRONT))]
        waiting = [*champions[:1], *smaller]
        return [*self.objectives.front(list(best.values())), *(one for one in waiting if one.id not in best)]

    def can_ship(self, members: Sequence[Trial], seconds: float) -> bool:
        """Whether these can be tested too, in what is left or was kept for the front."""
        planned = [*self._champions, *self._held()]
        kept, needed = (self._shipping(trials, seconds) for trials in (planned, [*planned, *members]))
        return needed <= max(seconds, kept + 1)

    def finalists(self) -> list[Trial]:
        """Each that this stage has finished, in any round, best first."""
        ranked = self.objectives.rank(self._finished(rung for rung in self.scheduler.trials if rung >= PLAYOFF))
        return self.objectives.rank(list({trial.id: trial for trial in reversed(ranked)}.values()))

    def _pool(self, everyone: bool = False) -> list[Trial]:
        latest = self.scheduler.latest
        names = latest if everyone and self.among is None else self.among
        return self.scheduler.shortlist() if names is None else [latest[one] for one in sorted(latest.keys() & names)]

    def _has(self, trial: Trial, rung: int) -> bool:
        return trial.id in self.scheduler.trials[rung] or f"{trial.id}-{rung}" in self.scheduler.running

    def _is_over(self) -> bool:
        """Whether the champions are done and the workers idle, so that any time on the clock is free."""
        return self.rungs.timed and not self.scheduler.running and bool(self._finished([self.final]))

    def _finished(self, rungs: Iterable[int]) -> list[Trial]:
        trials = [one for rung in sorted(rungs) for one in self.scheduler.trials[rung].values() if not one.error]
        return [one for one in trials if self.among is None or one.id in self.among]

    def _held(self) -> list[Trial]:
        """Those that have a place on the front, or may yet get one."""
        first = [] if self._finished([self.final]) else self._champions[:1]
        pending = [one for one in self._smaller if one.id not in self.scheduler.trials[self.playoff]]
        return [*first, *self.objectives.front(self._finished([self.playoff, self.final])), *pending]

    def _planned(self, champions: list[Trial], seconds: float, most: int = MOST_FRONT) -> list[Option]:
        """A smaller model's price is what the champion would gain in a second."""
        if not champions:
            return []
        best, smaller, forecast = champions[0], Smaller(self.scheduler, self.pace, champions), self.scheduler.forecast
        room = max(1.0, seconds) * self.lanes * self.teams if seconds < inf else self.rungs.work
        held, price = {one.id: smaller.option(one, 0) for one in self._held()}, 0.0
        if not self._is_over():
            held[best.id] = smaller.option(best, work := max(2, round(self._work(best, seconds))))
            if error := forecast(best, work):
                price = BEST_WEIGHT * log(forecast(best, work / 2) / error) / (room / 2)
            if seconds < inf and self.rungs.folds:  # no clock cuts this champion short
                room = 0 if self._has(best, self.final) else EFFICIENCY * room - self._least(best)
        if room <= 0:
            return []
        taken = {*held, *(one.id for one in champions)}
        pool = [one for one in self._pool() if one.id not in taken and not self._has(one, self.playoff)]
        return smaller.plan(pool, list(held.values()), room, price, most)

    def _order(self, trial: Trial, rung: int, work: float, seconds: float, cores: int) -> Order:
        plan = self.plan_of(trial)
        fidelity = self.rungs.final(plan, work, cached := self.scheduler.cached(plan))
        if seconds < inf and rung == self.final:  # ask for more than should fit, and let the clock end it
            more = self.rungs.final(plan, 2 * work, cached)
            fidelity = more if plan.branches else replace(fidelity, samples=more.samples)
        fidelity = replace(fidelity, seconds=max(1.0, seconds) if seconds < inf else None, cores=cores)
        return self.scheduler.order(trial, rung, fidelity)

    def _share(self, champion: Trial, seconds: float) -> float:
        """Of champions that run on the same cores, each has half, or what the others cannot use."""
        others = [one for one in self._champions if one is not champion and self.teams == 1 and seconds < inf]
        used = sum(self._seconds(one, self._work(one, seconds)) for one in others) / self.lanes
        return max(seconds / 2, seconds - used)

    def _work(self, trial: Trial, seconds: float) -> float:
        return max(1.0, seconds) * self.lanes / self.pace[trial.scorer] if seconds < inf else self.rungs.work

    def _seconds(self, trial: Trial, work: float) -> float:
        """On one core."""
        cached = self.scheduler.cached(plan := self.plan_of(trial))
        return self.rungs.modelled(plan, self.rungs.final(plan, work, cached), cached) * self.pace[trial.scorer]

    def _least(self, trial: Trial) -> float:
        """The seconds on one core in which it could be made and shipped."""
        return self._seconds(trial, 0) + self.rungs.shipping(self.plan_of(trial)) * self.pace[trial.scorer]

    def _shipping(self, trials: Sequence[Trial], seconds: float) -> float:
        distinct, paid, total = list({one.id: one for one in trials}.values()), set[Pass](), 0.0
        for one in [*distinct, *distinct[: 2 * self.joins]]:
            plan = self.plan_of(one)
            work = self.rungs.shipping(plan) - self.rungs.tested(plan) * shared_work(plan, paid)
            total += work * self.pace[one.scorer]
        parallel = EFFICIENCY * max(self.lanes, min(self.workers, len(distinct)))
        return 2 + total / parallel + MARGIN * seconds if seconds < inf else 0
