"""The agent that chooses edits, learns from their rewards, and edits itself."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from gpnas.methods.morphism.history import Edit
from gpnas.methods.morphism.observation import Graph
from gpnas.methods.morphism.settings import MorphismSettings, Scale, annealing_range
from gpnas.training.environment import start_keras

if TYPE_CHECKING:
    from gpnas.methods.morphism.policy import Choice, Policy, Situation

PENALTY, BREACH_REWARD, MAX_STRETCH = 0.2, -50.0, 4.0
FAILURES_TO_PRUNE, PRUNABLE = 3, 15_000
REMEMBERED = 5


def reward(before: float, after: float, parameters: int, scale: Scale) -> float:
    """Equation 1."""
    return 100 * (after - before) - PENALTY * max(0.0, (parameters - scale.threshold) / scale.unit) ** 2


def stretch(before: int, after: int) -> float:
    """Equation 3, as a multiple of the usual length of training."""
    return min(MAX_STRETCH, max(1.0, after / before))


def annealed(accuracy: float, between: tuple[float, float], rates: tuple[float, float]) -> float:
    """Equation 4."""
    progress = min(1.0, max(0.0, accuracy - between[0]) / max(between[1] - between[0], 1e-9))
    return rates[0] - progress * (rates[0] - rates[1])


@dataclass(frozen=True)
class Decision:
    """An edit that awaits its reward."""

    edit: Edit
    situation: Situation | None
    choices: Sequence[Choice]

    def __deepcopy__(self, memo: dict[int, Any]) -> Decision:
        return self


class Controller:
    def __init__(self, settings: MorphismSettings, scale: Scale) -> None:
        self.settings, self.scale, self.seed = settings, scale, random.getrandbits(32)
        self.learns = settings.controller == "learned"
        self.recent: deque[list[float]] = deque(maxlen=REMEMBERED)
        self.first_accuracy: float | None = None
        self.accuracy = self.best = 0.0
        self.stagnant = self.failures = 0
        self.self_edits: list[str] = []
        self.seconds = 0.0

    @cached_property
    def policy(self) -> Policy:
        state = random.getstate()  # importing a back end draws on it
        start_keras()
        from gpnas.methods.morphism.policy import Policy

        random.setstate(state)
        return Policy(self.seed)

    @property
    def notes(self) -> dict[str, Any]:
        """For the journal. The self-edits are those since the last call."""
        if not self.learns:
            return {}
        edits, self.self_edits = self.self_edits, []
        return {"controller": self.policy.parameters, "self_edits": edits, "controller_seconds": round(self.seconds, 2)}

    def choose(self, graph: Graph, edits: Sequence[Edit]) -> Decision:
        """Ask one head after another. Each may only answer what leads on to one of `edits`."""
        paths = {graph.path(edit): edit for edit in edits}
        situation, scores, choices = None, None, []
        with self._timed():
            if self.learns:
                size = [self.policy.depth("gcn") / 6, self.policy.width / 272]
                from gpnas.methods.morphism.policy import Choice, Situation, logits_of

                rows = np.zeros((REMEMBERED, 5), np.float32)
                rows[: len(self.recent)] = np.reshape([row + size for row in self.recent], (-1, 5))
                scores = self.policy.scores(situation := Situation(graph, rows.ravel()))
            depth = 0
            while depth < len(path := next(iter(paths))):
                head, options = path[depth][0], sorted({other[depth][1] for other in paths})
                logits = logits_of(scores, head, path[0][1])[options] if scores else np.zeros(len(options))
                (picked,) = random.choices(options, np.exp(logits - logits.max()).tolist())
                choices += [Choice(head, options, picked)] if scores else []
                paths, depth = {other: edit for other, edit in paths.items() if other[depth][1] == picked}, depth + 1
        return Decision(paths[path], situation, choices)

    def observe(self, loss: float, accuracy: float, parameters: int) -> None:
        """A network has been trained."""
        self.first_accuracy = accuracy if self.first_accuracy is None else self.first_accuracy
        self.accuracy = accuracy
        self.recent.append([min(loss, 10.0), accuracy, parameters / self.scale.unit])

    def reward(self, decision: Decision, value: float, failed: bool = False) -> None:
        """Learn, and then prune if edits keep failing."""
        self.failures = self.failures + 1 if failed else 0
        if decision.situation is None:
            return
        with self._timed():
            between = annealing_range(self.settings, self.first_accuracy or 0.0)
            rate = annealed(self.accuracy, between, self.settings.controller_rate)
            self.policy.learn(decision.situation, decision.choices, value, rate)
            if self.failures >= FAILURES_TO_PRUNE:
                self.failures = 0
                if self.settings.self_editing and self.policy.parameters > PRUNABLE:
                    self.self_edits += filter(None, [self.policy.prune()])

    def end_generation(self, accuracy: float) -> bool:
        """Takes the generation's best accuracy. Returns whether the search has stagnated, and then grows."""
        self.stagnant, self.best = (0, accuracy) if accuracy > self.best else (self.stagnant + 1, self.best)
        if self.stagnant < self.settings.patience:
            return False
        self.stagnant = 0
        if self.learns and self.settings.self_editing:
            with self._timed():
                self.self_edits += filter(None, [self.policy.grow()])
        return True

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = monotonic()
        yield
        self.seconds += monotonic() - began
