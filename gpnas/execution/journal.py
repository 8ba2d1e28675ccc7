"""The append-only record of every trial, from which a run resumes."""

import json
import os
from pathlib import Path

from gpnas.errors import UserError
from gpnas.search.trial import Trial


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
        self.trials = {trial.name: trial for trial in read_trials(path)}
        self.lines = {name: number for number, name in enumerate(self.trials)}
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)

    def append(self, trial: Trial) -> None:
        line = json.dumps(vars(trial), separators=(",", ":")).encode() + b"\n"
        with self.path.open("ab", buffering=0) as file:
            whole = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
                if trial.has_weights:  # the rest are quicker to repeat than to wait for
                    os.fsync(file.fileno())
            except OSError as error:
                file.truncate(whole)  # or the next line would follow a torn one
                raise OSError(error.errno, error.strerror, str(self.path)) from error
        self.trials[trial.name], self.lines[trial.name] = trial, len(self.lines)
