"""The layers of a candidate that is solved, not trained. gpnas/trees/space.py says how trees spell them."""

from math import prod
from typing import Annotated, Any, Literal

import gpnas

from ._layer_parts import flat, layers, spatial

COMPONENTS, RANDOM_FEATURES_EACH = 128, 16  # of a quadratic head
Pooling = Literal["mean", "max", "deviation", "grid"]
Penalty = Annotated[float, (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)]


def _pooled_shape(shape: gpnas.Shape, pooling: str) -> gpnas.Footprint:
    height, width, channels = spatial(shape)
    cells = min(height, 2) * min(width, 2) if pooling == "grid" else 1
    return gpnas.Footprint((cells * channels,), activations=prod(shape))


@gpnas.primitive(family="closed_form", shape=_pooled_shape)
def pooled(x: gpnas.Tensor, pooling: Pooling = "mean") -> gpnas.Tensor:
    """A branch: each channel of a frozen backbone's map, as its mean, maximum, deviation, or means on a 2x2 grid."""
    from keras import ops

    if pooling == "grid":
        sides = x.shape[1:3]
        return flat(layers().AveragePooling2D([-(-side // 2) for side in sides], [side // 2 or 1 for side in sides])(x))
    if pooling == "deviation":
        centred = x - layers().GlobalAveragePooling2D(keepdims=True)(x)
        return ops.sqrt(layers().GlobalAveragePooling2D()(ops.square(centred)))
    return (layers().GlobalMaxPooling2D if pooling == "max" else layers().GlobalAveragePooling2D)()(x)


@gpnas.primitive(family="closed_form", shape=lambda *shapes: gpnas.Footprint((sum(map(prod, shapes)),)))
def union_of(*branches: gpnas.Tensor) -> gpnas.Tensor:
    """Branches side by side, standardised so that each has the same weight."""
    joined = layers().Concatenate()(list(map(flat, branches))) if len(branches) > 1 else flat(branches[0])
    return layers().BatchNormalization(center=False, scale=False, epsilon=1e-30)(joined)


def _ridge_shape(shape: gpnas.Shape, kernel: str, **_: Any) -> gpnas.Footprint:
    if kernel == "linear":
        return gpnas.Footprint((prod(shape),))
    components = min(prod(shape), COMPONENTS)
    weights = components * (prod(shape) + RANDOM_FEATURES_EACH * components)
    return gpnas.Footprint((prod(shape) + RANDOM_FEATURES_EACH * components,), weights, weights)


@gpnas.primitive(family="closed_form", shape=_ridge_shape)
def ridge_head(
    x: gpnas.Tensor, kernel: Literal["linear", "quadratic"] = "quadratic", penalty: Penalty = 0.1
) -> gpnas.Tensor:
    """Ridge regression onto the classes. A quadratic kernel ships as random features of the principal components."""
    from keras import ops

    x = flat(x)
    if kernel == "linear":
        return layers().Identity()(x)
    components = min(x.shape[-1], COMPONENTS)
    hidden = x
    for units in (components, RANDOM_FEATURES_EACH * components):
        hidden = layers().Dense(units, use_bias=False, kernel_initializer="zeros")(hidden)
    return layers().Concatenate()([x, ops.absolute(hidden)])
