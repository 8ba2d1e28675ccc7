"""Grow random, well-typed trees. Unlike DEAP's generator, this one copes with types that have no terminal."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from deap import gp

from gpnas.trees.space import IMAGES, ROOT, TENSORS, GpType, Space

Nodes = list[Any]
STEP_ODDS = 0.3  # that a preprocessing chain gets one more step
BACKBONE_ODDS = 0.3  # that a branch starts with a backbone, which is only cheap where it reads the image itself


def generate(pset: Space, min_: int, max_: int, type_: GpType | None = None) -> Nodes:
    """A tree of `type_`, about `min_` to `max_` high. It has the signature of DEAP's `genGrow`."""
    return grow(pset, type_ or ROOT, random.randint(min_, max_))


def generate_under(pset: Space, root: str, min_: int, max_: int) -> Nodes:
    """A whole tree. A union is kept low, as every branch of it may need a pass of its own."""
    node, height = pset.mapping[root], random.randint(min_, max_)
    below = height - 1 if node.args[0] is IMAGES else max(1, height // 2)
    return [node, *(part for kind in node.args for part in grow(pset, kind, below))]


def grow(pset: Space, kind: GpType, height: int) -> Nodes:
    if kind.gene:
        return [pset.terminals[kind][0]()]
    room = max(height, pset.least_height[kind])
    options = [node for node in pset.primitives[kind] if all(pset.least_height[own] < room for own in node.args)]
    if kind is TENSORS:
        pretrained = room == 1 and random.random() < BACKBONE_ODDS
        options = [node for node in options if is_backbone(pset, node) == pretrained] or options * pretrained
    if not options or (kind is IMAGES and random.random() > STEP_ODDS):
        return [pset.terminals[kind][0]]
    node = pick(pset, options)
    return [node, *(part for own in node.args for part in grow(pset, own, _height_below(node, own, int(room))))]


def _height_below(node: gp.Primitive, kind: GpType, height: int) -> int:
    return random.randrange(height) if node.args.count(kind) > 1 or node.ret.__name__ == "vector" else height - 1


def pick(pset: Space, options: Sequence[gp.Primitive]) -> gp.Primitive:
    return random.choices(options, [pset.weights.get(node.name, 1.0) + 1e-9 for node in options])[0]


def wrap(pset: Space, node: gp.Primitive, child: Nodes) -> Nodes:
    """`node` on top of `child`, with its other arguments grown afresh."""
    slot = random.choice([index for index, kind in enumerate(node.args) if kind is child[0].ret])
    arguments = [
        child if index == slot else grow(pset, kind, random.randint(0, 2)) for index, kind in enumerate(node.args)
    ]
    return [node, *(part for argument in arguments for part in argument)]


def wrappers(pset: Space, kind: GpType, keep: Callable[[gp.Primitive], bool] = lambda node: True) -> list[gp.Primitive]:
    """The primitives that take the type that they return."""
    return [node for node in pset.primitives[kind] if kind in node.args and keep(node)]


def is_backbone(pset: Space, node: Any) -> bool:
    return bool(node.arity and node.name in pset.catalogue and pset.catalogue[node.name].pretrained)
