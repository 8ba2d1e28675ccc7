"""Compiled inference."""

from collections.abc import Sequence
from math import prod
from threading import Lock
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.training import backend
from gpnas.training.augment import as_float
from gpnas.types import Shape


def batch_for(shapes: Sequence[Shape]) -> int:
    """On a CPU, a batch whose feature maps stay in the processor's cache runs fastest."""
    return 64 if backend.has_gpu() or max(map(prod, shapes)) <= 2048 else 16


class Forward:
    """A model compiled for inference at one batch size, so that it is traced once."""

    def __init__(self, model: keras.Model, batch: int, training: bool = False) -> None:
        """In `training`, BatchNorm uses each batch's statistics, and keeps none."""
        self.model, self.batch, self.training = model, batch, training
        self._run = backend.compiled(self._infer)
        self._traced = False
        self._tracing = Lock()

    def __call__(self, inputs: list[np.ndarray]) -> np.ndarray:
        with self._tracing:
            if not self._traced:
                self._run_padded([values[:1] for values in inputs])
                self._traced = True
        starts = range(0, len(inputs[0]), self.batch)
        return np.concatenate([self._run_padded([values[at : at + self.batch] for values in inputs]) for at in starts])

    def _run_padded(self, inputs: list[np.ndarray]) -> np.ndarray:
        count = len(inputs[0])
        if count < self.batch:
            inputs = [np.resize(values, (self.batch, *values.shape[1:])) for values in inputs]
        return ops.convert_to_numpy(self._run(backend.values_of(self.model), backend.arguments(inputs)))[:count]

    def _infer(self, values: Any, inputs: list[Any]) -> Any:
        inputs = [as_float(batch) for batch in inputs]
        given = inputs[0] if len(inputs) == 1 else inputs
        if self.training:
            values = values or [self.model.trainable_variables, self.model.non_trainable_variables]
        output = self.model.stateless_call(*values, given, training=self.training)[0] if values else self.model(given)
        return ops.cast(output, "float32")
