"""What a candidate's trainable layers read: preprocessed images and frozen features, cached in chunks."""

from collections.abc import Callable
from functools import lru_cache
from math import ceil, prod
from pathlib import Path
from threading import Lock

import numpy as np
from filelock import FileLock

from gpnas.data.cache import ArrayCache
from gpnas.data.dataset import Dataset
from gpnas.data.images import to_unit
from gpnas.data.pipeline import at_resolution, run_step
from gpnas.files import atomic
from gpnas.spec.branches import Pass
from gpnas.spec.candidate import IMAGE, NOISE, Params, Step, digest, noise
from gpnas.spec.plan import CHUNK, Plan
from gpnas.spec.steps import fit_step
from gpnas.training.builder import Builder
from gpnas.training.forward import Forward, batch_for
from gpnas.types import Shape, State

FIT_EXAMPLES, FIT_VALUES = 512, 1 << 24


class Store:
    """What one worker keeps between jobs."""

    def __init__(self, data: Dataset, builder: Builder, cache: ArrayCache, fitted: Path) -> None:
        self.data, self.builder, self.cache, self.fitted = data, builder, cache, fitted
        self.spare_bytes = cache.max_bytes // (16 * data.sizes["train"])  # for each image
        self._compiled = lru_cache(maxsize=32)(self._compile)
        self._pooled = lru_cache(maxsize=16)(self._compile_pass)
        self._building = Lock()

    def frozen_layer(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Forward:
        with self._building:
            return self._compiled(op, params, shapes)

    def pooled_backbone(self, one: Pass, shape: Shape, dtype: np.dtype) -> Forward:
        """Traced, and shared by the passes that differ only in their preprocessing."""
        with self._building:
            return self._pooled(one._replace(source=IMAGE), shape, dtype)

    def _compile_pass(self, one: Pass, shape: Shape, dtype: np.dtype) -> Forward:
        forward = Forward(self.builder.pooled_backbone(one, shape), batch_for([(one.resolution, one.resolution, 3)]))
        forward([np.zeros((1, *shape), dtype)])
        return forward

    def _compile(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Forward:
        return Forward(self.builder.single(op, params, shapes), batch_for(shapes))


class Features:
    """Chunk numbers past the end of a split go on through its images in their next orientation."""

    def __init__(self, store: Store, plan: Plan, checkpoint: Callable[[], None] = lambda: None) -> None:
        self.store, self.plan, self.checkpoint = store, plan, checkpoint
        self._states: dict[Step, State] = {}
        # A value's name depends on what computes it and on nothing else, so candidates share their prefixes.
        self._names = [self._name(step) for step in plan.candidate.inputs]
        for layer in plan.candidate.layers:
            self._names.append(digest([layer.op, layer.params, [self._names[value] for value in layer.inputs]]))

    def chunks(self, split: str, images: int) -> range:
        """The chunks that hold the first `images` of a split."""
        views, rest = divmod(images, self.store.data.size(split))
        return range(views * self._per_view(split) + ceil(rest / CHUNK))

    def labels(self, split: str, chunk: int) -> np.ndarray:
        start = chunk % self._per_view(split) * CHUNK
        return self.store.data.labels(split, start, start + CHUNK)

    def read(self, split: str, chunk: int, training: bool = False) -> list[np.ndarray]:
        """One array for each of `plan.feeds`."""
        self.checkpoint()
        known: dict[int, np.ndarray] = {}
        if training:  # orientations take turns, so that even a short training shows what they do to the score
            turn, start = divmod(chunk, self._per_view(split))
            chunk = (turn + start) % self.plan.views * self._per_view(split) + start
        return [self._value(number, split, chunk, known) for number in self.plan.feeds]

    def state(self, step: Step) -> State | None:
        """Fit a step on training images, once for all workers."""
        primitive = self.store.builder.catalogue[step.op]
        if primitive.fit and step not in self._states:
            path = self.store.fitted / f"{self._name(step)}.npz"
            with FileLock(self.store.cache.folder / f"{path.stem}.lock"):
                if not path.exists():
                    first = self._step(step.inputs[0], "train", 0)
                    count = min(FIT_EXAMPLES, FIT_VALUES // prod(first.shape[1:]), self.store.data.sizes["train"])
                    chunks = self.chunks("train", max(1, count))
                    inputs = np.concatenate([to_unit(self._step(step.inputs[0], "train", chunk)) for chunk in chunks])
                    state = fit_step(primitive, step.params, inputs, self.store.data.labels("train")[: len(inputs)])
                    with atomic(path) as partial:
                        np.savez(partial, **state)  # type: ignore[arg-type]
            with np.load(path) as archive:
                self._states[step] = dict(archive)
        return self._states.get(step)

    def _per_view(self, split: str) -> int:
        return ceil(self.store.data.size(split) / CHUNK)

    def _name(self, step: Step) -> str:
        return digest([step, self.plan.candidate.recipe.resolution])

    def _value(self, number: int, split: str, chunk: int, known: dict[int, np.ndarray]) -> np.ndarray:
        candidate = self.plan.candidate
        if number < len(candidate.inputs):
            return self._step(candidate.inputs[number], split, chunk)
        if number not in known:
            layer, key = candidate.layers[number - len(candidate.inputs)], f"{self._names[number]}-{split}-{chunk}"
            value = self.store.cache.find(key)
            if value is None:
                inputs = [to_unit(self._value(source, split, chunk, known)) for source in layer.inputs]
                shapes = tuple(self.plan.shapes[source] for source in layer.inputs)
                value = self.store.frozen_layer(layer.op, layer.params, shapes)(inputs)
                # Small stage outputs are kept too: another cut, pooling or depth of tuning starts from them.
                if number in self.plan.feeds or value[0].nbytes <= self.store.spare_bytes:
                    self.store.cache.put(key, value)
            known[number] = value
        return known[number]

    def _step(self, step: Step, split: str, chunk: int) -> np.ndarray:
        data, resolution = self.store.data, self.plan.candidate.recipe.resolution
        view, start = divmod(chunk, self._per_view(split))

        if step == NOISE:
            return noise(len(self.labels(split, chunk)), chunk)

        def compute() -> np.ndarray:
            if step != IMAGE:
                stacks = [self._step(source, split, chunk) for source in step.inputs]
                return run_step(self.store.builder.catalogue, step, stacks, self.state(step), self.checkpoint)
            return _oriented(at_resolution(data.images(split, start * CHUNK, (start + 1) * CHUNK), resolution), view)

        if step == IMAGE and resolution == max(data.format.shape[:2]):
            return compute()
        return self.store.cache.get(f"{self._name(step)}-{split}-{chunk}", compute)


def _oriented(stack: np.ndarray, view: int) -> np.ndarray:
    stack = stack[:, :: -1 if view & 2 else 1, :: -1 if view & 1 else 1]
    return np.ascontiguousarray(stack.swapaxes(1, 2) if view & 4 else stack)
