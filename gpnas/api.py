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
from gpnas.exporting import write_export
from gpnas.files import write_text
from gpnas.methods import METHODS
from gpnas.methods.eosa.strategy import EosaStrategy as EosaStrategy
from gpnas.run.directory import Result, RunDirectory, locate
from gpnas.run.report import report_on
from gpnas.run.session import Session
from gpnas.training.models import open_model
from gpnas.trust import is_trusted, remember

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
    **changes: Any,
) -> Result:
    """Go on with a run. `time` or `trials` is a new total budget; `data` says where its data is now.

    Of the other settings, only those that say where it runs may change, such as `workers` and `cluster`.
    """
    started, run = started or monotonic(), RunDirectory.existing(directory)
    arrays, path = _arrays_or_path(_grouped(data, groups))
    budget = {key: value for key, value in (("time", time), ("trials", trials)) if value is not None}
    settings = configs.load(run.config, {**changes, **budget, **path})
    if run.decisions.exists() and Decisions.read(run.decisions).is_complete(settings.seconds, settings.trials):
        return Result.read(directory)
    sources, address = plugins.read(run.plugins, trust), settings.cluster.address
    if address and address == configs.load(run.config, {}).cluster.address and not (trust or is_trusted(address)):
        raise UserError(
            f"this run would send the data to {address}, and run what comes back. Pass --trust (trust=True in Python)"
            " if that scheduler is yours, or --set cluster.address=null to go on here"
        )
    if address:
        remember(address)
    with Session(run, settings, sources, progress_display(progress), started, arrays) as session:
        write_text(run.config, configs.dump(settings))
        return session.search()


def load(directory: str | Path, pick: str | None = None, trust: bool = False) -> Any:
    """An exported model, or a run's best or `pick`. `trust` allows someone else's plug-ins to run."""
    return open_model(*locate(directory, pick), trust)


def export(
    directory: str | Path,
    out: str | Path,
    *,
    pick: str | None = None,
    format: str = "keras",
    int8: bool = False,
    data: Any = None,
    groups: Any = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Write a model as a folder that runs without gpnas, and return its check. `data` says where the run's is now."""
    return write_export(Result.read(directory), Path(out), pick, format, int8, _grouped(data, groups), trust)


def report(*directories: str | Path, out: str | Path | None = None) -> Path:
    """Write a run's report again, or compare several runs."""
    return report_on(directories, out)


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
        plugins.store(sources, run.plugins)
        write_text(run.config, configs.dump(settings))  # last, as it says that the run can be resumed
        if settings.cluster.address:
            remember(settings.cluster.address)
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
