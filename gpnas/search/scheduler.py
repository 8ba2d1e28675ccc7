"""Asynchronous successive halving (Li et al., 2020) for two scorers, which share the work."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, groupby, zip_longest

from gpnas.search.forecast import Forecast, kind_of
from gpnas.search.objectives import Objectives
from gpnas.search.passes import PassCredit
from gpnas.search.rungs import GROWTH, Rungs
from gpnas.search.trial import CLOSED_FORM, PLAYOFF, PROMOTED, SCORERS, SCREEN, Entry, Order, Trial, scorer_of
from gpnas.spec.branches import Pass
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.morphisms import Parent
from gpnas.spec.plan import Plan

SHORTLIST = 12  # of each scorer's best stay in the running, beside its front
SOLVERS = 3  # workers; one process cannot breed for more


class Scheduler:
    """`propose` candidates, `ask` what a free worker should do, and `tell` how it went.

    It decides from what it has been told, in the order told, so that a replay decides alike.
    """

    def __init__(self, rungs: Rungs, objectives: Objectives, plan_of: Callable[[Entry], Plan], promote: float) -> None:
        self.rungs, self.objectives, self.plan_of, self.promote = rungs, objectives, plan_of, promote
        self.forecast = Forecast(rungs, objectives, plan_of)
        self.queues: dict[str, deque[Order]] = {scorer: deque() for scorer in SCORERS}
        self.running: dict[str, Order] = {}
        self.trials: defaultdict[int, dict[str, Trial]] = defaultdict(dict)  # by rung and id
        self.latest: dict[str, Trial] = {}  # of each candidate, its highest in the search that did not fail
        self.shortlists: dict[str, list[str]] = {scorer: [] for scorer in SCORERS}
        self._kept: Counter[str] = Counter()  # at the last pruning
        self._counts: Counter[tuple[str, int]] = Counter()  # by scorer and rung
        self._spent: defaultdict[tuple[str, int], float] = defaultdict(float)
        self._prepared: Counter[Pass] = Counter()  # images
        self.passes = PassCredit(rungs)
        self.leader: Trial | None = None  # the closed form with the best screening, whatever it costs

    def grant(self, plan: Plan) -> None:
        """Its passes are free to all."""
        self.passes.allowed |= plan.passes.keys()

    def propose(
        self, entry: Entry, plan: Plan, start: Trial | None = None, parent: Parent | None = None, stretch: float = 1.0
    ) -> None:
        self.grant(plan)
        if plan.branches:
            self.passes.earn(plan)
        fidelity = self.rungs.fidelity(plan, SCREEN, stretch)
        self.queues[entry.scorer].append(Order(entry, plan, SCREEN, fidelity, start, parent))

    def ask(self) -> Order | None:
        """From the scorer that is behind its share of the work, or else from the other."""
        solving = sum(order.entry.scorer == CLOSED_FORM for order in self.running.values())
        solved, trained = (self._spent[one, SCREEN] + self._spent[one, PROMOTED] for one in SCORERS)
        for scorer in SCORERS[:: -1 if solving > SOLVERS or trained < self._odds() * solved else 1]:
            if trial := self._to_promote(scorer):
                self._counts[scorer, PROMOTED] += 1
                return self.order(trial, PROMOTED, self.rungs.fidelity(self.plan_of(trial), PROMOTED))
            if self.queues[scorer]:
                return self._start(self.queues[scorer].popleft())
        return None

    def order(self, trial: Trial, rung: int, fidelity: Fidelity) -> Order:
        """To go on from a trial."""
        return self._start(Order(trial, self.plan_of(trial), rung, fidelity, trial if trial.has_weights else None))

    def tell(self, trial: Trial, seconds: float | None = None) -> None:
        """`seconds` is what it really took, where the clock may have a say."""
        if (order := self.running.pop(trial.name, None)) and seconds is not None:
            self._spent[trial.scorer, trial.rung] += seconds - order.work
            self.passes.settle(trial.id, seconds - order.work)
        if self._record(trial) and len(self.shortlists[trial.scorer]) > self._kept[trial.scorer] + SHORTLIST:
            self._prune(trial.scorer, self.ranked)
        self._prove()

    def recall(self, trials: Iterable[Trial]) -> None:
        """Take in trials that were never asked for. The many are sifted without their plans, which are slow to make."""
        for trial in sorted(trials, key=lambda trial: (trial.rung, trial.number)):
            self._counts[trial.scorer, trial.rung] += self._record(trial) and trial.rung == PROMOTED
        if len(self.shortlists[CLOSED_FORM]) > self._kept[CLOSED_FORM] + SHORTLIST:
            self._prune(CLOSED_FORM, self.objectives.rank)
        self.passes.allowed.update(*(self.plan_of(trial).passes for trial in self.shortlist(CLOSED_FORM)))
        self._prove()

    def forget(self, lost: Callable[[Trial], bool]) -> None:
        """Nothing more is built on these."""
        self.latest = {name: one for name, one in self.latest.items() if not lost(one)}
        for own in self.shortlists.values():
            own[:] = [name for name in own if name in self.latest]

    def shortlist(self, *scorers: str) -> list[Trial]:
        """Those that could yet be promoted or shipped. The rest are dropped for good, so a step's cost stays flat."""
        return [self.latest[name] for scorer in scorers or SCORERS for name in self.shortlists[scorer]]

    def ranked(self, trials: Iterable[Trial], work: float | None = None) -> list[Trial]:
        """Best first, as they would be after the final, or after that much work."""
        if not self.objectives.led_by_error:
            return self.objectives.rank(list(trials))
        return sorted(trials, key=lambda one: (self.forecast(one, work or self.rungs.work), one.parameters, one.number))

    def cached(self, plan: Plan) -> float:
        """The images whose frozen part is done, with each pass counted by its cost."""
        if not plan.branches:
            return self.latest[plan.id].images if plan.id in self.latest else 0
        return sum(self._prepared[one] * own.seconds for one, own in plan.passes.items()) / plan.cost.prepare

    def _odds(self) -> float:
        """Training's share against the closed form's. A forecast that is a fifth lower doubles it, up to 3 to 1."""
        if not all(self.shortlists.values()) or not self.objectives.led_by_error:
            return 1.0
        solved, trained = (min(self.forecast(one, self.rungs.work) for one in self.shortlist(own)) for own in SCORERS)
        return min(max((solved / trained) ** GROWTH, 1 / GROWTH), GROWTH)

    def _start(self, order: Order) -> Order:
        plan, images = order.plan, order.fidelity.images
        new = sum(max(0, images - self._prepared[one]) * own.seconds for one, own in plan.passes.items())
        cached = images - new / plan.cost.prepare if plan.branches else self.cached(plan)
        work, slope = self.rungs.modelled(plan, order.fidelity, cached), self.forecast.slope(order.entry)
        self.running[order.name] = order = replace(order, work=work, slope=slope)
        self._spent[scorer_of(plan), order.rung] += work
        self._prepared |= Counter(dict.fromkeys(plan.passes, images))
        return order

    def _record(self, trial: Trial) -> bool:
        """Returns whether it is news to the search."""
        if self.trials[trial.rung].setdefault(trial.id, trial) is not trial or trial.error or trial.rung >= PLAYOFF:
            return False
        if (earlier := self.latest.get(trial.id)) and earlier.rung > trial.rung:
            return False
        self.latest[trial.id] = trial
        self.forecast.pretrained |= trial.pretrained
        if earlier:
            self.forecast.learn(earlier, trial)
        elif trial.scorer == CLOSED_FORM and trial.rung == SCREEN:
            self.leader = min(filter(None, (self.leader, trial)), key=lambda one: self.objectives.error(one.on_merit()))
        self._counts[trial.scorer, SCREEN] += trial.rung == SCREEN
        if not earlier or trial.id not in self.shortlists[trial.scorer]:
            self.shortlists[trial.scorer].append(trial.id)
        return True

    def _prove(self) -> None:
        if self.leader:
            self.passes.proven = {one.source for one in self.plan_of(self.leader).passes}

    def _to_promote(self, scorer: str) -> Trial | None:
        """A share of the trainings, with the kinds taking turns; in closed form, each that takes the lead."""
        due = int(self.promote * self._counts[scorer, SCREEN] + 0.5) > self._counts[scorer, PROMOTED]
        if not (due and self.shortlists[scorer]) or self._spent[scorer, PROMOTED] > self._spent[scorer, SCREEN]:
            return None
        queue = self.ranked(self.shortlist(scorer))
        if scorer == CLOSED_FORM:
            seeding = any(order.entry.origin == "seed" for order in self.queues[scorer])
            queue = [one for one in queue[:1] if one.images < self.rungs.fitted and not seeding]
        else:
            first = kind_of(queue[0])
            kinds = groupby(sorted(queue, key=lambda one: kind_of(one) != first), kind_of)
            queue = list(filter(None, chain(*zip_longest(*(list(own) for _, own in kinds)))))
        tried = self.trials[PROMOTED]
        return next((one for one in queue if one.id not in tried and f"{one.id}-{PROMOTED}" not in self.running), None)

    def _prune(self, scorer: str, rank: Callable[[list[Trial]], list[Trial]]) -> None:
        own, objectives = self.shortlist(scorer), self.objectives
        waiting = [one for one in own if one.rung == SCREEN]
        fronts = map(objectives.front, (own, objectives.useful(own)))
        kept = {one.id for one in chain(rank(own)[:SHORTLIST], rank(waiting)[:SHORTLIST], *fronts)}
        self.shortlists[scorer], self._kept[scorer] = [one.id for one in own if one.id in kept], len(kept)
