"""SANE (Shuai et al.) as a DEAP toolbox: cells and organs that grow CNNs, GANs and ConvLSTMs."""

import ast
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, inf, log2, prod

from deap import base

from gpnas.methods import populations
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.genome import Genome
from gpnas.methods.guard import Guard
from gpnas.methods.sane import operators
from gpnas.methods.sane.phenotype import grow
from gpnas.methods.sane.settings import SaneSettings
from gpnas.methods.sane.space import Body, CellSpace
from gpnas.methods.sane.strategy import Strategy
from gpnas.registry import Catalogue
from gpnas.search.objectives import Fitness
from gpnas.spec.candidate import Candidate
from gpnas.spec.morphisms import Morph

AUGMENTATIONS = ("flip", "shift", "mirror", "dihedral")  # of the first classifiers, since a flip may change the class
RANDOM_MUTATIONS = 1, 12


class Individual(Genome):
    def __init__(self, body: Body, grow: Callable[[Body], Morph], objectives: int) -> None:
        self.body, self.fitness, self._grow = body, Fitness(objectives), grow
        self.born("seed")

    def __str__(self) -> str:
        return str(self.body)

    def candidate(self) -> Candidate:
        return self._grow(self.body).candidate

    def labels(self) -> Sequence[str]:
        return self._grow(self.body).labels

    def become(self, body: Body, operator: str) -> None:
        if body != self.body:
            self.operators = [*([] if self.fitness.valid else self.operators), operator]
            self.body, self.notes = body, {}
            del self.fitness.values


class Sane:
    def __init__(self, settings: SaneSettings, catalogue: Catalogue, evaluator: Evaluator) -> None:
        self.settings, self.evaluator, planner = settings, evaluator, evaluator.planner
        self.space = space = CellSpace(settings, planner.task.name, planner.catalogue, catalogue)
        self.grow = partial(grow, space=space, planner=planner, stride_to_size=settings.stride_to_size)
        self.rates = {
            "add_cell": settings.adding,
            "modify_cell": settings.modifying,
            "prepare": settings.preparing * planner.task.labelled,
        }
        several = AUGMENTATIONS if planner.task.labelled and not settings.augmentation else ()
        minimal = [space.minimal(name) for name in several or [settings.augmentation or "none"]]
        if planner.task.name == "generation" and not settings.organs:
            minimal = [_sized(body, max(planner.image[:2]), min(planner.image[:2])) for body in minimal]
        texts = [str(body) for body in minimal]
        self.starters = populations.parse_seeds(settings.seeds or texts, self.parse)

    def parse(self, text: str | ast.expr) -> Individual:
        """A hand-written genotype. Raises UserError if it is malformed, cannot be built or breaks a limit."""
        individual = self._new(self.space.read(text))
        self.evaluator.vet(individual.candidate(), inf)
        return individual

    def individual(self) -> Individual:
        return self._new(self.starters[0].body)

    def draw(self) -> Individual:
        """One of the first networks, after a random number of mutations."""
        individual = self._new(random.choice(self.starters).body)
        for _ in range(random.randint(*RANDOM_MUTATIONS)):
            self.mutate(individual)
        return individual.born("random")

    def mutate(self, individual: Individual) -> tuple[Individual]:
        """The chances are independent. The guard draws again if none came up."""
        for name in [name for name, rate in self.rates.items() if random.random() < rate]:
            body = individual.body
            if name == "prepare":
                preparation, name = self.space.preparations.mutate(body.preparation)
                individual.become(replace(body, preparation=preparation), name)
            else:
                individual.become(getattr(operators, name)(body, self.space), name)
        return (individual,)

    def mate(self, first: Individual, second: Individual) -> tuple[Individual, Individual]:
        for child, body in zip((first, second), operators.swap_organ(first.body, second.body), strict=True):
            child.become(body, "swap_organ")
        return first, second

    def distance(self, first: Individual, second: Individual) -> float:
        return self.space.distance(first.body, second.body)

    def _new(self, body: Body) -> Individual:
        return Individual(body, self.grow, len(self.evaluator.objectives.names))


def check(settings: SaneSettings, chosen: Catalogue, catalogue: Catalogue, task: str) -> None:
    space = CellSpace(settings, task, catalogue, chosen)
    populations.parse_seeds(settings.seeds, space.read)


def make_toolbox(settings: SaneSettings, catalogue: Catalogue, evaluator: Evaluator) -> base.Toolbox:
    method, toolbox, guard = Sane(settings, catalogue, evaluator), evaluator.toolbox(), Guard(evaluator)
    for name in ("parse", "individual", "distance"):
        toolbox.register(name, getattr(method, name))
    starters, size = method.starters, max(settings.initial, len(method.starters))
    populations.register_population(toolbox, starters, size, lambda at: toolbox.clone(starters[at % len(starters)]))
    toolbox.register("draw", guard.draw, method.draw)
    toolbox.register("mutate", guard(method.mutate))
    toolbox.register("mate", guard(method.mate))
    if settings.selection == "paper":
        toolbox.register("select", lambda people, k: sorted(people, key=lambda one: one.fitness.values[0])[:k])
    toolbox.strategy = Strategy(settings, toolbox, guard, 1 - prod(1 - rate for rate in method.rates.values()))
    toolbox.register("generate", toolbox.strategy.generate)
    toolbox.register("update", toolbox.strategy.update)
    return toolbox


def evolve(settings: SaneSettings, toolbox: base.Toolbox, least_offspring: int) -> None:
    """Runs until the goal, the last generation, or the evaluator raises BudgetSpent."""
    if settings.search == "random":
        return populations.sample(toolbox, toolbox.population(), lambda _: toolbox.draw(), least_offspring)
    toolbox.strategy.least_offspring = least_offspring
    strategy, last = toolbox.strategy, settings.generations or inf
    populations.generate_update(
        toolbox, lambda count: strategy.satisfied or count >= last, settings.selection == "paper"
    )


def _sized(body: Body, longer: int, shorter: int) -> Body:
    """The default GAN, with a cell for each doubling from 4x4 to the image, and each halving back."""
    for organ, (first, *_, last) in body.strands.items():
        cells = ceil(log2(longer)) - 3 if organ == "generator" else min(ceil(log2(longer)) - 3, int(log2(shorter)) - 1)
        body = body.with_strand(organ, [first, *[last] * cells])
    return body
