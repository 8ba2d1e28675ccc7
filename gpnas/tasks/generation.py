"""A DCGAN (Radford et al., 2016). A candidate's inputs are the noise and the image; its two ends follow suit."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from gpnas.data import sources
from gpnas.data.output import Figure, thumbnail
from gpnas.data.pretrained import locate
from gpnas.data.settings import DataSettings
from gpnas.files import atomic
from gpnas.spec.candidate import NOISE_SHAPE, noise
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.scores import FID_BACKBONE, FRECHET_SAMPLES, Scores
from gpnas.spec.tasks import Task
from gpnas.training.jobs import TrainingSettings
from gpnas.training.model import Model, to_score
from gpnas.training.procedure import Answers, Map, Procedure, TrainStep

if TYPE_CHECKING:
    import keras

    from gpnas.training.builder import Network
    from gpnas.training.frechet import Extractor
    from gpnas.training.learner import Run

FIRST_MOMENT, KERNEL_DEVIATION = 0.5, 0.02
SHOWN = 32


class Generator(Model):
    task = "generation"

    def generate(self, count: int, seed: int = 0) -> np.ndarray:
        """count x height x width x channels, in 0..1."""
        return self.forward([noise(count, seed)])

    def grid(self, count: int = 100, seed: int = 0) -> np.ndarray:
        """Samples side by side, as one image."""
        columns = ceil(sqrt(count))
        images = np.pad(self.generate(count, seed), [(0, -count % columns), (1, 1), (1, 1), (0, 0)])
        return np.concatenate([np.concatenate(row, axis=1) for row in np.split(images, len(images) // columns)])

    def evaluate(self, data: Any, scores: tuple[str, ...] = ("fid", "frechet")) -> dict[str, Any]:
        """Against up to 1,000 images, drawn evenly. `fid` downloads Inception-v3, and takes minutes on a CPU."""
        from gpnas.training import frechet
        from gpnas.training.builder import Builder

        images = [image for part in to_score(sources.read(data, DataSettings(), False)) for image in part.images]
        count = min(len(images), FRECHET_SAMPLES)
        real = np.concatenate(list(self.stacks([images[at * len(images) // count] for at in range(count)])))
        source = self.catalogue[FID_BACKBONE].pretrained
        builder = Builder(self.catalogue, {FID_BACKBONE: locate(source)} if source and "fid" in scores else {})
        results, intervals = {}, {}
        for name in scores:
            extract = frechet.extractor(name, self.image_format.shape, builder)
            features = extract(real), extract(self.generate(count))
            results[name] = frechet.score(name, *features)
            intervals[name] = frechet.interval(name, *features, results[name])
        return {**results, "images": count, "intervals": intervals}

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        return [noise(len(stack), 0)]


class AdversarialStep(TrainStep):
    """A step of the discriminator, then one of the generator. Both see images in -1..1."""

    def __init__(self, network: Network, settings: TrainingSettings, rng: np.random.Generator) -> None:
        from gpnas.training.augment import Augmenter
        from gpnas.training.learner import Learner
        from gpnas.training.optimizers import FlatOptimizer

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
        from keras import ops

        from gpnas.training.augment import gather

        fake = ops.tanh(self.generator.apply(weights, statistics, seeds, [noise])[0])
        return ops.mean(ops.softplus(run([fake]))) + ops.mean(ops.softplus(-run([2 * gather(images, *moves) - 1]))), 1.0

    def _deceive(self, run: Run, weights: Any, statistics: Any, noise: Any, seeds: Any) -> Any:
        from keras import ops

        verdicts = self.discriminator.apply(weights, statistics, seeds, [ops.tanh(run([noise]))])[0]
        return ops.mean(ops.softplus(-verdicts)), 1.0


class Generation(Procedure):
    model = Generator
    erratic = True

    def build(self, plan: Plan) -> Network:
        import keras

        network = super().build(plan)
        for weight in network.model.weights:
            if len(weight.shape) > 1:
                weight.assign(keras.random.normal(weight.shape, stddev=KERNEL_DEVIATION))
        return network

    def train_step(self, network: Network, rng: np.random.Generator) -> TrainStep:
        return AdversarialStep(network, self.context.training, rng)

    def whole(self, network: Network) -> keras.Model:
        import keras

        image = keras.layers.Activation("tanh")(network.model.outputs[0])
        return keras.Model(network.model.inputs[0], keras.layers.Rescaling(0.5, 0.5)(image))

    def score(self, plan: Plan, model: Generator, split: str, count: int, each: Map, bounded: bool = False) -> Scores:
        """Against the same real images every time, and from the same noise. Intervals are too slow for a trial."""
        from gpnas.training import frechet

        count, scores, intervals = min(count, FRECHET_SAMPLES), {}, {}
        for name, extract in self._extractors.items():
            made = each(lambda at, extract=extract: extract(model.generate(CHUNK, at)), range(0, count, CHUNK))
            features = np.concatenate(list(made))[:count]
            scores[name] = frechet.score(name, real := self._real(name, split, each), features)
            intervals[name] = frechet.interval(name, real, features, scores[name]) if bounded else None
        return {**scores, "images": count, "intervals": intervals}

    def finish(
        self, plan: Plan, model: Generator, answers: list[Answers], tested: int, each: Map
    ) -> tuple[Model, dict[str, Scores]]:
        counts = {"validation": self.data.sizes["validation"], "test": tested}
        return model, {split: self.score(plan, model, split, own, each, True) for split, own in counts.items() if own}

    def illustrate(self, model: Generator) -> list[Figure]:
        return [Figure("samples", 0, "", thumbnail(image)) for image in model.generate(SHOWN)]

    @cached_property
    def _extractors(self) -> dict[str, Extractor]:
        from gpnas.training import frechet

        names = [name for name in TASK.errors if name in self.context.measures]
        return {name: frechet.extractor(name, self.data.format.shape, self.builder) for name in names}

    def _real(self, name: str, split: str, each: Map) -> np.ndarray:
        """Computed once, for all the workers."""
        path = self.context.checkpoints / f"{name}-{split}.npy"
        with FileLock(self.context.cache / f"{path.stem}.lock"):
            if not path.exists():
                count = min(self.data.sizes[split], FRECHET_SAMPLES)
                with atomic(path) as partial:
                    np.save(partial, self.over(self._extractors[name], split, count, each)[:count])
        return np.load(path)


def halves(network: Network) -> list[keras.Model]:
    import keras

    return [keras.Model(*ends) for ends in zip(network.model.inputs, network.model.outputs, strict=True)]


TASK = Task(
    "generation",
    ("frechet", "fid"),
    Generator,
    Generation,
    {"objectives": ["frechet", "parameters"], "data": {"max_side": 64, "max_validation": FRECHET_SAMPLES}},
    passes=3,
    learning=3.0,
    most_scored=FRECHET_SAMPLES,
)
