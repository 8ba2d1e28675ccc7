"""One model's compiled training step."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.training import backend
from gpnas.training.optimizers import FlatOptimizer, flatten, unflatten

Run = Callable[[list[Any]], Any]  # calls the model in training, and gives float32
STATISTICS_MOMENTUM = 0.9
FLOAT16_LOSS_SCALE = 256.0


class Learner:
    """Holds the weights outside the model while it trains; `store` puts them back.

    Given several cores, it splits each batch into lanes and averages their gradients.
    """

    def __init__(
        self, model: keras.Model, optimizer: FlatOptimizer, loss: Callable[..., Any], rng: np.random.Generator
    ) -> None:
        """`loss(run, *shared, *lane)` returns a loss and an accuracy."""
        self.model, self.optimizer, self.loss, self.rng = model, optimizer, loss, rng
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0  # averaged in `_update` instead, where early steps can count for more
            backend.speed_up(layer)
        self.statistic_variables = model.non_trainable_weights
        known = set(map(id, self.statistic_variables))
        self.seed_variables = [variable for variable in model.non_trainable_variables if id(variable) not in known]
        self.weights, self.statistics, self.steps = *self._values(), 0
        self.loss_scale = FLOAT16_LOSS_SCALE if model.compute_dtype == "float16" else 1.0
        self._gradient = backend.compiled(backend.with_gradient(self._loss))
        self._apply = backend.compiled(self._update)
        self._fused = backend.compiled(self._many)

    def step(self, shared: list[Any], lanes: list[list[Any]], rate: float, threads: Executor) -> Any:
        """`shared` is on the device, and each lane's draws on the host. Returns loss and accuracy, on the device."""
        draws = [[self.draw_seeds(), lane] for lane in lanes]

        def run(draw: list[Any]) -> Any:
            return self._gradient(self.weights, self.statistics, shared, *backend.arguments(draw))

        # The first call traces, which only one thread may do.
        results = list((threads.map if self.steps and len(lanes) > 1 else map)(run, draws))
        self.optimizer.state, self.weights, self.statistics, metrics = self._apply(
            self.optimizer.state, self.weights, self.statistics, results, backend.arguments(self._advance(rate))
        )
        return metrics

    def fused_steps(self, shared: list[Any], draws: list[Any], rates: list[float]) -> Any:
        """A step for each rate, in one call. The draws have the steps as their first axis."""
        own = [[self.draw_seeds(), self._advance(rate)] for rate in rates]
        seeds, schedules = keras.tree.map_structure(lambda *rows: np.stack(rows), *own)
        carry = [self.optimizer.state, self.weights, self.statistics]
        carry, metrics = self._fused(carry, shared, [seeds, draws, schedules])
        self.optimizer.state, self.weights, self.statistics = carry
        return metrics

    def restart(self) -> None:
        """From the model's weights, with nothing left of an earlier training but its compiled step."""
        if self.steps:
            self.optimizer.restart()
        self.weights, self.statistics, self.steps = *self._values(), 0

    def _values(self) -> tuple[Any, Any]:
        return _joined(self.model.trainable_variables), _joined(self.statistic_variables)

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

    def draw_seeds(self) -> list[np.ndarray]:
        return [self.rng.integers(1 << 30, size=seed.shape).astype(seed.dtype) for seed in self.seed_variables]

    def apply(self, weights: Any, statistics: Any, seeds: list[Any], inputs: list[Any]) -> tuple[Any, Any, list[Any]]:
        """The model in training, as a pure function: its outputs, the statistics that it saw, and its penalties."""
        held = [*unflatten(statistics, [variable.shape for variable in self.statistic_variables]), *seeds]
        given = dict(zip(map(id, [*self.statistic_variables, *self.seed_variables]), held, strict=True))
        order = list(map(id, self.model.non_trainable_variables))
        outputs, after, penalties = self.model.stateless_call(
            unflatten(weights, self.optimizer.shapes),
            [given[key] for key in order],
            inputs[0] if len(inputs) == 1 else inputs,
            training=True,
            return_losses=True,
        )
        updated = dict(zip(order, after, strict=True))
        statistics = flatten([ops.cast(updated[id(variable)], "float32") for variable in self.statistic_variables])
        return ops.cast(outputs, "float32"), statistics, penalties

    def _advance(self, rate: float) -> np.ndarray:
        self.steps += 1
        return np.array([rate, min(STATISTICS_MOMENTUM, (self.steps - 1) / (self.steps + 2))], np.float32)

    def _many(self, carry: list[Any], shared: list[Any], rows: list[Any]) -> Any:
        def one(carry: list[Any], row: list[Any]) -> Any:
            (state, weights, statistics), (seeds, draw, schedule) = carry, row
            result = backend.with_gradient(self._loss)(weights, statistics, shared, seeds, draw)
            *after, metrics = self._update(state, weights, statistics, [result], schedule)
            return after, metrics

        carry, metrics = backend.scan(one, carry, rows)
        return carry, ops.mean(metrics, axis=0)

    def _loss(self, weights: Any, statistics: Any, shared: list[Any], seeds: list[Any], lane: list[Any]) -> Any:
        calls = []

        def run(inputs: list[Any]) -> Any:
            calls.append(self.apply(weights, statistics, seeds, inputs))
            return calls[-1][0]

        loss, accuracy = self.loss(run, *shared, *lane)
        _, seen, penalties = calls[-1]
        loss = sum(penalties, loss)
        return loss * self.loss_scale, (seen, ops.stack([loss, ops.cast(accuracy, "float32")]))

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
