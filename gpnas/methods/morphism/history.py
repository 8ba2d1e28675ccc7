"""The genome: a three-stage network and the edits made to it since."""

import ast
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product
from typing import Any, NamedTuple

from gpnas.errors import InvalidCandidate, UserError
from gpnas.methods.preparation import Preparation, Preparations
from gpnas.spec.candidate import Candidate, Layer, Recipe
from gpnas.spec.morphisms import Morph
from gpnas.trees.parser import split

STAGES = 3
HEAD = STAGES  # the linear blocks count as a last stage
MULTIPLIERS = (0.5, 1, 2)
FACTORS = (0.25, 0.5, 0.75, 1.25, 1.5, 1.75)
ARGUMENTS = {
    "add_conv": ("stage", "multiplier"),
    "add_linear": ("multiplier",),
    "resize": ("stage", "block", "factor"),
    "add_skip": ("stage", "source", "destination"),
}
MAX_EDITS = 400
FORM = "morph(preprocessing, augmentation, resolution, (width, width, width), edit, ...)"


class Edit(NamedTuple):
    """Blocks are counted within their stage and only ever appended, so an edit means the same in any history."""

    kind: str
    arguments: tuple[Any, ...]

    @property
    def stage(self) -> int:
        return HEAD if self.kind == "add_linear" else self.arguments[0]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True)
class History:
    preparation: Preparation
    recipe: Recipe
    widths: tuple[int, ...]
    edits: tuple[Edit, ...] = ()

    def __str__(self) -> str:
        parts = (self.preparation, self.recipe.resolution, self.widths, *self.edits)
        return f"morph({', '.join(map(str, parts))})"

    def __deepcopy__(self, memo: dict[int, Any]) -> History:
        return self

    def then(self, *edits: Edit) -> History:
        return replace(self, edits=(*self.edits, *edits))

    @property
    def morph(self) -> Morph:
        morph = _network(self.widths, self.edits)
        recipe = replace(self.recipe, augmentation=self.preparation.augmentation)
        return Morph(Candidate((self.preparation.chain,), morph.candidate.layers, recipe), morph.labels)

    def possible_edits(self) -> Iterator[Edit]:
        """Every edit that would change the network."""
        morph = self.morph
        yield from (Edit("add_conv", arguments) for arguments in product(range(STAGES), MULTIPLIERS))
        yield from (Edit("add_linear", (multiplier,)) for multiplier in MULTIPLIERS)
        for stage in range(HEAD + 1):
            blocks = range(_blocks(morph, stage))
            for block, factor in product(blocks, FACTORS):
                width = _width(morph, stage, block)
                if _scaled(width, factor) != width:
                    yield Edit("resize", (stage, block, factor))
            for pair in combinations(blocks, 2):
                if _skip_label(stage, *pair) not in morph.labels:
                    yield Edit("add_skip", (stage, *pair))

    def with_stages(self, other: History, stages: Sequence[int]) -> History:
        """These stages as the other history has them."""
        widths = tuple((other if stage in stages else self).widths[stage] for stage in range(STAGES))
        own = [edit for edit in self.edits if edit.stage not in stages]
        return replace(self, widths=widths, edits=(*own, *(edit for edit in other.edits if edit.stage in stages)))


def swap_stages(first: History, second: History) -> tuple[History, History]:
    stages = random.sample(range(HEAD + 1), random.randint(1, 2))
    return first.with_stages(second, stages), second.with_stages(first, stages)


def block_label(stage: int, block: int) -> str:
    return f"{stage}.{block}"


def read(source: str | ast.expr, preparations: Preparations, recipe: Recipe) -> History:
    """The inverse of `str`. Nothing is evaluated."""
    call, *more = split(text := source if isinstance(source, str) else ast.unparse(source))
    if more or _callee(call) != "morph" or not isinstance(call, ast.Call) or not 4 <= len(call.args) <= MAX_EDITS:
        raise UserError(f"expected {FORM}, not {text.strip()[:60]!r}")
    (resolution,), widths = _numbers(call.args[2:3]), _numbers(getattr(call.args[3], "elts", []))
    if len(widths) != STAGES or not all(type(number) is int and number > 0 for number in (resolution, *widths)):
        raise UserError(f"the resolution and the {STAGES} widths must be positive whole numbers, in {text[:60]!r}")
    edits = []
    for node in call.args[4:]:
        if len(getattr(node, "args", ())) != len(ARGUMENTS.get(_callee(node), "no edit")):
            known = ", ".join(f"{kind}({', '.join(names)})" for kind, names in ARGUMENTS.items())
            raise UserError(f"{ast.unparse(node)[:60]} is not one of {known}")
        edits.append(Edit(_callee(node), _numbers(node.args)))  # type: ignore[attr-defined]
    history = History(preparations.parse(*call.args[:2]), replace(recipe, resolution=resolution), widths, tuple(edits))
    _network(widths, history.edits)
    return history


def _callee(node: ast.expr) -> str:
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) and not node.keywords else ""


def _numbers(nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
    for node in nodes:
        if not isinstance(node, ast.Constant) or type(node.value) not in (int, float) or node.value > 1e6:  # type: ignore[operator]
            raise UserError(f"expected a number from 0 to a million, not {ast.unparse(node)[:60]}")
    return tuple(node.value for node in nodes)  # type: ignore[attr-defined]


@lru_cache(maxsize=4096)
def _network(widths: tuple[int, ...], edits: tuple[Edit, ...]) -> Morph:
    if edits:
        return _apply(_network(widths, edits[:-1]), edits[-1])
    blocks = [
        Layer("conv_block", (stage,), (("filters", width), ("kernel", 3), ("downsample", last), ("activation", "relu")))
        for stage, (width, last) in enumerate(zip(widths, ("pool", "pool", "none"), strict=True))
    ]
    candidate = Candidate((Preparation().chain,), (*blocks, Layer("global_avg_pool", (STAGES,))), Recipe())
    return Morph(candidate, ("image", *(block_label(stage, 0) for stage in range(STAGES)), "pool"))


def _apply(morph: Morph, edit: Edit) -> Morph:
    stage = edit.stage
    count = _blocks(morph, stage)
    blocks = {"resize": edit.arguments[1:2], "add_skip": edit.arguments[1:]}.get(edit.kind, ())
    if stage not in range(HEAD + (edit.kind != "add_conv")) or any(
        type(block) is not int or block >= count for block in blocks
    ):
        raise InvalidCandidate(f"{edit} names a stage or a block that is not there")
    if edit.kind == "resize":
        return morph.resize(block_label(stage, blocks[0]), _scaled(_width(morph, stage, blocks[0]), edit.arguments[-1]))
    if edit.kind == "add_skip":
        return morph.add_skip(block_label(stage, blocks[0]), block_label(stage, blocks[1]), _skip_label(stage, *blocks))
    source = (stage, count - 1) if count else (stage - 1, _blocks(morph, stage - 1) - 1)
    width = _scaled(_width(morph, *source), edit.arguments[-1])
    return morph.deepen(block_label(*source) if count else "pool", block_label(stage, count), width, stage == HEAD)


def _blocks(morph: Morph, stage: int) -> int:
    return sum(label.startswith(f"{stage}.") and ">" not in label for label in morph.labels)


def _width(morph: Morph, stage: int, block: int) -> int:
    return morph.width(block_label(stage, block)) or 0


def _skip_label(stage: int, source: int, destination: int) -> str:
    return f"{stage}.{source}>{destination}"


def _scaled(width: int, factor: float) -> int:
    return max(1, round(width * factor))
