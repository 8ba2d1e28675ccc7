"""Joins DEAP's individuals to the scheduler and the workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import inf, sqrt
from typing import Any

from deap import base
from pydantic import Field

from gpnas.errors import InvalidCandidate, logger
from gpnas.execution.budget import BudgetSpent
from gpnas.execution.executor import Executor
from gpnas.methods.batching import batched_map, joins_batch
from gpnas.methods.genome import Genome
from gpnas.methods.inheritance import Inheritance
from gpnas.search.finals import Finals
from gpnas.search.objectives import Limits, Objectives
from gpnas.search.rungs import Rungs
from gpnas.search.scheduler import Scheduler
from gpnas.search.selection import select
from gpnas.search.trial import CLOSED_FORM, FINAL, GRADIENT, PLAYOFF, SCREEN, Entry, Order, Trial, scorer_of
from gpnas.spec.candidate import Candidate
from gpnas.spec.plan import Plan, Planner
from gpnas.spec.section import Section
from gpnas.training.jobs import HUNG

log = logger(__name__)
HAND_MADE_OVERLOAD = 10.0  # a genome that no guard has vetted may be this many times too slow
BARREN_GENERATIONS = 3  # in a row with nothing new, after which the space is taken to be exhausted
TRAINED = 3  # times the root of a number of trials go to training, or the cheap ones would use them all


class EvaluationSettings(Section):
    work: float | None = Field(
        default=None, gt=0, description="Modelled core-seconds of final training. Default: 100, or what `time` allows."
    )
    promote: float = Field(
        default=0.22, ge=0, le=1, description="Share of the trained candidates that train on after the first rung."
    )
    inherit: bool = Field(default=True, description="Start each child from its parent's weights.")
    cache_gib: float = Field(
        default=2.0, ge=0, description="Caps the cache of preprocessed images and frozen features."
    )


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
        promote = 0.0 if rungs.epochs else settings.promote
        self.scheduler = Scheduler(rungs, objectives, self.plan_of, promote)
        self.finals = Finals(self.scheduler, cores, executor.pool.size, round)
        self.inheritance = Inheritance(self.scheduler, settings.inherit)
        executor.head_start = self.scheduler.forecast.head_start
        self.entries: dict[str, Entry] = {}
        self.generation = 0
        self.left_out_seeds: dict[str, str] = {}  # each one's reason
        self.recovered: list[Trial] = []  # for the method to go on from, where the journal was not replayed
        self.bounded = False  # whether the budget ends the search; a user's own loop ends itself
        # A method may set these three.
        self.on_generation: Callable[[Sequence[Genome], list[Trial | None]], None] = lambda individuals, trials: None
        self.as_genome: Callable[[Any], Genome] = lambda individual: individual
        self.read: Callable[[str], Genome] | None = None
        self._waiting: list[tuple[Genome, str | None]] = []  # handed in, and not yet handed back
        self._counts: Counter[str] = Counter()  # of the entries, by scorer
        self._journalled = {one.number: one.id for one in executor.journal.trials.values() if one.rung == SCREEN}
        self._hung: dict[str, str] = {}  # steps that are not tried again
        self.barren = 0  # generations in a row that brought nothing new
        self._began, self._cutoff = self.budget.elapsed, (-inf, inf)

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

    def drain(self) -> None:
        """Finish what has been handed in, as far as the clock allows."""
        while self._step():
            pass

    def finish(self) -> None:
        """Run the last stage. Nothing that is queued for the search starts any more."""
        for name in self.executor.cancel_waiting() if self.executor.timed else ():
            del self.scheduler.running[name]
        self.bounded, self.scheduler.promote = False, 0.0
        self.recall(rungs_below=inf if self.executor.timed else PLAYOFF)
        while self._fill(self._ask_finals, self.executor.workers):
            self._take(self.executor.next())

    def complete(self, name: str) -> Trial | None:
        """Train a screened candidate to its end, ahead of the last stage."""
        if not (trial := self.scheduler.latest.get(name)):
            return None
        if order := self.finals.completion(trial, self.budget.remaining):
            self.executor.submit(order)
            while order.name in self.executor.pending:
                self._take(self.executor.next())
        return None if (trial := self.scheduler.trials[FINAL].get(name, trial)).error else trial

    def recall(self, rungs_below: float = inf) -> None:
        """Take in every journalled trial that was not replayed. Those whose weights were given up only count."""
        known, pending = self.scheduler.trials, self.executor.pending
        trials = [one for one in self.executor.journal.trials.values() if one.rung < rungs_below]
        if not (trials := [one for one in trials if one.id not in known[one.rung] and one.name not in pending]):
            return
        self.scheduler.recall(trials)
        for trial in trials:
            self._note(trial)
            self._counts[trial.scorer] += self.entries.setdefault(trial.id, trial) is trial
        self.scheduler.forget(self._is_lost)
        self._journalled = {}
        self.generation = max(self.generation, *(trial.generation + 1 for trial in trials))
        self.recovered = [known[SCREEN][one.id] for one in self.scheduler.shortlist() if one.id in known[SCREEN]]

    def identify(self, individual: Any) -> str:
        plan = self._try_plan(self.as_genome(individual))
        return plan.id if plan else str(individual)

    def scored(self, rung: int, among: Iterable[str] | None = None) -> list[Trial]:
        """The rung's trials that did not fail, as measured, in order of submission."""
        own = self.scheduler.trials[rung]
        trials = own.values() if among is None else (own[name] for name in set(among) if name in own)
        return sorted((trial for trial in trials if not trial.error), key=lambda trial: trial.number)

    def plan_of(self, entry: Entry) -> Plan:
        if entry.id not in self._plans:
            assert entry.candidate or self.read
            genome = self.read(entry.expression) if self.read and not entry.candidate else None
            self._plans[entry.id] = self.plan(genome.candidate() if genome else Candidate.from_json(entry.candidate))
        return self._plans[entry.id]

    def _exchange(self, individuals: Sequence[Genome], wait: bool) -> list[tuple[int, tuple[float, ...]]]:
        room, before = (self.budget.trials or inf) if self.bounded else inf, len(self.entries)
        for individual in individuals:
            self._enter(individual, room)
        self.generation += 1
        self.barren = 0 if len(self.entries) > before else self.barren + 1
        screened, stepped = self.scheduler.trials[SCREEN], False
        try:
            if len(self.entries) >= room:
                self.drain()
                raise BudgetSpent
            while unscored := sum(name not in screened for _, name in self._waiting if name):
                if not wait and stepped and unscored < len(self._waiting) and self.wanted():
                    break
                if not (stepped := self._step()):
                    raise BudgetSpent
            if self.bounded and not stepped and (self.barren >= BARREN_GENERATIONS or self._is_late()):
                raise BudgetSpent
        except BaseException as error:
            if not isinstance(error, BudgetSpent):
                self._abandon()
            raise
        return self._hand_back()

    def _enter(self, individual: Genome, room: float) -> None:
        plan = self._try_plan(individual)
        if plan and plan.id not in self.entries and self._journalled.get(len(self.entries), plan.id) != plan.id:
            self.recall()  # the replay has left the journal's path, as it does after an upgrade
        if plan and plan.id not in self.entries:
            if len(self.entries) >= room:
                return
            start, parent = self.inheritance.parent(individual, plan)
            pretrained = any(self.planner.catalogue[layer.op].pretrained for layer in plan.candidate.layers)
            source = individual.ancestor.id if individual.ancestor and (start or plan.branches) else None
            self.entries[plan.id] = entry = Entry(
                plan.id, len(self.entries), self.generation, str(individual), *individual.lineage(), plan.parameters,
                plan.macs, pretrained, {}, source, dict(individual.notes), scorer=scorer_of(plan),
            )  # fmt: skip
            self._plans[plan.id] = plan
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
        for _, trial in ready:  # plans are large, and a closed form's is soon made again
            if trial and trial.scorer == CLOSED_FORM and len(self._plans) > 1024:
                kept = self.scheduler.shortlists[CLOSED_FORM]
                self._plans = {name: one for name, one in self._plans.items() if not one.branches or name in kept}
        return [(id(one), objectives.values(trial.on_merit()) if trial else objectives.worst) for one, trial in ready]

    def _step(self) -> bool:
        """Keep the workers fed, and take in one trial. Returns whether there was work, and time for it."""
        slots = self.executor.workers + self.executor.timed  # one waits, so that no worker does
        if self._is_late() or not self._fill(self.scheduler.ask, slots):
            return False
        return self._take(self.executor.next(self._cutoff[1]))

    def _fill(self, ask: Callable[[], Order | None], slots: int) -> bool:
        while len(self.executor.pending) < slots and (order := ask()):
            self.executor.submit(order)
        return bool(self.executor.pending)

    def _ask_finals(self) -> Order | None:
        self.finals.pace = self.executor.pace if self.executor.timed else self.finals.pace
        return self.finals.ask(self.budget.remaining)

    def _is_late(self) -> bool:
        """Whether the last stage needs the rest of the time. However little there is, a run must score something."""
        now = self.budget.elapsed
        if self.bounded and self.budget.seconds and self.scheduler.latest and now > self._cutoff[0] + 0.5:
            self.finals.pace = self.executor.pace
            self._cutoff = now, self.budget.seconds - self.finals.reserve(self.budget.seconds - self._began)
        return self.bounded and now >= self._cutoff[1]

    def _take(self, trial: Trial | None) -> bool:
        if trial:
            self.scheduler.tell(trial, trial.ended - trial.started if self.executor.timed else None)
            self._note(trial)
            if not self._journalled and self._is_lost(trial):  # a replay must not notice
                self.scheduler.forget(self._is_lost)
        return bool(trial)

    def _is_lost(self, trial: Trial) -> bool:
        return trial.has_weights and not self.executor.weights(trial).exists()

    def _note(self, trial: Trial) -> None:
        self.inheritance.store(trial)
        if trial.error and HUNG in trial.error:
            self._hung[trial.error.partition(HUNG)[0]] = trial.error

    def _abandon(self) -> None:
        """After an interruption, so that a user's own loop can go on."""
        self.executor.abandon()
        self.scheduler.running.clear()
        for queue in self.scheduler.queues.values():
            queue.clear()
        self.entries = {name: one for name, one in self.entries.items() if name in self.scheduler.trials[SCREEN]}
        self._waiting = []

    def _try_plan(self, individual: Genome) -> Plan | None:
        try:
            plan = self.vet(individual.candidate(), inf)
            if self.rungs.overload(plan) > HAND_MADE_OVERLOAD and individual.lineage()[0] != "seed":
                raise InvalidCandidate("it is far too slow")
        except InvalidCandidate as error:
            log.debug("%s is not scored: %s", individual, error)
            return None
        return plan
