"""Seeds, first populations and loops, for every method."""

import ast
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import count, islice
from math import inf
from typing import Any

from deap import algorithms, base

from gpnas.errors import UserError
from gpnas.methods.guard import Guard
from gpnas.trees.seeds import read_seeds

Parse = Callable[[Any], Any]


def parse_seeds(sources: Iterable[str] | None, parse: Parse) -> list[Any]:
    return [parse(text) for source in sources or () for text in read_seeds(source)]


def admit_seeds(sources: Iterable[str], parse: Parse, guard: Guard, optional: Callable[[str], bool]) -> list[Any]:
    """Those of an `optional` source are left out, with the reason, where they do not suit. The others must work."""
    admitted = []
    for source in sources:
        for text in read_seeds(source):
            try:
                if guard.admit_seed(seed := parse(text), 1.0 if optional(source) else inf):
                    admitted.append(seed)
            except UserError as error:
                if not optional(source):
                    raise
                reason = error.__cause__ or "it uses a backbone, layer or step that is not in this search"
                guard.evaluator.left_out_seeds[ast.unparse(text)] = str(reason)
    return admitted


def register_population(toolbox: base.Toolbox, seeds: Sequence[Any], size: int, fill: Callable[[int], Any]) -> None:
    """`population(n)` gives the seeds, and then what `fill` makes for each further place."""

    def population(n: int | None = None) -> list[Any]:
        return [deepcopy(seeds[at]) if at < len(seeds) else fill(at) for at in range(size if n is None else n)]

    toolbox.register("population", population)


def mu_plus_lambda(
    toolbox: base.Toolbox,
    first: list[Any],
    sizes: dict[str, tuple[int, int]],
    mating: float,
    generations: int | None = None,
    wait: bool = False,
    scorer_of: Callable[[Any], str] | None = None,
) -> None:
    """With a population for each scorer, of the `sizes` (mu, lambda), until the last generation or BudgetSpent.

    Unless it is to `wait`, a generation is bred as soon as the workers need one, from those that are scored by then.
    """
    people: dict[str, list[Any]] = {scorer: [] for scorer in sizes}
    scored = toolbox.exchange(first, wait)
    for _ in islice(count(), generations):
        for one in [*scored, *(toolbox.recovered() if hasattr(toolbox, "recovered") else ())]:
            people[scorer_of(one) if scorer_of else next(iter(sizes))].append(one)
        children = []
        for scorer in filter(people.get, people if wait else toolbox.wanted()):
            mu, lambda_ = sizes[scorer]
            people[scorer] = toolbox.select(people[scorer], mu)
            parents = toolbox.select_parents(people[scorer], 2 * lambda_)
            children += algorithms.varOr(parents, toolbox, lambda_, mating, 1 - mating)
        scored = toolbox.exchange(children, wait)


def generate_update(toolbox: base.Toolbox, done: Callable[[int], bool], wait: bool) -> None:
    """DEAP's `eaGenerateUpdate`, until that many generations are `done` or BudgetSpent. Likewise it need not wait."""
    for generation in count(1):
        toolbox.update(toolbox.exchange(toolbox.generate(), wait))
        if done(generation):
            return


def sample(toolbox: base.Toolbox, first: list[Any], draw: Callable[[str], Any], count: int) -> None:
    """Random search, the control: the same first generation, and then fresh draws, until BudgetSpent."""
    people = first
    while True:
        toolbox.exchange(people)
        people = [draw(scorer) for scorer in toolbox.wanted() for _ in range(count)]
