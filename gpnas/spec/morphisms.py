"""Network morphisms (Chen et al., 2016) as edits of a candidate. training/transfer.py carries the weights across."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from gpnas.errors import InvalidCandidate
from gpnas.registry import Value
from gpnas.spec.candidate import Candidate, Layer
from gpnas.spec.plan import Plan

Origins = dict[int, int]  # for each layer of a child that its parent also has, the parent's number for it

WIDTH_GENES = ("filters", "units")
ENDS_IN_ACTIVATION = ("conv", "dense", "conv_block", "dense_block", "separable", "skip")
KEEPS_SIGN = ("max_pool", "avg_pool", "global_max_pool", "global_avg_pool", "dropout", "concatenate", "squeeze_excite")


@dataclass(frozen=True)
class Parent:
    """The other network whose weights a training starts from."""

    plan: Plan
    origins: Origins


@dataclass(frozen=True)
class Morph:
    """A candidate whose inputs and layers have labels, which last from one edit to the next."""

    candidate: Candidate
    labels: tuple[str, ...]

    def layer(self, label: str) -> Layer:
        return self.candidate.layers[self.labels.index(label) - len(self.candidate.inputs)]

    def width(self, label: str) -> int | None:
        """The layer's filters or units, if it has a gene for them."""
        return next((int(value) for name, value in self.layer(label).params if name in WIDTH_GENES), None)

    def resize(self, label: str, width: int) -> Morph:
        """Widening keeps the function. Thinning keeps the strongest filters."""
        if self.width(label) is None:
            raise InvalidCandidate(f"{self.layer(label).op} has no width to change")
        return self._set(label, dict.fromkeys(WIDTH_GENES, width))

    def deepen(self, after: str, label: str, width: int, flat: bool = False) -> Morph:
        """Insert a conv block, or a linear one. It starts as the identity, if it is no narrower than its input."""
        number = self._outlet(after)
        if not self._non_negative(number):
            raise InvalidCandidate(f"a new ReLU would change the output of {after}, which may be negative")
        shape = (("units", width),) if flat else (("filters", width), ("kernel", 3), ("downsample", "none"))
        block = Layer("dense_block" if flat else "conv_block", (number,), (*shape, ("activation", "relu")))
        return self._insert(block, label)

    def add_skip(self, source: str, destination: str, label: str) -> Morph:
        """Add a projection of `source`, at first zero, to `destination` before its activation."""
        start, end = self._outlet(source), self._outlet(destination)
        if start >= end or end < len(self.candidate.inputs):
            raise InvalidCandidate(f"a skip must lead forwards, not from {source} to {destination}")
        last, morph = self.layer(self.labels[end]), self
        activation: Value = "linear"
        if last.op in ENDS_IN_ACTIVATION:
            activation, morph = dict(last.params)["activation"], self._set(self.labels[end], {"activation": "linear"})
        return morph._insert(Layer("skip", (end, start), (("activation", activation),)), label)

    def _outlet(self, label: str) -> int:
        """The number of a layer's result, once the skips that end there have been added to it."""
        outlet = self.labels.index(label)
        for number, layer in self.candidate.numbered_layers():
            if layer.op == "skip" and layer.inputs[0] == outlet:
                outlet = number
        return outlet

    def _non_negative(self, number: int) -> bool:
        if number < len(self.candidate.inputs):
            return False
        layer = self.layer(self.labels[number])
        rectified = dict(layer.params).get("activation") == "relu"
        if layer.op in ENDS_IN_ACTIVATION:
            return rectified
        passes = layer.op in KEEPS_SIGN or (layer.op == "residual" and rectified)
        return passes and all(map(self._non_negative, layer.inputs))

    def _set(self, label: str, changes: dict[str, Value]) -> Morph:
        layers, at = list(self.candidate.layers), self.labels.index(label) - len(self.candidate.inputs)
        layers[at] = replace(layers[at], params=tuple((key, changes.get(key, old)) for key, old in layers[at].params))
        return Morph(replace(self.candidate, layers=tuple(layers)), self.labels)

    def _insert(self, new: Layer, label: str) -> Morph:
        """Put a layer right after its first input, whose readers then read the new layer."""
        if label in self.labels:
            raise InvalidCandidate(f"{label} is there already")
        after = new.inputs[0]
        cut, old = after + 1 - len(self.candidate.inputs), self.candidate.layers
        later = (replace(layer, inputs=tuple(n + (n >= after) for n in layer.inputs)) for layer in old[cut:])
        labels = (*self.labels[: after + 1], label, *self.labels[after + 1 :])
        return Morph(replace(self.candidate, layers=(*old[:cut], new, *later)), labels)


def labelled_origins(parent: Sequence[str], child: Sequence[str]) -> Origins:
    return {number: parent.index(label) for number, label in enumerate(child) if label in parent}


def likely_origins(parent: Candidate, child: Candidate) -> Origins:
    """For genomes without labels: the order-keeping match of layers that has the most genes in common."""
    old, new = parent.numbered_layers(), child.numbered_layers()

    @cache
    def best(i: int, j: int) -> tuple[float, tuple[tuple[int, int], ...]]:
        if i == len(old) or j == len(new):
            return 0.0, ()
        options = [best(i, j + 1), best(i + 1, j)]
        if likeness := _likeness(old[i][1], new[j][1]):
            score, pairs = best(i + 1, j + 1)
            options.insert(0, (score + likeness, ((new[j][0], old[i][0]), *pairs)))
        return max(options, key=lambda option: option[0])

    for i in reversed(range(len(old))):  # filled from the end, so that a deep network recurses no deeper
        for j in reversed(range(len(new))):
            best(i, j)
    return dict(best(0, 0)[1])


def _likeness(one: Layer, other: Layer) -> float:
    if one.op != other.op or dict(one.params).get("stage") != dict(other.params).get("stage"):
        return 0.0
    return 1 + (1 + len(set(one.params) & set(other.params))) / (1 + len(one.params))
