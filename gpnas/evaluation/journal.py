"""The append-only record of every training, from which a run resumes."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpnas.errors import UserError
from gpnas.training.jobs import Scores


@dataclass(frozen=True)
class Entry:
    """A candidate as it entered the search."""

    id: str
    number: int  # in order of submission
    generation: int
    expression: str
    origin: str  # seed, random or evolved
    operators: list[str]
    parameters: int
    macs: int
    pretrained: bool
    candidate: dict[str, Any]
    parent: str | None  # whose weights it started from
    notes: dict[str, Any]


@dataclass(frozen=True)
class Trial(Entry):
    """One training of a candidate. Only trials of the same rung are compared."""

    rung: int
    started: float  # seconds into the run
    ended: float
    error: str | None = None
    validation: Scores = field(default_factory=dict)
    images: int = 0
    samples: int = 0
    age: int = 0  # samples of earlier training, its own or its ancestors', in the weights that it began with
    head_start: float = 1.0  # the search multiplies its error by this, so that age does not pass for merit
    seconds: dict[str, float] = field(default_factory=dict)
    cores: int = 1

    @property
    def name(self) -> str:
        return f"{self.id}-{self.rung}"


def read_trials(path: Path) -> list[Trial]:
    """A last line that a kill cut short is left out."""
    trials = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            trials.append(Trial(**json.loads(line)))
        except (ValueError, TypeError) as error:
            raise UserError(f"line {number} of {path} is damaged: {error}") from error
    return trials


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials = {(trial.id, trial.rung): trial for trial in read_trials(path)}
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)

    def append(self, trial: Trial) -> None:
        line = json.dumps(vars(trial)).encode() + b"\n"
        with self.path.open("ab", buffering=0) as file:
            whole = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(whole)  # or the next line would follow a torn one
                raise OSError(error.errno, error.strerror, str(self.path)) from error
        self.trials[trial.id, trial.rung] = trial
