"""The settings under `evaluation`."""

from pydantic import Field

from gpnas.spec.section import Section


class EvaluationSettings(Section):
    work: float | None = Field(
        default=None, gt=0, description="Modelled core-seconds of final training. Default: 100, or what `time` allows."
    )
    promote: float = Field(
        default=0.22, ge=0, le=1, description="Share of the trained candidates that train on after the first rung."
    )
    inherit: bool = Field(
        default=False, description="Start each child from its parent's weights. It has shown no gain in minutes."
    )
    champions: int | None = Field(
        default=None, ge=1, description="How many of the best get the final. Default: by the cores and the forecasts."
    )
    join: bool = Field(default=True, description="With `gp` and `random`, join the best finalists where that gains.")
    cache_gib: float = Field(
        default=2.0, ge=0, description="Caps the cache of preprocessed images and frozen features."
    )
