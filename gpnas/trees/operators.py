"""EMADE's matings and mutations (Thite et al., 2021: Table 2, sections 3.3 and 3.4).

As in DEAP, each changes its trees in place and returns them in a tuple. A tree that offers it no place is returned
as it came.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from deap import gp
from deap.gp import PrimitiveTree as Tree

from gpnas.spec.branches import POOLED, UNION
from gpnas.trees.generator import Nodes, generate, generate_under, grow, is_backbone, pick, wrap, wrappers
from gpnas.trees.parser import constant
from gpnas.trees.space import BRANCHES, IMAGES, TENSORS, Space

Pair = tuple[Tree, Tree]
Test = Callable[[Any], bool]
TREE_HEIGHT = (3, 7)
UPWARD_ODDS = 0.7
NUDGED = ("resolution", "augmentation", "cut", "tune")


def crossover(first: Tree, second: Tree, pset: Space) -> Pair:
    """Swap one subtree, of a type that both have."""
    return gp.cxOnePoint(first, second)


def crossover_ephemeral(first: Tree, second: Tree, pset: Space) -> Pair:
    """Swap one hyperparameter."""
    theirs = {node.ret for node in second if _is_constant(node)}
    shared = list(dict.fromkeys(node.ret for node in first if _is_constant(node) and node.ret in theirs))
    kind = random.choice(shared or [None])
    return _swap(first, second, lambda node: _is_constant(node) and node.ret is kind)


def layer_crossover(first: Tree, second: Tree, pset: Space) -> Pair:
    """Each child keeps its own layers above a cut, and takes the other's below it."""
    return _swap(first, second, lambda node: node.ret is TENSORS)


def expanding_crossover(first: Tree, second: Tree, pset: Space) -> Pair:
    """Each child keeps all its layers, and gains the other's subtree on top of its own cut."""
    cuts = [_pick(tree, lambda node: node.ret is TENSORS) for tree in (first, second)]
    if not all(cuts):
        return first, second
    parts = [tree[cut] for tree, cut in zip((first, second), cuts, strict=True)]
    for tree, cut, own, donor in zip((first, second), cuts, parts, reversed(parts), strict=True):
        if any(map(_is_data, donor)):
            tree[cut] = [part for node in donor for part in (own if _is_data(node) else [node])]
    return first, second


def _headless_chicken(mating: Callable[..., Pair], first: Tree, second: Tree, pset: Space) -> Pair:
    for tree in (first, second):
        mating(tree, Tree(generate_under(pset, tree.root.name if tree.root.arity else "learner", *TREE_HEIGHT)), pset)
    return first, second


def headless_chicken(first: Tree, second: Tree, pset: Space) -> Pair:
    """Cross each tree with a fresh random one."""
    return _headless_chicken(crossover, first, second, pset)


def headless_chicken_ephemeral(first: Tree, second: Tree, pset: Space) -> Pair:
    """Give each tree one hyperparameter of a fresh random one."""
    return _headless_chicken(crossover_ephemeral, first, second, pset)


def _insert(tree: Tree, pset: Space, test: Test, keep: Test = lambda node: True) -> tuple[Tree]:
    if place := _pick(tree, lambda node: test(node) and bool(wrappers(pset, node.ret, keep))):
        tree[place] = wrap(pset, pick(pset, wrappers(pset, tree[place.start].ret, keep)), tree[place])
    return (tree,)


def insert(tree: Tree, pset: Space) -> tuple[Tree]:
    """Wrap a node in a primitive of its own type."""
    return _insert(tree, pset, lambda node: not node.ret.gene)


def insert_modify(tree: Tree, pset: Space) -> tuple[Tree]:
    """Halve or double a number, through a modifier node."""
    return _insert(tree, pset, _is_constant)


def add_layer(tree: Tree, pset: Space) -> tuple[Tree]:
    """Splice in a random layer."""
    return _insert(tree, pset, lambda node: node.ret is TENSORS, partial(_is_plain_layer, pset))


def add_step(tree: Tree, pset: Space) -> tuple[Tree]:
    """Splice in a random preprocessing step. It is not the paper's, where only `insert` does that, and rarely."""
    return _insert(tree, pset, lambda node: node.ret is IMAGES)


def ephemeral(tree: Tree, pset: Space) -> tuple[Tree]:
    """Redraw one hyperparameter."""
    return gp.mutEphemeral(tree, "one")


def uniform(tree: Tree, pset: Space) -> tuple[Tree]:
    """Replace a subtree by a new one."""
    return gp.mutUniform(tree, partial(generate, min_=0, max_=2), pset)


def shrink(tree: Tree, pset: Space) -> tuple[Tree]:
    """Replace a primitive by one of its arguments."""
    return gp.mutShrink(tree)


def remove_layer(tree: Tree, pset: Space) -> tuple[Tree]:
    """Splice out a layer. Of two branches, one stays."""
    if place := _pick(tree, _is_layer):
        tree[place] = _branch(tree, place)
    return (tree,)


def swap_layer(tree: Tree, pset: Space) -> tuple[Tree]:
    """Replace a layer by a random one, on the same child."""
    options = wrappers(pset, TENSORS, partial(_is_plain_layer, pset))
    if options and (place := _pick(tree, _is_layer)):
        tree[place] = wrap(pset, pick(pset, options), _branch(tree, place))
    return (tree,)


def _change(gene: str, tree: Tree, pset: Space) -> tuple[Tree]:
    if place := _pick(tree, lambda node: _is_constant(node) and node.ret.gene.name == gene):
        node = tree[place.start]
        others = [choice for choice in node.ret.gene.choices if choice != node.value] or [node.value]
        tree[place.start] = constant(pset, node.ret, random.choice(others))
    return (tree,)


def activation(tree: Tree, pset: Space) -> tuple[Tree]:
    """Give one layer another activation."""
    return _change("activation", tree, pset)


def optimizer(tree: Tree, pset: Space) -> tuple[Tree]:
    """Train with another optimizer."""
    return _change("optimizer", tree, pset)


def _step(name: str, tree: Tree, pset: Space) -> tuple[Tree]:
    """Move all the genes of this name to their next value: up, or less often down."""
    step = 1 if random.random() < UPWARD_ODDS else -1
    for at, node in enumerate(tree):
        if _is_constant(node) and (gene := node.ret.gene).name == name:
            value = gene.clamp(node.value) if gene.numeric else node.value
            if gene.choices:
                index = min(max(gene.choices.index(value) + step, 0), len(gene.choices) - 1)
                tree[at] = constant(pset, node.ret, gene.choices[index])
            elif gene.kind is int:
                tree[at] = constant(pset, node.ret, gene.clamp(value + step))
    return (tree,)


def rescale(tree: Tree, pset: Space) -> tuple[Tree]:
    """Make every convolution a step wider or thinner. The paper changes one at a time."""
    return _step("filters", tree, pset)


def nudge(tree: Tree, pset: Space) -> tuple[Tree]:
    """Move the resolution, the augmentation, or a backbone's cut or tuning by one step. A redraw mostly overshoots."""
    present = {node.ret.gene.name for node in tree if _is_constant(node)}
    return _step(random.choice([name for name in NUDGED if name in present] or NUDGED), tree, pset)


def pretrained(tree: Tree, pset: Space) -> tuple[Tree]:
    """Replace a backbone by another, keeping as much of its cut, resolution and tuning as fits."""
    if place := _pick(tree, partial(is_backbone, pset)):
        old = tree[place.start]
        others = wrappers(pset, TENSORS, lambda node: is_backbone(pset, node) and node.name != old.name)
        new = pick(pset, others) if others else old
        child, *genes = _arguments(tree, place)
        kept = [
            constant(pset, kind, kind.gene.clamp(nodes[-1].value))
            for kind, nodes in zip(new.args[1:], genes, strict=True)
        ]
        tree[place] = [new, *child, *(kept if others else (grow(pset, kind, 0)[0] for kind in new.args[1:]))]
    return (tree,)


def union_crossover(first: Tree, second: Tree, pset: Space) -> Pair:
    """Each child keeps its own branches, and gains some of the other's."""
    places = [_pick(tree, _is_branches) for tree in (first, second)]
    if all(places):
        for tree, gift in zip((first, second), (second[places[1]], first[places[0]]), strict=True):
            _join(tree, gift, pset)
    return first, second


def add_branch(tree: Tree, pset: Space) -> tuple[Tree]:
    """Join a copy of a branch with one gene redrawn, which mostly reads a pass that is there already."""
    if place := _pick(tree, lambda node: _is_branches(node) and BRANCHES not in getattr(node, "args", ())):
        _join(tree, gp.mutEphemeral(Tree(tree[place]), "one")[0], pset)
    return (tree,)


def add_view(tree: Tree, pset: Space) -> tuple[Tree]:
    """Join a copy of a branch with one more preprocessing step. A step that loses alone may still add something."""
    if place := _pick(tree, lambda node: node.name == POOLED and node.ret is BRANCHES):
        _join(tree, add_step(Tree(tree[place]), pset)[0], pset)
    return (tree,)


def swap_backbone(tree: Tree, pset: Space) -> tuple[Tree]:
    """Give one branch another backbone."""
    return _change("backbone", tree, pset)


def take_chain(tree: Tree, donor: Tree, pset: Space) -> tuple[Tree]:
    """Give a tree that trains the preprocessing of one of the donor's backbones, in place of its own."""
    place = _pick(donor, lambda node: node.name == POOLED and node.ret is BRANCHES)
    if place and tree.root.arity and (chain := _arguments(donor, place)[0])[0].arity:
        tree[tree.searchSubtree(1)] = chain
    return (tree,)


def remove_branch(tree: Tree, pset: Space) -> tuple[Tree]:
    """Keep one side of a union."""
    if place := _pick(tree, lambda node: node.name == UNION and node.ret is BRANCHES):
        tree[place] = random.choice(_arguments(tree, place))
    return (tree,)


def _join(tree: Tree, branches: Nodes, pset: Space) -> None:
    if UNION in pset.mapping and UNION not in pset.catalogue:
        place = _pick(tree, _is_branches)
        tree[place] = [pset.mapping[UNION], *tree[place], *branches]


MATINGS = (
    crossover,
    crossover_ephemeral,
    headless_chicken,
    headless_chicken_ephemeral,
    layer_crossover,
    expanding_crossover,
    union_crossover,
)
MUTATIONS = (
    insert, insert_modify, ephemeral, uniform, shrink, swap_layer, remove_layer, add_layer,
    activation, optimizer, pretrained, add_step, rescale, nudge, add_branch, remove_branch, add_view, swap_backbone,
)  # fmt: skip
# Those that have nothing to act on under the other root, or would only lengthen its text.
FOR_BRANCHES = (union_crossover, add_branch, remove_branch, add_view, swap_backbone)
FOR_LAYERS = (
    layer_crossover, expanding_crossover, swap_layer, remove_layer, add_layer, activation, optimizer, pretrained,
    rescale, insert_modify,
)  # fmt: skip


def _is_branches(node: Any) -> bool:
    return node.ret is BRANCHES


def _is_constant(node: Any) -> bool:
    return not node.arity and node.ret.gene is not None


def _is_data(node: Any) -> bool:
    return not node.arity and node.ret is TENSORS


def _is_layer(node: Any) -> bool:
    return bool(node.arity) and node.ret is TENSORS and TENSORS in node.args


def _is_plain_layer(pset: Space, node: Any) -> bool:
    return not is_backbone(pset, node)


def _pick(tree: Tree, test: Test) -> Any:
    """The slice of a random subtree whose root passes the test, or None."""
    places = [index for index, node in enumerate(tree) if test(node)]
    return tree.searchSubtree(random.choice(places)) if places else None


def _swap(first: Tree, second: Tree, test: Test) -> Pair:
    here, there = _pick(first, test), _pick(second, test)
    if here and there:
        first[here], second[there] = second[there], first[here]
    return first, second


def _arguments(tree: Tree, place: slice) -> list[Nodes]:
    arguments, start = [], place.start + 1
    while start < place.stop:
        arguments.append(tree[tree.searchSubtree(start)])
        start += len(arguments[-1])
    return arguments


def _branch(tree: Tree, place: slice) -> Nodes:
    return random.choice([nodes for nodes in _arguments(tree, place) if nodes[0].ret is TENSORS])
