"""The genotype, a strand of cells for each organ, and the space that says which genotypes there are."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from gpnas.errors import UserError, suggest
from gpnas.methods.preparation import Preparation, Preparations
from gpnas.methods.sane.settings import CellType, Organ, SaneSettings
from gpnas.registry import Catalogue
from gpnas.spec.candidate import Params, Recipe
from gpnas.trees.parser import parse, split
from gpnas.trees.space import TENSORS, Space

FORM = "body(preprocessing, augmentation, organ(cell(genes) + module + ..., ...), ...)"
MAX_CELLS = 200


class Module(NamedTuple):
    """A layer primitive, or a switch of the core: the name of one of its boolean genes."""

    op: str
    params: Params = ()

    def __str__(self) -> str:
        return f"{self.op}({', '.join(repr(value) for _, value in self.params)})" if self.params else self.op


@dataclass(frozen=True)
class Cell:
    type: str
    core: Module
    modules: tuple[Module, ...]
    key: int = field(default=0, compare=False)  # lasts through changes, so that a child finds the cell's weights

    def __str__(self) -> str:
        return " + ".join(map(str, (self.core._replace(op=self.type), *self.modules)))


@dataclass(frozen=True)
class Body:
    preparation: Preparation
    strands: dict[str, tuple[Cell, ...]]  # by organ

    def __str__(self) -> str:
        organs = (f"{organ}({', '.join(map(str, cells))})" for organ, cells in self.strands.items())
        return f"body({self.preparation}, {', '.join(organs)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Body:
        return self

    def with_strand(self, organ: str, cells: Sequence[Cell]) -> Body:
        return replace(self, strands={**self.strands, organ: tuple(cells)})

    def counts(self) -> Counter[tuple[str, str]]:
        return Counter((organ, cell.type) for organ, cells in self.strands.items() for cell in cells)


class CellSpace:
    """Raises UserError for a mistake in the settings."""

    def __init__(self, settings: SaneSettings, task: str, catalogue: Catalogue, chosen: Catalogue) -> None:
        own = YAML(typ="safe", pure=True).load((files(__package__) / "spaces.yaml").read_bytes())[task]
        self.types = {**{name: CellType(**one) for name, one in own["cells"].items()}, **settings.cells}
        self.organs = settings.organs or {name: Organ(**one) for name, one in own["organs"].items()}
        recipe = {name: getattr(settings, name) or default for name, default in own["recipe"].items()}
        self.recipe = Recipe(**recipe, resolution=settings.resolution if task == "classification" else 1 << 20)
        self.pset = Space({name: one for name, one in catalogue.items() if one.kind == "layer"}, cells=True)
        self.preparations = Preparations(chosen if task == "classification" else {})
        self.new: dict[str, Cell] = {}
        self.optional: dict[str, list[Module]] = {}
        for name, kind in self.types.items():
            try:
                self._declare(name, kind)
            except UserError as error:
                raise UserError(f"sane.cells.{name}: {error}") from error
        self.closing = {
            name: self._modules(_terms(one.closing)) if one.closing else () for name, one in self.organs.items()
        }
        self._check_organs(task)

    def __deepcopy__(self, memo: dict[int, Any]) -> CellSpace:
        return self

    def minimal(self, augmentation: str = "none") -> Body:
        strands = {
            name: tuple(replace(self.new[kind], key=key) for key, kind in enumerate(organ.minimal))
            for name, organ in self.organs.items()
        }
        return Body(Preparation(augmentation=augmentation), strands)

    def allows(self, organ: str, types: Sequence[str]) -> bool:
        """Whether the connection rules let an organ hold cells of these types, in this order."""
        rules = self.organs[organ]
        ends = [{"first": 0, "last": -1}[end] for end in rules.pinned]
        followers = ((self.types[one].followers, following) for one, following in pairwise(types))
        return (
            set(types) <= {*rules.cells, *rules.minimal}
            and all(types and types[end] == rules.minimal[end] for end in ends)
            and all(allowed is None or following in allowed for allowed, following in followers)
        )

    def distance(self, first: Body, second: Body) -> float:
        """Equation 2."""
        gaps = (first.counts() - second.counts()) + (second.counts() - first.counts())
        return sum(self.organs[organ].weights.get(kind, 1.0) * gap for (organ, kind), gap in gaps.items())

    def read(self, text: str | ast.expr) -> Body:
        """The inverse of `str`. An organ that is left out is minimal. Nothing is evaluated."""
        call, *more = split(text) if isinstance(text, str) else [text]
        if more or _name(call) != "body" or not isinstance(call, ast.Call) or len(call.args) < 2 or call.keywords:
            raise UserError(f"expected {FORM}, not {ast.unparse(call)[:60]!r}")
        body = replace(self.minimal(), preparation=self.preparations.parse(*call.args[:2]))
        for node in call.args[2:]:
            if (organ := _name(node)) not in self.organs or len(getattr(node, "args", ())) > MAX_CELLS:
                raise UserError(f"{organ!r} is not one of this task's organs, {', '.join(self.organs)}, or is too long")
            body = body.with_strand(organ, [self._cell(one, key) for key, one in enumerate(getattr(node, "args", ()))])
        return body

    def _cell(self, node: ast.expr, key: int) -> Cell:
        head, *modules = _terms(node)
        if (kind := _name(head)) not in self.new:
            raise UserError(f"{kind!r} is not a type of cell{suggest(kind, self.new)}; there are {', '.join(self.new)}")
        core = self._module(head, self.new[kind].core)
        return Cell(kind, core, self._modules(modules, core), key)

    def _declare(self, name: str, kind: CellType) -> None:
        head, *modules = _terms(kind.new)
        core = self._module(head)
        self.new[name] = Cell(name, core, self._modules(modules, core))
        self.optional[name] = [one for text in kind.optional for one in self._modules(_terms(text), core)]
        numbers = [gene for gene, value in core.params if type(value) in (int, float)]
        for gene in {*kind.growth, *kind.odds} - {*numbers, "modules"}:
            raise UserError(f"{core.op} has no number called {gene!r} to grow{suggest(gene, numbers)}")
        self._check_types(kind.followers or [])

    def _check_organs(self, task: str) -> None:
        for name, organ in self.organs.items():
            self._check_types([*organ.cells, *organ.minimal, *organ.weights])
            if not self.allows(name, organ.minimal):
                raise UserError(f"sane.organs.{name}: its minimal cells break its own rules")
        needed = {"image", "noise"} if task == "generation" else {"image"}
        if {organ.source for organ in self.organs.values()} != needed:
            raise UserError(f"sane.organs: for {task}, their sources must be {' and '.join(sorted(needed))}")

    def _check_types(self, names: Sequence[str]) -> None:
        for name in set(names) - self.types.keys():
            raise UserError(f"no cell type {name!r} is declared under sane.cells{suggest(name, self.types)}")

    def _modules(self, nodes: Sequence[ast.expr], core: Module | None = None) -> tuple[Module, ...]:
        switches = [name for name, value in core.params if type(value) is bool] if core else []
        return tuple(Module(_name(node)) if _name(node) in switches else self._module(node) for node in nodes)

    def _module(self, node: ast.expr, like: Module | None = None) -> Module:
        """Genes that are left out are those of `like`, or else the primitive's defaults."""
        arguments, named = (node.args, node.keywords) if isinstance(node, ast.Call) else ([], [])
        left_out = dict(like.params[len(arguments) :]) if like else {}
        keywords = [*(ast.keyword(name, ast.Constant(value)) for name, value in left_out.items()), *named]
        call = ast.Call(ast.Name(like.op if like else _name(node)), [ast.Name("data"), *arguments], keywords)
        layer = self.pset.interpret(parse(self.pset, call, TENSORS))
        if len(layer.children) != 1:
            raise UserError(f"a module reads one input, and {layer.primitive.name} reads more")
        return Module(layer.primitive.name, layer.params)


def _name(node: ast.expr) -> str:
    return getattr(node.func if isinstance(node, ast.Call) else node, "id", type(node).__name__)


def _terms(source: str | ast.expr) -> list[ast.expr]:
    def backwards(node: ast.expr) -> Iterator[ast.expr]:
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            yield node.right
            node = node.left
        yield node

    nodes = split(source) if isinstance(source, str) else [source]
    return [term for node in nodes for term in reversed(list(backwards(node)))]
