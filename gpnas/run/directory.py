"""A run directory: its files, its lock and its result. docs/formats.md describes them."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from gpnas.errors import UserError
from gpnas.files import FORMAT, read_versioned, write_text


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        root = self.path.absolute()
        self.config, self.journal, self.decisions = root / "config.yaml", root / "trials.jsonl", root / "state.json"
        self.result, self.models, self.plugins = root / "result.json", root / "models", root / "plugins"
        self.checkpoints, self.cache, self.lock = root / "checkpoints", root / "cache", root / ".lock"
        self.splits = root / "splits.csv"

    @classmethod
    def create(cls, path: str | None) -> "RunDirectory":
        """Claim a new or empty folder."""
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
        for attempt in count(1):
            run = cls(path or Path("runs", stamp if attempt == 1 else f"{stamp}-{attempt}"))
            try:
                run.path.mkdir(parents=True, exist_ok=True)
                if not any(run.path.iterdir()):
                    run.config.touch(exist_ok=False)
                    return run
            except FileExistsError:
                pass
            except OSError as error:
                raise UserError(f"cannot make the run directory {run.path}: {error}") from error
            if path:
                break
        raise UserError(f"{path} already exists and is never overwritten: choose another `out`, or `gpnas resume` it")

    @classmethod
    def existing(cls, path: str | Path) -> "RunDirectory":
        run = cls(path)
        if not run.config.is_file():
            raise UserError(f"{path} is not a run directory: it has no config.yaml")
        return run


@dataclass(frozen=True)
class Member:
    """A saved model on the front."""

    id: str
    expression: str
    origin: str
    parameters: int
    macs: int
    validation: dict[str, Any]
    test: dict[str, Any]  # empty if the run was interrupted
    path: str  # within the run directory


@dataclass(frozen=True)
class Result:
    directory: Path
    method: str
    task: str
    seconds: float
    trials: int  # distinct candidates scored
    failed: int
    generations: int
    busy: float  # share of the workers' time during the search
    interrupted: bool
    objectives: list[str]
    front: list[Member] = field(repr=False)
    warnings: list[str] = field(repr=False)  # about the data, and classes that the best model ignores

    @property
    def best(self) -> Member:
        return self.front[0]

    @classmethod
    def read(cls, path: str | Path) -> "Result":
        run = RunDirectory.existing(path)
        if not run.result.exists():
            raise UserError(f"{path} has no models yet: finish it with `gpnas resume {path}`")
        saved = read_versioned(run.result)
        del saved["format"], saved["best"]
        return cls(run.path, **{**saved, "front": [Member(**member) for member in saved["front"]]})

    def to_json(self) -> dict[str, Any]:
        saved = {"format": FORMAT, **asdict(self), "best": asdict(self.best)}
        del saved["directory"]
        return saved

    def write(self) -> None:
        write_text(RunDirectory(self.directory).result, json.dumps(self.to_json(), indent=1) + "\n")

    def load(self, pick: str | None = None, trust: bool = False) -> Any:
        """The best model, or the one whose id starts with `pick`: a Classifier, Generator or FramePredictor."""
        from gpnas.training.models import open_model

        matches = [member for member in self.front if member.id.startswith(pick or self.best.id)]
        if len(matches) != 1:
            raise UserError(f"{pick!r} does not name one model of the front: {', '.join(one.id for one in self.front)}")
        return open_model(self.directory / matches[0].path, RunDirectory(self.directory).plugins, trust)
