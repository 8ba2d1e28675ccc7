"""Who survives."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from deap import tools


def select(individuals: Sequence[Any], k: int) -> list[Any]:
    """NSGA-II, by `fitness` alone. Of those with the same fitness, all but the last come after the rest.

    Alone it spreads a small population along the front, and breeds mostly from tiny networks. So the best on the
    first objective get half of the places first.
    """
    distinct = {one.fitness.wvalues: one for one in individuals}
    ranked = [distinct[values] for values in sorted(distinct, reverse=True)]
    chosen = ranked[: (leaders := (k + 1) // 2)]
    spread = tools.selNSGA2(ranked, min(k, len(ranked)))
    chosen += [one for one in spread if one.fitness.wvalues < ranked[:leaders][-1].fitness.wvalues]
    twins = [one for one in individuals if distinct[one.fitness.wvalues] is not one]
    return list(islice(cycle([*chosen, *twins][:k] if len(chosen) < k else chosen), k))
