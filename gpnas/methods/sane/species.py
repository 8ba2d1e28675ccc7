"""Speciation (Algorithm 1), quotas (Equation 5), and the pace of the search (Equations 3 and 4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpnas.methods.sane.settings import SaneSettings


@dataclass
class Species:
    number: int
    representative: Any
    members: list[Any] = field(default_factory=list)


class Speciation:
    def __init__(self, distance: Callable[[Any, Any], float], threshold: float) -> None:
        self.distance, self.threshold = distance, threshold
        self.species: list[Species] = []
        self._founded = 0

    def divide(self, people: Sequence[Any]) -> list[Species]:
        """Each species takes the nearest as its representative, or dies. Then each joins the nearest, or founds one."""
        living = []
        for old in self.species:
            if nearest := self._nearest(old.representative, people, lambda one: one):
                living.append(Species(old.number, nearest[0]))
        for one in people:
            if not (nearest := self._nearest(one, living, lambda species: species.representative)):
                nearest, self._founded = [Species(self._founded, one)], self._founded + 1
                living += nearest
            nearest[0].members.append(one)
        self.species = [species for species in living if species.members]
        return self.species

    def _nearest(self, one: Any, others: Sequence[Any], genotype: Callable[[Any], Any]) -> list[Any]:
        """Those within the threshold, nearest first."""
        gaps = [(self.distance(one, genotype(other)), at) for at, other in enumerate(others)]
        return [others[at] for gap, at in sorted(gaps) if gap < self.threshold]


def quotas(sizes: Sequence[int], ceiling: int) -> list[int]:
    """In proportion, by largest remainder. Each gets one at least, so there must be no more species than places."""
    if sum(sizes) <= ceiling:
        return list(sizes)
    exact = [ceiling * size / sum(sizes) for size in sizes]
    places = [1] * len(sizes)
    for _ in range(ceiling - len(sizes)):
        places[max(range(len(sizes)), key=lambda at: exact[at] - places[at])] += 1
    return places


class Pace:
    """While nothing improves, vary each clone for more rounds (TpG), and then make more clones (NpI)."""

    def __init__(self, settings: SaneSettings) -> None:
        self.settings = settings
        self.rounds, self.clones = settings.rounds[0], settings.clones[0]

    def adapt(self, improved: bool) -> None:
        (first, step), (_, clone_step, most_clones) = self.settings.rounds, self.settings.clones
        if not improved and self.rounds > self.clones:
            self.rounds, self.clones = first, min(self.clones + clone_step, most_clones)
        else:
            self.rounds = first if improved else self.rounds + step
