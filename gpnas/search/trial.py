"""What the search asks for, and what it is told."""

from dataclasses import dataclass, field, replace
from typing import Any

from gpnas.spec.fidelity import Fidelity
from gpnas.spec.morphisms import Parent
from gpnas.spec.plan import Plan
from gpnas.spec.scores import ERRORS, LOSSES, SMOOTH_ERROR, Scores

SCREEN, PROMOTED, PLAYOFF, FINAL = range(4)
SCORERS = CLOSED_FORM, GRADIENT = "closed-form", "gradient"


def scorer_of(plan: Plan) -> str:
    return CLOSED_FORM if plan.branches else GRADIENT


@dataclass(frozen=True)
class Entry:
    """A candidate as it entered the search."""

    id: str
    number: int  # in order of submission
    generation: int
    expression: str
    origin: str  # seed, random or evolved
    operators: list[str]
    parameters: int
    macs: int
    pretrained: bool
    candidate: dict[str, Any]  # empty for a closed form's screening, to keep the journal small
    parent: str | None  # what it was cloned from
    notes: dict[str, Any]
    scorer: str = field(default=GRADIENT, kw_only=True)


@dataclass(frozen=True)
class Trial(Entry):
    """One scoring of a candidate."""

    rung: int
    started: float  # seconds into the run
    ended: float
    error: str | None = None
    validation: Scores = field(default_factory=dict)
    images: int = 0
    samples: int = 0
    age: int = 0  # samples of earlier training, its own or its ancestors', in the weights that it began with
    head_start: float = 1.0  # a fitness has its error times this, so that age or luck does not pass for merit
    seconds: dict[str, float] = field(default_factory=dict)
    cores: int = 1
    right: str = ""  # see scoring.optimism

    @property
    def name(self) -> str:
        return f"{self.id}-{self.rung}"

    @property
    def has_weights(self) -> bool:
        return not self.error and (self.scorer == GRADIENT or (self.scorer == CLOSED_FORM and self.rung >= PLAYOFF))

    def on_merit(self) -> Trial:
        """With its head start taken out of its scores."""
        if self.head_start == 1:
            return self
        scores, factor = dict(self.validation), self.head_start
        scores |= {name: max(0.0, 1 - factor * (1 - scores[name])) for name in ERRORS.values() if name in scores}
        scores |= {name: factor * scores[name] for name in (*LOSSES, SMOOTH_ERROR) if name in scores}
        return replace(self, validation=scores)


@dataclass(frozen=True)
class Order:
    entry: Entry
    plan: Plan
    rung: int
    fidelity: Fidelity
    start_from: Trial | None = None
    parent: Parent | None = None  # if `start_from` is another candidate's
    work: float = 0.0  # modelled, with building and tracing
    slope: float = 0.0  # of its kind's learning curve, as known when it was ordered

    @property
    def name(self) -> str:
        return f"{self.entry.id}-{self.rung}"
