"""Carry out orders on the workers and journal them; the journal answers those that it already holds."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import fields, replace
from math import inf
from pathlib import Path
from typing import Any

from gpnas.errors import UserError
from gpnas.execution.budget import Budget
from gpnas.execution.journal import Journal
from gpnas.execution.pool import GRACE_SECONDS, Dispatcher, Done
from gpnas.search.trial import SCORERS, SCREEN, Entry, Order, Trial
from gpnas.spec.candidate import digest
from gpnas.training.jobs import Interrupted, TrainJob, TrialFailed

RETRY_SHARE = 0.1  # of the time left: a training that loses its worker later than that does not start again
MAX_OPENING_FAILURES = 12
MAX_OPENING_MISFITS = 60  # these trained, but were over the latency limit; a faster one may yet come
UNTIMED_WORKERS = 6  # imagined, so that a run without a clock is the same on any number of real ones


class Executor:
    """With a clock, trials come back as they end. Without, they come in the order in which the cost model ends them."""

    def __init__(
        self,
        pool: Dispatcher,
        journal: Journal,
        checkpoints: Path,
        budget: Budget,
        seed: int,
        max_latency: float | None,
        speed: float,
    ) -> None:
        self.checkpoints, self.speed, self.timed = checkpoints, speed, bool(budget.seconds)
        self.pool, self.journal, self.budget, self.seed, self.max_latency = pool, journal, budget, seed, max_latency
        self.workers = pool.size if self.timed else UNTIMED_WORKERS
        self.pending: dict[str, tuple[float, Order]] = {}  # by name, with its modelled end
        self.on_trial: Callable[[Trial], None] = lambda trial: None
        self.head_start: Callable[[Order, Trial], float] = lambda order, trial: 1.0
        self._running: dict[Future[Done], Order] = {}
        self._now = 0.0  # in modelled work
        self._paces = dict.fromkeys(SCORERS, (1 / speed, 1.0))
        self._succeeded = any(not trial.error for trial in journal.trials.values())

    @property
    def pace(self) -> dict[str, float]:
        """Each scorer's seconds for a unit of work, by least squares."""
        return {scorer: products / squares for scorer, (products, squares) in self._paces.items()}

    def submit(self, order: Order) -> None:
        self.pending[order.name] = self._now + order.work, order
        if order.name not in self.journal.trials:
            self._running[self._send(order)] = order

    def next(self, until: float = inf) -> Trial | None:
        """One of the pending trials, or None if the run's clock reaches `until` first."""
        known, pending = self.journal.trials, self.pending
        while True:
            due = pending if self.timed else [min(pending, key=lambda name: pending[name][0])]
            if ready := [known[name] for name in due if name in known]:
                break
            if (left := until - self.budget.elapsed) <= 0:
                return None
            done, _ = wait(self._running, left if left < inf else None, FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: future.result().ended):
                self._record(self._running.pop(future), future.result())
        trial = min(ready, key=lambda trial: self.journal.lines[trial.name])
        self._now, order = pending.pop(trial.name)
        if not trial.error and not order.fidelity.final:
            products, squares = self._paces[trial.scorer]
            self._paces[trial.scorer] = products + order.work * (trial.ended - trial.started), squares + order.work**2
        return trial

    def cancel_waiting(self) -> list[str]:
        """Withdraw the orders that no worker has begun, and return their names."""
        names = [self._running.pop(future).name for future in list(self._running) if future.cancel()]
        self.pending = {name: own for name, own in self.pending.items() if name not in names}
        return names

    def abandon(self) -> None:
        """Free the workers, keeping whatever they had finished."""
        running, self._running, self.pending = self._running, {}, {}
        self.pool.abandon(running)
        for future, order in running.items():
            ended = future.done() and not future.cancelled() and not future.exception()
            if ended and not isinstance(future.result().answer, Exception):
                self._record(order, future.result())

    def repeat(self, order: Order) -> None:
        """Make a journalled trial's weights again. If that fails, the run goes on without them."""
        with suppress(TrialFailed):
            self._send(order).result().unwrap()

    def weights(self, trial: Trial) -> Path:
        return self.checkpoints / f"{trial.name}.npz"

    def _send(self, order: Order) -> Future[Done]:
        fidelity, earlier, expected = order.fidelity, order.start_from, order.work / self.speed
        timeout = 120 + 60 * expected  # a guard against hangs, too distant for a busy machine to reach
        if self.timed and not fidelity.seconds:  # for where the model is far off, as it may be for a user's primitive
            fidelity = replace(fidelity, seconds=min(2 * expected + 3, max(1.0, self.budget.remaining / 2)))
        # However little time there was, a run must end with a model.
        if (
            fidelity.seconds
            and not fidelity.final
            and (self._succeeded or self.budget.remaining > 2 * fidelity.seconds)
        ):
            timeout = 1.5 * fidelity.seconds + 10
        start, age = (earlier.name, earlier.age + earlier.samples) if earlier else (None, 0)
        seed = int(digest([self.seed, order.name]), 16) % (1 << 31)
        job = TrainJob(order.plan, fidelity, seed, order.name, start, timeout, order.parent, age)
        retry_within = RETRY_SHARE * max(0, self.budget.remaining)
        return self.pool.submit("train", job, timeout=timeout + GRACE_SECONDS, retry_within=retry_within)

    def _record(self, order: Order, done: Done) -> None:
        outcome: dict[str, Any]
        try:
            trained = done.unwrap()
            outcome = vars(trained)
            if self.max_latency and trained.validation["latency"] > self.max_latency:
                outcome = {**outcome, "error": f"{trained.validation['latency']:.3g} ms is over limits.latency"}
        except (TrialFailed, Interrupted) as failure:
            outcome = {"error": str(failure) or "interrupted"}
        entry = {field.name: getattr(order.entry, field.name) for field in fields(Entry)}
        entry["candidate"] = {} if order.plan.branches and order.rung == SCREEN else order.plan.candidate.to_json()
        started, ended = (round(time - self.budget.zero, 3) for time in (done.started, done.ended))
        trial = Trial(**entry, rung=order.rung, started=started, ended=ended, cores=order.fidelity.cores, **outcome)
        trial = trial if trial.error else replace(trial, head_start=self.head_start(order, trial))
        self.journal.append(trial)
        self._succeeded |= not trial.error
        self.on_trial(trial)
        count = len(self.journal.trials)
        if not self._succeeded and count >= (MAX_OPENING_MISFITS if trial.validation else MAX_OPENING_FAILURES):
            raise UserError(f"all of the first {count} trials failed; the last because {trial.error}")
