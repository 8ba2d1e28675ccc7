"""Ways round the slow or faulty kernels that TensorFlow would train with on a CPU. Each gives the stock result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops


def reroute(layer: keras.Layer, gpu: bool) -> None:
    """Change how a layer that is about to train computes, but not its weights or its config."""
    if type(layer) is layers.BatchNormalization:
        plain = layer.axis == -1 and layer.center and layer.scale and layer.trainable and layer.momentum == 0
        if plain and len(layer.input.shape) == 4:
            layer.call = partial(_fused_batch_norm, layer, layer.call)  # halves the time to trace
    elif not gpu and type(layer) in (layers.Conv2D, layers.DepthwiseConv2D):
        plain = layer.dilation_rate == (1, 1) and layer.data_format == "channels_last"
        if plain and getattr(layer, "groups", 1) == 1:
            _reroute_convolution(layer)


def _reroute_convolution(layer: Any) -> None:
    cramped = any(side < kernel for side, kernel in zip(layer.input.shape[1:3], layer.kernel_size, strict=True))
    if type(layer) is layers.DepthwiseConv2D:
        if layer.kernel_size == (1, 1) and layer.strides != (1, 1):  # oneDNN's backward pass can crash the process
            layer.call = partial(_strided_scaling, layer)
        elif cramped or max(layer.kernel_size) > 3 or layer.compute_dtype != "float32":
            layer.call = partial(_depthwise, layer)
    elif layer.kernel_size == (1, 1):
        layer.convolution_op = partial(_pointwise, layer.strides)
    elif cramped:  # oneDNN's backward pass is then 50 times slower, unless we pad for it
        layer.convolution_op = lambda x, kernel: ops.conv(ops.pad(x, _margins(layer)), kernel, layer.strides)


def _margins(layer: Any) -> list[list[int]]:
    sides = zip(layer.input.shape[1:3], layer.kernel_size, layer.strides, strict=True)
    totals = [max(0, (side - 1) // stride * stride + kernel - side) for side, kernel, stride in sides]
    totals = totals if layer.padding == "same" else [0, 0]
    return [[0, 0], *([total // 2, total - total // 2] for total in totals), [0, 0]]


def _pointwise(strides: tuple[int, int], x: Any, kernel: Any) -> Any:
    """A matrix product is faster, and with AVX-512 oneDNN's backward pass of a strided 1x1 can crash the process."""
    x = x if strides == (1, 1) else x[:, :: strides[0], :: strides[1]]
    product = tf.reshape(x, (-1, kernel.shape[2])) @ tf.reshape(kernel, kernel.shape[2:])
    return tf.reshape(product, (-1, *x.shape[1:3], kernel.shape[3]))


def _strided_scaling(layer: Any, inputs: Any) -> Any:
    x = ops.repeat(inputs[:, :: layer.strides[0], :: layer.strides[1]], layer.depth_multiplier, axis=-1)
    outputs = x * ops.reshape(layer.kernel, (-1,))
    return layer.activation(ops.add(outputs, layer.bias) if layer.use_bias else outputs)


def _depthwise(layer: Any, inputs: Any) -> Any:
    """oneDNN's gradient by a large kernel is 2 to 12 times slower than Eigen's, which explicit padding selects.

    Its gradient by the input is 30 times slower in bfloat16, so this works in float32.
    """
    strides, padding = [1, *layer.strides, 1], layer.padding.upper()

    @tf.custom_gradient
    def convolve(x: Any, kernel: Any) -> Any:
        def backward(upstream: Any) -> Any:
            by_input = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), kernel, upstream, strides, padding)
            by_kernel = tf.nn.depthwise_conv2d_backprop_filter(x, kernel.shape, upstream, strides, _margins(layer))
            return tf.ensure_shape(by_input, x.shape), by_kernel

        return tf.nn.depthwise_conv2d(x, kernel, strides, padding), backward

    outputs = ops.cast(convolve(ops.cast(inputs, "float32"), ops.cast(layer.kernel, "float32")), inputs.dtype)
    return layer.activation(ops.add(outputs, layer.bias) if layer.use_bias else outputs)


def _fused_batch_norm(
    layer: Any, stock: Callable[..., Any], inputs: Any, training: bool | None = None, mask: Any = None
) -> Any:
    if not training:
        return stock(inputs, training=training)
    scale, offset = ops.convert_to_tensor(layer.gamma), ops.convert_to_tensor(layer.beta)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, scale, offset, epsilon=layer.epsilon)
    layer.moving_mean.assign(mean)
    layer.moving_variance.assign(variance)
    return outputs
