"""What the evaluator needs of an individual, whatever its method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpnas.search.objectives import Fitness
from gpnas.spec.candidate import Candidate


@dataclass(frozen=True, eq=False)
class Ancestor:
    """A claim on a scored candidate's weights. Clones share it, and the weights may go when the last one does."""

    id: str
    labels: Sequence[str] | None

    def __deepcopy__(self, memo: dict[int, Any]) -> Ancestor:
        return self


class Genome:
    """`str` gives its text."""

    fitness: Fitness
    ancestor: Ancestor | None = None  # what it was when last evaluated, so that any operator's child inherits
    stretch: float = 1.0  # multiplies the length of its first training
    notes: Mapping[str, Any] = {}  # the method's own record, for the journal
    operators: Sequence[str] = ()  # that made it
    birth: tuple[str, str | None] = "evolved", None  # its origin, and its text then

    def candidate(self) -> Candidate:
        raise NotImplementedError

    def labels(self) -> Sequence[str] | None:
        """A lasting name for each input and layer. Without them, layers are matched by likeness."""
        return None

    def born(self, origin: str) -> Self:
        self.birth = origin, str(self)
        return self

    def lineage(self) -> tuple[str, list[str]]:
        """Its origin and operators. Judged by its text, since DEAP's own operators change it without saying so."""
        origin, text = self.birth
        return (origin, []) if str(self) == text else ("evolved", list(self.operators))
