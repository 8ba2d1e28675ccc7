"""Run trainings on the workers and journal them; the journal answers those that it already holds."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, fields
from math import inf
from pathlib import Path
from typing import Any

from gpnas.errors import UserError
from gpnas.evaluation.budget import Budget
from gpnas.evaluation.journal import Entry, Journal, Trial
from gpnas.evaluation.pool import GRACE_SECONDS, Dispatcher, Done
from gpnas.spec.candidate import digest
from gpnas.spec.plan import Plan
from gpnas.training.jobs import Effort, Interrupted, Parent, Trained, TrainJob, TrialFailed

RETRY_SHARE = 0.1  # of the time left: a training that loses its worker later than that does not start again
MAX_OPENING_FAILURES = 12
MAX_OPENING_MISFITS = 60  # these trained, but were over the latency limit; a faster one may yet come


@dataclass(frozen=True)
class Order:
    entry: Entry
    plan: Plan
    rung: int
    effort: Effort
    start_from: Trial | None = None
    timeout: float | None = None
    parent: Parent | None = None


class Trials:
    def __init__(
        self,
        pool: Dispatcher,
        journal: Journal,
        checkpoints: Path,
        budget: Budget,
        seed: int,
        max_latency: float | None,
    ) -> None:
        self.checkpoints = checkpoints
        self.pool, self.journal, self.budget, self.seed, self.max_latency = pool, journal, budget, seed, max_latency
        self.on_trial: Callable[[Trial], None] = lambda trial: None
        self.head_start: Callable[[Plan, int, Trained], float] = lambda plan, rung, trained: 1.0

    def run(self, orders: Sequence[Order], cutoff: float = inf) -> list[Trial | None]:
        """The orders' trials, in order; None for those that had not started `cutoff` seconds into the run."""
        known = self.journal.trials
        running = {}
        try:
            for order in orders:
                if (order.entry.id, order.rung) not in known and self.budget.elapsed < cutoff:
                    running[self._submit(order)] = order
            while running:
                left = cutoff - self.budget.elapsed
                done, _ = wait(running, left if 0 < left < inf else None, FIRST_COMPLETED)
                for future in sorted(done, key=lambda future: future.result().ended):
                    self._record(running.pop(future), future.result())
                if self.budget.elapsed >= cutoff:
                    running = {future: order for future, order in running.items() if not future.cancel()}
        except BaseException:
            self._abandon(running)
            raise
        return [known.get((order.entry.id, order.rung)) for order in orders]

    def repeat(self, order: Order) -> None:
        """Make a journalled training's weights again. If that fails, the run goes on without them."""
        with suppress(TrialFailed):
            self._submit(order).result().unwrap()

    def discard(self, trial: Trial) -> None:
        """Delete a training's weights."""
        (self.checkpoints / f"{trial.name}.npz").unlink(missing_ok=True)

    def _submit(self, order: Order) -> Future[Done]:
        name = f"{order.entry.id}-{order.rung}"
        seed = int(digest([self.seed, name]), 16) % (1 << 31)
        earlier = order.start_from
        start, age = (earlier.name, earlier.age + earlier.samples) if earlier else (None, 0)
        job = TrainJob(order.plan, order.effort, seed, name, start, order.timeout, order.parent, age)
        timeout = order.timeout and order.timeout + GRACE_SECONDS
        return self.pool.submit("train", job, timeout=timeout, retry_within=RETRY_SHARE * max(0, self.budget.remaining))

    def _abandon(self, running: dict[Future[Done], Order]) -> None:
        """Free the workers, keeping whatever they had finished."""
        self.pool.abandon(running)
        for future, order in running.items():
            if future.done() and not future.cancelled() and not isinstance(future.result().answer, Exception):
                self._record(order, future.result())

    def _record(self, order: Order, done: Done) -> None:
        outcome: dict[str, Any]
        try:
            trained = done.unwrap()
            outcome = {**vars(trained), "head_start": self.head_start(order.plan, order.rung, trained)}
            if self.max_latency and trained.validation["latency"] > self.max_latency:
                outcome = {**outcome, "error": f"{trained.validation['latency']:.3g} ms is over limits.latency"}
        except (TrialFailed, Interrupted) as failure:
            outcome = {"error": str(failure) or "interrupted"}
        entry = {field.name: getattr(order.entry, field.name) for field in fields(Entry)}
        started, ended = (round(time - self.budget.zero, 3) for time in (done.started, done.ended))
        trial = Trial(**entry, rung=order.rung, started=started, ended=ended, cores=order.effort.cores, **outcome)
        self.journal.append(trial)
        self.on_trial(trial)
        journalled = self.journal.trials.values()
        if len(journalled) >= (MAX_OPENING_MISFITS if trial.validation else MAX_OPENING_FAILURES) and all(
            earlier.error for earlier in journalled
        ):
            raise UserError(f"all of the first {len(journalled)} trials failed; the last because {trial.error}")
