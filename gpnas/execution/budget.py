"""The run's clock, and what it has decided so far."""

import json
from dataclasses import asdict, dataclass, field
from math import inf
from pathlib import Path
from time import monotonic

from gpnas.errors import UserError
from gpnas.files import FORMAT, read_versioned, write_text


class BudgetSpent(Exception):
    """Ends a method's loop."""


@dataclass(frozen=True)
class Budget:
    seconds: float | None
    trials: int | None
    zero: float  # the `monotonic` time at which the run would have begun, had it never been stopped

    @property
    def elapsed(self) -> float:
        return monotonic() - self.zero

    @property
    def remaining(self) -> float:
        return self.seconds - self.elapsed if self.seconds else inf


@dataclass
class Decisions:
    """What a resumed run must know beside the journal, in order to replay it."""

    fingerprint: str  # of the data
    settings: dict[str, str]  # a digest of each that may not change
    primitives: list[str]  # the search space, which may depend on the backbones that could be fetched
    work: float | None = None  # sets the rungs; kept when the budget grows
    seconds: float | None = None
    trials: int | None = None
    round: int = 0  # counts the final stages that a new budget has made obsolete
    searched: bool = False  # the search is over for this budget
    finished: bool = False
    elapsed: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)  # seconds in which nothing trained, by cause
    warnings: list[str] = field(default_factory=list)  # about backbones that were left out
    backbones: dict[str, str] = field(default_factory=dict)  # a digest of the weights of each that is named by source
    left_out_seeds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Decisions:
        saved = read_versioned(path)
        del saved["format"]
        return cls(**saved)

    def check_settings(self, settings: dict[str, str]) -> None:
        """A section's digest decides, and those of its keys say where."""
        changed = {key for key, _ in self.settings.items() ^ settings.items()}
        if sections := sorted(key for key in changed if "." not in key):
            names = (
                name for one in sections for name in sorted(k for k in changed if k.startswith(f"{one}.")) or [one]
            )
            raise UserError(f"{', '.join(names)} changed since the run began; only the budget and the hardware may")

    def is_complete(self, seconds: float | None, trials: int | None) -> bool:
        return self.finished and (seconds, trials) == (self.seconds, self.trials)

    def accept_budget(self, budget: Budget) -> None:
        """A new budget opens the search again."""
        if (budget.seconds, budget.trials) != (self.seconds, self.trials):
            self.seconds, self.trials, self.round = budget.seconds, budget.trials, self.round + self.searched
            self.searched = self.finished = False

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"format": FORMAT, **asdict(self)}))
