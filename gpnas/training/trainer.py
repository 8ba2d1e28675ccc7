"""Train one candidate for one job."""

from collections.abc import Iterator
from concurrent.futures import Executor
from itertools import islice
from math import ceil, cos, inf, isfinite, pi, prod, sqrt
from time import monotonic
from typing import Any

import numpy as np
from keras import ops

from gpnas.spec.plan import CHUNK
from gpnas.spec.tasks import loss_of
from gpnas.training import backend
from gpnas.training.builder import Network
from gpnas.training.features import Features
from gpnas.training.jobs import Effort, Scores, TrainingSettings, TrialFailed
from gpnas.training.tasks.base import Lesson, Practice

CPU_WINDOW_BYTES, GPU_WINDOW_BYTES = 256 << 20, 2 << 30
LEAST_PREPARING = 0.45  # of the time, before the clock may cut the images short
WARM_UP = 0.15  # share of the schedule
MIN_STEPS, MIN_CALLS = 4, 16
TUNING_STEPS = 1000  # past these, pretrained weights take smaller steps, or they would forget what they knew
ERRATIC_SAMPLES, ERRATIC_CHECKS = 32_768, 20
ERRATIC_NOISE = 1.15  # scores this close are a tie, which the longer training wins


class Trainer:
    def __init__(
        self,
        practice: Practice,
        network: Network,
        features: Features,
        effort: Effort,
        rng: np.random.Generator,
        threads: Executor,
    ) -> None:
        self.features, self.effort, self.rng, self.threads = features, effort, rng, threads
        self.settings, self.min_lane = practice.place.training, practice.min_lane
        # Trained for long, a GAN does not get steadily better: it goes slower, and its last good moment is kept.
        self.erratic = practice.erratic and effort.samples > ERRATIC_SAMPLES
        self.tuning = bool(network.pretrained) and self.settings.layerwise
        self.plan, self.recipe = features.plan, features.plan.candidate.recipe
        self.lesson = practice.lesson(network, rng)
        self._judge = practice.judge(network, features, effort.validation, threads.map)
        self.chunks: list[int] = []
        self._repeats = _repeats(practice.data.labels("train"), self.settings.balance) if self.plan.classes else None
        self.seconds_per_image = self.tracing = 0.0

    def prepare(self, deadline: float) -> None:
        """Fill the cache. Under a deadline, take as many training images as leave time to learn from them."""
        if not self.plan.cost.prepare:
            self.chunks = list(self.features.chunks("train", self.effort.images))
            return
        for _ in self._read("validation", list(self.features.chunks("validation", self.effort.validation))):
            pass
        marks = [monotonic()]
        cost, effort = self.plan.cost, self.effort
        share = 1 / (1 + effort.samples * cost.per_sample(self.recipe.batch_size) / (effort.images * cost.prepare))
        stop = monotonic() + max(share, LEAST_PREPARING) * (deadline - monotonic())
        for chunk, _ in enumerate(self._read("train", list(self.features.chunks("train", effort.images)))):
            self.chunks.append(chunk)
            marks.append(monotonic())
            if marks[-1] > stop:
                break
        self.seconds_per_image = float(np.median(np.diff(marks))) / CHUNK

    @property
    def images(self) -> int:
        return sum(len(self.features.labels("train", chunk)) for chunk in self.chunks)

    def train(self, deadline: float) -> int:
        """Returns the number of samples shown. The schedule ends with the effort's samples, or at the deadline."""
        images = self.images
        batch = min(self.recipe.batch_size, images)
        lanes = max(1, min(backend.lanes_for(self.effort.cores), batch // self.min_lane))
        fused = backend.fused_steps(self.settings.fused_steps) if len(self.lesson.learners) == 1 else 1
        fused = max(1, min(fused, images // batch, self.effort.samples // (MIN_CALLS * batch)))
        batch = batch * fused if fused > 1 else batch - batch % lanes  # from here on, a step is a call
        steps = max(MIN_STEPS, ceil(self.effort.samples / batch))
        watch, peak = Watch(self.settings, self.plan.classes), self.recipe.learning_rate
        if self.erratic and self.settings.schedule != "constant":
            peak *= sqrt(ERRATIC_SAMPLES / self.effort.samples)
        if self.tuning:
            peak *= min(1.0, sqrt(TUNING_STEPS / (steps * fused)))
        began, progress, checks, recent = monotonic(), 0.0, 0, []
        for step, (data, labels, rows) in enumerate(islice(self._batches(batch), steps), 1):
            self.features.checkpoint()
            rates = [peak * self._schedule(progress + (part + 0.5) / fused / steps) for part in range(fused)]
            if fused > 1:
                recent.append(self.lesson.fused_steps(data, labels, rows, rates))
            else:
                recent.append(self.lesson.step(data, labels, np.split(rows, lanes), rates[0], self.threads))
            if step == 1:
                self.tracing, began = monotonic() - began, monotonic()  # tracing is no part of the schedule
            # Reading the last call but one keeps a GPU fed, and the clock in step with it.
            if (step % 16 == 1 or fused > 1) and not np.isfinite(ops.convert_to_numpy(recent[-2:][0])[0]):
                raise TrialFailed("the loss is not finite")
            if step % (images // batch) == 0:
                if self.settings.patience and watch.should_stop(
                    loss_of(self.validate()), _accuracy(recent), self.lesson
                ):
                    break
                recent = []
            progress = max(step / steps, (monotonic() - began) / max(deadline - began, 1e-3))
            if self.erratic and progress * ERRATIC_CHECKS >= checks + 1:
                checks = int(progress * ERRATIC_CHECKS)
                watch.keep_unless_worse(loss_of(self.validate()), self.lesson)
            if progress >= 1 and step >= MIN_STEPS:
                break
        watch.restore(self.lesson)
        return step * batch

    def validate(self) -> Scores:
        """Put the weights back in the model, and score it."""
        self.lesson.store()
        scores = {name: value for name, value in self._judge().items() if name != "intervals"}
        if not all(map(isfinite, scores.values())):
            raise TrialFailed("the model's outputs are not finite")
        return scores

    def _schedule(self, progress: float) -> float:
        if self.settings.schedule == "constant":
            return 1.0
        if self.settings.schedule == "cosine":
            return min(progress / WARM_UP, (1 + cos(pi * min(progress, 1))) / 2)
        return max(0.01, min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)))

    def _read(self, split: str, chunks: list[int]) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(chunks), self.effort.cores):
            yield from self.threads.map(
                lambda c: self.features.read(split, c), chunks[start : start + self.effort.cores]
            )

    def _batches(self, batch: int) -> Iterator[tuple[list[Any], Any, np.ndarray]]:
        """Endless shuffled batches. Data that fits in one window goes to the device once; more goes by turns."""
        chunk_bytes = CHUNK * sum(prod(values.shape[1:]) * values.itemsize for values in self.features.read("train", 0))
        capacity = max(
            ceil(batch / CHUNK) + 8, (GPU_WINDOW_BYTES if backend.has_gpu() else CPU_WINDOW_BYTES) // chunk_bytes
        )
        windows = ceil(len(self.chunks) / capacity)
        size = ceil(len(self.chunks) / windows)
        loaded = None
        while True:
            order = self.rng.permutation(self.chunks).tolist()
            for start in range(0, len(order), size):
                if windows > 1 or loaded is None:
                    loaded = data = None  # free the last window before the next is read
                    loaded = self._load(order[start : start + size], size * CHUNK)
                data, labels, classes = loaded
                rows = np.arange(len(classes))
                if self._repeats is not None:  # a fraction of a repeat is a chance of one
                    rows = np.repeat(rows, (self._repeats[classes] + self.rng.random(len(rows))).astype(int))
                rows = np.resize(self.rng.permutation(rows), max(len(rows), batch))
                for at in range(0, len(rows) - batch + 1, batch):
                    yield data, labels, rows[at : at + batch]

    def _load(self, chunks: list[int], capacity: int) -> tuple[list[Any], Any, np.ndarray]:
        """Every window has the same capacity, so that the step is traced once. Last come its labels, on the host."""
        arrays: list[np.ndarray] = []
        count = 0
        for chunk, values in zip(chunks, self._read("train", chunks), strict=True):
            values = [*values, self.features.labels("train", chunk).astype(np.int32)]
            arrays = arrays or [np.zeros((capacity, *value.shape[1:]), value.dtype) for value in values]
            for array, value in zip(arrays, values, strict=True):
                array[count : count + len(value)] = value
            count += len(values[0])
        *data, labels = map(ops.convert_to_tensor, arrays)
        return data, labels, arrays[-1][:count]


class Watch:
    """Keeps the weights that scored best on validation, if any were scored during the training."""

    def __init__(self, settings: TrainingSettings, classes: int) -> None:
        self.settings, self.chance = settings, 1 / classes + 0.01 if classes else 0.0
        self.best_loss, self.waited = inf, 0
        self.best: list[tuple[Any, Any]] = []

    def keep_unless_worse(self, loss: float, lesson: Lesson) -> None:
        self.best_loss = min(self.best_loss, loss)
        if loss <= ERRATIC_NOISE * self.best_loss:
            self._keep(lesson)

    def should_stop(self, loss: float, training_accuracy: float, lesson: Lesson) -> bool:
        """EMADE's two rules: validation loss stops falling, or training accuracy stays at chance."""
        self.waited += 1
        if loss < self.best_loss - self.settings.min_delta:
            self.best_loss, self.waited = loss, 0
            self._keep(lesson)
        return self.waited == self.settings.patience or training_accuracy < self.chance

    def _keep(self, lesson: Lesson) -> None:
        self.best = [(learner.weights, learner.statistics) for learner in lesson.learners]

    def restore(self, lesson: Lesson) -> None:
        for learner, best in zip(lesson.learners, self.best, strict=False):
            learner.weights, learner.statistics = best


def _repeats(labels: np.ndarray, balance: float | None) -> np.ndarray:
    """How often each class's images are shown, for each showing of the commonest class's."""
    counts = np.maximum(np.bincount(labels), 1)
    return (counts.max() / counts) ** (balance or 0.0)


def _accuracy(metrics: list[Any]) -> float:
    return float(np.mean([ops.convert_to_numpy(batch)[1] for batch in metrics]))
