"""What planning and ranking need to know of a kind of problem. Each is defined in gpnas/tasks/."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Task:
    name: str
    errors: tuple[str, ...]  # the objectives that say how good a model is
    model: Any  # the class of its trained models
    procedure: Any  # the class that builds, trains and scores them
    defaults: dict[str, Any] = field(default_factory=dict)  # settings that differ from the usual ones
    labelled: bool = False  # each image has a class
    sequences: bool = False  # an example is a sequence of frames
    passes: int = 1  # a training sample costs this many times what a classifier of the same layers would
    bulk: int = 1  # an example counts for this many images, in the lengths of trainings and the numbers scored
    learning: float = 1.0  # how steeply the error is at first expected to fall, relative to a classifier's
    most_scored: int | None = None  # examples of a split
