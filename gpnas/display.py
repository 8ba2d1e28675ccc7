"""Progress on standard error: a live panel on a terminal, plain lines anywhere else."""

import sys
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from gpnas.errors import printable
from gpnas.execution.budget import Budget
from gpnas.run.progress import Progress
from gpnas.search.trial import CLOSED_FORM, PLAYOFF, SCREEN, Trial
from gpnas.spec.scores import headline

FRONT_ROWS = 8


def progress_display(wanted: bool) -> Progress:
    if not wanted:
        return Progress()
    return Panel() if sys.stderr.isatty() else Lines()


def rung_name(rung: int) -> str:
    return ("screened", "promoted")[rung] if rung < PLAYOFF else ("play-off", "final")[rung % 2]


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class Lines(Progress):
    shown = True

    def begin(self, budget: Budget) -> None:
        self.budget = budget

    def stage(self, text: str) -> None:
        total = f"/{clock(self.budget.seconds)}" if self.budget.seconds else ""
        print(f"[{clock(self.budget.elapsed)}{total}] {printable(text)}", file=sys.stderr, flush=True)

    def trial(self, trial: Trial, candidates: int, front: Sequence[Trial]) -> None:
        if trial.scorer == CLOSED_FORM and trial.rung == SCREEN and trial.origin != "seed" and candidates % 200:
            return  # there are thousands
        outcome = f"failed: {trial.error}" if trial.error else headline(trial.validation)
        self.stage(
            f"{rung_name(trial.rung):8} {trial.id} {trial.origin:7} {trial.parameters:>10,} parameters {outcome}"
            f"  ({candidates} trials, front of {len(front)})"
        )


class Panel(Progress):
    shown = True

    def begin(self, budget: Budget) -> None:
        self.budget, self.candidates = budget, 0
        self.front: Sequence[Trial] = []
        self.live = Live(
            console=Console(stderr=True), get_renderable=self._render, refresh_per_second=1, transient=True
        )
        self.live.start()

    def stage(self, text: str) -> None:
        self.live.console.print(Text.assemble((f"{clock(self.budget.elapsed)} ", "dim"), printable(text)))

    def trial(self, trial: Trial, candidates: int, front: Sequence[Trial]) -> None:
        self.candidates = candidates
        if trial.error:
            self.stage(f"trial {trial.id} failed: {trial.error}")
        # A final has one entrant, so its model joins the play-off's front instead of replacing it.
        others = [one for one in self.front if one.id != trial.id] if rung_name(trial.rung) == "final" else []
        self.front = [*front, *others]

    def end(self) -> None:
        self.live.stop()

    def _render(self) -> Group:
        seconds, trials = self.budget.seconds, self.budget.trials
        done = self.budget.elapsed / seconds if seconds else self.candidates / (trials or 1)
        used = clock(self.budget.elapsed) + (f" of {clock(seconds)}" if seconds else "")
        header = Table.grid(padding=(0, 2))
        header.add_row(
            ProgressBar(1, done, width=30), used, f"{self.candidates}{f' of {trials}' if trials else ''} trials"
        )
        numbers = (Column(name, justify="right") for name in ("validation", "parameters"))
        table = Table("front", *numbers, "rung", Column("pipeline", ratio=1), box=None, expand=True)
        for trial in self.front[:FRONT_ROWS]:
            pipeline = Text(trial.expression, no_wrap=True, overflow="ellipsis")
            table.add_row(
                trial.id,
                headline(trial.validation),
                f"{trial.parameters:,}",
                rung_name(trial.rung),
                pipeline,
            )
        return Group(header, table)
