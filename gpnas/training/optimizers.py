"""Update all of a model's weights as one flat vector, which makes a step cheap to trace and to run."""

from collections.abc import Container, Sequence
from itertools import accumulate
from math import prod, sqrt
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.spec.candidate import Recipe
from gpnas.spec.optimizers import ADAM, OPTIMIZERS
from gpnas.training import backend
from gpnas.training.jobs import TrainingSettings
from gpnas.types import Shape

MUON_RATE, MUON_MOMENTUM, MUON_MAX_SIDE = 0.05, 0.8, 256
PRETRAINED_RATE = 0.15
VECTOR_RATE = 4.0  # biases and BatchNorm scales have far to go in a short training
HEAD_WIDTH = 256  # an output layer that reads fewer values than this needs larger weights
MAX_GRADIENT_NORM = 10.0


def flatten(arrays: Sequence[Any]) -> Any:
    return ops.concatenate([ops.reshape(array, (-1,)) for array in arrays]) if arrays else ops.zeros(0)


def unflatten(vector: Any, shapes: Sequence[Shape]) -> list[Any]:
    if len(shapes) < 2:
        return [ops.reshape(vector, shape) for shape in shapes]
    parts = ops.split(vector, list(accumulate(map(prod, shapes)))[:-1])
    return [ops.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


class FlatOptimizer:
    """A Keras optimizer with a learning rate and decay for each weight. `muon` is Adam, with Muon on convolutions."""

    def __init__(
        self,
        variables: Sequence[keras.Variable],
        recipe: Recipe,
        settings: TrainingSettings,
        pretrained: Container[int] = (),
        head: bool = False,
        beta_1: float | None = None,
    ) -> None:
        """`pretrained` holds variables' ids. With `head`, the last two are a classifier's output layer."""
        decay = settings.weight_decay
        self.shapes = [tuple(variable.shape) for variable in variables]
        sizes = list(map(prod, self.shapes))
        fresh = [index for index, variable in enumerate(variables) if id(variable) not in pretrained]
        self.muon = [index for index in fresh if recipe.optimizer == "muon" and _suits_muon(self.shapes[index])]
        rates = [PRETRAINED_RATE if id(variable) in pretrained else _rate(variable.shape) for variable in variables]
        if head:
            rates[-2] = max(rates[-2], min(VECTOR_RATE, HEAD_WIDTH / self.shapes[-2][0]))
        rates = rates if settings.layerwise else [1.0] * len(rates)
        decays = [
            decay * ADAM["learning_rate"] * rate * (len(shape) > 1)
            for rate, shape in zip(rates, self.shapes, strict=True)
        ]
        for index in self.muon:
            rates[index], decays[index] = MUON_RATE, decay * MUON_RATE
        name, options = OPTIMIZERS[recipe.optimizer]
        if beta_1 and "adam" in name.lower():
            options = {**options, "beta_1": beta_1}
        self._start, self._step = backend.stepper(getattr(keras.optimizers, name)(**options), sum(sizes))
        self._per_weight = [
            ops.convert_to_tensor(np.repeat(np.array(values, np.float32), sizes)) for values in (rates, decays)
        ]
        self._momentum = ops.zeros(sum(sizes) if self.muon else 0)
        self.restart()

    def restart(self) -> None:
        self.state = [self._start(), self._momentum, *self._per_weight]

    def update(self, state: list[Any], weights: Any, gradient: Any, rate: Any) -> tuple[list[Any], Any]:
        inner, momentum, rates, decays = state
        gradient = gradient * ops.minimum(1.0, MAX_GRADIENT_NORM / (ops.sqrt(ops.sum(gradient * gradient)) + 1e-12))
        inner, change = self._step(inner, gradient)
        if self.muon:
            momentum = MUON_MOMENTUM * momentum + gradient
            ahead = unflatten(gradient + MUON_MOMENTUM * momentum, self.shapes)
            changes = unflatten(change, self.shapes)
            change = flatten([-_orthogonal(ahead[i]) if i in self.muon else own for i, own in enumerate(changes)])
        return [inner, momentum, rates, decays], weights + rate * (rates * change - decays * weights)


def _rate(shape: Shape) -> float:
    """A wide layer sums many steps into each output, so its steps must be smaller."""
    return VECTOR_RATE if len(shape) < 2 else min(1.0, sqrt(256 / prod(shape[:-1])))


def _suits_muon(shape: Shape) -> bool:
    """On a dense layer, orthogonalising would take several times as long as the step itself."""
    return len(shape) == 4 and 4 <= min(prod(shape[:-1]), shape[-1]) <= MUON_MAX_SIDE


def _orthogonal(kernel: Any) -> Any:
    """Push a matrix's singular values towards 1, by Newton-Schulz steps (Jordan et al., 2024)."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    fan_in, fan_out = matrix.shape
    matrix = matrix if fan_in >= fan_out else ops.transpose(matrix)
    matrix = matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-12)
    for _ in range(3):
        gram = ops.transpose(matrix) @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * (gram @ gram) - 4.775 * gram)
    return matrix if fan_in >= fan_out else ops.transpose(matrix) * sqrt(fan_out / fan_in)
