"""What the coordinator asks of a worker, and what comes back. Importing this loads no back end."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from gpnas.plugins import Source
from gpnas.registry import Catalogue
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.morphisms import Parent
from gpnas.spec.plan import Plan
from gpnas.spec.scores import Scores
from gpnas.spec.section import Section

BackendName = Literal["auto", "tensorflow", "jax", "torch"]
HUNG = " hung"
COMPILE_SECONDS = 180  # added to each time-out on a GPU, where a first compilation tunes its kernels
GALLERY = "gallery.json"  # in a saved model's folder: its pictures for the report


class TrainingSettings(Section):
    epochs: int | None = Field(
        default=None, ge=1, description="Train each candidate this long, once, in place of rungs."
    )
    final_epochs: int | None = Field(
        default=None, ge=1, description="With `epochs`: the best then train on, to this many epochs in all."
    )
    completed: int = Field(default=1, ge=1, description="How many of the best do so.")
    patience: int | None = Field(
        default=None,
        ge=1,
        description="Stop after this many epochs without a lower validation loss, or at chance accuracy.",
    )
    min_delta: float = Field(default=0.001, ge=0, description="The least fall in validation loss that counts.")
    schedule: Literal["triangle", "cosine", "constant"] = Field(
        default="triangle", description="Of the learning rate: `triangle`, `cosine` or `constant`."
    )
    layerwise: bool = Field(default=True, description="Scale each layer's learning rate to suit its size and kind.")
    solve_head: bool = Field(
        default=True, description="Start a network with a backbone from an output layer that is solved in closed form."
    )
    precision: Literal["auto", "float32"] = Field(
        default="auto", description="`auto` trains in 16 bits where that is faster. Models are saved in float32."
    )
    balance: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="How far [rare classes](histopathology.md#rare-classes) are repeated, from 0 to 1 (equal shares).",
    )
    fused_steps: int | None = Field(
        default=None, ge=1, description="With JAX, most steps in one compiled call. Default: 32 on a GPU, else 1."
    )
    label_smoothing: float = Field(default=0.1, ge=0, lt=1, description="Share of each label spread over all classes.")
    weight_decay: float = Field(
        default=0.05, ge=0, description="Decoupled decay of kernels, beside a layer's own L2 gene."
    )


@dataclass(frozen=True)
class RunContext:
    """Everything a worker needs to know about its run."""

    data: Path
    cache: Path
    checkpoints: Path
    cache_bytes: int
    workers: int
    training: TrainingSettings
    plugins: tuple[Source, ...] = ()
    weights: dict[str, Path] = field(default_factory=dict)  # by backbone
    measures: tuple[str, ...] = ()  # the objectives that are not scored unless asked for
    task: str = "classification"
    balanced: bool = False  # whether models are judged by balanced error
    backbones: Catalogue = field(default_factory=dict)  # those that the config names by their source


@dataclass(frozen=True)
class TrainJob:
    plan: Plan
    fidelity: Fidelity
    seed: int
    checkpoint: str  # name to save the weights under
    start_from: str | None = None
    timeout: float | None = None
    parent: Parent | None = None  # None if `start_from` is this candidate's own
    age: int = 0  # the samples that have gone into `start_from`


@dataclass(frozen=True)
class Trained:
    validation: Scores
    images: int
    samples: int
    seconds: dict[str, float]  # by phase: build, prepare, trace, train or solve, and score
    age: int = 0  # the samples of earlier training that it really began with
    right: str = ""  # with cross-validation, which of its answers were


@dataclass(frozen=True)
class ShipJob:
    """Save a trained candidate as a model that stands alone, and score what was saved."""

    plan: Plan
    checkpoint: str
    folder: Path
    tested: int  # images of the test split
    cores: int = 1
    images: int = 0  # a closed form that has no checkpoint is fitted on these
    factors: dict[str, float] = field(default_factory=dict)  # of a joined model: by each member's checkpoint


@dataclass(frozen=True)
class Device:
    speed: float  # relative to the cost model's reference core
    gpu: bool
    backend: str
    bfloat16: bool = False  # a CPU that trains in it, where it suits
    no_gpu: str = ""  # the back end's own account of why it has none


class Interrupted(Exception):
    """The coordinator asked for the job to be dropped."""


class TrialFailed(Exception):
    """A NaN loss, no memory, a time-out or a dead worker: the candidate's fault, not the run's."""


class Died(TrialFailed):
    """The worker ended in the middle of a job."""


class Hung(TrialFailed):
    """A preprocessing step never returned. The message starts with its name and HUNG."""
