"""Single layers: those of EMADE's neural trees, with the hyperparameters of its Table 1."""

from math import prod
from typing import Annotated, Any

import gpnas

from ._layer_parts import (
    Activation,
    Filters,
    Initializer,
    Kernel,
    Padding,
    Stride,
    WeightDecay,
    Width,
    flat,
    kernel_options,
    layers,
    normalise,
    slide,
    spatial,
)


def _dense_shape(shape: gpnas.Shape, units: int, **_: Any) -> gpnas.Footprint:
    return gpnas.Footprint((units,), (prod(shape) + 1) * units, prod(shape) * units, 2 * units)


@gpnas.primitive(family="core", shape=_dense_shape)
def dense(
    x: gpnas.Tensor,
    units: Width = 64,
    activation: Activation = "relu",
    weight_decay: WeightDecay = 0.0,
    initializer: Initializer = "he_uniform",
) -> gpnas.Tensor:
    """A fully connected layer. A feature map is flattened first."""
    return layers().Dense(units, activation, **kernel_options(weight_decay, initializer))(flat(x))


def _conv_shape(shape: gpnas.Shape, filters: int, kernel: int, stride: int, padding: str, **_: Any) -> gpnas.Footprint:
    out = (*slide(shape, kernel, stride, padding), filters)
    fan_in = kernel * kernel * shape[2]
    return gpnas.Footprint(out, (fan_in + 1) * filters, fan_in * prod(out), 2 * prod(out))


@gpnas.primitive(family="core", shape=_conv_shape)
def conv(
    x: gpnas.Tensor,
    filters: Filters = 32,
    kernel: Kernel = 3,
    stride: Stride = 1,
    padding: Padding = "same",
    activation: Activation = "relu",
    weight_decay: WeightDecay = 0.0,
    initializer: Initializer = "he_uniform",
) -> gpnas.Tensor:
    """A convolution with a bias and an activation."""
    options = kernel_options(weight_decay, initializer)
    return layers().Conv2D(filters, kernel, stride, padding, activation=activation, **options)(x)


def _dropout_shape(shape: gpnas.Shape, rate: float) -> gpnas.Footprint:
    if rate >= 1:
        raise ValueError(f"its rate must be below 1, not {rate}")
    return gpnas.Footprint(shape, activations=2 * prod(shape))


@gpnas.primitive(family="regularisation", shape=_dropout_shape)
def dropout(x: gpnas.Tensor, rate: Annotated[float, gpnas.Range(0, 0.5)] = 0.2) -> gpnas.Tensor:
    """Zero a random share of the values in training."""
    return layers().Dropout(rate)(x)


@gpnas.primitive(family="regularisation", shape=lambda shape: gpnas.Footprint(shape, 2 * shape[-1]))
def batch_norm(x: gpnas.Tensor) -> gpnas.Tensor:
    """Batch normalisation."""
    return normalise(x)


def _pool_shape(shape: gpnas.Shape) -> gpnas.Footprint:
    return gpnas.Footprint((*slide(shape, 2, 2, "valid"), shape[2]), activations=prod(shape))


@gpnas.primitive(family="pooling", shape=_pool_shape, weight=0.7)
def max_pool(x: gpnas.Tensor) -> gpnas.Tensor:
    """The maximum of each 2x2 square."""
    return layers().MaxPooling2D(2)(x)


@gpnas.primitive(family="pooling", shape=_pool_shape, weight=0.3)
def avg_pool(x: gpnas.Tensor) -> gpnas.Tensor:
    """The mean of each 2x2 square."""
    return layers().AveragePooling2D(2)(x)


def _global_pool_shape(shape: gpnas.Shape) -> gpnas.Footprint:
    return gpnas.Footprint((spatial(shape)[2],), activations=prod(shape))


@gpnas.primitive(family="pooling", shape=_global_pool_shape, weight=0.5)
def global_max_pool(x: gpnas.Tensor) -> gpnas.Tensor:
    """The maximum of each channel."""
    return layers().GlobalMaxPooling2D()(x)


@gpnas.primitive(family="pooling", shape=_global_pool_shape, weight=0.5)
def global_avg_pool(x: gpnas.Tensor) -> gpnas.Tensor:
    """The mean of each channel."""
    return layers().GlobalAveragePooling2D()(x)


def _concatenate_shape(left: gpnas.Shape, right: gpnas.Shape) -> gpnas.Footprint:
    if left[:-1] == right[:-1]:
        return gpnas.Footprint((*left[:-1], left[-1] + right[-1]))
    return gpnas.Footprint((prod(left) + prod(right),))


@gpnas.primitive(family="branch", shape=_concatenate_shape, weight=0.5)
def concatenate(left: gpnas.Tensor, right: gpnas.Tensor) -> gpnas.Tensor:
    """Join two branches: on channels if their sides agree, else flattened."""
    same_sides = left.shape[1:-1] == right.shape[1:-1]
    return layers().Concatenate()([left, right] if same_sides else [flat(left), flat(right)])
