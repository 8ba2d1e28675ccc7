"""What a worker needs of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import keras
import numpy as np

from gpnas.data.output import Figure
from gpnas.spec.plan import CHUNK, Plan
from gpnas.training.augment import Augmenter
from gpnas.training.builder import Network
from gpnas.training.features import Features, Store
from gpnas.training.jobs import Scores, Workplace
from gpnas.training.learner import Learner
from gpnas.training.models import Model

Map = Callable[..., Iterable[Any]]  # like the built-in, on a job's threads


class Lesson:
    """One training. By default a single learner minimises `loss(run, data, labels, rows, moves)`."""

    def __init__(self, learners: list[Learner], augmenter: Augmenter) -> None:
        self.learners, self.augmenter = learners, augmenter

    def step(self, data: list[Any], labels: Any, lanes: list[np.ndarray], rate: float, threads: Executor) -> Any:
        """Train on one batch, given as rows of `data` for each lane. Returns its loss and accuracy, on the device."""
        draws = [[rows.astype(np.int32), self.augmenter.draw(rows)] for rows in lanes]
        return self.learners[0].step([data, labels], draws, rate, threads)

    def fused_steps(self, data: list[Any], labels: Any, rows: np.ndarray, rates: list[float]) -> Any:
        """Train on a batch of `rows` for each rate, in one compiled call. Only a single learner can."""
        draws = [rows.astype(np.int32), self.augmenter.draw(rows)]
        by_step = keras.tree.map_structure(lambda own: own.reshape(len(rates), -1, *own.shape[1:]), draws)
        return self.learners[0].fused_steps([data, labels], by_step, rates)

    def store(self) -> None:
        for learner in self.learners:
            learner.store()


class Practice(ABC):
    """A worker keeps one for the whole run."""

    model: type[Model]
    min_lane = 16  # examples; BatchNorm needs about this many
    erratic = False  # whether more training can make the model much worse

    def __init__(self, store: Store, place: Workplace) -> None:
        self.store, self.place, self.data, self.builder = store, place, store.data, store.builder

    def build(self, plan: Plan) -> Network:
        return self.builder.trainable_part(plan)

    @abstractmethod
    def lesson(self, network: Network, rng: np.random.Generator) -> Lesson:
        """How to train it."""

    @abstractmethod
    def whole(self, network: Network) -> keras.Model:
        """The network to save."""

    @abstractmethod
    def score(self, plan: Plan, model: Any, split: str, count: int, each: Map) -> Scores:
        """On the first `count` examples of a split."""

    @abstractmethod
    def illustrate(self, model: Any) -> list[Figure]:
        """Pictures for the report, of a model that has just been scored."""

    def finish(self, plan: Plan, model: Any, splits: tuple[str, ...], each: Map) -> tuple[Model, dict[str, Scores]]:
        """The model to save, and its scores on these whole splits."""
        return model, {split: self.score(plan, model, split, self.data.sizes[split], each) for split in splits}

    def judge(self, network: Network, features: Features, count: int, each: Map) -> Callable[[], Scores]:
        """Scores the present weights on validation, whenever it is called."""
        model = self.assemble(network)
        return lambda: self.score(network.plan, model, "validation", count, each)

    def assemble(self, network: Network) -> Model:
        candidate, features = network.plan.candidate, Features(self.store, network.plan)
        states = {step: state for step in candidate.steps if (state := features.state(step)) is not None}
        data, catalogue = self.data, self.builder.catalogue
        return self.model(self.whole(network), candidate, data.classes, data.format, states, catalogue, data.reading)

    def over(self, function: Callable[[np.ndarray], np.ndarray], split: str, count: int, each: Map) -> np.ndarray:
        """Apply a function to the first chunks of a split, and join the results."""
        parts = each(lambda start: function(self.data.images(split, start, start + CHUNK)), range(0, count, CHUNK))
        return np.concatenate(list(parts))
