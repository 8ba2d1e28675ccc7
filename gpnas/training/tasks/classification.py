"""Labelled images, learnt by cross-entropy."""

from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.data.output import Figure, thumbnail
from gpnas.data.pipeline import stages
from gpnas.spec.plan import Plan
from gpnas.training.augment import Augmenter, gather
from gpnas.training.builder import Network
from gpnas.training.calibration import Calibration
from gpnas.training.clinical import report
from gpnas.training.features import Features
from gpnas.training.forward import Forward, batch_for
from gpnas.training.jobs import Scores, TrialFailed
from gpnas.training.learner import Learner, Run
from gpnas.training.metrics import score
from gpnas.training.models import Model
from gpnas.training.models.classifier import Classifier
from gpnas.training.optimizers import FlatOptimizer
from gpnas.training.tasks.base import Lesson, Map, Practice
from gpnas.types import Outcome

EXAMPLES, MISTAKES = 3, 15  # shown in the report


class Classification(Practice):
    model = Classifier

    def lesson(self, network: Network, rng: np.random.Generator) -> Lesson:
        plan, model = network.plan, network.model
        recipe, shapes = plan.candidate.recipe, [plan.shapes[number] for number in plan.feeds]
        optimizer = FlatOptimizer(
            model.trainable_variables, recipe, self.place.training, network.pretrained_weights, head=True
        )
        augmenter = Augmenter("none" if plan.frozen else recipe.augmentation, shapes, rng)
        return Lesson([Learner(model, optimizer, self._loss, rng)], augmenter)

    def whole(self, network: Network) -> keras.Model:
        return self.builder.whole(network.plan, network.model)

    def score(self, plan: Plan, model: Classifier, split: str, count: int, each: Map) -> Scores:
        return self._report(plan, model, split, self.over(model.probabilities, split, count, each))

    def finish(
        self, plan: Plan, model: Classifier, splits: tuple[str, ...], each: Map
    ) -> tuple[Model, dict[str, Scores]]:
        """Calibrated on validation, in a layer before the softmax, so that every format of the network has it."""
        data, network = self.data, model.network
        answers = {split: self.over(model.probabilities, split, data.sizes[split], each) for split in splits}
        trained, held = (np.bincount(data.labels(one), minlength=len(data.classes)) for one in ("train", "validation"))
        fit = Calibration.fit(
            answers["validation"], data.labels("validation"), trained, self.place.training.balance or 0
        )
        logits = keras.layers.Rescaling(fit.scale, fit.offsets.tolist())(network.layers[-1].input)
        weights = held.max() / np.maximum(held, 0.5) if self.place.balanced else np.ones(len(held))
        network = keras.Model(network.input, keras.layers.Softmax()(logits))
        model = replace(model, network=network, label_weights=weights.tolist())
        return model, {split: self._report(plan, model, split, fit.apply(own)) for split, own in answers.items()}

    def illustrate(self, model: Classifier) -> list[Figure]:
        """Mistakes come from validation, so that looking at them cannot spoil the test."""
        data, figures = self.data, []
        stack, labels = data.images("validation", 0, EXAMPLES), data.labels("validation")
        for step, values in stages(model.catalogue, model.candidate, model.states, stack).items():
            size = "x".join(map(str, values.shape[1:]))
            figures += [Figure("steps", row, f"{step.op}\n{size}", thumbnail(one)) for row, one in enumerate(values)]
        answers = model.decide(self._answers)
        confidence = self._answers[np.arange(len(answers)), answers]
        for at in sorted(np.flatnonzero(answers != labels).tolist(), key=lambda at: -confidence[at])[:MISTAKES]:
            caption = f"{data.classes[labels[at]]}\ncalled {data.classes[answers[at]]}, {confidence[at]:.0%}"
            picture = thumbnail(data.images("validation", at, at + 1)[0])
            figures.append(Figure("mistakes", 0, caption, picture, data.source("validation", at)))
        return figures

    def judge(self, network: Network, features: Features, count: int, each: Map) -> Callable[[], Scores]:
        """From the cached features, so that preprocessing and frozen layers do not run again."""
        plan = network.plan
        forward = Forward(network.model, batch_for([plan.shapes[number] for number in plan.feeds]))

        def validate() -> Scores:
            chunks = features.chunks("validation", count)
            logits = np.concatenate(list(each(lambda chunk: forward(features.read("validation", chunk)), chunks)))
            if not np.isfinite(logits).all():
                raise TrialFailed("the model's outputs are not finite")
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return self._scores(plan, "validation", odds / odds.sum(axis=1, keepdims=True))

        return validate

    def _loss(self, run: Run, data: list[Any], labels: Any, rows: Any, moves: list[Any]) -> Any:
        logits = run([gather(values, *own) for values, own in zip(data, moves, strict=True)])
        truth, classes, smoothing = (
            ops.take(labels, rows, axis=0),
            logits.shape[-1],
            self.place.training.label_smoothing,
        )
        target = ops.one_hot(truth, classes) * (1 - smoothing) + smoothing / classes
        accuracy = ops.mean(ops.cast(ops.equal(ops.argmax(logits, axis=-1), truth), "float32"))
        return -classes * ops.mean(target * ops.log_softmax(logits)), accuracy

    def _report(self, plan: Plan, model: Classifier, split: str, probabilities: np.ndarray) -> Scores:
        data = self.data
        if split == "validation":
            self._answers = probabilities
        known = data.classes, data.patients(split), data.reading["positive"]
        clinical = report(
            data.labels(split), probabilities, *known, predicted=model.decide(probabilities), kin=data.kin(split)
        )
        return {**self._scores(plan, split, probabilities), **clinical}

    def _scores(self, plan: Plan, split: str, probabilities: np.ndarray) -> Scores:
        labels = self.data.labels(split, 0, len(probabilities))
        scores = score(labels, probabilities)
        outcome = Outcome(labels, probabilities, self.data.classes, plan.parameters, plan.macs)
        for name in self.place.measures:
            if name != "latency":
                scores[name] = float(self.builder.catalogue[name].function(outcome))
                if not isfinite(scores[name]):
                    raise TrialFailed(f"the objective {name} is not finite")
        return scores


PRACTICE = Classification
