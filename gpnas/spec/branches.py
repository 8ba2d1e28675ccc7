"""A closed-form candidate is a set of frozen branches under a ridge head."""

from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from gpnas.spec.candidate import Candidate, Layer, Params, Recipe, Step

FAMILY, POOLED, UNION, RIDGE = "closed_form", "pooled", "union_of", "ridge_head"
POOLINGS = ("mean", "max", "deviation", "grid")
WORKING_SIZE = 1 << 16  # as a recipe's resolution, it leaves the image as it is


class Pass(NamedTuple):
    """One run over the images. With a backbone, it yields every stage under every pooling."""

    source: Step
    backbone: str = ""
    resolution: int = 0

    def stage(self, stage: int) -> Params:
        return ("stage", stage), ("trainable", False), *[("resolution", self.resolution)] * (stage == 0)


class Branch(NamedTuple):
    origin: Pass
    stage: int = 0
    pooling: str = ""


@lru_cache(maxsize=256)
def ridge_candidate(branches: frozenset[Branch], head: Params) -> Candidate:
    """The same for any order of the branches, and with each counted once."""
    passes = sorted({branch.origin for branch in branches}, key=repr)
    inputs = list(dict.fromkeys(one.source for one in passes))
    layers: list[Layer] = []
    ends = []
    for one in passes:
        maps, own = [inputs.index(one.source)], sorted(branch[1:] for branch in branches if branch.origin == one)
        for stage in range(own[-1][0] + 1 if one.backbone else 0):
            layers.append(Layer(one.backbone, (maps[-1],), one.stage(stage)))
            maps.append(len(inputs) + len(layers) - 1)
        for stage, pooling in own:
            if one.backbone:
                layers.append(Layer(POOLED, (maps[stage + 1],), (("pooling", pooling),)))
            ends.append(len(inputs) + len(layers) - 1 if one.backbone else maps[0])
    layers += [Layer(UNION, tuple(ends)), Layer(RIDGE, (len(inputs) + len(layers),), head)]
    return Candidate(tuple(inputs), tuple(layers), Recipe(resolution=WORKING_SIZE))


def branches_of(candidate: Candidate) -> tuple[Branch, ...]:
    """In the order in which the union joins them. A candidate that trains has none."""
    if [layer.op for layer in candidate.layers[-2:]] != [UNION, RIDGE]:
        return ()
    values = [Branch(Pass(step)) for step in candidate.inputs]
    for layer in candidate.layers[:-2]:
        (origin, stage, _), params = values[layer.inputs[0]], dict(layer.params)
        if "resolution" in params:
            origin = Pass(origin.source, layer.op, int(params["resolution"]))
        values.append(Branch(origin, int(params.get("stage", stage)), str(params.get("pooling", ""))))
    return tuple(values[number] for number in candidate.layers[-2].inputs)


def is_selective(branches: tuple[Branch, ...]) -> bool:
    """Whether it picks among a backbone's branches, rather than take every pooling of a run of stages."""
    runs = ([one.stage for one in own] for origin, own in groupby(branches, itemgetter(0)) if origin.backbone)
    return any(len(stages) < (stages[-1] - stages[0] + 1) * len(POOLINGS) for stages in runs)
