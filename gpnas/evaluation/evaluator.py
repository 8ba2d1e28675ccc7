"""Score genomes of any method: vet them, screen them briefly, and train the promising ones on."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import ceil, inf
from statistics import median
from types import SimpleNamespace
from typing import Any

from deap import base

from gpnas.errors import InvalidCandidate, logger
from gpnas.evaluation.budget import BudgetSpent
from gpnas.evaluation.genome import Genome
from gpnas.evaluation.heredity import Heredity, on_merit
from gpnas.evaluation.journal import Entry, Trial
from gpnas.evaluation.objectives import Fitness, Limits, Objectives
from gpnas.evaluation.schedule import FINAL, PLAYOFF, PROMOTED, RUNGS, SCREEN, Schedule
from gpnas.evaluation.selection import promising, survivors
from gpnas.evaluation.trials import Order, Trials
from gpnas.spec.candidate import Candidate
from gpnas.spec.plan import Plan, Planner
from gpnas.training.jobs import HUNG

log = logger(__name__)
HAND_MADE_OVERLOAD = 10.0  # a genome that no guard has vetted may be this many times too slow
COMPLETION_SHARE = 0.8  # of the time that is left, at most
LEAST_SETUP_PACE = 0.3  # of the modelled time
LAST_RESORT_SECONDS = 120
SPARE_WEIGHTS = 12  # of each rung, the next in line for more training


class Evaluator:
    """Decides from the trials that this process has asked for, in the order asked, so that a replay decides alike."""

    def __init__(
        self,
        planner: Planner,
        trials: Trials,
        schedule: Schedule,
        objectives: Objectives,
        limits: Limits,
        speed: float,
        inherit: bool,
    ) -> None:
        self.planner, self.trials, self.schedule = planner, trials, schedule
        self.objectives, self.limits, self.speed, self.budget = objectives, limits, speed, trials.budget
        self.plan = lru_cache(maxsize=4096)(planner.plan)
        self.entries: dict[str, Entry] = {}
        self.rungs: dict[int, dict[str, Trial]] = {SCREEN: {}, PROMOTED: {}}  # the first two with age taken out
        self.heredity = Heredity(schedule, objectives, self.plan_of, inherit)
        trials.head_start = self.heredity.head_start
        self.on_generation: Callable[[Sequence[Genome], list[Trial | None]], None] = lambda individuals, trials: None
        self.generation = 0
        self.left_out_seeds: dict[str, str] = {}  # each one's reason
        self.recovered: list[Trial] = []  # for the method to go on from, where a replay has left the journal's path
        self._journalled: defaultdict[int, set[str]] = defaultdict(set)  # by generation
        for trial in trials.journal.trials.values():
            self._journalled[trial.generation].add(trial.id)
        self._plans: dict[str, Plan] = {}
        self._stored: dict[str, Trial] = {}  # the search's trials whose weights are kept, by name
        self._shortlists: dict[int, set[str]] = {SCREEN: set(), PROMOTED: set()}
        self._screened = 0
        self._setup_paces: deque[float] = deque(maxlen=15)
        self._projections: dict[tuple[str, float, float], float] = {}
        self._hung: dict[str, str] = {}  # steps that are not tried again
        # A run sets these two. In a user's own loop there is one rung and no end.
        self.promote = 0.0
        self.cutoff: Callable[[], float] | None = None

    def toolbox(self) -> base.Toolbox:
        """A toolbox with `evaluate`, `map` and `select`, for a method to add its operators to."""
        toolbox = base.Toolbox()
        toolbox.register("evaluate", self.evaluate)
        toolbox.register("map", self.map)
        toolbox.register("select", self.select)
        return toolbox

    def vet(self, candidate: Candidate, overload: float = 1.0) -> Plan:
        """Raises InvalidCandidate for a bad shape, a broken limit, or a cost that the budget cannot bear."""
        plan = self.plan(candidate)
        for step in candidate.steps if self._hung else ():
            if step.op in self._hung:
                raise InvalidCandidate(self._hung[step.op])
        for name in ("parameters", "macs"):
            if getattr(plan, name) > (getattr(self.limits, name) or inf):
                raise InvalidCandidate(f"{getattr(plan, name):,} is over limits.{name}, {getattr(self.limits, name):,}")
        if self.schedule.overload(plan) > overload:
            raise InvalidCandidate("it is too slow for this budget: raise `time` or `evaluation.work`")
        return plan

    def evaluate(self, individual: Genome) -> tuple[float, ...]:
        return self.evaluate_all([individual])[0]

    def map(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """Like the built-in, but `toolbox.evaluate` runs on all the workers at once."""
        if getattr(function, "func", function) == self.evaluate:
            return self.evaluate_all(list(iterables[0]))
        return list(map(function, *iterables, strict=False))

    def evaluate_all(self, individuals: Sequence[Genome]) -> list[tuple[float, ...]]:
        """Screen one generation. A fitness is always the first rung's, so any two can be compared."""
        cutoff = self.cutoff() if self.cutoff else inf
        room = (self.budget.trials or inf) if self.cutoff else inf
        plans = [self._try_plan(individual) for individual in individuals]
        if diverged := self._journalled.pop(self.generation, set()) - {
            *self.entries,
            *(one.id for one in plans if one),
        }:
            self._recover()
        self._discard_weights()
        # Earlier generations' promotions go first: they are long, and short jobs then fill the gaps.
        orders = self.promotions()
        for individual, plan in zip(individuals, plans, strict=True):
            if plan and plan.id not in self.entries and len(self.entries) < room:
                orders.append(self._screening(individual, plan))
        orders.sort(key=lambda order: (-order.rung, -self.schedule.modelled(order.plan, order.effort)))
        complete = self.run(orders, cutoff)
        for order in sorted(orders, key=lambda order: order.entry.number):
            if not self._screened:  # however little time there was, a run must end with a model
                self.run([replace(order, effort=replace(order.effort, seconds=None), timeout=LAST_RESORT_SECONDS)])
        self.generation += 1
        if not complete or len(self.entries) >= room or (self.cutoff and not (orders or diverged)):
            raise BudgetSpent
        trials = [self.rungs[SCREEN][plan.id] if plan else None for plan in plans]
        self.on_generation(individuals, trials)
        for individual, plan in zip(individuals, plans, strict=True):
            if plan:
                self.heredity.claim(individual, plan)
        return [self.objectives.values(trial) if trial else self.objectives.worst for trial in trials]

    def select(self, individuals: Sequence[Genome], k: int) -> list[Genome]:
        """NSGA-II. Up to half the places go to the promoted, compared on their own rung; failures come last.

        Alone it spreads a small population along the front, and breeds mostly from tiny networks. So the most
        promising of each rung get a quarter of the places first.
        """
        ids = {id(individual): self.identify(individual) for individual in individuals}
        present = set(ids.values())
        promoted = {trial.id: trial for trial in self.objectives.useful(self.shortlist(PROMOTED, present))}
        stand_ins = {}
        for individual in individuals:
            if (name := ids[id(individual)]) in promoted and name not in stand_ins:
                stand_ins[name] = stand_in = SimpleNamespace(fitness=Fitness(len(self.objectives.names)))
                stand_in.fitness.values = self.objectives.values(promoted[name])
                ids[id(stand_in)] = name
        elders = survivors(list(stand_ins.values()), min(k // 2, len(stand_ins)), lambda one: ids[id(one)], [])
        screened = self.shortlist(SCREEN, present)
        tiers = [{trial.id for trial in tier} for tier in (self.objectives.useful(screened), screened)]
        rungs = ([trial for trial in trials if trial.id in present] for trials in (promoted.values(), screened))
        leaders = {trial.id for trials in rungs for trial in self.by_promise(trials)[: k // 4]}
        return survivors(individuals, k, lambda one: ids[id(one)], [leaders, {ids[id(one)] for one in elders}, *tiers])

    def identify(self, individual: Genome) -> str:
        plan = self._try_plan(individual)
        return plan.id if plan else str(individual)

    def scored(self, rung: int, among: Iterable[str] | None = None) -> list[Trial]:
        """The rung's trials that did not fail, in order of submission."""
        own = self.rungs.get(rung, {})
        trials = own.values() if among is None else (own[name] for name in set(among) if name in own)
        return sorted((trial for trial in trials if not trial.error), key=lambda trial: trial.number)

    def shortlist(self, rung: int, also: Iterable[str] = ()) -> list[Trial]:
        """Those that could yet train on or be shipped. The rest are dropped for good, so a step's cost stays flat."""
        return self.scored(rung, chain(self._shortlists[rung], also) if rung in self._shortlists else None)

    def promotions(self) -> list[Order]:
        """The best of the first rung that have not trained on yet, as many as the share allows."""
        screened, promoted, places = self.shortlist(SCREEN), self.rungs[PROMOTED], self._places()
        queue = promising(self.by_promise(screened), self.objectives) if places else []
        return [self.order(trial, PROMOTED, trial) for trial in queue if trial.id not in promoted][:places]

    def by_promise(self, trials: Sequence[Trial], share: float = 1.0) -> list[Trial]:
        """Best first. A short training flatters shallow networks, which this allows for."""
        ranked = self.objectives.rank(trials)
        return sorted(ranked, key=lambda one: self.projected(one, share)) if self.objectives.led_by_error else ranked

    def projected(self, trial: Trial, share: float = 1.0) -> float:
        """The error to expect after this share of the final training."""
        if (key := (trial.name, self.objectives.error(trial), share)) not in self._projections:
            samples = trial.samples + trial.age * (trial.rung >= PLAYOFF)
            self._projections[key] = key[1] * self.schedule.headroom(self.plan_of(trial), trial.images, samples, share)
        return self._projections[key]

    def order(self, entry: Entry, rung: int, start_from: Trial | None = None, stretch: float = 1.0) -> Order:
        plan = self.plan_of(entry)
        effort = self.schedule.effort(plan, rung, stretch)
        expected = plan.cost.setup + self.schedule.modelled(plan, effort) / self.speed
        if not self.budget.seconds:  # a guard against hangs, too distant for a busy machine to reach
            return Order(entry, plan, rung, effort, start_from, 120 + 60 * expected)
        # The clock only steps in where the model was far off, as it may be for a user's primitive.
        seconds = min(2 * expected + 3, max(1.0, self.budget.remaining / 2))
        timeout = 1.5 * seconds + 10
        if rung > SCREEN:  # and where a short budget's fixed costs would leave the final nothing
            seconds = min(seconds, self.setup_seconds(plan) + 1 + RUNGS[rung].share * self.budget.seconds)
        return Order(entry, plan, rung, replace(effort, seconds=seconds), start_from, timeout)

    def setup_seconds(self, plan: Plan) -> float:
        """Building and tracing, at the pace that they have had on this machine."""
        return plan.cost.setup * (max(LEAST_SETUP_PACE, median(self._setup_paces)) if self._setup_paces else 1.0)

    def complete(self, ids: Sequence[str]) -> list[Trial]:
        """Train these screened candidates to the end, ahead of the final stage or in its place."""
        orders, turns = [], ceil(len(ids) / self.trials.pool.size)
        for trial in filter(None, map(self.heredity.latest.get, ids)):
            plan = self.plan_of(trial)
            if not (effort := self.schedule.completion(plan, trial.images)):
                return [self.as_measured(self.heredity.latest[name]) for name in ids if name in self.heredity.latest]
            seconds = max(1.0, COMPLETION_SHARE * self.budget.remaining / turns) if self.budget.seconds else None
            orders.append(Order(trial, plan, FINAL, replace(effort, seconds=seconds), trial))
        self.run(orders)
        return [trial for order in orders if not (trial := self.rungs[FINAL][order.entry.id]).error]

    def run(self, orders: Sequence[Order], cutoff: float = inf) -> bool:
        """Returns whether all the orders were carried out."""
        trials = self.trials.run(orders, cutoff)
        self._take_in(filter(None, trials))
        return all(trials)

    def recall(self) -> None:
        """Take in every journalled trial, including any that the replay did not reach."""
        self._take_in(sorted(self.trials.journal.trials.values(), key=lambda trial: (trial.rung, trial.number)))

    def as_measured(self, trial: Trial) -> Trial:
        """With the scores that its weights really have."""
        return self.trials.journal.trials[trial.id, trial.rung]

    def plan_of(self, entry: Entry) -> Plan:
        if entry.id not in self._plans:
            self._plans[entry.id] = self.plan(Candidate.from_json(entry.candidate))
        return self._plans[entry.id]

    def _recover(self) -> None:
        """Another release's operators bred the journal's candidates. They count, and the promising ones live on."""
        self.recall()
        unreached = {name: trial for name, trial in self.rungs[SCREEN].items() if name not in self.entries}
        self.entries |= unreached
        for name, trial in list(self.heredity.latest.items()):
            if not (self.trials.checkpoints / f"{trial.name}.npz").exists():  # that search had given it up
                del self.heredity.latest[name]
        for shortlist in self._shortlists.values():
            shortlist &= self.heredity.latest.keys()
        self._discard_weights()
        self.recovered = [trial for trial in self.shortlist(SCREEN) if trial.id in unreached]

    def _places(self) -> int:
        return max(0, ceil(self.promote * self._screened) - len(self.rungs[PROMOTED]))

    def _try_plan(self, individual: Genome) -> Plan | None:
        try:
            candidate = individual.candidate()
            return self.vet(candidate, inf if individual.lineage()[0] == "seed" else HAND_MADE_OVERLOAD)
        except InvalidCandidate as error:
            log.debug("%s is not trained: %s", individual, error)
            return None

    def _take_in(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if trial.id not in (rung := self.rungs.setdefault(trial.rung, {})):
                self.heredity.record(trial)
                rung[trial.id] = on_merit(trial)
                if trial.rung < PLAYOFF:
                    self._stored[trial.name] = trial
                    self._shortlists[trial.rung].add(trial.id)
                self._screened += trial.rung == SCREEN and not trial.error
                if "trace" in trial.seconds and not (plan := self.plan_of(trial)).frozen:
                    self._setup_paces.append((trial.seconds["build"] + trial.seconds["trace"]) / plan.cost.setup)
                if trial.error and HUNG in trial.error:
                    self._hung[trial.error.partition(HUNG)[0]] = trial.error

    def _discard_weights(self) -> None:
        """Keep the weights that a living individual can pass on, and those that may yet train on or be shipped."""
        spare, shortlisted = SPARE_WEIGHTS + self._places(), set()
        for rung in (SCREEN, PROMOTED):
            scored = self.shortlist(rung)
            ranked = self.by_promise(scored)
            queue = promising(ranked, self.objectives)
            waiting = [one for one in queue if one.id not in self.rungs[PROMOTED]]
            pools = scored, self.objectives.useful(scored), list(map(self.as_measured, scored))
            cheapest = sorted(ranked, key=lambda trial: self.objectives.values(trial)[1:])  # the play-off's reserves
            kept = chain(
                ranked[:SPARE_WEIGHTS], queue[:4], cheapest[:4], waiting[:spare], *map(self.objectives.front, pools)
            )
            shortlisted |= {trial.id for trial in kept}
        for shortlist in self._shortlists.values():
            shortlist &= shortlisted
        wanted = shortlisted | self.heredity.claimed()
        latest = self.heredity.latest
        for name, trial in list(self._stored.items()):
            if trial.id not in wanted or trial.id not in latest or latest[trial.id].name != name:
                self.trials.discard(self._stored.pop(name))

    def _screening(self, individual: Genome, plan: Plan) -> Order:
        start, parent = self.heredity.parent(individual, plan)
        pretrained = any(self.planner.catalogue[layer.op].pretrained for layer in plan.candidate.layers)
        self.entries[plan.id] = entry = Entry(
            plan.id, len(self.entries), self.generation, str(individual), *individual.lineage(),
            plan.parameters, plan.macs, pretrained, plan.candidate.to_json(),
            start.id if start else None, dict(individual.notes),
        )  # fmt: skip
        return replace(self.order(entry, SCREEN, start, individual.stretch), parent=parent)
