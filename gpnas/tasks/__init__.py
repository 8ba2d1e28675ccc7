"""The kinds of problem. Each module here defines one, as `TASK`, and imports Keras only inside what a worker calls."""

import pkgutil
from importlib import import_module
from pathlib import Path

from gpnas.files import read_versioned
from gpnas.runtime.predictor import PIPELINE
from gpnas.spec.tasks import Task
from gpnas.training.model import Model

_modules = [import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
TASKS: dict[str, Task] = {module.TASK.name: module.TASK for module in _modules}


def open_model(folder: Path, plugin_folder: Path, trust: bool) -> Model:
    return TASKS[read_versioned(folder / PIPELINE)["task"]].model.open(folder, plugin_folder, trust)
