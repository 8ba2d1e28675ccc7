"""The search methods. Each is a group of settings, a toolbox and a loop; none imports another."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from deap import base

from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.journal import Trial
from gpnas.evaluation.objectives import Objectives
from gpnas.methods import eosa, gp, morphism, sane
from gpnas.registry import Catalogue
from gpnas.spec.tasks import TASKS


class Method(NamedTuple):
    section: str  # the config key of its settings
    check: Callable[[Any, Catalogue, Catalogue, str], None]  # takes the chosen primitives, all of them, and the task
    toolbox: Callable[[Any, Catalogue, Evaluator], base.Toolbox]
    search: Callable[[Any, base.Toolbox, int], None]  # takes the children a generation that keep the workers busy
    form: str  # the name that its genomes' text starts with
    tasks: tuple[str, ...] = ("classification",)
    pretrained: bool = False  # whether it can use backbones
    rank: Callable[[Any, Objectives, Sequence[Trial]], list[Trial]] | None = None  # for `training.completed`


METHODS = {
    "gp": Method("gp", gp.check, gp.make_toolbox, gp.evolve, "learner", pretrained=True),
    "random": Method("gp", gp.check, gp.make_toolbox, gp.sample, "learner", pretrained=True),
    "morphism": Method("morphism", morphism.check, morphism.make_toolbox, morphism.evolve, "morph"),
    "sane": Method("sane", sane.check, sane.make_toolbox, sane.evolve, "body", tuple(TASKS)),
    "eosa": Method("eosa", eosa.check, eosa.make_toolbox, eosa.evolve, "bscb", rank=eosa.rank),
}
