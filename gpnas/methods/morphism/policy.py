"""The controller's own network: a GCN with a head for each choice, which can grow and prune itself."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from gpnas.methods.morphism.history import ARGUMENTS, FACTORS, MULTIPLIERS, STAGES
from gpnas.methods.morphism.observation import FEATURES, Graph
from gpnas.training import backend
from gpnas.training.optimizers import unflatten

RECENT = 25  # numbers about the last five trainings
EMBEDDING, WIDTH = 16, 32
# Each head's outputs, and what it reads beside an embedding of the graph or of a node.
HEADS = {
    "kind": (len(ARGUMENTS), RECENT),
    "value": (1, RECENT),
    "stage": (STAGES, RECENT + EMBEDDING),
    "multiplier": (len(MULTIPLIERS), RECENT + EMBEDDING),
    "factor": (len(FACTORS), RECENT + EMBEDDING),
    "block": (1, 0),
    "source": (1, 0),
    "destination": (1, 0),
}
VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRADIENT_NORM = 0.5, 0.0005, 5.0
GROWTH, MIN_WIDTH, MAX_WIDTH, MAX_LAYERS, MAX_HEAD_DEPTH = 1.5, 16, 272, 6, 8
MASKED = -1e9
Weights = dict[str, Any]


class Choice(NamedTuple):
    head: str
    options: list[int]
    picked: int


class Situation(NamedTuple):
    graph: Graph
    recent: np.ndarray


def a2c_loss(log_probability: Any, reward: Any, value: Any, entropy: Any) -> Any:
    """Equation 2. An episode is one edit, so nothing is discounted."""
    advantage = reward - value
    return -log_probability * ops.stop_gradient(advantage) + VALUE_WEIGHT * advantage**2 - ENTROPY_WEIGHT * entropy


class Policy:
    """Its weights are named arrays. A layer added by growth has a gate, at first zero, so growth changes no output."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.weights: Weights = {"embedding": self.rng.normal(size=(len(ARGUMENTS), EMBEDDING)).astype(np.float32)}
        self._add("gcn.0", FEATURES, WIDTH)
        self._add("gcn.1", WIDTH, WIDTH)
        for head, (outputs, extra) in HEADS.items():
            self._add(head, WIDTH + extra, outputs, scale=0.1)  # so that the first policy is nearly uniform
        self._adam: list[Any] = [None]  # the shapes it was made for, its state and its step

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.weights.values())

    @property
    def width(self) -> int:
        return len(self.weights["gcn.0/bias"])

    def depth(self, name: str) -> int:
        """Of the GCN, or the hidden layers of a head."""
        return sum(key.startswith(f"{name}.") and key.endswith("/bias") for key in self.weights)

    def scores(self, situation: Situation) -> dict[str, np.ndarray]:
        """Each head's logits. Those that see the kind of edit have a row for each kind."""
        with keras.device("cpu"):
            weights = {name: ops.convert_to_tensor(array) for name, array in self.weights.items()}
            return {head: ops.convert_to_numpy(own) for head, own in self._forward(weights, situation).items()}

    def learn(self, situation: Situation, choices: Sequence[Choice], reward: float, rate: float) -> None:
        """One step of Adam on Equation 2."""
        names, shapes = list(self.weights), [array.shape for array in self.weights.values()]

        def loss(vector: Any) -> Any:
            scores = self._forward(dict(zip(names, unflatten(vector, shapes), strict=True)), situation)
            log_probability = entropy = 0.0
            for head, options, picked in choices:
                logits = logits_of(scores, head, choices[0].picked)
                mask = np.full(logits.shape[0], MASKED, np.float32)
                mask[options] = 0
                logs = ops.log_softmax(ops.add(logits, mask))
                log_probability, entropy = log_probability + logs[picked], entropy - ops.sum(ops.exp(logs) * logs)
            return a2c_loss(log_probability, reward, scores["value"][0], entropy), ()

        vector = np.concatenate([array.ravel() for array in self.weights.values()])
        with keras.device("cpu"):
            gradient, _ = backend.with_gradient(loss)(ops.convert_to_tensor(vector))
            gradient = gradient * ops.minimum(1.0, MAX_GRADIENT_NORM / (ops.norm(gradient) + 1e-12))
            if shapes != self._adam[0]:  # a self-edit starts Adam afresh
                start, step = backend.stepper(keras.optimizers.Adam(1.0), len(vector))
                self._adam = [shapes, start(), step]
            self._adam[1], change = self._adam[2](self._adam[1], gradient)
            vector = vector + np.float32(rate) * ops.convert_to_numpy(change)
        parts = np.split(vector, np.cumsum([array.size for array in self.weights.values()])[:-1])
        self.weights = {name: part.reshape(shape) for name, part, shape in zip(names, parts, shapes, strict=True)}

    def grow(self) -> str | None:
        """Make one of the self-edits that are open, drawn uniformly. Returns its name."""
        shallow = [head for head in HEADS if self.depth(head) + 1 < MAX_HEAD_DEPTH]
        wider = round(GROWTH * self.width)
        return self._one_of(
            deepen_gcn=self.depth("gcn") < MAX_LAYERS and (lambda: self.deepen("gcn")),
            widen=wider <= MAX_WIDTH and (lambda: self.resize(wider)),
            deepen_head=shallow and (lambda: self.deepen(random.choice(shallow))),
        )

    def prune(self) -> str | None:
        deep = [head for head in HEADS if self.depth(head)]
        thinner = round(self.width / GROWTH)
        return self._one_of(
            shorten_gcn=self.depth("gcn") > 1 and (lambda: self.shorten("gcn")),
            thin=thinner >= MIN_WIDTH and (lambda: self.resize(thinner)),
            shorten_head=deep and (lambda: self.shorten(random.choice(deep))),
        )

    def deepen(self, name: str) -> None:
        layer, size = f"{name}.{self.depth(name)}", self.width + (0 if name == "gcn" else HEADS[name][1])
        self._add(layer, size, size)
        self.weights[f"{layer}/gate"] = np.zeros(1, np.float32)

    def shorten(self, name: str) -> None:
        layer = f"{name}.{self.depth(name) - 1}/"
        self.weights = {key: array for key, array in self.weights.items() if not key.startswith(layer)}

    def resize(self, width: int) -> None:
        """Net2Wider, or keep the first units. The embedding's units lead every kernel's rows and hidden columns."""
        old = self.width
        units = np.concatenate([np.arange(min(old, width)), self.rng.integers(old, size=max(0, width - old))])
        for key, array in self.weights.items():
            layer, _, part = key.partition("/")
            if part == "kernel" and layer != "gcn.0":
                shares = self.rng.exponential(size=(width, array.shape[1]))
                totals = np.zeros((old, array.shape[1]))
                np.add.at(totals, units, shares)
                array = np.concatenate([array[units] * shares / totals[units], array[old:]], dtype=np.float32)
            if "." in layer and part != "gate":
                array = np.concatenate([array[..., units], array[..., old:]], axis=-1)
            self.weights[key] = array

    def _one_of(self, **edits: Any) -> str | None:
        if not (names := [name for name, edit in edits.items() if edit]):
            return None
        edits[name := random.choice(names)]()
        return name

    def _add(self, layer: str, inputs: int, outputs: int, scale: float = 1.0) -> None:
        kernel = self.rng.normal(scale=scale * (2 / (inputs + outputs)) ** 0.5, size=(inputs, outputs))
        self.weights |= {f"{layer}/kernel": kernel.astype(np.float32), f"{layer}/bias": np.zeros(outputs, np.float32)}

    def _forward(self, weights: Weights, situation: Situation) -> dict[str, Any]:
        graph, recent = situation

        def linear(layer: str, x: Any) -> Any:
            return ops.matmul(x, weights[f"{layer}/kernel"]) + weights[f"{layer}/bias"]

        def stack(name: str, x: Any, mix: Any = lambda x: x) -> Any:
            for layer in (f"{name}.{index}" for index in range(self.depth(name))):
                y = ops.relu(linear(layer, mix(x)))
                x = x + weights[f"{layer}/gate"] * y if f"{layer}/gate" in weights else y
            return x

        nodes = stack("gcn", graph.features, lambda x: ops.matmul(graph.adjacency, x))
        whole = ops.concatenate([ops.matmul(graph.weights[None], nodes), ops.convert_to_tensor(recent[None])], axis=1)
        by_kind = ops.concatenate([ops.repeat(whole, len(ARGUMENTS), axis=0), weights["embedding"]], axis=1)
        inputs = {0: nodes, RECENT: whole, RECENT + EMBEDDING: by_kind}
        scores = {head: linear(head, stack(head, inputs[extra])) for head, (_, extra) in HEADS.items()}
        scores["pair"] = scores.pop("source") + ops.transpose(scores.pop("destination"))
        return {**scores, **{head: ops.reshape(scores[head], (-1,)) for head in ("kind", "value", "block", "pair")}}


def logits_of(scores: dict[str, Any], head: str, kind: int) -> Any:
    return scores[head][kind] if len(scores[head].shape) == 2 else scores[head]
