"""Who survives, who trains on, and who reaches the final. Every comparison is within one rung."""

from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice, zip_longest
from typing import Any

from deap import tools

from gpnas.evaluation.journal import Trial
from gpnas.evaluation.objectives import Objectives


def promising(ranked: Sequence[Trial], objectives: Objectives) -> list[Trial]:
    """Trials of one rung, given best first, in the order in which they deserve more training.

    Pretrained networks learn early and others late, so each kind has a queue; the Pareto front has the third.
    """
    kinds = [[trial for trial in ranked if trial.pretrained == kind] for kind in (True, False)]
    kinds = sorted(filter(None, kinds), key=lambda own: ranked.index(own[0]))
    front = thin_out(objectives.front(objectives.useful(ranked)), objectives)
    # The kind in the lead gets two turns in every round.
    queues = [kinds[0][0::2], *kinds[1:], front[1:], kinds[0][1::2]] if kinds else []
    return list({trial.id: trial for trial in chain(*zip_longest(*queues)) if trial}.values())


def thin_out(front: Sequence[Trial], objectives: Objectives, ratio: float = 0.6) -> list[Trial]:
    """From the best down, keep those that are clearly cheaper than the last one kept."""
    kept = list(front[:1])
    for trial in front[1:]:
        pairs = zip(objectives.values(trial)[1:], objectives.values(kept[-1])[1:], strict=True)
        if any(own < last - (1 - ratio) * abs(last) for own, last in pairs):
            kept.append(trial)
    return kept


def survivors(
    individuals: Sequence[Any], k: int, identify: Callable[[Any], str], tiers: Sequence[set[str]]
) -> list[Any]:
    """NSGA-II without clones. Each tier, a set of ids, is drawn on before the next, and the rest last."""
    left = {identify(individual): individual for individual in individuals}
    chosen: list[Any] = []
    for ids in [*tiers, set(left)]:
        members = [individual for name, individual in left.items() if name in ids]
        picked = tools.selNSGA2(members, k - len(chosen))
        chosen += picked
        for individual in picked:
            del left[identify(individual)]
    return list(islice(cycle(chosen), k))
