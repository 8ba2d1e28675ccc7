"""The few operations that backbones are described with.

A stage is a function `(ops, x) -> x`. `Counter` runs it on shapes, and `Builder` on Keras tensors.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import gpnas
from gpnas.types import MOST_STAGES

Pair = tuple[int, int]
Activation = Literal["relu", "relu6", "silu", "hard_silu", "sigmoid", "hard_sigmoid", "gelu", "quick_gelu"] | None
Shapes = Mapping[str, gpnas.Shape]  # of the arrays in a weights file

# How many times an activation writes its output. Straight after a bias, oneDNN fuses most into the convolution.
WRITES_AFTER_BIAS = {None: 0, "relu": 0, "relu6": 0, "hard_silu": 0, "silu": 1, "sigmoid": 1, "hard_sigmoid": 3}
WRITES_AFTER_NORM = {None: 0, "relu": 1, "relu6": 1, "hard_silu": 4, "silu": 2}
GELU_WRITES, LAYER_NORM_WRITES = 3, 5
DEPTHWISE_WRITES = 3  # depthwise convolutions are slow for their multiply-adds


@dataclass(frozen=True)
class Conv:
    """A convolution, then BatchNorm or a bias, then an activation. The names are prefixes in the weights file."""

    name: str
    norm: str | None
    filters: int | None  # None: depthwise
    kernel: Pair = (1, 1)
    stride: int = 1
    activation: Activation = None
    padded: bool = True
    epsilon: float = 1e-5
    symmetric: bool = True  # PyTorch's padding, and not TensorFlow's
    groups: int = 1
    bias: bool = True  # where it has no BatchNorm
    scale: str | None = None  # an array that multiplies the output, and is folded into the weights
    part: Pair = (0, 1)  # which of how many convolutions that share one array


@dataclass(frozen=True)
class Positions:
    """A transformer's learnt embedding of positions, and its tokens that stand for no patch."""

    class_tokens: int = 1
    registers: int = 0

    @property
    def tokens(self) -> int:
        return self.class_tokens + self.registers

    def rows(self, width: int) -> int:
        """Between stages those tokens lie below the patches, in this many further rows of the map."""
        return -(-self.tokens // width)


class Ops[T](Protocol):
    def shape(self, x: T) -> gpnas.Shape: ...
    def conv(self, x: T, conv: Conv) -> T: ...
    def layer_norm(self, x: T, name: str, epsilon: float) -> T: ...
    def batch_norm(self, x: T, name: str) -> T: ...
    def response_norm(self, x: T, name: str) -> T:
        """Global response normalisation (Woo et al., 2023)."""

    def attention(self, queries: T, keys: T, values: T, heads: int) -> T:
        """Between all positions. The keys and values have as many heads as the queries, or one."""

    def embed(self, patches: T, positions: Positions) -> T: ...
    def reflow(self, x: T, height: int, width: int, start: int = 0) -> T:
        """The positions from `start` on, row by row, in a map of another size. It drops the rest, or adds zeros."""

    def tile(self, x: T, height: int, width: int) -> T:
        """Repeat a 1x1 map."""

    def average_pool(self, x: T) -> T:
        """2x2 with stride 2, keeping an odd row or column."""

    def max_pool(self, x: T, size: int, padded: bool = False) -> T:
        """Stride 2. It pads with zeros, so a padded input must not be negative."""

    def smooth(self, x: T) -> T:
        """The mean of each 3x3 neighbourhood, counting the zeros beyond the border."""

    def squeeze(self, x: T) -> T:
        """The mean of each channel, as a 1x1 map."""

    def multiply(self, x: T, gate: T) -> T: ...
    def add(self, x: T, y: T, relu: bool = False) -> T: ...
    def concatenate(self, *branches: T) -> T: ...


Stage = Callable[[Ops[Any], Any], Any]


def border_for(shape: Sequence[int], kernel: Pair, stride: int, padded: bool) -> tuple[Pair, Pair] | None:
    """The zeros to add by hand, or None if Keras's own padding does what PyTorch's does.

    PyTorch pads both sides alike. With a stride of 2 and an even size, Keras's "same" starts one pixel later.
    """
    if not padded or all(k == 1 or (size - 1) % stride == 0 for size, k in zip(shape[:2], kernel, strict=True)):
        return None
    return (kernel[0] // 2, kernel[0] // 2), (kernel[1] // 2, kernel[1] // 2)


class Counter:
    """Runs a stage on shapes, adding up what it costs."""

    def __init__(self, trainable: bool) -> None:
        self.trainable = trainable
        self.parameters = self.macs = self.activations = 0

    def _write(self, shape: gpnas.Shape, times: int = 1) -> gpnas.Shape:
        self.activations += times * math.prod(shape)
        return shape

    def _slide(self, x: gpnas.Shape, kernel: Pair, stride: int, padded: bool, symmetric: bool = True) -> Pair:
        if border := border_for(x, kernel, stride, padded and symmetric):
            self._write((x[0] + sum(border[0]), x[1] + sum(border[1]), x[2]))
        height, width = ((size - (1 if padded else k)) // stride + 1 for size, k in zip(x[:2], kernel, strict=True))
        if min(height, width) < 1:
            raise ValueError(f"the input is too small: a {kernel[0]}x{kernel[1]} window meets a {x[0]}x{x[1]} map")
        return height, width

    def shape(self, x: gpnas.Shape) -> gpnas.Shape:
        return x

    def conv(self, x: gpnas.Shape, conv: Conv) -> gpnas.Shape:
        height, width = self._slide(x, conv.kernel, conv.stride, conv.padded, conv.symmetric)
        filters = conv.filters or x[2]
        kernel = math.prod(conv.kernel) * x[2] * (conv.filters or 1) // conv.groups
        normalised = self.trainable and conv.norm is not None
        self.parameters += kernel + filters * (2 if normalised else 1)
        self.macs += kernel * height * width
        writes = 1 if conv.filters else DEPTHWISE_WRITES
        writes += normalised + (WRITES_AFTER_NORM if normalised else WRITES_AFTER_BIAS).get(
            conv.activation, GELU_WRITES
        )
        return self._write((height, width, filters), writes)

    def layer_norm(self, x: gpnas.Shape, name: str, epsilon: float = 0.0) -> gpnas.Shape:
        self.parameters += 2 * x[2]
        return self._write(x, LAYER_NORM_WRITES)

    batch_norm = layer_norm

    def response_norm(self, x: gpnas.Shape, name: str) -> gpnas.Shape:
        self.macs += math.prod(x)
        return self.layer_norm(x, name)

    def attention(self, queries: gpnas.Shape, keys: gpnas.Shape, values: gpnas.Shape, heads: int) -> gpnas.Shape:
        pairs = math.prod(queries[:2]) * math.prod(keys[:2])
        self.macs += 2 * pairs * queries[2]
        self._write((heads, pairs), 3)
        return self._write(queries, 4)

    def embed(self, patches: gpnas.Shape, positions: Positions) -> gpnas.Shape:
        shape = (patches[0] + positions.rows(patches[1]), *patches[1:])
        self.parameters, self.macs = self.parameters + math.prod(shape), self.macs + math.prod(shape)
        return self._write(shape, 3)

    def reflow(self, x: gpnas.Shape, height: int, width: int, start: int = 0) -> gpnas.Shape:
        return self._write((height, width, x[2]))

    tile = reflow

    def average_pool(self, x: gpnas.Shape) -> gpnas.Shape:
        return self._write((-(-x[0] // 2), -(-x[1] // 2), x[2]))

    def max_pool(self, x: gpnas.Shape, size: int, padded: bool = False) -> gpnas.Shape:
        return self._write((*self._slide(x, (size, size), 2, padded), x[2]))

    def smooth(self, x: gpnas.Shape) -> gpnas.Shape:
        self._write((x[0] + 2, x[1] + 2, x[2]))
        return self._write(x)

    def squeeze(self, x: gpnas.Shape) -> gpnas.Shape:
        return self._write((1, 1, x[2]))

    def multiply(self, x: gpnas.Shape, gate: gpnas.Shape) -> gpnas.Shape:
        return self._write(x)

    def add(self, x: gpnas.Shape, y: gpnas.Shape, relu: bool = False) -> gpnas.Shape:
        if x != y:
            raise ValueError(f"a residual block cannot add {x} to {y}")
        return self._write(x, 1 + relu)

    def concatenate(self, *branches: gpnas.Shape) -> gpnas.Shape:
        return self._write((*branches[0][:2], sum(branch[2] for branch in branches)))


def shape_rule(stages: Sequence[Stage]) -> Callable[[gpnas.Shape, int, bool], gpnas.Footprint]:
    def rule(input_shape: gpnas.Shape, stage: int, trainable: bool) -> gpnas.Footprint:
        if len(input_shape) != 3 or (stage == 0 and input_shape[2] != 3):
            raise ValueError(f"a backbone starts from an RGB image and passes on feature maps, not {input_shape}")
        counter = Counter(trainable)
        shape = stages[stage](counter, tuple(input_shape))
        return gpnas.Footprint(shape, counter.parameters, counter.macs, counter.activations)

    return rule


def chain(*steps: Stage) -> Stage:
    def run[T](ops: Ops[T], x: T) -> T:
        for step in steps:
            x = step(ops, x)
        return x

    return run


def convolution(conv: Conv) -> Stage:
    return lambda ops, x: ops.conv(x, conv)


def max_pooling(size: int, padded: bool = False) -> Stage:
    return lambda ops, x: ops.max_pool(x, size, padded)


def layer_norm(name: str, epsilon: float = 1e-6) -> Stage:
    return lambda ops, x: ops.layer_norm(x, name, epsilon)


def residual(branch: Stage, skip: bool = True) -> Stage:
    """Adds the input, if the branch keeps its shape."""

    def run[T](ops: Ops[T], x: T) -> T:
        y = branch(ops, x)
        return ops.add(x, y) if skip and ops.shape(x) == ops.shape(y) else y

    return run


def excitation(reduce: str, expand: str, squeezed: int, activations: tuple[Activation, Activation]) -> Stage:
    """Squeeze and excite (Hu et al., 2018)."""

    def run[T](ops: Ops[T], x: T) -> T:
        gate = ops.conv(ops.squeeze(x), Conv(reduce, None, squeezed, activation=activations[0]))
        return ops.multiply(x, ops.conv(gate, Conv(expand, None, ops.shape(x)[2], activation=activations[1])))

    return run


def in_stages(steps: Sequence[Stage]) -> tuple[Stage, ...]:
    """The first steps share a stage, if there are too many."""
    first = max(1, len(steps) - MOST_STAGES + 1)
    return chain(*steps[:first]), *steps[first:]


def numbered(shapes: Shapes, prefix: str) -> list[str]:
    """The modules `prefix.0`, `prefix.1` and so on that have arrays."""
    numbers = {int(name[len(prefix) + 1 :].partition(".")[0]) for name in shapes if name.startswith(f"{prefix}.")}
    return [f"{prefix}.{number}" for number in sorted(numbers)]
