"""The settings of `--method sane`. Its search space is data: cells, organs and the rules that connect them."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from gpnas.spec.candidate import Augmentation, Optimizer
from gpnas.spec.section import Section


class CellType(Section):
    new: str  # a core module and its affiliated ones: `convolution(32, 3) + batch_norm + relu`
    optional: list[str] = Field(default=[])  # the affiliated modules that a mutation may add or remove
    growth: dict[str, PositiveFloat] = Field(default={})  # the step of each gene of the core that may grow
    odds: dict[str, NonNegativeFloat] = Field(default={})  # of each of those genes, and of `modules`; 1 if not given
    followers: list[str] | None = None  # the types that may come next in an organ; any if not given


class Organ(Section):
    cells: list[str] = Field(min_length=1)  # the types that may be added
    odds: NonNegativeFloat = 1.0  # of being the one that gains a cell
    source: Literal["image", "noise"] = "image"  # the organs of one source form a chain, in their order
    minimal: list[str] = Field(default=[])  # its cells in the first generation
    pinned: list[Literal["first", "last"]] = Field(default=[])  # the ends that keep their minimal type
    closing: str | None = None  # modules that always end it
    weights: dict[str, NonNegativeFloat] = Field(default={})  # of each type of cell, in the distance between genotypes


class SaneSettings(Section):
    cells: dict[str, CellType] = Field(default={}, description="Cell types, beside or in place of the task's own.")
    organs: dict[str, Organ] | None = Field(default=None, description="All the organs, in order. Default: the task's.")
    seeds: list[str] | None = Field(
        default=None, description="The first generation: bundled files by name, yours by path, or `body(...)` texts."
    )
    search: Literal["evolution", "random"] = Field(
        default="evolution", description="`random` is the control: the same first generation, and then fresh draws."
    )
    selection: Literal["nsga2", "paper"] = Field(
        default="nsga2", description="Within a species. `paper` ranks by the first objective alone, and keeps clones."
    )
    initial: PositiveInt = Field(default=4, description="Minimal networks in the first generation.")
    ceiling: PositiveInt = Field(default=8, description="Most survivors of a generation.")
    generations: PositiveInt | None = Field(default=None, description="Most generations.")
    species: PositiveInt = Field(default=5, description="Most species that survive.")
    fewest_species: PositiveInt | None = Field(
        default=None, description="If set, that limit falls to this, by one with each complete training."
    )
    distance: PositiveFloat = Field(default=1.0, description="Genotypes closer than this may share a species.")
    adding: float = Field(default=0.55, ge=0, le=1, description="Chance that a clone gains a cell, in each round.")
    modifying: float = Field(default=0.45, ge=0, le=1, description="Chance that one of its cells is modified.")
    mating: float = Field(default=0.1, ge=0, le=1, description="Chance that it swaps an organ.")
    preparing: float = Field(
        default=0.15, ge=0, le=1, description="Chance that a classifier's preprocessing or augmentation changes."
    )
    rounds: tuple[PositiveInt, PositiveInt] = Field(default=(1, 1), description="TpG: its start and its step.")
    clones: tuple[PositiveInt, PositiveInt, PositiveInt] = Field(
        default=(1, 1, 2), description="NpI: its start, step and limit."
    )
    train_rate: float = Field(default=1.0, gt=0, le=1, description="Share of a species' unscored members to train.")
    threshold: float | None = Field(
        default=None, description="A new best whose first objective is below this is trained completely at once."
    )
    goal: float | None = Field(default=None, description="The search ends when that training gets below this.")
    resolution: PositiveInt = Field(default=64, description="Caps the longer side of a classifier's images.")
    augmentation: Augmentation | None = Field(default=None, description="Of the first networks. Default: several.")
    optimizer: Optimizer | None = Field(default=None, description="Of every network. Default: the task's.")
    learning_rate: PositiveFloat | None = Field(default=None, description="A multiple of the optimizer's default.")
    batch_size: PositiveInt | None = Field(default=None, description="Of every network. Default: the task's.")
    stride_to_size: bool = Field(
        default=True, description="A generator's last layer strides up to the image's size. The paper's has stride 1."
    )
