"""All the code that differs between TensorFlow, JAX and PyTorch."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
from keras import ops

NAME = keras.backend.backend()
Function = Callable[..., Any]

if NAME == "tensorflow":
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")  # it mistakes one trace for each of many models for retracing
elif NAME == "jax":
    import jax
else:
    import torch


@cache
def has_gpu() -> bool:
    if NAME == "tensorflow":
        return bool(tf.config.list_physical_devices("GPU"))
    return jax.default_backend() == "gpu" if NAME == "jax" else torch.cuda.is_available()


@cache
def has_bfloat16_cores() -> bool:
    """Whether TensorFlow's convolutions can use this processor's bfloat16 instructions."""
    flags = Path("/proc/cpuinfo")
    return NAME == "tensorflow" and flags.exists() and "avx512_bf16" in flags.read_text()


def is_out_of_memory(error: BaseException) -> bool:
    names = ("MemoryError", "ResourceExhaustedError", "OutOfMemoryError")
    return type(error).__name__ in names or any(
        text in str(error) for text in ("RESOURCE_EXHAUSTED", "allocate memory")
    )


def lanes_for(cores: int) -> int:
    """How many parts of a batch to train at once. PyTorch's dropout shares one generator, so it threads within."""
    if NAME == "torch":
        torch.set_num_threads(cores)
    return 1 if NAME == "torch" or has_gpu() else cores


def fused_steps(wanted: int | None) -> int:
    """How many training steps one call may take. On a GPU a small network's step is shorter than a call from Python."""
    return (wanted or (32 if has_gpu() else 1)) if NAME == "jax" else 1


def scan(function: Function, carry: Any, rows: Any) -> Any:
    """Only JAX is asked for it; Keras's own needs each output to have the shape of the carry."""
    return jax.lax.scan(function, carry, rows)


def compiled(function: Function) -> Function:
    """XLA is used on a GPU only: on a CPU it makes TensorFlow's convolutions three times slower."""
    if NAME == "tensorflow":
        return tf.function(function, autograph=False, jit_compile=has_gpu())
    return jax.jit(function) if NAME == "jax" else torch.no_grad()(function)


def arguments(arrays: Any) -> Any:
    """NumPy arrays, nested or not, in the form that a compiled function takes."""
    return (
        keras.tree.map_structure(lambda array: ops.convert_to_tensor(array.copy()), arrays)
        if NAME == "torch"
        else arrays
    )


def values_of(model: keras.Model) -> list[list[Any]]:
    """The weights that a compiled function must be handed: JAX would bake those it closes over into the program."""
    groups = (model.trainable_variables, model.non_trainable_variables) if NAME == "jax" else ()
    return [[variable.value for variable in group] for group in groups]


def with_gradient(function: Function) -> Function:
    """Turn `function(x, *rest) -> (loss, extra)` into one that returns `(gradient by x, extra)`."""
    if NAME == "jax":
        return jax.grad(function, has_aux=True)

    def differentiate(x: Any, *rest: Any) -> Any:
        if NAME == "tensorflow":
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                loss, extra = function(x, *rest)
            return tape.gradient(loss, x), extra
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            loss, extra = function(x, *rest)
            return torch.autograd.grad(loss, x)[0], keras.tree.map_structure(torch.detach, extra)

    return differentiate


def stepper(optimizer: keras.optimizers.Optimizer, size: int) -> tuple[list[Any], Function]:
    """An optimizer as a state and `step(state, gradient) -> (state, change)`, on a vector of `size` values."""
    travelled = keras.Variable(ops.zeros(size))
    optimizer.build([travelled])

    def stateless(state: list[Any], gradient: Any) -> Any:
        (after,), variables = optimizer.stateless_apply(state[1:], [gradient], state[:1])
        return [after, *variables], after - state[0]

    def stateful(state: list[Any], gradient: Any) -> Any:
        before = ops.copy(travelled)
        optimizer.apply([gradient], [travelled])
        return state, ops.subtract(travelled, before)

    if NAME == "jax":
        return [variable.value for variable in (travelled, *optimizer.variables)], stateless
    return [], stateful


def speed_up(layer: keras.Layer) -> None:
    """Steer a layer that is about to train round TensorFlow's slow paths. It must not be saved afterwards."""
    if NAME != "tensorflow":
        return
    if type(layer) is keras.layers.BatchNormalization and layer.momentum == 0 and len(layer.input.shape) == 4:
        if layer.axis == -1 and layer.center and layer.scale and layer.trainable:
            layer.call = partial(_fused_batch_norm, layer, layer.call)  # halves the time to trace
    elif type(layer) is keras.layers.Conv2D and layer.kernel_size == (1, 1) and layer.strides != (1, 1):
        # With AVX-512, oneDNN's backward pass of a strided 1x1 convolution can crash the process.
        (down, across), stock = layer.strides, layer.call
        layer.strides, layer.call = (1, 1), lambda inputs: stock(inputs[:, ::down, ::across])
    elif type(layer) is keras.layers.Conv2D and layer.padding == "same" and layer.dilation_rate == (1, 1):
        sides = list(zip(layer.input.shape[1:3], layer.kernel_size, layer.strides, strict=True))
        # Where the kernel is larger than the map, oneDNN's backward pass is 50 times slower unless we pad for it.
        if any(side < kernel for side, kernel, _ in sides):
            totals = [max(0, (side - 1) // stride * stride + kernel - side) for side, kernel, stride in sides]
            margins, stock = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)], layer.call
            layer.padding, layer.call = "valid", lambda inputs: stock(ops.pad(inputs, margins))


def _fused_batch_norm(layer: Any, stock: Function, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    if not training:
        return stock(inputs, training=training)
    scale, offset = ops.convert_to_tensor(layer.gamma), ops.convert_to_tensor(layer.beta)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, scale, offset, epsilon=layer.epsilon)
    layer.moving_mean.assign(mean)
    layer.moving_variance.assign(variance)
    return outputs
