"""Every setting of a run. docs/configuration.md is generated from these classes."""

import re
from typing import Any

from pydantic import Field, ValidationInfo, field_validator, model_validator

from gpnas.data.settings import DataSettings
from gpnas.errors import suggest
from gpnas.execution.cluster import ClusterSettings
from gpnas.methods import METHODS
from gpnas.methods.eosa.settings import EosaSettings
from gpnas.methods.gp import GpSettings
from gpnas.methods.morphism.settings import MorphismSettings
from gpnas.methods.sane.settings import SaneSettings
from gpnas.search.objectives import Limits
from gpnas.search.settings import EvaluationSettings
from gpnas.spec.candidate import digest
from gpnas.spec.section import Section
from gpnas.tasks import TASKS
from gpnas.training.jobs import BackendName, TrainingSettings

DEFAULT_SECONDS = 600.0
FIRST_DEFAULTS = {("evaluation", "inherit"): True, ("morphism", "controller"): "learned"}  # of those that have changed
UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SPAN = r"(\d+(?:\.\d+)?)\s*(min|[smhd])\s*"


class Settings(Section):
    data: DataSettings = Field(default_factory=DataSettings)
    method: str = Field(default="gp", description="`gp`, `random` as its control, `morphism`, `sane` or `eosa`.")
    task: str = Field(
        default="classification",
        description="With `sane`, also `generation` or `frame-prediction`; see [SANE](sane.md).",
    )
    time: float | None = Field(default=None, gt=0, description="For the whole command: 90s, 5m, 1h30m. Default: 10m.")
    trials: int | None = Field(
        default=None, ge=1, description="Candidates to search. Without `time` the run repeats exactly."
    )
    seed: int = Field(default=0, ge=0, description="Of the splits, the search and each training.")
    workers: int | None = Field(
        default=None,
        ge=1,
        le=1024,
        description="Default: one for each core, three for each GPU, or a cluster's threads.",
    )
    backend: BackendName = Field(
        default="auto", description="`auto` follows KERAS_BACKEND, or else prefers TensorFlow, and on a GPU JAX."
    )
    out: str | None = Field(
        default=None, description="The run directory, new or empty. Default: a new one under `runs/`."
    )
    objectives: list[str] | None = Field(
        default=None,
        min_length=1,
        description="Of error, balanced_error, loss, parameters, macs, latency and your own. The first picks `best`."
        " Default: error, or for [skewed classes](histopathology.md#rare-classes) balanced_error, and parameters.",
    )
    preprocessing: list[str] | None = Field(
        default=None, description="Steps and features, by name or family. Default: all."
    )
    layers: list[str] | None = Field(default=None, description="Layers, by name or family. Default: all.")
    backbones: list[str] | None = Field(
        default=None,
        description="By name, as `timm/NAME`, or as the path of a `.keras` file; see [backbones](backbones.md)."
        " Default: four built-in ones, if they can be fetched, and any that a seed names.",
    )
    exclude: list[str] = Field(default=[], description="Primitives of any kind to leave out, by name or family.")
    weights: str | None = Field(default=None, description="A folder of backbone weights, in place of Hugging Face.")
    plugins: list[str] = Field(default=[], description="Python files or modules that declare primitives.")
    limits: Limits = Field(default_factory=Limits)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    gp: GpSettings = Field(default_factory=GpSettings)
    morphism: MorphismSettings = Field(default_factory=MorphismSettings)
    sane: SaneSettings = Field(default_factory=SaneSettings)
    eosa: EosaSettings = Field(default_factory=EosaSettings)

    @field_validator("time", mode="before")
    @classmethod
    def _in_seconds(cls, value: Any) -> Any:
        if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
            return value
        if not re.fullmatch(f"({SPAN})+", value.strip().lower()):
            raise ValueError("write a duration such as 90s, 5m or 1h30m")
        return sum(float(number) * UNITS[unit] for number, unit in re.findall(SPAN, value.lower()))

    @field_validator("method", "task")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        if name not in (known := METHODS if info.field_name == "method" else TASKS):
            raise ValueError(f"choose one of {', '.join(known)}{suggest(name, known)}")
        return name

    @model_validator(mode="before")
    @classmethod
    def _held_out_if_asked(cls, tree: Any) -> Any:
        """Whoever sizes a split, or has trainings watch one, wants it kept."""
        data, training = (tree.get(key, {}) if isinstance(tree, dict) else None for key in ("data", "training"))
        if not isinstance(data, dict) or not isinstance(training, dict):
            return tree
        asked = data.get("test") or data.get("validation") or training.get("epochs") or training.get("patience")
        return {**tree, "data": {"cross_validate_below": 0, **data}} if asked else tree

    @model_validator(mode="after")
    def _supported_task(self) -> Settings:
        if self.task not in METHODS[self.method].tasks:
            able = " or ".join(name for name, method in METHODS.items() if self.task in method.tasks)
            raise ValueError(f"the method {self.method} does not support the task {self.task}: use {able}")
        return self

    @property
    def seconds(self) -> float | None:
        return self.time or (None if self.trials else DEFAULT_SECONDS)

    def fingerprints(self) -> dict[str, str]:
        """A digest of each setting that must not change while a run lasts."""
        free: Any = dict.fromkeys(("time", "trials", "workers", "out", "weights", "plugins", "cluster"), True)
        free |= {"data": {"path", "cache_gib", "cross_validate_below"}, "evaluation": {"cache_gib"}}
        # Defaults are left out, so that a release can add a setting and still resume older runs.
        given = self.model_dump(exclude=free, exclude_defaults=True)
        for (section, key), first in FIRST_DEFAULTS.items():
            given.setdefault(section, {}).pop(key, None)
            if (value := getattr(getattr(self, section), key)) != first:
                given[section][key] = value
        given = {key: own for key, own in given.items() if own != {}}
        given |= {f"{key}.{part}": own[part] for key, own in given.items() if isinstance(own, dict) for part in own}
        return {key: digest(value) for key, value in given.items()}
