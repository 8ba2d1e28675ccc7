"""Algorithm 2, as the `generate` and `update` of DEAP's `eaGenerateUpdate`."""

import random
from collections.abc import Sequence
from math import ceil, inf
from typing import Any

from deap import base

from gpnas.methods.evaluator import Evaluator
from gpnas.methods.guard import Guard
from gpnas.methods.sane.settings import SaneSettings
from gpnas.methods.sane.species import Pace, Speciation, quotas

BREEDING_TRIES = 30


class Strategy:
    """It varies and selects through the toolbox, so `mutate`, `mate` and `select` can be replaced there."""

    def __init__(self, settings: SaneSettings, toolbox: base.Toolbox, guard: Guard, mutating: float) -> None:
        self.settings, self.toolbox, self.guard, self.mutating = settings, toolbox, guard, mutating
        self.evaluator: Evaluator = guard.evaluator
        self.speciation, self.pace = Speciation(toolbox.distance, settings.distance), Pace(settings)
        self.population: list[Any] = []
        self.species_limit = min(settings.species, settings.ceiling)
        self.least_offspring = 1  # the fewest clones in a generation, to keep the workers busy
        self.best, self.satisfied = inf, False

    def generate(self) -> list[Any]:
        """The members of the next generation that are to be trained."""
        self.guard.proposed.clear()  # a genotype that was passed through, or never trained, may come again
        people = self._breed() if self.population else self.toolbox.population()
        chosen = []
        for species in self.speciation.divide(people):
            unscored = [one for one in species.members if not one.fitness.valid]
            count = ceil(self.settings.train_rate * len(unscored)) if self.population else len(unscored)
            # Those that would teach nothing go last, so that a generation always has a new candidate if it can.
            for one in sorted(random.sample(unscored, len(unscored)), key=self._known)[:count]:
                one.notes = {"species": species.number, "rounds": self.pace.rounds, "clones": self.pace.clones}
                chosen.append(one)
        return sorted(chosen, key=people.index)

    def update(self, trained: Sequence[Any]) -> None:
        members = [one for species in self.speciation.species for one in species.members]
        if late := [one for one in trained if one not in members]:  # they were still training when their places went
            self.speciation.divide([*members, *late])
        leader = min(trained, key=_error, default=None)
        if improved := leader is not None and _error(leader) < self.best:
            self.best = _error(leader)
            if self.settings.threshold is not None and self.best < self.settings.threshold:
                self._complete(leader)
        self.pace.adapt(improved)
        ranked = sorted(self.speciation.species, key=lambda species: min(map(_error, species.members)))
        self.speciation.species = kept = ranked[: self.species_limit]
        self.population = []
        for species, quota in zip(kept, quotas([len(one.members) for one in kept], self.settings.ceiling), strict=True):
            scored = [one for one in species.members if one.fitness.valid]
            survivors = self.toolbox.select(scored, min(quota, len(scored))) if scored else []
            species.members = [*survivors, *(one for one in species.members if not one.fitness.valid)][:quota]
            self.population += species.members

    def _breed(self) -> list[Any]:
        """Parents and offspring together."""
        parents = [one for one in self.population if one.ancestor] or self.population  # a seed may still be training
        for _ in range(BREEDING_TRIES):
            copies = max(self.pace.clones, ceil(self.least_offspring / len(parents)))
            offspring = [self.toolbox.clone(one) for one in parents * copies]
            for _ in range(self.pace.rounds):
                self._vary(offspring)
            if not all(map(self._known, offspring)):
                break
        people = [*self.population, *offspring]
        if self.settings.selection == "paper":
            return people
        return list({self.evaluator.identify(one): one for one in reversed(people)}.values())[::-1]

    def _vary(self, offspring: list[Any]) -> None:
        """One round. A clone that comes through unchanged keeps its fitness."""
        before = list(map(str, offspring))
        for at, one in enumerate(offspring):
            if random.random() < self.mutating:
                (offspring[at],) = self.toolbox.mutate(one)
        maters = [
            at for at in random.sample(range(len(offspring)), len(offspring)) if random.random() < self.settings.mating
        ]
        for first, second in zip(maters[::2], maters[1::2], strict=False):
            offspring[first], offspring[second] = self.toolbox.mate(offspring[first], offspring[second])
        for one, text in zip(offspring, before, strict=True):
            if str(one) != text:
                del one.fitness.values

    def _complete(self, leader: Any) -> None:
        fewest, goal = self.settings.fewest_species, self.settings.goal
        if fewest and self.species_limit > fewest:
            self.species_limit -= 1
        if trial := self.evaluator.driver.complete(self.evaluator.identify(leader)):
            self.satisfied |= goal is not None and self.evaluator.objectives.values(trial)[0] < goal

    def _known(self, individual: Any) -> bool:
        return self.evaluator.identify(individual) in self.evaluator.entries


def _error(individual: Any) -> float:
    """The unscored rank last."""
    return individual.fitness.values[0] if individual.fitness.valid else inf
