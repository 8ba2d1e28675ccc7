"""How much training each rung gives. Work is counted in modelled seconds on one reference core.

A rung is a share of the final training. Its allowance is the same for every candidate: so many samples, or as
many as a fixed amount of work buys. Cheap networks thus compete on equal samples, and costly ones on equal work.
"""

from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import NamedTuple

from pydantic import Field

from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.section import Section
from gpnas.spec.tasks import CLASSIFICATION, Task
from gpnas.training.jobs import Effort


class EvaluationSettings(Section):
    work: float | None = Field(
        default=None, gt=0, description="Modelled core-seconds of final training. Default: 100, or what `time` allows."
    )
    promote: float = Field(
        default=0.22, ge=0, le=1, description="Share of the candidates that train on after the first rung."
    )
    inherit: bool = Field(default=True, description="Start each child from its parent's weights.")
    cache_gib: float = Field(
        default=2.0, ge=0, description="Caps the cache of preprocessed images and frozen features."
    )


class Rung(NamedTuple):
    share: float  # of the final training
    min_samples: int
    max_epochs: int
    validation: int | None  # images; None for all


SCREEN, PROMOTED, PLAYOFF, FINAL = range(4)
RUNGS = (Rung(1 / 100, 2048, 12, 384), Rung(1 / 32, 6144, 24, 1024), Rung(1 / 12, 16384, 30, None))
UNTIMED_WORK = 100.0
USUAL_WORK = 280.0  # five minutes on two cores; more than this buys both longer rungs and more candidates
SAMPLES_PER_ROOT_IMAGE = 1400  # a network of the right size for USUAL_WORK sees this many x sqrt(images)
CHEAP_SHARE = 0.22  # of a rung's work, which even the cheapest network may use
PREPARE_SHARE = 1.3  # of a rung's work, for filling the cache, which later trials reuse
FINAL_EPOCHS, FROZEN_EPOCHS = 60, 20
# Where the final cannot prepare them all: how often it shows each new image, and each new orientation of an old one.
IMAGE_SHOWINGS, VIEW_SHOWINGS = 1.5, 3
SMALL_BATCH = 32  # below it, a training gets ahead early by its number of steps, and has that much less to gain
# Past these epochs a deep network starts to overfit, which no short training can show.
FRESH_EPOCHS = {"none": 5, "shift": 7, "mirror": 7, "flip": 10, "flips": 16, "dihedral": 30, "stain": 50}
GPU_GROWTH = 3.0  # times the final's epochs
MIN_STEPS = 16
# Error falls about as a power of the training: hardly at all for a linear model, and fastest for a deep one.
SLOPE, SLOPE_PER_LAYER, SLOPE_DEPTH, SLOPE_AUGMENTED = 0.05, 0.035, 4, 0.015
FROZEN_SLOPE = 0.07  # as a power of the images that a frozen backbone has seen


@dataclass(frozen=True)
class Schedule:
    sizes: dict[str, int]
    work: float
    epochs: int | None = None  # a fixed length, in place of the rungs
    final_epochs: int | None = None  # with that, the length to which the best are completed
    completed: int = 1  # how many of them
    task: Task = CLASSIFICATION
    pace: float = 1.0  # work in a second on a GPU, where compiling leaves no time for more candidates

    def scored(self, split: str) -> int:
        return min(self.sizes[split], self.task.most_scored or self.sizes[split])

    def effort(self, plan: Plan, rung: int, stretch: float = 1.0) -> Effort:
        train, validation = self.sizes["train"], self.scored("validation")
        seen = plan.candidate.recipe.data_share if rung < PLAYOFF else 1.0
        if self.epochs:
            train = ceil(seen * train)
            return Effort(train * plan.views, train * max(1, int(self.epochs * stretch + 0.5)), validation)
        share, min_samples, max_epochs, scored = RUNGS[rung]
        share /= self._growth
        work, samples = share * self.work, max(min_samples / self.task.bulk, share * self.usual_samples)
        affordable = work / plan.cost.per_sample(plan.candidate.recipe.batch_size)
        samples = stretch * min(affordable, max(samples, CHEAP_SHARE * affordable))
        images = self._images(plan, samples, PREPARE_SHARE * work)
        scored = min(validation, ceil(scored * self._growth / self.task.bulk)) if scored else validation
        return Effort(ceil(seen * images), ceil(min(samples, stretch * max_epochs * min(images, train))), scored)

    def final_effort(self, plan: Plan, work: float, cached: int = 0) -> Effort:
        """As much as `work` buys, short of what would only overfit. `cached` images are prepared already."""
        per_sample = plan.cost.per_sample(plan.candidate.recipe.batch_size)

        def seen(times: float) -> int:
            preparing = work * plan.cost.prepare / (plan.cost.prepare + times * per_sample)
            return self._images(plan, work / per_sample, preparing + cached * plan.cost.prepare)

        images = max(min(seen(IMAGE_SHOWINGS), self.sizes["train"]), seen(VIEW_SHOWINGS))
        left = work - max(0, images - cached) * plan.cost.prepare
        samples = min(max(left, 0.1 * work) / per_sample, self._useful_epochs(plan) * min(images, self.sizes["train"]))
        return Effort(images, ceil(samples), self.scored("validation"))

    def completion(self, plan: Plan, cached: int = 0) -> Effort | None:
        """What takes a screened candidate to the end of its training, unless it is there already."""
        if not self.epochs:
            return self.final_effort(plan, self.work, cached)
        more = (self.final_epochs or 0) - self.epochs
        return replace(self.effort(plan, PLAYOFF), samples=more * self.sizes["train"]) if more > 0 else None

    def modelled(self, plan: Plan, effort: Effort, cached: int = 0) -> float:
        """The work in a job, apart from building its model."""
        training = effort.samples * plan.cost.per_sample(plan.candidate.recipe.batch_size)
        return (
            training + max(0, effort.images - cached) * plan.cost.prepare + effort.validation * plan.cost.per_prediction
        )

    def overload(self, plan: Plan) -> float:
        """Above 1, a candidate is too slow for this budget: to screen, or to score on the test split."""
        if self.epochs:
            return 0.0
        effort, batch = self.effort(plan, SCREEN), min(plan.candidate.recipe.batch_size, self.sizes["train"])
        least = Effort(effort.images, MIN_STEPS * batch, effort.validation)
        screening = self.modelled(plan, least) / (2.5 * RUNGS[SCREEN].share * self.work / self._growth + 2)
        scoring = self._scoring(plan) / (0.2 * self.work + 2)
        return max(screening, min(scoring, plan.cost.per_prediction / 1e-4))

    def strain(self, plan: Plan) -> float:
        """Above 1, the final cannot give it the usual training."""
        return self.usual_samples * plan.cost.per_sample(plan.candidate.recipe.batch_size) / self.work

    def headroom(self, plan: Plan, images: int, samples: int, share: float = 1.0) -> float:
        """How much of its error a candidate trained this far may be expected to keep after `share` of the final."""
        work = max(self.work - self._scoring(plan), self.work / 2)  # scoring comes out of the same time
        final = self.final_effort(plan, share * work, images)
        new_images = min(final.images, 1.5 * self.sizes["train"]) / max(1, images) if plan.frozen else 1.0
        total = min(final.samples, self.usual_samples)
        samples *= max(1, SMALL_BATCH // plan.candidate.recipe.batch_size)
        longer = self.gain(plan, samples, total)
        if plan.classes and plan.depth > 1:
            augmentation = plan.candidate.recipe.augmentation
            stale = self.gain(plan, max(samples, FRESH_EPOCHS[augmentation] * self.sizes["train"]), total)
            longer /= stale if augmentation == "none" and not plan.frozen else sqrt(stale)
        return max(1.0, new_images) ** -FROZEN_SLOPE / longer

    def gain(self, plan: Plan, samples: float, more_samples: float) -> float:
        """The factor by which the longer training may be expected to lower the error."""
        repeats = more_samples > self.sizes["train"]  # until then augmentation adds nothing new
        augmented = plan.candidate.recipe.augmentation != "none" and plan.depth > 1 and repeats
        slope = SLOPE * (not plan.frozen) + SLOPE_PER_LAYER * min(plan.depth, SLOPE_DEPTH) + SLOPE_AUGMENTED * augmented
        return max(1.0, min(more_samples, self._useful_epochs(plan) * self.sizes["train"]) / max(1, samples)) ** (
            self.task.learning * slope
        )

    @property
    def usual_samples(self) -> float:
        return SAMPLES_PER_ROOT_IMAGE * sqrt(self.sizes["train"] * self.work / USUAL_WORK / self.task.bulk)

    @property
    def _growth(self) -> float:
        return max(1.0, sqrt(self.work / self.pace / USUAL_WORK))

    def _scoring(self, plan: Plan) -> float:
        return (self.scored("validation") + self.scored("test")) * plan.cost.per_prediction

    def _useful_epochs(self, plan: Plan) -> float:
        growth = max(self._growth, min(GPU_GROWTH, sqrt(self.pace)))
        return (FROZEN_EPOCHS * sqrt(plan.views) if plan.frozen else FINAL_EPOCHS) * growth

    def _images(self, plan: Plan, samples: float, work: float) -> int:
        affordable = work / plan.cost.prepare if plan.cost.prepare else samples
        return min(self.sizes["train"] * plan.views, max(2 * CHUNK, 4 * plan.classes, int(min(samples, affordable))))
