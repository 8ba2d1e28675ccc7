"""Each task builds, trains, scores and predicts in its own way, behind the interface in `base`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpnas.training.tasks.base import Practice


def practice_for(task: str) -> type[Practice]:
    """Loads Keras."""
    return import_module(f"gpnas.training.tasks.{task.replace('-', '_')}").PRACTICE
