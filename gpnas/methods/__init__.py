"""The search methods. Each is a group of settings, a toolbox and a loop; none imports another."""

from collections.abc import Callable
from typing import Any, NamedTuple

from deap import base

from gpnas.evaluation.evaluator import Evaluator
from gpnas.methods import gp, morphism
from gpnas.registry import Catalogue


class Method(NamedTuple):
    section: str  # the config key of its settings
    check: Callable[[Any, Catalogue], None]
    toolbox: Callable[[Any, Catalogue, Evaluator], base.Toolbox]
    search: Callable[[Any, base.Toolbox, int], None]  # takes the children a generation that keep the workers busy
    form: str  # the name that its genomes' text starts with


METHODS = {
    "gp": Method("gp", gp.check, gp.make_toolbox, gp.evolve, "learner"),
    "random": Method("gp", gp.check, gp.make_toolbox, gp.sample, "learner"),
    "morphism": Method("morphism", morphism.check, morphism.make_toolbox, morphism.evolve, "morph"),
}
