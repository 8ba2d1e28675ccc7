"""The preprocessing chain and augmentation that a genome of any method can evolve beside its network."""

import ast
import random
from dataclasses import dataclass, replace
from typing import get_args

from deap import gp

from gpnas.errors import UserError
from gpnas.registry import Catalogue
from gpnas.spec.candidate import IMAGE, Augmentation, Step
from gpnas.trees import operators
from gpnas.trees.parser import parse
from gpnas.trees.space import IMAGES, Space

MAX_STEPS = 4
AUGMENTATIONS = get_args(Augmentation)
AUGMENTATION_ODDS = 0.35  # that a change is to the augmentation and not to the chain


@dataclass(frozen=True)
class Preparation:
    chain: Step = IMAGE
    augmentation: str = "none"

    def __str__(self) -> str:
        return f"{_text(self.chain)}, {self.augmentation!r}"


class Preparations:
    """Reads and varies preparations, with the operators of the neural trees."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.pset = Space({name: entry for name, entry in catalogue.items() if entry.kind == "preprocessing"})

    def parse(self, chain: ast.expr, augmentation: ast.expr) -> Preparation:
        if not isinstance(augmentation, ast.Constant) or augmentation.value not in AUGMENTATIONS:
            raise UserError(f"the augmentation must be one of {AUGMENTATIONS}, not {ast.unparse(augmentation)[:60]}")
        return Preparation(self.pset.interpret(parse(self.pset, chain, IMAGES)), str(augmentation.value))

    def mutate(self, old: Preparation) -> tuple[Preparation, str]:
        """A changed preparation, and the name of the change."""
        if not self.pset.catalogue or random.random() < AUGMENTATION_ODDS:
            others = [name for name in AUGMENTATIONS if name != old.augmentation]
            return replace(old, augmentation=random.choice(others)), "augmentation"
        tree, steps = gp.PrimitiveTree(parse(self.pset, _text(old.chain), IMAGES)), len(old.chain.walk()) - 1
        name = random.choice(["add_step"] * (steps < MAX_STEPS) + ["remove_step", "ephemeral"] * (steps > 0))
        if name == "remove_step":
            return replace(old, chain=_without(old.chain, random.choice(old.chain.walk()[1:]))), name
        getattr(operators, name)(tree, self.pset)
        return replace(old, chain=self.pset.interpret(tree)), name


def _text(step: Step) -> str:
    arguments = [*map(_text, step.inputs), *(repr(value) for _, value in step.params)]
    return f"{step.op}({', '.join(arguments)})" if step.inputs else step.op


def _without(step: Step, dropped: Step) -> Step:
    if step == dropped:
        return step.inputs[0]
    return replace(step, inputs=tuple(_without(source, dropped) for source in step.inputs))
