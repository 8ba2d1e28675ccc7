"""The layers of EOSA-NAS's blocks. Neural trees do not use them."""

from math import prod
from typing import Annotated, Any, Literal

import gpnas

from ._layer_parts import Filters, Kernel, Width, flat, layers, normalise, slide, spatial

Penalty = Annotated[float, (0, 2e-4)]
SLOPE = 0.1


def _options(l1: float, l2: float) -> dict[str, Any]:
    import keras

    penalty = keras.regularizers.L1L2(l1, l2) if l1 or l2 else None
    return {"kernel_regularizer": penalty, "kernel_initializer": "he_uniform"}


def _zero_pad_shape(shape: gpnas.Shape) -> gpnas.Footprint:
    height, width, channels = spatial(shape)
    return gpnas.Footprint((height + 2, width + 2, channels))


@gpnas.primitive(family="cell", shape=_zero_pad_shape)
def zero_pad(x: gpnas.Tensor) -> gpnas.Tensor:
    """A border of one zero."""
    return layers().ZeroPadding2D(1)(x)


def _conv_shape(
    shape: gpnas.Shape, filters: int, kernel: int, activation: str, batch_norm: bool, **_: Any
) -> gpnas.Footprint:
    out, fan_in = (*spatial(shape)[:2], filters), kernel * kernel * shape[2]
    prelu = activation == "prelu"
    return gpnas.Footprint(
        out,
        (fan_in + 1 + batch_norm + prelu) * filters,
        fan_in * prod(out),
        (2 + 2 * batch_norm + 4 * prelu) * prod(out),
    )


@gpnas.primitive(family="cell", shape=_conv_shape)
def penalised_conv(
    x: gpnas.Tensor,
    filters: Filters = 32,
    kernel: Kernel = 3,
    activation: Literal["relu", "leaky_relu", "prelu"] = "relu",
    l1: Penalty = 0.0,
    l2: Penalty = 0.0,
    batch_norm: bool = False,
) -> gpnas.Tensor:
    """A padded convolution with L1 and L2 penalties, a bias or BatchNorm, and a rectifier."""
    x = layers().Conv2D(filters, kernel, padding="same", use_bias=not batch_norm, **_options(l1, l2))(x)
    x = normalise(x) if batch_norm else x
    if activation == "prelu":
        return layers().PReLU(shared_axes=[1, 2])(x)
    return (layers().LeakyReLU(SLOPE) if activation == "leaky_relu" else layers().ReLU())(x)


def _pool_shape(shape: gpnas.Shape, size: int, **_: Any) -> gpnas.Footprint:
    out = (*slide(shape, size, 2), shape[2])
    return gpnas.Footprint(out, activations=size * size * prod(out))


@gpnas.primitive(family="cell", shape=_pool_shape)
def halving_pool(x: gpnas.Tensor, size: Literal[2, 3, 4] = 2, kind: Literal["max", "avg"] = "max") -> gpnas.Tensor:
    """Padded pooling with a stride of 2."""
    return (layers().MaxPooling2D if kind == "max" else layers().AveragePooling2D)(size, 2, "same")(x)


def _dense_shape(shape: gpnas.Shape, units: int, **_: Any) -> gpnas.Footprint:
    return gpnas.Footprint((units,), (prod(shape) + 1) * units, prod(shape) * units, 2 * units)


@gpnas.primitive(family="cell", shape=_dense_shape)
def penalised_dense(x: gpnas.Tensor, units: Width = 128, l1: Penalty = 0.0, l2: Penalty = 0.0) -> gpnas.Tensor:
    """A fully connected layer with L1 and L2 penalties, and a ReLU. A feature map is flattened first."""
    return layers().Dense(units, "relu", **_options(l1, l2))(flat(x))
