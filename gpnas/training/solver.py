"""Run a closed-form candidate's passes over the images, and hand its branches to the scorer."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import product
from math import ceil
from time import monotonic

import numpy as np
from filelock import FileLock, Timeout

from gpnas.data.dataset import FITTED
from gpnas.data.images import to_unit
from gpnas.data.pipeline import run_step
from gpnas.scoring.head import Head, fit_head
from gpnas.scoring.ridge import Problem
from gpnas.scoring.unions import Unions
from gpnas.spec.branches import POOLINGS, Pass
from gpnas.spec.candidate import IMAGE, Step, digest
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import CHUNK, Plan
from gpnas.training.features import Features, Store


class Solver:
    """For one job. `preparing` and `tracing` add up the seconds that its passes took."""

    def __init__(self, store: Store, plan: Plan, checkpoint: Callable[[], None]) -> None:
        self.store, self.plan, self.checkpoint = store, plan, checkpoint
        head = dict(plan.candidate.layers[-1].params)
        self.kernel, self.penalty = str(head["kernel"]), float(head["penalty"])
        self.preparing = self.tracing = 0.0

    def held_out(self, unions: Unions, problem: Problem) -> np.ndarray:
        """Each image's outputs, from the exact kernel."""
        count = problem.size

        def read(wanted: Sequence[int]) -> list[np.ndarray]:
            began = monotonic()
            chunks = [self._branches(FITTED, chunk, wanted) for chunk in range(ceil(count / CHUNK))]
            self.preparing += monotonic() - began
            return [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]

        return unions.held_out(self.plan.branches, read, problem, self.kernel, self.penalty)

    def fit(
        self, problem: Problem, fidelity: Fidelity, hidden: tuple[int, int], deadline: float, threads: Executor
    ) -> tuple[Head, int, np.ndarray]:
        """The head, its count of images, and its outputs: held out if the problem has families, else on validation."""
        widths = [self.plan.shapes[number][0] for number in self.plan.candidate.layers[-2].inputs]
        cost, count, least = self.plan.cost, problem.size, max(4 * fidelity.cores * CHUNK, 2 * self.plan.classes)

        def in_time() -> Iterator[np.ndarray]:
            """The validation images go first, as the time that their passes need depends on what is cached."""
            self._fill_cache("validation", fidelity.validation, threads)
            for chunk, union in enumerate(self._unions(FITTED, count, fidelity.cores, threads), 1):
                yield union
                if chunk * CHUNK >= least and monotonic() > deadline - cost.solve * min(count, fidelity.validation):
                    return

        if problem.families is not None:
            self._fill_cache(FITTED, count, threads)
        unions = in_time() if problem.families is None else self._unions(FITTED, count, fidelity.cores, threads)
        head, images, outputs = fit_head(unions, widths, hidden, problem, self.penalty)
        if outputs is None:
            outputs = self.outputs(head, "validation", fidelity.validation, fidelity.cores, threads)
        return head, images, outputs

    def outputs(self, head: Head, split: str, count: int, cores: int, threads: Executor) -> np.ndarray:
        return np.concatenate(list(map(head, self._unions(split, count, cores, threads))))

    def _fill_cache(self, split: str, count: int, threads: Executor) -> None:
        """It skips what another worker is computing, so that two jobs with one pass share it and do not queue."""

        def attempt(one: Pass, chunk: int) -> None:
            with suppress(Timeout):
                self._pass(one, split, chunk, wait=False)

        began = monotonic()
        if self.store.cache.holds(4 * count * sum(own.ends[-1] for own in self.plan.passes.values())):
            list(threads.map(lambda pair: attempt(*pair), product(self.plan.passes, range(ceil(count / CHUNK)))))
        self.preparing += monotonic() - began

    def _unions(self, split: str, count: int, ahead: int, threads: Executor) -> Iterator[np.ndarray]:
        """The first images of a split, a chunk at a time."""
        waiting: deque[Future[list[np.ndarray]]] = deque()
        chunks, everything = ceil(count / CHUNK), range(len(self.plan.branches))
        for chunk in range(chunks + ahead):
            if chunk < chunks:
                waiting.append(threads.submit(self._branches, split, chunk, everything))
            if chunk >= ahead:
                began, union = monotonic(), np.hstack(waiting.popleft().result())
                self.preparing += monotonic() - began
                yield union[: count - (chunk - ahead) * CHUNK]

    def _branches(self, split: str, chunk: int, wanted: Sequence[int]) -> list[np.ndarray]:
        branches = [self.plan.branches[at] for at in wanted]
        passes = {one: self._pass(one, split, chunk) for one in dict.fromkeys(one.origin for one in branches)}
        found = []
        for origin, stage, pooling in branches:
            ends, at = self.plan.passes[origin].ends, stage * len(POOLINGS) + POOLINGS.index(pooling or POOLINGS[0])
            found.append(passes[origin][:, ends[at] : ends[at + 1]])
        return found

    def _pass(self, one: Pass, split: str, chunk: int, wait: bool = True) -> np.ndarray:
        """Computed once, for all the workers."""
        self.checkpoint()
        cache, key = self.store.cache, f"{digest(one)}-{split}-{chunk}"
        if (known := cache.find(key)) is not None:
            return known
        with FileLock(cache.folder / f"{key}.lock", blocking=wait):
            return cache.get(key, lambda: self._compute(one, split, chunk))

    def _compute(self, one: Pass, split: str, chunk: int) -> np.ndarray:
        images, fitted = self.store.data.images(split, chunk * CHUNK, (chunk + 1) * CHUNK), self._features()
        values: dict[Step, np.ndarray] = {IMAGE: images}
        for step in one.source.walk()[1:]:
            stacks = [values[source] for source in step.inputs]
            values[step] = run_step(self.store.builder.catalogue, step, stacks, fitted.state(step), self.checkpoint)
        if not one.backbone:
            return to_unit(values[one.source])
        began = monotonic()
        forward = self.store.pooled_backbone(one, values[one.source].shape[1:], values[one.source].dtype)
        self.tracing = max(self.tracing, monotonic() - began)
        return forward([values[one.source]])

    def _features(self) -> Features:
        return Features(self.store, self.plan, self.checkpoint)
