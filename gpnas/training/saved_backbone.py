"""A user's `.keras` model as a backbone. It is cut where one feature map is all that the rest of its graph reads."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from gpnas.errors import UserError
from gpnas.registry import BACKBONE_RESOLUTIONS
from gpnas.types import MOST_STAGES, Pretrained

GLOBAL_POOLINGS = (layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D)


class Call(NamedTuple):
    operation: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    result: Any


class Graph(NamedTuple):
    stages: list[list[Call]]  # each reads one tensor that it does not make, and ends in its result
    channels: int
    scale: float  # the brightest pixel that it expects


def describe(path: Path) -> Pretrained:
    graph, least = _graph(path), None
    for side in reversed(BACKBONE_RESOLUTIONS):
        try:
            x = keras.Input((side, side, graph.channels))
            for calls in graph.stages:
                x = _replay(calls, x)
        except ValueError as error:
            if least is None:
                raise UserError(f"its layers take no input of {side}x{side}: start it with a Resizing layer") from error
            break
        if min(x.shape[1:]) < 1:
            break
        least = side
    std = 1 / graph.scale
    return Pretrained(str(path), len(graph.stages), least or side, (0.0, 0.0, 0.0), (std, std, std))


def build_stage(x: Any, stage: int, weights: Path, trainable: bool) -> Any:
    """A saved Keras model."""
    graph, copies = _graph(weights), {}
    if not stage and graph.channels == 1:
        x = keras.ops.mean(x, axis=-1, keepdims=True)

    def copy(operation: Any) -> Any:
        """Without its name, which may be taken, or its precision, which is the job's."""
        if operation not in copies:
            dropped = ("name", "dtype") if isinstance(operation, keras.Layer) else ("name",)
            config = {key: own for key, own in operation.get_config().items() if key not in dropped}
            config |= {"trainable": trainable} if isinstance(operation, keras.Layer) else {}
            copies[operation] = operation.from_config(config)
        return copies[operation]

    x = _replay(graph.stages[stage], x, copy)
    for original, own in copies.items():
        if getattr(original, "weights", None):
            for variable, value in zip(own.weights, original.weights, strict=True):
                variable.assign(value)
            if isinstance(own, layers.Normalization):
                own.finalize_state()
    return x


@lru_cache(maxsize=4)
def _graph(path: Path) -> Graph:
    if not path.is_file():
        raise UserError("there is no such file")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # each layer raises what it likes
        cause = " ".join(str(error).split())[-300:]
        raise UserError(f"Keras cannot load it in safe mode, which refuses Lambda layers: {cause}") from error
    shapes = [tensor.shape for tensor in getattr(model, "inputs", None) or ()]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][3] not in (1, 3):
        raise UserError(
            f"it must be a functional or sequential model of one grey or RGB image, channels last: {shapes}"
        )
    image = keras.Input([side or BACKBONE_RESOLUTIONS[-1] for side in shapes[0][1:]])
    calls: list[Call] = []
    _inline(model, [image], calls)
    if not (stages := _stages(calls)):
        raise UserError("it cannot be cut: no feature map with weights before it carries all that the rest reads")
    return Graph(stages, shapes[0][3], 255.0 if any(map(_reads_bytes, stages[0])) else 1.0)


def _inline(model: keras.Model, inputs: Sequence[Any], calls: list[Call]) -> Any:
    """Apply a model, and record each operation of it and of the models within it."""

    def apply(operation: Any, *positional: Any, **named: Any) -> Any:
        if isinstance(operation, keras.Model) and getattr(operation, "inputs", None):
            return _inline(operation, _tensors((positional, named)), calls)
        calls.append(Call(operation, (positional, named), operation(*positional, **named)))
        return calls[-1].result

    if isinstance(model, keras.Sequential):
        (x,) = inputs
        for layer in model.layers:
            x = apply(layer, x)
        return x
    own: list[Call] = []

    def record(operation: Any, *positional: Any, **named: Any) -> Any:
        own.append(Call(operation, (positional, named), operation(*positional, **named)))
        return own[-1].result

    twin = keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=record)
    values = dict(zip(map(id, twin.inputs), inputs, strict=True))
    _run(own, values, apply)
    return _given(twin.output, values)


def _run(calls: list[Call], values: dict[int, Any], apply: Callable[..., Any]) -> None:
    """Add each result to `values`, under the `id` of the recorded one."""
    for call in calls:
        positional, named = _given(call.arguments, values)
        results = _tensors(apply(call.operation, *positional, **named))
        values.update(zip(map(id, _tensors(call.result)), results, strict=True))


def _replay(calls: list[Call], x: Any, copy: Callable[[Any], Any] = lambda operation: operation) -> Any:
    values = {id(_tensors(calls[0].arguments)[0]): x}
    _run(calls, values, lambda operation, *positional, **named: copy(operation)(*positional, **named))
    return values[id(calls[-1].result)]


def _stages(calls: list[Call]) -> list[list[Call]]:
    """Each ends at the last cut of one size of map, if it has weights before it."""
    last_read = {id(tensor): at for at, call in enumerate(calls) for tensor in _tensors(call.arguments)}
    ends: dict[tuple[int, ...], int] = {}
    needed_until = last_read[id(_tensors(calls[0].arguments)[0])] if calls else 0
    for at, (operation, _, result) in enumerate(calls):
        if needed_until <= at and isinstance(result, keras.KerasTensor):
            if len(result.shape) == 3:  # a transformer's tokens; its patch embedding alone would pass for a backbone
                return []
            if len(result.shape) != 4 or isinstance(operation, GLOBAL_POOLINGS):
                break
            if not isinstance(operation, layers.ZeroPadding2D):
                ends[result.shape[1:3]] = at + 1
        needed_until = max(needed_until, *(last_read.get(id(tensor), 0) for tensor in _tensors(result)))
    stages, start = [], 0
    for end in sorted(ends.values())[-MOST_STAGES:]:
        if any(len(weight.shape) > 1 for call in calls[start:end] for weight in getattr(call.operation, "weights", ())):
            stages.append(calls[start:end])
            start = end
    return stages


def _reads_bytes(call: Call) -> bool:
    """Whether it scales 0..255 down, as the models of `keras.applications` that hold their own scaling do."""
    if isinstance(call.operation, layers.Normalization):
        return bool(keras.ops.convert_to_numpy(call.operation.mean).max() > 2)
    return isinstance(call.operation, layers.Rescaling) and bool(np.max(call.operation.scale) < 1 / 32)


def _tensors(nest: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(nest) if isinstance(leaf, keras.KerasTensor)]


def _given(nest: Any, values: dict[int, Any]) -> Any:
    return keras.tree.map_structure(
        lambda leaf: values[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf, nest
    )
