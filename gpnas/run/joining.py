"""Join the best finalist with those that make other mistakes."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from gpnas.data.dataset import FITTED, Dataset
from gpnas.methods.evaluator import Evaluator
from gpnas.scoring import stacking
from gpnas.scoring.optimism import pack
from gpnas.search.forecast import kind_of
from gpnas.search.trial import Trial
from gpnas.spec.candidate import digest
from gpnas.spec.joined import JOINED, join
from gpnas.spec.plan import Plan
from gpnas.training.checkpoints import read_answers

ORIGINS = ("seed", "random", "evolved")


class Joined(NamedTuple):
    trial: Trial  # it gets its scores when it is shipped
    plan: Plan
    factors: dict[str, float]  # by each member's checkpoint


def join_finalists(evaluator: Evaluator, data: Dataset) -> Joined | None:
    """None if that would gain nothing, or break a limit."""
    path_of = evaluator.executor.weights
    pool = _shortlist([trial for trial in evaluator.finals.finalists() if path_of(trial).exists()])
    answers = [read_answers(path_of(trial), exact=False) for trial in pool]
    if len(pool) < 2 or not (first := answers[0]):
        return None
    alike = [(one, own.logits) for one, own in zip(pool, answers, strict=True) if own and own.split == first.split]
    pool, logits = [one for one, _ in alike], [own for _, own in alike]
    labels = data.labels(first.split, 0, min(map(len, logits)))
    balanced = evaluator.objectives.error_name == "balanced_error"

    def fits(places: list[int]) -> bool:
        members = [pool[at] for at in places]
        within = all(cost <= (getattr(evaluator.limits, name) or inf) for name, cost in _costs(members).items())
        return within and evaluator.finals.can_ship(members, evaluator.budget.remaining)

    chosen = stacking.choose(logits, labels, 1 / np.bincount(labels)[labels] ** float(balanced), fits)
    if len(members := [pool[at] for at in chosen]) < 2:
        return None
    factors, best = {pool[at].name: factor for at, factor in chosen.items()}, members[0]
    plan = join([evaluator.plan_of(one) for one in members], digest(list(factors)))
    right = np.argmax(sum(factor * logits[at][: len(labels)] for at, factor in chosen.items()), axis=1) == labels
    now = round(evaluator.budget.elapsed, 3)
    trial = replace(
        best, id=plan.id, expression=f"{JOINED}({', '.join(one.expression for one in members)})",
        origin=max((one.origin for one in members), key=ORIGINS.index), operators=["join"], parameters=plan.parameters,
        macs=plan.macs, pretrained=any(one.pretrained for one in members), candidate=plan.candidate.to_json(),
        parent=best.id, notes={"factors": factors}, scorer=JOINED, rung=evaluator.finals.final, started=now, ended=now,
        validation={name: cost for name, cost in _costs(members).items() if name in best.validation}, samples=0, age=0,
        seconds={}, right=pack(right) if first.split == FITTED else "",
    )  # fmt: skip
    return Joined(trial, plan, factors)


def _shortlist(ranked: Sequence[Trial]) -> list[Trial]:
    """The best few, and the best of each kind, whose mistakes differ most."""
    kinds = {kind_of(trial): trial.name for trial in reversed(ranked)}
    return [one for at, one in enumerate(ranked) if at < stacking.MOST_MEMBERS or one.name in kinds.values()]


def _costs(members: Sequence[Trial]) -> dict[str, float]:
    return {
        "parameters": sum(one.parameters for one in members),
        "macs": sum(one.macs for one in members),
        "latency": sum(one.validation.get("latency", 0.0) for one in members),
    }
