"""The block-based encoding of Tables 3 and 4: genes, their three forms, and the text of a solution."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from gpnas.errors import UserError
from gpnas.methods.eosa.settings import EosaSettings
from gpnas.methods.preparation import Preparation, Preparations
from gpnas.registry import Value
from gpnas.trees.parser import split

SLOTS = 6
REGULARISERS = ("none", "l1", "l2", "l1l2")
RESOLUTIONS = (16, 24, 32, 48, 64, 96, 128, 224)
FORM = "bscb(preprocessing, augmentation, general(...), padding(...), block(...), ..., dense(...), loss(...))"
# The options of each gene, by kind of block. Those with none come from the settings.
TABLE: dict[str, dict[str, tuple[Value, ...]]] = {
    "general": {
        "mode": ("random", "all", "half"),
        "rate": (1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 1e-2, 5e-2, 0.1, 0.5),
        "optimizer": ("sgd", "adam", "rmsprop", "adagrad", "nesterov", "adadelta", "adamax", "momentum"),
        "resolution": (),
        "batch_size": (),
        "batch_norm": (),
    },
    "padding": {"pad": (False, True)},
    "depth": {"blocks": tuple(range(1, SLOTS + 1))},
    "block": {
        "convolutions": (1, 2, 3),
        "activation": ("relu", "leaky_relu", "prelu"),
        "filters": tuple(2**power for power in range(3, 11)),
        "kernel": (1, 3, 5, 7, 9, 11),
        "pool_size": (2, 3, 4),
        "pool": ("max", "avg"),
        "regulariser": REGULARISERS,
    },
    "dense": {
        "layers": (1, 2),
        "activation": ("softmax", "sigmoid"),
        "dropout": tuple(round(10 / tenths, 2) for tenths in range(29, 19, -1)),
        "regulariser": REGULARISERS,
        "units": (),
    },
    "loss": {"loss": ("categorical", "sparse")},
}
BLOCKS = ("general", "padding", "depth", *(f"block{slot}" for slot in range(SLOTS)), "dense", "loss")
LARGEST = {"convolutions": 16, "layers": 16, "dropout": 0.99}  # that may be written by hand; others up to 65,536

Values = dict[str, dict[str, Any]]  # by block and gene


@dataclass(frozen=True)
class Gene:
    block: str
    name: str
    options: tuple[Value, ...]

    def index(self, position: float) -> int:
        return min(max(int(position * len(self.options)), 0), len(self.options) - 1)

    def position(self, index: int) -> float:
        return (index + 0.5) / len(self.options)

    def nearest(self, value: Any) -> int:
        if value in self.options:
            return self.options.index(value)
        return min(range(len(self.options)), key=lambda index: abs(value - self.options[index]))


class Encoding:
    """A solution is a position in the unit cube, an index for each gene, or a one-hot string of bits."""

    def __init__(self, settings: EosaSettings, longest: int = RESOLUTIONS[-1]) -> None:
        sides = sorted({min(side, longest) for side in ([settings.resolution] if settings.resolution else RESOLUTIONS)})
        own = {"resolution": sides, "batch_size": [settings.batch_size], "units": [settings.hidden_units]}
        own["batch_norm"] = [settings.batch_norm]
        self.genes = [
            Gene(block, name, options or tuple(own[name]))
            for block in BLOCKS
            for name, options in TABLE[_kind(block)].items()
        ]
        self.places = {(gene.block, gene.name): at for at, gene in enumerate(self.genes)}
        self.spans = {block: [at for at, gene in enumerate(self.genes) if gene.block == block] for block in BLOCKS}

    def indices(self, positions: Sequence[float]) -> list[int]:
        return [gene.index(position) for gene, position in zip(self.genes, positions, strict=True)]

    def to_bits(self, indices: Sequence[int]) -> list[int]:
        """Eq. 11 and 12."""
        pairs = zip(self.genes, indices, strict=True)
        return [int(option == index) for gene, index in pairs for option in range(len(gene.options))]

    def from_bits(self, bits: Sequence[int]) -> list[int]:
        ends = list(accumulate(len(gene.options) for gene in self.genes))
        parts = [list(bits[end - len(gene.options) : end]) for gene, end in zip(self.genes, ends, strict=True)]
        if len(bits) != ends[-1] or any(sorted(part) != [0] * (len(part) - 1) + [1] for part in parts):
            raise UserError(f"a solution has {ends[-1]} bits, with one set for each gene")
        return [part.index(1) for part in parts]


def active_blocks(depth: int) -> list[str]:
    """Slots past the depth are dormant."""
    return [*BLOCKS[: 3 + depth], *BLOCKS[-2:]]


def write(preparation: Preparation, values: Values) -> str:
    blocks = (
        f"{_kind(block)}({', '.join(map(repr, own.values()))})" for block, own in values.items() if block != "depth"
    )
    return f"bscb({preparation}, {', '.join(blocks)})"


def read(text: str | ast.expr, preparations: Preparations) -> tuple[Preparation, Values]:
    """The inverse of `write`. Numbers need not be among the options. Nothing is evaluated."""
    call, *more = split(text) if isinstance(text, str) else [text]
    nodes = call.args[2:] if isinstance(call, ast.Call) and _callee(call) == "bscb" and not more else []
    blocks = [block for block in active_blocks(len(nodes) - 4) if block != "depth"]
    if not 1 <= len(nodes) - 4 <= SLOTS or list(map(_callee, nodes)) != list(map(_kind, blocks)):
        raise UserError(f"expected {FORM} with 1 to {SLOTS} blocks, not {ast.unparse(call)[:60]!r}")
    values = {block: _genes(_kind(block), node) for block, node in zip(blocks, nodes, strict=True)}
    assert isinstance(call, ast.Call)
    return preparations.parse(*call.args[:2]), {"depth": {"blocks": len(nodes) - 4}, **values}


def _kind(block: str) -> str:
    return block.rstrip("0123456789")


def _callee(node: ast.expr) -> str:
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) and not node.keywords else ""


def _genes(kind: str, call: Any) -> dict[str, Value]:
    if len(call.args) != len(TABLE[kind]):
        raise UserError(f"{kind} takes ({', '.join(TABLE[kind])}), not {ast.unparse(call)[:80]}")
    values = {}
    for (name, options), node in zip(TABLE[kind].items(), call.args, strict=True):
        value: Any = getattr(node, "value", None) if isinstance(node, ast.Constant) else None
        options = options or ((False, True) if name == "batch_norm" else (1,))
        if type(options[0]) in (str, bool):
            valid, wanted = type(value) is type(options[0]) and value in options, f"one of {options}"
        else:
            most, may_be_zero = LARGEST.get(name, 1 << 16), name in ("units", "dropout")
            valid = type(value) in (int, type(options[0])) and 0 <= value <= most and (value > 0 or may_be_zero)
            wanted = f"a positive {'whole ' * (type(options[0]) is int)}number up to {most:,}"
        if not valid:
            raise UserError(f"{kind}'s {name} must be {wanted}, not {ast.unparse(node)[:60]}")
        values[name] = type(options[0])(value)
    return values
