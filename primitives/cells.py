"""The modules that SANE's cells and EOSA's blocks are made of. Neural trees do not use them."""

from math import prod
from typing import Annotated, Any, Literal

import gpnas

from ._layer_parts import Filters, Kernel, Stride, Width, flat, layers, spatial

Pad = Literal[0, 1, 2]
Count = Annotated[int, gpnas.Range(1, 16)]


def _convolution_shape(
    shape: gpnas.Shape, filters: int, kernel: int, stride: int, pad: int, bias: bool
) -> gpnas.Footprint:
    height, width, channels = spatial(shape)
    if min(height, width) + 2 * pad < kernel:
        raise ValueError(f"it is smaller than the {kernel}x{kernel} window")
    out = (*((side + 2 * pad - kernel) // stride + 1 for side in (height, width)), filters)
    fan_in = kernel * kernel * channels
    return gpnas.Footprint(out, (fan_in + bias) * filters, fan_in * prod(out), (1 + bias) * prod(out))


@gpnas.primitive(family="cell", shape=_convolution_shape)
def convolution(
    x: gpnas.Tensor, filters: Filters = 32, kernel: Kernel = 3, stride: Stride = 1, pad: Pad = 0, bias: bool = True
) -> gpnas.Tensor:
    """A convolution, after `pad` zeros on every edge."""
    same = 2 * pad == kernel - stride and all(side % stride == 0 for side in x.shape[1:3])
    if pad and not same:
        x = layers().ZeroPadding2D(pad)(x)
    padding = "same" if same else "valid"
    return layers().Conv2D(filters, kernel, stride, padding, use_bias=bias, kernel_initializer="he_uniform")(x)


def _spread_footprint(shape: gpnas.Shape, out: gpnas.Shape, kernel: gpnas.Shape, bias: bool) -> gpnas.Footprint:
    weights = prod(kernel) * shape[2] * out[2]
    # With few filters, most of the work is in laying the kernel out at every position.
    activations = 2 * prod(out) + prod(kernel) * prod(shape[:2]) * out[2]
    return gpnas.Footprint(out, weights + bias * out[2], weights * prod(shape[:2]), activations)


def _spread(x: gpnas.Tensor, out: gpnas.Shape, kernel: gpnas.Shape, stride: int, bias: bool) -> gpnas.Tensor:
    """A transposed convolution, cropped about its centre."""
    sides = x.shape[1:3]
    if all(
        size == side * stride and k >= stride and (k - stride) % 2 == 0
        for size, side, k in zip(out, sides, kernel, strict=False)
    ):
        return layers().Conv2DTranspose(out[2], kernel, stride, "same", use_bias=bias)(x)
    x = layers().Conv2DTranspose(out[2], kernel, stride, use_bias=bias)(x)
    before = [((side - 1) * stride + k - size) // 2 for side, k, size in zip(sides, kernel, out, strict=False)]
    # Keras leaves a margin at the far edge when the stride is larger than the kernel.
    crop = [(cut, made - size - cut) for cut, made, size in zip(before, x.shape[1:3], out, strict=False)]
    return layers().Cropping2D(crop)(x) if any(map(any, crop)) else x


def _transposed_shape(
    shape: gpnas.Shape, filters: int, kernel: int, stride: int, pad: int, bias: bool
) -> gpnas.Footprint:
    sides = [(side - 1) * stride + kernel - 2 * pad for side in spatial(shape)[:2]]
    if min(sides) < 1:
        raise ValueError(f"cropping {pad} from every edge leaves nothing")
    return _spread_footprint(shape, (*sides, filters), (kernel, kernel), bias)


@gpnas.primitive(family="cell", shape=_transposed_shape)
def transposed(
    x: gpnas.Tensor, filters: Filters = 32, kernel: Kernel = 3, stride: Stride = 1, pad: Pad = 0, bias: bool = True
) -> gpnas.Tensor:
    """A transposed convolution, with `pad` cropped from every edge."""
    out = _transposed_shape(x.shape[1:], filters, kernel, stride, pad, bias).shape
    return _spread(x, out, (kernel, kernel), stride, bias)


def _restoring_kernel(shape: gpnas.Shape, sides: gpnas.Shape, stride: int, pad: int) -> gpnas.Shape:
    """Where the map is too large already, the least kernel that can be cropped evenly."""
    exact = [size + 2 * pad - (side - 1) * stride for side, size in zip(spatial(shape), sides, strict=False)]
    return tuple(kernel if kernel > 0 else 2 - kernel % 2 for kernel in exact)


def _restore_shape(
    shape: gpnas.Shape, height: int, width: int, channels: int, stride: int, pad: int, bias: bool
) -> gpnas.Footprint:
    kernel = _restoring_kernel(shape, (height, width), stride, pad)
    return _spread_footprint(shape, (height, width, channels), kernel, bias)


@gpnas.primitive(family="cell", shape=_restore_shape)
def restore(
    x: gpnas.Tensor, height: Count, width: Count, channels: Count, stride: Stride = 1, pad: Pad = 0, bias: bool = True
) -> gpnas.Tensor:
    """A transposed convolution, with the kernel that gives this shape."""
    kernel = _restoring_kernel(x.shape[1:], (height, width), stride, pad)
    return _spread(x, (height, width, channels), kernel, stride, bias)


def _linear_shape(shape: gpnas.Shape, units: int, bias: bool) -> gpnas.Footprint:
    return gpnas.Footprint((units,), (prod(shape) + bias) * units, prod(shape) * units)


@gpnas.primitive(family="cell", shape=_linear_shape)
def linear(x: gpnas.Tensor, units: Width = 32, bias: bool = True) -> gpnas.Tensor:
    """A fully connected layer with no activation. A feature map is flattened first."""
    return layers().Dense(units, use_bias=bias, kernel_initializer="he_uniform")(flat(x))


@gpnas.primitive(family="cell", shape=gpnas.Footprint)
def relu(x: gpnas.Tensor) -> gpnas.Tensor:
    """Zero what is negative."""
    return layers().ReLU()(x)


@gpnas.primitive(family="cell", shape=lambda shape, slope: gpnas.Footprint(shape))
def leaky_relu(x: gpnas.Tensor, slope: Annotated[float, gpnas.Range(0, 0.5)] = 0.01) -> gpnas.Tensor:
    """Scale down what is negative."""
    return layers().LeakyReLU(slope)(x)


def _conv_lstm_shape(shape: gpnas.Shape, kernel: int, group_norm: bool, **_: Any) -> gpnas.Footprint:
    height, width, channels = spatial(shape)
    if kernel % 2 == 0 or (group_norm and channels % 4):
        raise ValueError("it needs an odd kernel, and for GroupNorm a multiple of 4 channels")
    weights, size = 8 * (kernel * channels) ** 2, prod(shape)
    parameters = weights + (12 if group_norm else 4) * channels
    return gpnas.Footprint(
        (height, width, 2 * channels), parameters, weights * height * width, (50 if group_norm else 25) * size
    )


@gpnas.primitive(family="cell", shape=_conv_lstm_shape)
def conv_lstm(x: gpnas.Tensor, kernel: Kernel = 3, group_norm: bool = False, steps: Count = 1) -> gpnas.Tensor:
    """A ConvLSTM over each `steps` consecutive frames of a batch. It gives its hidden state, then its cell state."""
    from ._conv_lstm import ConvLstm

    return ConvLstm(kernel, group_norm, steps)([x])


def _hidden_state_shape(shape: gpnas.Shape) -> gpnas.Footprint:
    return gpnas.Footprint((*spatial(shape)[:2], max(1, shape[2] // 2)))


@gpnas.primitive(family="cell", shape=_hidden_state_shape)
def hidden_state(x: gpnas.Tensor) -> gpnas.Tensor:
    """The first half of the channels."""
    return x[..., : max(1, x.shape[-1] // 2)]


def _twin_shape(shape: gpnas.Shape, memory: gpnas.Shape, **genes: Any) -> gpnas.Footprint:
    own = _conv_lstm_shape(shape, **genes)
    if own.shape != memory:
        raise ValueError(f"its memory has shape {memory}")
    return own


@gpnas.primitive(family="cell", shape=_twin_shape)
def conv_lstm_twin(
    x: gpnas.Tensor,
    memory: gpnas.Tensor,
    kernel: Kernel = 3,
    group_norm: bool = False,
    steps: Count = 1,
    blind: bool = False,
) -> gpnas.Tensor:
    """A ConvLSTM that starts from the last states of another. A blind one is fed zeros."""
    from ._conv_lstm import ConvLstm

    return ConvLstm(kernel, group_norm, steps, blind)([x, memory])
