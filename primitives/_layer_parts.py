"""Genes, shape arithmetic and Keras pieces that the layer primitives share."""

from typing import Annotated, Any, Literal

import gpnas

Width = Literal[8, 16, 32, 64, 128, 256]
Filters = Literal[8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
Kernel = Literal[1, 3, 5]
Stride = Literal[1, 2]
Padding = Literal["same", "valid"]
Activation = Literal["relu", "leaky_relu", "silu", "selu", "elu", "sigmoid", "softmax", "tanh"]
Initializer = Literal["he_normal", "he_uniform", "glorot_normal", "glorot_uniform", "lecun_normal", "orthogonal"]
WeightDecay = Annotated[float, (0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)]


def spatial(shape: gpnas.Shape) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise ValueError("it needs an image or a feature map, not a flat vector")
    return shape[0], shape[1], shape[2]


def slide(shape: gpnas.Shape, kernel: int, stride: int, padding: str = "same") -> tuple[int, int]:
    """The height and width left by a sliding window."""
    height, width, _ = spatial(shape)
    reach = 1 if padding == "same" else kernel
    if min(height, width) < reach:
        raise ValueError(f"it is smaller than the {kernel}x{kernel} window")
    return (height - reach) // stride + 1, (width - reach) // stride + 1


def layers() -> Any:
    """Keras is imported on first use, so that listing primitives needs no back end."""
    import keras

    return keras.layers


def kernel_options(weight_decay: float, initializer: str) -> dict[str, Any]:
    import keras

    penalty = keras.regularizers.L2(weight_decay) if weight_decay else None
    return {"kernel_regularizer": penalty, "kernel_initializer": initializer}


def bare_conv(x: gpnas.Tensor, filters: int, kernel: int, stride: int = 1) -> gpnas.Tensor:
    """A convolution without a bias, for BatchNorm to follow."""
    return layers().Conv2D(filters, kernel, stride, "same", use_bias=False, kernel_initializer="he_uniform")(x)


def flat(x: gpnas.Tensor) -> gpnas.Tensor:
    return layers().Flatten()(x) if len(x.shape) > 2 else x


def normalise(x: gpnas.Tensor) -> gpnas.Tensor:
    return layers().BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


def normalise_and_activate(x: gpnas.Tensor, activation: str) -> gpnas.Tensor:
    return layers().Activation(activation)(normalise(x))
