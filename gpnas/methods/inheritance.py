"""Whose weights a child starts from, and which weights can go."""

from collections.abc import Callable
from itertools import chain
from weakref import WeakSet

from gpnas.methods.genome import Ancestor, Genome
from gpnas.search.scheduler import Scheduler
from gpnas.search.trial import GRADIENT, PLAYOFF, Trial
from gpnas.spec.morphisms import Parent, labelled_origins, likely_origins
from gpnas.spec.plan import Plan


class Inheritance:
    def __init__(self, scheduler: Scheduler, enabled: bool) -> None:
        self.scheduler, self.enabled = scheduler, enabled
        self._claims: WeakSet[Ancestor] = WeakSet()
        self._stored: dict[str, Trial] = {}  # the search's trials whose weights are kept, by name

    def parent(self, individual: Genome, plan: Plan) -> tuple[Trial | None, Parent | None]:
        """The training that a new individual starts from, and how the two networks correspond."""
        ancestor, labels = individual.ancestor, individual.labels()
        trial = self.scheduler.latest.get(ancestor.id) if ancestor else None
        if not (self.enabled and ancestor and trial and trial.name in self._stored) or plan.branches:
            return None, None
        old = self.scheduler.plan_of(trial)
        if labels and ancestor.labels:
            return trial, Parent(old, labelled_origins(ancestor.labels, labels))
        return trial, Parent(old, likely_origins(old.candidate, plan.candidate))

    def claim(self, individual: Genome, name: str) -> None:
        """From now on, the individual's children start from its own weights."""
        if name in self.scheduler.latest:
            individual.ancestor = Ancestor(name, individual.labels())
            self._claims.add(individual.ancestor)

    def store(self, trial: Trial) -> None:
        if trial.has_weights and trial.rung < PLAYOFF:
            self._stored[trial.name] = trial

    def discard(self, delete: Callable[[Trial], None]) -> None:
        """Keep the weights that a living individual can pass on, and those that may yet train on or be shipped."""
        scheduler = self.scheduler
        wanted = {ancestor.id for ancestor in self._claims} | set(scheduler.shortlists[GRADIENT])
        orders = chain(scheduler.queues[GRADIENT], scheduler.running.values())
        kept = {scheduler.latest[name].name for name in wanted if name in scheduler.latest} | {
            one.start_from.name for one in orders if one.start_from
        }
        for name in self._stored.keys() - kept:
            delete(self._stored.pop(name))
