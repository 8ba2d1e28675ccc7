"""Trained classifiers side by side, as one whose logits are a weighted sum of theirs."""

from collections.abc import Sequence
from dataclasses import replace

from gpnas.spec.candidate import IMAGE, Candidate, Layer, Step
from gpnas.spec.plan import Plan

JOINED = "joined"  # in its text, and as its scorer


def inputs_in(whole: Candidate, member: Candidate) -> list[int]:
    """Where a member's inputs are among those of the whole."""
    return [whole.inputs.index(step_in(whole, member, step)) for step in member.inputs]


def step_in(whole: Candidate, member: Candidate, step: Step) -> Step:
    """A member that works on smaller images reads an `image` that has a resolution of its own."""
    if step == IMAGE and member.recipe.resolution != whole.recipe.resolution:
        return replace(IMAGE, params=(("resolution", member.recipe.resolution),))
    return replace(step, inputs=tuple(step_in(whole, member, source) for source in step.inputs))


def join(plans: Sequence[Plan], name: str) -> Plan:
    """It describes and sizes the whole. Only its members can be built."""
    members = [plan.candidate for plan in plans]
    whole = Candidate((), (), replace(members[0].recipe, resolution=max(one.recipe.resolution for one in members)))
    steps = (step_in(whole, member, step) for member in members for step in member.inputs)
    whole, layers = replace(whole, inputs=tuple(dict.fromkeys(steps))), list[Layer]()
    for member in members:
        first = len(whole.inputs) + len(layers)
        numbers = [*inputs_in(whole, member), *range(first, first + len(member.layers))]
        layers += [replace(layer, inputs=tuple(numbers[at] for at in layer.inputs)) for layer in member.layers]
    return replace(
        plans[0], candidate=replace(whole, layers=tuple(layers)), id=name, members=tuple(plans), branches=(), passes={},
        parameters=sum(plan.parameters for plan in plans), macs=sum(plan.macs for plan in plans),
    )  # fmt: skip
