"""Joins DEAP's individuals to the scheduler and the workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import inf, sqrt
from typing import Any

from deap import base

from gpnas.errors import InvalidCandidate, logger
from gpnas.execution.budget import BudgetSpent
from gpnas.execution.executor import Executor
from gpnas.methods.batching import batched_map, joins_batch
from gpnas.methods.driver import Driver
from gpnas.methods.genome import Genome
from gpnas.methods.inheritance import Inheritance
from gpnas.search.finals import Finals
from gpnas.search.objectives import Limits, Objectives
from gpnas.search.rungs import Rungs
from gpnas.search.scheduler import Scheduler
from gpnas.search.selection import select
from gpnas.search.settings import EvaluationSettings
from gpnas.search.trial import CLOSED_FORM, GRADIENT, SCREEN, Entry, Trial, scorer_of
from gpnas.spec.candidate import Candidate
from gpnas.spec.plan import Plan, Planner
from gpnas.training.jobs import HUNG

log = logger(__name__)
HAND_MADE_OVERLOAD = 10.0  # a genome that no guard has vetted may be this many times too slow
BARREN_GENERATIONS = 10  # in a row with nothing new, after which the space is taken to be exhausted
TRAINED = 3  # times the root of a number of trials go to training, or the cheap ones would use them all


class Evaluator:
    def __init__(
        self,
        planner: Planner,
        executor: Executor,
        rungs: Rungs,
        objectives: Objectives,
        limits: Limits,
        settings: EvaluationSettings,
        cores: int,
        round: int = 0,
    ) -> None:
        self.planner, self.executor, self.rungs, self.budget = planner, executor, rungs, executor.budget
        self.objectives, self.limits = objectives, limits
        self.plan, self._plans = lru_cache(maxsize=1024)(planner.plan), dict[str, Plan]()
        self._read_plan = lru_cache(maxsize=1024)(lambda text: self.plan(self.read(text).candidate()))
        self.scheduler = Scheduler(rungs, objectives, self.plan_of, 0.0 if rungs.epochs else settings.promote)
        self.finals = Finals(self.scheduler, cores, executor.pool.size, round)
        self.finals.count = settings.champions
        self.driver = Driver(self.finals, executor, self._note)
        self.inheritance = Inheritance(self.scheduler, settings.inherit)
        self.entries: dict[str, Entry] = {}
        self.generation = self.barren = 0  # the latter counts those in a row that brought nothing new
        self.left_out_seeds: dict[str, str] = {}  # each one's reason
        self.recovered: list[Trial] = []  # for the method to go on from, where the journal was not replayed
        # A method may set these three.
        self.on_generation: Callable[[Sequence[Genome], list[Trial | None]], None] = lambda individuals, trials: None
        self.as_genome: Callable[[Any], Genome] = lambda individual: individual
        self.read: Any = None  # makes a genome of a closed form's text
        self._waiting: list[tuple[Genome, str | None]] = []  # handed in, and not yet handed back
        self._counts: Counter[str] = Counter()  # of the entries, by scorer
        self._journalled = {one.number: one.id for one in executor.journal.trials.values() if one.rung == SCREEN}
        self._hung: dict[str, str] = {}  # steps that are not tried again

    def toolbox(self) -> base.Toolbox:
        """For a method to add its operators to."""
        toolbox = base.Toolbox()
        for name in ("evaluate", "map", "exchange", "wanted"):
            toolbox.register(name, getattr(self, name))
        toolbox.register("select", select)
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
        if self.rungs.overload(plan) > overload:
            raise InvalidCandidate("it is too slow for this budget: raise `time` or `evaluation.work`")
        return plan

    def evaluate(self, individual: Any) -> tuple[float, ...]:
        """A fitness is always the first rung's."""
        return joins_batch(individual) or self.evaluate_all([individual])[0]

    def map(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """Like the built-in, but whatever `function` asks of `evaluate` runs on all the workers at once."""
        if getattr(function, "func", function) == self.evaluate:
            return self.evaluate_all(list(iterables[0]))
        return batched_map(function, zip(*iterables, strict=False), self.evaluate_all)

    def evaluate_all(self, individuals: Sequence[Any]) -> list[tuple[float, ...]]:
        genomes = list(map(self.as_genome, individuals))
        values = dict(self._exchange(genomes, wait=True))
        return [values[id(genome)] for genome in genomes]

    def exchange(self, individuals: Sequence[Genome], wait: bool = False) -> list[Genome]:
        """Hand these in. Get back, with their fitness, those that are scored by the time the workers need more."""
        everyone = {id(one): one for one in [*individuals, *(one for one, _ in self._waiting)]}
        for key, values in (scored := dict(self._exchange(individuals, wait))).items():
            everyone[key].fitness.values = values
        return [everyone[key] for key in scored]

    def wanted(self) -> list[str]:
        """The scorers that have nothing queued, and something to breed from."""
        queues, counts, scheduler = self.scheduler.queues, self._counts, self.scheduler
        busy = {order.entry.scorer for order in scheduler.running.values()}
        scorers = [one for one in counts if not queues[one] and (scheduler.shortlists[one] or one not in busy)]
        behind = self.budget.trials and 0 < counts[GRADIENT] < TRAINED * sqrt(counts.total()) and not self.barren
        return [one for one in scorers if one == GRADIENT or not behind]

    def recall(self) -> None:
        """Go on from the journal without replaying it: its trials count, and the promising ones are `recovered`."""
        if trials := self.driver.recall():
            self.generation, screened = (
                max(self.generation, *(one.generation + 1 for one in trials)),
                self.scheduler.trials[SCREEN],
            )
            self.recovered = [screened[one.id] for one in self.scheduler.shortlist() if one.id in screened]

    def identify(self, individual: Any) -> str:
        plan = self._try_plan(self.as_genome(individual))
        return plan.id if plan else str(individual)

    def scored(self, rung: int, among: Iterable[str] | None = None) -> list[Trial]:
        """The rung's trials that did not fail, as measured, in order of submission."""
        own = self.scheduler.trials[rung]
        trials = own.values() if among is None else (own[name] for name in set(among) if name in own)
        return sorted((trial for trial in trials if not trial.error), key=lambda trial: trial.number)

    def plan_of(self, entry: Entry) -> Plan:
        if entry.scorer == CLOSED_FORM:  # there are too many to keep
            return self._read_plan(entry.expression)
        if entry.id not in self._plans:
            self._plans[entry.id] = self.plan(Candidate.from_json(entry.candidate))
        return self._plans[entry.id]

    def _exchange(self, individuals: Sequence[Genome], wait: bool) -> list[tuple[int, tuple[float, ...]]]:
        driver, before, screened, stepped = self.driver, len(self.entries), self.scheduler.trials[SCREEN], False
        room = (self.budget.trials or inf) if driver.bounded else inf
        for individual in individuals:
            self._enter(individual, room)
        self.generation, self.barren = self.generation + 1, 0 if len(self.entries) > before else self.barren + 1
        try:
            while len(self.entries) < room and (
                unscored := sum(one not in screened for _, one in self._waiting if one)
            ):
                if stepped and not wait and unscored < len(self._waiting) and self.wanted():
                    break
                if not (stepped := driver.step()):
                    raise BudgetSpent
        except KeyboardInterrupt:  # so that a user's own loop can go on
            driver.abandon()
            self.entries, self._waiting = {name: one for name, one in self.entries.items() if name in screened}, []
            raise
        exhausted = driver.bounded and not stepped and self.barren >= BARREN_GENERATIONS
        if len(self.entries) >= room or exhausted or driver.is_late():
            raise BudgetSpent
        return self._hand_back()

    def _enter(self, individual: Genome, room: float) -> None:
        plan = self._try_plan(individual)
        new = plan.id if plan and plan.id not in self.entries else None
        if new and self.driver.replaying and self._journalled.get(len(self.entries), new) != new:
            self.recall()  # the replay has left the journal's path, as it does after an upgrade
        if plan and plan.id not in self.entries:
            if len(self.entries) >= room:
                return
            start, parent = self.inheritance.parent(individual, plan)
            pretrained = any(self.planner.catalogue[layer.op].pretrained for layer in plan.candidate.layers)
            source = individual.ancestor.id if individual.ancestor else None
            self.entries[plan.id] = entry = Entry(
                plan.id, len(self.entries), self.generation, str(individual), *individual.lineage(), plan.parameters,
                plan.macs, pretrained, {}, source, dict(individual.notes), scorer=scorer_of(plan),
            )  # fmt: skip
            self._plans |= {} if plan.branches else {plan.id: plan}
            self._counts[entry.scorer] += 1
            self.scheduler.propose(entry, plan, start, parent, individual.stretch)
        if not any(one is individual for one, _ in self._waiting):
            self._waiting.append((individual, plan.id if plan else None))

    def _hand_back(self) -> list[tuple[int, tuple[float, ...]]]:
        screened, objectives = self.scheduler.trials[SCREEN], self.objectives
        ready = [(one, screened[name] if name else None) for one, name in self._waiting if not name or name in screened]
        self._waiting = [(one, name) for one, name in self._waiting if name and name not in screened]
        self.on_generation([one for one, _ in ready], [trial for _, trial in ready])
        for individual, trial in ready:
            self.inheritance.claim(individual, trial.id if trial else "")
        self.inheritance.discard(lambda trial: self.executor.weights(trial).unlink(missing_ok=True))
        return [(id(one), objectives.values(trial.on_merit()) if trial else objectives.worst) for one, trial in ready]

    def _note(self, trial: Trial) -> None:
        self.inheritance.store(trial)
        if trial.id not in self.entries:
            self.entries[trial.id] = trial
            self._counts[trial.scorer] += 1
        if trial.error and HUNG in trial.error:
            self._hung[trial.error.partition(HUNG)[0]] = trial.error

    def _try_plan(self, individual: Genome) -> Plan | None:
        try:
            plan = self.vet(individual.candidate(), inf)
            if self.rungs.overload(plan) > HAND_MADE_OVERLOAD and individual.lineage()[0] != "seed":
                raise InvalidCandidate("it is far too slow")
        except InvalidCandidate as error:
            log.debug("%s is not scored: %s", individual, error)
            return None
        return plan
