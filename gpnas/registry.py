"""The decorators that declare primitives, objectives and mutations, and the catalogue that collects them."""

import inspect
import math
import pkgutil
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, overload

from gpnas.errors import UserError
from gpnas.types import Footprint, Pretrained, Range

Value = int | float | str | bool
RESERVED_NAMES = ("learner", "image", "noise", "data", "features", "halve", "double")
# Built in since format 1, so a stored plug-in may have one of these. It then takes the built-in's place.
CLOSED_FORM_NAMES = ("pooled", "union_of", "ridge_head", "as_branch")
LATER_NAMES = (*CLOSED_FORM_NAMES, "mobilenet_v3_large", "dinov2_small")
BACKBONE_RESOLUTIONS = (32, 48, 64, 96, 128, 160, 224)


@dataclass(frozen=True)
class Gene:
    """A hyperparameter, with the values that the search may draw for it."""

    name: str
    kind: type
    choices: tuple[Any, ...] = ()
    bounds: Range | None = None
    default: Value | None = field(default=None, compare=False)

    @property
    def numeric(self) -> bool:
        return self.kind in (int, float)

    @property
    def typical(self) -> Any:
        if self.default is not None:
            return self.default
        return self.clamp((self.bounds.low + self.bounds.high) / 2) if self.bounds else self.choices[0]

    def draw(self) -> Any:
        if self.bounds is None:
            return random.choice(self.choices)
        low, high = self.bounds.low, self.bounds.high
        if self.bounds.log:
            return self.clamp(math.exp(random.uniform(math.log(low), math.log(high))))
        return random.randint(int(low), int(high)) if self.kind is int else self.clamp(random.uniform(low, high))

    def clamp(self, value: float) -> Any:
        """The nearest value that could have been drawn."""
        if self.bounds is None:
            return min(self.choices, key=lambda choice: abs(choice - value))
        tidy = round(value) if self.kind is int else float(f"{value:.3g}")
        return self.kind(min(max(tidy, self.bounds.low), self.bounds.high))

    def describe(self) -> str:
        return f"{self.bounds.low:g}..{self.bounds.high:g}" if self.bounds else ", ".join(map(repr, self.choices))


@dataclass(frozen=True)
class Primitive:
    """A declared function. It is called with its inputs by position and its genes by name."""

    name: str
    function: Callable[..., Any]
    kind: str  # preprocessing, feature, layer, backbone, objective or mutation
    family: str = "custom"
    inputs: tuple[str, ...] = ()  # each is image, vector or tensor
    output: str = ""
    genes: tuple[Gene, ...] = ()
    fit: Callable[..., Any] | None = None
    shape: Callable[..., Footprint] | None = None
    pretrained: Pretrained | None = None
    cost: float = 0.0
    weight: float = 1.0

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").split("\n\n")[0].replace("\n", " ")


Catalogue = dict[str, Primitive]

# Every declaration made in this process, by module and name: a notebook cell that runs again replaces its own.
declared: dict[tuple[str, str], Primitive] = {}


@overload
def primitive[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def primitive[F: Callable[..., Any]](
    *,
    family: str = ...,
    fit: Callable[..., Any] | None = ...,
    shape: Callable[..., Footprint] | None = ...,
    pretrained: Pretrained | None = ...,
    cost: float = ...,
    weight: float = ...,
) -> Callable[[F], F]: ...
def primitive(function: Any = None, /, *, cost: float = 200.0, **options: Any) -> Any:
    """Add a typed function to the search space. Its annotations say what it is.

    Images to an `Image` is preprocessing, anything to a `Vector` a feature, and tensors to a `Tensor` a layer.
    Every other parameter is a gene: a `Literal`, a `bool`, or a number annotated with a `Range`.

    family: the group that configs can include or exclude it by.
    fit: `fit(inputs, labels, **genes)` gets stacked training examples and returns a dict of arrays, which the
        function takes as `state: State`.
    shape: a layer's rule, `shape(*input_shapes, **genes) -> Footprint`, raising ValueError on a shape it
        cannot take. Without one the layer is probed in a worker.
    pretrained: makes it a backbone, `function(x, stage, weights, trainable)`, which builds one stage (counted
        from 0) on `x`. Its rule is `shape(input_shape, stage, trainable)`. gpnas resizes and scales the input.
    cost: microseconds for one 64x64 RGB image, roughly. Costly steps are drawn less often.
    weight: how often it is drawn, relative to its peers.
    """

    def declare[F: Callable[..., Any]](function: F) -> F:
        try:
            return _record(function, _describe(function, cost=cost, **options))
        except (TypeError, NameError) as error:
            raise UserError(f"primitive {function.__name__!r}: {error}") from error

    return declare(function) if function else declare


def objective[F: Callable[..., Any]](function: F) -> F:
    """Declare `function(outcome: Outcome) -> float`, to be minimised when `objectives` names it."""
    return _record(function, Primitive(function.__name__, function, "objective"))


@overload
def mutation[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def mutation[F: Callable[..., Any]](*, rate: float = ..., closed_form: bool = ...) -> Callable[[F], F]: ...
def mutation(function: Any = None, /, *, rate: float = 0.1, closed_form: bool = False) -> Any:
    """Declare `function(tree, pset) -> (tree,)`, applied to that share of the mutated trees that train.

    With `closed_form`, it is for those under a ridge head instead.
    """
    family = "closed_form" if closed_form else "custom"

    def declare[F: Callable[..., Any]](function: F) -> F:
        return _record(function, Primitive(function.__name__, function, "mutation", family, weight=rate))

    return declare(function) if function else declare


def _record[F: Callable[..., Any]](function: F, entry: Primitive) -> F:
    if entry.name in RESERVED_NAMES or not entry.name.isidentifier():
        raise UserError(f"a primitive cannot be called {entry.name!r}: give the function another name")
    declared[function.__module__, entry.name] = entry
    return function


def _role(annotation: Any) -> str | None:
    marks = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return next((mark for mark in marks if mark in ("image", "vector", "tensor", "state")), None)


def _describe(function: Callable[..., Any], **options: Any) -> Primitive:
    name, parameters = function.__name__, inspect.signature(function).parameters
    if options.get("pretrained"):
        if list(parameters)[1:] != ["stage", "weights", "trainable"]:
            raise TypeError("a backbone takes (x, stage, weights, trainable)")
        return backbone(name, function, **options)

    hints = get_type_hints(function, include_extras=True)
    output = _role(hints.get("return")) or ""
    kind, allowed = {
        "image": ("preprocessing", {"image"}),
        "vector": ("feature", {"image", "vector"}),
        "tensor": ("layer", {"tensor"}),
    }.get(output, ("", set()))
    if not kind:
        raise TypeError("annotate its result as gpnas.Image, gpnas.Vector or gpnas.Tensor")
    inputs: list[str] = []
    genes: list[Gene] = []
    for key, parameter in parameters.items():
        role = _role(hints.get(key))
        if role is None:
            default = None if parameter.default is parameter.empty else parameter.default
            genes.append(gene_from(key, hints.get(key), default))
        elif role != "state":
            if genes:
                raise TypeError(f"its input {key!r} must come before its other parameters")
            inputs.append(role)
    if ("state" in parameters) != (options.get("fit") is not None):
        raise TypeError("a fitted step needs both fit= and a parameter `state: gpnas.State`")
    if not inputs or not allowed.issuperset(inputs):
        raise TypeError(f"its inputs must be {' or '.join(f'gpnas.{role.title()}' for role in sorted(allowed))}")
    if options.get("fit") and (len(inputs) > 1 or kind == "layer"):
        raise TypeError("a fitted step takes one image or one vector")
    return Primitive(name, function, kind, inputs=tuple(inputs), output=output, genes=tuple(genes), **options)


def backbone(
    name: str, function: Callable[..., Any], pretrained: Pretrained, family: str = "backbone", **options: Any
) -> Primitive:
    """Its genes are the stages kept, the input's longer side, and how many of the last stages learn."""
    sizes = sorted({max(size, pretrained.min_size) for size in BACKBONE_RESOLUTIONS})
    genes = (
        Gene("cut", int, bounds=Range(1, pretrained.stages), default=pretrained.stages),
        Gene("resolution", int, tuple(sizes), default=max(128, pretrained.min_size)),
        Gene("tune", int, bounds=Range(0, pretrained.stages), default=0),
    )
    return Primitive(name, function, "backbone", family, ("tensor",), "tensor", genes, pretrained=pretrained, **options)


def gene_from(name: str, annotation: Any, default: Value | None = None) -> Gene:
    """Read a gene off a parameter's annotation."""
    arguments = get_args(annotation)
    if annotation is bool:
        return Gene(name, bool, (False, True), default=default)
    if get_origin(annotation) is Literal:
        kinds = {type(choice) for choice in arguments}
        if len(kinds) == 1 and kinds <= {int, float, str, bool}:
            return Gene(name, kinds.pop(), arguments, default=default)
    elif get_origin(annotation) is Annotated and arguments[0] in (int, float):
        domain = arguments[-1]
        if isinstance(domain, Range):
            if domain.low > domain.high or (domain.log and domain.low <= 0):
                raise TypeError(f"parameter {name!r} has an impossible {domain}")
            return Gene(name, arguments[0], bounds=domain, default=default)
        if isinstance(domain, tuple) and domain:
            return Gene(name, arguments[0], tuple(map(arguments[0], domain)), default=default)
    raise TypeError(
        f"parameter {name!r} needs values to search: Annotated[float, gpnas.Range(low, high)], Literal[...] or bool"
    )


def declared_in(modules: Iterable[ModuleType]) -> list[Primitive]:
    names = {module.__name__ for module in modules}
    return [entry for (module, _), entry in declared.items() if module in names]


@cache
def built_in() -> Catalogue:
    """Everything under primitives/, in name order. Treat it as read-only."""
    package = import_module("gpnas.primitives")
    names = [found.name for found in pkgutil.iter_modules(package.__path__) if not found.name.startswith("_")]
    modules = [import_module(f"gpnas.primitives.{name}") for name in names]
    return {entry.name: entry for entry in sorted(declared_in(modules), key=lambda entry: entry.name)}
