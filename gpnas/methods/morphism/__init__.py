"""Prometheus as a DEAP toolbox: an individual is an edit history, and `mutate` is the controller."""

import ast
import random
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from deap import base, tools

from gpnas.errors import InvalidCandidate
from gpnas.methods import populations
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.genome import Genome
from gpnas.methods.guard import Guard
from gpnas.methods.morphism import history as histories
from gpnas.methods.morphism.controller import BREACH_REWARD, Controller, Decision, reward, stretch
from gpnas.methods.morphism.history import History
from gpnas.methods.morphism.observation import graph_of
from gpnas.methods.morphism.settings import MorphismSettings, Scale
from gpnas.methods.morphism.start import first_network, recipe_of, variants
from gpnas.methods.preparation import Preparations
from gpnas.registry import Catalogue
from gpnas.search.objectives import Fitness
from gpnas.search.trial import GRADIENT, Trial
from gpnas.spec.candidate import Candidate

PREPARING_TRIES, RANDOM_EDITS = 20, (1, 4)


class Individual(Genome):
    def __init__(self, history: History, objectives: int, origin: str) -> None:
        self.history, self.fitness = history, Fitness(objectives)
        self.born(origin)
        self.accuracy: float | None = None  # when it was last evaluated, or else its parent's
        self.decision: Decision | None = None
        self.reward = 0.0

    def __str__(self) -> str:
        return str(self.history)

    def candidate(self) -> Candidate:
        return self.history.morph.candidate

    def labels(self) -> Sequence[str]:
        return self.history.morph.labels

    def become(self, history: History, operator: str, decision: Decision | None = None) -> None:
        # A child that is mated and then mutated cannot tell the controller what its edit alone was worth.
        judged = self.fitness.valid or not self.operators
        self.operators = [operator] if judged else [*self.operators, operator]
        self.history, self.decision = history, decision if judged else None
        self.stretch, self.reward, self.notes = 1.0, 0.0, {}
        del self.fitness.values


class Prometheus:
    def __init__(self, settings: MorphismSettings, catalogue: Catalogue, evaluator: Evaluator) -> None:
        self.settings, self.evaluator = settings, evaluator
        self.preparations, self.chain = Preparations(catalogue), settings.selection == "paper"
        self.starters = populations.parse_seeds(settings.seeds or [str(first_network(settings, evaluator))], self.parse)
        self.first = self.starters[0].history
        parameters = evaluator.plan(self.first.morph.candidate).parameters
        scale = Scale.fit(settings, parameters, evaluator.limits.parameters)
        self.controller = Controller(settings, scale)
        self.guard = Guard(evaluator, lambda one: evaluator.plan(one.candidate()).parameters <= scale.cap)
        if not (settings.seeds or self.chain):
            self.starters += filter(
                self.guard.admit_seed, (self._new(one, "seed") for one in variants(self.first, settings))
            )
        self.best: Individual | None = None
        self.stagnated = False
        evaluator.on_generation = self.learn

    def parse(self, text: str | ast.expr) -> Individual:
        """A hand-written history. Raises UserError if it is malformed or breaks a limit."""
        individual = self._new(histories.read(text, self.preparations, recipe_of(self.settings)), "seed")
        self.evaluator.vet(individual.candidate(), inf)
        return individual

    def individual(self) -> Individual:
        """The first network after a few random edits."""

        def draw() -> Individual:
            history = self.first
            for _ in range(random.randint(*RANDOM_EDITS)):
                history = history.then(random.choice(list(history.possible_edits())))
            return self._new(history, "random")

        return self.guard.draw(draw)

    def mate(self, first: Individual, second: Individual) -> tuple[Individual, Individual]:
        for child, history in zip((first, second), histories.swap_stages(first.history, second.history), strict=True):
            child.become(history, "swap_stages")
        return first, second

    def mutate(self, individual: Individual) -> tuple[Individual]:
        if random.random() >= self.settings.preparing or not self._prepare(individual):
            self._edit(individual)
        return (individual,)

    def learn(self, individuals: Sequence[Genome], trials: list[Trial | None]) -> None:
        """Hand the controller its rewards. A population is paid for merit, and the paper's chain as measured."""
        accuracies = [0.0]
        for individual, trial in zip(individuals, trials, strict=True):
            assert isinstance(individual, Individual)
            decision, before, individual.decision = individual.decision, individual.accuracy, None
            if trial is None or trial.error:
                individual.reward = -inf
                if decision:
                    self.controller.reward(decision, 0.0, failed=True)
                continue
            trial = trial if self.chain else trial.on_merit()
            individual.accuracy = accuracy = 1 - self.evaluator.objectives.error(trial)
            accuracies.append(accuracy)
            self.controller.observe(trial.validation["loss"], accuracy, trial.parameters)
            if before is not None:
                individual.reward = reward(before, accuracy, trial.parameters, self.controller.scale)
                if decision:
                    self.controller.reward(decision, individual.reward)
        self.stagnated = self.controller.end_generation(max(accuracies))

    def follow_chain(self, individuals: Sequence[Individual], k: int) -> list[Individual]:
        """The paper's selection: the newest network goes on, unless it is undone or the best is taken up again."""
        kept = [one for one in individuals if one.accuracy is not None and one.reward >= self.settings.revert_reward]
        self.best = max(filter(None, [self.best, *kept]), key=lambda one: one.accuracy or 0.0, default=None)
        current = kept[-1] if kept else individuals[0]
        if self.best and (
            self.stagnated or (self.best.accuracy or 0) - (current.accuracy or 0) > self.settings.revert_drop
        ):
            current = self.best
        return [current] * k

    def _new(self, history: History, origin: str) -> Individual:
        individual = Individual(history, len(self.evaluator.objectives.names), origin)
        individual.stretch = self.settings.pretraining
        return individual

    def _prepare(self, individual: Individual) -> bool:
        for _ in range(PREPARING_TRIES):
            preparation, operator = self.preparations.mutate(individual.history.preparation)
            history = replace(individual.history, preparation=preparation)
            if self.guard.admit(self._new(history, "evolved")):
                individual.become(history, operator)
                return True
        return False

    def _edit(self, individual: Individual) -> None:
        """An edit that breaks a limit is punished and undone, one that was tried is masked, and it chooses again."""
        history, evaluator, controller = individual.history, self.evaluator, self.controller
        plan, edits = evaluator.plan(individual.candidate()), list(history.possible_edits())
        graph = graph_of(plan, individual.labels(), 2 * self.first.widths[-1])
        while edits:
            decision = controller.choose(graph, edits)
            edits.remove(decision.edit)
            child = self._new(history.then(decision.edit), "evolved")
            try:
                size = evaluator.plan(child.candidate()).parameters
            except InvalidCandidate:
                controller.reward(decision, 0.0, failed=True)
                continue
            if size > controller.scale.cap:
                controller.reward(decision, BREACH_REWARD)
            elif self.guard.admit(child):
                individual.become(child.history, decision.edit.kind, decision)
                individual.stretch, individual.notes = stretch(plan.parameters, size), controller.notes
                return


def check(settings: MorphismSettings, catalogue: Catalogue, *_: object) -> None:
    preparations = Preparations(catalogue)
    populations.parse_seeds(settings.seeds, lambda text: histories.read(text, preparations, recipe_of(settings)))


def make_toolbox(settings: MorphismSettings, catalogue: Catalogue, evaluator: Evaluator) -> base.Toolbox:
    method, toolbox = Prometheus(settings, catalogue, evaluator), evaluator.toolbox()
    toolbox.controller = method.controller
    for name in ("parse", "individual", "mutate"):
        toolbox.register(name, getattr(method, name))
    size = 1 if method.chain else len(method.starters)
    populations.register_population(toolbox, method.starters, size, lambda _: toolbox.individual())
    toolbox.register("select_parents", tools.selRandom)
    toolbox.register("mate", method.guard(method.mate))
    if method.chain:
        toolbox.register("select", method.follow_chain)
    return toolbox


def evolve(settings: MorphismSettings, toolbox: base.Toolbox, least_offspring: int) -> None:
    """Runs until the evaluator raises BudgetSpent. The paper's chain is a population of one, with one child."""
    people, chain = toolbox.population(), settings.selection == "paper"
    if settings.search == "random":
        return populations.sample(toolbox, people, lambda _: toolbox.individual(), least_offspring)
    sizes = (1, 1) if chain else (settings.population, settings.offspring or least_offspring)
    mating = 0 if chain or len(people) < 2 else settings.mating
    populations.mu_plus_lambda(toolbox, people, {GRADIENT: sizes}, mating, wait=chain)
