"""Blocks of several layers, which put a good network a few mutations away."""

from math import prod
from typing import Any, Literal

import gpnas

from ._layer_parts import (
    Activation,
    Filters,
    Kernel,
    Stride,
    Width,
    bare_conv,
    flat,
    layers,
    normalise_and_activate,
    slide,
    spatial,
)


def _conv_block_shape(shape: gpnas.Shape, filters: int, kernel: int, downsample: str, **_: Any) -> gpnas.Footprint:
    convolved = (*slide(shape, kernel, 2 if downsample == "stride" else 1), filters)
    out = (*slide(convolved, 2, 2), filters) if downsample == "pool" else convolved
    fan_in = kernel * kernel * shape[2]
    activations = prod(convolved) * (2 if downsample == "pool" else 1) + 2 * prod(out)
    return gpnas.Footprint(out, (fan_in + 2) * filters, fan_in * prod(convolved), activations)


@gpnas.primitive(family="block", shape=_conv_block_shape, weight=3)
def conv_block(
    x: gpnas.Tensor,
    filters: Filters = 32,
    kernel: Kernel = 3,
    downsample: Literal["none", "pool", "stride"] = "pool",
    activation: Activation = "relu",
) -> gpnas.Tensor:
    """Convolution, BatchNorm and activation, with the sides halved by max pooling or a stride, or kept."""
    x = bare_conv(x, filters, kernel, 2 if downsample == "stride" else 1)
    if downsample == "pool":  # before BatchNorm, which then has a quarter of the work
        x = layers().MaxPooling2D(2, padding="same")(x)
    return normalise_and_activate(x, activation)


def _dense_block_shape(shape: gpnas.Shape, units: int, **_: Any) -> gpnas.Footprint:
    return gpnas.Footprint((units,), (prod(shape) + 3) * units, prod(shape) * units, 3 * units)


@gpnas.primitive(family="block", shape=_dense_block_shape, weight=0.3)
def dense_block(x: gpnas.Tensor, units: Width = 64, activation: Activation = "relu") -> gpnas.Tensor:
    """A fully connected layer, BatchNorm and activation. A feature map is flattened first."""
    return normalise_and_activate(layers().Dense(units, kernel_initializer="he_uniform")(flat(x)), activation)


def _skip_shape(shape: gpnas.Shape, source: gpnas.Shape, **_: Any) -> gpnas.Footprint:
    if shape[:-1] != source[:-1]:
        raise ValueError(f"its source has other sides, {source}")
    return gpnas.Footprint(shape, source[-1] * shape[-1], source[-1] * prod(shape), 3 * prod(shape))


@gpnas.primitive(family="block", shape=_skip_shape, weight=0.1)
def skip(x: gpnas.Tensor, source: gpnas.Tensor, activation: Activation = "relu") -> gpnas.Tensor:
    """Add a projection of `source`, which starts at zero, and then activate."""
    projected = layers().Dense(x.shape[-1], use_bias=False, kernel_initializer="zeros")(source)
    return layers().Activation(activation)(layers().Add()([x, projected]))


def _residual_shape(shape: gpnas.Shape, kernel: int, depth: int, **_: Any) -> gpnas.Footprint:
    channels = spatial(shape)[2]
    fan_in = kernel * kernel * channels
    size = prod(shape)
    return gpnas.Footprint(shape, depth * (fan_in + 2) * channels, depth * fan_in * size, (3 * depth + 1) * size)


@gpnas.primitive(family="block", shape=_residual_shape, weight=2)
def residual(
    x: gpnas.Tensor, kernel: Kernel = 3, depth: Literal[1, 2] = 1, activation: Activation = "relu"
) -> gpnas.Tensor:
    """Add to the input the result of `depth` rounds of convolution, BatchNorm and activation."""
    y = x
    for _ in range(depth):
        y = normalise_and_activate(bare_conv(y, x.shape[-1], kernel), activation)
    return layers().Add()([x, y])


def _separable_shape(shape: gpnas.Shape, filters: int, kernel: int, stride: int, **_: Any) -> gpnas.Footprint:
    height, width = slide(shape, kernel, stride)
    weights = (kernel * kernel + filters) * shape[2]
    # A depthwise convolution runs far below a dense one's rate, most of all backwards.
    activations = height * width * (kernel * kernel * shape[2] + 3 * filters)
    return gpnas.Footprint((height, width, filters), weights + 2 * filters, height * width * weights, activations)


@gpnas.primitive(family="block", shape=_separable_shape)
def separable(
    x: gpnas.Tensor, filters: Filters = 32, kernel: Kernel = 3, stride: Stride = 1, activation: Activation = "relu"
) -> gpnas.Tensor:
    """A depthwise then a 1x1 convolution, BatchNorm and activation."""
    x = layers().DepthwiseConv2D(kernel, stride, "same", use_bias=False)(x)
    return normalise_and_activate(bare_conv(x, filters, 1), activation)


def _squeeze_excite_shape(shape: gpnas.Shape, reduction: int) -> gpnas.Footprint:
    channels = spatial(shape)[2]
    hidden = max(1, channels // reduction)
    return gpnas.Footprint(shape, 2 * channels * hidden + hidden + channels, 2 * channels * hidden, 3 * prod(shape))


@gpnas.primitive(family="block", shape=_squeeze_excite_shape)
def squeeze_excite(x: gpnas.Tensor, reduction: Literal[2, 4, 8] = 4) -> gpnas.Tensor:
    """Scale each channel by a gate computed from all the channels' means."""
    channels = x.shape[-1]
    gate = layers().GlobalAveragePooling2D(keepdims=True)(x)
    gate = layers().Dense(max(1, channels // reduction), "relu")(gate)
    return layers().Multiply()([x, layers().Dense(channels, "sigmoid")(gate)])
