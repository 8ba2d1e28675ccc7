"""One model's compiled training step."""

from concurrent.futures import Executor
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.spec.candidate import Recipe
from gpnas.training import backend
from gpnas.training.augment import Augmenter, gather
from gpnas.training.builder import Network
from gpnas.training.jobs import TrainingSettings
from gpnas.training.optimizers import FlatOptimizer, flatten, unflatten

MIN_LANE = 16  # images; BatchNorm needs about this many
STATISTICS_MOMENTUM = 0.9
FLOAT16_LOSS_SCALE = 256.0


class Learner:
    """Holds the weights outside the model while it trains; `store` puts them back.

    Given several cores, it splits each batch into lanes and averages their gradients.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        settings: TrainingSettings,
        rng: np.random.Generator,
    ) -> None:
        self.model = model = network.model
        self.rng, self.smoothing = rng, settings.label_smoothing
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0  # averaged in `_update` instead, where early steps can count for more
            backend.speed_up(layer)
        pretrained = network.pretrained_weights
        self.optimizer = FlatOptimizer(model.trainable_variables, pretrained, recipe, settings)
        self.statistic_variables = model.non_trainable_weights
        known = set(map(id, self.statistic_variables))
        self.seed_variables = [variable for variable in model.non_trainable_variables if id(variable) not in known]
        self.weights, self.statistics = _joined(model.trainable_variables), _joined(self.statistic_variables)
        self.steps = 0
        self.loss_scale = FLOAT16_LOSS_SCALE if model.compute_dtype == "float16" else 1.0
        self._gradient = backend.compiled(backend.with_gradient(self._loss))
        self._apply = backend.compiled(self._update)

    def step(
        self,
        data: list[Any],
        labels: Any,
        lanes: list[np.ndarray],
        augmenter: Augmenter,
        rate: float,
        threads: Executor,
    ) -> Any:
        """Train on one batch, given as rows of `data` for each lane. Returns its loss and accuracy, on the device."""
        draws = [[rows.astype(np.int32), augmenter.draw(rows), self._draw_seeds()] for rows in lanes]

        def run(draw: list[Any]) -> Any:
            return self._gradient(self.weights, self.statistics, data, labels, *backend.arguments(draw))

        # The first call traces, which only one thread may do.
        results = list((threads.map if self.steps and len(lanes) > 1 else map)(run, draws))
        schedule = np.array([rate, min(STATISTICS_MOMENTUM, self.steps / (self.steps + 3))], np.float32)
        self.optimizer.state, self.weights, self.statistics, metrics = self._apply(
            self.optimizer.state, self.weights, self.statistics, results, backend.arguments(schedule)
        )
        self.steps += 1
        return metrics

    def store(self) -> None:
        for variables, vector in (
            (self.model.trainable_variables, self.weights),
            (self.statistic_variables, self.statistics),
        ):
            values, start = ops.convert_to_numpy(vector), 0
            for variable in variables:
                stop = start + int(np.prod(variable.shape))
                variable.assign(values[start:stop].reshape(variable.shape))
                start = stop

    def _draw_seeds(self) -> list[np.ndarray]:
        return [self.rng.integers(1 << 30, size=seed.shape).astype(seed.dtype) for seed in self.seed_variables]

    def _loss(
        self, weights: Any, statistics: Any, data: list[Any], labels: Any, rows: Any, moves: list[Any], seeds: list[Any]
    ) -> Any:
        inputs = [gather(values, *own) for values, own in zip(data, moves, strict=True)]
        held = [*unflatten(statistics, [variable.shape for variable in self.statistic_variables]), *seeds]
        given = dict(zip(map(id, [*self.statistic_variables, *self.seed_variables]), held, strict=True))
        order = list(map(id, self.model.non_trainable_variables))
        logits, after, penalties = self.model.stateless_call(
            unflatten(weights, self.optimizer.shapes),
            [given[key] for key in order],
            inputs[0] if len(inputs) == 1 else inputs,
            training=True,
            return_losses=True,
        )
        logits, truth = ops.cast(logits, "float32"), ops.take(labels, rows, axis=0)
        classes = logits.shape[-1]
        target = ops.one_hot(truth, classes) * (1 - self.smoothing) + self.smoothing / classes
        loss = sum(penalties, -classes * ops.mean(target * ops.log_softmax(logits)))
        accuracy = ops.mean(ops.cast(ops.equal(ops.argmax(logits, axis=-1), truth), "float32"))
        updated = dict(zip(order, after, strict=True))
        statistics = flatten([ops.cast(updated[id(variable)], "float32") for variable in self.statistic_variables])
        return loss * self.loss_scale, (statistics, ops.stack([loss, accuracy]))

    def _update(self, state: list[Any], weights: Any, statistics: Any, results: list[Any], schedule: Any) -> Any:
        gradient, (seen, metrics) = keras.tree.map_structure(
            lambda *parts: sum(parts[1:], parts[0]) / len(parts), *results
        )
        if self.loss_scale != 1:  # an overflow spoils one step, not the training
            gradient = ops.where(ops.all(ops.isfinite(gradient)), gradient / self.loss_scale, 0.0)
        state, weights = self.optimizer.update(state, weights, gradient, schedule[0])
        return state, weights, statistics + (1 - schedule[1]) * (seen - statistics), metrics


def _joined(variables: list[keras.Variable]) -> Any:
    parts = [ops.convert_to_numpy(variable).astype(np.float32).ravel() for variable in variables]
    return ops.convert_to_tensor(np.concatenate([np.zeros(0, np.float32), *parts]))
