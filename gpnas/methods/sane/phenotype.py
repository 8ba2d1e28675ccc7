"""Grow a genotype into a candidate. Each task closes the chains of cells in its own way."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from gpnas.errors import InvalidCandidate
from gpnas.methods.sane.space import Body, Cell, CellSpace, Module
from gpnas.registry import Value
from gpnas.spec.candidate import IMAGE, NOISE, Candidate, Layer, Step
from gpnas.spec.morphisms import Morph
from gpnas.spec.plan import Planner
from gpnas.types import Shape

RECURRENT = "conv_lstm"


class Placed(NamedTuple):
    """A cell, with the numbers of its input, its core and each module that became a layer."""

    cell: Cell
    label: str
    source: int
    layers: list[int]


class Embryo:
    """A candidate under construction."""

    def __init__(self, body: Body, space: CellSpace, planner: Planner, inputs: tuple[Step, ...]) -> None:
        self.body, self.space, self.planner = body, space, planner
        self.candidate = Candidate(inputs, (), replace(space.recipe, augmentation=body.preparation.augmentation))
        self.labels = [f"input {number}" for number in range(len(inputs))]
        self.placed: list[Placed] = []

    def add(self, module: Module, label: str, *inputs: int, **genes: Value) -> int:
        layer = Layer(module.op, inputs, tuple({**dict(module.params), **genes}.items()))
        self.candidate = replace(self.candidate, layers=(*self.candidate.layers, layer))
        self.labels.append(f"{label} {module.op}")
        return self.candidate.output

    def chain(self, source: str, value: int) -> int:
        """Add the organs of one source. Returns the number of their output."""
        for organ, cells in self.body.strands.items():
            if self.space.organs[organ].source == source:
                for cell in cells:
                    value = self._add_cell(cell, f"{organ} {cell.key}", value)
                for module in self.space.closing[organ]:
                    value = self.add(module, organ, value)
        return value

    def shapes(self) -> tuple[Shape, ...]:
        return self.planner.plan(self.candidate).shapes

    def restore(self, label: str, value: int, shape: Shape, stride: int, pad: int, bias: bool) -> int:
        height, width, channels = shape
        genes = {"height": height, "width": width, "channels": channels, "stride": stride, "pad": pad, "bias": bias}
        return self.add(Module("restore"), label, value, **genes)

    def _add_cell(self, cell: Cell, label: str, source: int) -> int:
        genes = dict(cell.core.params)
        genes |= {module.op: True for module in cell.modules if module.op in genes}
        if recurrent := cell.core.op == RECURRENT:
            if self.planner.task.name != "frame-prediction":
                raise InvalidCandidate(f"{RECURRENT} needs sequences")
            genes["steps"] = self.planner.frames
        layers = [self.add(cell.core, label, source, **genes)]
        for module in (*[Module("hidden_state")] * recurrent, *cell.modules):
            if module.op not in genes:
                layers.append(self.add(module, label, layers[-1]))
        self.placed.append(Placed(cell, label, source, layers))
        return layers[-1]


def grow(body: Body, space: CellSpace, planner: Planner, stride_to_size: bool) -> Morph:
    task = planner.task.name
    if task != "classification" and body.preparation.chain != IMAGE:
        raise InvalidCandidate("only a classifier can have preprocessing")
    embryo = Embryo(body, space, planner, (NOISE, IMAGE) if task == "generation" else (body.preparation.chain,))
    closings: dict[str, Callable[[], object]] = {
        "classification": lambda: embryo.chain("image", 0),
        "generation": lambda: _adversaries(embryo, stride_to_size),
        "frame-prediction": lambda: _mirror(embryo),
    }
    closings[task]()
    return Morph(embryo.candidate, tuple(embryo.labels))


def _adversaries(embryo: Embryo, stride_to_size: bool) -> None:
    """The generator ends in a transposed convolution that gives the image's shape, the discriminator in one number."""
    value, image = embryo.chain("noise", 0), embryo.planner.image
    shape = embryo.shapes()[value]
    if stride_to_size and len(shape) == 3 and shape[0] > max(image[:2]):
        raise InvalidCandidate(f"the generator's {shape[0]}x{shape[1]} map is larger than the image")
    stride, pad = _striding(shape, image) if stride_to_size else (1, 0)
    embryo.restore("picture", value, image, stride, pad, bias=False)
    embryo.add(Module("linear"), "verdict", embryo.chain("image", 1), units=1, bias=False)


def _mirror(embryo: Embryo) -> None:
    """Walk the encoder backwards. A ConvLSTM gets a twin that starts from its states; any other cell is undone."""
    value = embryo.chain("image", 0)
    shapes, layers = embryo.shapes(), dict(embryo.candidate.numbered_layers())
    if not embryo.placed or embryo.placed[0].cell.core.op == RECURRENT or embryo.placed[-1].cell.core.op != RECURRENT:
        raise InvalidCandidate(f"an encoder must end with a {RECURRENT} cell, and start with another kind")
    for placed in reversed(embryo.placed):
        cell, label, source, (core, *rest) = placed._replace(label=f"{placed.label} mirrored")
        genes = dict(layers[core].params)
        if cell.core.op == RECURRENT:
            value = embryo.add(
                Module(f"{RECURRENT}_twin"), label, value, core, **genes, blind=placed is embryo.placed[-1]
            )
            value, rest = embryo.add(Module("hidden_state"), label, value), rest[1:]
        else:
            exact = {"stride", "pad"} <= genes.keys() and shapes[core] == shapes[placed.layers[-1]]
            stride, pad = (
                (genes["stride"], genes["pad"]) if exact else _striding(shapes[placed.layers[-1]], shapes[source])
            )
            value = embryo.restore(label, value, shapes[source], int(stride), int(pad), bias=True)
        for number in rest if source else ():  # the last layer gives logits
            if shapes[number] == shapes[number - 1]:
                value = embryo.add(Module(layers[number].op, layers[number].params), label, value)


def _striding(shape: Shape, wanted: Shape) -> tuple[int, int]:
    """The stride and pad that lead to the wanted sides with a kernel of about twice the stride."""
    if len(shape) != 3 or len(wanted) != 3:
        raise InvalidCandidate("a flat vector cannot be made into an image")
    stride = min(ceil(size / side) for side, size in zip(shape[:2], wanted, strict=False))
    if max(shape[:2]) == 1:
        return 1, 0
    return stride, max(0, min(((side + 1) * stride - size) // 2 for side, size in zip(shape[:2], wanted, strict=False)))
