"""The typed primitive set, and the interpreter that turns one of its trees into a candidate."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from math import inf, sqrt
from typing import Any, Literal
from zlib import crc32

from deap import gp

from gpnas.registry import BACKBONE_RESOLUTIONS, Catalogue, Gene, Primitive, gene_from
from gpnas.spec.branches import FAMILY, POOLED, POOLINGS, RIDGE, UNION, Branch, Pass, ridge_candidate
from gpnas.spec.candidate import IMAGE, Augmentation, Candidate, Layer, Optimizer, Params, Recipe, Step, digest
from gpnas.types import Pretrained, Range

RECIPE_GENES = (
    gene_from("optimizer", Optimizer, Recipe.optimizer),
    Gene("learning_rate", float, bounds=Range(0.25, 3, log=True), default=Recipe.learning_rate),
    gene_from("batch_size", Literal[8, 16, 32, 64, 128], Recipe.batch_size),
    gene_from("augmentation", Augmentation, Recipe.augmentation),
    gene_from("resolution", Literal[16, 24, 32, 48, 64, 96, 128, 160, 224], Recipe.resolution),
)
DEFAULT_ODDS = 0.4  # that a fresh gene takes its default
FIRST_BACKBONE = "mobilenet_v3"  # the default of `pooled`, where it is searched
MODIFIERS = ("halve", "double")


class GpType(type):
    """Hashes by name. DEAP orders types by hash, and addresses would differ from one process to the next."""

    gene: Gene | None

    def __hash__(cls) -> int:
        return crc32(cls.__name__.encode())

    def __subclasscheck__(cls, other: type) -> bool:
        """So that `PrimitiveTree.from_string` takes a plain value, or a modifier, for a gene."""
        numeric = (int, NUMBER) if cls.gene and cls.gene.numeric else ()
        return other is cls or (cls.gene is not None and other in (cls.gene.kind, *numeric))


class Leaves(list[Any]):
    """Empty, but for `random.choice`: DEAP's generators ask for a primitive even of a type that has only terminals."""

    def __init__(self, terminal: Any) -> None:
        kind: Any = terminal if (ephemeral := isinstance(terminal, type)) else type("Leaf", (gp.Terminal,), {})
        kind.args = ()
        self.make = kind if ephemeral else partial(kind, terminal.value, True, terminal.ret)

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: Any) -> Any:
        return self.make()


ROOT, IMAGES, VECTORS, TENSORS, BRANCHES = (
    GpType(name, (), {"gene": None}) for name in ("learner", "image", "vector", "tensor", "branches")
)
NUMBER = GpType("number", (), {"gene": Gene("number", float)})
THUMBNAIL = Step("thumbnail", (IMAGE,), (("side", 8),))
TYPES = {"image": IMAGES, "vector": VECTORS, "tensor": TENSORS}


@dataclass(frozen=True)
class Scaled:
    """A number under modifier nodes. The primitive that reads it knows the range to clamp it to."""

    value: float | Scaled
    factor: float


@dataclass(frozen=True)
class Call:
    """A layer primitive on top of its children. A child that is a Step is one of the network's inputs."""

    primitive: Primitive
    children: tuple[Call | Step | None, ...]  # None stands for the preprocessed image
    params: Params


class Space(gp.PrimitiveSetTyped):
    """`learner(preprocessing, layers, *recipe)` trains, and `ridge_head(branches, kernel, penalty)` is solved.

    `image` is the raw image, and `data` a learner's preprocessed one.
    """

    def __init__(self, catalogue: Catalogue, cells: bool = False) -> None:
        super().__init__("gpnas", [], ROOT)
        self._arguments = catalogue, cells
        apart = (FAMILY,) if cells else (FAMILY, "cell")
        self.catalogue = {name: one for name, one in catalogue.items() if one.output and one.family not in apart}
        self.genes = {"learner": RECIPE_GENES, **{name: primitive.genes for name, primitive in self.catalogue.items()}}
        self.addTerminal(IMAGE, IMAGES, "image")
        self.addTerminal(None, TENSORS, "data")
        self.addPrimitive(_learner, [IMAGES, TENSORS, *self._types(RECIPE_GENES)], ROOT, "learner")
        for name, primitive in self.catalogue.items():
            arguments = [*(TYPES[role] for role in primitive.inputs), *self._types(primitive.genes)]
            self.addPrimitive(partial(_call, primitive), arguments, TYPES[primitive.output], name)
        if descriptors := any(one.output == "vector" and "vector" not in one.inputs for one in catalogue.values()):
            self.addPrimitive(_features, [VECTORS], TENSORS, "features")
        if RIDGE in catalogue and RIDGE not in self.catalogue:
            self._add_closed_form(catalogue, descriptors)
        self.weights = {"features": 0.4, "as_branch": 0.4, **_weights(self.catalogue.values())}
        self.least_height = self._least_heights()
        self._suit_deap()

    @property
    def roots(self) -> list[str]:
        return [node.name for node in self.primitives[ROOT]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, self._arguments

    def __deepcopy__(self, memo: dict[int, Any]) -> Space:
        return self

    def interpret(self, tree: Iterable[Any]) -> Any:
        """What `gp.compile` gives, without `eval`: a Candidate, or a Step for a preprocessing chain."""
        stack: list[Any] = []
        for node in reversed(list(tree)):
            if node.arity:
                stack.append(self.context[node.name](*(stack.pop() for _ in range(node.arity))))
            else:
                stack.append(node.value if node.ret.gene else self.context[node.value])
        return stack.pop()

    def _add_closed_form(self, catalogue: Catalogue, descriptors: bool) -> None:
        sources = {name: one.pretrained for name, one in catalogue.items() if one.pretrained and POOLED in catalogue}
        if sources:
            names, most = (
                tuple(sorted(sources, key=lambda name: (name != FIRST_BACKBONE, name))),
                max(one.stages for one in sources.values()),
            )
            self.genes[POOLED] = genes = (
                Gene("backbone", str, names, default=names[0]),
                Gene("cut", int, bounds=Range(1, most), default=most),
                Gene("resolution", int, BACKBONE_RESOLUTIONS, default=128),
                Gene("stages", int, bounds=Range(1, most), default=most),
                Gene("pooling", str, ("all", *POOLINGS), default="all"),
            )
            self.addPrimitive(partial(_pooled, sources, genes), [IMAGES, *self._types(genes)], BRANCHES, POOLED)
        if descriptors:
            self.addPrimitive(_as_branch, [VECTORS], BRANCHES, "as_branch")
        if sources or descriptors:
            self.genes[RIDGE] = head = catalogue[RIDGE].genes
            self.addPrimitive(partial(_ridge, head), [BRANCHES, *self._types(head)], ROOT, RIDGE)
            if UNION in catalogue:
                self.genes[UNION] = ()
                self.addPrimitive(frozenset.union, [BRANCHES, BRANCHES], BRANCHES, UNION)

    def _suit_deap(self) -> None:
        """DEAP's generators need a terminal of every type, which gpnas's own never draws. Each is a plain baseline."""
        for name, kind, value in (
            ("thumbnail_model", ROOT, Candidate((THUMBNAIL,), (), Recipe())),
            ("thumbnail_vector", VECTORS, THUMBNAIL),
            ("thumbnail_branch", BRANCHES, _as_branch(THUMBNAIL)),
        ):
            self.addTerminal(value, kind, name + "_" * (name in self.catalogue))  # a plug-in may have the name
        for kind in [kind for kind, own in self.primitives.items() if not own]:
            self.primitives[kind] = Leaves(self.terminals[kind][0])
        self.mapping |= {name: gp.Primitive(name, [NUMBER], NUMBER) for name in MODIFIERS if name in self.mapping}

    def _types(self, genes: Iterable[Gene]) -> list[GpType]:
        """Each hyperparameter is an ephemeral constant of its own type, so operators never mix two of them up."""
        types = []
        for gene in genes:
            name = f"{gene.name}_{digest([gene.kind.__name__, gene.choices, gene.bounds])}"
            if name not in self.mapping:
                self.addEphemeralConstant(name, partial(_draw, gene), _gene_type(name, gene))
                for modifier in (halve, double) if gene.numeric else ():
                    self.addPrimitive(modifier, [self.mapping[name].ret], self.mapping[name].ret)
            types.append(self.mapping[name].ret)
        return types

    def _least_heights(self) -> dict[GpType, float]:
        heights = {kind: 0 if self.terminals[kind] else inf for kind in self.primitives}
        for kind in (VECTORS, BRANCHES, ROOT):
            options = self.primitives.get(kind, [])
            heights[kind] = min((1 + max(heights[own] for own in node.args) for node in options), default=inf)
        return heights


@cache
def _gene_type(name: str, gene: Gene) -> GpType:
    return GpType(name, (), {"gene": gene})


def _draw(gene: Gene) -> Any:
    return gene.kind(gene.default) if gene.default is not None and random.random() < DEFAULT_ODDS else gene.draw()


def _weights(primitives: Iterable[Primitive]) -> dict[str, float]:
    """Among image steps, a costly one is drawn less often, and a large family does not crowd out a small one."""
    primitives = list(primitives)
    sizes = Counter(primitive.family for primitive in primitives)
    return {
        one.name: one.weight / (1 if one.output == "tensor" else sqrt(sizes[one.family] * (1 + one.cost / 300)))
        for one in primitives
    }


def halve(value: float | Scaled) -> Scaled:
    return Scaled(value, 0.5)


def double(value: float | Scaled) -> Scaled:
    return Scaled(value, 2.0)


def _resolve(gene: Gene, value: Any) -> Any:
    return gene.clamp(_resolve(gene, value.value) * value.factor) if isinstance(value, Scaled) else gene.kind(value)


def _params(genes: Iterable[Gene], values: Iterable[Any]) -> Params:
    return tuple((gene.name, _resolve(gene, value)) for gene, value in zip(genes, values, strict=True))


def _call(primitive: Primitive, *arguments: Any) -> Call | Step:
    children, params = arguments[: len(primitive.inputs)], _params(primitive.genes, arguments[len(primitive.inputs) :])
    return Call(primitive, children, params) if primitive.output == "tensor" else Step(primitive.name, children, params)


def _features(vector: Step) -> Step:
    return vector


def _as_branch(vector: Step) -> frozenset[Branch]:
    return frozenset([Branch(Pass(vector))])


def _pooled(sources: dict[str, Pretrained], genes: Iterable[Gene], chain: Step, *values: Any) -> frozenset[Branch]:
    """A branch for each of the last `stages` up to the cut, and for each pooling."""
    own = dict[str, Any](_params(genes, values))
    source = sources[own["backbone"]]
    origin, cut = Pass(chain, own["backbone"], max(own["resolution"], source.min_size)), min(own["cut"], source.stages)
    poolings = POOLINGS if own["pooling"] == "all" else [own["pooling"]]
    return frozenset(
        Branch(origin, stage, one) for stage in range(max(0, cut - own["stages"]), cut) for one in poolings
    )


def _ridge(genes: Iterable[Gene], branches: frozenset[Branch], *values: Any) -> Candidate:
    return ridge_candidate(branches, _params(genes, values))


def _learner(chain: Step, top: Call | Step | None, *recipe: Any) -> Candidate:
    def leaves(node: Call | Step | None) -> list[Step]:
        return (
            [leaf for child in node.children for leaf in leaves(child)] if isinstance(node, Call) else [node or chain]
        )

    inputs = list(dict.fromkeys(leaves(top)))
    layers: list[Layer] = []

    def add(layer: Layer, shared: bool = False) -> int:
        if not (shared and layer in layers):
            layers.append(layer)
        return len(inputs) + (layers.index(layer) if shared else len(layers) - 1)

    def place(node: Call | Step | None) -> int:
        if not isinstance(node, Call):
            return inputs.index(node or chain)
        sources = tuple(map(place, node.children))
        if not node.primitive.pretrained:
            return add(Layer(node.primitive.name, sources, node.params))
        cut, resolution, tune = (int(value) for _, value in node.params)
        for stage in range(cut):
            learns = stage >= cut - tune
            params: Params = (("stage", stage), ("trainable", learns), *[("resolution", resolution)] * (stage == 0))
            # Two branches that read one frozen backbone share its stages.
            sources = (add(Layer(node.primitive.name, sources, params), shared=not learns),)
        return sources[0]

    place(top)
    return Candidate(tuple(inputs), tuple(layers), Recipe(**dict[str, Any](_params(RECIPE_GENES, recipe))))
