"""The settings of `--method morphism`, and the constants that they leave to scale with the task."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from gpnas.spec.candidate import Augmentation, Optimizer
from gpnas.spec.section import Section

# The paper's figures as ratios: its cap to its first network, its threshold and unit to that cap, and the share
# of the error at 80% that is gone at 93%.
CAP_RATIO, THRESHOLD_SHARE, UNIT_SHARE, ANNEALED_SHARE = 30e6 / 373_834, 2 / 3, 1 / 30, 0.65


class MorphismSettings(Section):
    search: Literal["evolution", "random"] = Field(
        default="evolution", description="`random` is the control: the same first generation, and then fresh draws."
    )
    selection: Literal["nsga2", "paper"] = Field(
        default="nsga2", description="`nsga2` keeps a population; `paper` follows a single chain."
    )
    population: int = Field(default=6, ge=2, description="Survivors of each generation.")
    offspring: int | None = Field(default=None, ge=1, description="Children in each. Default: as for `gp`.")
    mating: float = Field(default=0.1, ge=0, le=1, description="Share of the children made by swapping stages.")
    preparing: float = Field(
        default=0.2, ge=0, le=1, description="Share of the mutations that change preprocessing or augmentation."
    )
    seeds: list[str] | None = Field(default=None, description="The first generation, as `morph(...)` texts.")
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] | None = Field(
        default=None, description="Of the first network's stages. Default: what the budget can train."
    )
    resolution: PositiveInt | None = Field(default=None, description="Caps the longer side. Default: likewise.")
    augmentation: Augmentation | None = Field(default=None, description="Of the first network. Default: several.")
    optimizer: Optimizer = Field(default="muon", description="Of every network.")
    learning_rate: PositiveFloat = Field(default=1.0, description="A multiple of the optimizer's default.")
    batch_size: PositiveInt = Field(default=64, description="Of every network.")
    pretraining: PositiveFloat = Field(default=1.0, description="The first networks train this many times as long.")
    controller: Literal["learned", "random"] = Field(
        default="random",
        description="How edits are chosen. `learned` is the paper's, and has shown no gain in minutes.",
    )
    self_editing: bool = Field(default=True, description="Let the controller grow and prune itself.")
    controller_rate: tuple[PositiveFloat, PositiveFloat] = Field(
        default=(5e-3, 1e-4), description="Its learning rate before and after annealing."
    )
    annealing: tuple[float, float] | None = Field(
        default=None, description="The accuracies between which that falls. Default: upward from the first network's."
    )
    size_cap: PositiveInt | None = Field(
        default=None, description="Parameters; penalised from two thirds of it. Default: 80 times the first network's."
    )
    patience: PositiveInt = Field(
        default=5, description="Generations without a new best, after which it grows and a chain returns to the best."
    )
    revert_reward: float = Field(default=-10, description="A chain undoes an edit whose reward is below this.")
    revert_drop: float = Field(
        default=0.04, ge=0, description="A chain this far below the best accuracy returns to it."
    )


@dataclass(frozen=True)
class Scale:
    """Sizes, in parameters, for the reward."""

    cap: float

    @classmethod
    def fit(cls, settings: MorphismSettings, first_parameters: int, limit: int) -> Scale:
        return cls(min(limit, settings.size_cap or CAP_RATIO * first_parameters))

    @property
    def threshold(self) -> float:
        return THRESHOLD_SHARE * self.cap

    @property
    def unit(self) -> float:
        return UNIT_SHARE * self.cap


def annealing_range(settings: MorphismSettings, first_accuracy: float) -> tuple[float, float]:
    return settings.annealing or (first_accuracy, first_accuracy + ANNEALED_SHARE * (1 - first_accuracy))
