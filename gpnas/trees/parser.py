"""Read trees from text, checking every name, type and value. Nothing is evaluated."""

import ast
from math import isfinite
from typing import Any

from gpnas.errors import UserError, suggest
from gpnas.registry import RESERVED_NAMES, Gene
from gpnas.trees.generator import Nodes
from gpnas.trees.space import MODIFIERS, ROOT, GpType, Space

MAX_CHARACTERS = 1 << 20
MAX_NESTING = 80
WANTED = {
    "learner": "learner(preprocessing, layers, ...) or ridge_head(branches, ...)",
    "branches": "pooled(...), as_branch(...) or union_of(...)",
    "image": "`image` or a preprocessing step",
    "vector": "a feature",
    "tensor": "`data` or a layer",
}


def split(text: str) -> list[ast.expr]:
    """The trees in a text, which may span lines and hold # comments."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"the trees' text is over {MAX_CHARACTERS:,} characters long")
    try:
        statements = ast.parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"cannot read the tree {text.strip()[:60]!r}: {error}") from error
    if not statements or not all(isinstance(statement, ast.Expr) for statement in statements):
        raise UserError(f"expected {WANTED['learner']}, not {text.strip()[:60]!r}")
    return [statement.value for statement in statements if isinstance(statement, ast.Expr)]


def parse(pset: Space, tree: str | ast.expr, kind: GpType = ROOT) -> Nodes:
    """Genes may be given by name, and those left out take their defaults."""
    trees = split(tree) if isinstance(tree, str) else [tree]
    if len(trees) > 1:
        raise UserError(f"expected one tree, not {len(trees)}")
    return _subtree(pset, trees[0], kind, "the tree", 0)


def _subtree(pset: Space, node: ast.expr, kind: GpType, where: str, depth: int) -> Nodes:
    if depth > MAX_NESTING:
        raise UserError(f"a tree may be nested {MAX_NESTING} deep at most")
    callee = node.func if isinstance(node, ast.Call) else node
    name = callee.id if isinstance(callee, ast.Name) else None
    if kind.gene and not (name in MODIFIERS and kind.gene.numeric and isinstance(node, ast.Call)):
        return [constant(pset, kind, _literal(node, kind.gene, where))]
    if name and name not in pset.mapping and name not in (*RESERVED_NAMES, "as_branch"):
        raise UserError(f"unknown or excluded primitive {name!r}{suggest(name, pset.genes)}; see `gpnas primitives`")
    options = pset.primitives[kind] if isinstance(node, ast.Call) else pset.terminals[kind]
    found = next((option for option in options if option.name == name), None)
    if found is None:
        raise UserError(f"{where} must be {WANTED[kind.__name__]}, not {name or _text(node)}")
    if not isinstance(node, ast.Call):
        return [found]
    nodes = [found]
    for index, (own, argument) in enumerate(zip(found.args, _arguments(pset, found, node), strict=True), 1):
        place = f"{found.name}'s {own.gene.name}" if own.gene else f"argument {index} of {found.name}"
        nodes += _subtree(pset, argument, own, where if kind.gene else place, depth + 1)
    if found.name in pset.catalogue and (source := pset.catalogue[found.name].pretrained):
        cut = next(part for part in reversed(nodes) if part.ret is found.args[1] and not part.arity)
        if cut.value > source.stages:
            raise UserError(f"{found.name}'s cut must be at most {source.stages}, not {cut.value}")
    return nodes


def _arguments(pset: Space, primitive: Any, call: ast.Call) -> list[ast.expr]:
    genes = pset.genes.get(primitive.name, ())
    inputs = primitive.arity - len(genes)
    if not inputs <= len(call.args) <= primitive.arity:
        counts = f"{inputs} to {primitive.arity}" if genes else inputs
        raise UserError(f"{primitive.name} takes {counts} arguments, not {len(call.args)}")
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    arguments = list(call.args)
    for gene in genes[len(call.args) - inputs :]:
        if gene.name not in named and gene.default is None:
            raise UserError(f"{primitive.name} needs a value for {gene.name}")
        arguments.append(named.pop(gene.name, ast.Constant(gene.default)))
    for name in named:
        raise UserError(
            f"{primitive.name} has no gene {name!r} left to set{suggest(str(name), (g.name for g in genes))}"
        )
    return arguments


def _literal(node: ast.expr, gene: Gene, where: str) -> Any:
    """Numbers may lie outside the range that is sampled, but keep its sign."""
    try:
        value = ast.literal_eval(node)
    except ValueError, TypeError, RecursionError:
        value = None
    if not gene.numeric:
        if type(value) is not gene.kind or value not in gene.choices:
            raise UserError(f"{where} must be one of {gene.describe()}, not {_text(node)}")
        return value
    lowest = gene.bounds.low if gene.bounds else min(gene.choices)
    number = type(value) in (int, gene.kind) and abs(value) < 1e9 and isfinite(value)
    if not number or (lowest > 0 and value <= 0) or (lowest == 0 and value < 0):
        sign = "positive " if lowest > 0 else "non-negative " if lowest == 0 else ""
        raise UserError(f"{where} must be a {sign}{'whole ' * (gene.kind is int)}number, not {_text(node)}")
    return gene.kind(value)


def constant(pset: Space, kind: GpType, value: Any) -> Any:
    """An ephemeral constant with a given value, made without drawing on the random generator."""
    node = object.__new__(pset.terminals[kind][0])
    node.value = value
    return node


def _text(node: ast.expr) -> str:
    try:
        return ast.unparse(node)[:60]
    except RecursionError:
        return "that expression"
