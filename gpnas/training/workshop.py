"""The jobs that a worker can do."""

import gc
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf
from statistics import median
from threading import Event
from time import monotonic
from typing import Any

import keras
import numpy as np

from gpnas import plugins
from gpnas.data.cache import ArrayCache
from gpnas.data.dataset import Dataset
from gpnas.data.images import to_unit
from gpnas.errors import InvalidCandidate
from gpnas.files import atomic
from gpnas.spec import cost
from gpnas.spec.candidate import Params
from gpnas.spec.plan import Plan
from gpnas.spec.steps import probe_step
from gpnas.training import backend
from gpnas.training.builder import Builder, Network
from gpnas.training.features import Features, Store
from gpnas.training.forward import Forward
from gpnas.training.jobs import (
    COMPILE_SECONDS,
    GALLERY,
    Device,
    Interrupted,
    Scores,
    ShipJob,
    Trained,
    TrainJob,
    TrialFailed,
    Workplace,
)
from gpnas.training.models import Model
from gpnas.training.tasks import practice_for
from gpnas.training.trainer import Trainer
from gpnas.training.transfer import inherit
from gpnas.types import Footprint, Shape


class Workshop:
    def __init__(self, place: Workplace, stop: Event, precision: str) -> None:
        self.place, self.stop = place, stop
        self.policy = precision if backend.has_gpu() and place.training.precision == "auto" else "float32"
        self.bfloat16 = place.training.precision == "auto" and not backend.has_gpu() and backend.has_bfloat16_cores()
        self.data = Dataset.open(place.data)
        self.catalogue = plugins.load(place.plugins)
        self.builder = Builder(self.catalogue, place.weights)
        cache = ArrayCache(place.cache, place.cache_bytes, place.workers)
        self.store = Store(self.data, self.builder, cache, place.checkpoints)
        self.practice = practice_for(place.task)(self.store, place)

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

    def train(self, job: TrainJob) -> Trained:
        with _failing_softly():
            return self._train(job)

    def ship(self, job: ShipJob) -> dict[str, Scores]:
        with _failing_softly():
            return self._ship(job)

    def _ship(self, job: ShipJob) -> dict[str, Scores]:
        model = self._model(job.plan, self._read_weights(job.checkpoint))

        def each(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
            def heeding(item: Any) -> Any:
                if self.stop.is_set():
                    raise Interrupted
                return function(item)

            return threads.map(heeding, items)

        with ThreadPoolExecutor(job.cores) as threads:
            model, scores = self.practice.finish(job.plan, model, job.splits, each)
        with atomic(job.folder) as unfinished:
            model.save(unfinished)
            (unfinished / GALLERY).write_text(json.dumps(self.practice.illustrate(model)), encoding="utf-8")
            shutil.rmtree(job.folder, ignore_errors=True)  # an earlier ending's, which these scores are not of
        return scores

    def _train(self, job: TrainJob) -> Trained:
        marks = [monotonic()]
        deadline, timeout = (marks[0] + (seconds or inf) for seconds in (job.effort.seconds, job.timeout))

        def checkpoint() -> None:
            if self.stop.is_set():
                raise Interrupted
            if monotonic() > timeout + COMPILE_SECONDS * backend.has_gpu():
                raise TrialFailed(f"timed out after {job.timeout:.0f} s")

        keras.config.set_dtype_policy("mixed_bfloat16" if self.bfloat16 and job.plan.suits_bfloat16 else self.policy)
        keras.utils.set_random_seed(job.seed)
        network, rng = self.practice.build(job.plan), np.random.default_rng(job.seed)
        features = Features(self.store, job.plan, checkpoint)
        age = round(job.age * self._start(job, network, features, rng))
        with ThreadPoolExecutor(job.effort.cores) as threads:
            trainer = Trainer(self.practice, network, features, job.effort, rng, threads)
            marks.append(monotonic())
            trainer.prepare(deadline)
            marks.append(monotonic())
            samples = trainer.train(deadline)
            marks.append(monotonic())
            scores = trainer.validate()
        weights = network.model.get_weights()
        if "latency" in self.place.measures:
            with backend.on_cpu():
                scores["latency"] = self._latency(self._model(job.plan, weights))
        with atomic(self.place.checkpoints / f"{job.checkpoint}.npz", durable=True) as unfinished:
            np.savez(unfinished, *weights)
        marks.insert(3, marks[2] + trainer.tracing)
        phases = zip(("build", "prepare", "trace", "train", "score"), np.diff([*marks, monotonic()]), strict=True)
        seconds = {phase: round(float(seconds), 3) for phase, seconds in phases}
        seconds["per_image"] = round(trainer.seconds_per_image, 6)
        return Trained(scores, trainer.images, samples, seconds, age)

    def _start(self, job: TrainJob, network: Network, features: Features, rng: np.random.Generator) -> float:
        """Set the first weights. Returns the share of the earlier training that they hold."""
        if not job.start_from or not (self.place.checkpoints / f"{job.start_from}.npz").exists():
            return 0.0
        source = self.builder.trainable_part(job.parent.plan) if job.parent else network
        source.model.set_weights(self._read_weights(job.start_from))
        if not job.parent:
            return 1.0

        def batch() -> list[np.ndarray]:
            pairs = zip(features.read("train", 0), network.model.inputs, strict=True)
            return [to_unit(values).reshape(-1, *tensor.shape[1:]) for values, tensor in pairs]

        return inherit(network, source, job.parent.origins, batch, rng)

    def _read_weights(self, checkpoint: str) -> list[np.ndarray]:
        with np.load(self.place.checkpoints / f"{checkpoint}.npz") as archive:
            return list(archive.values())

    def _model(self, plan: Plan, weights: list[np.ndarray]) -> Model:
        """Built afresh in float32, so that it holds nothing of the training set-up."""
        keras.config.set_dtype_policy("float32")
        network = self.practice.build(plan)
        network.model.set_weights(weights)
        return self.practice.assemble(network)

    def _latency(self, model: Model) -> float:
        """Milliseconds an image, preprocessing included. Timed on two, as oneDNN has no fast kernel for one."""
        forward, images = Forward(model.network, 2), self.data.images("train", 0, 2)
        return 500 * _seconds(lambda: forward(model.inputs(images)))


@contextmanager
def _failing_softly() -> Iterator[None]:
    """What is a candidate's own fault fails its job, and not the run."""
    try:
        yield
    except InvalidCandidate as error:
        raise TrialFailed(str(error)) from error
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise TrialFailed("out of memory") from error
        raise
    finally:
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
