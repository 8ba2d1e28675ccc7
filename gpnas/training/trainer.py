"""Train one candidate for one job."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import islice
from math import ceil, cos, inf, isfinite, pi, prod, sqrt
from time import monotonic
from typing import Any

import numpy as np
from keras import ops

from gpnas.data.dataset import FITTED
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import CHUNK, MAX_UNION
from gpnas.spec.scores import Scores, loss_of
from gpnas.training import backend
from gpnas.training.builder import Network
from gpnas.training.features import Features
from gpnas.training.jobs import TrainingSettings, TrialFailed
from gpnas.training.procedure import Procedure, TrainStep

CPU_WINDOW_BYTES, GPU_WINDOW_BYTES = 256 << 20, 2 << 30
LEAST_PREPARING = 0.45  # of the time, before the clock may cut the images short
WARM_UP = 0.15  # share of the schedule
HEAD_IMAGES = 512
MIN_STEPS, MIN_CALLS = 4, 16
TUNING_STEPS = 1000  # past these, pretrained weights take smaller steps, or they would forget what they knew
ERRATIC_SAMPLES, ERRATIC_CHECKS = 32_768, 20
ERRATIC_NOISE = 1.15  # scores this close are a tie, which the longer training wins


class Trainer:
    def __init__(
        self,
        procedure: Procedure,
        network: Network,
        features: Features,
        fidelity: Fidelity,
        rng: np.random.Generator,
        threads: Executor,
    ) -> None:
        self.features, self.fidelity, self.rng, self.threads = features, fidelity, rng, threads
        self.settings, self.min_lane = procedure.context.training, procedure.min_lane
        # Trained for long, a GAN does not get steadily better: it goes slower, and its last good moment is kept.
        self.erratic = procedure.erratic and fidelity.samples > ERRATIC_SAMPLES
        self.tuning = bool(network.pretrained) and self.settings.layerwise
        self.plan, self.recipe = features.plan, features.plan.candidate.recipe
        self.train_step = procedure.train_step(network, rng)
        self.procedure, self.network = procedure, network
        self._predict = procedure.predictor(network, features, threads.map)
        self._solve_head: Callable[[str, np.ndarray], None] | None = None
        self.logits: np.ndarray | None = None  # of the last validation
        self._judge = None if self._predict else procedure.assemble(network)
        self.split = FITTED if fidelity.final and procedure.data.folds else "train"
        self.chunks: list[int] = []
        self._repeats = procedure.class_weights(self.split) if self.plan.classes else None
        self.tracing = 0.0

    def prepare(self, deadline: float) -> None:
        """Fill the cache. Under a deadline, take as many training images as leave time to learn from them."""
        wanted, cost, fidelity = (
            list(self.features.chunks(self.split, self.fidelity.images)),
            self.plan.cost,
            self.fidelity,
        )
        if not cost.prepare:
            self.chunks = wanted
            return
        if self.split == FITTED:
            least = len(self.features.chunks(FITTED, self.procedure.data.size(FITTED)))
        else:
            least = 1
            for _ in self._read("validation", list(self.features.chunks("validation", fidelity.validation))):
                pass
        share = 1 / (1 + fidelity.samples * cost.per_sample(self.recipe.batch_size) / (fidelity.images * cost.prepare))
        stop = monotonic() + max(share, LEAST_PREPARING) * (deadline - monotonic())
        for chunk, _ in enumerate(self._read(self.split, wanted)):
            self.chunks.append(chunk)
            if monotonic() > stop and len(self.chunks) >= least:
                break

    @property
    def images(self) -> int:
        return sum(len(self.features.labels(self.split, chunk)) for chunk in self.chunks)

    def solve_head(self, without: int = -1) -> None:
        """For a network with a backbone that has not trained yet."""
        data, plan = self.procedure.data, self.plan
        if (
            not ((self.network.pretrained or plan.frozen) and self.settings.solve_head)
            or prod(plan.shapes[-1]) > MAX_UNION
        ):
            return
        self._solve_head = self._solve_head or self.procedure.head_solver(self.network, self.features, self.threads.map)
        if self._solve_head:
            rows = np.arange(min(HEAD_IMAGES, data.size(self.split), CHUNK * len(self.chunks)))
            self._solve_head(self.split, rows[data.fold_numbers()[rows] != without] if self.split == FITTED else rows)

    def train(self, deadline: float, samples: int, without: int = -1) -> int:
        """From the model's weights, and `without` that fold. Returns the samples shown, fewer if the deadline came."""
        for learner in self.train_step.learners:
            learner.restart()
        images = self.images
        batch = min(self.recipe.batch_size, images)
        lanes = max(1, min(backend.lanes_for(self.fidelity.cores), batch // self.min_lane))
        fused = backend.fused_steps(self.settings.fused_steps) if len(self.train_step.learners) == 1 else 1
        fused = max(1, min(fused, images // batch, samples // (MIN_CALLS * batch)))
        batch = batch * fused if fused > 1 else batch - batch % lanes  # from here on, a step is a call
        steps = max(MIN_STEPS, ceil(samples / batch))
        watch, peak = Watch(self.settings, self.plan.classes), self.recipe.learning_rate
        if self.erratic and self.settings.schedule != "constant":
            peak *= sqrt(ERRATIC_SAMPLES / samples)
        if self.tuning:
            peak *= min(1.0, sqrt(TUNING_STEPS / (steps * fused)))
        began, progress, checks, recent = monotonic(), 0.0, 0, []
        for step, (data, labels, rows) in enumerate(islice(self._batches(batch, without), steps), 1):
            self.features.checkpoint()
            rates = [peak * self._schedule(progress + (part + 0.5) / fused / steps) for part in range(fused)]
            if fused > 1:
                recent.append(self.train_step.fused_steps(data, labels, rows, rates))
            else:
                recent.append(self.train_step.step(data, labels, np.split(rows, lanes), rates[0], self.threads))
            if step == 1:
                self.tracing, began = (
                    self.tracing + monotonic() - began,
                    monotonic(),
                )  # tracing is no part of the schedule
            # Reading the last call but one keeps a GPU fed, and the clock in step with it.
            if (step % 16 == 1 or fused > 1) and not np.isfinite(ops.convert_to_numpy(recent[-2:][0])[0]):
                raise TrialFailed("the loss is not finite")
            if step % (images // batch) == 0:
                if (
                    self.settings.patience
                    and self.split != FITTED
                    and watch.should_stop(loss_of(self.validate()), _accuracy(recent), self.train_step)
                ):
                    break
                recent = []
            progress = max(step / steps, (monotonic() - began) / max(deadline - began, 1e-3))
            if self.erratic and progress * ERRATIC_CHECKS >= checks + 1:
                checks = int(progress * ERRATIC_CHECKS)
                watch.keep_unless_worse(loss_of(self.validate()), self.train_step)
            if progress >= 1 and step >= MIN_STEPS:
                break
        watch.restore(self.train_step)
        self.train_step.store()
        return step * batch

    def validate(self) -> Scores:
        """Put the weights back in the model, and score it."""
        self.train_step.store()
        count, procedure = self.fidelity.validation, self.procedure
        if self._predict:
            self.logits = self.answer("validation", count)
            return procedure.trial_scores(self.plan, "validation", self.logits)
        scores = procedure.score(self.plan, self._judge, "validation", count, self.threads.map)
        scores = {name: value for name, value in scores.items() if name != "intervals"}
        if not all(map(isfinite, scores.values())):
            raise TrialFailed("the model's outputs are not finite")
        return scores

    def answer(self, split: str, count: int) -> np.ndarray:
        """The model's logits for the first chunks of a split."""
        assert self._predict
        if not np.isfinite(logits := self._predict(split, count)).all():
            raise TrialFailed("the model's outputs are not finite")
        return logits

    def _schedule(self, progress: float) -> float:
        if self.settings.schedule == "constant":
            return 1.0
        if self.settings.schedule == "cosine":
            return min(progress / WARM_UP, (1 + cos(pi * min(progress, 1))) / 2)
        return max(0.01, min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)))

    def _read(self, split: str, chunks: list[int]) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(chunks), self.fidelity.cores):
            yield from self.threads.map(
                lambda c: self.features.read(split, c, split == self.split), chunks[start : start + self.fidelity.cores]
            )

    def _batches(self, batch: int, without: int) -> Iterator[tuple[list[Any], Any, np.ndarray]]:
        """Endless shuffled batches. Data that fits in one window goes to the device once; more goes by turns."""
        chunk_bytes = CHUNK * sum(
            prod(values.shape[1:]) * values.itemsize for values in self.features.read(self.split, 0)
        )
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
                data, labels, classes, folds = loaded
                rows = np.flatnonzero(folds != without)
                if self._repeats is not None:  # a fraction of a repeat is a chance of one
                    rows = np.repeat(rows, (self._repeats[classes[rows]] + self.rng.random(len(rows))).astype(int))
                rows = np.resize(self.rng.permutation(rows), max(len(rows), batch))
                for at in range(0, len(rows) - batch + 1, batch):
                    yield data, labels, rows[at : at + batch]

    def _load(self, chunks: list[int], capacity: int) -> tuple[list[Any], Any, np.ndarray, np.ndarray]:
        """Every window has the same capacity, so that the step is traced once. Its labels and folds come last."""
        arrays: list[np.ndarray] = []
        count = 0
        for chunk, values in zip(chunks, self._read(self.split, chunks), strict=True):
            values = [*values, self.features.labels(self.split, chunk).astype(np.int32)]
            arrays = arrays or [np.zeros((capacity, *value.shape[1:]), value.dtype) for value in values]
            for array, value in zip(arrays, values, strict=True):
                array[count : count + len(value)] = value
            count += len(values[0])
        *data, labels = map(ops.convert_to_tensor, arrays)
        if self.split != FITTED:
            return data, labels, arrays[-1][:count], np.zeros(count)
        folds = self.procedure.data.fold_numbers()
        starts = (chunk % ceil(len(folds) / CHUNK) * CHUNK for chunk in chunks)
        return data, labels, arrays[-1][:count], np.concatenate([folds[start : start + CHUNK] for start in starts])


class Watch:
    """Keeps the weights that scored best on validation, if any were scored during the training."""

    def __init__(self, settings: TrainingSettings, classes: int) -> None:
        self.settings, self.chance = settings, 1 / classes + 0.01 if classes else 0.0
        self.best_loss, self.waited = inf, 0
        self.best: list[tuple[Any, Any]] = []

    def keep_unless_worse(self, loss: float, train_step: TrainStep) -> None:
        self.best_loss = min(self.best_loss, loss)
        if loss <= ERRATIC_NOISE * self.best_loss:
            self._keep(train_step)

    def should_stop(self, loss: float, training_accuracy: float, train_step: TrainStep) -> bool:
        """EMADE's two rules: validation loss stops falling, or training accuracy stays at chance."""
        self.waited += 1
        if loss < self.best_loss - self.settings.min_delta:
            self.best_loss, self.waited = loss, 0
            self._keep(train_step)
        return self.waited == self.settings.patience or training_accuracy < self.chance

    def _keep(self, train_step: TrainStep) -> None:
        self.best = [(learner.weights, learner.statistics) for learner in train_step.learners]

    def restore(self, train_step: TrainStep) -> None:
        for learner, best in zip(train_step.learners, self.best, strict=False):
            learner.weights, learner.statistics = best


def _accuracy(metrics: list[Any]) -> float:
    return float(np.mean([ops.convert_to_numpy(batch)[1] for batch in metrics]))
