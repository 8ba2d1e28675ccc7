"""What the controller sees and may do: the network as a graph of operations, and each edit as a path of choices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpnas.methods.morphism.history import ARGUMENTS, FACTORS, HEAD, MULTIPLIERS, STAGES, Edit, block_label
from gpnas.spec.plan import Plan

CONV, RELU, POOL, NORM, LINEAR, FLAT_NORM, ADD = 1, 2, 3, 4, 6, 7, 8
OPERATIONS = {
    "conv_block": [CONV, NORM],
    "dense_block": [LINEAR, FLAT_NORM],
    "skip": [ADD],
    "global_avg_pool": [POOL],
}
FEATURES = 7
PADDING = 32  # graphs come in few sizes, since JAX compiles each operation for each
Path = tuple[tuple[str, int], ...]  # each head that is asked, with its answer


@dataclass(frozen=True)
class Graph:
    features: np.ndarray  # nodes x FEATURES
    adjacency: np.ndarray  # undirected, with self-loops, normalised by degree
    weights: np.ndarray  # that average over the real nodes
    nodes: dict[str, int]  # each layer's first operation, by label

    def path(self, edit: Edit) -> Path:
        kind = ("kind", list(ARGUMENTS).index(edit.kind))
        stage, *arguments = edit.arguments
        if edit.kind == "add_linear":
            return kind, ("multiplier", MULTIPLIERS.index(edit.arguments[0]))
        start = kind, ("stage", min(stage, STAGES - 1))
        if edit.kind == "add_conv":
            return *start, ("multiplier", MULTIPLIERS.index(arguments[0]))
        first = self.nodes[block_label(stage, arguments[0])]
        if edit.kind == "resize":
            return *start, ("block", first), ("factor", FACTORS.index(arguments[1]))
        return *start, ("pair", first * len(self.features) + self.nodes[block_label(stage, arguments[1])])


def graph_of(plan: Plan, labels: Sequence[str], channels: int) -> Graph:
    """`channels` is the width that counts as 1."""
    rows: list[tuple[int, int, tuple[int, ...]]] = []  # operation, stage, shape
    edges, first, last = [], {}, {}
    for number, layer in plan.candidate.numbered_layers():
        genes = dict(layer.params)
        operations = OPERATIONS[layer.op] + [RELU] * (genes.get("activation") == "relu")
        if genes.get("downsample") == "pool":
            operations.insert(1, POOL)
        stage = min(STAGES - 1, int(labels[number][0]) if labels[number][0].isdigit() else HEAD)
        first[labels[number]] = start = len(rows)
        rows += [(operation, stage, plan.shapes[number]) for operation in operations]
        last[number] = len(rows) - 1
        edges += [(last[source], start) for source in layer.inputs if source in last]
        edges += [(node, node + 1) for node in range(start, len(rows) - 1)]
    edges.append((len(rows) - 1, len(rows)))
    rows.append((LINEAR, STAGES - 1, (plan.classes,)))

    size = -(-len(rows) // PADDING) * PADDING
    features, links = np.zeros((size, FEATURES), np.float32), np.eye(size, dtype=np.float32)
    stages = [stage for _, stage, _ in rows]
    for node, (operation, stage, shape) in enumerate(rows):
        position = (node - stages.index(stage)) / max(1, stages.count(stage) - 1)
        side = shape[0] / plan.image[0] if len(shape) == 3 else 0
        halves = operation == POOL and len(shape) == 3
        features[node] = (
            operation,
            shape[-1] / channels,
            stage / (STAGES - 1),
            position,
            operation == CONV,
            halves,
            side,
        )
    for one, other in edges:
        links[one, other] = links[other, one] = 1
    scale = links.sum(axis=1) ** -0.5
    weights = (np.arange(size) < len(rows)).astype(np.float32) / len(rows)
    return Graph(features, scale[:, None] * links * scale, weights, first)
