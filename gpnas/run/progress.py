"""What a run tells whoever is watching."""

from collections.abc import Sequence

from gpnas.execution.budget import Budget
from gpnas.search.trial import Trial


class Progress:
    """Hears everything and shows nothing; gpnas.display overrides it."""

    shown = False

    def begin(self, budget: Budget) -> None:
        """The clock has started."""

    def stage(self, text: str) -> None:
        """The run has moved on."""

    def trial(self, trial: Trial, candidates: int, front: Sequence[Trial]) -> None:
        """A trial has ended. `front` is that of the highest rung so far."""

    def end(self) -> None:
        """Nothing more will come."""
