"""The Python interface. Keywords are the config's keys."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from deap import base

from gpnas import config as configs
from gpnas import plugins
from gpnas.data.sources import are_roots
from gpnas.display import progress_display
from gpnas.errors import UserError
from gpnas.evaluation.budget import Decisions
from gpnas.files import write_text
from gpnas.methods import METHODS
from gpnas.methods.eosa.strategy import EosaStrategy as EosaStrategy
from gpnas.run.directory import Result, RunDirectory
from gpnas.run.session import Session

Config = str | Path | None


def search(
    data: Any = None, *, groups: Any = None, config: Config = None, progress: bool = True, **settings: Any
) -> Result:
    """Search for models. `data` is a path or several, a data set's name, or an (images, labels) pair.

    With a pair, `groups` names each image's patient, and no patient is then on two sides of a split.
    """
    with new_session(_grouped(data, groups), config, progress, settings, monotonic()) as session:
        return session.search()


def train(expression: str, data: Any = None, **settings: Any) -> Result:
    """Train one genome of any method, as the winner of a search would be."""
    return search(data, **{**settings, **single_tree(expression)})


def resume(
    directory: str | Path,
    *,
    time: str | float | None = None,
    trials: int | None = None,
    data: Any = None,
    groups: Any = None,
    trust: bool = False,
    progress: bool = True,
    started: float | None = None,
) -> Result:
    """Go on with a run. `time` or `trials` is a new total budget; `data` says where its data is now."""
    started, run = started or monotonic(), RunDirectory.existing(directory)
    arrays, path = _arrays_or_path(_grouped(data, groups))
    budget = {key: value for key, value in (("time", time), ("trials", trials)) if value is not None}
    settings = configs.load(run.config, {**budget, **path})
    if run.decisions.exists() and Decisions.read(run.decisions).is_complete(settings.seconds, settings.trials):
        return Result.read(directory)
    sources = plugins.read(run.plugins, trust)
    with Session(run, settings, sources, progress_display(progress), started, arrays) as session:
        write_text(run.config, configs.dump(settings))
        return session.search()


def load(directory: str | Path, pick: str | None = None, trust: bool = False) -> Any:
    """A run's best model, or the one on its front whose id is `pick`. `trust` allows someone else's plug-ins to run."""
    return Result.read(directory).load(pick, trust)


@contextmanager
def toolbox(
    method: str = "gp",
    data: Any = None,
    *,
    groups: Any = None,
    config: Config = None,
    progress: bool = False,
    **settings: Any,
) -> Iterator[base.Toolbox]:
    """A DEAP toolbox for a loop of your own. It seeds `random`; `toolbox.finish(people)` trains their front."""
    data, settings = _grouped(data, groups), {**settings, "method": method}
    with new_session(data, config, progress, settings, monotonic(), own_loop=True) as session:
        box = session.toolbox()
        box.register("finish", session.finish)
        yield box


def single_tree(expression: str) -> dict[str, Any]:
    """The settings under which a search trains this genome and no other."""
    name = next((name for name, method in METHODS.items() if expression.lstrip().startswith(f"{method.form}(")), "gp")
    return {"method": name, f"{name}.seeds": [expression], "gp.initial": 1, "eosa.initial": 1, "trials": 1}


@contextmanager
def new_session(
    data: Any, config: Config, progress: bool, overrides: dict[str, Any], started: float, own_loop: bool = False
) -> Iterator[Session]:
    arrays, path = _arrays_or_path(data)
    settings = configs.load(config, {**overrides, **path})
    if arrays is None and settings.data.path is None:
        raise UserError("no data: give --data, or `data` in the config")
    if own_loop and not settings.time:  # the user's loop sets the length, so there is no clock to keep
        settings = settings.model_copy(update={"trials": settings.trials or 1})
    sources = plugins.gather(settings.plugins)
    existed = settings.out is not None and Path(settings.out).exists()
    run = RunDirectory.create(settings.out)
    try:
        write_text(run.config, configs.dump(settings))
        plugins.store(sources, run.plugins)
        with Session(run, settings, sources, progress_display(progress), started, arrays) as session:
            yield session
    except UserError:
        # A mistake found before any training leaves nothing behind to block the corrected command.
        if not run.journal.exists() or not run.journal.stat().st_size:
            for entry in list(run.path.iterdir()) if existed else [run.path]:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise


def _grouped(data: Any, groups: Any) -> Any:
    if groups is None:
        return data
    if not isinstance(data, tuple | list) or len(data) != 2 or are_roots(data):
        raise UserError("groups= goes with an (images, labels) pair; for a folder or a manifest, set data.group")
    return (*data, groups)


def _arrays_or_path(data: Any) -> tuple[Any, dict[str, Any]]:
    if data is None or isinstance(data, str | Path | dict) or are_roots(data):
        return None, {} if data is None else {"data": data}
    if not isinstance(data, np.ndarray) and (not isinstance(data, tuple | list) or len(data) not in (2, 3)):
        raise UserError(
            f"data must be a path, a data set's name or an (images, labels) pair, not {type(data).__name__}"
        )
    return data, {"data.path": None}
