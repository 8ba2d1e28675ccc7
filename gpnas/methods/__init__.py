"""The search methods. Each is a group of settings, a toolbox and a loop; none imports another."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from deap import base

from gpnas.methods import eosa, gp, morphism, sane
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.genome import Genome
from gpnas.registry import Catalogue
from gpnas.search.objectives import Objectives
from gpnas.search.trial import Trial
from gpnas.spec.joined import JOINED
from gpnas.tasks import TASKS


class Method(NamedTuple):
    section: str  # the config key of its settings
    check: Callable[[Any, Catalogue, Catalogue, str], None]  # takes the chosen primitives, all of them, and the task
    toolbox: Callable[[Any, Catalogue, Evaluator], base.Toolbox]
    search: Callable[[Any, base.Toolbox, int], None]  # takes the children a generation that keep the workers busy
    forms: tuple[str, ...]  # the names that its genomes' text may start with
    tasks: tuple[str, ...] = ("classification",)
    pretrained: bool = False  # whether it can use backbones
    rank: Callable[[Any, Objectives, Sequence[Trial]], list[Trial]] | None = None  # for `training.completed`
    read: Callable[[Catalogue], Callable[[str], Genome]] | None = None  # if it can go on from a journal's text


TREES = (*gp.ROOTS.values(), JOINED)
METHODS = {
    "gp": Method("gp", gp.check, gp.make_toolbox, gp.evolve, TREES, pretrained=True, read=gp.read),
    "random": Method("gp", gp.check, gp.make_toolbox, gp.sample, TREES, pretrained=True, read=gp.read),
    "morphism": Method("morphism", morphism.check, morphism.make_toolbox, morphism.evolve, ("morph",)),
    "sane": Method("sane", sane.check, sane.make_toolbox, sane.evolve, ("body",), tuple(TASKS)),
    "eosa": Method("eosa", eosa.check, eosa.make_toolbox, eosa.evolve, ("bscb",), rank=eosa.rank),
}
