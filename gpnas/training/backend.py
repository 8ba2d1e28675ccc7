"""All the code that differs between TensorFlow, JAX and PyTorch."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from gpnas.training.environment import GPU_SHARE

NAME = keras.backend.backend()
Function = Callable[..., Any]
# As Python, XLA, CUDA and its libraries each put it.
OUT_OF_MEMORY = re.compile(
    r"MemoryError|resource.?exhausted|out.of.memory|\bOOM\b|ALLOC(ATION)?_FAILED|bad_alloc"
    r"|(failed to|cannot|can't|could not|unable to) allocate",
    re.I,
)
_kept_off_gpu = ContextVar("kept_off_gpu", default=False)

if NAME == "tensorflow":
    import tensorflow as tf

    from gpnas.training.tensorflow_detours import reroute

    tf.get_logger().setLevel("ERROR")  # it mistakes one trace for each of many models for retracing
elif NAME == "jax":
    import jax
else:
    import torch

    if GPU_SHARE in os.environ and torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(float(os.environ[GPU_SHARE]))


def has_gpu() -> bool:
    return _finds_gpu() and not _kept_off_gpu.get()


@contextmanager
def on_cpu() -> Iterator[None]:
    with _kept_off_gpu.set(True), keras.device("cpu"):
        yield


def why_no_gpu() -> str:
    """Only JAX says, and only when it is asked."""
    try:
        if NAME == "jax":
            jax.devices("cuda")
    except RuntimeError as error:
        return " ".join(str(error).split())
    return ""


@cache
def _finds_gpu() -> bool:
    if NAME == "tensorflow":
        return bool(tf.config.list_physical_devices("GPU"))
    return jax.default_backend() == "gpu" if NAME == "jax" else torch.cuda.is_available()


@cache
def has_bfloat16_cores() -> bool:
    """Whether TensorFlow's convolutions can use this processor's bfloat16 instructions."""
    flags = Path("/proc/cpuinfo")
    return NAME == "tensorflow" and flags.exists() and "avx512_bf16" in flags.read_text()


def is_out_of_memory(error: BaseException) -> bool:
    cause = error.__cause__
    return bool(OUT_OF_MEMORY.search(f"{type(error).__name__} {error}") or (cause and is_out_of_memory(cause)))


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


def stepper(optimizer: keras.optimizers.Optimizer, size: int) -> tuple[Function, Function]:
    """An optimizer as `start() -> state` and `step(state, gradient) -> (state, change)`, on `size` values."""
    travelled = keras.Variable(ops.zeros(size))
    optimizer.build([travelled])

    def stateless(state: list[Any], gradient: Any) -> Any:
        (after,), variables = optimizer.stateless_apply(state[1:], [gradient], state[:1])
        return [after, *variables], after - state[0]

    def stateful(state: list[Any], gradient: Any) -> Any:
        before = ops.copy(travelled)
        optimizer.apply([gradient], [travelled])
        return state, ops.subtract(travelled, before)

    def start() -> list[Any]:
        for variable, value in zip(variables, first, strict=True):
            variable.assign(value)
        return [variable.value for variable in variables] if NAME == "jax" else []

    variables = [travelled, *optimizer.variables]
    first = [np.array(ops.convert_to_numpy(variable)) for variable in variables]
    return start, stateless if NAME == "jax" else stateful


def speed_up(layer: keras.Layer) -> None:
    """Steer a layer that is about to train round the back end's slow paths."""
    if NAME == "tensorflow":
        reroute(layer, has_gpu())
