"""A run directory: its files, its lock and its result. docs/formats.md describes them."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from html import escape
from itertools import count
from pathlib import Path
from typing import Any

from gpnas.errors import UserError
from gpnas.files import FORMAT, read_versioned, write_text
from gpnas.spec.scores import estimate, headline, leading

EXPORT = "export.json"  # marks an exported model


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        root = self.path.absolute()
        self.config, self.journal, self.decisions = root / "config.yaml", root / "trials.jsonl", root / "state.json"
        self.result, self.models, self.plugins = root / "result.json", root / "models", root / "plugins"
        self.checkpoints, self.cache, self.lock = root / "checkpoints", root / "cache", root / ".lock"
        self.splits, self.index, self.report = root / "splits.csv", root / "index.npz", root / "report.html"

    @classmethod
    def create(cls, path: str | None) -> RunDirectory:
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
    def existing(cls, path: str | Path) -> RunDirectory:
        run = cls(path)
        if not run.config.is_file():
            raise UserError(f"{path} is not a run directory: it has no config.yaml")
        if not run.config.stat().st_size:
            raise UserError(f"{path} was stopped before it began: delete it, and start the run again")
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
    test: dict[str, Any]  # empty if the run was interrupted, or has no test split
    path: str  # within the run directory
    estimate: dict[str, Any] = field(default_factory=dict)  # the score to expect on new images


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
    account: dict[str, float] = field(default_factory=dict, repr=False)  # where the seconds went
    left_out_seeds: dict[str, str] = field(default_factory=dict, repr=False)  # each one's reason

    @property
    def best(self) -> Member:
        return self.front[0]

    def headlines(self, member: Member) -> list[str]:
        """Its test and validation scores, as text."""
        return [headline(one, leading(member.validation, self.objectives)) for one in (member.test, member.validation)]

    @classmethod
    def read(cls, path: str | Path) -> Result:
        run = RunDirectory.existing(path)
        if not run.result.exists():
            raise UserError(f"{path} has no models yet: finish it with `gpnas resume {path}`")
        saved = read_versioned(run.result)
        del saved["format"], saved["best"]
        front = [
            {"estimate": estimate(one["validation"], one["test"], saved["objectives"]), **one} for one in saved["front"]
        ]
        return cls(run.path, **{**saved, "front": [Member(**member) for member in front]})

    def to_json(self) -> dict[str, Any]:
        saved = {"format": FORMAT, **asdict(self), "best": asdict(self.best)}
        del saved["directory"]
        return saved

    def write(self) -> None:
        write_text(RunDirectory(self.directory).result, json.dumps(self.to_json(), indent=1) + "\n")

    def member(self, pick: str | None = None) -> Member:
        """The best, or the one whose id starts with `pick`."""
        matches = [member for member in self.front if member.id.startswith(pick or self.best.id)]
        if len(matches) != 1:
            raise UserError(f"{pick!r} does not name one model of the front: {', '.join(one.id for one in self.front)}")
        return matches[0]

    def load(self, pick: str | None = None, trust: bool = False) -> Any:
        """A Classifier, Generator or FramePredictor."""
        from gpnas.tasks import open_model

        return open_model(*locate(self.directory, pick), trust)

    def trials_frame(self) -> Any:
        """The journal as a pandas data frame, with a row for each trial."""
        import pandas

        from gpnas.execution.journal import read_trials

        rows = [vars(trial) for trial in read_trials(RunDirectory(self.directory).journal)]
        return pandas.json_normalize(
            [{key: row[key] for key in row if key not in ("candidate", "right")} for row in rows]
        )

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = [row("td", one.id, f"{one.parameters:,}", *self.headlines(one), one.expression) for one in self.front]
        caption = escape(f"{self.directory}: {self.method}, {self.trials} trials in {self.seconds:.0f} s")
        head = row("th", "id", "parameters", "test", "validation", "pipeline")
        return f"<table><caption>{caption}</caption>{head}{''.join(rows)}</table>"


def locate(path: str | Path, pick: str | None = None) -> tuple[Path, Path]:
    """The folders of a model and of its plug-ins, given a run directory or an export."""
    run = RunDirectory(path)
    if not (run.path / EXPORT).is_file():
        return run.path / Result.read(path).member(pick).path, run.plugins
    if pick and not (name := read_versioned(run.path / EXPORT)["model"]["id"]).startswith(pick):
        raise UserError(f"{path} is an export of one model, {name}, and not of {pick!r}")
    return run.path, run.plugins
