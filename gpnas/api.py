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
from gpnas.data.sources import are_roots, gathered
from gpnas.display import progress_display
from gpnas.errors import UserError
from gpnas.execution.budget import Decisions
from gpnas.execution.journal import read_trials
from gpnas.exporting import write_export
from gpnas.files import write_text
from gpnas.methods import METHODS
from gpnas.methods.eosa.strategy import EosaStrategy as EosaStrategy
from gpnas.run.directory import Result, RunDirectory, locate
from gpnas.run.report import report_on
from gpnas.run.session import Session
from gpnas.run.settings import Settings
from gpnas.spec.joined import JOINED
from gpnas.tasks import open_model
from gpnas.trees.seeds import read_seeds
from gpnas.trust import is_trusted, remember

Config = str | Path | None


def search(
    data: Any = None,
    *,
    groups: Any = None,
    config: Config = None,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> Result:
    """Search for models. `data` is a path or several, a data set's name, or an (images, labels) pair.

    With a pair, `groups` names each image's patient, and no patient is then on two sides of a split.
    `trust` allows the plug-ins and the cluster that the config of someone else's run names.
    """
    with new_session(_grouped(data, groups), config, progress, settings, monotonic(), trust) as session:
        return session.search()


def train(expression: str, data: Any = None, **settings: Any) -> Result:
    """Train one genome of any method, as the winner of a search would be."""
    return search(data, **{**settings, **single_tree(expression)})


def resume(
    directory: str | Path,
    *,
    time: str | float | None = None,
    trials: int | str | None = None,
    data: Any = None,
    groups: Any = None,
    trust: bool = False,
    progress: bool = True,
    started: float | None = None,
    **changes: Any,
) -> Result:
    """Go on with a run. `time` or `trials` is a new total, or as "+30s" an extension; `data` is where its data is now.

    Of the other settings, only those that say where it runs may change, such as `workers` and `cluster`.
    """
    started, run = started or monotonic(), RunDirectory.existing(directory)
    arrays, path = _arrays_or_path(_grouped(data, groups))
    budget = {key: _total(run, key, own) for key, own in (("time", time), ("trials", trials)) if own is not None}
    if not run.index.exists():  # gpnas 0.1 wrote its own default into every config
        changes = {"data.cache_gib": 0, **changes}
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
    trust: bool = False,
    **settings: Any,
) -> Iterator[base.Toolbox]:
    """A DEAP toolbox for a loop of your own. It seeds `random`; `toolbox.finish(people)` trains their front."""
    data, settings = _grouped(data, groups), {**settings, "method": method}
    with new_session(data, config, progress, settings, monotonic(), trust, own_loop=True) as session:
        box = session.toolbox()
        box.register("finish", session.finish)
        yield box


def single_tree(expression: str) -> dict[str, Any]:
    """The settings under which a search trains this genome and no other."""
    form = expression.lstrip().partition("(")[0]
    name = next((name for name, method in METHODS.items() if form in method.forms), "gp")
    count = len(read_seeds(expression)) if form == JOINED else 1
    settings = {"method": name, f"{name}.seeds": [expression], "gp.initial": count, "eosa.initial": 1, "trials": count}
    return settings | ({"evaluation.champions": count} if count > 1 else {})


@contextmanager
def new_session(
    data: Any,
    config: Config,
    progress: bool,
    overrides: dict[str, Any],
    started: float,
    trust: bool,
    own_loop: bool = False,
) -> Iterator[Session]:
    arrays, path = _arrays_or_path(data)
    settings = configs.load(config, {**overrides, **path})
    if arrays is None and settings.data.path is None:
        raise UserError("no data: give --data, or `data` in the config")
    if own_loop and not settings.time:  # the user's loop sets the length, so there is no clock to keep
        settings = settings.model_copy(update={"trials": settings.trials or 1})
    if not trust:
        _refuse_strangers(config, settings)
    sources = plugins.gather(settings.plugins)
    existed = settings.out is not None and Path(settings.out).exists()
    run = RunDirectory.create(settings.out)
    try:
        plugins.store(sources, run.plugins)
        write_text(run.config, configs.dump(settings))  # last, as it says that the run can be resumed
        for choice in _choices(settings):
            remember(choice)
        with Session(run, settings, sources, progress_display(progress), started, arrays) as session:
            yield session
    except UserError:
        # A mistake found before any training leaves nothing behind to block the corrected command.
        if not run.journal.exists() or not run.journal.stat().st_size:
            for entry in list(run.path.iterdir()) if existed else [run.path]:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise


def _choices(settings: Settings) -> dict[str, str]:
    """What needs a user's consent, by the text under which it is recorded."""
    choices = {f"plug-in {name}": f"run the plug-in {name}" for name in settings.plugins}
    address = settings.cluster.address
    return choices | ({address: f"send the data to {address}"} if address else {})


def _refuse_strangers(config: Config, settings: Settings) -> None:
    """A config that you write is your word. One that a run wrote is the word of whoever made that run."""
    if config and configs.is_from_a_run(config):
        its, wanted = _choices(configs.load(config, {})), _choices(settings)
        if unasked := [act for key, act in its.items() if key in wanted and not is_trusted(key)]:
            raise UserError(
                f"{config} is from a run that you did not make, and would {' and '.join(unasked)}. Pass --trust"
                " (trust=True in Python) to allow that, or --set 'plugins=[]' --set cluster.address=null"
            )


def _total(run: RunDirectory, key: str, given: Any) -> Any:
    """An extension comes on top of the present budget, or of what has been spent if that is more."""
    if not isinstance(given, str) or not given.startswith("+"):
        return given
    settings, more = configs.load(run.config, {}), getattr(configs.load(None, {key: given[1:]}), key)
    trials = read_trials(run.journal)
    if key == "trials":
        return max(settings.trials or 0, sum(not trial.rung for trial in trials)) + more
    elapsed = Decisions.read(run.decisions).elapsed if run.decisions.exists() else 0
    return max(settings.seconds or 0, elapsed, *(trial.ended for trial in trials)) + more


def _grouped(data: Any, groups: Any) -> Any:
    data = gathered(data)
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
