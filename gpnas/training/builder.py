"""Turn a plan into Keras models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import keras

from gpnas.data.pretrained import KERAS, open_weights
from gpnas.errors import InvalidCandidate
from gpnas.registry import Catalogue, Primitive
from gpnas.spec.branches import POOLED, POOLINGS, Pass
from gpnas.spec.candidate import Layer, Params
from gpnas.spec.plan import Plan, backbone_input
from gpnas.types import Footprint, Shape


@dataclass(frozen=True)
class Network:
    """The part of a candidate that trains."""

    plan: Plan
    model: keras.Model  # from `plan.feeds` to a classifier's logits, or else to the candidate's ends
    parts: dict[int, list[Any]]  # the Keras operations of each layer, in order; a classifier's output layer comes last
    pretrained: set[int]  # the layers that are stages of a backbone

    @property
    def pretrained_weights(self) -> set[int]:
        """By `id`."""
        operations = (operation for number in self.pretrained for operation in self.parts[number])
        return {id(weight) for operation in operations for weight in getattr(operation, "weights", ())}


class Builder:
    def __init__(self, catalogue: Catalogue, weights: Mapping[str, Path]) -> None:
        self.catalogue, self.weights = catalogue, weights

    def single(self, op: str, params: Params, shapes: Sequence[Shape]) -> keras.Model:
        """One layer primitive or backbone stage, by itself."""
        inputs = [keras.Input(shape) for shape in shapes]
        output = self._apply(Layer(op, (), params), inputs)
        return keras.Model(inputs, keras.layers.Identity()(output))

    def pooled_backbone(self, one: Pass, shape: Shape) -> keras.Model:
        """Every stage under every pooling, side by side."""
        x = image = keras.Input(shape)
        branches, source = [], self.catalogue[one.backbone].pretrained
        for stage in range(source.stages if source else 0):
            x = self._apply(Layer(one.backbone, (), one.stage(stage)), [x])
            branches += [self.catalogue[POOLED].function(x, pooling) for pooling in POOLINGS]
        return keras.Model(image, keras.layers.Concatenate()(branches))

    def trainable_part(self, plan: Plan) -> Network:
        values = {number: keras.Input(plan.shapes[number]) for number in plan.feeds}
        inputs = list(values.values())
        layers = {number: layer for number, layer in plan.candidate.numbered_layers() if number not in plan.frozen}
        for number, layer in layers.items():
            values[number] = self._apply(layer, [values[source] for source in layer.inputs])
        results, ends = {number: values[number] for number in layers}, plan.candidate.ends
        if plan.classes:
            ends = [plan.candidate.output + 1]
            results[ends[0]] = _output_layer(plan)(keras.layers.Flatten()(values[plan.candidate.output]))
        model = keras.Model(inputs, results[ends[0]] if len(ends) == 1 else [results[end] for end in ends])
        pretrained = {number for number, layer in layers.items() if self.catalogue[layer.op].pretrained}
        return Network(plan, model, _parts(model, results), pretrained)

    def whole(self, plan: Plan, trained: keras.Model) -> keras.Model:
        """The frozen layers, the trained part and a softmax: from preprocessed inputs to probabilities."""
        values = {number: keras.Input(plan.shapes[number]) for number in range(len(plan.candidate.inputs))}
        inputs = list(values.values())
        for number, layer in plan.candidate.numbered_layers():
            if number in plan.frozen:
                values[number] = self._apply(layer, [values[source] for source in layer.inputs])
        logits = call(trained, [values[number] for number in plan.feeds])
        return keras.Model(inputs[0] if len(inputs) == 1 else inputs, keras.layers.Softmax()(logits))

    def probe(self, op: str, params: Params, shapes: Sequence[Shape]) -> Footprint:
        """The footprint of a layer that has no shape rule, read off a model built for the purpose."""
        try:
            model = self.single(op, params, shapes)
        except Exception as error:
            raise InvalidCandidate(f"{op} raised {error!r}") from error
        shape = tuple(model.outputs[0].shape[1:])
        if None in shape or len(shape) not in (1, 3):
            raise InvalidCandidate(f"{op} must give a feature map or a vector of known size, not {shape}")
        layers = [layer for layer in model.layers[:-1] if not isinstance(layer, keras.layers.InputLayer)]
        activations = sum(prod(tensor.shape[1:]) for layer in layers for tensor in keras.tree.flatten(layer.output))
        return Footprint(shape, count_parameters(model), sum(map(_macs, layers)), activations)

    def _apply(self, layer: Layer, inputs: list[Any]) -> Any:
        primitive, params = self.catalogue[layer.op], dict[str, Any](layer.params)
        if primitive.pretrained:
            path = self.weights[primitive.name]
            params["weights"] = path if path.suffix == KERAS else open_weights(path)
            if "resolution" in params:
                inputs = [_adapt(primitive, inputs[0], params.pop("resolution"))]
        return primitive.function(*inputs, **params)


def call(model: keras.Model, inputs: Sequence[Any]) -> Any:
    return model(inputs[0] if len(inputs) == 1 else list(inputs))


def count_parameters(model: keras.Model) -> int:
    """Every learnt weight, frozen or not: all but BatchNorm's moving statistics."""
    return sum(prod(weight.shape) for weight in model.weights if not weight.name.startswith("moving_"))


def _output_layer(plan: Plan) -> keras.Layer:
    """It gives logits. The softmax of log-sigmoids is the sigmoids, scaled to sum to one."""
    recipe = plan.candidate.recipe
    return keras.layers.Dense(
        plan.classes,
        "log_sigmoid" if recipe.output == "sigmoid" else None,
        kernel_initializer=keras.initializers.VarianceScaling(0.05),
        kernel_regularizer=keras.regularizers.L1L2(recipe.l1, recipe.l2) if recipe.l1 or recipe.l2 else None,
    )


def _parts(model: keras.Model, results: dict[int, Any]) -> dict[int, list[Any]]:
    """Share out a model's operations: each belongs to the first result that needs it."""
    operations = [one for one in model.operations if not isinstance(one, keras.layers.InputLayer)]
    makers = {id(tensor): operation for operation in operations for tensor in keras.tree.flatten(operation.output)}
    owners: dict[int, int] = {}
    for number, result in results.items():
        needed = [result]
        while needed:
            if (maker := makers.get(id(needed.pop()))) is not None and id(maker) not in owners:
                owners[id(maker)] = number
                needed += keras.tree.flatten(maker.input)
    return {number: [one for one in operations if owners.get(id(one)) == number] for number in results}


def _adapt(primitive: Primitive, x: Any, resolution: int) -> Any:
    """Give a backbone the channels, scale and size that it expects."""
    source = primitive.pretrained
    assert source
    height, width, _ = backbone_input(primitive, x.shape[1:], resolution)
    if height * width < x.shape[1] * x.shape[2] and x.shape[-1] in (1, 3):  # the rest then works on fewer pixels
        x = keras.layers.Resizing(height, width)(x)
    if x.shape[-1] == 1:
        x = keras.layers.Concatenate()([x, x, x])
    elif x.shape[-1] != 3:
        x = keras.layers.Conv2D(3, 1)(x)
    scale = [1 / std for std in source.std]
    x = keras.layers.Rescaling(scale, [-mean * factor for mean, factor in zip(source.mean, scale, strict=True)])(x)
    return x if x.shape[1:3] == (height, width) else keras.layers.Resizing(height, width)(x)


def _macs(layer: keras.Layer) -> int:
    """Each kernel weight is used once at every position of the output, or if transposed of the input."""
    kernels = sum(prod(weight.shape) for weight in layer.weights if len(weight.shape) > 1 and weight.name != "alpha")
    positions = layer.input if isinstance(layer, keras.layers.Conv2DTranspose) else layer.output
    return kernels and kernels * prod(keras.tree.flatten(positions)[0].shape[1:-1])
