"""The loop that carries the search's orders to the workers, and their trials back."""

from collections.abc import Callable
from math import inf

from gpnas.execution.executor import Executor
from gpnas.search.finals import Finals
from gpnas.search.trial import FINAL, PLAYOFF, SCORERS, Order, Trial


class Driver:
    def __init__(self, finals: Finals, executor: Executor, on_trial: Callable[[Trial], None]) -> None:
        self.finals, self.scheduler, self.executor, self.on_trial = finals, finals.scheduler, executor, on_trial
        self.budget, executor.head_start = executor.budget, finals.scheduler.forecast.head_start
        self.bounded = False  # whether the budget ends the search; a user's own loop ends itself
        self.replaying = bool(executor.journal.trials)
        self._seconds, self._checked, self._cutoff = self.budget.remaining, -inf, inf

    def step(self) -> bool:
        """Keep the workers fed, and take in one trial. Returns whether there was work, and time for it."""
        slots = self.executor.workers + self.executor.timed  # one order waits, so that no worker does
        return not self.is_late() and self._fill(self.scheduler.ask, slots) and self._take(self._cutoff)

    def drain(self) -> None:
        while self.step():
            pass

    def is_late(self) -> bool:
        """Whether the last stage needs the rest of the time. However little there is, a run must score something."""
        now = self.budget.elapsed
        if self.bounded and self.budget.seconds and self.scheduler.latest and now > self._checked + 0.5:
            self.finals.pace = self.executor.pace
            self._checked, self._cutoff = now, self.budget.seconds - self.finals.reserve(self._seconds)
        return now >= self._cutoff

    def finish(self) -> None:
        """Run the last stage. Nothing that is queued for the search starts any more."""
        if self.executor.timed:
            self.finals.pace = self.executor.pace
            for name in self.executor.cancel_waiting():
                del self.scheduler.running[name]
        self.recall(inf if self.executor.timed else PLAYOFF)
        while self._fill(lambda: self.finals.ask(self.budget.remaining), self.executor.workers):
            self._take()

    def complete(self, name: str) -> Trial | None:
        """Train a screened candidate to its end, ahead of the last stage."""
        if not (trial := self.scheduler.latest.get(name)):
            return None
        if order := self.finals.completion(trial, self.budget.remaining):
            self.executor.submit(order)
            while order.name in self.executor.pending:
                self._take()
        return None if (trial := self.scheduler.trials[FINAL].get(name, trial)).error else trial

    def recall(self, rungs_below: float = inf) -> list[Trial]:
        """End the replay, and take in the journalled trials that it has not reached."""
        known, pending, self.replaying = self.scheduler.trials, self.executor.pending, False
        trials = [one for one in self.executor.journal.trials.values() if one.rung < rungs_below]
        trials = [one for one in trials if one.scorer in SCORERS]  # a joined model is made afresh at each ending
        if trials := [one for one in trials if one.id not in known[one.rung] and one.name not in pending]:
            self.scheduler.recall(trials)
            self.scheduler.forget(self._is_lost)
        for trial in trials:
            self.on_trial(trial)
        return trials

    def abandon(self) -> None:
        self.executor.abandon()
        self.scheduler.running.clear()
        for queue in self.scheduler.queues.values():
            queue.clear()

    def _fill(self, ask: Callable[[], Order | None], slots: int) -> bool:
        while len(self.executor.pending) < slots and (order := ask()):
            self.executor.submit(order)
        return bool(self.executor.pending)

    def _take(self, until: float = inf) -> bool:
        if trial := self.executor.next(until):
            self.scheduler.tell(trial, trial.ended - trial.started if self.executor.timed else None)
            self.on_trial(trial)
            if not self.replaying and self._is_lost(trial):
                self.scheduler.forget(self._is_lost)
        return bool(trial)

    def _is_lost(self, trial: Trial) -> bool:
        """An earlier process had given its weights up."""
        return trial.has_weights and not self.executor.weights(trial).exists()
