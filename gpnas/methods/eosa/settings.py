"""The settings of the epidemic, and those that `--method eosa` adds to them."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from gpnas.errors import suggest
from gpnas.methods.eosa.epidemic import Rates
from gpnas.spec.candidate import Augmentation
from gpnas.spec.section import Section


class EpidemicSettings(Section):
    population: int = Field(default=12, ge=2, description="Individuals in all the compartments.")
    cycle: PositiveInt = Field(
        default=8, description="Epochs over which moves shrink to nothing, and then start again."
    )
    infections: PositiveInt | None = Field(default=None, description="Most new infections in an epoch.")
    rates: dict[str, NonNegativeFloat] = Field(
        default={}, description="Rates of Eq. 1 to 7 to fix; the rest are drawn."
    )
    incubation: float = Field(default=0.75, ge=0, le=1, description="Chance that one of the infected does not spread.")
    short_range: float = Field(default=0.1, gt=0, le=1, description="The size of a move that exploits (srate).")
    long_range: float = Field(default=0.7, gt=0, le=1, description="The size of one that explores (lrate).")
    displacement: PositiveFloat = Field(default=0.1, description="Scales an individual's movement (rho).")

    @field_validator("rates")
    @classmethod
    def _known_rates(cls, rates: dict[str, float]) -> dict[str, float]:
        for name in rates.keys() - set(Rates._fields):
            raise ValueError(f"unknown rate {name!r}{suggest(name, Rates._fields)}")
        return rates


class EosaSettings(EpidemicSettings):
    search: Literal["epidemic", "random"] = Field(
        default="epidemic", description="`random` is the control: the same first generation, and then fresh draws."
    )
    selection: Literal["nsga2", "paper"] = Field(
        default="nsga2", description="Of the leaders: NSGA-II over error, loss and cost, or the corrected reward."
    )
    leaders: PositiveInt = Field(default=3, description="How many NSGA-II picks.")
    moved: PositiveInt | None = Field(
        default=3, description="How many of a leader's genes an infection moves. With `null`, all, as in the paper."
    )
    epochs: PositiveInt | None = Field(default=None, description="Most epochs of the epidemic.")
    seeds: list[str] = Field(
        default=["bscb"],
        description="In the first generation: bundled files by name, yours by path, or `bscb(...)` texts.",
    )
    initial: PositiveInt | None = Field(
        default=None, description="Size of the first generation. Default: `population`."
    )
    preparing: float = Field(
        default=0.3, ge=0, le=1, description="Chance that a new individual's preprocessing or augmentation changes."
    )
    normalising: float = Field(
        default=0.25, ge=0, le=1, description="Chance that a draw on colour images starts with a stain normalisation."
    )
    augmentation: Augmentation | None = Field(default=None, description="Of every new draw. Default: any.")
    resolution: PositiveInt | None = Field(default=None, description="Caps the longer side. Default: a gene.")
    batch_norm: bool = Field(default=True, description="After each convolution. The paper has none.")
    batch_size: PositiveInt = Field(default=32, description="Of every network.")
    hidden_units: NonNegativeInt = Field(default=128, description="Of each dense layer but the last; 0 for none.")
    doubling: bool = Field(default=False, description="Each block has twice the filters of the one before.")
    rate_window: tuple[PositiveFloat, PositiveFloat] | None = Field(
        default=(0.1, 3.0), description="Learning rates to keep within, as multiples of the optimizer's default."
    )
