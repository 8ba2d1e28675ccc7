"""A ConvLSTM with GroupNorm on its gates, which Keras' own lacks. Importing this loads Keras."""

from typing import Any

import keras
from keras import ops

GROUP = 16  # gate channels that are normalised together
EPSILON = 1e-5


@keras.saving.register_keras_serializable("gpnas")
class ConvLstm(keras.Layer):
    """Time is folded into the batch, so that any other layer can be applied to the frames."""

    def __init__(self, side: int, group_norm: bool, steps: int, blind: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.side, self.group_norm, self.steps, self.blind = side, group_norm, steps, blind

    def build(self, shapes: list[Any]) -> None:
        channels = shapes[0][-1]
        kernel, gates = (self.side, self.side, channels, 4 * channels), (4 * channels,)
        self.input_kernel = self.add_weight(kernel, "glorot_uniform", name="input_kernel")
        self.hidden_kernel = self.add_weight(kernel, "glorot_uniform", name="hidden_kernel")
        self.bias = self.add_weight(gates, "zeros", name="bias")
        if self.group_norm:
            self.scale = self.add_weight(gates, "ones", name="scale")
            self.offset = self.add_weight(gates, "zeros", name="offset")

    def compute_output_shape(self, shapes: list[Any]) -> tuple[Any, ...]:
        return (*shapes[0][:-1], 2 * shapes[0][-1])

    def call(self, inputs: list[Any]) -> Any:
        x, *memory = inputs
        if self.blind:
            drives = [self.bias] * self.steps
        else:
            drives = ops.unstack(self._unfolded(ops.conv(x, self.input_kernel, padding="same") + self.bias), axis=1)
        hidden, cell = ops.split(self._unfolded(memory[0])[:, -1], 2, axis=-1) if memory else (None, 0.0)
        states = []
        for drive in drives:
            gates = drive if hidden is None else ops.conv(hidden, self.hidden_kernel, padding="same") + drive
            admit, keep, show, new = ops.split(self._normalised(gates) if self.group_norm else gates, 4, axis=-1)
            cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(new)
            hidden = ops.sigmoid(show) * ops.tanh(cell)
            states.append(ops.concatenate([hidden, cell], axis=-1))
        return ops.reshape(ops.stack(states, axis=1), (-1, *states[0].shape[1:]))

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("side", "group_norm", "steps", "blind")}
        return {**super().get_config(), **own}

    def _unfolded(self, x: Any) -> Any:
        return ops.reshape(x, (-1, self.steps, *x.shape[1:]))

    def _normalised(self, gates: Any) -> Any:
        """Averages over space first, which is many times faster than over a view of the groups."""
        channels = gates.shape[-1]

        def group_mean(values: Any) -> Any:
            means = ops.mean(ops.reshape(ops.mean(values, axis=(1, 2)), (-1, channels // GROUP, GROUP)), axis=2)
            return ops.repeat(means, GROUP, axis=1)[:, None, None]

        centred = gates - group_mean(gates)
        return centred * (self.scale * ops.rsqrt(group_mean(ops.square(centred)) + EPSILON)) + self.offset
