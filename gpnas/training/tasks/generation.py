"""A DCGAN (Radford et al., 2016). A candidate's inputs are the noise and the image; its two ends follow suit."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import keras
import numpy as np
from filelock import FileLock
from keras import ops

from gpnas.data.output import Figure, thumbnail
from gpnas.files import atomic
from gpnas.spec.candidate import NOISE_SHAPE
from gpnas.spec.plan import CHUNK, Plan
from gpnas.training import frechet
from gpnas.training.augment import Augmenter, gather
from gpnas.training.builder import Network
from gpnas.training.jobs import Scores, TrainingSettings
from gpnas.training.learner import Learner, Run
from gpnas.training.models import Model
from gpnas.training.models.generator import Generator
from gpnas.training.optimizers import FlatOptimizer
from gpnas.training.tasks.base import Lesson, Map, Practice

FIRST_MOMENT, KERNEL_DEVIATION = 0.5, 0.02
SHOWN = 32


class Contest(Lesson):
    """A step of the discriminator, then one of the generator. Both see images in -1..1."""

    def __init__(self, network: Network, settings: TrainingSettings, rng: np.random.Generator) -> None:
        recipe, self.rng = network.plan.candidate.recipe, rng
        losses: list[Callable[..., Any]] = [self._deceive, self._discern]
        self.generator, self.discriminator = (
            Learner(half, FlatOptimizer(half.trainable_variables, recipe, settings, beta_1=FIRST_MOMENT), loss, rng)
            for half, loss in zip(halves(network), losses, strict=True)
        )
        augmenter = Augmenter(recipe.augmentation, [network.plan.image], rng)
        super().__init__([self.generator, self.discriminator], augmenter)

    def step(self, data: list[Any], labels: Any, lanes: list[np.ndarray], rate: float, threads: Executor) -> Any:
        generator, discriminator = self.learners
        noises = [self.rng.standard_normal((len(rows), *NOISE_SHAPE), np.float32) for rows in lanes]
        draws = [
            [noise, generator.draw_seeds(), *self.augmenter.draw(rows)]
            for noise, rows in zip(noises, lanes, strict=True)
        ]
        discriminator.step([generator.weights, generator.statistics, data[1]], draws, rate, threads)
        draws = [[noise, discriminator.draw_seeds()] for noise in noises]
        return generator.step([discriminator.weights, discriminator.statistics], draws, rate, threads)

    def _discern(self, run: Run, weights: Any, statistics: Any, images: Any, noise: Any, seeds: Any, moves: Any) -> Any:
        fake = ops.tanh(self.generator.apply(weights, statistics, seeds, [noise])[0])
        return ops.mean(ops.softplus(run([fake]))) + ops.mean(ops.softplus(-run([2 * gather(images, *moves) - 1]))), 1.0

    def _deceive(self, run: Run, weights: Any, statistics: Any, noise: Any, seeds: Any) -> Any:
        verdicts = self.discriminator.apply(weights, statistics, seeds, [ops.tanh(run([noise]))])[0]
        return ops.mean(ops.softplus(-verdicts)), 1.0


class Generation(Practice):
    model = Generator
    erratic = True

    def build(self, plan: Plan) -> Network:
        network = super().build(plan)
        for weight in network.model.weights:
            if len(weight.shape) > 1:
                weight.assign(keras.random.normal(weight.shape, stddev=KERNEL_DEVIATION))
        return network

    def lesson(self, network: Network, rng: np.random.Generator) -> Lesson:
        return Contest(network, self.place.training, rng)

    def whole(self, network: Network) -> keras.Model:
        image = keras.layers.Activation("tanh")(network.model.outputs[0])
        return keras.Model(network.model.inputs[0], keras.layers.Rescaling(0.5, 0.5)(image))

    def score(self, plan: Plan, model: Generator, split: str, count: int, each: Map, bounded: bool = False) -> Scores:
        """Against the same real images every time, and from the same noise. Intervals are too slow for a trial."""
        count, scores, intervals = min(count, frechet.SAMPLES), {}, {}
        for name, extract in self._extractors.items():
            made = each(lambda at, extract=extract: extract(model.generate(CHUNK, at)), range(0, count, CHUNK))
            features = np.concatenate(list(made))[:count]
            scores[name] = frechet.score(name, real := self._real(name, split, each), features)
            intervals[name] = frechet.interval(name, real, features, scores[name]) if bounded else None
        return {**scores, "images": count, "intervals": intervals}

    def finish(
        self, plan: Plan, model: Generator, splits: tuple[str, ...], each: Map
    ) -> tuple[Model, dict[str, Scores]]:
        return model, {split: self.score(plan, model, split, self.data.sizes[split], each, True) for split in splits}

    def illustrate(self, model: Generator) -> list[Figure]:
        return [Figure("samples", 0, "", thumbnail(image)) for image in model.generate(SHOWN)]

    @cached_property
    def _extractors(self) -> dict[str, frechet.Extractor]:
        names = [name for name in frechet.NAMES if name in self.place.measures]
        return {name: frechet.extractor(name, self.data.format.shape, self.builder) for name in names}

    def _real(self, name: str, split: str, each: Map) -> np.ndarray:
        """Computed once, for all the workers."""
        path = self.place.checkpoints / f"{name}-{split}.npy"
        with FileLock(self.place.cache / f"{path.stem}.lock"):
            if not path.exists():
                count = min(self.data.sizes[split], frechet.SAMPLES)
                with atomic(path) as partial:
                    np.save(partial, self.over(self._extractors[name], split, count, each)[:count])
        return np.load(path)


def halves(network: Network) -> list[keras.Model]:
    return [keras.Model(*ends) for ends in zip(network.model.inputs, network.model.outputs, strict=True)]


PRACTICE = Generation
