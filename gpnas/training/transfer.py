"""Start a network from another's weights, keeping its function wherever a morphism can.

It follows the channels through the child's Keras operations, so it serves any genome and any layer primitive:

- a wider layer copies filters, and its readers share each weight among the copies (Net2Wider);
- a thinner layer keeps the filters with the largest L1 norm;
- a new layer starts as the identity (Net2Deeper), and a new branch starts unread.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from gpnas.spec.morphisms import Origins
from gpnas.training.builder import Network

NEW = -1
KERNELS, MERGES = (layers.Conv2D, layers.Dense), (layers.Add, layers.Multiply)
NEW_BRANCH_SCALE = 0.1  # of a new residual branch: at zero, its ReLU would pass no gradient
BROKEN_SHARE = 0.5  # of the training that still counts when a layer had to start afresh in mid-network


class Trace(NamedTuple):
    """For each channel of a child's tensor, the channel that it equals in the parent's, which has `width`."""

    channels: np.ndarray
    width: int

    @classmethod
    def whole(cls, width: int) -> Trace:
        return cls(np.arange(width), width)


def inherit(
    child: Network, parent: Network, origins: Origins, batch: Callable[[], list[np.ndarray]], rng: np.random.Generator
) -> float:
    """Set the child's weights. Returns about how much of the parent's training lives on in them, from 0 to 1."""
    transfer = Transfer(child, rng)
    if child.plan.classes:
        origins = {**origins, max(child.parts): max(parent.parts)}  # the output layers
    origins = {new: old for new, old in origins.items() if new in child.parts and old in parent.parts}
    trunk = _trunk(child, origins)
    for number, part in child.parts.items():
        if number in child.pretrained:
            transfer.backbone_stage(part, parent.parts[origins[number]] if number in origins else [])
        elif number in trunk:
            transfer.layer(part, parent.parts[origins[number]] if number in origins else None, trunk[number])
    transfer.calibrate(batch)
    share = min(1.0, transfer.kept / parent.model.count_params())
    same_inputs = child.plan.sources == parent.plan.sources
    return share if transfer.whole and same_inputs else share * BROKEN_SHARE


class Transfer:
    def __init__(self, child: Network, rng: np.random.Generator) -> None:
        self.model, self.rng = child.model, rng
        self.traces = {id(tensor): Trace.whole(tensor.shape[-1]) for tensor in child.model.inputs}
        self.new_norms: list[Any] = []
        self.kept, self.whole = 0, True

    def backbone_stage(self, part: list[Any], old_part: list[Any]) -> None:
        for operation, old in _paired(part, old_part):
            self._copy(operation, old)
            for tensor in keras.tree.flatten(operation.output):
                self.traces[id(tensor)] = Trace.whole(tensor.shape[-1])

    def layer(self, part: list[Any], old_part: list[Any] | None, main: int) -> None:
        """`main` is the input that a layer without a parent passes on."""
        branch = old_part is None and any(isinstance(operation, MERGES) for operation in part)
        for operation, old in _paired(part, old_part or []):
            given = [self.traces.get(id(tensor)) for tensor in keras.tree.flatten(operation.input)]
            if isinstance(operation, MERGES):
                trace = next(filter(None, given), None)
            elif branch and type(operation) in KERNELS:
                trace = None
            elif isinstance(operation, layers.Concatenate):
                trace = _concatenated(operation, old, given, main)
            elif isinstance(operation, layers.Flatten):
                trace = _flattened(operation, old, given[0])
            elif type(operation) in KERNELS and getattr(operation, "groups", 1) == 1:
                tied = self._tied(operation, part)
                trace = self._kernel(operation, old, given[0], tied) if old else self._identity(operation, given[0])
            elif type(operation) is layers.Conv2DTranspose:
                trace = self._kernel(operation, old, given[0], None) if old else None
            else:
                trace = self._channelwise(operation, old, given[0])
            if not trace or len(trace.channels) != _width(operation):
                trace = _unchanged(operation, old, given)
            if trace:
                self.traces[id(operation.output)] = trace
        norms = [operation for operation in part if isinstance(operation, layers.BatchNormalization)]
        if branch and norms and norms[-1].scale:
            norms[-1].gamma.assign(NEW_BRANCH_SCALE * norms[-1].gamma)

    def calibrate(self, batch: Callable[[], list[np.ndarray]]) -> None:
        """Make each new BatchNorm undo itself: exactly in inference, and up to a batch's noise in training."""
        if not self.new_norms:
            return
        probe = keras.Model(self.model.inputs, [norm.input for norm in self.new_norms])
        for norm, values in zip(self.new_norms, keras.tree.flatten(probe(batch())), strict=True):
            values = ops.convert_to_numpy(ops.cast(values, "float32")).reshape(-1, values.shape[-1])
            _neutralise(norm, values.mean(axis=0), values.var(axis=0))

    def _kernel(self, operation: Any, old: Any, given: Trace | None, tied: Trace | None) -> Trace:
        kernel, *bias = old.get_weights()
        window, width = operation.kernel.shape[:-2], _width(operation)
        axes = (-1, -2) if type(operation) is layers.Conv2DTranspose else (-1, -1)  # its outputs come first
        kernel = kernel.swapaxes(*axes)
        outputs = tied if tied and tied.width == kernel.shape[-1] else self._resized(kernel, width)
        if given is None or given.width != kernel.shape[-2]:
            self.whole = False
            return outputs
        kernel = _fit_window(kernel, window)
        self.kept += kernel[..., 0, 0].size * len(set(given.channels) - {NEW}) * len(set(outputs.channels))
        operation.kernel.assign(self._shared(kernel, given.channels)[..., outputs.channels].swapaxes(*axes))
        if bias and operation.use_bias:
            operation.bias.assign(bias[0][outputs.channels])
            self.kept += len(set(outputs.channels))
        return outputs

    def _identity(self, operation: Any, given: Trace | None) -> Trace | None:
        *window, inputs, width = operation.kernel.shape
        if given is None or 2 * width + 1 < inputs:  # too much would be lost; it learns its own summary
            return None
        sources = self._resized(np.ones((1, inputs)), width).channels
        identity = np.eye(inputs, dtype=np.float32)[:, sources]
        operation.kernel.assign(_fit_window(identity.reshape(*[1] * len(window), inputs, width), window))
        return Trace(given.channels[sources], given.width)

    def _channelwise(self, operation: Any, old: Any, given: Trace | None) -> Trace | None:
        """An operation that treats each channel alone, as far as we can tell."""
        if not getattr(operation, "weights", None):
            return given
        if old is None:
            if given and type(operation) is layers.BatchNormalization and operation.center and operation.scale:
                _neutralise(operation, np.zeros(len(given.channels)), np.ones(len(given.channels)))
                self.new_norms.append(operation)
            return given
        self._copy(operation, old, given)
        return given if given and old.weights[0].shape[_channel_axis(old.weights[0], old)] == given.width else None

    def _copy(self, operation: Any, old: Any, given: Trace | None = None) -> None:
        for weight, old_weight in zip(getattr(operation, "weights", []), getattr(old, "weights", []), strict=False):
            values, axis = ops.convert_to_numpy(old_weight), _channel_axis(old_weight, old)
            if given and values.ndim and values.shape[axis] == given.width:
                gathered = values.take(given.channels, axis)
                values = gathered if gathered.shape[-2:] == tuple(weight.shape[-2:]) else values
            if values.ndim == 4 and values.shape[2:] == tuple(weight.shape[2:]):
                values = _fit_window(values, weight.shape[:2])
            if values.shape == tuple(weight.shape):
                weight.assign(values)
                self.kept += min(values.size, prod(old_weight.shape))

    def _resized(self, kernel: np.ndarray, width: int) -> Trace:
        old = kernel.shape[-1]
        if width < old:
            strength = np.abs(kernel).reshape(-1, old).sum(axis=0)
            return Trace(np.sort(np.argsort(-strength, kind="stable")[:width]), old)
        return Trace(np.concatenate([np.arange(old), np.resize(self.rng.permutation(old), width - old)]), old)

    def _shared(self, kernel: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """Rows for these input channels. Copies get random shares that sum to one, so that they part in training."""
        if np.array_equal(channels, np.arange(kernel.shape[-2])):
            return kernel
        shares = self.rng.exponential(size=(len(channels), kernel.shape[-1])) * (channels != NEW)[:, None]
        totals = np.full(kernel.shape[-2:], 1e-30)
        np.add.at(totals, channels, shares)
        return kernel[..., channels, :] * (shares / totals[channels]).astype(np.float32)

    def _tied(self, operation: Any, part: list[Any]) -> Trace | None:
        """If this kernel's output is added to or multiplied with another tensor, their channels must agree."""
        tensor = operation.output
        for later in part[part.index(operation) + 1 :]:
            inputs = keras.tree.flatten(later.input)
            if any(one is tensor for one in inputs):
                if type(later) in KERNELS or isinstance(later, layers.Concatenate):
                    return None
                if isinstance(later, MERGES):
                    traces = (self.traces.get(id(one)) for one in inputs if one.shape[-1] == tensor.shape[-1])
                    return next(filter(None, traces), None)
                tensor = later.output
        return None


def _trunk(child: Network, origins: Origins) -> dict[int, int]:
    """The layers on the inherited path, each with its input that inherits most. Other branches are new."""
    candidate = child.plan.candidate
    sources = {number: layer.inputs for number, layer in candidate.numbered_layers()}
    inherited: dict[int, int] = {}
    for number, inputs in sources.items():
        inherited[number] = (number in origins) + max(inherited.get(value, 0) for value in inputs)
    trunk, reached = {max(child.parts): 0}, set(candidate.ends)
    for number, inputs in reversed(sources.items()):
        if number in reached:
            trunk[number] = main = int(np.argmax([inherited.get(value, 0) for value in inputs]))
            reached.update(
                value for value in inputs if number in origins or value == inputs[main] or inherited.get(value)
            )
    return trunk


def _paired(part: list[Any], old_part: list[Any]) -> list[tuple[Any, Any]]:
    """Each operation with the parent's next one of its type, or with None."""
    waiting, pairs = list(old_part), []
    for operation in part:
        old = next((one for one in waiting if type(one) is type(operation)), None)
        if old is not None:
            waiting.remove(old)
        pairs.append((operation, old))
    return pairs


def _width(operation: Any) -> int:
    return keras.tree.flatten(operation.output)[0].shape[-1]


def _unchanged(operation: Any, old: Any, given: list[Trace | None]) -> Trace | None:
    """An operation that we cannot see into gives the parent's channels, if it is given them."""
    same = all(trace and np.array_equal(trace.channels, np.arange(trace.width)) for trace in given)
    return Trace.whole(_width(old)) if old and same and _width(old) == _width(operation) else None


def _concatenated(operation: Any, old: Any, given: list[Trace | None], main: int) -> Trace | None:
    sizes = [tensor.shape[-1] for tensor in operation.input]
    if old is None or len(old.input) != len(given):
        widths = [trace.width if trace and index == main else 0 for index, trace in enumerate(given)]
    else:
        widths = [tensor.shape[-1] for tensor in old.input]
    channels = [
        np.where(trace.channels == NEW, NEW, trace.channels + sum(widths[:index]))
        if trace and trace.width == widths[index]
        else np.full(sizes[index], NEW)
        for index, trace in enumerate(given)
    ]
    joined = np.concatenate(channels)
    return Trace(joined, sum(widths)) if (joined != NEW).any() else None


def _flattened(operation: Any, old: Any, given: Trace | None) -> Trace | None:
    """Each position of a feature map takes the weights of the nearest position in the parent's."""
    grid = operation.input.shape[1:-1]
    old_grid = old.input.shape[1:-1] if old and len(old.input.shape) == len(grid) + 2 else grid
    if given is None or not grid:
        return given
    nearest = [(2 * np.arange(side) + 1) * was // (2 * side) for side, was in zip(grid, old_grid, strict=True)]
    positions = np.ravel_multi_index(np.meshgrid(*nearest, indexing="ij"), old_grid).reshape(-1, 1)
    channels = np.where(given.channels == NEW, NEW, positions * given.width + given.channels)
    return Trace(channels.ravel(), prod(old_grid) * given.width)


def _channel_axis(weight: Any, operation: Any) -> int:
    return -2 if isinstance(operation, layers.DepthwiseConv2D) and len(weight.shape) == 4 else -1


def _fit_window(kernel: np.ndarray, window: Any) -> np.ndarray:
    """Crop a kernel or pad it with zeros, about its centre."""
    for axis, side in enumerate(window):
        index = np.arange(side) - (side - 1) // 2 + (kernel.shape[axis] - 1) // 2
        inside = (index >= 0) & (index < kernel.shape[axis])
        kernel = kernel.take(index, axis, mode="clip") * inside.reshape(-1, *[1] * (kernel.ndim - axis - 1))
    return kernel


def _neutralise(norm: Any, mean: np.ndarray, variance: np.ndarray) -> None:
    norm.set_weights([np.sqrt(variance + norm.epsilon), mean, mean, variance])
