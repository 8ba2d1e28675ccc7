"""The last stage: a play-off between the finalists, then the rest of the time for the most promising."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, inf

from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.journal import Trial
from gpnas.evaluation.schedule import FINAL, PLAYOFF, PROMOTED, RUNGS, SCREEN
from gpnas.evaluation.selection import thin_out
from gpnas.evaluation.trials import Order
from gpnas.training.jobs import Effort

FINAL_SHARE = 0.55  # of the budget, for the champion
MAX_LANES = 4  # cores that one training can keep busy
LANE_EFFICIENCY = 0.88
SMALL_FINALISTS = 2
MIN_TRIALS = 32  # in five minutes or more; the champion gives up to half of its time to reach it
CLOSE_CALL = 1.25  # times the leader's projected error
SAVE_SECONDS = 0.5
MARGIN = 0.01  # of the budget, against a machine that slows down at the end
HURRY = 0.8  # of the champion's due; with less than this in sight, the last comparisons are cut short


def timed_work(seconds: float, cores: int, speed: float) -> float:
    """The work that the champion's share of a time budget buys."""
    return FINAL_SHARE * seconds * min(cores, MAX_LANES) * speed


class Finals:
    def __init__(self, evaluator: Evaluator, cores: int, workers: int, round: int) -> None:
        """`cores` is 1 on a GPU. Each `round` of budget has a play-off and a final rung of its own."""
        self.evaluator, self.schedule, self.objectives = evaluator, evaluator.schedule, evaluator.objectives
        self.budget, self.speed = evaluator.budget, evaluator.speed
        self.cores, self.workers, self.lanes = cores, workers, min(cores, MAX_LANES)
        self.playoff, self.final = PLAYOFF + 2 * round, FINAL + 2 * round
        self.champions = (
            max(1, min(workers, cores // MAX_LANES) if cores > 1 else workers) if self.budget.seconds else 1
        )
        self.work = timed_work(self.budget.seconds, cores, self.speed) if self.budget.seconds else self.schedule.work
        self.among: set[str] | None = None  # a user's own loop names its last population
        self.rank: Callable[[Sequence[Trial]], list[Trial]] = self.objectives.rank  # for `training.completed`

    def cutoff(self) -> float:
        """When the search must end, in seconds into the run, to leave the present finalists the time they need."""
        if not (total := self.budget.seconds):
            return inf
        finalists = self.finalists()
        if not finalists:
            return 0.6 * total
        reserve = self._shipping_seconds(finalists)
        if not self.schedule.epochs:
            champion = max(map(self._final_seconds, finalists[:2]))
            if len(self.evaluator.rungs[SCREEN]) < min(MIN_TRIALS, total / 9):
                champion /= 2
            promotion = self._seconds(finalists[0], self._effort(finalists[0], PROMOTED))
            reserve += champion + self._playoff_seconds(finalists) + promotion
        else:
            reserve += max(trial.ended - trial.started for trial in finalists)
            if completion := self.schedule.completion(self.evaluator.plan_of(finalists[0])):
                reserve += self._seconds(finalists[0], completion) * ceil(self.schedule.completed / self.workers)
        return max(0.3 * total, total - reserve)

    def finalists(self) -> list[Trial]:
        """The leaders, then smaller models down the front; each as its latest trial in the search."""
        leaders = self._leaders()
        latest = list({trial.id: trial for trial in [*self._scored(SCREEN), *self._scored(PROMOTED)]}.values())
        ranked = self.evaluator.by_promise(latest, RUNGS[PLAYOFF].share)  # which is all that they will get
        smaller = thin_out([*leaders[:1], *ranked], self.objectives)[1:]
        count = SMALL_FINALISTS + self.champions - 1
        return list({trial.id: trial for trial in [*leaders, *smaller[:count]]}.values())

    def promote_last(self) -> None:
        """Give the last generation's best the promotion that the next generation would have brought."""
        if self._scored(PROMOTED) and self._hurried():
            return
        places = self.workers if self.budget.seconds else None
        self.evaluator.run(self.evaluator.promotions()[:places], self._latest_start(0.8))

    def train(self) -> None:
        if self.schedule.epochs:
            ranked = self.rank(self._scored(SCREEN))
            self.evaluator.complete([trial.id for trial in ranked[: self.schedule.completed]])
            return
        finalists = self.finalists()
        byes = finalists[:1] if len(self._leaders()) == 1 and self._hurried() else []
        self._play_off(finalists[len(byes) :])
        screened = self._scored(SCREEN)  # a smaller finalist may have beaten a larger one off the front
        for bench in (self.objectives.useful(screened), screened):
            self._play_off(self._reserves(self._field(byes), bench))
        field = self._field(byes) or finalists
        champions = self.evaluator.by_promise(field)[: self.champions]
        self.evaluator.run([order for trial in champions if (order := self._final_order(trial, field))])

    def contenders(self) -> list[Trial]:
        """The trained models worth saving. Those of the last stage were all scored on the whole validation split."""
        self.evaluator.recall()
        finished = [trial for rung in self.evaluator.rungs if rung >= PLAYOFF for trial in self._scored(rung)]
        if self.schedule.epochs:
            return self.objectives.front([*finished, *map(self.evaluator.as_measured, self._scored(SCREEN))])
        finished = finished if self.objectives.classes else self.objectives.useful(finished)  # no collapsed GANs
        best = {trial.id: trial for trial in reversed(self.objectives.rank(finished))}
        played = self.evaluator.rungs.get(self.playoff, {})
        waiting = [trial for trial in self.finalists() if trial.id not in best and trial.id not in played]
        return [*self.objectives.front(list(best.values())), *waiting] or self.finalists()

    def _leaders(self) -> list[Trial]:
        """One for each champion's place, and a challenger if it is close."""
        ranked = self.evaluator.by_promise(self._scored(PROMOTED) or self._scored(SCREEN))
        projected = self.evaluator.projected
        close = [one for one in ranked[self.champions :] if projected(one) <= CLOSE_CALL * projected(ranked[0])]
        # Pretrained networks and others learn at different rates, so a close call between them is the least settled.
        close.sort(key=lambda trial: trial.pretrained == ranked[0].pretrained)
        return ranked[: self.champions] + close[:1]

    def _scored(self, rung: int) -> list[Trial]:
        if self.among is None and not self.schedule.epochs:
            return self.evaluator.shortlist(rung)
        return self.evaluator.scored(rung, self.among)

    def _play_off(self, finalists: Sequence[Trial]) -> None:
        latest = self.evaluator.heredity.latest
        orders = [replace(self.evaluator.order(one, PLAYOFF, latest[one.id]), rung=self.playoff) for one in finalists]
        self.evaluator.run(orders, self._latest_start(0.85))

    def _hurried(self) -> bool:
        """Whether a whole play-off would eat into the champion's time, as fixed costs make it do in a short run."""
        if not self.budget.seconds or self.champions > 1 or not (finalists := self.finalists()):
            return False
        left = self.budget.remaining - self._shipping_seconds(finalists) - self._playoff_seconds(finalists)
        return left < HURRY * self._final_seconds(finalists[0])

    def _field(self, byes: list[Trial]) -> list[Trial]:
        return list({trial.id: trial for trial in [*byes, *self._scored(self.playoff)]}.values())

    def _reserves(self, field: list[Trial], bench: list[Trial]) -> list[Trial]:
        """Cheaper stand-ins, if fewer than two on the play-off's front are cheaper than its leader."""
        if not field:
            return []
        front = self.objectives.front(field)
        # The final decides which of these two heads the front.
        leaders = [self.objectives.values(trial) for trial in (front[0], self.evaluator.by_promise(field)[0])]
        missing = SMALL_FINALISTS - min(sum(self._cheaper(trial, leader) for trial in front) for leader in leaders)
        last = self.objectives.values(front[-1])
        played = {*self.evaluator.rungs.get(self.playoff, ()), *(trial.id for trial in field)}
        waiting = [trial for trial in bench if trial.id not in played]
        # One that is cheaper than all of them is sure of a place on the front.
        pools = ([trial for trial in waiting if self._cheaper(trial, bar)] for bar in (last, leaders[0]))
        return self.objectives.front(next(filter(None, pools), []))[: max(0, missing)]

    def _cheaper(self, trial: Trial, than: tuple[float, ...]) -> bool:
        return any(own < other for own, other in zip(self.objectives.values(trial)[1:], than[1:], strict=True))

    def _final_order(self, trial: Trial, field: list[Trial]) -> Order | None:
        plan = self.evaluator.plan_of(trial)
        if not self.budget.seconds:
            effort, timeout = self._final_effort(trial, self.work), None
        else:
            scoring = (
                self.schedule.scored("validation") * (plan.cost.forward + plan.cost.judging) / self.speed + SAVE_SECONDS
            )
            seconds = self.budget.remaining - self._shipping_seconds([trial, *self.objectives.front(field)]) - scoring
            journalled = (trial.id, self.final) in self.evaluator.trials.journal.trials
            if seconds < self.evaluator.setup_seconds(plan) + 1 and not journalled:
                return None
            work = max(seconds, 1) * self.lanes * self.speed
            # Ask for more samples than the model says will fit, and let the clock end it.
            samples = self._final_effort(trial, 2 * work).samples
            effort = replace(self._final_effort(trial, work), samples=samples, seconds=seconds)
            timeout = 1.2 * seconds + 10
        if effort.samples <= trial.samples and effort.images <= trial.images:
            return None
        return Order(trial, plan, self.final, replace(effort, cores=self.lanes), trial, timeout)

    def _effort(self, trial: Trial, rung: int) -> Effort:
        return self.schedule.effort(self.evaluator.plan_of(trial), rung)

    def _final_effort(self, trial: Trial, work: float) -> Effort:
        return self.schedule.final_effort(self.evaluator.plan_of(trial), work, trial.images)

    def _final_seconds(self, trial: Trial) -> float:
        return self._seconds(trial, self._final_effort(trial, self.work), self.lanes)

    def _playoff_seconds(self, finalists: Sequence[Trial]) -> float:
        each = [self._seconds(trial, self._effort(trial, PLAYOFF)) for trial in finalists]
        return max(*each, sum(each) / self.workers)

    def _seconds(self, trial: Trial, effort: Effort, lanes: int = 1) -> float:
        plan = self.evaluator.plan_of(trial)
        work = self.schedule.modelled(plan, effort, trial.images)
        return self.evaluator.setup_seconds(plan) + work / (self.speed * lanes)

    def _shipping_seconds(self, trials: Sequence[Trial]) -> float:
        """Saving these models, and scoring them on validation and test."""
        images = self.schedule.scored("validation") + self.schedule.scored("test")
        building = scoring = 0.0
        unique = {trial.id: trial for trial in trials}.values()
        for trial in unique:
            cost = (plan := self.evaluator.plan_of(trial)).cost
            measured = self.evaluator.rungs[SCREEN][trial.id].seconds.get("per_image", 0)
            building += SAVE_SECONDS + self.evaluator.setup_seconds(plan)
            scoring += images * (max(cost.prepare / self.speed, measured) + (cost.forward + cost.judging) / self.speed)
        parallel = min(self.workers, ceil(len(unique) / 1.5))
        margin = 1 + MARGIN * (self.budget.seconds or 0)
        return margin + building / parallel + scoring / (LANE_EFFICIENCY * max(self.lanes, parallel))

    def _latest_start(self, share: float) -> float:
        return share * self.budget.seconds if self.budget.seconds else inf
