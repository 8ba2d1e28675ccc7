"""Whose weights a child starts from, and what its score is worth once their age is taken out."""

from collections.abc import Callable
from dataclasses import replace
from math import log
from weakref import WeakSet

from gpnas.evaluation.genome import Ancestor, Genome
from gpnas.evaluation.journal import Entry, Trial
from gpnas.evaluation.objectives import Objectives
from gpnas.evaluation.schedule import PLAYOFF, PROMOTED, SCREEN, Schedule
from gpnas.spec.morphisms import labelled_origins, likely_origins
from gpnas.spec.plan import Plan
from gpnas.spec.scores import ERRORS
from gpnas.spec.tasks import LOSSES
from gpnas.training.jobs import Parent, Trained

PRIOR = 0.5  # the model of learning counts for this much log error, about two promotions
YIELD_RANGE = (0.5, 2.0)


class Heredity:
    def __init__(
        self, schedule: Schedule, objectives: Objectives, plan_of: Callable[[Entry], Plan], enabled: bool
    ) -> None:
        self.schedule, self.objectives, self.plan_of, self.enabled = schedule, objectives, plan_of, enabled
        self.latest: dict[str, Trial] = {}  # of each candidate in the search, its longest training
        self._claims: WeakSet[Ancestor] = WeakSet()
        self._observed = self._modelled = PRIOR

    def parent(self, individual: Genome, plan: Plan) -> tuple[Trial | None, Parent | None]:
        """The training that a new individual starts from, and how the two networks correspond."""
        ancestor, labels = individual.ancestor, individual.labels()
        if not (self.enabled and ancestor and ancestor.id in self.latest):
            return None, None
        trial = self.latest[ancestor.id]
        old = self.plan_of(trial)
        if labels and ancestor.labels:
            return trial, Parent(old, labelled_origins(ancestor.labels, labels))
        return trial, Parent(old, likely_origins(old.candidate, plan.candidate))

    def claim(self, individual: Genome, plan: Plan) -> None:
        """From now on, the individual's children start from its own weights."""
        if plan.id in self.latest:
            individual.ancestor = Ancestor(plan.id, individual.labels())
            self._claims.add(individual.ancestor)

    def claimed(self) -> set[str]:
        """The candidates that some living individual could still pass on."""
        return {ancestor.id for ancestor in self._claims}

    def record(self, trial: Trial) -> None:
        """A promotion trains one architecture for longer, which shows what age is worth on this data."""
        earlier = self.latest.get(trial.id)
        if trial.error or trial.rung >= PLAYOFF or (earlier and earlier.rung >= trial.rung):
            return
        self.latest[trial.id] = trial
        plan = self.plan_of(trial)
        if earlier and (earlier.rung, trial.rung) == (SCREEN, PROMOTED) and trial.age and not plan.frozen:
            before, after = (0.005 + self.objectives.error(one) for one in (earlier, trial))
            self._observed += log(before / after)
            self._modelled += log(self.schedule.gain(plan, trial.age, trial.age + trial.samples))

    def head_start(self, plan: Plan, rung: int, trained: Trained) -> float:
        """How many times its error would have been, had it started from scratch and trained for its rung's length."""
        if rung >= PLAYOFF:
            return 1.0
        usual = min(trained.samples, self.schedule.effort(plan, rung).samples)
        if not trained.age and trained.samples < 1.2 * usual:  # whole batches overshoot a little
            return 1.0
        power = min(max(self._observed / self._modelled, YIELD_RANGE[0]), YIELD_RANGE[1])
        return round(self.schedule.gain(plan, usual, trained.age + trained.samples) ** power, 4)


def on_merit(trial: Trial) -> Trial:
    """With its head start taken out of its scores."""
    if trial.head_start == 1:
        return trial
    scores, factor = dict(trial.validation), trial.head_start
    scores |= {name: max(0.0, 1 - factor * (1 - scores[name])) for name in ERRORS.values() if name in scores}
    scores |= {name: factor * scores[name] for name in LOSSES if name in scores}
    return replace(trial, validation=scores)
