"""EMADE's neural trees (Thite et al., 2021) as a DEAP toolbox, and random search over the same space."""

import ast
import random
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import zip_longest
from math import inf
from typing import Annotated, Any, Literal

from deap import base, gp, tools
from pydantic import Field, field_validator

from gpnas.errors import InvalidCandidate, UserError, suggest
from gpnas.methods import populations
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.genome import Genome
from gpnas.methods.guard import Guard
from gpnas.registry import Catalogue, Primitive
from gpnas.search.objectives import Fitness
from gpnas.search.trial import CLOSED_FORM, GRADIENT
from gpnas.spec.branches import FAMILY, RIDGE, UNION
from gpnas.spec.candidate import Candidate
from gpnas.spec.section import Section
from gpnas.trees import operators, seeds
from gpnas.trees.generator import generate, generate_under, is_backbone
from gpnas.trees.parser import parse
from gpnas.trees.space import FIRST_BACKBONE, Space

ROOTS = {GRADIENT: "learner", CLOSED_FORM: RIDGE}
MOST_UNIONS = 4  # in an evolved tree; more branches cost time and text, and were no more accurate
RATES = {
    # Table 2 of the paper.
    "crossover": 0.5, "crossover_ephemeral": 0.5, "headless_chicken": 0.1, "headless_chicken_ephemeral": 0.1,
    "insert": 0.05, "insert_modify": 0.1, "ephemeral": 0.25, "uniform": 0.05, "shrink": 0.05,
    "swap_layer": 0.05, "remove_layer": 0.05, "add_layer": 0.05,
    # The paper describes these and gives no rate.
    "layer_crossover": 0.5, "expanding_crossover": 0.1, "activation": 0.05, "optimizer": 0.05, "pretrained": 0.05,
    # Ours.
    "add_step": 0.08, "rescale": 0.15, "nudge": 0.6, "union_crossover": 0.5, "add_branch": 0.3, "remove_branch": 0.2,
    "add_view": 0.2, "swap_backbone": 0.2, "take_chain": 0.5,
}  # fmt: skip


class GpSettings(Section):
    initial: int | None = Field(
        default=None, ge=1, description="Size of the first generation. Default: the seeds and `newcomers`."
    )
    newcomers: int = Field(default=2, ge=0, description="Random trees beside the seeds; more, if workers would idle.")
    generations: int | None = Field(default=None, ge=0, description="Most generations after the first.")
    population: int = Field(default=8, ge=2, description="Survivors of each generation (mu), of the trees that train.")
    unions: int = Field(default=24, ge=2, description="Likewise of those that are solved in closed form.")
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
    def __init__(self, nodes: Iterable[Any], pset: Space | None = None, objectives: int = 0) -> None:
        super().__init__(nodes)
        self.fitness = Fitness(objectives)
        self._pset: Any = pset

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """As text, since its nodes' types are made at run time."""
        return _from_text, (str(self), self._pset), vars(self)

    def candidate(self) -> Candidate:
        return self._pset.interpret(self)


def _from_text(text: str, pset: Space) -> Individual:
    return Individual(parse(pset, text))


def scorer_of(tree: gp.PrimitiveTree) -> str:
    return CLOSED_FORM if tree.root.name == RIDGE else GRADIENT


def check(settings: GpSettings, catalogue: Catalogue, *_: Any) -> None:
    """Name a mistake in the user's mutations or seed trees before any data is read."""
    pset = Space(catalogue)
    for entry in catalogue.values():
        if entry.kind == "mutation" and _root_for(entry) in pset.roots:
            _check_mutation(entry, pset)
    populations.parse_seeds([one for one in settings.seeds if one not in seeds.bundled()], lambda one: parse(pset, one))


def _root_for(mutation: Primitive) -> str:
    return ROOTS[CLOSED_FORM if mutation.family == FAMILY else GRADIENT]


def _check_mutation(entry: Primitive, pset: Space) -> None:
    state = random.getstate()
    random.seed(0)
    try:
        result = entry.function(Individual(generate_under(pset, _root_for(entry), *operators.TREE_HEIGHT), pset), pset)
        if not isinstance(result, tuple) or len(result) != 1 or not isinstance(result[0], Individual):
            raise TypeError("it must change the tree in place and return it as `(tree,)`")
        parse(pset, str(result[0]))
    except Exception as error:
        raise UserError(f"the mutation {entry.name!r} is faulty: {error!r}") from error
    finally:
        random.setstate(state)


def make_toolbox(settings: GpSettings, catalogue: Catalogue, evaluator: Evaluator) -> base.Toolbox:
    pset, toolbox = Space(catalogue), evaluator.toolbox()

    def is_modest(tree: Individual) -> bool:
        small = tree.height <= settings.max_height and sum(node.name == UNION for node in tree) <= MOST_UNIONS
        return small or tree.lineage()[0] == "seed"

    def new(nodes: Iterable[Any], origin: str) -> Individual:
        return Individual(nodes, pset, len(evaluator.objectives.names)).born(origin)

    def from_text(text: str | ast.expr | gp.PrimitiveTree) -> Individual:
        """A hand-written tree. Raises UserError if it is malformed, cannot be built, or breaks a limit."""
        tree = new(parse(pset, text if isinstance(text, ast.expr) else str(text)), "seed")
        try:
            evaluator.vet(tree.candidate(), inf)
        except InvalidCandidate as error:
            raise InvalidCandidate(f"{error}, in {tree}") from error
        return tree

    def as_genome(tree: Any) -> Individual:
        """A plain tree, such as one of a `creator` class, is read afresh."""
        origin = "evolved" if evaluator.generation else "random"
        return tree if isinstance(tree, Individual) else new(parse(pset, str(tree)), origin)

    def individual(scorer: str | None = None) -> Individual:
        root = ROOTS[scorer] if scorer else random.choice(roots)
        return guard.draw(lambda: new(generate_under(pset, root, *operators.TREE_HEIGHT), "random"))

    def recovered() -> list[Individual]:
        trees, trials, evaluator.recovered = [], evaluator.recovered, []
        for trial in trials:
            trees.append(tree := new(parse(pset, trial.expression), trial.origin))
            tree.fitness.values = evaluator.objectives.values(trial.on_merit())
            evaluator.inheritance.claim(tree, trial.id)
        return trees

    def take_chain(tree: Individual) -> tuple[Any, ...]:
        """Closed forms try preprocessing far faster than trainings could."""
        leader = evaluator.scheduler.leader
        return operators.take_chain(tree, Individual(parse(pset, leader.expression)), pset) if leader else (tree,)

    guard, kinds = Guard(evaluator, is_modest), {entry.kind for entry in catalogue.values() if entry.family != FAMILY}
    bare = RIDGE not in pset.roots and not {"backbone", "layer"} <= kinds and "default" in settings.seeds
    further = _backbone_seeds(catalogue) if "default" in settings.seeds else []
    sources, optional = [*further, *settings.seeds, *["descriptors"] * bare], [*seeds.bundled(), *further]
    starters = populations.admit_seeds(sources, from_text, guard, optional.__contains__)
    # The scorers take turns, so that a small population has both.
    groups = ([tree for tree in starters if scorer_of(tree) == scorer] for scorer in ROOTS)
    starters = [tree for pair in zip_longest(*groups) for tree in pair if tree]
    roots = list(dict.fromkeys(ROOTS[scorer_of(tree)] for tree in starters)) or pset.roots
    size = settings.initial or max(1, len(starters) + newcomers(settings))
    evaluator.as_genome = as_genome
    toolbox.pset = pset
    toolbox.register("expr", generate, pset=pset, min_=0, max_=2)
    toolbox.register("parse", from_text)
    toolbox.register("individual", individual)
    populations.register_population(toolbox, starters, size, lambda _: toolbox.individual())
    toolbox.register("recovered", recovered)
    toolbox.register("select_parents", tools.selTournament, tournsize=2)
    toolbox.register("take_chain", take_chain)
    _register_variation(toolbox, settings, catalogue, lambda vary: _for_plain_trees(guard(vary), as_genome))
    return toolbox


def read(catalogue: Catalogue) -> Callable[[str], Genome]:
    """For the journal's trees."""
    pset = Space(catalogue)
    return lambda text: Individual(parse(pset, text), pset)


def evolve(settings: GpSettings, toolbox: base.Toolbox, least_offspring: int) -> None:
    sizes = {
        GRADIENT: (settings.population, settings.offspring or least_offspring),
        CLOSED_FORM: (settings.unions, settings.offspring or max(1, settings.unions // 2)),
    }
    first, wait = _first_generation(settings, toolbox, least_offspring), settings.variation == "paper"
    populations.mu_plus_lambda(toolbox, first, sizes, settings.mating, settings.generations, wait, scorer_of)


def sample(settings: GpSettings, toolbox: base.Toolbox, least_offspring: int) -> None:
    """The control: the same first generation, then random trees in place of children."""
    first = _first_generation(settings, toolbox, least_offspring)
    populations.sample(toolbox, first, toolbox.individual, settings.offspring or least_offspring)


def newcomers(settings: GpSettings) -> int:
    """`generations: 0` asks for the seeds alone, unless it comes with a number of newcomers."""
    return settings.newcomers * (settings.generations != 0 or settings.newcomers != GpSettings().newcomers)


def _backbone_seeds(catalogue: Catalogue) -> list[str]:
    """For each backbone that the default seeds do not use; for all, without the one that most of those need."""
    seeded = seeds.seed_text("default") if FIRST_BACKBONE in catalogue else ""
    sources = {name: entry.pretrained for name, entry in catalogue.items() if repr(name) not in seeded}
    return [seeds.for_backbone(name, source.stages) for name, source in sources.items() if source]


def _first_generation(settings: GpSettings, toolbox: base.Toolbox, least_offspring: int) -> list[Individual]:
    """Workers that the seeds would leave idle get more random trees."""
    people = toolbox.population()
    missing = least_offspring // 2 - len(people) if newcomers(settings) and not settings.initial else 0
    return people + [toolbox.individual(scorer_of(people[0])) for _ in range(missing)]


def _register_variation(toolbox: base.Toolbox, settings: GpSettings, catalogue: Catalogue, guard: Any) -> None:
    rates, careful = {**RATES, **settings.rates}, settings.variation == "careful"
    draw, vary = (_one_of, _keeping_backbones) if careful else (_each_of, _apply)
    names = {operator: _register(toolbox, operator) for operator in (*operators.MATINGS, *operators.MUTATIONS)}

    def drawn(group: Sequence[Any], tree: Individual) -> list[str]:
        idle = operators.FOR_LAYERS if scorer_of(tree) == CLOSED_FORM else operators.FOR_BRANCHES
        own = {names[operator]: rates[operator.__name__] for operator in group if operator not in idle}
        takes = group is operators.MUTATIONS and careful and scorer_of(tree) == GRADIENT and RIDGE in toolbox.pset.roots
        return draw(own | ({"take_chain": rates["take_chain"]} if takes else {}))

    def mutate(tree: Individual) -> tuple[Any, ...]:
        own = {name: entry.weight for name, entry in users.items() if _root_for(entry) == tree.root.name}
        return vary(_each_of(own) + drawn(operators.MUTATIONS, tree), [tree], toolbox)

    toolbox.register("mate", guard(lambda *trees: vary(drawn(operators.MATINGS, trees[0]), trees, toolbox)))
    toolbox.register("mutate", guard(mutate))
    users = {_register(toolbox, one.function): one for one in catalogue.values() if one.kind == "mutation"}


def _for_plain_trees(operator: Callable[..., tuple[Any, ...]], as_genome: Callable[[Any], Individual]) -> Any:
    """A plain tree is changed in place, as by DEAP's own operators, and so keeps its class."""

    @wraps(operator)
    def vary(*parents: Any) -> tuple[Any, ...]:
        children = list(operator(*map(as_genome, parents)))
        for at, parent in enumerate(parents):
            if not isinstance(parent, Individual):
                parent[0 : len(parent)], children[at] = children[at], parent
        return tuple(children)

    return vary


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
    """A child that loses its backbone or changes its scorer is undone, and so the guard retries it."""

    def pretrained(tree: Individual) -> bool:
        return scorer_of(tree) == GRADIENT and any(is_backbone(toolbox.pset, node) for node in tree)

    before = [(tree[:], scorer_of(tree), pretrained(tree)) for tree in trees]
    children = _apply(names, trees, toolbox)
    for child, (nodes, scorer, backbone) in zip(children, before, strict=True):
        if scorer_of(child) != scorer or pretrained(child) < backbone:
            child[0 : len(child)] = nodes
    return children


def _each_of(rates: dict[str, float]) -> list[str]:
    """Independently, so a child may get several operators. The guard retries one that got none."""
    return [name for name, rate in rates.items() if random.random() < rate]


def _one_of(rates: dict[str, float]) -> list[str]:
    """So that a child's score says what that operator did."""
    return random.choices(list(rates), list(rates.values())) if any(rates.values()) else []
