"""Infer a candidate's shapes, size and cost without building it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

from gpnas.errors import InvalidCandidate
from gpnas.registry import Catalogue, Primitive
from gpnas.spec import cost, steps
from gpnas.spec.branches import FAMILY, POOLED, POOLINGS, Branch, Pass, branches_of
from gpnas.spec.candidate import (
    IMAGE,
    NOISE,
    NOISE_SHAPE,
    Candidate,
    Layer,
    Params,
    Step,
    digest,
    fit_side,
    orientations,
)
from gpnas.spec.tasks import Task
from gpnas.types import Footprint, Shape

LayerProbe = Callable[[str, Params, tuple[Shape, ...]], Footprint]
StepProbe = Callable[[str, Params, tuple[Shape, ...]], Shape]
LabelProbe = Callable[[str, Params, tuple[Shape, ...]], bool]

# Layers of these families have no weights and draw nothing at random, so frozen features pass through them.
CACHEABLE_FAMILIES = ("pooling", "branch")
CHUNK = 64  # images are prepared and cached this many at a time
MAX_VALUES = 1 << 22  # in any one image or feature map; past it a batch would not fit in memory
MAX_UNION = 40_960  # features; likewise for the images that a ridge head is solved on at once


class PassPlan(NamedTuple):
    ends: tuple[int, ...]  # of its branches' columns, from 0: by stage, and within a stage by pooling
    seconds: float  # for an image
    setup: float = 0.0


@dataclass(frozen=True)
class Plan:
    """A valid candidate on one data set. Values are numbered as in `Layer.inputs`."""

    candidate: Candidate
    id: str
    image: Shape  # at the recipe's resolution
    shapes: tuple[Shape, ...]
    frozen: tuple[int, ...]  # layers whose output never changes in training
    classes: int  # 0 if it is no classifier
    parameters: int
    macs: int
    depth: int  # of the layers that learn, about how many weighted operations lie in a row
    cost: cost.Cost
    suits_bfloat16: bool = False  # on a CPU it speeds up dense convolutions, and slows down all else
    supervised: bool = False  # a step is fitted on labels
    branches: tuple[Branch, ...] = ()  # only if it is scored in closed form
    passes: dict[Pass, PassPlan] = field(default_factory=dict)
    members: tuple[Plan, ...] = ()  # only if it is joined

    @property
    def feeds(self) -> list[int]:
        """The values that the trainable layers read: inputs, and the outputs of frozen layers."""
        candidate = self.candidate
        read = {value for n, layer in candidate.numbered_layers() if n not in self.frozen for value in layer.inputs}
        return sorted(n for n in read | {candidate.output} if n < len(candidate.inputs) or n in self.frozen)

    @property
    def sources(self) -> tuple[object, ...]:
        """What decides the values that the trainable layers read."""
        layers = dict(self.candidate.numbered_layers())
        return self.candidate.inputs, self.image, [(layers[n].op, layers[n].params) for n in self.frozen]

    @property
    def views(self) -> int:
        """Cached features cannot be augmented afterwards, so each orientation of an image is cached by itself."""
        if not self.frozen:
            return 1
        return orientations(self.candidate.recipe.augmentation, [self.image])


def backbone_input(primitive: Primitive, shape: Shape, resolution: int) -> Shape:
    """The shape that a backbone's first stage sees."""
    assert primitive.pretrained
    height, width = (max(side, primitive.pretrained.min_size) for side in fit_side(shape, resolution))
    return height, width, 3


def _no_probe(op: str, *_: Any) -> Footprint:
    raise InvalidCandidate(f"{op} has no shape rule, which an unpickled individual needs: parse its text instead")


class Planner:
    def __init__(
        self,
        catalogue: Catalogue,
        image: Shape,
        classes: int,
        probe_layer: LayerProbe,
        task: Task,
        frames: int = 1,
        judging: float = 0.0,
        probe_step: StepProbe | None = None,
        probe_labels: LabelProbe | None = None,
    ) -> None:
        """Every layer runs on each of an example's `frames`."""
        self.catalogue, self.image, self.classes = catalogue, image, classes
        self.task, self.frames, self.judging = task, frames, judging
        self.machine = cost.Machine()
        self._probe_layer = lru_cache(None)(probe_layer)
        self._probe_step = lru_cache(None)(probe_step or (lambda op, *rest: steps.probe_step(catalogue[op], *rest)))
        self._labels = lru_cache(None)(probe_labels or (lambda op, *rest: steps.reads_labels(catalogue[op], *rest)))
        self._footprint = lru_cache(1 << 14)(self._find_footprint)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its probes, which run in the workers."""
        return Planner, (self.catalogue, self.image, self.classes, _no_probe, self.task, self.frames, self.judging)

    def __deepcopy__(self, memo: dict[int, Any]) -> Planner:
        return self

    def plan(self, candidate: Candidate) -> Plan:
        """Raises InvalidCandidate, naming the step or layer at fault."""
        side = min(candidate.recipe.resolution, max(self.image[:2]))
        candidate = replace(candidate, recipe=replace(candidate.recipe, resolution=side))
        step_shapes, step_seconds = self._plan_steps(candidate)
        prepare = sum(step_seconds.values())
        fitted = (step for step in candidate.steps if self.catalogue[step.op].fit)
        supervised = [one.op for one in fitted if self._labels(one.op, one.params, (step_shapes[one.inputs[0]],))]
        shapes = [step_shapes[step] for step in candidate.inputs]
        depths = [0] * len(shapes)
        frozen: list[int] = []
        parameters = macs = 0
        forward, step, setup = 0.0, self.machine.per_step, cost.SETUP_PER_STAGE
        for number, layer in candidate.numbered_layers():
            footprint = self._footprint(layer.op, layer.params, tuple(shapes[value] for value in layer.inputs))
            shapes.append(_checked(layer.op, footprint.shape))
            parameters, macs = parameters + footprint.parameters, macs + footprint.macs
            pretrained = self.catalogue[layer.op].pretrained
            setup += cost.SETUP_PER_STAGE if pretrained else cost.SETUP_PER_LAYER
            setup += cost.SETUP_PER_LAYER * int(dict(layer.params).get("steps", 0))
            if self._is_frozen(layer, shapes, len(candidate.inputs), frozen):
                frozen.append(number)
                depths.append(0)
                prepare += cost.layer_seconds(footprint)
                continue
            depths.append(max(depths[value] for value in layer.inputs) + (2 if pretrained else footprint.macs > 0))
            forward += cost.layer_seconds(footprint)
            step += cost.PER_UPDATED_WEIGHT * footprint.parameters
            step += cost.muon_seconds(footprint) if candidate.recipe.optimizer == "muon" and not pretrained else 0
        head = Footprint((self.classes,), (prod(shapes[-1]) + 1) * self.classes, prod(shapes[-1]) * self.classes)
        step += cost.PER_UPDATED_WEIGHT * head.parameters
        step, setup = self.task.passes * step, self.task.passes * self.machine.setup * setup
        plan = Plan(
            candidate, digest(candidate), step_shapes[IMAGE], tuple(shapes), tuple(frozen), self.classes,
            parameters + head.parameters, self.frames * macs + head.macs, depths[-1],
            cost.Cost(prepare, 0.0, step, setup, self.judging), supervised=bool(supervised),
        )  # fmt: skip
        if branches := branches_of(candidate):
            if supervised:
                raise InvalidCandidate(f"{supervised[0]} is fitted on labels, which would leak into a ridge's scores")
            origins = dict.fromkeys(branch.origin for branch in branches)
            passes = {one: self._plan_pass(one, step_shapes, step_seconds) for one in origins}
            return self._in_closed_form(replace(plan, branches=branches, passes=passes), forward)
        forward += cost.layer_seconds(head) + cost.PER_ACTIVATION * sum(prod(shapes[n]) for n in plan.feeds)
        scratch = not any(self.catalogue[layer.op].pretrained for layer in candidate.layers)
        suits = bool(self.classes) and scratch and cost.PER_MAC * plan.macs > cost.BFLOAT16_SHARE * forward
        forward *= self.task.passes * self.frames / (cost.BFLOAT16_SPEED_UP if suits and self.machine.bfloat16 else 1)
        plan = replace(plan, cost=replace(plan.cost, forward=forward), suits_bfloat16=suits)
        if self.classes and (acting := _acting_augmentation(plan)) != candidate.recipe.augmentation:
            return self.plan(replace(candidate, recipe=replace(candidate.recipe, augmentation=acting)))
        return plan

    def _plan_steps(self, candidate: Candidate) -> tuple[dict[Step, Shape], dict[Step, float]]:
        image = (*fit_side(self.image, candidate.recipe.resolution), self.image[2])
        shapes: dict[Step, Shape] = {IMAGE: image, NOISE: NOISE_SHAPE}
        seconds = {IMAGE: 0.0 if image == self.image else 2 * cost.PER_ACTIVATION * prod(self.image)}
        for step in candidate.steps:
            inputs = tuple(shapes[source] for source in step.inputs)
            shapes[step] = _checked(step.op, self._probe_step(step.op, step.params, inputs))
            seconds[step] = cost.step_seconds(self.catalogue[step.op], max(inputs, key=prod))
        return shapes, {step: own * self.machine.host for step, own in seconds.items()}

    def _plan_pass(self, one: Pass, shapes: dict[Step, Shape], step_seconds: dict[Step, float]) -> PassPlan:
        shape, seconds = shapes[one.source], sum(step_seconds[step] for step in one.source.walk())
        if not one.backbone or not (source := self.catalogue[one.backbone].pretrained):
            return PassPlan((0, shape[0]), seconds)
        if shape[2] not in (1, 3):
            raise InvalidCandidate(f"a frozen {one.backbone} needs one channel or three, not {shape[2]}")
        widths = []
        for stage in range(source.stages):
            footprint = self._footprint(one.backbone, one.stage(stage), (shape,))
            shape, seconds = footprint.shape, seconds + cost.layer_seconds(footprint)
            widths += [self._footprint(POOLED, (("pooling", name),), (shape,)).shape[0] for name in POOLINGS]
        return PassPlan(tuple(accumulate(widths, initial=0)), seconds, self.machine.setup * cost.SETUP_PER_PASS)

    def _in_closed_form(self, plan: Plan, forward: float) -> Plan:
        if (width := plan.shapes[-2][0]) > MAX_UNION:
            raise InvalidCandidate(f"a union may hold {MAX_UNION:,} features, not {width:,}")
        setup = sum(one.setup for one in plan.passes.values())
        prepare, solve = sum(one.seconds for one in plan.passes.values()), cost.solve_seconds(plan.shapes[-1][0])
        host = self.machine.host
        return replace(plan, cost=cost.Cost(prepare, forward, 2 * cost.PER_STEP * host, setup, solve=solve * host))

    def _find_footprint(self, op: str, genes: Params, shapes: tuple[Shape, ...]) -> Footprint:
        primitive, params = self.catalogue[op], dict(genes)
        adapter = Footprint(())
        try:
            if primitive.pretrained and params["stage"] == 0:
                if len(shapes[0]) != 3:
                    raise ValueError("it needs an image or a feature map")
                adapted = backbone_input(primitive, shapes[0], int(params.pop("resolution")))
                mixed = 0 if shapes[0][2] in (1, 3) else 3 * shapes[0][2]  # a learnt 1x1 conv makes three channels
                adapter = Footprint(adapted, mixed and mixed + 3, mixed * prod(shapes[0][:2]), 4 * prod(adapted))
                shapes = (_checked(op, adapted),)
            if primitive.shape:
                own = primitive.shape(*shapes, **params)
            else:
                own = self._probe_layer(op, tuple(params.items()), shapes)
        except ValueError as error:
            raise InvalidCandidate(f"{op} cannot take shape {shapes[0]}: {error}") from error
        activations = adapter.activations + (own.activations or prod(own.shape))
        return Footprint(own.shape, own.parameters + adapter.parameters, own.macs + adapter.macs, activations)

    def _is_frozen(self, layer: Layer, shapes: list[Shape], inputs: int, frozen: list[int]) -> bool:
        primitive, params = self.catalogue[layer.op], dict(layer.params)
        if not primitive.pretrained:
            cacheable = primitive.family in CACHEABLE_FAMILIES or (layer.op, primitive.family) == (POOLED, FAMILY)
            return cacheable and all(value in frozen for value in layer.inputs)
        source = layer.inputs[0]
        adapter_learns = params["stage"] == 0 and shapes[source][2] not in (1, 3)
        return not params["trainable"] and not adapter_learns and (source < inputs or source in frozen)


def _acting_augmentation(plan: Plan) -> str:
    """The plainest that trains alike, so that a gene which cannot act makes no new candidate and no better forecast."""
    if plan.frozen:
        return {1: "none", 2: "mirror", 4: "flips", 8: "dihedral"}[plan.views]
    kind = plan.candidate.recipe.augmentation
    if not (images := [shape for number in plan.feeds if len(shape := plan.shapes[number]) == 3]):
        return "none"
    if kind == "dihedral" or (kind == "stain" and all(shape[2] != 3 for shape in images)):
        return "dihedral" if orientations(kind, images) == 8 else "flips"
    return kind


def _checked(op: str, shape: Shape) -> Shape:
    if min(shape) < 1 or prod(shape) > MAX_VALUES:
        raise InvalidCandidate(f"{op} would give shape {shape}; it must hold 1 to {MAX_VALUES:,} values")
    return tuple(shape)
