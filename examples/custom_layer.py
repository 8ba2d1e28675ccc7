"""A layer of your own: gpnas run --data photos/ --set 'plugins=[examples/custom_layer.py]'"""

from typing import Literal

import gpnas


@gpnas.primitive
def gated_conv(x: gpnas.Tensor, filters: Literal[8, 16, 32, 64]) -> gpnas.Tensor:
    """A convolution that a second one turns up and down. A worker finds its shape and size by building it."""
    from keras import layers  # here, so that only workers load a back end

    values = layers.Conv2D(filters, 3, padding="same")(x)
    gates = layers.Conv2D(filters, 1, activation="sigmoid")(x)
    return layers.Multiply()([values, gates])
