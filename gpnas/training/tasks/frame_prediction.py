"""Predict the second half of a sequence from its first. The layers see time folded into the batch."""

from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.data.images import to_unit
from gpnas.data.output import Figure, thumbnail
from gpnas.spec.plan import CHUNK, Plan
from gpnas.training.augment import Augmenter, gather
from gpnas.training.builder import Network
from gpnas.training.jobs import Scores
from gpnas.training.learner import Learner, Run
from gpnas.training.metrics import frame_scores
from gpnas.training.models.frame_predictor import FramePredictor
from gpnas.training.optimizers import FlatOptimizer
from gpnas.training.tasks.base import Lesson, Map, Practice

MOST_SHOWN = 10


class FramePrediction(Practice):
    model, min_lane = FramePredictor, 2

    def build(self, plan: Plan) -> Network:
        """The last bias starts at the frames' mean, which a short training would otherwise be spent on."""
        network = super().build(plan)
        mean = to_unit(self.data.images("train", 0, CHUNK)).mean(axis=(0, 1, 2, 3)).clip(0.01, 0.99)
        network.model.weights[-1].assign(np.log(mean / (1 - mean)))
        return network

    def lesson(self, network: Network, rng: np.random.Generator) -> Lesson:
        plan, model = network.plan, network.model
        optimizer = FlatOptimizer(model.trainable_variables, plan.candidate.recipe, self.place.training)
        return Lesson([Learner(model, optimizer, _loss, rng)], Augmenter("none", [plan.image], rng))

    def whole(self, network: Network) -> keras.Model:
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
    halves = ops.split(gather(data[0], *moves[0]), 2, axis=1)
    past, future = (ops.reshape(half, (-1, *half.shape[2:])) for half in halves)
    return ops.mean(ops.binary_crossentropy(future, run([past]), from_logits=True)), 1.0


PRACTICE = FramePrediction
