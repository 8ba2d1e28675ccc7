"""Labelled images, learnt by cross-entropy, or by ridge regression onto their classes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from gpnas.data import near_copies, sources
from gpnas.data.dataset import FITTED
from gpnas.data.labelled import plain_name
from gpnas.data.learnt import Learnt
from gpnas.data.output import Figure, thumbnail
from gpnas.data.patients import NoGroup
from gpnas.data.pipeline import stages
from gpnas.data.scanning import Scan
from gpnas.data.settings import DataSettings
from gpnas.data.splits import first_alike, kinship
from gpnas.errors import UserError, logger
from gpnas.runtime.labeller import Labeller
from gpnas.scoring.head import fit_head
from gpnas.scoring.ridge import Problem
from gpnas.spec.candidate import Step
from gpnas.spec.joined import inputs_in, step_in
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.scores import Scores
from gpnas.spec.tasks import Task
from gpnas.training.calibration import Calibration, logits_of, read_ridge
from gpnas.training.clinical import report
from gpnas.training.jobs import TrialFailed
from gpnas.training.metrics import class_means, score
from gpnas.training.model import INDEX, Model, to_score
from gpnas.training.procedure import Answers, Map, Procedure, TrainStep
from gpnas.types import Outcome, State

if TYPE_CHECKING:
    import keras

    from gpnas.training.builder import Network
    from gpnas.training.features import Features
    from gpnas.training.learner import Run

log = logger(__name__)
HEAD_PENALTY, HEAD_CONFIDENCE = 1.0, 0.4  # of a solved output layer; at full confidence it learns no more
EXAMPLES, MISTAKES = 3, 15  # shown in the report


class Classifier(Model, Labeller):
    def evaluate(self, data: Any, groups: Any = None) -> dict[str, Any]:
        """Of the `images`, the `seen` are left out, and the rest are `scored`.

        `groups` names each image's patient, if `data` is an (images, labels) pair.
        """
        data, settings = sources.gathered(data), DataSettings(**self.reading, max_side=self.image_format.max_side)
        data, known = data if groups is None else (*data, groups), list(map(plain_name, self.classes))
        try:
            splits = sources.read(data, settings, known=known)
        except NoGroup as error:  # new data need not be named as the training data was
            log.warning("scoring without patients: %s", error)
            splits = sources.read(data, settings.model_copy(update={"group": None}), known=known)
        for note in (note for part in splits.values() for note in part.notes):
            log.warning(note)
        scan = Scan({"test": splits["test"]} if "test" in splits else splits, settings)
        parts, seen = to_score(scan.splits), self._seen(scan)
        rows = np.flatnonzero(~seen)
        images = [image for part in parts for image in part.images]
        labels, unknown = self._numbered(np.concatenate([part.labels.astype(str) for part in parts])[rows].tolist())
        names = np.concatenate([part.group_names for part in parts])[rows].tolist()
        patients = first_alike(names)
        identical = first_alike(scan.hashes[at] for at in rows)
        kin = kinship(patients, near_copies.find(scan.thumbnails[rows], identical, labels))
        probabilities = self.predict_proba([images[at] for at in rows])
        scores = report(
            labels, probabilities, self.classes, patients if any(names) else None, settings.positive,
            predicted=self.decide(probabilities), kin=kin, unknown=unknown,
        )  # fmt: skip
        counts = {"images": len(seen), "seen": int(seen.sum()) if self.learnt else None, "scored": len(rows)}
        return {**scores, **counts, "unknown_classes": unknown}

    @cached_property
    def learnt(self) -> Learnt | None:
        root, side = self.root, self.image_format.max_side
        return Learnt.read(root / INDEX, root / "splits.csv", side) if root else None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "learnt": self.learnt and Learnt(self.learnt.digests)}

    def _seen(self, scan: Scan) -> np.ndarray:
        if not self.learnt:
            log.warning("this model has no record of the images that it learnt from, so none can be left out")
            return np.zeros(len(scan.hashes), bool)
        if (seen := self.learnt.recognises(scan)).all():
            raise UserError(
                f"the model learnt from all {len(seen):,} of these images, or from copies: give it new ones"
            )
        return seen

    def _numbered(self, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """Each name's class, and the names that the model does not know, which are numbered after its own."""
        spellings = (lambda name: plain_name(name).casefold(), plain_name, str)  # the most exact decides
        index = {spell(name): number for spell in spellings for number, name in enumerate(self.classes)}
        found = {
            name: next((index[key] for spell in spellings[::-1] if (key := spell(name)) in index), None)
            for name in set(names)
        }
        if unknown := sorted(name for name, number in found.items() if number is None):
            log.warning("the model does not know these classes, whose images count as wrong: %s", ", ".join(unknown))
            found |= {name: number for number, name in enumerate(unknown, len(self.classes))}
        return np.array([found[name] for name in names]), unknown


class Classification(Procedure):
    model = Classifier

    def train_step(self, network: Network, rng: np.random.Generator) -> TrainStep:
        from gpnas.training.augment import Augmenter
        from gpnas.training.learner import Learner
        from gpnas.training.optimizers import FlatOptimizer

        plan, model = network.plan, network.model
        recipe, shapes = plan.candidate.recipe, [plan.shapes[number] for number in plan.feeds]
        optimizer = FlatOptimizer(
            model.trainable_variables, recipe, self.context.training, network.pretrained_weights, head=True
        )
        augmenter = Augmenter("none" if plan.frozen else recipe.augmentation, shapes, rng)
        return TrainStep([Learner(model, optimizer, self._loss, rng)], augmenter)

    def whole(self, network: Network) -> keras.Model:
        return self.builder.whole(network.plan, network.model)

    def score(self, plan: Plan, model: Classifier, split: str, count: int, each: Map) -> Scores:
        return self._report(plan, model, split, self.over(model.probabilities, split, count, each))

    def finish(
        self, plan: Plan, model: Classifier, answers: list[Answers], tested: int, each: Map
    ) -> tuple[Model, dict[str, Scores]]:
        """Calibrated on held-out answers, in a layer before the softmax, so that every format of the network has it."""
        import keras

        data, network = self.data, model.network
        known = {split: softmax(logits, axis=1) for split, logits in answers}

        def probabilities(split: str, count: int) -> np.ndarray:
            return known[split] if split in known else self.over(model.probabilities, split, count, each)[:count]

        split = FITTED if FITTED in known else "validation"
        held_out, test = probabilities(split, data.size(split)), probabilities("test", tested) if tested else None
        labels = data.labels(split, 0, len(held_out))
        trained, held = (np.bincount(own, minlength=len(data.classes)) for own in (data.labels("train"), labels))
        fit = Calibration.fit(held_out, labels, trained, self.context.training.balance or 0)
        logits = keras.layers.Rescaling(fit.scale, fit.offsets.tolist())(network.layers[-1].input)
        weights = held.max() / np.maximum(held, 0.5) if self.context.balanced else np.ones(len(held))
        network = keras.Model(network.input, keras.layers.Softmax()(logits))
        model = replace(model, network=network, label_weights=weights.tolist())
        self._held_out = split, fit.apply(held_out)
        scores = {"validation": self._report(plan, model, *self._held_out)}
        return model, scores if test is None else {**scores, "test": self._report(plan, model, "test", fit.apply(test))}

    def join(
        self, plan: Plan, members: list[tuple[Any, list[Answers]]], factors: list[float], tested: int, each: Map
    ) -> tuple[Model, list[Answers]]:
        import keras

        from gpnas.training.builder import call

        whole, models = plan.candidate, [model for model, _ in members]
        inputs, states, terms = dict[int, Any](), dict[Step, State](), []
        for model, factor in zip(models, factors, strict=True):
            network, places = model.network, inputs_in(whole, model.candidate)
            inputs = {at: keras.Input(own.shape[1:]) for at, own in zip(places, network.inputs, strict=True)} | inputs
            logits = call(keras.Model(network.input, network.layers[-1].input), [inputs[at] for at in places])
            terms.append(keras.layers.Rescaling(factor)(logits))
            states |= {step_in(whole, model.candidate, step): state for step, state in model.states.items()}
        ordered, output = [inputs[at] for at in sorted(inputs)], keras.layers.Softmax()(keras.layers.Add()(terms))
        network = keras.Model(ordered if len(ordered) > 1 else ordered[0], output)
        known = [dict(answers) for _, answers in members]
        held = FITTED if FITTED in known[0] else "validation"
        counts = {held: min((len(own[held]) for own in known if held in own), default=self.data.size(held))}

        def summed(split: str, count: int) -> Answers:
            parts = (
                own[split] if split in own else logits_of(self.over(model.probabilities, split, count, each))
                for model, own in zip(models, known, strict=True)
            )
            return Answers(split, np.tensordot(factors, [part[:count] for part in parts], 1))

        answers = [summed(split, count) for split, count in (counts | {"test": tested}).items() if count]
        return replace(models[0], network=network, candidate=whole, states=states), answers

    def illustrate(self, model: Classifier) -> list[Figure]:
        """Mistakes never come from the test split, so that looking at them cannot spoil it."""
        data, figures, (split, probabilities) = self.data, [], self._held_out
        stack, labels = data.images("validation", 0, EXAMPLES), data.labels(split, 0, len(probabilities))
        for step, values in stages(model.catalogue, model.candidate, model.states, stack).items():
            size = "x".join(map(str, values.shape[1:]))
            figures += [Figure("steps", row, f"{step.op}\n{size}", thumbnail(one)) for row, one in enumerate(values)]
        answers = model.decide(probabilities)
        confidence = probabilities[np.arange(len(answers)), answers]
        for at in sorted(np.flatnonzero(answers != labels).tolist(), key=lambda at: -confidence[at])[:MISTAKES]:
            caption = f"{data.classes[labels[at]]}\ncalled {data.classes[answers[at]]}, {confidence[at]:.0%}"
            picture = thumbnail(data.images(split, at, at + 1)[0])
            figures.append(Figure("mistakes", 0, caption, picture, data.source(split, at)))
        return figures

    def predictor(self, network: Network, features: Features, each: Map) -> Callable[[str, int], np.ndarray]:
        """From the cached features, so that preprocessing and frozen layers do not run again."""
        from gpnas.training.forward import Forward, batch_for

        forward = Forward(network.model, batch_for([network.plan.shapes[number] for number in network.plan.feeds]))
        return lambda split, count: np.concatenate(
            list(each(lambda chunk: forward(features.read(split, chunk)), features.chunks(split, count)))
        )

    def head_solver(self, network: Network, features: Features, each: Map) -> Callable[[str, np.ndarray], None]:
        """A random output layer's first gradients would spoil pretrained features (Kumar et al., 2022)."""
        import keras

        from gpnas.training.forward import Forward

        plan, head = network.plan, network.model.layers[-1]
        forward = Forward(keras.Model(network.model.input, head.input), CHUNK, training=True)

        def solve(split: str, rows: np.ndarray) -> None:
            parts = each(lambda chunk: forward(features.read(split, chunk)), features.chunks(split, rows[-1] + 1))
            values, labels = np.concatenate(list(parts))[rows], self.data.labels(split)[rows]
            weights = self.class_weights(split)[labels].astype(np.float32)
            problem = Problem(np.eye(plan.classes, dtype=np.float32)[labels], weights / weights.mean(), rows)
            solved, _, outputs = fit_head([values], [values.shape[1]], (0, 0), problem, HEAD_PENALTY)
            assert outputs is not None
            kernel = (
                (scale := HEAD_CONFIDENCE * read_ridge(outputs, labels)[0])
                * solved.coefficients
                / solved.divisor[:, None]
            )
            head.set_weights([kernel, scale * solved.bias - solved.mean @ kernel])

        return solve

    def trial_scores(self, plan: Plan, split: str, logits: np.ndarray) -> Scores:
        return self._scores(plan, split, softmax(logits, axis=1))

    def right(self, answers: Answers) -> np.ndarray:
        return answers.logits.argmax(axis=1) == self.data.labels(answers.split, 0, len(answers.logits))

    def class_weights(self, split: str) -> np.ndarray:
        """How often each class's images count, for each time that the commonest class's do."""
        counts = np.maximum(np.bincount(self.data.labels(split), minlength=len(self.data.classes)), 1)
        return (counts.max() / counts) ** (self.context.training.balance or 0.0)

    def problem(self, count: int) -> Problem:
        labels, kin = self.data.labels(FITTED, 0, count), self._kin
        weights = self._class_weights[labels]
        targets = csr_array((np.ones(count, np.float32), labels, np.arange(count + 1)), (count, len(self.data.classes)))
        return Problem(targets, (weights / weights.mean()).astype(np.float32), kin[:count])

    def read_outputs(self, split: str, outputs: np.ndarray) -> tuple[float, float]:
        labels = self.data.labels(split, 0, len(outputs))
        scale, errors = read_ridge(outputs, labels)
        return scale, float((class_means(labels, errors) if self.context.balanced else errors).mean())

    @cached_property
    def _kin(self) -> Any:
        return self.data.kin(FITTED)

    @cached_property
    def _class_weights(self) -> np.ndarray:
        return self.class_weights(FITTED)

    def _loss(self, run: Run, data: list[Any], labels: Any, rows: Any, moves: list[Any]) -> Any:
        from keras import ops

        from gpnas.training.augment import gather

        logits = run([gather(values, *own) for values, own in zip(data, moves, strict=True)])
        truth, classes, smoothing = (
            ops.take(labels, rows, axis=0),
            logits.shape[-1],
            self.context.training.label_smoothing,
        )
        target = ops.one_hot(truth, classes) * (1 - smoothing) + smoothing / classes
        accuracy = ops.mean(ops.cast(ops.equal(ops.argmax(logits, axis=-1), truth), "float32"))
        return -classes * ops.mean(target * ops.log_softmax(logits)), accuracy

    def _report(self, plan: Plan, model: Classifier, split: str, probabilities: np.ndarray) -> Scores:
        data, count = self.data, len(probabilities)
        patients, kin = (own if own is None else own[:count] for own in (data.patients(split), data.kin(split)))
        known = data.labels(split, 0, count), probabilities, data.classes, patients, data.reading["positive"]
        clinical = report(*known, predicted=model.decide(probabilities), kin=kin)
        return {**self._scores(plan, split, probabilities), **clinical}

    def _scores(self, plan: Plan, split: str, probabilities: np.ndarray) -> Scores:
        labels = self.data.labels(split, 0, len(probabilities))
        scores = score(labels, probabilities)
        outcome = Outcome(labels, probabilities, self.data.classes, plan.parameters, plan.macs)
        for name in self.context.measures:
            if name != "latency":
                scores[name] = float(self.builder.catalogue[name].function(outcome))
                if not isfinite(scores[name]):
                    raise TrialFailed(f"the objective {name} is not finite")
        return scores


TASK = Task("classification", ("error", "balanced_error", "loss"), Classifier, Classification, labelled=True)
