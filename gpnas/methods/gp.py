"""EMADE's neural trees (Thite et al., 2021) as a DEAP toolbox, and random search over the same space."""

import ast
import random
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import count, islice
from math import inf
from typing import Annotated, Any, Literal

from deap import algorithms, base, gp, tools
from pydantic import Field, field_validator

from gpnas.errors import InvalidCandidate, UserError, suggest
from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.genome import Genome
from gpnas.evaluation.objectives import Fitness
from gpnas.methods.guard import Guard
from gpnas.registry import Catalogue, Primitive
from gpnas.spec.candidate import Candidate
from gpnas.spec.section import Section
from gpnas.trees import operators, seeds
from gpnas.trees.generator import generate, is_backbone
from gpnas.trees.parser import parse
from gpnas.trees.space import Space

RATES = {
    # Table 2 of the paper.
    "crossover": 0.5, "crossover_ephemeral": 0.5, "headless_chicken": 0.1, "headless_chicken_ephemeral": 0.1,
    "insert": 0.05, "insert_modify": 0.1, "ephemeral": 0.25, "uniform": 0.05, "shrink": 0.05,
    "swap_layer": 0.05, "remove_layer": 0.05, "add_layer": 0.05,
    # The paper describes these and gives no rate.
    "layer_crossover": 0.5, "expanding_crossover": 0.1, "activation": 0.05, "optimizer": 0.05, "pretrained": 0.05,
    # Ours.
    "add_step": 0.08, "rescale": 0.15, "nudge": 0.6,
}  # fmt: skip


class GpSettings(Section):
    initial: int | None = Field(
        default=None, ge=1, description="Size of the first generation. Default: the seeds and `newcomers`."
    )
    newcomers: int = Field(default=2, ge=0, description="Random trees beside the seeds; more, if workers would idle.")
    generations: int | None = Field(default=None, ge=0, description="Most generations after the first.")
    population: int = Field(default=8, ge=2, description="Survivors of each generation (mu).")
    offspring: int | None = Field(
        default=None, ge=1, description="Children in each (lambda). Default: 6, or 3 a worker if timed."
    )
    mating: float = Field(
        default=0.3, ge=0, le=1, description="Share of the children made by `mate`; `mutate` makes the rest."
    )
    rates: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        default={}, description="Changes to the operators' rates."
    )
    variation: Literal["careful", "paper"] = Field(
        default="careful",
        description="`careful` gives a child one operator, and keeps its backbone. `paper` gives it each at its rate.",
    )
    max_height: int = Field(default=17, ge=3, le=60, description="Of an evolved tree.")
    seeds: list[str] = Field(
        default=["default"], description="Bundled seed files by name, your own by path, or trees as text."
    )

    @field_validator("rates")
    @classmethod
    def _known_operators(cls, rates: dict[str, float]) -> dict[str, float]:
        for name in rates.keys() - RATES.keys():
            raise ValueError(f"unknown operator {name!r}{suggest(name, RATES)}")
        return rates


class Individual(gp.PrimitiveTree, Genome):
    def __init__(
        self, nodes: Iterable[Any], pset: Space | None = None, objectives: int = 0, origin: str = "random"
    ) -> None:
        super().__init__(nodes)
        self.fitness = Fitness(objectives)
        self.operators: list[str] = []
        self._pset: Any = pset
        self._birth = origin, pset and str(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """As text, since its nodes' types are made at run time."""
        return _from_text, (str(self), self._pset), vars(self)

    def candidate(self) -> Candidate:
        return self._pset.interpret(self)

    def lineage(self) -> tuple[str, list[str]]:
        """Judged by its text, since DEAP's own operators change a tree without saying so."""
        origin, text = self._birth
        return (origin, []) if str(self) == text else ("evolved", self.operators)


def _from_text(text: str, pset: Space) -> Individual:
    return Individual(parse(pset, text))


def check(settings: GpSettings, catalogue: Catalogue, *_: Any) -> None:
    """Name a mistake in the user's mutations or seed trees before any data is read."""
    pset = Space(catalogue)
    for entry in catalogue.values():
        if entry.kind == "mutation":
            _check_mutation(entry, pset)
    for source in settings.seeds:
        if source not in seeds.bundled():
            for tree in seeds.read_seeds(source):
                parse(pset, tree)


def _check_mutation(entry: Primitive, pset: Space) -> None:
    state = random.getstate()
    random.seed(0)
    try:
        result = entry.function(Individual(generate(pset, *operators.TREE_HEIGHT), pset), pset)
        if not isinstance(result, tuple) or len(result) != 1 or not isinstance(result[0], Individual):
            raise TypeError("it must change the tree in place and return it as `(tree,)`")
        parse(pset, str(result[0]))
    except Exception as error:
        raise UserError(f"the mutation {entry.name!r} is faulty: {error!r}") from error
    finally:
        random.setstate(state)


def make_toolbox(settings: GpSettings, catalogue: Catalogue, evaluator: Evaluator) -> base.Toolbox:
    pset = Space(catalogue)
    guard = Guard(evaluator, lambda tree: tree.height <= settings.max_height or tree.lineage()[0] == "seed")

    def new(nodes: Iterable[Any], origin: str) -> Individual:
        return Individual(nodes, pset, len(evaluator.objectives.names), origin)

    def from_text(text: str | ast.expr) -> Individual:
        """A hand-written tree. Raises UserError if it is malformed, cannot be built, or breaks a limit."""
        tree = new(parse(pset, text), "seed")
        try:
            evaluator.vet(tree.candidate(), inf)
        except InvalidCandidate as error:
            raise InvalidCandidate(f"{error}, in {tree}") from error
        return tree

    def individual() -> Individual:
        return guard.draw(lambda: new(generate(pset, *operators.TREE_HEIGHT), "random"))

    bare = not {"backbone", "layer"} <= {entry.kind for entry in catalogue.values()} and "default" in settings.seeds
    starters = _seed_trees([*settings.seeds, *["descriptors"] * bare], from_text, guard)

    def population(n: int | None = None) -> list[Individual]:
        """The seed trees, then random ones."""
        n = (settings.initial or max(1, len(starters) + settings.newcomers)) if n is None else n
        return [*map(toolbox.clone, starters[:n]), *(individual() for _ in range(n - len(starters)))]

    def recovered() -> list[Individual]:
        trees = []
        while evaluator.recovered:
            trial = evaluator.recovered.pop()
            trees.append(tree := new(parse(pset, trial.expression), trial.origin))
            tree.fitness.values = evaluator.objectives.values(trial)
            evaluator.heredity.claim(tree, evaluator.plan_of(trial))
        return trees

    toolbox = evaluator.toolbox()
    toolbox.pset = pset
    toolbox.register("expr", generate, pset=pset, min_=0, max_=2)
    toolbox.register("parse", from_text)
    toolbox.register("individual", individual)
    toolbox.register("population", population)
    toolbox.register("recovered", recovered)
    toolbox.register("select_parents", tools.selTournament, tournsize=2)
    rates, careful = {**RATES, **settings.rates}, settings.variation == "careful"
    draw, vary = (_one_of, _keeping_backbones) if careful else (_each_of, _apply)
    matings, mutations = (
        {_register(toolbox, operator): rates[operator.__name__] for operator in own}
        for own in (operators.MATINGS, operators.MUTATIONS)
    )
    toolbox.register("mate", guard(lambda *trees: vary(draw(matings), trees, toolbox)))
    toolbox.register("mutate", guard(lambda *trees: vary(draw(mutations) + _each_of(users), trees, toolbox)))
    users = {_register(toolbox, one.function): one.weight for one in catalogue.values() if one.kind == "mutation"}
    return toolbox


def evolve(settings: GpSettings, toolbox: base.Toolbox, brood: int) -> None:
    """(mu + lambda), until the last generation or BudgetSpent. DEAP's own loop breeds before it has selected."""
    people, offspring = _scored(_first_generation(settings, toolbox, brood), toolbox), settings.offspring or brood
    for _ in islice(count(), settings.generations):
        people = toolbox.select(people + toolbox.recovered(), settings.population)
        parents = toolbox.select_parents(people, 2 * offspring)
        people += _scored(algorithms.varOr(parents, toolbox, offspring, settings.mating, 1 - settings.mating), toolbox)


def sample(settings: GpSettings, toolbox: base.Toolbox, brood: int) -> None:
    """The control: the same first generation, then random trees in place of children."""
    people = _first_generation(settings, toolbox, brood)
    while True:
        toolbox.map(toolbox.evaluate, people)
        people = [toolbox.individual() for _ in range(settings.offspring or brood)]


def _first_generation(settings: GpSettings, toolbox: base.Toolbox, brood: int) -> list[Individual]:
    """Workers that the seeds would leave idle get more random trees."""
    people = toolbox.population()
    missing = brood // 2 - len(people) if settings.newcomers and not settings.initial else 0
    return people + [toolbox.individual() for _ in range(missing)]


def _scored(people: list[Individual], toolbox: base.Toolbox) -> list[Individual]:
    for one, values in zip(people, toolbox.map(toolbox.evaluate, people), strict=True):
        one.fitness.values = values
    return people


def _seed_trees(sources: Sequence[str], from_text: Callable[[Any], Individual], guard: Guard) -> list[Individual]:
    """Bundled seeds are left out where they do not suit the data, the space or the budget; a user's must work."""
    trees = []
    for source in sources:
        optional = source in seeds.bundled()
        for text in seeds.read_seeds(source):
            try:
                if guard.admit_seed(tree := from_text(text), 1.0 if optional else inf):
                    trees.append(tree)
            except UserError as error:
                if not optional:
                    raise
                reason = error.__cause__ or "it uses a backbone, layer or step that is not in this search"
                guard.evaluator.left_out_seeds[ast.unparse(text)] = str(reason)
    return trees


def _register(toolbox: base.Toolbox, operator: Any) -> str:
    """Under its own name, with underscores after it if a user's mutation has one that is taken."""
    name = operator.__name__
    while hasattr(toolbox, name):
        name += "_"
    toolbox.register(name, lambda *trees: operator(*trees, toolbox.pset))
    return name


def _apply(names: list[str], trees: Sequence[Any], toolbox: base.Toolbox) -> tuple[Any, ...]:
    for name in names:
        trees = getattr(toolbox, name)(*trees)
    for tree in trees:
        tree.operators = list(names)
    return tuple(trees)


def _keeping_backbones(names: list[str], trees: Sequence[Any], toolbox: base.Toolbox) -> tuple[Any, ...]:
    """A child that loses its backbone is undone, and so the guard retries it."""

    def pretrained(tree: Individual) -> bool:
        return any(is_backbone(toolbox.pset, node) for node in tree)

    pairs = zip(trees, _apply(names, [deepcopy(tree) for tree in trees], toolbox), strict=True)
    return tuple(child if pretrained(child) >= pretrained(parent) else parent for parent, child in pairs)


def _each_of(rates: dict[str, float]) -> list[str]:
    """Independently, so a child may get several operators. The guard retries one that got none."""
    return [name for name, rate in rates.items() if random.random() < rate]


def _one_of(rates: dict[str, float]) -> list[str]:
    """So that a child's score says what that operator did."""
    return random.choices(list(rates), list(rates.values())) if any(rates.values()) else []
