"""BSCB individuals: how they are drawn, kept within the budget, and varied."""

import ast
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf, log
from typing import Any

from gpnas.errors import InvalidCandidate
from gpnas.methods.eosa import bscb, epidemic
from gpnas.methods.eosa.bscb import Encoding, Values
from gpnas.methods.eosa.phenotype import build, relative_rate
from gpnas.methods.eosa.settings import EosaSettings
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.genome import Genome
from gpnas.methods.preparation import AUGMENTATIONS, Preparation, Preparations
from gpnas.registry import Catalogue
from gpnas.search.objectives import Fitness
from gpnas.spec.candidate import Candidate

COSTLY = ("filters", "kernel", "convolutions", "resolution", "layers")
MOST_STRAIN = 1.5
CHEAPEST_DRAW = 0.04  # of that. Most of the space is far too costly, so draws would otherwise all lie at the limit
STAIN_STEPS = ("reinhard", "macenko")


class Individual(list[float], Genome):
    """A position in the unit cube, so DEAP's operators for real vectors work on it too."""

    def __init__(self, positions: Iterable[float], space: Solutions, preparation: Preparation, origin: str) -> None:
        super().__init__(positions)
        self.space, self.preparation, self.fitness = space, preparation, Fitness(len(space.evaluator.objectives.names))
        self.written: dict[int, tuple[float, Any]] = {}  # a hand-written value holds until its gene moves
        self.birth = origin, None

    def __str__(self) -> str:
        return bscb.write(self.preparation, self.values)

    @property
    def values(self) -> Values:
        """Of the active blocks."""
        values: Values = {}
        for at, (gene, position) in enumerate(zip(self.space.encoding.genes, self, strict=True)):
            place, value = self.written.get(at, (None, None))
            values.setdefault(gene.block, {})[gene.name] = (
                value if place == position else gene.options[gene.index(position)]
            )
        for slot in range(1, bscb.SLOTS * (self.space.settings.doubling and not self.written)):
            values[f"block{slot}"]["filters"] = min(2 * values[f"block{slot - 1}"]["filters"], 1024)
        return {block: values[block] for block in bscb.active_blocks(values["depth"]["blocks"])}

    def candidate(self) -> Candidate:
        return build(self.preparation, self.values).candidate

    def labels(self) -> Sequence[str]:
        return build(self.preparation, self.values).labels


class Solutions:
    def __init__(self, settings: EosaSettings, catalogue: Catalogue, evaluator: Evaluator) -> None:
        self.settings, self.evaluator, self.preparations = settings, evaluator, Preparations(catalogue)
        image = evaluator.planner.image
        self.encoding = Encoding(settings, max(image[:2]))
        self.stain_steps = [name for name in STAIN_STEPS if name in catalogue and image[2] == 3]

    def __deepcopy__(self, memo: dict[int, Any]) -> Solutions:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickled individual needs its encoding, and not the run's workers."""
        return {**vars(self), "evaluator": None}

    def read(self, text: str | ast.expr) -> Individual:
        preparation, values = bscb.read(text, self.preparations)
        individual = Individual([0.0] * len(self.encoding.genes), self, preparation, "seed")
        last = values[f"block{values['depth']['blocks'] - 1}"]  # dormant slots repeat it
        for at, gene in enumerate(self.encoding.genes):
            value = values.get(gene.block, last)[gene.name]
            individual[at] = gene.position(gene.nearest(value))
            individual.written[at] = individual[at], value
        return _born(individual)

    def parse(self, text: str | ast.expr) -> Individual:
        """A hand-written solution. Raises UserError if it is malformed or breaks a limit."""
        self.evaluator.vet((individual := self.read(text)).candidate(), inf)
        return individual

    def draw(self) -> Individual:
        """Eq. 8."""
        preparation = Preparation(augmentation=self.settings.augmentation or random.choice(AUGMENTATIONS))
        if self.stain_steps and random.random() < self.settings.normalising:
            step = ast.parse(f"{random.choice(self.stain_steps)}(image)", mode="eval").body
            preparation = self.preparations.parse(step, ast.Constant(preparation.augmentation))
        individual = Individual((random.random() for _ in self.encoding.genes), self, preparation, "random")
        self._prepare(individual)
        return _born(self.fit(individual, CHEAPEST_DRAW ** random.random()))

    def adapt(self, individual: Individual) -> Individual:
        """A bundled seed, brought within the settings and the budget."""
        individual.written = {}
        individual.preparation = replace(
            individual.preparation, augmentation=self.settings.augmentation or individual.preparation.augmentation
        )
        return _born(self.fit(individual))

    def fit(self, individual: Individual, share: float = 1.0) -> Individual:
        """Bring the learning rate into its window, and step costly genes down until the network can be trained."""
        genes = self.encoding.genes
        if window := self.settings.rate_window:
            at, general = self.encoding.places["general", "rate"], individual.values["general"]
            rates: Any = genes[at].options

            def outside(rate: float) -> float:
                relative = relative_rate(general["optimizer"], rate)
                return max(0.0, log(window[0] / relative), log(relative / window[1]))

            if outside(general["rate"]):
                best = min(rates, key=lambda rate: (outside(rate), abs(log(rate / general["rate"]))))
                individual[at] = genes[at].position(rates.index(best))
        while excess := self._excess(individual, share):
            active, indices = individual.values, self.encoding.indices(individual)
            costly = [
                at for at, gene in enumerate(genes) if gene.name in COSTLY and gene.block in active and indices[at]
            ]
            if not costly:
                break
            for at in set(random.choices(costly, [indices[at] ** 2 for at in costly], k=excess)):
                individual[at] = genes[at].position(indices[at] - 1)
        return individual

    def infect(self, leader: Individual, change: float) -> tuple[Individual]:
        """A long move of every gene lands as far from the leader as a fresh draw does."""
        moved, active, count = epidemic.infected(leader, change), leader.values, self.settings.moved
        places = [at for at, gene in enumerate(self.encoding.genes) if gene.block in active and len(gene.options) > 1]
        for at in random.sample(places, min(count, len(places))) if count else range(len(leader)):
            leader[at] = moved[at]
        return (self._changed(leader, "infect", *self._prepare(leader)),)

    def recover(self, individual: Individual, leader: Individual, change: float) -> tuple[Individual]:
        individual[:] = epidemic.recovered(individual, leader, change)
        return (self._changed(individual, "recover"),)

    def mutate(self, individual: Individual) -> tuple[Individual]:
        """Change the preprocessing, or draw one gene of an active block again, and each other with some chance."""
        if changes := self._prepare(individual):
            return (self._changed(individual, *changes),)
        span = self.encoding.spans[block := random.choice(list(individual.values))]
        for at in {random.choice(span), *(at for at in span if random.random() < 1 / len(span))}:
            individual[at] = random.random()
        return (self._changed(individual, f"mutate_{block.rstrip('0123456789')}"),)

    def mate(self, first: Individual, second: Individual) -> tuple[Individual, Individual]:
        """Swap whole blocks, and the preprocessing, each with an even chance."""
        for at in (at for span in self.encoding.spans.values() if random.random() < 0.5 for at in span):
            first[at], second[at] = second[at], first[at]
        if random.random() < 0.5:
            first.preparation, second.preparation = second.preparation, first.preparation
        return self._changed(first, "swap_blocks"), self._changed(second, "swap_blocks")

    def _prepare(self, individual: Individual) -> list[str]:
        if random.random() >= self.settings.preparing:
            return []
        individual.preparation, operator = self.preparations.mutate(individual.preparation)
        return [operator]

    def _changed(self, individual: Individual, *operators: str) -> Individual:
        individual.operators, individual.notes = list(operators), {}
        del individual.fitness.values
        return self.fit(individual)

    def _excess(self, individual: Individual, share: float) -> int:
        """About how many steps down it needs; 0 if it fits."""
        rungs = self.evaluator.rungs
        try:
            plan = self.evaluator.vet(individual.candidate(), inf)
        except InvalidCandidate:
            return 2
        strain = 0.0 if rungs.epochs else rungs.strain(plan) / (share * MOST_STRAIN)
        over = max(strain, rungs.overload(plan))
        return 0 if over <= 1 else 1 + int(log(over))


def distance(first: Individual, second: Individual) -> int:
    """Eq. 22: the active genes in which two solutions differ."""
    own, other = (
        {(block, name): value for block, genes in one.values.items() for name, value in genes.items()}
        for one in (first, second)
    )
    return len({gene for gene, _ in own.items() ^ other.items()})


def _born(individual: Individual) -> Individual:
    return individual.born(individual.birth[0])
