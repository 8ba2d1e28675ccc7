"""The few operations that backbones are described with, and their two interpreters.

A stage is a function `(ops, x) -> x`. `Counter` runs it on shapes, and `Builder` on Keras tensors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

import gpnas

Pair = tuple[int, int]
Activation = Literal["relu", "relu6", "silu", "hard_silu", "sigmoid", "hard_sigmoid"] | None

# How many times an activation writes its output. Straight after a bias, oneDNN fuses most into the convolution.
WRITES_AFTER_BIAS = {None: 0, "relu": 0, "relu6": 0, "hard_silu": 0, "silu": 1, "sigmoid": 1, "hard_sigmoid": 3}
WRITES_AFTER_NORM = {None: 0, "relu": 1, "relu6": 1, "hard_silu": 4, "silu": 2}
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


class Ops[T](Protocol):
    def channels(self, x: T) -> int: ...
    def conv(self, x: T, conv: Conv) -> T: ...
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


def _border(shape: Sequence[int], kernel: Pair, stride: int, padded: bool) -> tuple[Pair, Pair] | None:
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

    def _slide(self, x: gpnas.Shape, kernel: Pair, stride: int, padded: bool) -> Pair:
        if border := _border(x, kernel, stride, padded):
            self._write((x[0] + sum(border[0]), x[1] + sum(border[1]), x[2]))
        height, width = ((size - (1 if padded else k)) // stride + 1 for size, k in zip(x[:2], kernel, strict=True))
        if min(height, width) < 1:
            raise ValueError(f"the input is too small: a {kernel[0]}x{kernel[1]} window meets a {x[0]}x{x[1]} map")
        return height, width

    def channels(self, x: gpnas.Shape) -> int:
        return x[2]

    def conv(self, x: gpnas.Shape, conv: Conv) -> gpnas.Shape:
        height, width = self._slide(x, conv.kernel, conv.stride, conv.padded)
        filters = conv.filters or x[2]
        kernel = math.prod(conv.kernel) * x[2] * (conv.filters or 1)
        normalised = self.trainable and conv.norm is not None
        self.parameters += kernel + filters * (2 if normalised else 1)
        self.macs += kernel * height * width
        writes = 1 if conv.filters else DEPTHWISE_WRITES
        writes += 1 + WRITES_AFTER_NORM[conv.activation] if normalised else WRITES_AFTER_BIAS[conv.activation]
        return self._write((height, width, filters), writes)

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


class Builder:
    """Runs a stage on Keras tensors, making stock layers that hold the pretrained weights."""

    def __init__(self, weights: gpnas.Weights, trainable: bool) -> None:
        import keras

        self.layers = keras.layers
        self.weights = weights
        self.trainable = trainable

    def _read(self, name: str, *shape: int) -> np.ndarray:
        if name not in self.weights:
            raise gpnas.UserError(f"the pretrained weights have no array {name!r}: is the file another model's?")
        array = np.asarray(self.weights[name], np.float32)
        if array.shape != shape:
            raise gpnas.UserError(
                f"the pretrained array {name!r} has shape {array.shape}, not {shape}: is the file another model's?"
            )
        return array

    def _pad(self, x: gpnas.Tensor, kernel: Pair, stride: int, padded: bool) -> tuple[gpnas.Tensor, str]:
        if border := _border(x.shape[1:], kernel, stride, padded):
            return self.layers.ZeroPadding2D(border)(x), "valid"
        return x, "same" if padded and kernel != (1, 1) else "valid"

    def _activate(self, x: gpnas.Tensor, activation: Activation) -> gpnas.Tensor:
        return self.layers.Activation(activation)(x) if activation else x

    def channels(self, x: gpnas.Tensor) -> int:
        return x.shape[-1]

    def conv(self, x: gpnas.Tensor, conv: Conv) -> gpnas.Tensor:
        filters = conv.filters or x.shape[-1]
        kernel = self._read(f"{conv.name}.weight", filters, x.shape[-1] if conv.filters else 1, *conv.kernel)
        if conv.norm is None:
            return self._convolve(x, conv, kernel, self._read(f"{conv.name}.bias", filters))
        statistics = [
            self._read(f"{conv.norm}.{key}", filters) for key in ("weight", "bias", "running_mean", "running_var")
        ]
        if not self.trainable:
            gamma, beta, mean, variance = (array.astype(np.float64) for array in statistics)
            scale = gamma / np.sqrt(variance + conv.epsilon)
            return self._convolve(x, conv, kernel * scale[:, None, None, None], beta - mean * scale)
        norm = self.layers.BatchNormalization(momentum=0.9, epsilon=conv.epsilon)
        x = norm(self._convolve(x, conv, kernel, None))
        norm.set_weights(statistics)
        return self._activate(x, conv.activation)

    def _convolve(self, x: gpnas.Tensor, conv: Conv, kernel: np.ndarray, bias: np.ndarray | None) -> gpnas.Tensor:
        """Without a bias, BatchNorm comes next and the activation waits for it."""
        x, padding = self._pad(x, conv.kernel, conv.stride, conv.padded)
        options = {
            "strides": conv.stride,
            "padding": padding,
            "use_bias": bias is not None,
            "activation": None if bias is None else conv.activation,
            "trainable": self.trainable,
        }
        if conv.filters:
            layer = self.layers.Conv2D(conv.filters, conv.kernel, kernel_initializer="zeros", **options)
            kernel = kernel.transpose(2, 3, 1, 0)
        else:
            layer = self.layers.DepthwiseConv2D(conv.kernel, depthwise_initializer="zeros", **options)
            kernel = kernel.transpose(2, 3, 0, 1)
        x = layer(x)
        layer.set_weights([np.ascontiguousarray(array, np.float32) for array in (kernel, bias) if array is not None])
        return x

    def max_pool(self, x: gpnas.Tensor, size: int, padded: bool = False) -> gpnas.Tensor:
        x, padding = self._pad(x, (size, size), 2, padded)
        return self.layers.MaxPooling2D(size, 2, padding)(x)

    def smooth(self, x: gpnas.Tensor) -> gpnas.Tensor:
        return self.layers.AveragePooling2D(3, 1)(self.layers.ZeroPadding2D(1)(x))

    def squeeze(self, x: gpnas.Tensor) -> gpnas.Tensor:
        return self.layers.GlobalAveragePooling2D(keepdims=True)(x)

    def multiply(self, x: gpnas.Tensor, gate: gpnas.Tensor) -> gpnas.Tensor:
        return self.layers.Multiply()([x, gate])

    def add(self, x: gpnas.Tensor, y: gpnas.Tensor, relu: bool = False) -> gpnas.Tensor:
        return self._activate(self.layers.Add()([x, y]), "relu" if relu else None)

    def concatenate(self, *branches: gpnas.Tensor) -> gpnas.Tensor:
        return self.layers.Concatenate()(list(branches))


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
