"""Compare an export's outputs with the original's, and what each scores by the run's own first objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpnas.errors import UserError
from gpnas.run.directory import Member
from gpnas.spec.scores import ERRORS, headline
from gpnas.training.metrics import score
from gpnas.types import Outcome

TOLERANCE, NOTABLE_LOSS = 2e-3, 0.02


@dataclass(frozen=True)
class Judge:
    labels: np.ndarray
    member: Member
    objective: str
    own: Callable[[Outcome], float] | None  # if the objective is the user's

    def scores(self, outputs: np.ndarray, model: Any) -> dict[str, float]:
        found = score(self.labels, outputs, model.decide(outputs))
        found |= {error: 1 - found[share] for error, share in ERRORS.items()}
        if self.own:
            outcome = Outcome(self.labels, outputs, model.classes, self.member.parameters, self.member.macs)
            found[self.objective] = float(self.own(outcome))
        return found


def compare(expected: np.ndarray, found: np.ndarray, model: Any, judge: Judge | None, int8: bool) -> dict[str, Any]:
    difference = float(np.abs(expected - found).max())
    if not difference <= (1.0 if int8 else TOLERANCE):
        raise UserError(f"the export's outputs differ from the original's by {difference:.2g}, so it was not kept")
    check = {"examples": len(found), "source": "validation" if judge else "synthetic", "difference": difference}
    if judge:
        check["objective"] = judge.objective
        for prefix, outputs in (("", found), ("original_", expected)):
            scores = judge.scores(outputs, model)
            check |= {f"{prefix}accuracy": scores["accuracy"], f"{prefix}value": scores[judge.objective]}
    return check


def is_notably_worse(check: dict[str, Any]) -> bool:
    """By two points, or for an objective that is past 1, by 2%."""
    original = check.get("original_value", 0)
    return check.get("value", 0) - original > NOTABLE_LOSS * max(1, abs(original))


def describe(check: dict[str, Any]) -> str:
    text = f"in {check['precision']}, on {check['examples']:,} {check['source']} examples,"
    text += f" its outputs differ by {check['difference']:.2g} at most"
    if (name := check.get("objective")) in ERRORS:
        own = headline({"accuracy": 1 - check["value"], "images": check["examples"]})
        text += f"; {ERRORS[name].replace('_', ' ')} {own}, against the original's {1 - check['original_value']:.1%}"
    elif name:
        text += f"; {name} {check['value']:.4g}, against the original's {check['original_value']:.4g}"
    return text
