"""Choose the primitives that a run searches, and check the user's own before it starts."""

import ast
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from gpnas.data.pretrained import WeightsUnavailable, locate
from gpnas.errors import InvalidCandidate, UserError, suggest
from gpnas.execution.probes import Probes
from gpnas.methods import METHODS
from gpnas.methods.gp import newcomers
from gpnas.registry import Catalogue, Primitive, built_in
from gpnas.run.named_backbones import tree_name
from gpnas.run.settings import Settings
from gpnas.search.objectives import COSTS
from gpnas.spec.branches import FAMILY, POOLED
from gpnas.spec.candidate import Params
from gpnas.spec.plan import LayerProbe
from gpnas.spec.scores import FID_BACKBONE
from gpnas.tasks import TASKS
from gpnas.trees.seeds import read_seeds
from gpnas.trees.space import FIRST_BACKBONE
from gpnas.types import Outcome, Shape

KEYS = {"preprocessing": ("preprocessing", "feature"), "layers": ("layer",), "backbones": ("backbone",)}


def choose(catalogue: Catalogue, settings: Settings, earlier: Collection[str] = ()) -> Catalogue:
    """A resumed run keeps the backbones that it had `earlier`, whatever the default is now."""
    task = TASKS[settings.task]
    own = [name for name, entry in catalogue.items() if entry.kind == "objective" and task.labelled]
    objectives = [*task.errors, *COSTS, *own]
    for name in settings.objectives or ():
        if name not in objectives:
            raise UserError(f"objectives: {name!r} is not one of {', '.join(objectives)}")
    dropped = set(excluded := _matching(catalogue.values(), settings.exclude, "exclude"))
    for key, kinds in KEYS.items():
        group = [entry for entry in catalogue.values() if entry.kind in kinds]
        if (names := getattr(settings, key)) is None:
            optional = {entry.name for entry in group if entry.pretrained and not entry.pretrained.default}
            dropped |= optional and optional - {*earlier, *_named(_seed_trees(settings))}
        else:
            dropped |= {entry.name for entry in group} - _matching(group, list(map(tree_name, names)), key)
    if settings.layers == []:  # which leaves just what needs no training
        dropped -= {name for name, entry in catalogue.items() if entry.family == FAMILY} - excluded
    if settings.training.epochs:
        dropped |= {name for name, entry in catalogue.items() if entry.family == FAMILY}
    if not METHODS[settings.method].pretrained:  # nothing need be downloaded
        dropped |= {name for name, entry in catalogue.items() if entry.pretrained}
    elif settings.backbones is None and (named := _only_named(settings)) is not None:
        dropped |= {name for name, entry in catalogue.items() if entry.pretrained and name not in named}
    dropped -= {FID_BACKBONE} if "fid" in (settings.objectives or ()) else set()
    return {name: entry for name, entry in catalogue.items() if name not in dropped}


def _only_named(settings: Settings) -> set[str] | None:
    """The names in the seed trees, if the search will not go beyond those."""
    trees, gp = _seed_trees(settings), settings.gp
    unvaried = settings.method == "gp" and gp.generations == 0 and not newcomers(gp) and not gp.initial
    if not unvaried and (settings.trials or len(trees) + 1) > len(trees):
        return None
    return _named(trees)


def _seed_trees(settings: Settings) -> list[ast.expr]:
    return [tree for source in settings.gp.seeds for tree in read_seeds(source)]


def _named(trees: list[ast.expr]) -> set[str]:
    names = {getattr(node, "id", getattr(node, "value", None)) for tree in trees for node in ast.walk(tree)}
    return {name for name in names if isinstance(name, str)} | ({FIRST_BACKBONE} if POOLED in names else set())


def _matching(entries: Iterable[Primitive], names: list[str], key: str) -> set[str]:
    entries = list(entries)
    known = {label for entry in entries for label in (entry.name, entry.family)}
    for name in names:
        if name not in known:
            raise UserError(f"{key}: no primitive or family {name!r}{suggest(name, known)}; see `gpnas primitives`")
    return {entry.name for entry in entries if entry.name in names or entry.family in names}


def fetch_weights(
    chosen: Catalogue, settings: Settings, required: bool, progress: bool
) -> tuple[dict[str, Path], list[str]]:
    """Each backbone's file, and a warning if any is left out. One that is required is an error instead."""
    paths, missing, folder = {}, {}, Path(settings.weights) if settings.weights else None
    for name, entry in chosen.items():
        try:
            if entry.pretrained:
                paths[name] = locate(entry.pretrained, folder, progress).absolute()
        except WeightsUnavailable as error:
            if required or entry is not built_in().get(name):
                raise UserError(f"backbone {name}: {error}") from error
            missing[name] = error
    if missing and settings.weights and not paths:
        raise UserError(str(next(iter(missing.values()))))
    return paths, [f"searched without {', '.join(missing)}: {error}" for error in list(missing.values())[:1]]


def check_plugins(chosen: Catalogue, image: Shape, probes: Probes) -> None:
    """Try each of the user's primitives once, so that a faulty one is named before any training."""
    checks: dict[str, Callable[[Primitive], object]] = {
        "preprocessing": lambda entry: _check_step(entry, image, probes),
        "feature": lambda entry: _check_step(entry, image, probes),
        "layer": lambda entry: _check_layer(entry, _usual(entry), [(16, 16, 8), (32,)], probes.layer),
        "backbone": lambda entry: _check_layer(
            entry, (("stage", 0), ("trainable", False)), [(96, 96, 3)], probes.layer
        ),
        "objective": _check_objective,
    }
    for name, entry in chosen.items():
        try:
            if entry is not built_in().get(name) and entry.kind in checks:
                checks[entry.kind](entry)
        except Exception as error:
            reason = error if isinstance(error, UserError) else repr(error)
            raise UserError(f"the {entry.kind} primitive {name!r} is faulty: {reason}") from error


def _usual(entry: Primitive) -> Params:
    return tuple((gene.name, gene.typical) for gene in entry.genes)


def _check_step(entry: Primitive, image: Shape, probes: Probes) -> None:
    probes.step(entry.name, _usual(entry), tuple(image if role == "image" else (32,) for role in entry.inputs))


def _check_layer(entry: Primitive, params: Params, shapes: list[Shape], probe_layer: LayerProbe) -> None:
    """A layer need only take one of the shapes."""
    errors = []
    for shape in shapes:
        inputs = (shape,) * len(entry.inputs)
        try:
            real = probe_layer(entry.name, params, inputs)
        except InvalidCandidate as error:
            errors.append(error)
            continue
        ruled = entry.shape(*inputs, **dict(params)) if entry.shape else real
        if (tuple(ruled.shape), ruled.parameters) != real[:2]:
            raise UserError(f"its rule gives (shape, parameters) = {ruled[:2]} for {shape}, but it builds {real[:2]}")
        return
    raise errors[0]


def _check_objective(entry: Primitive) -> None:
    labels = np.arange(8) % 2
    probabilities = np.random.default_rng(0).dirichlet((1, 1), len(labels))
    float(entry.function(Outcome(labels, probabilities, ("a", "b"), 1, 1)))
