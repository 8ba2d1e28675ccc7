"""The error to expect of a longer training, or of more images: a power law, fitted to this run's promotions."""

from collections import defaultdict
from collections.abc import Callable
from math import exp, expm1, log, sqrt

from gpnas.search.objectives import Objectives
from gpnas.search.rungs import GROWTH, REPEATS, Rungs
from gpnas.search.trial import CLOSED_FORM, PLAYOFF, SCREEN, Entry, Order, Trial
from gpnas.spec.branches import is_selective
from gpnas.spec.candidate import ORIENTATIONS
from gpnas.spec.plan import Plan
from gpnas.spec.scores import ERRORS

PRIOR_SLOPE = 0.2  # it counts for as much as one promotion
LEAST_SLOPE = 0.15  # from scratch, short trainings may all lie on a plateau that a long one leaves
FROM_SCRATCH = "from scratch"
DEEP = 4  # weighted operations in a row; a shallower network levels off sooner


def kind_of(entry: Entry) -> str:
    """Each kind learns at its own rate."""
    return entry.scorer if entry.scorer == CLOSED_FORM else "pretrained" if entry.pretrained else FROM_SCRATCH


class Forecast:
    def __init__(self, rungs: Rungs, objectives: Objectives, plan_of: Callable[[Entry], Plan]) -> None:
        self.rungs, self.objectives, self.plan_of = rungs, objectives, plan_of
        self.pretrained = False  # whether any such is in the race; the floor would put networks from scratch ahead
        self._fallen: defaultdict[str, float] = defaultdict(float)  # in log error, by kind
        self._grown: defaultdict[str, float] = defaultdict(float)
        self._ahead: dict[tuple[str, float], float] = {}

    def slope(self, entry: Entry) -> float:
        """Its kind's, drawn towards that of all kinds, since how far errors can fall is mostly up to the data."""
        kind, weight = kind_of(entry), log(GROWTH)
        prior = PRIOR_SLOPE * self.rungs.task.learning
        shared = (weight * prior + sum(self._fallen.values())) / (weight + sum(self._grown.values()))
        least = LEAST_SLOPE * self.rungs.task.learning * (kind == FROM_SCRATCH and not self.pretrained)
        return max(least, (weight * shared + self._fallen[kind]) / (weight + self._grown[kind]))

    def learn(self, earlier: Trial, later: Trial) -> None:
        """From two trials of one candidate."""
        if (grown := self._growth(self.plan_of(later), _amount(earlier), _amount(later))) > 0:
            before, after = (self._error(one) + 1 / _scored(earlier) for one in (earlier, later))
            self._fallen[kind_of(later)] += log(before / after)
            self._grown[kind_of(later)] += grown

    def __call__(self, trial: Trial, work: float) -> float:
        """After that much more work. It starts a standard error up, so that luck on few images counts for less."""
        if (key := (trial.name, work)) not in self._ahead:
            plan, rungs = self.plan_of(trial), self.rungs
            final = rungs.final(plan, rungs.net(plan, work), trial.images)
            if plan.branches:
                reach = max(final.images, _amount(trial))
            else:  # each fold starts afresh, so a short final may score worse than the search did
                reach = max(1, final.samples // (rungs.folds + 1)) + _amount(trial) * (not rungs.folds)
            self._ahead[key] = self._growth(plan, _amount(trial), reach) * bool(work and not rungs.epochs)
        error = self._error(trial)
        if self.objectives.error_name in ERRORS:
            error += sqrt((error * (1 - error) + 1 / _scored(trial)) / _scored(trial))
        return error * exp(-self.slope(trial) * self._ahead[key])

    def head_start(self, order: Order, trial: Trial) -> float:
        """How many times its error would have been, had it started from scratch and trained for its rung's length.

        Or in closed form, had it not been the luckiest of many selections of branches: that is about a standard error.
        """
        samples, age, error = trial.samples, trial.age, self.objectives.error(trial)
        if order.rung >= PLAYOFF:
            return 1.0
        if order.plan.branches:
            is_share = self.objectives.error_name in ERRORS and error > 0
            if trial.origin == "seed" or not is_selective(order.plan.branches) or not is_share:
                return 1.0
            screened = self.rungs.fidelity(order.plan, SCREEN).images
            return round(1 + sqrt((1 - error) / error * screened) / trial.images, 4)
        usual = min(samples, self.rungs.fidelity(order.plan, order.rung).samples)
        if not age and samples <= usual + order.plan.candidate.recipe.batch_size:
            return 1.0
        return round(exp(order.slope * self._growth(order.plan, usual, age + samples)), 4)

    def _error(self, trial: Trial) -> float:
        """A training's head start is in its age, which the curve counts."""
        return self.objectives.error(trial.on_merit() if trial.scorer == CLOSED_FORM else trial)

    def _growth(self, plan: Plan, amount: float, more: float) -> float:
        """In log images, or for a training in log samples that are still worth something."""
        if plan.branches:
            return log(more / amount)
        augmentation = plan.candidate.recipe.augmentation
        variety = plan.views / 2 if plan.frozen else 1 + ORIENTATIONS[augmentation] * (augmentation != "none")
        most = self.rungs.sizes["train"] * REPEATS / GROWTH * variety
        return log(expm1(-more / most) / expm1(-amount / most)) * (1 + min(plan.depth, DEEP)) / (1 + DEEP)


def _amount(trial: Trial) -> int:
    return max(1, trial.images if trial.scorer == CLOSED_FORM else trial.age + trial.samples)


def _scored(trial: Trial) -> int:
    return trial.validation.get("images") or max(1, trial.images)
