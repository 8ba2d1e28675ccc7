"""The jobs that a worker can do."""

import gc
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import median
from threading import Event
from time import monotonic
from typing import Any

import keras
import numpy as np

from gpnas import plugins
from gpnas.data.cache import ArrayCache
from gpnas.data.dataset import FITTED, Dataset
from gpnas.data.images import to_unit
from gpnas.errors import InvalidCandidate
from gpnas.files import atomic
from gpnas.scoring.head import Head
from gpnas.scoring.optimism import pack
from gpnas.scoring.unions import Unions
from gpnas.spec import cost
from gpnas.spec.candidate import Params
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import Plan
from gpnas.spec.scores import SMOOTH_ERROR, Scores
from gpnas.spec.steps import probe_step, reads_labels
from gpnas.tasks import TASKS
from gpnas.training import backend
from gpnas.training.builder import Builder, Network
from gpnas.training.checkpoints import read_answers, read_weights, write
from gpnas.training.cross_validation import cross_validate
from gpnas.training.features import Features, Store
from gpnas.training.forward import Forward
from gpnas.training.jobs import (
    COMPILE_SECONDS,
    GALLERY,
    Device,
    Interrupted,
    RunContext,
    ShipJob,
    Trained,
    TrainJob,
    TrialFailed,
)
from gpnas.training.model import Model
from gpnas.training.procedure import Answers
from gpnas.training.solver import Solver
from gpnas.training.trainer import Trainer
from gpnas.training.transfer import inherit
from gpnas.types import Footprint, Shape


class JobRunner:
    def __init__(self, context: RunContext, stop: Event, precision: str) -> None:
        self.context, self.stop = context, stop
        self.policy = precision if backend.has_gpu() and context.training.precision == "auto" else "float32"
        self.bfloat16 = context.training.precision == "auto" and not backend.has_gpu() and backend.has_bfloat16_cores()
        self.data = Dataset.open(context.data)
        self.catalogue = plugins.load(context.plugins) | context.backbones
        self.builder = Builder(self.catalogue, context.weights)
        cache = ArrayCache(context.cache, context.cache_bytes, context.workers)
        self.store = Store(self.data, self.builder, cache, context.checkpoints)
        self.procedure = TASKS[context.task].procedure(self.store, context)
        self.unions = Unions()

    def measure(self) -> Device:
        """Time a small stack of convolutions against the cost model."""
        keras.config.set_dtype_policy(self.policy)
        shape, depth, batch = (16, 16, 32), 4, 2048 if backend.has_gpu() else 32
        layers = [keras.layers.Conv2D(32, 3, padding="same", activation="relu") for _ in range(depth)]
        model = keras.Sequential([keras.Input(shape), *layers, keras.layers.GlobalMaxPooling2D()])
        forward, images = Forward(model, batch), np.ones((batch, *shape), np.uint8)
        modelled = batch * depth * cost.layer_seconds(Footprint(shape, macs=16 * 16 * 32 * 32 * 9))
        speed = modelled / _seconds(lambda: forward([images]))
        return Device(speed, backend.has_gpu(), backend.NAME, self.bfloat16, backend.why_no_gpu())

    def probe(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Footprint:
        return self.builder.probe(op, params, shapes)

    def probe_step(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Shape:
        return probe_step(self.catalogue[op], params, shapes)

    def probe_labels(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> bool:
        return reads_labels(self.catalogue[op], params, shapes)

    def train(self, job: TrainJob) -> Trained:
        solved = bool(job.plan.branches)
        keras.config.set_dtype_policy("float32" if solved else self._policy_for(job.plan))
        with _failing_softly(collect=not solved):
            return self._solve(job) if solved else self._train(job)

    def ship(self, job: ShipJob) -> dict[str, Scores]:
        with _failing_softly():
            return self._ship(job)

    def _ship(self, job: ShipJob) -> dict[str, Scores]:
        keras.config.set_dtype_policy("float32")

        def each(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
            def heeding(item: Any) -> Any:
                if self.stop.is_set():
                    raise Interrupted
                return function(item)

            return threads.map(heeding, items)

        with ThreadPoolExecutor(job.cores) as threads:
            if job.factors:
                pairs = zip(job.plan.members, job.factors, strict=True)
                members = [self._restore(replace(job, plan=plan, checkpoint=name), threads) for plan, name in pairs]
                model, answers = self.procedure.join(job.plan, members, list(job.factors.values()), job.tested, each)
            else:
                model, answers = self._restore(job, threads)
            model, scores = self.procedure.finish(job.plan, model, answers, job.tested, each)
        with atomic(job.folder) as unfinished:
            model.save(unfinished)
            (unfinished / GALLERY).write_text(json.dumps(self.procedure.illustrate(model)), encoding="utf-8")
            shutil.rmtree(job.folder, ignore_errors=True)  # an earlier ending's, which these scores are not of
        return scores

    def _restore(self, job: ShipJob, threads: ThreadPoolExecutor) -> tuple[Model, list[Answers]]:
        """With the answers that it need not be run for."""
        solver = Solver(self.store, job.plan, self._heed(None)) if job.plan.branches else None
        if job.checkpoint or not solver:
            weights, held_out = read_weights(path := self._path(job.checkpoint)), read_answers(path)
        else:
            weights, _, held_out = self._fit_head(solver, Fidelity(job.images, 0, 0, cores=job.cores))
        answers = [held_out] if held_out else []
        if solver and job.tested:  # the front's closed forms then share each pass over the test images
            outputs = solver.outputs(Head.from_weights(weights), "test", job.tested, job.cores, threads)
            answers.append(Answers("test", outputs))
        return self._model(job.plan, weights), answers

    def _train(self, job: TrainJob) -> Trained:
        marks, fidelity = [monotonic()], job.fidelity
        deadline, folded = marks[0] + (fidelity.seconds or inf), fidelity.final and self.data.folds
        keras.utils.set_random_seed(job.seed)
        network, rng = self.procedure.build(job.plan), np.random.default_rng(job.seed)
        features = Features(self.store, job.plan, self._heed(job.timeout))

        def start() -> int:
            return round(job.age * self._start(job, network, features, rng))

        age, answers = 0 if folded else start(), None
        with ThreadPoolExecutor(fidelity.cores) as threads:
            trainer = Trainer(self.procedure, network, features, fidelity, rng, threads)
            marks.append(monotonic())
            trainer.prepare(deadline)
            marks.append(monotonic())
            if folded:
                split, logits, samples, age = cross_validate(trainer, deadline, start, job.age)
                marks.append(monotonic())
                scores, answers = self.procedure.trial_scores(job.plan, split, logits), Answers(split, logits)
            else:
                if not age:
                    trainer.solve_head()
                samples = trainer.train(deadline, fidelity.samples)
                marks.append(monotonic())
                scores = trainer.validate()
                if fidelity.final and trainer.logits is not None:
                    answers = Answers("validation", trainer.logits)
        weights = network.model.get_weights()
        write(self._path(job.checkpoint), weights, answers, bool(folded) or network.model.compute_dtype == "float32")
        scores |= self._latency(job.plan, weights)
        marks.insert(3, marks[2] + trainer.tracing)
        phases = zip(("build", "prepare", "trace", "train", "score"), np.diff([*marks, monotonic()]), strict=True)
        seconds = {phase: round(float(seconds), 3) for phase, seconds in phases}
        return Trained(scores, trainer.images, samples, seconds, age, self._right(answers))

    def _solve(self, job: TrainJob) -> Trained:
        began, plan, images = monotonic(), job.plan, job.fidelity.images
        solver, weights, smoothed = Solver(self.store, plan, self._heed(job.timeout)), None, {}
        if job.fidelity.final:
            weights, images, answers = self._fit_head(solver, job.fidelity)
            write(self._path(job.checkpoint), weights, answers)
        else:
            outputs = _finite(solver.held_out(self.unions, self.procedure.problem(images)))
            scale, smoothed[SMOOTH_ERROR] = self.procedure.read_outputs(FITTED, outputs)
            answers = Answers(FITTED, scale * outputs)
        scores = self.procedure.trial_scores(plan, *answers) | smoothed | self._latency(plan, weights)
        passes = {"trace": solver.tracing, "prepare": solver.preparing - solver.tracing}
        seconds = {**passes, "solve": monotonic() - began - solver.preparing}
        seconds = {phase: round(own, 3) for phase, own in seconds.items() if own >= 0.001}
        scores = {name: round(value, 5) for name, value in scores.items()}  # the journal holds thousands
        return Trained(scores, images, 0, seconds, right=self._right(answers))

    def _fit_head(self, solver: Solver, fidelity: Fidelity) -> tuple[list[np.ndarray], int, Answers]:
        """The weights of the layers that follow the branches, and the count of images that they learnt from."""
        problem, deadline = self.procedure.problem(fidelity.images), monotonic() + (fidelity.seconds or inf)
        split = "validation" if fidelity.validation and not self.data.folds else FITTED
        problem = problem if split == FITTED else problem._replace(families=None)
        shapes = [weight.shape for weight in self.procedure.build(solver.plan).model.weights]
        hidden = tuple(shapes[3]) if solver.kernel != "linear" else (0, 0)
        with ThreadPoolExecutor(fidelity.cores) as threads:
            head, images, outputs = solver.fit(problem, fidelity, hidden, deadline, threads)
        scale = self.procedure.read_outputs(split, _finite(outputs))[0]
        return head.weights(scale), images, Answers(split, scale * outputs)

    def _heed(self, timeout: float | None) -> Callable[[], None]:
        """What a job calls between its steps, to be stopped."""
        latest = monotonic() + (timeout or inf) + COMPILE_SECONDS * backend.has_gpu()

        def checkpoint() -> None:
            if self.stop.is_set():
                raise Interrupted
            if monotonic() > latest:
                raise TrialFailed(f"timed out after {timeout:.0f} s")

        return checkpoint

    def _policy_for(self, plan: Plan) -> str:
        return "mixed_bfloat16" if self.bfloat16 and plan.suits_bfloat16 else self.policy

    def _right(self, answers: Answers | None) -> str:
        return pack(self.procedure.right(answers)) if answers and answers.split == FITTED and self.data.folds else ""

    def _start(self, job: TrainJob, network: Network, features: Features, rng: np.random.Generator) -> float:
        """Set the first weights. Returns the share of the earlier training that they hold."""
        if not job.start_from or not self._path(job.start_from).exists():
            return 0.0
        source = self.builder.trainable_part(job.parent.plan) if job.parent else network
        source.model.set_weights(read_weights(self._path(job.start_from)))
        if not job.parent:
            return 1.0

        def batch() -> list[np.ndarray]:
            pairs = zip(features.read("train", 0), network.model.inputs, strict=True)
            return [to_unit(values).reshape(-1, *tensor.shape[1:]) for values, tensor in pairs]

        return inherit(network, source, job.parent.origins, batch, rng)

    def _path(self, checkpoint: str) -> Path:
        return self.context.checkpoints / f"{checkpoint}.npz"

    def _model(self, plan: Plan, weights: list[np.ndarray] | None) -> Model:
        """Built afresh in float32, so that it holds nothing of the training set-up."""
        keras.config.set_dtype_policy("float32")
        network = self.procedure.build(plan)
        if weights:
            network.model.set_weights(weights)
        return self.procedure.assemble(network)

    def _latency(self, plan: Plan, weights: list[np.ndarray] | None) -> Scores:
        """Milliseconds an image, preprocessing included. Timed on two, as oneDNN has no fast kernel for one."""
        if "latency" not in self.context.measures:
            return {}
        with backend.on_cpu():
            model, images = self._model(plan, weights), self.data.images("train", 0, 2)
            forward = Forward(model.network, 2)
            return {"latency": 500 * _seconds(lambda: forward(model.inputs(images)))}


def _finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise TrialFailed("the model's outputs are not finite")
    return outputs


@contextmanager
def _failing_softly(collect: bool = True) -> Iterator[None]:
    """What is a candidate's own fault fails its job, and not the run."""
    try:
        yield
    except InvalidCandidate as error:
        raise TrialFailed(str(error)) from error
    except np.linalg.LinAlgError as error:
        raise TrialFailed("the ridge cannot be solved: raise its penalty") from error
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise TrialFailed("out of memory") from error
        raise
    finally:
        if collect:
            gc.collect()  # models and traces hold cycles


def _seconds(function: Callable[[], object]) -> float:
    """The median of a few calls, after one that pays for tracing."""
    function()
    times = []
    for _ in range(9):
        began = monotonic()
        function()
        times.append(monotonic() - began)
    return median(times)
