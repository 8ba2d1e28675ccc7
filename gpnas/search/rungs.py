"""How hard each rung scores a candidate. Work is counted in modelled seconds on one reference core."""

from dataclasses import dataclass, replace
from math import ceil, sqrt

from gpnas.search.trial import FINAL, PLAYOFF, PROMOTED, SCREEN
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.tasks import Task

GROWTH = 3  # from one rung to the next
SCREEN_SAMPLES, SCREEN_IMAGES = 2048, 384  # trained on, and scored
UNTIMED_WORK = 100.0
REPEATS = 15  # epochs after which augmented images have little left to teach (Muennighoff et al., 2023)
SHOWINGS = 2  # of each image, where the final cannot prepare them all
LEAST_STEPS, SPARE_WORK = 16, 2.0  # a screening must have room for these steps, in the next rung's work and this
USUAL_SAMPLES = 84  # times the root of images and work, for a network of the right size


@dataclass(frozen=True)
class Rungs:
    sizes: dict[str, int]
    work: float  # of the final
    task: Task
    timed: bool = False
    folds: int = 0  # if cross-validation takes the place of the splits
    epochs: int | None = None  # a fixed length, in place of the rungs
    final_epochs: int | None = None  # with that, the length to which the best are completed
    completed: int = 1  # how many of them

    @property
    def fitted(self) -> int:
        """The images that a final model may learn from."""
        return self.sizes["train"] + self.sizes["validation"] * bool(self.folds)

    def allowance(self, rung: int) -> float:
        return self.work * GROWTH ** (rung - FINAL - 1)

    def scored(self, split: str) -> int:
        return min(self.sizes[split], self.task.most_scored or self.sizes[split])

    @property
    def validated(self) -> int:
        """The images that judge a finalist. A timed run samples a large split, as more would cost training images."""
        least, whole = GROWTH * SCREEN_IMAGES, self.scored("validation")
        if not self.timed or whole <= 2 * least:
            return whole
        return min(whole, CHUNK * ceil(least * max(1, sqrt(sqrt(self.work / UNTIMED_WORK))) / CHUNK))

    def tested(self, plan: Plan) -> int:
        """A timed run samples a test split that is over twice what a promotion scores."""
        least, whole = GROWTH * SCREEN_IMAGES, self.scored("test")
        if not self.timed or whole <= 2 * least:
            return whole
        return min(whole, max(least, int(self.allowance(SCREEN) / plan.cost.per_prediction)))

    def shipping(self, plan: Plan) -> float:
        """The work of saving a model, and testing it."""
        return plan.cost.setup + self.tested(plan) * plan.cost.per_prediction

    def net(self, plan: Plan, work: float) -> float:
        """What is left to learn in, where the clock also counts building and shipping."""
        return max(work - plan.cost.setup - self.shipping(plan), work / GROWTH) if self.timed else work

    def fidelity(self, plan: Plan, rung: int, stretch: float = 1.0) -> Fidelity:
        """Of a rung in the search."""
        train, recipe, growth = self.sizes["train"], plan.candidate.recipe, GROWTH**rung
        if plan.branches:
            return Fidelity(min(self.fitted, max(growth * SCREEN_IMAGES, min(2 * plan.classes, SCREEN_SAMPLES))), 0, 0)
        if self.epochs:
            train, epochs = ceil(recipe.data_share * train), max(1, int(self.epochs * stretch + 0.5))
            return Fidelity(train * plan.views, train * epochs, self.scored("validation"))
        # Equal work would favour small networks, and equal samples cost too much for large ones: take the mean.
        affordable = self.allowance(rung) / plan.cost.per_sample(recipe.batch_size)
        samples = stretch * min(affordable, sqrt(affordable * growth * SCREEN_SAMPLES / self.task.bulk))
        images = self._images(plan, train, min(samples, self.allowance(rung) / (plan.cost.prepare or 1e-9)))
        samples = min(samples, stretch * REPEATS * (rung + 1) * min(images, train))
        scored = min(self.scored("validation"), ceil(growth * SCREEN_IMAGES / self.task.bulk))
        return Fidelity(ceil(recipe.data_share * images), ceil(samples), scored)

    def final(self, plan: Plan, work: float, cached: float = 0) -> Fidelity:
        """What `work` buys after scoring, short of what would only overfit. `cached` images are prepared already."""
        cost, validation = plan.cost, self.validated
        work = max(work - validation * cost.per_prediction * (not self.folds), work / GROWTH) + cached * cost.prepare
        least = self.fitted * bool(self.folds)
        if plan.branches:
            images = max(least, self._images(plan, self.fitted, work / (cost.prepare + cost.solve)))
            return Fidelity(images, 0, validation, final=True)
        per_sample = cost.per_sample(plan.candidate.recipe.batch_size)
        images = max(least, self._images(plan, self.fitted, work / (cost.prepare + SHOWINGS * per_sample)))
        epochs = REPEATS * (FINAL + 1) * max(1, sqrt(sqrt(work / UNTIMED_WORK)))
        epochs = REPEATS / GROWTH * plan.views if plan.frozen else epochs  # cached features have no other augmentation
        useful = epochs * min(images, self.fitted) * (self.folds or 1)
        samples = min(max(work - images * cost.prepare, work / GROWTH) / per_sample, useful)
        return Fidelity(images, ceil(samples), validation, final=True)

    def completion(self, plan: Plan) -> Fidelity | None:
        """What takes a screened candidate to the end of its training, unless it is there already."""
        if not self.epochs:
            return self.final(plan, self.work)
        more, train = (self.final_epochs or 0) - self.epochs, self.sizes["train"]
        return Fidelity(train * plan.views, more * train, self.scored("validation"), final=True) if more > 0 else None

    def modelled(self, plan: Plan, fidelity: Fidelity, cached: float = 0) -> float:
        """The work in a job."""
        cost, new = plan.cost, max(0.0, fidelity.images - cached)
        work = new * cost.prepare + fidelity.validation * cost.per_prediction * (not (self.folds and fidelity.final))
        if plan.branches:
            return work + cost.setup * new / fidelity.images + cost.step + fidelity.final * fidelity.images * cost.solve
        return work + cost.setup + fidelity.samples * cost.per_sample(plan.candidate.recipe.batch_size)

    def overload(self, plan: Plan) -> float:
        """Above 1, a candidate is too slow for this budget: to screen, or to learn from all of a small data set."""
        if self.epochs:
            return 0.0
        steps = LEAST_STEPS * min(plan.candidate.recipe.batch_size, self.sizes["train"]) * (not plan.branches)
        least = self.modelled(plan, replace(self.fidelity(plan, SCREEN), samples=steps)) - plan.cost.setup
        whole = (self.fitted + self.tested(plan)) * plan.cost.prepare * bool(self.folds)
        room = max(self.allowance(PROMOTED) + SPARE_WORK, self.allowance(PLAYOFF) / 2 * bool(plan.branches))
        return max(least / room, whole / (self.work + SPARE_WORK))

    def strain(self, plan: Plan) -> float:
        """Above 1, the final cannot give it the samples that a network of the right size would get."""
        usual = USUAL_SAMPLES * sqrt(self.sizes["train"] * self.work / self.task.bulk)
        return usual * plan.cost.per_sample(plan.candidate.recipe.batch_size) / self.work

    def _images(self, plan: Plan, most: int, wanted: float) -> int:
        return min(most * (1 if plan.branches else plan.views), max(2 * CHUNK, 2 * plan.classes, int(wanted)))
