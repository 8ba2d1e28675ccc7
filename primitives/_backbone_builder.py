"""Build a backbone's stages from stock Keras layers, so that a saved model needs nothing of gpnas."""

import math
from typing import Any

import numpy as np

import gpnas

from ._backbone_ops import Activation, Conv, Pair, Positions, border_for

STATISTICS = ("weight", "bias", "running_mean", "running_var")


class Builder:
    """Runs a stage on Keras tensors, making stock layers that hold the pretrained weights."""

    def __init__(self, weights: gpnas.Weights, trainable: bool) -> None:
        import keras

        self.layers, self.ops = keras.layers, keras.ops
        self.weights = weights
        self.trainable = trainable

    def _read(self, name: str, *shape: int) -> np.ndarray:
        """A size of -1 may be any."""
        if name not in self.weights:
            raise gpnas.UserError(f"the pretrained weights have no array {name!r}: is the file another model's?")
        array = np.asarray(self.weights[name], np.float32)
        if array.ndim == 2 and len(shape) == 4:  # a linear layer is a 1x1 convolution
            array = array[:, :, None, None]
        if array.ndim != len(shape) or any(size not in (own, -1) for own, size in zip(array.shape, shape, strict=True)):
            raise gpnas.UserError(
                f"the pretrained array {name!r} has shape {array.shape}, not {shape}: is the file another model's?"
            )
        return array

    def _holding(self, layer: Any, x: gpnas.Tensor, *arrays: np.ndarray | None) -> gpnas.Tensor:
        layer.trainable = self.trainable
        x = layer(x)
        layer.set_weights([np.ascontiguousarray(array, np.float32) for array in arrays if array is not None])
        return x

    def _pad(
        self, x: gpnas.Tensor, kernel: Pair, stride: int, padded: bool, symmetric: bool = True
    ) -> tuple[gpnas.Tensor, str]:
        if border := border_for(x.shape[1:], kernel, stride, padded and symmetric):
            return self.layers.ZeroPadding2D(border)(x), "valid"
        return x, "same" if padded and kernel != (1, 1) else "valid"

    def _activate(self, x: gpnas.Tensor, activation: Activation) -> gpnas.Tensor:
        if activation == "quick_gelu":
            return x * self.ops.sigmoid(1.702 * x)
        return self.layers.Activation(activation)(x) if activation else x

    def shape(self, x: gpnas.Tensor) -> gpnas.Shape:
        return tuple(x.shape[1:])

    def conv(self, x: gpnas.Tensor, conv: Conv) -> gpnas.Tensor:
        filters, (part, parts) = conv.filters or x.shape[-1], conv.part
        own, read = slice(part * filters, (part + 1) * filters), x.shape[-1] // conv.groups if conv.filters else 1
        kernel = self._read(f"{conv.name}.weight", parts * filters, read, *conv.kernel)[own]
        scale = self._read(conv.scale, filters) if conv.scale else np.ones(filters, np.float32)
        if conv.norm is None:
            bias = self._read(f"{conv.name}.bias", parts * filters)[own] if conv.bias else 0
            return self._convolve(x, conv, kernel * scale[:, None, None, None], bias * scale)
        gamma, beta, *moments = (self._read(f"{conv.norm}.{key}", filters) for key in STATISTICS)
        statistics = [gamma * scale, beta * scale, *moments]
        if not self.trainable:
            gamma, beta, mean, variance = (array.astype(np.float64) for array in statistics)
            scale = gamma / np.sqrt(variance + conv.epsilon)
            return self._convolve(x, conv, kernel * scale[:, None, None, None], beta - mean * scale)
        norm = self.layers.BatchNormalization(momentum=0.9, epsilon=conv.epsilon)
        return self._activate(self._holding(norm, self._convolve(x, conv, kernel, None), *statistics), conv.activation)

    def _convolve(self, x: gpnas.Tensor, conv: Conv, kernel: np.ndarray, bias: np.ndarray | None) -> gpnas.Tensor:
        """Without a bias, BatchNorm comes next and the activation waits for it."""
        x, padding = self._pad(x, conv.kernel, conv.stride, conv.padded, conv.symmetric)
        activation = None if bias is None else conv.activation
        inside = None if activation == "quick_gelu" else activation
        options = {"strides": conv.stride, "padding": padding, "use_bias": bias is not None, "activation": inside}
        if conv.filters:
            options |= {"groups": conv.groups, "kernel_initializer": "zeros"}
            layer, kernel = self.layers.Conv2D(conv.filters, conv.kernel, **options), kernel.transpose(2, 3, 1, 0)
        else:
            layer = self.layers.DepthwiseConv2D(conv.kernel, depthwise_initializer="zeros", **options)
            kernel = kernel.transpose(2, 3, 0, 1)
        return self._activate(self._holding(layer, x, kernel, bias), None if inside else activation)

    def layer_norm(self, x: gpnas.Tensor, name: str, epsilon: float) -> gpnas.Tensor:
        arrays = (self._read(f"{name}.{key}", x.shape[-1]) for key in STATISTICS[:2])
        return self._holding(self.layers.LayerNormalization(epsilon=epsilon), x, *arrays)

    def batch_norm(self, x: gpnas.Tensor, name: str) -> gpnas.Tensor:
        arrays = (self._read(f"{name}.{key}", x.shape[-1]) for key in STATISTICS)
        return self._holding(self.layers.BatchNormalization(momentum=0.9, epsilon=1e-5), x, *arrays)

    def response_norm(self, x: gpnas.Tensor, name: str) -> gpnas.Tensor:
        ops, (weight, bias) = self.ops, (self._read(f"{name}.{key}", x.shape[-1]) for key in STATISTICS[:2])
        sizes = ops.sqrt(ops.sum(ops.square(ops.cast(x, "float32")), (1, 2), keepdims=True) + 1e-20)
        responses = self.multiply(x, sizes / (ops.mean(sizes, -1, keepdims=True) + 1e-6))
        return self.add(x, self._holding(self.layers.DepthwiseConv2D(1), responses, weight[None, None, :, None], bias))

    def attention(self, queries: gpnas.Tensor, keys: gpnas.Tensor, values: gpnas.Tensor, heads: int) -> gpnas.Tensor:
        ops, width = self.ops, queries.shape[-1] // heads

        def by_head(x: gpnas.Tensor, order: tuple[int, ...] = (0, 2, 1, 3)) -> gpnas.Tensor:
            """Queries that share their keys count as further positions of one head."""
            split = math.prod(x.shape[1:]) // keys.shape[-1], keys.shape[-1] // width, width
            return ops.transpose(ops.reshape(x, (-1, *split)), order)

        shares = ops.softmax(ops.matmul(by_head(queries * width**-0.5), by_head(keys, (0, 2, 3, 1))))
        return ops.reshape(ops.transpose(ops.matmul(shares, by_head(values)), (0, 2, 1, 3)), (-1, *queries.shape[1:]))

    def embed(self, patches: gpnas.Tensor, positions: Positions) -> gpnas.Tensor:
        height, width, channels = self.shape(patches)
        learnt = self._read("pos_embed", 1, -1, channels)[0]
        side, counts = math.isqrt(len(learnt)), {"cls_token": positions.class_tokens, "reg_token": positions.registers}
        unplaced = len(learnt) - side**2  # the embeddings of tokens that stand for no patch
        grid = np.tensordot(_bicubic(side, height), learnt[unplaced:].reshape(side, side, channels), 1)
        table = np.zeros(((height + positions.rows(width)) * width, channels), np.float32)
        tokens = [self._read(name, 1, count, channels)[0] for name, count in counts.items() if count]
        filled = np.concatenate([(_bicubic(side, width) @ grid).reshape(-1, channels), *tokens])
        table[: len(filled)] = filled
        table[height * width :][:unplaced] += learnt[:unplaced]
        # No stock layer adds a table, but a dense one that is fed a constant gives it.
        dense = self.layers.Dense(table.size, use_bias=False, kernel_initializer="zeros")
        ones = self.ops.minimum(self.ops.abs(patches[:, 0, 0, :1]) + 1, 1)  # LiteRT loses the batch size of x * 0 + 1
        added = self._holding(dense, ones, table.reshape(1, -1))
        x = self.reflow(patches, len(table) // width, width)
        return self.add(x, self.ops.reshape(added, (-1, *x.shape[1:])))

    def reflow(self, x: gpnas.Tensor, height: int, width: int, start: int = 0) -> gpnas.Tensor:
        x = self.ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3]))[:, start : start + height * width]
        if missing := height * width - x.shape[1]:
            x = self.layers.ZeroPadding1D((0, missing))(x)
        return self.ops.reshape(x, (-1, height, width, x.shape[-1]))

    def tile(self, x: gpnas.Tensor, height: int, width: int) -> gpnas.Tensor:
        return self.ops.tile(x, (1, height, width, 1))

    def average_pool(self, x: gpnas.Tensor) -> gpnas.Tensor:
        return self.layers.AveragePooling2D(2, padding="same")(x)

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


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix that resizes an axis. Pillow's kernel is the one that PyTorch has with antialiasing."""
    from PIL import Image

    return np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), Image.Resampling.BICUBIC))
