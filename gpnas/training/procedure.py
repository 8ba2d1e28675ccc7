"""What a worker needs of a task. Importing this loads no back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpnas.data.output import Figure
from gpnas.scoring.ridge import Problem
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.scores import Scores
from gpnas.training.jobs import RunContext
from gpnas.training.model import Model

if TYPE_CHECKING:
    import keras

    from gpnas.training.augment import Augmenter
    from gpnas.training.builder import Network
    from gpnas.training.features import Features, Store
    from gpnas.training.learner import Learner

Map = Callable[..., Iterable[Any]]  # like the built-in, on a job's threads


class Answers(NamedTuple):
    """A model's logits for the first images of a split, each from weights that never learnt from that image."""

    split: str
    logits: np.ndarray


class TrainStep:
    """One training. By default a single learner minimises `loss(run, data, labels, rows, moves)`."""

    def __init__(self, learners: list[Learner], augmenter: Augmenter) -> None:
        self.learners, self.augmenter = learners, augmenter

    def step(self, data: list[Any], labels: Any, lanes: list[np.ndarray], rate: float, threads: Executor) -> Any:
        """Train on one batch, given as rows of `data` for each lane. Returns its loss and accuracy, on the device."""
        draws = [[rows.astype(np.int32), self.augmenter.draw(rows)] for rows in lanes]
        return self.learners[0].step([data, labels], draws, rate, threads)

    def fused_steps(self, data: list[Any], labels: Any, rows: np.ndarray, rates: list[float]) -> Any:
        """Train on a batch of `rows` for each rate, in one compiled call. Only a single learner can."""
        from keras import tree

        draws = [rows.astype(np.int32), self.augmenter.draw(rows)]
        by_step = tree.map_structure(lambda own: own.reshape(len(rates), -1, *own.shape[1:]), draws)
        return self.learners[0].fused_steps([data, labels], by_step, rates)

    def store(self) -> None:
        for learner in self.learners:
            learner.store()


class Procedure(ABC):
    """How a task's networks are built, trained and scored. A worker keeps one for the whole run."""

    model: type[Model]
    min_lane = 16  # examples; BatchNorm needs about this many
    erratic = False  # whether more training can make the model much worse

    def __init__(self, store: Store, context: RunContext) -> None:
        self.store, self.context, self.data, self.builder = store, context, store.data, store.builder

    def build(self, plan: Plan) -> Network:
        return self.builder.trainable_part(plan)

    @abstractmethod
    def train_step(self, network: Network, rng: np.random.Generator) -> TrainStep:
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

    def finish(
        self, plan: Plan, model: Any, answers: list[Answers], tested: int, each: Map
    ) -> tuple[Model, dict[str, Scores]]:
        """The model to save, and its scores on validation and `tested` test images, for which it may have `answers`."""
        counts = {"validation": self.data.sizes["validation"], "test": tested}
        return model, {split: self.score(plan, model, split, count, each) for split, count in counts.items() if count}

    # A task that has the rest can be cross-validated, and solved in closed form.

    def predictor(self, network: Network, features: Features, each: Map) -> Callable[[str, int], np.ndarray] | None:
        """The present weights' logits for the first chunks of a split."""
        return None

    def head_solver(self, network: Network, features: Features, each: Map) -> Callable[[str, np.ndarray], None] | None:
        """It sets the output layer to the solution on some rows of a split."""
        return None

    def trial_scores(self, plan: Plan, split: str, logits: np.ndarray) -> Scores:
        raise NotImplementedError

    def right(self, answers: Answers) -> np.ndarray:
        raise NotImplementedError

    def class_weights(self, split: str) -> np.ndarray:
        raise NotImplementedError

    def problem(self, count: int) -> Problem:
        """What a ridge head is to learn of the first FITTED images."""
        raise NotImplementedError

    def read_outputs(self, split: str, outputs: np.ndarray) -> tuple[float, float]:
        """The factor that makes logits of a ridge head's held-out outputs, and their smoothed error."""
        raise NotImplementedError

    def join(
        self, plan: Plan, members: list[tuple[Any, list[Answers]]], factors: list[float], tested: int, each: Map
    ) -> tuple[Model, list[Answers]]:
        """One model of several, with its held-out and test answers. Each member comes with those that it has."""
        raise NotImplementedError

    def assemble(self, network: Network) -> Model:
        from gpnas.training.features import Features

        candidate, features = network.plan.candidate, Features(self.store, network.plan)
        states = {step: state for step in candidate.steps if (state := features.state(step)) is not None}
        data, catalogue = self.data, self.builder.catalogue
        return self.model(self.whole(network), candidate, data.classes, data.format, states, catalogue, data.reading)

    def over(self, function: Callable[[np.ndarray], np.ndarray], split: str, count: int, each: Map) -> np.ndarray:
        """Apply a function to the first chunks of a split, and join the results."""
        parts = each(lambda start: function(self.data.images(split, start, start + CHUNK)), range(0, count, CHUNK))
        return np.concatenate(list(parts))
