"""The kinds of problem, as far as planning and ranking need to know them. training/tasks/ does the work."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

TaskName = Literal["classification", "generation", "frame-prediction"]
LOSSES = ("loss", "bce", "fid", "frechet")  # scores that fall towards 0; every trial has at least one
FID_BACKBONE, FID_SIDE = "inception_v3", 299
FID_SECONDS = 0.35  # modelled, for one image


@dataclass(frozen=True)
class Task:
    name: TaskName
    errors: tuple[str, ...]  # the objectives that say how good a model is
    defaults: dict[str, Any] = field(default_factory=dict)  # settings that differ from those of classification
    passes: int = 1  # a training sample costs this many times what a classifier of the same layers would
    bulk: int = 1  # an example counts for this many images, in the lengths of trainings and the numbers scored
    learning: float = 1.0  # how steeply the error falls with training, relative to a classifier's
    most_scored: int | None = None  # examples of a split

    @property
    def labelled(self) -> bool:
        return self.name == "classification"


CLASSIFICATION = Task("classification", ("error", "balanced_error", "loss"))
GENERATION = Task(
    "generation",
    ("frechet", "fid"),
    {"objectives": ["frechet", "parameters"], "data": {"max_side": 64, "max_validation": 1000}},
    passes=3,
    learning=3.0,
    most_scored=1000,
)
FRAME_PREDICTION = Task(
    "frame-prediction",
    ("bce",),
    {"objectives": ["bce", "parameters"], "data": {"max_side": 64, "max_validation": 512}},
    bulk=16,
    learning=0.3,
)
TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, GENERATION, FRAME_PREDICTION)}


def loss_of(scores: Mapping[str, float]) -> float:
    return next(scores[name] for name in LOSSES if name in scores)
