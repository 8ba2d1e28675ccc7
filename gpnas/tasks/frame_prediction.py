"""Predict the second half of a sequence from its first. The layers see time folded into the batch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpnas.data import sequences
from gpnas.data.images import Images, to_unit
from gpnas.data.output import Figure, thumbnail
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.scores import Scores
from gpnas.spec.tasks import Task
from gpnas.training.metrics import frame_errors, frame_scores
from gpnas.training.model import Model, to_score
from gpnas.training.procedure import Map, Procedure, TrainStep

if TYPE_CHECKING:
    import keras

    from gpnas.training.builder import Network
    from gpnas.training.learner import Run

BATCH, MOST_SHOWN = 8, 10


class FramePredictor(Model):
    task = "frame-prediction"
    layer_modules = ("gpnas.primitives._conv_lstm",)

    @property
    def frames(self) -> int:
        """How many it reads, and how many it predicts."""
        return self.network.inputs[0].shape[1]

    def predict(self, source: Any) -> np.ndarray:
        """What follows each sequence's last frames: sequences x frames x height x width x channels, in 0..1."""
        return np.stack([frames for _, frames in self.forecasts(source)])

    def forecasts(self, source: Any) -> Iterator[tuple[str, np.ndarray]]:
        """Each sequence's name and next frames. `source` is an array, an .npy file or folders of frames."""
        for part in sequences.read(source).values():
            spans = sequences.spans(part, self.frames)
            rows = np.array([span[-self.frames :] for span in spans.values()])
            predicted = (one for stack in self._windows(part.images, rows) for one in self.forward(self.inputs(stack)))
            yield from zip(spans, predicted, strict=True)

    def evaluate(self, data: Any) -> dict[str, Any]:
        parts = to_score(sequences.read(data))
        names = [part.group_names[sequences.windows(part, self.frames)[:, 0]] for part in parts]
        errors = [
            self.errors(stack)
            for part in parts
            for stack in self._windows(part.images, sequences.windows(part, self.frames))
        ]
        return frame_scores(np.concatenate(errors), np.concatenate(names))

    def errors(self, stack: np.ndarray) -> np.ndarray:
        """For whole sequences in the working format."""
        return frame_errors(to_unit(stack[:, self.frames :]), self.forward(self.inputs(stack)))

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        return [to_unit(stack[:, : self.frames])]

    def batch(self) -> int:
        return BATCH

    def _windows(self, images: Images, rows: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), BATCH):
            own = rows[start : start + BATCH]
            stack = np.concatenate(list(self.stacks([images[row] for row in own.ravel()])))
            yield stack.reshape(*own.shape, *stack.shape[1:])


class FramePrediction(Procedure):
    model, min_lane = FramePredictor, 2

    def build(self, plan: Plan) -> Network:
        """The last bias starts at the frames' mean, which a short training would otherwise be spent on."""
        network = super().build(plan)
        mean = to_unit(self.data.images("train", 0, CHUNK)).mean(axis=(0, 1, 2, 3)).clip(0.01, 0.99)
        network.model.weights[-1].assign(np.log(mean / (1 - mean)))
        return network

    def train_step(self, network: Network, rng: np.random.Generator) -> TrainStep:
        from gpnas.training.augment import Augmenter
        from gpnas.training.learner import Learner
        from gpnas.training.optimizers import FlatOptimizer

        plan, model = network.plan, network.model
        optimizer = FlatOptimizer(model.trainable_variables, plan.candidate.recipe, self.context.training)
        return TrainStep([Learner(model, optimizer, _loss, rng)], Augmenter("none", [plan.image], rng))

    def whole(self, network: Network) -> keras.Model:
        import keras
        from keras import ops

        frames = keras.Input((self.data.frames, *network.plan.image))
        logits = network.model(ops.reshape(frames, (-1, *frames.shape[2:])))
        return keras.Model(frames, ops.reshape(keras.layers.Activation("sigmoid")(logits), (-1, *frames.shape[1:])))

    def score(self, plan: Plan, model: FramePredictor, split: str, count: int, each: Map) -> Scores:
        errors, kin = self.over(model.errors, split, count, each), self.data.kin(split)
        return frame_scores(errors, None if kin is None else kin[: len(errors), 0])

    def illustrate(self, model: FramePredictor) -> list[Figure]:
        clips = self.data.images("validation", 0, 2)
        rows = (
            row
            for clip, guess in zip(clips, model.forward(model.inputs(clips)), strict=True)
            for row in zip(("read", "true", "predicted"), (*np.split(clip, 2), guess), strict=True)
        )
        return [
            Figure("frames", row, f"{name} {at}", thumbnail(frame))
            for row, (name, frames) in enumerate(rows)
            for at, frame in enumerate(frames[:MOST_SHOWN], 1)
        ]


def _loss(run: Run, data: list[Any], labels: Any, rows: Any, moves: list[Any]) -> Any:
    from keras import ops

    from gpnas.training.augment import gather

    halves = ops.split(gather(data[0], *moves[0]), 2, axis=1)
    past, future = (ops.reshape(half, (-1, *half.shape[2:])) for half in halves)
    return ops.mean(ops.binary_crossentropy(future, run([past]), from_logits=True)), 1.0


TASK = Task(
    "frame-prediction",
    ("bce",),
    FramePredictor,
    FramePrediction,
    {"objectives": ["bce", "parameters"], "data": {"max_side": 64, "max_validation": 512}},
    sequences=True,
    bulk=16,
    learning=0.3,
)
