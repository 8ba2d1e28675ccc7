"""What every trained model has inside gpnas: compiled inference, and a way to be scored."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from gpnas.data.labelled import Labelled, Splits
from gpnas.runtime.predictor import Predictor
from gpnas.training.environment import start_keras


class Model(Predictor, ABC):
    start_keras = staticmethod(start_keras)

    @abstractmethod
    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores on the data's test split if it has one, and otherwise on all of it."""

    def forward(self, inputs: list[np.ndarray]) -> np.ndarray:
        return self._compiled(inputs) if self.is_keras else super().forward(inputs)

    def batch(self) -> int:
        from gpnas.training.forward import batch_for

        return batch_for([tensor.shape[1:] for tensor in self.network.inputs])

    @cached_property
    def _compiled(self) -> Any:
        from gpnas.training.forward import Forward

        return Forward(self.network, self.batch())


def to_score(splits: Splits) -> list[Labelled]:
    return [splits["test"]] if "test" in splits else list(splits.values())
