"""EOSA-NAS (Oyelade and Ezugwu, 2021) as a DEAP toolbox: an epidemic among block-encoded networks."""

import random
from collections.abc import Sequence
from math import inf
from statistics import median
from types import SimpleNamespace
from typing import Any

from deap import base, tools

from gpnas.methods import populations
from gpnas.methods.eosa import bscb
from gpnas.methods.eosa.settings import EosaSettings
from gpnas.methods.eosa.solutions import Individual, Solutions, distance
from gpnas.methods.eosa.strategy import Epidemic
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.guard import Guard
from gpnas.methods.preparation import Preparations
from gpnas.registry import Catalogue
from gpnas.search.objectives import Fitness, Objectives
from gpnas.search.trial import PROMOTED, SCREEN, Trial

TIME_WEIGHT, TINY = 0.1, 1e-6
FIRST_LEADER_ODDS = 0.6
ADAPTED_SEEDS = "bscb"


def rewards(objectives: Objectives, trials: Sequence[Trial]) -> list[float]:
    """Eq. 21, with the error where it has the accuracy. Time is modelled, relative to the first generation's."""
    first = min((trial.generation for trial in trials), default=0)
    usual = median([trial.macs * trial.samples for trial in trials if trial.generation == first] or [1])
    return [
        1 / (TINY + objectives.error(one) + one.validation["loss"] + TIME_WEIGHT * one.macs * one.samples / usual)
        for one in trials
    ]


def rank(settings: EosaSettings, objectives: Objectives, trials: Sequence[Trial]) -> list[Trial]:
    """Screened trials, best first."""
    if settings.selection != "paper":
        return objectives.rank(trials)
    return [one for _, one in sorted(zip(rewards(objectives, trials), trials, strict=True), key=lambda pair: -pair[0])]


class Outbreak(Epidemic):
    """It draws, moves and selects through the toolbox, so those operators can be replaced there."""

    def __init__(self, settings: EosaSettings, toolbox: base.Toolbox, guard: Guard) -> None:
        super().__init__(settings)
        self.toolbox, self.guard, self.search = toolbox, guard, settings
        self.recent: Sequence[Any] = ()

    def generate(self) -> list[Any]:
        self.guard.proposed.clear()  # one that changed again before it was evaluated may come back
        if not self.people:
            chosen = self.toolbox.population()
            self.people = chosen[: self.search.population]
        elif self.search.search == "random":
            chosen, self.epoch = [self.newcomer() for _ in range(self.least_offspring)], self.epoch + 1
        else:
            chosen = self.next_generation()
        for one in chosen:
            one.notes = {"epoch": self.epoch, **self.census._asdict()}
        if not self.epoch:
            chosen[0].notes["rates"] = self.rates._asdict()
        return chosen

    def newcomer(self) -> Any:
        return self.toolbox.individual()

    def infect(self, change: float) -> Any:
        return self._novel(*self.toolbox.infect(self.toolbox.clone(self._leader()), change))

    def recover(self, individual: Any, change: float) -> Any:
        return self._novel(*self.toolbox.recover(self.toolbox.clone(individual), self._leader(), change))

    def choose_leaders(self, people: Sequence[Any]) -> list[Any]:
        """Promotions come back later than screenings, so the last two generations stay in the running."""
        pool, self.recent = [*self.recent, *people], people
        return self.toolbox.lead(pool, 1 if self.search.selection == "paper" else self.search.leaders)

    def _leader(self) -> Any:
        return self.leaders[0] if random.random() < FIRST_LEADER_ODDS else random.choice(self.leaders)

    def _novel(self, individual: Any) -> Any:
        """A small move may cross no gene's boundary, and then a mutation stands in for it."""
        if self.guard.admit(individual):
            return individual
        (mutant,) = self.toolbox.mutate(individual)
        return self.newcomer() if mutant is individual else mutant


def lead(settings: EosaSettings, evaluator: Evaluator, people: Sequence[Any], k: int) -> list[Any]:
    """The best first. NSGA-II picks the others, over error, loss and the run's other objectives."""
    objectives, by_id = evaluator.objectives, {evaluator.identify(one): one for one in people}
    pool = evaluator.scored(SCREEN, None if settings.selection == "paper" else by_id)  # a reward needs the first ones
    ranked = [trial for trial in rank(settings, objectives, [one.on_merit() for one in pool]) if trial.id in by_id]
    if settings.selection == "paper" or not ranked:
        return [by_id[trial.id] for trial in ranked[:k]] or list(people[:k])
    rungs = (evaluator.scored(rung, by_id) for rung in (PROMOTED, SCREEN))
    chosen = [evaluator.scheduler.ranked(trials)[0].id for trials in rungs if trials]
    stand_ins = [SimpleNamespace(id=trial.id, fitness=Fitness(1 + len(objectives.names))) for trial in ranked]
    for stand_in, trial in zip(stand_ins, ranked, strict=True):
        stand_in.fitness.values = (trial.validation["loss"], *objectives.values(trial))
    useful = {trial.id for trial in objectives.useful(ranked)}
    chosen += [one.id for one in tools.selNSGA2([one for one in stand_ins if one.id in useful], k)]
    return [by_id[name] for name in dict.fromkeys(chosen)][:k]


def check(settings: EosaSettings, catalogue: Catalogue, *_: object) -> None:
    preparations = Preparations(catalogue)
    populations.parse_seeds(settings.seeds, lambda text: bscb.read(text, preparations))


def make_toolbox(settings: EosaSettings, catalogue: Catalogue, evaluator: Evaluator) -> base.Toolbox:
    space, toolbox, guard = Solutions(settings, catalogue, evaluator), evaluator.toolbox(), Guard(evaluator)
    starters: list[Individual] = []
    for source in settings.seeds:
        if source == ADAPTED_SEEDS:
            starters += populations.admit_seeds([source], lambda text: space.adapt(space.read(text)), guard, bool)
        else:
            starters += populations.parse_seeds([source], space.parse)
    toolbox.encoding = space.encoding
    for name in ("parse", "infect", "recover"):
        toolbox.register(name, getattr(space, name))
    toolbox.register("individual", guard.draw, space.draw)
    size = settings.initial or max(settings.population, len(starters))
    populations.register_population(toolbox, starters, size, lambda _: toolbox.individual())
    toolbox.register("mutate", guard(space.mutate))
    toolbox.register("mate", guard(space.mate))
    toolbox.register("distance", distance)
    toolbox.register("lead", lead, settings, evaluator)
    toolbox.strategy = Outbreak(settings, toolbox, guard)
    toolbox.register("generate", toolbox.strategy.generate)
    toolbox.register("update", toolbox.strategy.update)
    return toolbox


def evolve(settings: EosaSettings, toolbox: base.Toolbox, least_offspring: int) -> None:
    """Runs until the last epoch, or until the evaluator raises BudgetSpent."""
    toolbox.strategy.least_offspring = 1 if settings.epochs and settings.search == "epidemic" else least_offspring
    strategy, last = toolbox.strategy, settings.epochs or inf
    populations.generate_update(toolbox, lambda _: strategy.epoch >= last, settings.selection == "paper")
